"""Small helpers for arrays of counts, in which a figure with no rows behind it is NaN."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fl_fair.core.errors import InputError

Table = NDArray[Any]
Floats = NDArray[np.float64]


class NoisyCells(np.ndarray[Any, np.dtype[Any]]):
    """Marks cells that hold privacy noise, and what is cut or summed from them.

    Code that allows for the noise takes the mark off with `np.asarray`.
    """

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(NoisyCells)


def check_exact(cells: object) -> None:
    """Refuse noisy cells where they would be taken for exact counts."""
    if isinstance(cells, NoisyCells):
        raise InputError(
            "These counts hold privacy noise, and this step would take them for exact. Pass the "
            "whole `Counts`, which knows its noise, to a function that allows for it."
        )


def total(array: Table, axis: int) -> Table:
    """`array.sum(axis)`, several times faster when the axis is short."""
    axes = list(range(array.ndim))
    return np.einsum(array, axes, [other for other in axes if other != axis % array.ndim])


def ratio(numerator: Any, denominator: Any, *, undefined: float = np.nan) -> Floats:
    """The quotient, with `undefined` wherever the denominator is zero."""
    result = np.full(np.broadcast(numerator, denominator).shape, float(undefined))
    return np.divide(numerator, denominator, out=result, where=np.greater(denominator, 0))


def defined(value: Any) -> float | None:
    """A figure as results hold it: `None` in place of NaN."""
    return float(value) if np.isfinite(value) else None


def plain_values(values: Table) -> list[Any]:
    """The same for an array: Python's own numbers, and a tuple of them for each line of a table."""
    cells = np.where(np.isfinite(values), values.astype(object), np.array(None)).tolist()
    return list(map(tuple, cells) if values.ndim == 2 else cells)


def records(names: Sequence[Any], columns: Mapping[str, Table | None]) -> list[dict[str, Any]]:
    """For each `name`, its plain value in each column. A column that is `None` is not known."""
    plain = {"name": names} | {
        key: [None] * len(names) if values is None else plain_values(values)
        for key, values in columns.items()
    }
    return [dict(zip(plain, row, strict=True)) for row in zip(*plain.values(), strict=True)]
