"""Opens a file by what it holds, whatever its name, and turns its batches into tables."""

import os
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from xml.etree.ElementTree import ParseError

import pyarrow as pa

from fl_fair.core.errors import InputError, MissingFileError
from fl_fair.files.extra_rows import without_footer, without_headers
from fl_fair.files.formats import START_BYTES, format_of, parquet_parts, refuse_other_formats
from fl_fair.files.formats.delimited import open_bytes, open_delimited
from fl_fair.files.formats.sheet import Sheet
from fl_fair.files.header import select
from fl_fair.files.source import CellError, InputFile, ReadOptions, option
from fl_fair.files.table import FileTable

_DEFAULTS = ReadOptions()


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
    table = FileTable.join(list(_chunks(path, required, columns, options)))
    return table.without_copies([*required, *(columns or ())])


def read_chunks(
    path: str | os.PathLike[str],
    *,
    required: Sequence[str],
    columns: Sequence[str] | None = None,
    options: ReadOptions = _DEFAULTS,
) -> Iterator[FileTable]:
    """Like `read_table`, in chunks of a few megabytes. Each chunk has its own category codes."""
    for table in _chunks(path, required, columns, options):
        yield table.without_copies([*required, *(columns or ())])


def _chunks(
    path: str | os.PathLike[str],
    required: Sequence[str],
    columns: Sequence[str] | None,
    options: ReadOptions,
) -> Iterator[FileTable]:
    source = InputFile(Path(path).expanduser(), options)
    try:
        with _open(source, [*required, *(columns or ())]) as sheet:
            yield from _tables(source, sheet, required, columns)
    except UnicodeError:
        raise InputError(
            f"{source.path} is cut short, or is not in the encoding that it was read with. "
            f"Give the right one with {option('encoding')}, or save it as UTF-8."
        ) from None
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
        refuse_other_formats(path, start)
        kind = format_of(start)
    elif parquet_parts(path):
        kind = "parquet"
    else:
        raise InputError(f"{path} is a pipe, or a folder that is no Parquet table. Name a file.")
    if kind == "text":
        return open_delimited(source, required)
    if kind == "zip":
        from fl_fair.files.formats.workbook import open_workbook

        return open_workbook(source, required)
    from fl_fair.files.formats import parquet, records

    readers = {
        "parquet": parquet.open_parquet,
        "json lines": records.open_json_lines,
        "arff": records.open_arff,
        "stata": records.open_stata,
    }
    return readers[kind](source, required)


def _tables(
    source: InputFile, sheet: Sheet, required: Sequence[str], columns: Sequence[str] | None
) -> Iterator[FileTable]:
    if not sheet.names:
        raise InputError(f"{source.path} is empty.")
    read = places = select(source, sheet.names, required, columns)
    if sheet.editable:
        # The first column is where a row of totals says what it is.
        read = sorted({next(place for place, name in enumerate(sheet.names) if name), *places})
    batches = sheet.read(read)
    if sheet.editable:
        batches = without_headers(source, sheet.names, read, batches)
        batches = without_footer(source, batches)
    names, empty = [sheet.names[place] for place in places], True
    for batch in (batch for batch in batches if len(batch.row_numbers)):
        empty = False
        arrays = [batch.arrays[read.index(place)].dictionary_encode() for place in places]
        yield FileTable(source, names, arrays, batch.row_numbers)
    if empty:
        raise InputError(f"{source.path} has a header, but no rows.")
