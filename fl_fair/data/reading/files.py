"""Opens a file by what it holds, whatever its name, and turns its batches into tables."""

import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from xml.etree.ElementTree import ParseError

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fl_fair.data.reading.batch import Batch, Sheet
from fl_fair.data.reading.delimited import open_delimited
from fl_fair.data.reading.header import select
from fl_fair.data.reading.source import CellError, ReadOptions, Source, name_rows
from fl_fair.data.reading.spelling import merge_key
from fl_fair.data.reading.table import Table
from fl_fair.errors import InputError, MissingFileError

_DEFAULTS = ReadOptions()
_TOTALS = re.compile(r"(grand |sub ?)?(totals?|sum|summe|gesamt|average|mean)( ?:| \(.*\))?")
_FOOTER_ROWS = 5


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
            if not sheet.names:
                raise InputError(f"{source.path} is empty.")
            places = select(source, sheet.names, required, columns)
            # The first column is where a row of totals says what it is.
            first = next(place for place, name in enumerate(sheet.names) if name)
            read = sorted({first, *places})
            names = [sheet.names[place] for place in read]
            batches = _without_headers(source, names, sheet.read(read))
            empty = True
            for batch in _without_footer(source, batches):
                empty = False
                arrays = [batch.arrays[read.index(place)].dictionary_encode() for place in places]
                yield Table(source, [sheet.names[p] for p in places], arrays, batch.row_numbers)
            if empty:
                raise InputError(f"{source.path} has a header, but no rows.")
    except UnicodeError:
        raise InputError(
            f"{source.path} is cut short, or is not in the encoding that it was read with. "
            "Give the right one with --encoding, or save it as UTF-8."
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


def _without_headers(source: Source, names: list[str], batches: Iterator[Batch]) -> Iterator[Batch]:
    """Leave out the header where it comes again, as it does in files joined with `cat`."""
    repeats: list[int] = []
    for batch in batches:
        same = np.ones(len(batch.row_numbers), dtype=bool)
        for name, array in zip(names, batch.arrays, strict=True):
            if same.any():
                texts = pc.utf8_lower(pc.utf8_trim(array, ' \t\ufeff"'))
                same &= pc.equal(texts, name.lower()).to_numpy(zero_copy_only=False)
        if same.any() and len(names) > 1:
            repeats += batch.row_numbers[same].tolist()
            keep = pa.array(~same)
            batch = Batch([array.filter(keep) for array in batch.arrays], batch.row_numbers[~same])
        if len(batch.row_numbers):
            yield batch
    if repeats:
        source.note(f"left out the header where it is repeated, in {name_rows(repeats)}.")


def _without_footer(source: Source, batches: Iterator[Batch]) -> Iterator[Batch]:
    """Hold the last rows back until it is known that they are the last."""
    skip = source.options.skip_footer
    held = next(batches, None)
    if held is None:
        return
    for batch in batches:
        if len(batch.row_numbers) > max(skip or 0, _FOOTER_ROWS):
            yield held
            held = batch
        else:
            arrays = [pa.concat_arrays(two) for two in zip(held.arrays, batch.arrays, strict=True)]
            held = Batch(arrays, np.concatenate([held.row_numbers, batch.row_numbers]))
    if skip is None:
        _refuse_totals(source, held)
    elif skip:
        source.note(f"left out the footer, {name_rows(held.row_numbers[-skip:].tolist())}.")
        held = Batch([array[:-skip] for array in held.arrays], held.row_numbers[:-skip])
    if len(held.row_numbers):
        yield held


def _refuse_totals(source: Source, last: Batch) -> None:
    rows = len(last.row_numbers)
    for row in range(max(rows - _FOOTER_ROWS, 1), rows):
        for array in last.arrays:
            text = array[row].as_py()
            # A word that other rows hold too is a name or a category, such as "average".
            if _TOTALS.fullmatch(merge_key(text)) and pc.sum(pc.equal(array, text)).as_py() == 1:
                cause = (
                    f"row {last.row_numbers[row]} looks like a row of totals. Delete it, or give "
                    f"--skip-footer {rows - row} to leave it out, or 0 if it is data."
                )
                raise InputError(f"{source.path}, {cause}")
            if text.strip():
                break
