"""Tells when sites seem to write one group, or one class, in different codes."""

from collections.abc import Collection, Iterator, Sequence
from itertools import combinations, compress
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fl_fair.core.names import Name, parts_of

T = TypeVar("T")

# Chance keeps two groups apart only if each would have fewer rows than this at the other's sites.
_EXPECTED_ROWS = 5
# A class with fewer labels and predictions than this may be at one client by chance.
_CLEAR_ROWS = 10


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


def classes_apart(
    rows: NDArray[Any], clients: Sequence[Name], classes: Sequence[Name]
) -> str | None:
    """From the rows by `[client, label, prediction]`, a sentence on any two codes for the classes.

    Without labels, that axis has one place.
    """
    if len(classes) == 2:
        return None

    def used(amounts: NDArray[Any]) -> list[Name]:
        return list(compress(classes, amounts > 0))

    def found(sides: dict[str, Sequence[Name]]) -> str:
        places = " and ".join(f"{list(names[:12])} in {where}" for where, names in sides.items())
        return f"The classes seem to be in different codes: {places}."

    predictions = rows.sum(axis=1)
    labels = rows.sum(axis=2) if rows.shape[1] > 1 else predictions
    true, predicted = labels.sum(axis=0), predictions.sum(axis=0)
    if _in_other_codes(used(true), used(predicted)):
        return found({"the labels": used(true), "the predictions": used(predicted)})

    # A client can look odd by chance, but hardly with a class that no other has on either side.
    both = labels + predictions
    odd = np.array(list(map(_in_other_codes, map(used, labels), map(used, predictions))))
    stray = ((true == 0) | (predicted == 0)) & ~both[~odd].any(axis=0)
    for at in np.flatnonzero(odd & (both[:, stray].sum(axis=1) >= _CLEAR_ROWS)).tolist():
        where = f"the labels of client {clients[at]!r}"
        return found({where: used(labels[at]), "its predictions": used(predictions[at])})

    holders = {tuple(used(own)): client for client, own in zip(clients, both, strict=True)}
    widest = max(holders, key=len)
    # Researchers deal a few of many numbered classes to each client.
    if len(classes) > 2 * len(widest) and all(str(name).isdecimal() for name in classes):
        return None
    for own, client in holders.items():
        # Codes that start alike, as 0 and 1 beside 0 and 2, are clients with different classes.
        if len(own) == len(widest) and own[0] != widest[0] and _in_other_codes(widest, own):
            first, second = (
                both[:, [name in alone for name in classes]].sum(axis=1)
                for alone in (set(widest) - set(own), set(own) - set(widest))
            )
            if not (first * second).any() and min(first.sum(), second.sum()) >= _CLEAR_ROWS:
                places = {holders[widest]: widest, client: own}
                return found({f"the counts of client {key!r}": places[key] for key in places})
    return None


def _in_other_codes(first: Sequence[Name], second: Sequence[Name]) -> bool:
    """Whether two sets of classes look like two codes for the same classes.

    It is not enough that each has a class of its own, which is usual in few rows of many classes.
    """
    one, other = set(first), set(second)
    if one <= other or other <= one or min(len(one), len(other)) < 2:
        return False
    if len(one) == len(other) == 2:
        return True
    spellings = {str(name).strip().casefold() for name in one | other}
    if len(spellings) < len(one | other):
        return True
    # Classes that are counted from 0 on one side, and from 1 on the other.
    low, high = (one, other) if 0 in one else (other, one)
    shifted = {name + 1 for name in low if isinstance(name, int | float)}
    return 0 in low and 0 not in high and (shifted <= high or high <= shifted) and bool(shifted)
