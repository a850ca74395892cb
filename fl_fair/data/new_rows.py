"""Reads rows to predict for, with nothing but a saved encoding."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fl_fair.core.errors import FlFairWarning, InputError
from fl_fair.core.names import Name
from fl_fair.data.assembly import stack_inputs
from fl_fair.data.columns import Coded, Columns, FileColumns, find_column, read_names, read_numbers
from fl_fair.data.encoding import Encoding
from fl_fair.data.inputs import Features, NumericInput, translation
from fl_fair.data.items import LazyInputs
from fl_fair.data.kinds import check_century, not_dates
from fl_fair.data.roles import Conventions
from fl_fair.data.rows import Layout, Vocabulary
from fl_fair.tables.dates import ORDER_PROBLEMS, Dates
from fl_fair.tables.header import column_key
from fl_fair.tables.reader import read_table

# Among fewer rows, all may have a rare category by chance.
_MANY_ROWS = 20


@dataclass(frozen=True, eq=False, repr=False)
class NewRows:
    """A file's rows, in its order.

    Attributes:
        groups: Each row's group, spelled as in the encoding if it is known there, and `None`
            where a cell is empty. `None` altogether if the file lacks a sensitive column.
        clients: Likewise each row's client, if a column was named.
        row_numbers: Each row's number as a spreadsheet shows it.
        unmatched: The input columns in which none of many rows has a value that the model knows.
    """

    features: Features | LazyInputs
    groups: list[Name | None] | None
    clients: list[str | None] | None
    row_numbers: NDArray[np.int64]
    unmatched: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.features)


def read_new_rows(
    path: Path,
    encoding: Encoding,
    *,
    client: str | None = None,
    read_as: dict[str, Any] | None = None,
) -> NewRows:
    """Encode a file that needs no labels. `read_as` holds fields of the reader's options."""
    if encoding.shapes:
        raise InputError("This model takes a torch Dataset. Use run.predict(dataset) in Python.")
    conventions = encoding.conventions
    required = [column.name for column in encoding.inputs]
    options = conventions.read_options(**(read_as or {}))
    table = read_table(path, required=[*required, *([client] if client else [])], options=options)
    return encode_new_rows(FileColumns(table), encoding, client, table.row_numbers)


def encode_new_rows(
    columns: Columns, encoding: Encoding, client: str | None, row_numbers: NDArray[np.int64]
) -> NewRows:
    """Encode a table from a file or from memory. `client` is the column of clients, if any."""
    conventions = encoding.conventions
    own = {c.name: find_column(columns, c.name, setting="The model") for c in encoding.inputs}
    numeric = {
        c.name: _read_dates(columns, replace(c, name=own[c.name]), conventions)
        if c.dates
        else read_numbers(columns, own[c.name], conventions)
        for c in encoding.numeric
    }
    coded = {c.name: read_names(columns, own[c.name], conventions) for c in encoding.categorical}
    layout = Layout(dict.fromkeys(numeric), {n: Vocabulary(c.names) for n, c in coded.items()})
    every_row = np.ones(len(columns), dtype=bool)
    _, numbers, codes = stack_inputs(layout, [*numeric.values()], [*coded.values()], every_row)
    features = translation(layout, encoding.inputs, conventions)(numbers, codes)
    unseen = dict(zip(coded, np.count_nonzero(features.ones < 0, axis=0).tolist(), strict=True))
    _warn_of(
        "a category that is empty, or was unseen or rare in training, which sets no input",
        unseen,
    )
    gaps = {c.name: int(np.isnan(numeric[c.name]).sum()) for c in encoding.numeric if not c.missing}
    _warn_of("no number, and get the mean of the training rows", gaps)
    least = max(len(columns), _MANY_ROWS)
    unmatched = tuple(name for name, rows in (unseen | gaps).items() if rows >= least)

    groups: list[Name | None] | None = None
    if set(map(column_key, conventions.sensitive)) <= set(map(column_key, columns.names)):
        sensitive = (find_column(columns, n, setting="The rule") for n in conventions.sensitive)
        parts = [_per_row(read_names(columns, name, conventions)) for name in sensitive]
        found: list[Any] = list(zip(*parts, strict=True))
        known = {conventions.key(name): name for name in encoding.groups}
        names = {row: row if len(row) > 1 else row[0] for row in set(found) if None not in row}
        spelled = {row: known.get(conventions.key(name), name) for row, name in names.items()}
        groups = [spelled.get(row) for row in found]
    clients = _per_row(read_names(columns, client, conventions)) if client else None
    return NewRows(features, groups, clients, row_numbers, unmatched)


def _read_dates(
    columns: Columns, wanted: NumericInput, conventions: Conventions
) -> NDArray[np.float64]:
    """Days since 1970. A file that does not show its order takes that of the training files."""
    name, column = wanted.name, read_names(columns, wanted.name, conventions)
    dates = Dates.parse(column.names)
    if (text := not_dates(dates, column)).any():
        row = int(text.argmax())
        value, place = column.names[column.codes[row]], columns.locate(np.arange(len(text)) == row)
        raise InputError(
            f"{value!r} in the column {name!r}, {place}, is not a date. Write it as YYYY-MM-DD, "
            "or empty it."
        )
    order = dates.order(column.codes)
    if order == "unclear" and wanted.dates == dates.order(column.codes, "day first") == "plain":
        order = "plain"  # Training files with dates such as 31-Mar-24 are stored so too.
    if order in ORDER_PROBLEMS:
        problem = f"The dates in the column {name!r} of {columns.origin} {ORDER_PROBLEMS[order]}."
        if (order := dates.order(column.codes, wanted.dates)) in ORDER_PROBLEMS:
            raise InputError(f"{problem} Write them as YYYY-MM-DD.")
        warnings.warn(
            f"{problem} They are read {wanted.dates}, as in training. If that is wrong, write "
            "them as YYYY-MM-DD.",
            FlFairWarning,
            stacklevel=3,
        )
    days = dates.days(column.codes, order)
    if dates.short_years:
        check_century(columns, name, np.append(days, wanted.mean))
    return days


def _per_row(column: Coded) -> list[str | None]:
    names = [*column.names, None]
    return [names[code] for code in column.codes.tolist()]


def _warn_of(problem: str, rows: dict[str, int]) -> None:
    if counts := [f"{count:,} in {name!r}" for name, count in rows.items() if count]:
        warnings.warn(
            f"Some rows have {problem}: {', '.join(counts)}.", FlFairWarning, stacklevel=3
        )
