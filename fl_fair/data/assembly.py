"""Turns a table's columns into a data set, given their roles."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fl_fair.data.columns import Coded, Columns, column_key, find_column
from fl_fair.data.ordering import name_order, ordered_classes
from fl_fair.data.roles import Conventions, Roles, Scale
from fl_fair.data.rows import Dataset, Layout, Vocabulary
from fl_fair.errors import FlFairWarning, InputError
from fl_fair.settings.names import Name
from fl_fair.settings.size_limits import check_size

T = TypeVar("T")


def assemble(columns: Columns, roles: Roles) -> Dataset:
    conventions = roles.conventions
    label = find_column(columns, conventions.label, setting="data.label")
    sensitive = _find_all(columns, conventions.sensitive, "data.sensitive")
    if label in sensitive or len(set(sensitive)) < len(sensitive):
        raise InputError("data.label and each of data.sensitive must be a different column.")
    needed = {name: read_names(columns, name, conventions) for name in (label, *sensitive)}
    clients = None
    withheld = {label, *(() if roles.use_sensitive else sensitive)}
    if roles.client is not None:
        client = find_column(columns, roles.client, setting="partition.column or data.client")
        clients = read_names(columns, client, conventions, identifiers=True)
        withheld.add(client)
        keep = _complete_rows(columns, [*needed.items(), (client, clients)], roles)
    else:
        keep = _complete_rows(columns, list(needed.items()), roles)

    labels, class_names = combine([needed[label]], keep, lambda n: ordered_classes(n, conventions))
    groups, group_names = combine([needed[name] for name in sensitive], keep)
    client_codes, client_names = (None, ()) if clients is None else combine([clients], keep)
    check_size(groups=len(group_names), clients=len(client_names), classes=len(class_names))

    withheld.update(_find_all(columns, roles.exclude, "data.exclude"))
    offered = columns.names
    if roles.features is not None:
        offered = [*_find_all(columns, roles.features, "data.features"), *sensitive]
    inputs = [name for name in dict.fromkeys(offered) if name not in withheld]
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
    )


def read_names(
    columns: Columns, name: str, conventions: Conventions, *, identifiers: bool = False
) -> Coded:
    column = columns.coded(name, identifiers=identifiers)
    key = conventions.value_key
    called = {key(code): to for code, to in _of_column(conventions.value_names, name, {}).items()}
    return column.renamed(called.get(key(n), n) for n in column.names) if called else column


def read_numbers(columns: Columns, name: str, conventions: Conventions) -> NDArray[np.float64]:
    numbers = columns.numbers(name)
    if missing_codes := _of_column(conventions.missing_codes, name, []):
        numbers = np.where(np.isin(numbers, missing_codes), np.nan, numbers)
    too_large = np.abs(numbers) > 1e100
    if too_large.any():
        raise InputError(
            f"The column {name!r} of {columns.origin} is infinite or beyond 1e100 in "
            f"{list_rows(columns, too_large)}. Correct those cells, or leave them empty."
        )
    return numbers


def combine(
    parts: Sequence[Coded],
    keep: NDArray[np.bool_],
    order: Callable[[list[Name]], list[Name]] = lambda names: sorted(names, key=name_order),
) -> tuple[NDArray[np.int64], tuple[Name, ...]]:
    """Number the values, or combinations of values, that the kept rows hold."""
    codes = np.zeros(np.count_nonzero(keep), dtype=np.int64)
    found: list[tuple[str, ...]] = [()]
    for part in parts:
        size = len(part.names)
        pairs, codes = np.unique(codes * size + part.codes[keep], return_inverse=True)
        found = [(*found[pair // size], part.names[pair % size]) for pair in pairs.tolist()]
    names: list[Name] = [name if len(parts) > 1 else name[0] for name in found]
    positions = {name: position for position, name in enumerate(order(names))}
    return np.array([positions[name] for name in names], dtype=np.int64)[codes], tuple(positions)


def stack_inputs(
    layout: Layout,
    numeric: Sequence[NDArray[np.float64]],
    categorical: Sequence[Coded],
    keep: NDArray[np.bool_],
) -> tuple[Layout, NDArray[np.float64], NDArray[np.int32]]:
    rows = np.count_nonzero(keep)
    numbers = np.empty((rows, len(numeric)))
    for position, values in enumerate(numeric):
        numbers[:, position] = values[keep]
    codes = np.empty((rows, len(categorical)), dtype=np.int32)
    for position, column in enumerate(categorical):
        codes[:, position] = column.codes[keep].astype(np.int32) + layout.starts[position] + 1
    return layout, numbers, codes


def list_rows(columns: Columns, chosen: NDArray[np.bool_]) -> str:
    numbers = columns.row_numbers[chosen]
    rest = f" and {len(numbers) - 5:,} more" if len(numbers) > 5 else ""
    return f"row{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers[:5]))}{rest}"


def _complete_rows(
    columns: Columns, needed: Sequence[tuple[str, Coded]], roles: Roles
) -> NDArray[np.bool_]:
    keep = np.ones(len(columns.row_numbers), dtype=bool)
    for name, column in needed:
        missing = column.codes < 0
        if missing.any() and not roles.drop_missing:
            raise InputError(
                f"The column {name!r} of {columns.origin} has no value in "
                f"{list_rows(columns, missing)}. Fill it in, or leave such rows out with "
                "data.drop_missing=true."
            )
        keep &= ~missing
    if not keep.any():
        raise InputError(f"{columns.origin} has no row with both a group and a label.")
    if not keep.all():
        warnings.warn(
            f"Left out {np.count_nonzero(~keep):,} of the {len(keep):,} rows of {columns.origin}, "
            "which lack a group, a label or a client.",
            FlFairWarning,
            stacklevel=2,
        )
    return keep


def _read_inputs(
    columns: Columns, inputs: Sequence[str], already_read: Mapping[str, Coded], roles: Roles
) -> tuple[Layout, list[NDArray[np.float64]], list[Coded]]:
    schema = dict(
        zip(
            _find_all(columns, list(roles.schema), "data.schema"),
            roles.schema.values(),
            strict=True,
        )
    )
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
        column = already_read.get(name)
        if name in as_numbers or (name not in as_names and columns.is_numeric(name)):
            numbers = read_numbers(columns, name, roles.conventions)
            layout.numeric[name] = declared
            numeric.append(numbers)
            if name in as_numbers or not np.isnan(numbers).all():
                continue
            column = Coded(np.full(len(numbers), -1), ())
        column = column or read_names(columns, name, roles.conventions)
        if declared is None and roles.public:
            declared = column.names
        layout.categorical[name] = Vocabulary(column.names, declared)
        categorical.append(column)
    return layout, numeric, categorical


def _find_all(columns: Columns, names: Sequence[str], setting: str) -> list[str]:
    return [find_column(columns, name, setting=setting) for name in names]


def _of_column(by_column: Mapping[str, T], name: str, default: T) -> T:
    return next((v for n, v in by_column.items() if column_key(n) == column_key(name)), default)
