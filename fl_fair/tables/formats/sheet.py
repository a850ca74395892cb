"""What the reader of each format hands on: consecutive rows, as columns of text."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fl_fair.core.errors import InputError
from fl_fair.tables.source import InputFile

BATCH_ROWS = 100_000


@dataclass(frozen=True)
class TextBatch:
    """Consecutive rows: an array of text for each column that was asked for, and their numbers."""

    arrays: list[pa.Array]
    row_numbers: NDArray[np.int64]

    def __add__(self, below: "TextBatch") -> "TextBatch":
        arrays = [pa.concat_arrays(two) for two in zip(self.arrays, below.arrays, strict=True)]
        return TextBatch(arrays, np.concatenate([self.row_numbers, below.row_numbers]))

    def __getitem__(self, rows: slice) -> "TextBatch":
        return TextBatch([array[rows] for array in self.arrays], self.row_numbers[rows])


@dataclass(frozen=True)
class Sheet:
    """An open file: its header, and a function that reads the columns at some places.

    `editable` formats are those where people add totals, or paste one table under another.
    """

    names: list[str]
    read: Callable[[Sequence[int]], Iterator[TextBatch]]
    editable: bool = True


def batches_of(rows: Iterable[tuple[int, list[str]]], places: Sequence[int]) -> Iterator[TextBatch]:
    """Numbered rows as batches. Empty rows are left out, and short ones end in empty cells."""
    picked = (
        (number, *(row[place] if place < len(row) else "" for place in places))
        for number, row in rows
        if "".join(row).strip()
    )
    while chunk := list(islice(picked, BATCH_ROWS)):
        numbers, *columns = zip(*chunk, strict=True)
        yield TextBatch([pa.array(column, pa.string()) for column in columns], np.array(numbers))


def as_text(source: InputFile, name: str, array: pa.Array) -> pa.Array:
    """A column of any type as text, with an empty cell where a value is missing."""
    if pa.types.is_floating(array.type) or pa.types.is_decimal(array.type):
        return _number_text(array)
    try:
        return pc.cast(array, pa.string()).fill_null("")
    except pa.ArrowException:
        raise InputError(
            f"{source.path}: the column {name!r} holds {array.type}, not text or numbers."
        ) from None


def _number_text(array: pa.Array) -> pa.Array:
    """Numbers as text, with whole ones as integers. Arrow would give 1e+10, -0 and 1.000."""
    if pa.types.is_float16(array.type):
        array = pc.cast(array, pa.float32())
    texts = pc.cast(array, pa.string())
    if pa.types.is_decimal(array.type):
        texts = pc.replace_substring(texts, ".E", "E")  # Arrow 17 writes 1E-18 as 1.E-18.
        texts = pc.replace_substring_regex(texts, r"^(-?[0-9]+)\.0+$|^-?(0)E-[0-9]+$", r"\1\2")
        return texts.fill_null("")
    values = array.to_numpy(zero_copy_only=False)
    whole = (values == np.trunc(values)) & (np.abs(values) < 2**53)
    integers = pc.cast(pa.array(np.where(whole, values, 0).astype(np.int64)), pa.string())
    return pc.if_else(np.isnan(values), "", pc.if_else(whole, integers, texts))
