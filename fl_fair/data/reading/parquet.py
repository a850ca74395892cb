"""Parquet files. Values become text, so that they merge with those of other formats."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from fl_fair.data.reading.batch import BATCH_ROWS, Batch, Sheet
from fl_fair.data.reading.header import header_names
from fl_fair.data.reading.source import Source
from fl_fair.errors import InputError


@contextmanager
def open_parquet(source: Source, required: Sequence[str]) -> Iterator[Sheet]:
    source.typed = True
    with source.path.open("rb") as raw, pyarrow.parquet.ParquetFile(raw, pre_buffer=False) as file:
        stored = file.schema_arrow.names

        def read(places: Sequence[int]) -> Iterator[Batch]:
            wanted, row = [stored[place] for place in places], 1
            for batch in file.iter_batches(BATCH_ROWS, columns=wanted, use_threads=False):
                batch.validate(full=True)
                arrays = [_text(source, name, batch.column(name)) for name in wanted]
                yield Batch(arrays, np.arange(row, row + len(batch)))
                row += len(batch)

        # pandas stores its index as a column, which is no more data than an unnamed one in a CSV.
        names = ["" if name.startswith("__index_level_") else name for name in stored]
        yield Sheet(header_names(names), read, editable=False)


def _text(source: Source, name: str, array: pa.Array) -> pa.Array:
    if pa.types.is_floating(array.type):
        array = pc.if_else(pc.is_nan(array), None, array)
    try:
        return pc.cast(array, pa.string()).fill_null("")
    except pa.ArrowException:
        raise InputError(
            f"{source.path}: the column {name!r} holds {array.type}, not text or numbers."
        ) from None
