"""Rows among the data that are not data: the header once more, totals and footers."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fl_fair.core.errors import InputError
from fl_fair.files.formats.sheet import TextBatch
from fl_fair.files.source import InputFile, name_rows, option
from fl_fair.files.spelling import merge_key

_TOTALS = re.compile(r"(grand |sub ?)?(totals?|sum|summe|gesamt|average|mean)( ?:| \(.*\))?")
_FOOTER_ROWS = 5


def without_headers(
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


def without_footer(source: InputFile, batches: Iterator[TextBatch]) -> Iterator[TextBatch]:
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
            held = TextBatch(arrays, np.concatenate([held.row_numbers, batch.row_numbers]))
    if skip is None:
        _refuse_totals(source, held)
    elif skip:
        source.note(f"left out the footer, {name_rows(held.row_numbers[-skip:].tolist())}.")
        held = TextBatch([array[:-skip] for array in held.arrays], held.row_numbers[:-skip])
    if len(held.row_numbers):
        yield held


def _refuse_totals(source: InputFile, last: TextBatch) -> None:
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
