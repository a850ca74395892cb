"""Reads a file of any format as tables, whatever its name.

Rows that are not data are left out or refused here: a repeated header, totals and footers.
"""

import os
import pkgutil
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from xml.etree.ElementTree import ParseError

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fl_fair.core.errors import InputError, MissingFileError
from fl_fair.tables.formats import (
    PARQUET,
    START_BYTES,
    format_of,
    parquet_parts,
)
from fl_fair.tables.formats.delimited import open_bytes
from fl_fair.tables.formats.sheet import Sheet, TextBatch
from fl_fair.tables.header import column_key, select
from fl_fair.tables.source import CellError, InputFile, ReadOptions, name_rows, option
from fl_fair.tables.spelling import merge_key
from fl_fair.tables.table import FileTable

_DEFAULTS = ReadOptions()
_NO_TEXTS = pa.array([], pa.string())
TOTALS = re.compile(r"(grand |sub ?)?(totals?|sum|summe|gesamt|average|mean)( ?:| \(.*\))?")
_FOOTER_ROWS = 5
# A multiple of the rows that a model takes at once, so that it rounds as it would on a whole table.
PIECE_ROWS = 65_536

# Picks the few of a column's distinct texts that settle how all of them are read.
Evidence = Callable[[pa.Array, ReadOptions], pa.Array]


def read_table(
    path: str | os.PathLike[str],
    *,
    required: Sequence[str],
    columns: Sequence[str] | None = None,
    options: ReadOptions = _DEFAULTS,
) -> FileTable:
    """Read a whole file.

    Args:
        required: Columns that must exist. They also tell the header from title rows above it.
        columns: The other columns to read, which must exist too. `None` reads all named ones.
    """
    source = InputFile(Path(path).expanduser(), options)
    table = FileTable.join(list(_chunks(source, required, columns)))
    return table.without_copies([*required, *(columns or ())])


def read_chunks(
    path: str | os.PathLike[str],
    *,
    required: Sequence[str],
    columns: Sequence[str] | None = None,
    options: ReadOptions = _DEFAULTS,
) -> Iterator[FileTable]:
    """Like `read_table`, in chunks of a few megabytes. Each chunk has its own category codes."""
    for table in _chunks(InputFile(Path(path).expanduser(), options), required, columns):
        yield table.without_copies([*required, *(columns or ())])


def read_pieces(
    path: str | os.PathLike[str],
    *,
    required: Sequence[str],
    columns: Sequence[str] | None = None,
    options: ReadOptions = _DEFAULTS,
    evidence: Sequence[tuple[str, Evidence]],
) -> Iterator[FileTable]:
    """Like `read_chunks`, in pieces of `PIECE_ROWS` that are each read as the whole file would be.

    The last row may be the first to show a column's decimal mark. So a first reading gathers the
    `evidence` of each column that the file has, and every piece has it among its distinct texts.
    """
    source, needed = InputFile(Path(path).expanduser(), options), [*required, *(columns or ())]
    found: dict[tuple[str, Evidence], pa.Array] = {}
    rows = 0
    for table in _chunks(source, required, columns, PIECE_ROWS):
        table, rows = table.without_copies(needed), rows + len(table)
        for name, array in zip(table.columns, table.arrays, strict=True):
            for pick in (pick for of, pick in evidence if column_key(of) == column_key(name)):
                texts = pa.concat_arrays([found.get((name, pick), _NO_TEXTS), array.dictionary])
                found[name, pick] = pick(texts, options)
    for piece in [table] if rows == len(table) else _chunks(source, required, columns, PIECE_ROWS):
        piece = piece.without_copies(needed)
        for (name, _), texts in found.items():
            piece.add_texts(name, texts)
        yield piece


def _chunks(
    source: InputFile, required: Sequence[str], columns: Sequence[str] | None, rows: int = 0
) -> Iterator[FileTable]:
    """Chunks of so many `rows`, or else as the format's reader gives them."""
    try:
        with _open(source, [*required, *(columns or ())]) as sheet:
            yield from _tables(source, sheet, required, columns, rows)
    except (EOFError, OSError, ParseError, zlib.error, zipfile.BadZipFile, pa.ArrowException) as e:
        if isinstance(e, InputError):
            raise
        if isinstance(e, OSError) and e.strerror:
            raise InputError(f"Cannot read {source.path}: {e.strerror}.") from None
        cause = "is damaged or cut short. Copy or export it again."
        raise CellError(f"{source.path} {cause} ({e})", f"The file {cause}") from None


def _open(source: InputFile, required: Sequence[str]) -> AbstractContextManager[Sheet]:
    path = source.path
    if not path.exists():
        raise MissingFileError(f"There is no file {path}.")
    if path.is_file():
        with open_bytes(source) as file:
            start = file.read(START_BYTES)
        kind = format_of(start)
        if source.options.private and not kind.usual:
            raise InputError(
                f"{path} is in the format {kind.name}, where one row can make the whole file "
                "unreadable. Privacy does not allow that, so save the table as CSV or Parquet."
            )
    elif parquet_parts(path):
        kind = PARQUET
    else:
        raise InputError(f"{path} is a pipe, or a folder that is no Parquet table. Name a file.")
    return pkgutil.resolve_name(f"fl_fair.tables.formats.{kind.reader}")(source, required)


