"""Excel's xlsx files."""

import datetime
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any
from zipfile import BadZipFile

import openpyxl

from fl_fair.data.reading.batch import Sheet, batches_of
from fl_fair.data.reading.header import (
    SEARCHED_ROWS,
    column_key,
    header_names,
    note_rows_above,
    rate_header,
)
from fl_fair.data.reading.source import Source, option
from fl_fair.errors import InputError


@contextmanager
def open_workbook(source: Source, required: Sequence[str]) -> Iterator[Sheet]:
    source.typed = True
    with source.path.open("rb") as file:
        with _damage(), warnings.catch_warnings():
            # It warns of styles and extensions that it would lose on saving.
            warnings.simplefilter("ignore", UserWarning)
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        with closing(book):
            sheet = _choose(source, book.worksheets, required)
            start = list(islice(_rows(sheet), SEARCHED_ROWS))
            above = rate_header(start, required)[1] + 1
            rows = islice(enumerate(_rows(sheet), 1), above, None)
            names = header_names(start[above - 1]) if start else []
            note_rows_above(source, start, above - 1, required)
            yield Sheet(names, lambda places: batches_of(rows, places))


def _choose(source: Source, sheets: list[Any], required: Sequence[str]) -> Any:
    if not sheets:
        raise BadZipFile("it has no sheet of cells")
    if (wanted := source.options.sheet) is not None:
        for key in (str, column_key):
            for sheet in sheets:
                if key(sheet.title) == key(wanted):
                    return sheet
        titles = ", ".join(repr(sheet.title) for sheet in sheets)
        raise InputError(f"{source.path} has no sheet {wanted!r}. Its sheets are {titles}.")
    ratings = [rate_header(list(islice(_rows(s), SEARCHED_ROWS)), required)[0] for s in sheets]
    needed = len(set(map(column_key, required)))
    fitting = [
        sheet
        for sheet, (found, filled) in zip(sheets, ratings, strict=True)
        if found == needed and filled
    ]
    if len(fitting) > 1:
        raise InputError(
            f"{source.path} has the columns on {len(fitting)} sheets: "
            f"{', '.join(repr(sheet.title) for sheet in fitting)}. "
            f"Name one with {option('sheet')}."
        )
    chosen = sheets[ratings.index(max(ratings))]
    for sheet, (found, _) in zip(sheets, ratings, strict=True):
        if fitting and sheet is not chosen and found > needed / 2:
            source.note(
                f"read only the sheet {chosen.title!r}. {sheet.title!r} lacks some of the columns."
            )
    return chosen


def _rows(sheet: Any) -> Iterator[list[str]]:
    # Some programs state a size that is too small, which would cut rows off.
    sheet.reset_dimensions()
    with _damage():
        for row in sheet.iter_rows():
            yield [_text(cell) for cell in row]


@contextmanager
def _damage() -> Iterator[None]:
    """openpyxl has no error of its own for a workbook with a broken or missing part."""
    try:
        yield
    except (LookupError, ValueError, TypeError, NotImplementedError) as error:
        raise BadZipFile(error) from error


def _text(cell: Any) -> str:
    value = cell.value
    if value is None or cell.data_type == "e":
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and value % 1 == 0:
        # The number 7 in the format 000 is what its author sees, 007.
        padded = re.fullmatch("0+", cell.number_format or "")
        return str(int(value)).zfill(len(padded[0]) if padded else 0)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return str(value)
