"""The ways to deal a table's rows to clients. `PARTITIONS` lists them by name.

A partition is either `Natural`, or is called with each row's group and label and a random
generator, and returns each row's client. Rows are dealt in exact numbers, so that the seed decides
only which rows go where. In the formulas, Z is the group, S the client's side and Y the label.
"""

import math
import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from fl_fair.core.errors import InputError, warn
from fl_fair.core.limits import MAX_CLIENTS
from fl_fair.core.names import listed, parts_of
from fl_fair.core.validation import Count, Positive, Share, Whole, validate
from fl_fair.data.columns import Coded
from fl_fair.data.rows import Dataset
from fl_fair.settings.component import Component

Codes: TypeAlias = NDArray[np.int64]

# Dirichlet gives up at whichever comes first, which takes some seconds.
_MOST_DRAWS, _MOST_ROWS_DRAWN = 10_000, 100_000_000
# The column by which a partitioner's rows are known again.
_ROW = "fl-fair row"


@dataclass(frozen=True, kw_only=True)
class Natural:
    """Keeps the data's own clients: the values of `column`, or else the data set's sites."""

    column: str | int | None


@dataclass(frozen=True, kw_only=True)
class Iid:
    """Scenario 1 of Hamman and Dutta (2024): random parts of equal size."""

    clients: int

    def __post_init__(self) -> None:
        _check_clients(self.clients, least=1)

    def __call__(self, groups: Codes, labels: Codes, rng: np.random.Generator) -> Codes:
        _check_rows(len(groups), self.clients)
        return rng.permutation(len(groups)) % self.clients


