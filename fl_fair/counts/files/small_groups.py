"""Keeps the outcomes of a few people out of an exact counts file."""

from dataclasses import replace

import pandas as pd

from fl_fair.core.errors import InputError
from fl_fair.core.limits import FEWEST_PEOPLE
from fl_fair.counts.files.cells import UNKNOWN, Tally, group_columns, merge_cells

# An audit takes a site that has only dropped rows as missing, and so never ends as `within`.
LEFT_OUT = "(small groups left out)"


def without_small_groups(site: Tally, *, drop: bool) -> Tally:
    """Refuse, or `drop`, each group that has too few people at a site and in a period.

    The same goes for the labels of a group in which too few have one. Rows that were dropped before
    and are too few by themselves are listed together, by their decision alone. If they are too few
    even so, the file says only how many they are.
    """
    keys = ["client", *group_columns(len(site.sensitive)), *site.cells.filter(["period"])]

    def small(cells: pd.DataFrame) -> pd.Series:
        return cells.groupby(keys)["rows"].transform("sum") < FEWEST_PEOPLE

    def anonymous(cells: pd.DataFrame) -> pd.DataFrame:
        names = cells.columns.difference(["prediction", "rows", "weight"])
        return cells.assign(**dict.fromkeys(names, UNKNOWN))

    cells, few = site.cells[~small(site.cells)], site.cells[small(site.cells)]
    if len(few) and not drop:
        raise _refusal(merge_cells([few[[*keys, "rows"]]]), site.sensitive)
    if cells.empty:
        raise InputError(f"Nothing was written: no group has {FEWEST_PEOPLE} people.")
    if (exposed := few_labels(cells, keys)).any():
        if not drop:
            groups = merge_cells([cells[exposed][[*keys, "rows"]]])
            raise _refusal(groups, site.sensitive, " with a label")
        cells = merge_cells([cells.assign(label=cells["label"].mask(exposed, UNKNOWN))])
    unknown = site.unknown
    if unknown is not None:
        unknown = merge_cells([unknown[~small(unknown)], anonymous(unknown[small(unknown)])])
        unknown = unknown[~small(unknown)]
        if "label" in unknown:
            labels = unknown["label"].mask(few_labels(unknown, keys), UNKNOWN)
            unknown = unknown.assign(label=labels)
        unknown = merge_cells([unknown, anonymous(few).assign(client=LEFT_OUT, prediction=UNKNOWN)])
    dropped = site.dropped_rows + int(few["rows"].sum())
    return replace(site, cells=cells, unknown=unknown, dropped_rows=dropped)


def few_labels(cells: pd.DataFrame, keys: list[str], least: int = FEWEST_PEOPLE) -> pd.Series:
    """The cells with a label, where fewer than `least` of the people with these `keys` have one."""
    if "label" not in cells:
        return pd.Series(False, cells.index)
    known = cells["label"] != UNKNOWN
    sizes = cells.assign(rows=cells["rows"] * known).groupby(keys)["rows"].transform("sum")
    return known & (sizes < least)


def _refusal(groups: pd.DataFrame, sensitive: tuple[str, ...], which: str = "") -> InputError:
    smallest = groups.sort_values("rows").iloc[0]
    group = " / ".join(smallest[role] for role in group_columns(len(sensitive)))
    when, fewer = "", "--bands or fewer --sensitive columns"
    if "period" in groups:
        when, fewer = f" in {smallest['period'] or 'no period'}", f"--per year, {fewer}"
    others = f", and {len(groups) - 1:,} more are as small" if len(groups) > 1 else ""
    return InputError(
        f"Nothing was written: the file would show the outcomes of fewer than {FEWEST_PEOPLE} "
        f"people. The group {group!r} has {smallest['rows']}{which} at the site "
        f"{smallest['client']!r}{when}{others}. Add noise with --epsilon and --declare; merge "
        f"groups with --merge COLUMN=A,B, {fewer}; leave them out with --drop-small; or write "
        "them all the same with --exact."
    )
