"""Opens a file by what it holds, whatever its name, and turns its batches into tables."""

import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from xml.etree.ElementTree import ParseError

import pyarrow as pa

from fl_fair.data.reading.batch import Sheet
from fl_fair.data.reading.delimited import open_delimited
from fl_fair.data.reading.extra_rows import without_footer, without_headers
from fl_fair.data.reading.header import select
from fl_fair.data.reading.source import CellError, ReadOptions, Source, option
from fl_fair.data.reading.table import Table
from fl_fair.errors import InputError, MissingFileError

_DEFAULTS = ReadOptions()


def read_table(
    path: str | os.PathLike[str],
    *,
    required: Sequence[str],
    columns: Sequence[str] | None = None,
    options: ReadOptions = _DEFAULTS,
) -> Table:
    """Read a whole file.

    Args:
        required: Columns that must exist. They also tell the header from title rows above it.
        columns: The other columns to read, which must exist too. `None` reads all named ones.
    """
    return Table.join(list(read_chunks(path, required=required, columns=columns, options=options)))


def read_chunks(
    path: str | os.PathLike[str],
    *,
    required: Sequence[str],
    columns: Sequence[str] | None = None,
    options: ReadOptions = _DEFAULTS,
) -> Iterator[Table]:
    """Like `read_table`, in chunks of a few megabytes. Each chunk has its own category codes."""
    source = Source(Path(path).expanduser(), options)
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


def _open(source: Source, required: Sequence[str]) -> AbstractContextManager[Sheet]:
    path = source.path
    if not path.exists():
        raise MissingFileError(f"There is no file {path}.")
    if not path.is_file():
        raise InputError(f"{path} is a folder or a pipe. Name a file.")
    with path.open("rb") as file:
        start = file.read(8)
    if start.startswith((b"PAR1\x15", b"PAR1\x00")):
        from fl_fair.data.reading.parquet import open_parquet

        return open_parquet(source, required)
    if start.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(path) as archive:
            if not any(re.fullmatch(r"xl/workbook.*\.xml", name) for name in archive.namelist()):
                raise InputError(f"{path} is a zip file but not xlsx. Unpack it, or save as xlsx.")
        from fl_fair.data.reading.workbook import open_workbook

        return open_workbook(source, required)
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path} is an old or password-protected Excel file. Save it as xlsx.")
    return open_delimited(source, required)


def _tables(
    source: Source, sheet: Sheet, required: Sequence[str], columns: Sequence[str] | None
) -> Iterator[Table]:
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
    for batch in batches:
        empty = False
        arrays = [batch.arrays[read.index(place)].dictionary_encode() for place in places]
        yield Table(source, names, arrays, batch.row_numbers)
    if empty:
        raise InputError(f"{source.path} has a header, but no rows.")