@dataclass(frozen=True, kw_only=True)
class Dirichlet:
    """Each group's rows, or each class's, are dealt in shares from Dirichlet(`concentration`)."""

    clients: int
    concentration: Annotated[Positive, Field(le=1e12)]
    by: Literal["group", "label"] | None
    balanced: bool | None
    min_group_rows: Whole | None

    def __post_init__(self) -> None:
        _check_clients(self.clients, least=1)

    def __call__(self, groups: Codes, labels: Codes, rng: np.random.Generator) -> Codes:
        _check_rows(len(groups), self.clients)
        least, sizes = self.min_group_rows or 0, np.bincount(groups)
        if sizes.min() < least * self.clients:
            raise InputError(
                f"partition.min_group_rows={least} needs {least * self.clients:,} rows of each "
                f"group for {self.clients:,} clients, and the smallest group has {sizes.min():,}. "
                "Lower it, or partition.clients."
            )
        strata = labels if self.by == "label" else groups
        members = [np.flatnonzero(strata == stratum) for stratum in range(strata.max() + 1)]
        draws = min(_MOST_DRAWS, max(1, _MOST_ROWS_DRAWN // len(groups)))
        for _ in range(draws):
            owners = self._fill_empty_clients(self._draw(members, rng), rng)
            cells = np.bincount(groups * self.clients + owners, minlength=len(sizes) * self.clients)
            if cells.min() >= least:
                return owners
        raise InputError(
            f"None of {draws:,} draws gave each of the {self.clients:,} clients {least:,} rows of "
            "each group. Lower partition.min_group_rows or partition.clients, or raise "
            "partition.concentration."
        )

    def _draw(self, members: Sequence[NDArray[np.intp]], rng: np.random.Generator) -> Codes:
        owners = np.empty(sum(map(len, members)), dtype=np.int64)
        held = np.zeros(self.clients, dtype=np.int64)
        for rows in map(rng.permutation, members):
            # Leaving clients out of the draw is the same as rescaling the others' shares.
            takers = np.flatnonzero(
                held < (len(owners) / self.clients if self.balanced else np.inf)
            )
            shares = rng.dirichlet(np.full(len(takers), self.concentration))
            ends = np.rint(np.cumsum(shares[:-1]) * len(rows))
            owners[rows] = takers[np.searchsorted(ends, np.arange(len(rows)), side="right")]
            held += np.bincount(owners[rows], minlength=self.clients)
        return owners

    def _fill_empty_clients(self, owners: Codes, rng: np.random.Generator) -> Codes:
        """Move one random row to each client that drew none, so that all of them take part."""
        order = rng.permutation(len(owners))
        served, first_rows = np.unique(owners[order], return_index=True)
        empty = np.setdiff1d(np.arange(self.clients), served)
        owners[rng.choice(np.delete(order, first_rows), len(empty), replace=False)] = empty
        return owners


@dataclass(frozen=True, kw_only=True)
class Heterogeneous:
    """Table 2 of Hamman and Dutta (2024): two halves, with `alpha` = P(Z=0 | S=0)."""

    clients: int
    alpha: Share

    def __post_init__(self) -> None:
        _check_clients(self.clients, least=2)

    def __call__(self, groups: Codes, labels: Codes, rng: np.random.Generator) -> Codes:
        _check_two("heterogeneous", "groups", groups)
        first, second = np.bincount(groups).tolist()
        half = len(groups) // 2
        count = round(self.alpha * half)
        least, most = max(0, half - second), min(half, first)
        if not least <= count <= most:
            raise InputError(
                f"partition.alpha must be from {math.ceil(1000 * least / half) / 1000:g} to "
                f"{1000 * most // half / 1000:g} on this data, where group 0 has {first:,} of "
                f"{len(groups):,} rows; got {self.alpha}. partition=segregated goes further, "
                "with clients of unequal size."
            )
        return _deal_to_sides(groups, [count, half - count], _halves(self.clients), rng)


@dataclass(frozen=True, kw_only=True)
class Segregated:
    """Scenario 2 of Hamman and Dutta (2024): P(Z=0 | S=0) = P(Z=1 | S=1) = `alpha`."""

    clients: int
    alpha: Share

    def __post_init__(self) -> None:
        _check_clients(self.clients, least=2)

    def __call__(self, groups: Codes, labels: Codes, rng: np.random.Generator) -> Codes:
        _check_two("segregated", "groups", groups)
        first, second = np.bincount(groups).tolist()
        rows = len(groups)
        if first == second:
            size = rows / 2
        elif min(first, second) / rows <= self.alpha <= max(first, second) / rows:
            smaller = (math.ceil(1000 * min(first, second) / rows) - 1) / 1000
            raise InputError(
                f"partition.alpha must be from {1 - smaller:g} to 1, or from 0 to {smaller:g}, on "
                f"this data, where group 0 has {first:,} of {rows:,} rows; got {self.alpha}. "
                "partition=heterogeneous gives milder splits."
            )
        else:
            # Solves alpha·size + (1 − alpha)·(rows − size) = first.
            size = (first - (1 - self.alpha) * rows) / (2 * self.alpha - 1)
        counts = [round(self.alpha * size), round((1 - self.alpha) * size)]
        return _deal_to_sides(groups, counts, _halves(self.clients), rng)


@dataclass(frozen=True, kw_only=True)
class Synergy:
    """Scenario 3 of Hamman and Dutta (2024): S = Y xor Z for a share `level` of the rows."""

    clients: int
    level: Share

    def __post_init__(self) -> None:
        _check_clients(self.clients, least=2)

    def __call__(self, groups: Codes, labels: Codes, rng: np.random.Generator) -> Codes:
        _check_two("synergy", "groups", groups)
        _check_two("synergy", "classes", labels)
        cells = 2 * groups + labels
        shares = (self.level, 1 - self.level, 1 - self.level, self.level)
        counts = np.rint(np.bincount(cells, minlength=4) * shares).astype(int).tolist()
        # A client's side is the xor of the bits of its index.
        sides = np.bitwise_count(np.arange(self.clients)).astype(np.int64) % 2
        return _deal_to_sides(cells, counts, sides, rng)


@dataclass(frozen=True, kw_only=True)
class Auto(Natural):
    """The default for users' tables. It keeps natural clients, and otherwise deals as `iid`."""

    clients: int | None

    def dealer(self, *, natural_clients: bool) -> Iid | None:
        """The partition to use in this one's place, or `None` to keep the natural clients."""
        if not natural_clients:
            return Iid(clients=2 if self.clients is None else self.clients)
        if self.clients is not None:
            raise InputError(
                "This data has clients of its own, so partition.clients does not apply. To pool "
                "their rows and deal them anew, add partition=iid."
            )
        return None


PARTITIONS = {
    "auto": Auto,
    "column": Natural,
    "dirichlet": Dirichlet,
    "heterogeneous": Heterogeneous,
    "iid": Iid,
    "segregated": Segregated,
    "synergy": Synergy,
}


def deal_by_plugin(
    partition: Component, dataset: Dataset, rng: np.random.Generator, *, seed: int
) -> Coded:
    """Call the user's own partition, and check that it gives each row one client.

    It may also be, or return, a partitioner of flwr-datasets. That gets `partition.clients` as its
    `num_partitions`, and the run's `seed`, and sees the rows shuffled. A row that it leaves out
    gets the code −1.
    """
    groups = dataset.groups
    # Copies, since a function that shuffles in place would part the rows from their labels.
    context: dict[str, Any] = {"groups": groups.copy(), "labels": dataset.labels.copy(), "rng": rng}
    if _names_a_partitioner(partition):
        options = dict(partition.options)
        clients = options.pop("clients", 2)  # as under partition=auto, where it may be null
        _check_clients(clients, least=1)
        partition = replace(partition, options=options)
        context = {"num_partitions": clients, "seed": seed}
    returned = partition.build(PARTITIONS, **context)
    if hasattr(returned, "load_partition"):
        return _deal_by_partitioner(
            returned, f"partition._target_={partition.target}", dataset, rng
        )
    owners = np.asarray(returned, dtype=object)
    problem = None
    if owners.shape != groups.shape:
        problem = f"a {type(returned).__name__} of shape {owners.shape}"
    elif not all(isinstance(owner, str) and owner for owner in owners) and not all(
        isinstance(owner, int | np.integer) and owner >= 0 for owner in owners
    ):
        problem = "other values"
    if problem:
        raise InputError(
            f"partition._target_={partition.target} must return exactly one client for each of "
            f"the {len(groups):,} rows, all as names or all as whole numbers from 0; got {problem}."
        )
    names, codes = np.unique(np.array(owners.tolist()), return_inverse=True)
    return Coded(codes, tuple(map(str, names.tolist())))


def _names_a_partitioner(partition: Component) -> bool:
    try:
        return hasattr(pkgutil.resolve_name(str(partition.target)), "load_partition")
    except (ImportError, AttributeError, ValueError):
        return False  # building it gives the error


def _deal_by_partitioner(
    partitioner: Any, name: str, dataset: Dataset, rng: np.random.Generator
) -> Coded:
    import datasets

    # Some partitioners cut the table as it comes, and count on FederatedDataset to shuffle it.
    order, columns = rng.permutation(len(dataset)), _offered_columns(dataset)
    table = {column: codes[order] for column, codes in columns.items()} | {_ROW: order}
    try:
        partitioner.dataset = datasets.Dataset.from_dict(table)
        parts = [
            np.array(partitioner.load_partition(number).to_dict()[_ROW], dtype=np.int64)
            for number in range(partitioner.num_partitions)
        ]
    except Exception as error:
        raise InputError(
            f"{name} could not deal the rows. {type(error).__name__}: {str(error).rstrip('. ')}. "
            f"It was given {len(dataset):,} rows, with the columns {listed(list(columns))}."
        ) from error
    if empty := sum(not len(part) for part in parts):
        raise InputError(
            f"{name} gave no rows to {empty:,} of its {len(parts):,} clients, and each needs at "
            "least one. Use fewer clients, or choose a less extreme split."
        )
    uses = np.bincount(np.concatenate(parts), minlength=len(dataset))
    if repeated := np.count_nonzero(uses > 1):
        raise InputError(
            f"{name} dealt {repeated:,} rows more than once. They would count twice, and could be "
            "both trained and tested on. Choose a partitioner that gives a row to one client."
        )
    if unused := np.count_nonzero(uses == 0):
        warn(f"{name} gave {unused:,} of {len(dataset):,} rows to no client, so they go unused.")
    owners = np.full(len(dataset), -1)
    for number, part in enumerate(parts):
        owners[part] = number
    return Coded(owners, tuple(map(str, range(len(parts)))))


def _offered_columns(dataset: Dataset) -> dict[str, Codes]:
    """The codes of the label and the group, as `label` and `group` and under their own names."""
    columns = {"label": dataset.labels, "group": dataset.groups}
    values = [parts_of(name) for name in dataset.group_names]
    for column, names in zip(
        dataset.conventions.sensitive, zip(*values, strict=True), strict=False
    ):
        numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
        columns[column] = np.array([numbers[name] for name in names])[dataset.groups]
    return columns | {dataset.conventions.label: dataset.labels}


def _check_clients(clients: int, *, least: int) -> None:
    validate("partition.clients", clients, Annotated[Count, Field(ge=least)])
    if clients > MAX_CLIENTS:
        raise InputError(f"partition.clients can be at most {MAX_CLIENTS:,}; got {clients:,}.")


def _check_rows(rows: int, clients: int, *, whose: str = "") -> None:
    if rows < clients:
        raise InputError(
            f"This partition has {rows:,} rows for {clients:,} clients{whose}, and each needs at "
            "least one. Lower partition.clients, or choose a less extreme split."
        )


def _check_two(partition: str, what: str, codes: Codes) -> None:
    if (found := int(codes.max()) + 1) != 2:
        raise InputError(
            f"partition={partition} is defined for two {what}, and the data has {found}. "
            "Use partition=dirichlet or partition=iid, which take any number."
        )


def _halves(clients: int) -> Codes:
    """Each client's side: 0 for the first ⌊clients / 2⌋, and 1 for the others."""
    return (np.arange(clients) >= clients // 2).astype(np.int64)


def _deal_to_sides(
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
        _check_rows(len(rows), len(clients), whose=" on one of its two sides")
        owners[rows] = np.resize(clients, len(rows))
    return owners
