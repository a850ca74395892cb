"""Keeps the outcomes of a few people out of an exact counts file."""

from dataclasses import replace

import pandas as pd

from fl_fair.core.errors import InputError
from fl_fair.core.limits import FEWEST_PEOPLE
from fl_fair.files.cells import UNKNOWN, Tally, group_columns, merge_cells


def without_small_groups(site: Tally, *, drop: bool) -> Tally:
    """Refuse, or `drop`, each group that has too few people at a site and in a period.

    Dropped rows that are too few by themselves are listed together, by their decision alone. If
    they are too few even so, the file says only how many they are.
    """
    keys = ["client", *group_columns(len(site.sensitive)), *site.cells.filter(["period"])]

    def small(cells: pd.DataFrame) -> pd.Series:
        return cells.groupby(keys)["rows"].transform("sum") < FEWEST_PEOPLE

    few = site.cells[small(site.cells)]
    if len(few) and not drop:
        raise _refusal(merge_cells([few[[*keys, "rows"]]]), site.sensitive)
    if len(few) == len(site.cells):
        raise InputError(f"Nothing was written: no group has {FEWEST_PEOPLE} people.")
    unknown = site.unknown
    if unknown is not None:
        rest = pd.concat([few, unknown[small(unknown)]])
        names = rest.columns.difference(["prediction", "rows", "weight"])
        rest = rest.assign(**dict.fromkeys(names, UNKNOWN))
        unknown = merge_cells([unknown[~small(unknown)], rest])
        unknown = unknown[~small(unknown)]
    return replace(
        site,
        cells=site.cells.drop(few.index),
        unknown=unknown,
        dropped_rows=site.dropped_rows + int(few["rows"].sum()),
    )


def _refusal(groups: pd.DataFrame, sensitive: tuple[str, ...]) -> InputError:
    smallest = groups.sort_values("rows").iloc[0]
    group = " / ".join(smallest[role] for role in group_columns(len(sensitive)))
    when, fewer = "", "--bands or fewer --sensitive columns"
    if "period" in groups:
        when, fewer = f" in {smallest['period'] or 'no period'}", f"--per year, {fewer}"
    others = f", and {len(groups) - 1:,} more are as small" if len(groups) > 1 else ""
    return InputError(
        f"Nothing was written: the file would show the outcomes of fewer than {FEWEST_PEOPLE} "
        f"people. The group {group!r} has {smallest['rows']} at the site {smallest['client']!r}"
        f"{when}{others}. Add noise with --epsilon and --declare; merge groups with --merge "
        f"COLUMN=A,B, {fewer}; leave them out with --drop-small; or write them all the same with "
        "--exact."
    )
