"""NumPy arrays into Flower's `ArrayRecord`, and back."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from io import BytesIO
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord
from numpy.typing import NDArray

from fl_fair.core.packing import Arrays


def check_finite(weights: Iterable[NDArray[Any]]) -> None:
    if not all(np.isfinite(array).all() for array in weights):
        raise ValueError(
            "its weights are NaN or infinite, as after too high a learning rate or penalty"
        )


def weights_record(weights: Mapping[str, NDArray[Any]]) -> ArrayRecord:
    record = ArrayRecord()
    record.update((name, to_array(array)) for name, array in weights.items())
    return record


def read_weights(record: ArrayRecord) -> Arrays:
    return {name: values_of(array).copy() for name, array in record.items()}


# Flower's `Array` writes or parses an NPY header for each array, which with many small clients
# takes longer than the training. All clients' headers are the same, so they are made once.
_NUMPY = Array.from_numpy_ndarray(np.zeros(0)).stype


def to_array(values: NDArray[Any]) -> Array:
    dtype = str(values.dtype)
    return Array(dtype, values.shape, _NUMPY, _header(dtype, values.shape) + values.tobytes())


def values_of(array: Array) -> NDArray[Any]:
    """A view that may be read-only. Raises ValueError if the data is not what the array says."""
    if not array.dtype:  # as Flower's legacy conversions leave it, along with the shape
        return array.numpy()
    shape = tuple(array.shape)
    if array.stype == _NUMPY and array.data.startswith(header := _header(array.dtype, shape)):
        return np.frombuffer(array.data, array.dtype, offset=len(header)).reshape(shape)
    values = array.numpy()
    if values.shape != shape:
        raise ValueError(f"an array of the shape {list(shape)} holds {list(values.shape)}")
    return values


@lru_cache(maxsize=1024)
def _header(dtype: str, shape: tuple[int, ...]) -> bytes:
    layout = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(buffer := BytesIO(), layout)
    return buffer.getvalue()
