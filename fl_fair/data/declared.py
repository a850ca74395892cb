"""A table as a private run reads it: by a declared schema, and each row by itself.

No row can change how another is read or which part it is in. None can cause an error either, since
an error would show that the row is there. The site's own warnings say what did not fit.

The header is the first row that has the required names, and gives the separator. Text is UTF-8
unless a byte order mark or the user says otherwise, and any other byte is Windows-1252. A line
with too many cells or a broken quote is a row of missing values, and a row of totals is like any.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from fl_fair.core.bands import band_names
from fl_fair.core.errors import warn
from fl_fair.core.limits import check_size
from fl_fair.core.names import Name, listed, name_order
from fl_fair.counts.people import one_row_each
from fl_fair.data.assembly import (
    combine,
    find_roles,
    fixed_parts,
    lacks_client,
    read_parts,
    read_persons,
    stack_inputs,
)
from fl_fair.data.columns import Coded, Columns, read_names, read_numbers
from fl_fair.data.roles import Roles, Scale, ordered_classes
from fl_fair.data.rows import Dataset, Layout, Vocabulary
from fl_fair.privacy.coverage import Refusal, check_range, refusing
from fl_fair.tables.header import column_key


def assemble_declared(columns: Columns, roles: Roles) -> Dataset:
    """As `assemble`. A value outside the schema counts as missing."""
    conventions = roles.conventions
    with refusing():
        label, sensitive, client, inputs = find_roles(columns, roles)
    schema = _schema(roles, inputs, [label, *sensitive])
    columns = cast(Columns, _Forgiving(columns))

    # The spelling that stands for several would depend on which of them the rows hold.
    as_written = replace(conventions, merge_spellings=False)
    undeclared: dict[str, NDArray[np.bool_]] = {}

    def read(name: str) -> Coded:
        names = cast(tuple[str, ...], schema[name])
        places = {conventions.key(text, label=name == label): at for at, text in enumerate(names)}
        found = read_names(columns, name, as_written, label=name == label)
        new = [places.get(conventions.key(text, label=name == label), -1) for text in found.names]
        codes = np.array([*new, -1])[found.codes]
        undeclared[name] = (codes < 0) & (found.codes >= 0)
        odd = listed(text for text, place in zip(found.names, new, strict=True) if place < 0)
        _warn(columns, name, undeclared[name], "a value outside its schema", f": {odd}")
        return Coded(codes, names)

    names = {name: read(name) for name in schema if not isinstance(schema[name], Scale)}
    missing = {name: names[name].codes < 0 for name in (label, *sensitive)}
    if (parts := read_parts(columns, roles)) is not None:
        missing[str(roles.split_column)] = parts < 0
    clients = None
    if client is not None:
        clients = read_names(columns, client, conventions)
        missing.setdefault(client, lacks_client(clients, parts))
    # With one row of each person, the guarantee for a row is one for the person.
    persons, left_out = read_persons(columns, roles), {}
    used = np.ones(len(missing[label]), dtype=bool) if persons is None else one_row_each(persons)
    keep = used.copy()
    for name, lacking in missing.items():  # A row counts once, under the first column that fails.
        lost = keep & lacking
        outside = int(np.count_nonzero(lost & undeclared.get(name, False)))
        left_out[name] = int(np.count_nonzero(lost)) - outside, outside
        keep &= ~lost
    if (lost := used & ~keep).any():
        warn(
            f"Left out {lost.sum():,} of the {used.sum():,} rows of {columns.origin}, "
            "which lack a declared group or label, or a client."
        )

    sizes = [len(names[name].names) for name in sensitive]
    check_size(groups=math.prod(sizes), clients=1, classes=len(names[label].names))
    crossed = product(*(names[name].names for name in sensitive))
    group_names = [each if len(each) > 1 else each[0] for each in crossed]
    groups = np.ravel_multi_index([names[name].codes[keep] for name in sensitive], sizes)
    group_order = sorted(group_names, key=name_order)
    class_order = ordered_classes(names[label].names, conventions)
    client_codes, client_names = (None, ()) if clients is None else combine([clients], keep)

    scales = {name: scale for name in inputs if isinstance(scale := schema[name], Scale)}
    coded = {name: names[name] for name in inputs if name in names}
    layout = Layout(
        dict(scales),
        {name: Vocabulary(column.names, column.names) for name, column in coded.items()},
        order=inputs if roles.keep_order else [*scales, *coded],
    )
    numeric = [read_numbers(columns, name, conventions) for name in scales]
    layout, numbers, codes = stack_inputs(layout, numeric, list(coded.values()), keep)
    return Dataset(
        conventions=conventions,
        min_count=roles.min_count,
        layout=layout,
        numbers=numbers,
        codes=codes,
        groups=_places(group_names, group_order)[groups],
        group_names=tuple(group_order),
        labels=_places(names[label].names, class_order)[names[label].codes[keep]],
        class_names=tuple(class_order),
        clients=client_codes,
        client_names=tuple(map(str, client_names)),
        dropped_rows=0,
        parts=None if parts is None else parts[keep],
        fixed_parts=fixed_parts(parts, roles),
        left_out=left_out,
    )


def describe_declared(dataset: Dataset) -> dict[str, Any]:
    """As `describe`, from the schema alone. Any number may be missing, for all that it says."""
    layout = dataset.layout
    columns: dict[str, dict[str, Any]] = {
        name: {"kind": "numeric", "missing": True, "declared": [scale.mean, scale.scale]}
        for name, scale in layout.numeric.items()
        if scale is not None
    }
    for name, vocabulary in layout.categorical.items():
        columns[name] = {"kind": "categorical", "missing": False, "categories": vocabulary.names}
    return {
        "format_version": 1,
        "conventions": dataset.conventions.to_dict(),
        "dropped_rows": 0,
        "groups": dataset.group_names,
        "classes": dataset.class_names,
        "columns": {name: columns[name] for name in layout.order},
    }


def _schema(roles: Roles, inputs: list[str], axes: list[str]) -> dict[str, tuple[str, ...] | Scale]:
    """What is declared of each of these columns. The `axes` of the counts need lists."""
    bands = {name: band_names(edges) for name, edges in roles.conventions.bands.items()}
    known = {column_key(name): entry for name, entry in {**roles.schema, **bands}.items()}
    used = list(dict.fromkeys([*axes, *inputs]))
    if lacking := [name for name in used if column_key(name) not in known]:
        raise Refusal(
            f"privacy=dp reads no categories or means from the rows, and data.schema lacks "
            f"{listed(lacking)}. Declare the values of the label and of each sensitive or "
            "categorical column, and a rough scale for each number, as in "
            '"data.schema={y:[0,1],sex:[f,m],age:{mean:40,scale:12}}", or use data.exclude.'
        )
    schema = {name: known[column_key(name)] for name in used}
    for name, entry in schema.items():
        if isinstance(entry, Scale):
            check_range(f"the scale of {name!r}", entry.scale, least=1e-100, most=1e100)
            if name in axes:
                raise Refusal(
                    f"Under privacy=dp, {name!r} needs a list of values in data.schema, or as a "
                    "sensitive column, edges in data.bands."
                )
        elif len({roles.conventions.key(v, label=name == axes[0]) for v in entry}) < len(entry):
            raise Refusal(f"data.schema.{name} gives one value twice: {listed(entry)}.")
    return schema


def _places(names: Sequence[Name], order: Sequence[Name]) -> NDArray[np.int64]:
    positions = {name: place for place, name in enumerate(order)}
    return np.array([positions[name] for name in names], dtype=np.int64)


@dataclass(frozen=True)
class _Forgiving:
    """Columns in which a cell that is no usable number is missing."""

    columns: Columns

    def numbers(self, name: str, *, skip_text: bool = False) -> NDArray[np.float64]:
        numbers = self.columns.numbers(name, skip_text=True)
        unusable = self.columns.text(name) | (np.abs(numbers) > 1e100)
        _warn(self.columns, name, unusable, "no usable number")
        return np.where(unusable, np.nan, numbers)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.columns, name)


def _warn(
    columns: Columns, name: str, rows: NDArray[np.bool_], flaw: str, values: str = ""
) -> None:
    if rows.any():
        message = f"The column {name!r} has {flaw} in {columns.locate(rows)}{values}."
        warn(f"{message} It counts as missing.")
