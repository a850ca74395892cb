"""Parquet files and folders. Values become text, so that they merge with those of other formats."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from fl_fair.core.errors import InputError
from fl_fair.tables.formats import parquet_parts
from fl_fair.tables.formats.sheet import BATCH_ROWS, Sheet, TextBatch, as_text
from fl_fair.tables.header import header_names
from fl_fair.tables.source import InputFile


@contextmanager
def open_parquet(source: InputFile, required: Sequence[str]) -> Iterator[Sheet]:
    source.typed = True
    parts = parquet_parts(source.path) or [source.path]
    with parts[0].open("rb") as raw:
        stored = _names(pyarrow.parquet.ParquetFile(raw), _partition(source, parts[0]))

    def read(places: Sequence[int]) -> Iterator[TextBatch]:
        # Each column by its name, and by how many of that name come before it.
        wanted, row = [(stored[at], stored[:at].count(stored[at])) for at in places], 1
        for part in parts:
            fixed = _partition(source, part)
            # Without a buffer, Arrow holds a whole group of rows, which may be the whole file.
            with (
                part.open("rb") as raw,
                pyarrow.parquet.ParquetFile(raw, pre_buffer=False, buffer_size=2**18) as file,
            ):
                if odd := set(_names(file, fixed)).symmetric_difference(stored):
                    raise InputError(
                        f"{parts[0]} and {part} are not parts of one table: only one has the "
                        f"column {min(odd)!r}."
                    )
                inside = [name for name in dict(wanted) if name in file.schema_arrow.names]
                for batch in file.iter_batches(BATCH_ROWS, columns=inside, use_threads=False):
                    batch.validate(full=True)
                    arrays = [
                        as_text(source, name, batch[batch.schema.get_all_field_indices(name)[copy]])
                        if name in inside
                        else pa.repeat(fixed[name], len(batch))
                        for name, copy in wanted
                    ]
                    yield TextBatch(arrays, np.arange(row, row + len(batch)))
                    row += len(batch)

    yield Sheet(header_names(stored), read, editable=False)


def _names(file: pyarrow.parquet.ParquetFile, partition: dict[str, str]) -> list[str]:
    names = [*file.schema_arrow.names]
    names += [name for name in partition if name not in names]
    # pandas and Dask store their index, which is no more data than an unnamed column in a CSV.
    return [name for name in names if not name.startswith(("__index_level_", "__null_dask_index"))]


def _partition(source: InputFile, part: Path) -> dict[str, str]:
    """The values that the folders above a part give to all its rows, as `site=007` does."""
    pairs = (folder.partition("=") for folder in part.relative_to(source.path).parts[:-1])
    return {
        unquote(name): "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for name, _, value in pairs
    }
