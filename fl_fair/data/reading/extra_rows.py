"""Rows among the data that are not data: the header once more, totals and footers."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fl_fair.data.reading.batch import Batch
from fl_fair.data.reading.source import Source, name_rows, option
from fl_fair.data.reading.spelling import merge_key
from fl_fair.errors import InputError

_TOTALS = re.compile(r"(grand |sub ?)?(totals?|sum|summe|gesamt|average|mean)( ?:| \(.*\))?")
_FOOTER_ROWS = 5


def without_headers(source: Source, names: list[str], batches: Iterator[Batch]) -> Iterator[Batch]:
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


def without_footer(source: Source, batches: Iterator[Batch]) -> Iterator[Batch]:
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
                    f"{option('skip_footer', rows - row)} to leave it out, or 0 if it is data."
                )
                raise InputError(f"{source.path}, {cause}")
            if text.strip():
                break
