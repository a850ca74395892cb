"""What the reader of each format hands on: consecutive rows, as columns of text."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

BATCH_ROWS = 100_000


@dataclass(frozen=True)
class TextBatch:
    arrays: list[pa.Array]
    row_numbers: NDArray[np.int64]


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
