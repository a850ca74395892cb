"""Each client's rows: all of them for a simulation, or one site's for a real node."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fl_fair.core.bands import checked_edges
from fl_fair.core.errors import InputError, warn
from fl_fair.core.limits import check_size
from fl_fair.core.names import listed, name_order
from fl_fair.core.seeds import generator
from fl_fair.core.validation import validate
from fl_fair.data.agreement import check_names
from fl_fair.data.assembly import assemble, find_roles
from fl_fair.data.columns import Coded, Columns, PooledColumns, find_column
from fl_fair.data.datasets import ColumnNames, DataSource, column_names
from fl_fair.data.datasets.table import PluginTable
from fl_fair.data.declared import assemble_declared
from fl_fair.data.given import GivenData
from fl_fair.data.items import LazyInputs
from fl_fair.data.partitions import PARTITIONS, Auto, Natural, deal_by_plugin
from fl_fair.data.roles import Roles
from fl_fair.data.rows import NO_CLIENT, NO_GROUP, TEST, TRAIN, ClientRows, Dataset, Rows
from fl_fair.data.splits import (
    check_fixed_parts,
    hold_out_clients,
    refuse_changing_inputs,
    refuse_clients_named_as_parts,
    refuse_people_in_two_parts,
    refuse_rows_at_two_sites,
    refuse_rows_in_two_parts,
    split_rows,
)
from fl_fair.privacy.coverage import Refusal
from fl_fair.settings.component import Component
from fl_fair.settings.run import Split
from fl_fair.tables.header import column_key

# The `labels`, `groups` and `inputs` of a site's policy. `None` allows any.
Allowed = Mapping[str, Sequence[str] | None]

# The data set that was parsed last, which the next job of a sweep is likely to want again.
_parsed: dict[Hashable, tuple[dict[str, Dataset], bool]] = {}


def load_clients(
    data: Component,
    partition: Component,
    split: Split,
    *,
    seed: int,
    evaluate_on: str,
    private: bool = False,
) -> Sequence[ClientRows]:
    """Load a data set, deal it to clients, and split each client's rows.

    A client without training rows is a test client, unless the run is `private`.
    """
    source, dealer = data_source(data), _dealer(partition)
    roles = _roles(source, dealer, data, private=private)
    datasets, has_clients = _parse(source, roles, seed, pool=not isinstance(dealer, Natural))
    if isinstance(dealer, Auto):
        dealer = dealer.dealer(natural_clients=has_clients) or dealer
    if has_clients and not isinstance(dealer, Natural):
        warn(
            f"This data has clients of its own. partition={partition.target or partition.name} "
            "pools their rows and deals them anew; partition=column keeps them."
        )
    if len(datasets) > 1:
        parts = {name: _every_row(datasets[name]) for name in sorted(datasets, key=name_order)}
    else:
        parts = _deal(next(iter(datasets.values())), dealer, seed)
    if has_clients and isinstance(dealer, Natural) and not private:
        refuse_clients_named_as_parts(parts)
    secret = "" if private else None
    clients = [
        split_rows(name, rows, split, seed=seed, evaluate_on=evaluate_on, secret=secret)
        for name, rows in parts.items()
    ]
    if split.test_clients:
        clients = hold_out_clients(clients, split.test_clients, seed)
    if isinstance(dealer, Natural):
        clients = [replace(client, dealt=_dealt_parts(client)) for client in clients]
    if not private:
        _check_parts(clients)
    seen = set()
    for at, client in enumerate(clients):
        # What a table has lost is reported once, by the first of its clients that takes part.
        if client.train.dataset in seen:
            clients[at] = replace(client, dropped_rows=0, left_out=None)
        elif private or len(client.train):
            seen.add(client.train.dataset)
    return clients


def _dealt_parts(client: ClientRows) -> tuple[str, ...]:
    if (owners := client.train.dataset.clients) is None:
        return ()
    parts = {"validation": client.validation, "test": client.test}
    return tuple(part for part, rows in parts.items() if NO_CLIENT in owners[rows.index])


def _check_parts(clients: Sequence[ClientRows]) -> None:
    refuse_changing_inputs(clients)
    refuse_people_in_two_parts(clients)
    check_fixed_parts(clients)
    training = [client for client in clients if len(client.train)]
    if not training:
        raise InputError("No row is left to train on: data.split_column holds out all of them.")
    if any(len(client.test) for client in training):
        return
    if any(client.ungrouped_test_rows for client in training):
        raise InputError("No row to evaluate on has a group. Check data.sensitive.")
    if TEST in training[0].train.dataset.fixed_parts:
        raise InputError(
            "No client that trains has rows to evaluate on. Give them test rows too, give one "
            "test set that names no client, or set evaluate_on=validation."
        )
    raise InputError(
        "Every client has too few rows to leave any to evaluate on. Use fewer clients, and "
        "check that the client column is not an ID of rows."
    )


def load_site(
    data: Component,
    path: Path,
    split: Split,
    *,
    name: str | None,
    seed: int,
    evaluate_on: str,
    partition: Component | None = None,
    allowed: Allowed | None = None,
    private: bool = False,
    secret: str = "",
) -> ClientRows:
    """Load one site from this file alone, whatever `data` says about paths.

    The site is called `name`, or else as in a simulation: by the one value in its client column,
    or by its file. Of `partition`, only the column is read, to keep it out of the inputs. In a
    `private` run, no cell may give the name, and the `secret` keys the split. A run that would use
    a column other than the `allowed` ones is refused.
    """
    source = data_source(data)
    roles = _roles(source, partition and _dealer(partition), data, private=private)
    own_name, columns = source.read_site(Path(path).expanduser(), roles, seed=seed)
    if allowed is not None:
        _refuse_other_columns(name or own_name, columns, roles, allowed)
    dataset = _assemble(columns, roles)
    if len(dataset.client_names) == 1 and not private:
        (own_name,) = dataset.client_names
    name, rows = name or own_name, _every_row(dataset)
    key = secret if private else None
    client = split_rows(name, rows, split, seed=seed, evaluate_on=evaluate_on, secret=key)
    refuse_people_in_two_parts([client])
    if not private:
        refuse_rows_in_two_parts(dataset)
    if not private and not len(client.train):
        raise InputError(f"The site {name} has no row to train on. Check data.split_column.")
    return client


def _refuse_other_columns(site: str, columns: Columns, roles: Roles, allowed: Allowed) -> None:
    """The reason does not name the columns that the site keeps to itself."""
    try:
        label, sensitive, _, inputs = find_roles(columns, roles)
    except InputError as error:
        raise Refusal(f"{site}: {error}") from None
    present = set(map(column_key, columns.names))
    for key, used in {"labels": [label], "groups": sensitive, "inputs": inputs}.items():
        if (names := allowed[key]) is None:
            continue
        # A file may have both lab_1 and lab1, and each name stands for one column only.
        own = [find_column(columns, n, setting=key) for n in names if column_key(n) in present]
        if others := set(used).difference(own):
            ways = ["data.features or data.exclude"] if others - set(sensitive) else []
            if others & set(sensitive):
                ways.append("data.use_sensitive=false")
            way = ", and ".join(ways) if key == "inputs" else "that spelling"
            raise Refusal(
                f"The site {site} refuses. The run would use columns that are not among its "
                f"policy's {key}, which are {', '.join(names)}. Use {way}."
            )


def data_source(data: Component) -> DataSource:
    """The data set that `data` names. The options that apply to any are not passed on."""
    general = ("bands", "control", "numbers")
    options = {key: data.options[key] for key in data.options if key not in general}
    data = replace(data, options=options)
    if "given" in data.options:
        if data.given is None:
            raise InputError(
                "This run's data was handed to fl_fair.run in Python, and is not stored. Call that "
                "again with the same data."
            )
        options = {key: value for key, value in data.options.items() if key != "given"}
        return GivenData(data_source(Component("data", "table", None, options)), data.given)
    return PluginTable.of(data) if data.target else data.build("fl_fair.data.datasets")


def _dealer(partition: Component) -> Any:
    if not partition.target:
        return partition.build(PARTITIONS)
    # An option that is null is not set, and the user's function need not take it.
    return replace(partition, options={k: v for k, v in partition.options.items() if v is not None})


def _assemble(columns: Columns, roles: Roles, items: LazyInputs | None = None) -> Dataset:
    return assemble_declared(columns, roles) if roles.private else assemble(columns, roles, items)


def _roles(source: DataSource, dealer: object, data: Component, *, private: bool) -> Roles:
    if private and source.items():
        raise InputError(
            "privacy=dp cannot cover a torch Dataset, whose own code could mix its rows. Give a "
            "data frame or a file."
        )
    roles = replace(source.declared_roles(), private=True) if private else source.roles()
    roles = replace(roles, controls=controls_of(data))
    given = _bands(data.options.get("bands") or {}, (*roles.conventions.sensitive, *roles.controls))
    bands = given | {n: edges for n, edges in roles.conventions.bands.items() if n not in given}
    roles = replace(roles, conventions=replace(roles.conventions, bands=bands))
    if not isinstance(dealer, Natural) or dealer.column is None:
        return roles
    column = str(dealer.column)
    # The data set's own client column stays out of the inputs when another takes its place.
    return replace(roles, client=column, exclude=(*roles.exclude, *filter(None, [roles.client])))


def controls_of(data: Component) -> tuple[str, ...]:
    return column_names(validate("data.control", data.options.get("control"), ColumnNames))


def _bands(given: object, sensitive: Sequence[str]) -> dict[str, list[float]]:
    if not isinstance(given, Mapping):
        raise InputError(
            f'data.bands needs a form such as "data.bands={{age:[26,60]}}"; got {given!r}.'
        )
    for name in given:
        if column_key(str(name)) not in map(column_key, sensitive):
            raise InputError(
                f"data.bands names the column {name!r}, which is not in data.sensitive or "
                f"data.control: {listed(sensitive)}."
            )
    return {str(n): list(checked_edges(f"data.bands.{n}", edges)) for n, edges in given.items()}


def _parse(
    source: DataSource, roles: Roles, seed: int, *, pool: bool
) -> tuple[dict[str, Dataset], bool]:
    """The tables, and whether the data has clients of its own."""
    key = (repr(source), repr(roles), pool)
    if (key, source.version(seed=seed)) not in _parsed:
        _parsed.clear()
        tables, items = source.read(roles, seed=seed), source.items()
        has_clients = len(tables) > 1 or roles.client is not None
        if len(tables) > 1 and (pool or roles.client is not None):
            tables = {"pooled": PooledColumns(list(tables.values()))}
            if parts := [part for each in items.values() for part in each.parts]:
                items = {"pooled": LazyInputs.of(parts)}
        datasets = {name: _assemble(tables[name], roles, items.get(name)) for name in tables}
        if not roles.private:  # There, no row may cause an error.
            for dataset in datasets.values():
                refuse_rows_in_two_parts(dataset)
            refuse_rows_at_two_sites(datasets)
        # The version is taken again, since reading may have downloaded the files.
        _parsed[key, source.version(seed=seed)] = datasets, has_clients
    return next(iter(_parsed.values()))


def _every_row(dataset: Dataset) -> Rows:
    return Rows(dataset, np.arange(len(dataset)))


def _deal(dataset: Dataset, dealer: Any, seed: int) -> dict[str, Rows]:
    check_names(dataset.group_names, dataset.class_names, dataset.conventions, clients=1)
    rng = generator(seed, "partition")
    training = np.full(len(dataset), True) if dataset.parts is None else dataset.parts == TRAIN
    firsts = np.arange(len(dataset))
    if dataset.persons is not None:  # A person's first row is dealt, and the others go with it.
        _, starts, persons = np.unique(dataset.persons, return_index=True, return_inverse=True)
        firsts = starts[persons]
    if not isinstance(dealer, Natural):
        # A partition sees only the training rows, so the held-out ones cannot steer the model.
        placed = training & (dataset.groups != NO_GROUP) & (firsts == np.arange(len(dataset)))
        if not placed.any():
            raise InputError("No training row has a group. Check data.sensitive.")
        dealt = _partition(dataset, placed, dealer, rng, seed)
        owners = Coded(np.full(len(dataset), NO_CLIENT), dealt.names)
        owners.codes[placed] = dealt.codes
    elif dataset.clients is not None:
        owners = Coded(dataset.clients.copy(), dataset.client_names)
        placed = owners.codes != NO_CLIENT
    else:
        raise InputError(
            "partition=column needs partition.column, the column that names each row's client, "
            "or one file for each client in data.path."
        )
    _follow(dataset, owners.codes, training & (owners.codes != NO_CLIENT), ~placed, rng)
    owners.codes[~placed] = owners.codes[firsts[~placed]]
    check_size(
        groups=len(dataset.group_names), clients=len(owners.names), classes=len(dataset.class_names)
    )
    # The first part holds the rows that go to no client, whose code is −1.
    ends = np.cumsum(np.bincount(owners.codes + 1))
    parts = np.split(np.argsort(owners.codes, kind="stable"), ends[:-1])[1:]
    return {name: Rows(dataset, part) for name, part in zip(owners.names, parts, strict=True)}


def _partition(
    dataset: Dataset, rows: NDArray[np.bool_], dealer: Any, rng: np.random.Generator, seed: int
) -> Coded:
    """The client of each of these rows."""
    groups, labels = dataset.groups[rows], dataset.labels[rows]
    if isinstance(dealer, Component):
        chosen = replace(dataset, groups=groups, labels=labels)
        return deal_by_plugin(dealer, chosen, rng, seed=seed)
    codes = dealer(groups, labels, rng)
    return Coded(codes, tuple(map(str, range(codes.max() + 1))))


def _follow(
    dataset: Dataset,
    owners: NDArray[np.integer],
    leading: NDArray[np.bool_],
    following: NDArray[np.bool_],
    rng: np.random.Generator,
) -> None:
    """Give the `following` rows to the clients, in their shares of the `leading` rows like them.

    Those are the rows of the same group and label, or else of the same label, or else all.
    """
    if not (leading.any() and following.any()):
        return
    cells = (dataset.groups + 1) * len(dataset.class_names) + dataset.labels
    # Training rows are drawn first, so that they do not depend on the held-out ones.
    parts = np.zeros(len(cells)) if dataset.parts is None else dataset.parts
    for part, cell in np.unique(np.column_stack([parts, cells])[following], axis=0):
        rows = rng.permutation(np.flatnonzero(following & (parts == part) & (cells == cell)))
        alike = (cells == cell, dataset.labels == dataset.labels[rows[0]], leading)
        pool = np.sort(owners[next(leading & each for each in alike if (leading & each).any())])
        places = (np.arange(len(rows)) + rng.random()) * len(pool) / len(rows)
        owners[rows] = pool[places.astype(int)]
