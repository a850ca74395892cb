"""Tells when sites seem to write one group, or one class, in different codes."""

from collections.abc import Collection, Iterator, Sequence
from itertools import combinations
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fl_fair.core.names import Name, parts_of

T = TypeVar("T")

# Chance keeps two groups apart only if each would have fewer rows than this at the other's sites.
_EXPECTED_ROWS = 5


def never_together(rows: NDArray[Any], names: Sequence[T]) -> list[tuple[T, T]]:
    """From the rows by `[site, name]`, the pairs of names that more than chance keeps apart.

    Sites that have only named their groups give booleans. Two names are then common enough to have
    met if most sites have one of them.
    """
    present = (rows > 0).astype(float)
    if not present.any():
        return []
    met = present.T @ present > 0
    # Sites of one group each, such as a women's and a men's ward, show no list of codes.
    company = met.sum(axis=1) > 1
    if rows.dtype == bool:
        lists = present[present.sum(axis=1) > 1]
        homes = lists.sum(axis=0)
        common = np.add.outer(homes, homes) > len(lists) / 2
        common &= np.outer(company, company)
    else:
        sizes = rows.sum(axis=1)
        expected = np.outer(rows.sum(axis=0), sizes @ present / sizes.sum())
        common = np.minimum(expected, expected.T) >= _EXPECTED_ROWS
    return [
        (names[a], names[b])
        for a, b in np.argwhere(np.triu(~met, 1))
        if (company[a] or company[b])
        and (common[a, b] or (company[a] and company[b] and not (met[a] & met[b]).any()))
    ]


def groups_apart(rows: NDArray[Any], groups: Sequence[Name]) -> Iterator[tuple[Name, Name]]:
    """The same from the rows by `[site, group]`, within each sensitive column by itself."""
    for values in zip(*map(parts_of, groups), strict=False):
        places = {value: at for at, value in enumerate(dict.fromkeys(values))}
        by_value = np.zeros((len(places), len(rows)))
        np.add.at(by_value, [places[value] for value in values], rows.T)
        yield from never_together(by_value.T, list(places))


def different_codes(
    names: Collection[frozenset[T]], *, classes: bool = False
) -> tuple[frozenset[T], frozenset[T]] | None:
    """Two sites' sets of names that seem to be in different codes, or `None`.

    They seem so if each has several names, and no site has names from both. Among `classes`, any
    two different sets do if no site has more than two names, as with 0/1 and -1/1.
    """
    sites = [seen for seen in dict.fromkeys(names) if len(seen) > 1]
    binary = classes and all(len(seen) == 2 for seen in sites)
    for first, second in combinations(sites, 2):
        if binary or not any(seen & first and seen & second for seen in (first, *sites)):
            return first, second
    return None
