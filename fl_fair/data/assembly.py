"""Turns a table's columns into a data set, given their roles."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fl_fair.core.errors import InputError, warn
from fl_fair.core.limits import check_size
from fl_fair.core.names import Name, name_order
from fl_fair.counts.people import person_hashes
from fl_fair.data import kinds
from fl_fair.data.agreement import band_advice
from fl_fair.data.columns import (
    Coded,
    Columns,
    PooledColumns,
    find_column,
    read_names,
    read_numbers,
    refuse_unknown_codes,
)
from fl_fair.data.items import LazyInputs
from fl_fair.data.roles import Conventions, Roles, Scale, ordered_classes
from fl_fair.data.rows import TEST, TRAIN, VALIDATION, Converted, Dataset, Layout, Vocabulary
from fl_fair.data.splits import part_codes
from fl_fair.tables.dates import ORDERS
from fl_fair.tables.header import column_key
from fl_fair.tables.source import CellError


def assemble(columns: Columns, roles: Roles, items: LazyInputs | None = None) -> Dataset:
    """Read a table's labels, groups, clients and inputs as arrays, as `roles` assigns them."""
    conventions = roles.conventions
    label, sensitive, client, inputs = find_roles(columns, roles)
    needed = {
        name: read_names(columns, name, conventions, label=name == label)
        for name in (label, *sensitive)
    }
    refuse_unknown_codes(columns, conventions)
    parts = read_parts(columns, roles)
    if parts is not None and (unknown := parts < 0).any():
        raise InputError(
            f"The column {roles.split_column!r} must say train, validation or test, and does not "
            f"in {columns.locate(unknown)}."
        )
    missing = {label: needed[label].codes < 0}
    if roles.drop_missing:  # Otherwise a row without a group trains.
        # The split takes such rows out of a fixed test set, and counts them exactly.
        droppable = True if parts is None else parts != TEST
        missing |= {name: (needed[name].codes < 0) & droppable for name in sensitive}
    clients = None
    if client is not None:
        clients = read_names(columns, client, conventions)
        missing[client] = lacks_client(clients, parts)
    if (persons := read_persons(columns, roles)) is not None:
        missing[str(roles.person)] = persons == person_hashes([""])
    keep = _complete_rows(columns, missing, roles)

    labels, class_names = combine([needed[label]], keep, lambda n: ordered_classes(n, conventions))
    groups, group_names = combine([needed[name] for name in sensitive], keep)
    client_codes, client_names = (None, ()) if clients is None else combine([clients], keep)
    try:
        check_size(groups=len(group_names), clients=len(client_names), classes=len(class_names))
    except InputError as error:
        # The advice suggests edges, which are values of the column.
        advice = band_advice(group_names, conventions)
        raise CellError(" ".join([str(error), *advice]), str(error)) from None

    strata, stratum_names = _read_strata(columns, roles, keep)
    layout, numbers, codes = stack_inputs(*_read_inputs(columns, inputs, needed, roles), keep)
    return Dataset(
        conventions=conventions,
        min_count=roles.min_count,
        layout=layout,
        numbers=numbers,
        codes=codes,
        groups=groups,
        group_names=group_names,
        labels=labels,
        class_names=class_names,
        clients=client_codes,
        client_names=tuple(map(str, client_names)),
        dropped_rows=len(keep) - len(labels),
        persons=None if persons is None else persons[keep],
        strata=strata,
        stratum_names=stratum_names,
        parts=None if parts is None else parts[keep],
        fixed_parts=fixed_parts(parts, roles),
        items=None if items is None else items.select(keep),
    )


def _read_strata(
    columns: Columns, roles: Roles, keep: NDArray[np.bool_]
) -> tuple[NDArray[np.int64] | None, tuple[Name, ...]]:
    """A missing value is a stratum of its own, since the row still trains the model."""
    if not (controls := _find_all(columns, roles.controls, "data.control")):
        return None, ()
    sensitive = _find_all(columns, roles.conventions.sensitive, "data.sensitive")
    if len({*controls, *sensitive}) < len(controls) + len(sensitive):
        raise InputError("data.control must name each column once, and no sensitive column.")
    parts = []
    for name in controls:
        codes, names = read_names(columns, name, roles.conventions)
        parts.append(Coded(np.where(codes < 0, len(names), codes), (*names, "(missing)")))
    strata, stratum_names = combine(parts, keep)
    check_size(strata=len(stratum_names))
    return strata, stratum_names


def read_persons(columns: Columns, roles: Roles) -> NDArray[np.uint64] | None:
    """A hash of each row's `data.person`. Rows that name nobody get that of an empty ID."""
    if roles.person is None:
        return None
    ids = columns.coded(find_column(columns, roles.person, setting="data.person"))
    return person_hashes([*ids.names, ""])[ids.codes]


