"""The checks of a table's parts, as a caller or a stored file gives them."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fl_fair.core.arrays import Table
from fl_fair.core.errors import InputError, InputTypeError
from fl_fair.core.names import Name, as_name
from fl_fair.counts.cells import Cells


def checked_left_out(
    lines: Iterable[Sequence[Any]], *, noisy: bool
) -> dict[tuple[Name | None, Name | None], tuple[int, ...]]:
    """`Counts.left_out`, from stored lines of a client, a group and three numbers of rows."""
    left_out = {}
    for line in lines:
        client, group = (None if name is None else as_name(name) for name in line[:2])
        rows = np.asarray(line[2:])
        if rows.shape != (3,) or rows.dtype.kind not in "iu" or (rows.min() < 0 and not noisy):
            raise InputError(
                f"left_out needs three numbers of rows for a client and a group: {(client, group)}."
            )
        if rows.any():
            left_out[client, group] = tuple(rows.tolist())
    return left_out


def as_numbers(argument: str, values: ArrayLike) -> NDArray[Any]:
    try:
        return np.array(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputTypeError(f"{argument} must be a regular array of numbers: {error}") from None


def checked_cells(cells: Cells) -> Cells:
    """The cells, with integers in place of numbers that are all whole."""
    count, rows, variance = cells.count, cells.rows, cells.noise_variance
    if variance.shape != count.shape:
        raise InputError(
            f"The noise has the shape {list(variance.shape)}, and the counts {list(count.shape)}."
        )
    negative = (count < 0) & (variance == 0)
    for wrong, rule in ((~np.isfinite(count), "be finite"), (negative, "not be negative")):
        if wrong.any():
            cell = np.argwhere(wrong)[0].tolist()
            raise InputError(f"counts must {rule}; cell {cell} is {count[tuple(cell)]:g}.")
    if rows is not None:
        if rows.shape != count.shape or not _is_whole(rows) or (rows < 0).any():
            raise InputError(f"row_counts must be whole numbers of shape {count.shape}.")
        if count[rows == 0].any():
            raise InputError("row_counts has no rows in a cell where the counts have weight.")
        rows = rows.astype(np.int64)
    count = count.astype(np.int64 if _is_whole(count) else np.float64)
    return dataclasses.replace(cells, count=count, rows=rows)


def _is_whole(table: Table) -> bool:
    # Beyond 2**53 a float is always whole, and no longer an exact count.
    return bool(np.abs(table).max() < 2**53 / table.size and (table == np.rint(table)).all())


def checked_names(argument: str, names: Iterable[Any] | None, length: int) -> tuple[Name, ...]:
    if names is None:
        return tuple(range(length))
    if isinstance(names, str | set | frozenset) or not isinstance(names, Iterable):
        raise InputTypeError(f"{argument} must be a list of names, in order; got {names!r}.")
    result = tuple(as_name(name) for name in names)
    if len(result) != length:
        raise InputError(f"{argument} has {len(result)} names, but the counts have {length}.")
    if any(isinstance(name, float) and not np.isfinite(name) for name in result):
        raise InputError(f"{argument} holds a missing or infinite name. Give it a proper name.")
    if len(set(result)) < length:
        repeated = Counter(result).most_common(1)[0][0]
        raise InputError(f"{argument} holds the name {repeated!r} more than once.")
    return result
