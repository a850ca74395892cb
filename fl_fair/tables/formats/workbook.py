"""Excel's xlsx files."""

import datetime
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import islice
from typing import Any
from zipfile import BadZipFile, ZipFile

import openpyxl
from openpyxl.cell.read_only import ReadOnlyCell

from fl_fair.core.errors import InputError
from fl_fair.tables.formats.sheet import Sheet, TextBatch, batches_of
from fl_fair.tables.header import (
    SEARCHED_ROWS,
    column_key,
    find_header,
    rate_header,
    searched_rows,
)
from fl_fair.tables.source import InputFile, option


@contextmanager
def open_workbook(source: InputFile, required: Sequence[str]) -> Iterator[Sheet]:
    """Open the sheet that the options name, or else the one with the required columns."""
    source.typed = True
    _check_archive(source)
    with _book(source, data_only=True) as book, ExitStack() as stack:
        sheet = _choose(source, book.worksheets, required)
        start = searched_rows(source, list(islice(_rows(sheet), SEARCHED_ROWS)), required)
        names, above = find_header(source, start, required)
        needed = set(map(column_key, required))

        def formulas() -> Iterator[tuple[int, Any]]:
            written = stack.enter_context(_book(source, data_only=False))
            yield from enumerate(_cells(written[sheet.title]), 1)

        def rows(places: Sequence[int]) -> Iterator[tuple[int, list[str]]]:
            # Only a second reading tells an empty cell from a formula. It starts when one is met.
            second, unsaved = formulas(), set[int]()
            for number, row in islice(enumerate(_cells(sheet), 1), above, None):
                if blank := [
                    at for at in places if at not in unsaved and _is_blank(row[at : at + 1])
                ]:
                    written = next(cells for at, cells in second if at == number)
                    for place in (at for at in blank if written[at].data_type == "f"):
                        unsaved.add(place)
                        _no_value(source, names[place], number, column_key(names[place]) in needed)
                yield number, _texts(row)

        def read(places: Sequence[int]) -> Iterator[TextBatch]:
            return batches_of(rows(places), places)

        yield Sheet(names, read)


def _check_archive(source: InputFile) -> None:
    with ZipFile(source.path) as archive:
        books = [name for name in archive.namelist() if re.fullmatch(r"xl/workbook.*\.xml", name)]
        if not books:
            raise InputError(
                f"{source.path} is a zip file but not xlsx. Unpack it, or save as xlsx."
            )
        if b"purl.oclc.org/ooxml/spreadsheetml" in archive.read(books[0]):
            raise InputError(
                f"{source.path} is saved as a Strict Open XML Spreadsheet, which is not read. "
                "Save it as an ordinary Excel Workbook (xlsx), or as CSV."
            )


@contextmanager
def _book(source: InputFile, *, data_only: bool) -> Iterator[Any]:
    with source.path.open("rb") as file:
        with _damage(), warnings.catch_warnings():
            # It warns of styles and extensions that it would lose on saving.
            warnings.simplefilter("ignore", UserWarning)
            book = openpyxl.load_workbook(file, read_only=True, data_only=data_only)
        with closing(book):
            yield book


def _is_blank(cells: Sequence[Any]) -> bool:
    """Whether a cell is in the file, but without a value. A formula that gave "" has one."""
    return any(
        isinstance(c, ReadOnlyCell) and c.value is None and c.data_type == "n" for c in cells
    )


def _no_value(source: InputFile, column: str, row: int, needed: bool) -> None:
    cause = f"row {row} of the column {column!r} holds a formula without a saved value"
    way_out = "Open the file in Excel or LibreOffice and save it, so that the values are stored."
    if needed and not source.options.private:
        raise InputError(f"{source.path}: {cause}. {way_out}")
    source.note(f"{cause}. Such cells were read as empty. {way_out}")


def _choose(source: InputFile, sheets: list[Any], required: Sequence[str]) -> Any:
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
    return map(_texts, _cells(sheet))


def _cells(sheet: Any) -> Iterator[Any]:
    # Some programs state a size that is too small, which would cut rows off.
    sheet.reset_dimensions()
    with _damage():
        yield from sheet.iter_rows()


@contextmanager
def _damage() -> Iterator[None]:
    """openpyxl has no error of its own for a workbook with a broken or missing part."""
    try:
        yield
    except (LookupError, ValueError, TypeError, NotImplementedError) as error:
        raise BadZipFile(error) from error


def _texts(row: Sequence[Any]) -> list[str]:
    with _damage():
        return [_text(cell) for cell in row]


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
