"""Small helpers for arrays of counts, in which a figure with no rows behind it is NaN."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Table = NDArray[Any]
Floats = NDArray[np.float64]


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
