"""What the partitions have in common."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from fl_fair.core.checks import check_whole
from fl_fair.core.errors import InputError
from fl_fair.core.limits import MAX_CLIENTS

Codes: TypeAlias = NDArray[np.int64]


def check_clients(clients: int, *, least: int) -> None:
    check_whole("partition.clients", clients, least=least)
    if clients > MAX_CLIENTS:
        raise InputError(f"partition.clients can be at most {MAX_CLIENTS:,}; got {clients:,}.")


def check_rows(rows: int, clients: int, *, whose: str = "") -> None:
    if rows < clients:
        raise InputError(
            f"This partition has {rows:,} rows for {clients:,} clients{whose}, and each needs at "
            "least one. Lower partition.clients, or choose a less extreme split."
        )


def check_two(partition: str, what: str, codes: Codes) -> None:
    if (found := int(codes.max()) + 1) != 2:
        raise InputError(
            f"partition={partition} is defined for two {what}, and the data has {found}. "
            "Use partition=dirichlet or partition=iid, which take any number."
        )


def halves(clients: int) -> Codes:
    """Each client's side: 0 for the first ⌊clients / 2⌋, and 1 for the others."""
    return (np.arange(clients) >= clients // 2).astype(np.int64)


def deal_to_sides(
    cells: Codes, to_first_side: Sequence[int], sides: Codes, rng: np.random.Generator
) -> Codes:
    """Give side 0 so many random rows of each cell, and side 1 the rest.

    A side's clients take its rows in turn, cell after cell, so that each has the side's mix.
    """
    members = [rng.permutation(np.flatnonzero(cells == c)) for c in range(len(to_first_side))]
    parts = [np.split(rows, [count]) for rows, count in zip(members, to_first_side, strict=True)]
    owners = np.empty(len(cells), dtype=np.int64)
    for side in (0, 1):
        rows = np.concatenate([part[side] for part in parts])
        clients = np.flatnonzero(sides == side)
        check_rows(len(rows), len(clients), whose=" on one of its two sides")
        owners[rows] = np.resize(clients, len(rows))
    return owners
