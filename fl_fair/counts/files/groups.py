"""Which values of a sensitive column are groups, and which of them are the same group."""

import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

import pandas as pd

from fl_fair.core.errors import InputError
from fl_fair.core.names import listed
from fl_fair.core.words import may_mean_unknown, means_unknown
from fl_fair.counts.codes import never_together
from fl_fair.counts.files.lines import UNKNOWN, key_columns, names_in
from fl_fair.counts.files.meanings import by_role
from fl_fair.tables.spelling import is_missing, merge_key

_PLACES = {"client": "site", "period": "period"}


@dataclass(frozen=True)
class Grouping:
    """What the user has said about the values of the sensitive columns.

    Attributes:
        merge: For a column, the group that some of its values count as.
        as_group: Values that are groups of their own, whatever they look like.
    """

    merge: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    as_group: Collection[str] = ()

    def merges(self, keys: Mapping[str, str]) -> dict[str, dict[str, str]]:
        """For each column of the lines, the new name by the `merge_key` of a value."""
        return {
            role: {merge_key(name): new for old, new in moves.items() for name in (new, old)}
            for role, moves in by_role("--merge", self.merge, keys).items()
        }

    def names(self, value: str) -> bool:
        """Whether the user has said what this value is."""
        merged = (name for moves in self.merge.values() for pair in moves.items() for name in pair)
        return merge_key(value) in map(merge_key, (*self.as_group, *merged))


def unknown_groups(
    path: Path, column: str, names: set[str], grouping: Grouping, missing: Collection[str]
) -> set[str]:
    """Those `names` in a sensitive column that say that the group is not known."""
    result = set()
    for name in sorted(names):
        if is_missing(name, missing) or (means_unknown(name) and not grouping.names(name)):
            result.add(name)
        elif may_mean_unknown(name) and not grouping.names(name):
            quoted = shlex.quote(name)
            raise InputError(
                f"{path}: is {name!r} in the column {column!r} a group? If so, give "
                f"--as-group={quoted}. If it means that the group is unknown, give "
                f"--missing={quoted} --drop-missing."
            )
    return result


def refuse_two_codes(cells: pd.DataFrame, sensitive: tuple[str, ...], grouping: Grouping) -> None:
    """Ask about two values that share no site or no period, as one group's two codes would."""
    columns = key_columns(sensitive).items()
    places = [place for place in _PLACES if place in cells]
    for (role, column), place in product(columns, places):
        known = cells[cells[place] != UNKNOWN]
        rows = known.groupby([place, role])["rows"].sum().clip(lower=1).unstack(fill_value=0)
        pairs = [
            pair
            for pair in never_together(rows.to_numpy(), list(rows.columns))
            if not any(merge_key(name) in map(merge_key, grouping.as_group) for name in pair)
        ]
        if pairs:
            first, second = pairs[0]
            homes = [rows[name].idxmax() for name in (first, second)]
            found = ", and ".join(
                f"{home!r} has {listed(names_in(cells[cells[place] == home], role))}"
                for home in homes
            )
            others = sorted({name for _, name in pairs})
            raise InputError(
                f"Are {first!r} and {second!r} in the column {column!r} one group? No "
                f"{_PLACES[place]} has both: {found}. For each pair "
                f"that is one group, give --merge {shlex.quote(f'{column}={first},{second}')} or "
                "the like. If they are all different, give "
                f"{' '.join(f'--as-group={shlex.quote(name)}' for name in others)}."
            )