def read_parts(columns: Columns, roles: Roles) -> NDArray[np.int64] | None:
    """Each row's part by `data.split_column`, or -1 where its cell names none."""
    if roles.split_column is None:
        return None
    name = find_column(columns, roles.split_column, setting="data.split_column")
    return part_codes(columns.coded(name))


def fixed_parts(parts: NDArray[np.int64] | None, roles: Roles) -> frozenset[int]:
    """In a private run, no row may decide whether others are drawn for validation."""
    fixed = set()
    if parts is not None and roles.test_is_fixed:
        fixed.add(TEST)
    if parts is not None and not roles.private and (parts == VALIDATION).any():
        fixed.add(VALIDATION)
    return frozenset(fixed)


def lacks_client(clients: Coded, parts: NDArray[np.int64] | None) -> NDArray[np.bool_]:
    """The rows that need a client and have none. A held-out row can be dealt to one."""
    return clients.codes < 0 if parts is None else (clients.codes < 0) & (parts == TRAIN)


def find_roles(columns: Columns, roles: Roles) -> tuple[str, list[str], str | None, list[str]]:
    """The table's own names for the label, the sensitive columns, the client and the inputs."""
    label = find_column(columns, roles.conventions.label, setting="data.label")
    sensitive = _find_all(columns, roles.conventions.sensitive, "data.sensitive")
    if label in sensitive or len(set(sensitive)) < len(sensitive):
        raise InputError("data.label and each of data.sensitive must be a different column.")
    client = None
    if roles.client is not None:
        client = find_column(columns, roles.client, setting="partition.column or data.client")
    features = _find_all(columns, roles.features or (), "data.features")
    asked_for = {True: sensitive, None: features, False: []}[roles.use_sensitive]
    withheld = {label, client, *(name for name in sensitive if name not in asked_for)}
    withheld.update(_find_all(columns, roles.exclude, "data.exclude"))
    if roles.person is not None:
        withheld.add(person := find_column(columns, roles.person, setting="data.person"))
        if person in (label, *sensitive):
            raise InputError(
                f"data.person must be a column of IDs, and {person!r} has another role."
            )
    if roles.split_column is not None:
        withheld.add(find_column(columns, roles.split_column, setting="data.split_column"))
    offered = columns.names if roles.features is None else [*features, *sensitive]
    inputs = [name for name in dict.fromkeys(offered) if name not in withheld]
    if len(set(map(column_key, inputs))) < len(inputs):
        twice = Counter(map(column_key, inputs)).most_common(1)[0][0]
        raise InputError(
            f"{columns.origin} has columns that differ only in case or spacing: "
            f"{[name for name in inputs if column_key(name) == twice]}. Rename or exclude one."
        )
    return label, sensitive, client, inputs