def _tables(
    source: InputFile,
    sheet: Sheet,
    required: Sequence[str],
    columns: Sequence[str] | None,
    rows: int,
) -> Iterator[FileTable]:
    if not sheet.names:
        raise InputError(f"{source.path} is empty.")
    read = places = select(source, sheet.names, required, columns)
    if sheet.editable:
        # The first column is where a row of totals says what it is.
        read = sorted({next(place for place, name in enumerate(sheet.names) if name), *places})
    batches = sheet.read(read)
    if sheet.editable:
        if not source.options.private:
            batches = _without_headers(source, sheet.names, read, batches)
        batches = _without_footer(source, batches)
    if rows:
        batches = _resized(batches, rows)
    names, empty = [sheet.names[place] for place in places], True
    for batch in (batch for batch in batches if len(batch.row_numbers)):
        empty = False
        arrays = [batch.arrays[read.index(place)].dictionary_encode() for place in places]
        yield FileTable(source, names, arrays, batch.row_numbers)
    if empty and source.options.private:
        nothing = _NO_TEXTS.dictionary_encode()
        yield FileTable(source, names, [nothing] * len(names), np.empty(0, np.int64))
    elif empty:
        raise InputError(f"{source.path} has a header, but no rows.")


def _resized(batches: Iterator[TextBatch], rows: int) -> Iterator[TextBatch]:
    held = None
    for batch in batches:
        held = batch if held is None else held + batch
        while len(held.row_numbers) > rows:
            yield held[:rows]
            held = held[rows:]
    if held is not None:
        yield held


def _without_headers(
    source: InputFile, header: list[str], places: list[int], batches: Iterator[TextBatch]
) -> Iterator[TextBatch]:
    """Leave out the header where it comes again, as it does in files joined with `cat`."""
    # Not `str.lower`, which differs from the cells' lowering on İ and a final Σ.
    names = pc.utf8_lower(pa.array(header, pa.string())).to_pylist()
    # One word, or a header such as 0,1,2, could as well be a row of data.
    if len(places) < 2 or all(names[place].isdigit() for place in places):
        yield from batches
        return
    repeats: list[int] = []
    for batch in batches:
        same = _header_rows(source, names, places, batch)
        if same.any():
            repeats += batch.row_numbers[same].tolist()
            keep = pa.array(~same)
            batch = TextBatch(
                [array.filter(keep) for array in batch.arrays], batch.row_numbers[~same]
            )
        if len(batch.row_numbers):
            yield batch
    if repeats:
        source.note(f"left out the header where it is repeated, in {name_rows(repeats)}.")


def _header_rows(
    source: InputFile, names: list[str], places: list[int], batch: TextBatch
) -> NDArray[np.bool_]:
    """The rows that repeat the header. One that has its names in another order is an error."""
    known = pa.array([name for name in names if name])
    found, columns = np.ones(len(batch.row_numbers), dtype=bool), []
    for array in batch.arrays:
        if found.any():
            columns.append(pc.utf8_lower(pc.utf8_trim(array, ' \t\ufeff"')))
            found &= pc.is_in(columns[-1], known).to_numpy(zero_copy_only=False)
    for row in np.flatnonzero(found).tolist():
        cells = [column[row].as_py() for column in columns]
        found[row] = cells == [names[place] for place in places]
        if not found[row] and len(set(cells)) == len(cells):
            raise InputError(
                f"{source.path}, row {batch.row_numbers[row]} is a header with the columns in "
                "another order. Save the rows from there on as a file of their own."
            )
    return found


def _without_footer(source: InputFile, batches: Iterator[TextBatch]) -> Iterator[TextBatch]:
    """Leave out the footer, or refuse a row of totals.

    Each batch is held back until it is known whether it has the last rows.
    """
    skip = source.options.skip_footer
    held = next(batches, None)
    if held is None:
        return
    for batch in batches:
        if len(batch.row_numbers) > max(skip or 0, _FOOTER_ROWS):
            yield held
            held = batch
        else:
            held += batch
    if skip is None and not source.options.private:
        _refuse_totals(source, held)
    elif skip:
        source.note(f"left out the footer, {name_rows(held.row_numbers[-skip:].tolist())}.")
        held = held[:-skip]
    if len(held.row_numbers):
        yield held


def _refuse_totals(source: InputFile, last: TextBatch) -> None:
    rows = len(last.row_numbers)
    for row in range(max(rows - _FOOTER_ROWS, 1), rows):
        for array in last.arrays:
            text = array[row].as_py()
            # A word that other rows hold too is a name or a category, such as "average".
            if TOTALS.fullmatch(merge_key(text)) and pc.sum(pc.equal(array, text)).as_py() == 1:
                cause = (
                    f"row {last.row_numbers[row]} looks like a row of totals. Delete it, or give "
                    f"{option('skip_footer', rows - row)} to leave it out, or 0 if it is data."
                )
                raise InputError(f"{source.path}, {cause}")
            if text.strip():
                break
