"""Keeps the outcomes of a few people out of an exact counts file."""

import pandas as pd

from fl_fair.core.errors import InputError
from fl_fair.core.limits import FEWEST_PEOPLE
from fl_fair.counts.files.lines import (
    COUNTED,
    DROPPED,
    UNKNOWN,
    UNLISTED,
    columns_of,
    key_columns,
    merged,
    name_columns,
    people_in,
    with_fate,
)

# An audit takes a site that has only dropped rows as missing, and so never ends as `within`.
LEFT_OUT = "(small groups left out)"


def without_small_groups(
    lines: pd.DataFrame, sensitive: tuple[str, ...], *, drop: bool
) -> pd.DataFrame:
    """Refuse, or `drop`, each group that has too few people at a site, in a period or stratum.

    The same goes for the labels of a group in which too few have one. Rows that were dropped before
    and are too few by themselves are listed together, by their decision alone. If they are too few
    even so, the file says only how many they are.
    """
    axes = ("client", "group", "period", "control", "fate")
    keys = [column for axis in axes for column in columns_of(lines, axis)]

    def small(fate: str) -> pd.Series:
        sizes = lines.assign(rows=people_in(lines)).groupby(keys)["rows"].transform("sum")
        return (lines["fate"] == fate) & (sizes < FEWEST_PEOPLE)

    def sizes(which: pd.Series) -> pd.DataFrame:
        return merged(lines[keys].assign(rows=people_in(lines).astype(int))[which])

    def anonymous(which: pd.Series, **names: str) -> pd.DataFrame:
        blank = {key: UNKNOWN for key in name_columns(lines) if key not in ("prediction", "fate")}
        new = blank | names
        return merged(lines.assign(**{key: lines[key].mask(which, new[key]) for key in new}))

    if (few := small(COUNTED)).any() and not drop:
        raise _refusal(sizes(few), sensitive)
    if not ((lines["fate"] == COUNTED) & ~few).any():
        raise InputError(f"Nothing was written: no group has {FEWEST_PEOPLE} people.")
    if (exposed := few_labels(lines, keys) & (lines["fate"] == COUNTED)).any() and not drop:
        raise _refusal(sizes(exposed), sensitive, " with a label")
    lines = anonymous(small(DROPPED))
    lines = with_fate(lines, small(DROPPED), UNLISTED)
    lines = anonymous(small(COUNTED), client=LEFT_OUT, prediction=UNKNOWN, fate=DROPPED)
    if "label" in lines:
        lines["label"] = lines["label"].mask(few_labels(lines, keys), UNKNOWN)
    return merged(lines)


def few_labels(cells: pd.DataFrame, keys: list[str], least: int = FEWEST_PEOPLE) -> pd.Series:
    """The cells with a label, where fewer than `least` of the people with these `keys` have one."""
    if "label" not in cells:
        return pd.Series(False, cells.index)
    known = cells["label"] != UNKNOWN
    sizes = cells.assign(rows=people_in(cells) * known).groupby(keys)["rows"].transform("sum")
    return known & (sizes < least)


def _refusal(groups: pd.DataFrame, sensitive: tuple[str, ...], which: str = "") -> InputError:
    smallest = groups.sort_values("rows").iloc[0]
    group = " / ".join(smallest[role] for role in key_columns(sensitive))
    when, fewer = "", "--bands or fewer --sensitive columns"
    if "period" in groups:
        when, fewer = f" in {smallest['period'] or 'no period'}", f"--per year, {fewer}"
    if controls := columns_of(groups, "control"):
        when += f" in the stratum {' / '.join(smallest[controls])!r}"
        fewer += " or controls"
    others = f", and {len(groups) - 1:,} more are as small" if len(groups) > 1 else ""
    return InputError(
        f"Nothing was written: the file would show the outcomes of fewer than {FEWEST_PEOPLE} "
        f"people. The group {group!r} has {smallest['rows']}{which} at the site "
        f"{smallest['client']!r}{when}{others}. Add noise with --epsilon and --declare; merge "
        f"groups with --merge COLUMN=A,B, {fewer}; leave them out with --drop-small; or write "
        "them all the same with --exact."
    )
