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
    if pa.types.is_floating(array.type) or pa.types.is_decimal(array.type):
        return _number_text(array)
    try:
        return pc.cast(array, pa.string()).fill_null("")
    except pa.ArrowException:
        raise InputError(
            f"{source.path}: the column {name!r} holds {array.type}, not text or numbers."
        ) from None


def _number_text(array: pa.Array) -> pa.Array:
    """Whole numbers as integers are written: Arrow would give 1e+10, -0 and 1.000."""
    if pa.types.is_float16(array.type):
        array = pc.cast(array, pa.float32())
    texts = pc.cast(array, pa.string())
    if pa.types.is_decimal(array.type):
        texts = pc.replace_substring_regex(texts, r"^(-?[0-9]+)\.0+$|^-?(0)E-[0-9]+$", r"\1\2")
        return texts.fill_null("")
    values = array.to_numpy(zero_copy_only=False)
    whole = (values == np.trunc(values)) & (np.abs(values) < 2**53)
    integers = pc.cast(pa.array(np.where(whole, values, 0).astype(np.int64)), pa.string())
    return pc.if_else(np.isnan(values), "", pc.if_else(whole, integers, texts))