def combine(
    parts: Sequence[Coded],
    keep: NDArray[np.bool_],
    order: Callable[[list[Name]], list[Name]] = lambda names: sorted(names, key=name_order),
) -> tuple[NDArray[np.int64], tuple[Name, ...]]:
    """Number the values, or combinations of values, of the kept rows. One with a gap gets -1."""
    whole = keep & np.logical_and.reduce([part.codes >= 0 for part in parts])
    codes = np.zeros(np.count_nonzero(whole), dtype=np.int64)
    found: list[tuple[str, ...]] = [()]
    for part in parts:
        size = len(part.names)
        pairs, codes = np.unique(codes * size + part.codes[whole], return_inverse=True)
        found = [(*found[pair // size], part.names[pair % size]) for pair in pairs.tolist()]
    names: list[Name] = [name if len(parts) > 1 else name[0] for name in found]
    positions = {name: position for position, name in enumerate(order(names))}
    numbers = np.full(len(keep), -1, dtype=np.int64)
    numbers[whole] = np.array([positions[name] for name in names], dtype=np.int64)[codes]
    return numbers[keep], tuple(positions)


def stack_inputs(
    layout: Layout,
    numeric: Sequence[NDArray[np.float64]],
    categorical: Sequence[Coded],
    keep: NDArray[np.bool_],
) -> tuple[Layout, NDArray[np.float64], NDArray[np.int32]]:
    """The layout, and the inputs of the kept rows as an array of numbers and one of codes."""
    rows = np.count_nonzero(keep)
    numbers = np.empty((rows, len(numeric)))
    for position, values in enumerate(numeric):
        numbers[:, position] = values[keep]
    codes = np.empty((rows, len(categorical)), dtype=np.int32)
    for position, column in enumerate(categorical):
        codes[:, position] = column.codes[keep].astype(np.int32) + layout.starts[position] + 1
    return layout, numbers, codes


def _complete_rows(
    columns: Columns, lacking: Mapping[str, NDArray[np.bool_]], roles: Roles
) -> NDArray[np.bool_]:
    keep = np.ones(len(columns), dtype=bool)
    for name, missing in lacking.items():
        if missing.any() and not roles.drop_missing:
            raise InputError(
                f"The column {name!r} has no value in "
                f"{columns.locate(missing)}. Fill it in, or leave such rows out with "
                "data.drop_missing=true."
            )
        keep &= ~missing
    if not keep.any():
        raise InputError(f"{columns.origin} has no row with both a group and a label.")
    if not keep.all():
        warn(
            f"Left out {np.count_nonzero(~keep):,} of the {len(keep):,} rows of {columns.origin}, "
            "which lack a group, a label or a client."
        )
    return keep


def _read_inputs(
    columns: Columns, inputs: Sequence[str], already_read: Mapping[str, Coded], roles: Roles
) -> tuple[Layout, list[NDArray[np.float64]], list[Coded]]:
    schema = {
        find_column(columns, name, setting="data.schema"): known
        for name, known in roles.schema.items()
    }
    _find_all(columns, list(roles.conventions.missing_codes), "data.missing_codes")
    as_names = {*already_read, *_find_all(columns, roles.categorical, "data.categorical")}
    as_numbers = set(_find_all(columns, roles.numeric, "data.numeric"))
    for name, known in schema.items():
        (as_numbers if isinstance(known, Scale) else as_names).add(name)
    if both := as_names & as_numbers:
        raise InputError(
            f"The column {min(both)!r} is declared both numeric and categorical. "
            "Labels and sensitive columns are always categorical."
        )

    layout, numeric, categorical = Layout({}, {}), [], []
    for name in inputs:
        declared: Any = schema.get(name)
        guessed = name not in as_names and name not in as_numbers
        numbers, column, converted = (
            (None, already_read.get(name) or read_names(columns, name, roles.conventions), None)
            if name in as_names
            else _read_input(columns, name, roles, guessed=guessed)
        )
        if converted:
            layout.converted[name] = converted
        if numbers is not None:
            layout.numeric[name] = declared
            numeric.append(numbers)
        if column is not None:
            if declared is not None:
                _warn_of_undeclared(columns, name, column, declared, roles.conventions)
            elif roles.public:
                declared = column.names
            layout.categorical[name] = Vocabulary(column.names, declared)
            categorical.append(column)
        values: Any = column if numbers is None else numbers
        dates = converted and converted.dates
        if guessed and not (roles.public or dates) and kinds.looks_like_id(name, values):
            layout.ids.add(name)
    layout.order.extend(inputs)
    if not roles.keep_order:
        layout.order.sort(key=lambda name: (name not in layout.numeric, column_key(name)))
    return layout, numeric, categorical


def _read_input(
    columns: Columns, name: str, roles: Roles, *, guessed: bool
) -> tuple[NDArray[np.float64] | None, Coded | None, Converted | None]:
    """A column that is not declared categorical: as numbers or as names, and as both if empty."""
    conventions, order = roles.conventions, ORDERS.get(roles.date_order or "")
    if columns.is_numeric(name):
        numbers = read_numbers(columns, name, conventions)
        empty = guessed and np.isnan(numbers).all()
        return numbers, Coded(np.full(len(numbers), -1), ()) if empty else None, None
    column = read_names(columns, name, conventions)
    if not guessed:
        if dates := kinds.as_dates(columns, name, column, order, strict=True):
            return dates[0], None, dates[1]
        return read_numbers(columns, name, conventions), None, None
    found = kinds.as_dates(columns, name, column, order) or kinds.as_numbers(
        columns, name, column, conventions
    )
    if found:
        return found[0], None, found[1]
    if isinstance(columns, PooledColumns):
        columns.refuse_mixed(name)
    kinds.warn_of_numbers(columns, name, column)
    return None, column, None


def _warn_of_undeclared(
    columns: Columns, name: str, column: Coded, declared: Sequence[str], conventions: Conventions
) -> None:
    known = set(map(conventions.key, declared))
    outside = [i for i, text in enumerate(column.names) if conventions.key(text) not in known]
    if rows := np.count_nonzero(np.isin(column.codes, outside)):
        warn(
            f"The column {name!r} of {columns.origin} has a value outside its schema in "
            f"{rows:,} rows, which sets no input."
        )


def _find_all(columns: Columns, names: Sequence[str], setting: str) -> list[str]:
    return [find_column(columns, name, setting=setting) for name in names]
