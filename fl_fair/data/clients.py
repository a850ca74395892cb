"""Each client's rows: all of them for a simulation, or one site's for a real node."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fl_fair.data.agreement import check_names
from fl_fair.data.assembly import assemble
from fl_fair.data.datasets._source import Source
from fl_fair.data.partitions.auto import Auto
from fl_fair.data.partitions.column import Natural
from fl_fair.data.roles import Roles
from fl_fair.data.rows import ClientRows, Dataset, Rows
from fl_fair.data.splitting import generator, split_rows
from fl_fair.errors import InputError
from fl_fair.settings.checks import check_choice
from fl_fair.settings.component import Component
from fl_fair.settings.split import Split

__all__ = ["ClientRows", "load_clients", "load_site"]

_PARTITIONS = "fl_fair.data.partitions"
# The data set that was parsed last, which the next job of a sweep is likely to want again.
_parsed: dict[Hashable, dict[str, Dataset]] = {}


def load_clients(
    data: Component, partition: Component, split: Split, *, seed: int, evaluate_on: str
) -> Sequence[ClientRows]:
    """Load a data set, deal it to clients, and split each client's rows.

    Every client has at least one training row.
    """
    check_choice("evaluate_on", evaluate_on, ("test", "all"))
    dealer = None if partition.target else partition.build(_PARTITIONS)
    source = data.build("fl_fair.data.datasets")
    roles = _roles(source, dealer)
    datasets = _parse(source, roles, seed)
    dataset = next(iter(datasets.values()))
    if len(datasets) > 1:
        raise InputError("Several files are not supported yet.")
    check_names(dataset.group_names, dataset.class_names, roles.conventions, clients=1)
    if isinstance(dealer, Auto):
        dealer = dealer.dealer(natural_clients=dataset.clients is not None) or dealer
    if isinstance(dealer, Natural):
        if dataset.clients is None:
            raise InputError("partition=column needs partition.column.")
        owners, names = dataset.clients, dataset.client_names
    else:
        owners = dealer(dataset.groups, dataset.labels, generator(seed, "partition"))
        names = tuple(map(str, range(owners.max() + 1)))
    parts = np.split(np.argsort(owners, kind="stable"), np.cumsum(np.bincount(owners))[:-1])
    return [
        split_rows(
            name, Rows(dataset, part), split, seed=seed, evaluate_on=evaluate_on, dropped_rows=0
        )
        for name, part in zip(names, parts, strict=True)
    ]


def load_site(
    data: Component, path: Path, split: Split, *, name: str | None, seed: int, evaluate_on: str
) -> ClientRows:
    source = data.build("fl_fair.data.datasets")
    roles = source.roles()
    own_name, columns = source.read_site(path, roles)
    dataset = assemble(columns, roles)
    return split_rows(
        name or own_name,
        Rows(dataset, np.arange(len(dataset))),
        split,
        seed=seed,
        evaluate_on=evaluate_on,
        dropped_rows=dataset.dropped_rows,
    )


def _roles(source: Source, dealer: object) -> Roles:
    roles = source.roles()
    if isinstance(dealer, Natural) and dealer.column is not None:
        return replace(roles, client=str(dealer.column))
    return roles


def _parse(source: Source, roles: Roles, seed: int) -> dict[str, Dataset]:
    key = (repr(source), roles.client, source.version(seed=seed))
    if key not in _parsed:
        _parsed.clear()
        _parsed[key] = {n: assemble(c, roles) for n, c in source.read(roles, seed=seed).items()}
    return _parsed[key]
