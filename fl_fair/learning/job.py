"""One client's training for one round, and its batches as tensors."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from fl_fair.data.encoding import EncodedRows
from fl_fair.learning.batches import PADDING, Batch

# Rows are made dense a few megabytes at a time, so a wide table never has to fit in memory.
_DENSE_VALUES = 2**20


@dataclass(frozen=True)
class Job:
    rows: EncodedRows
    row_weights: NDArray[np.float32]
    epochs: int
    seed: int


def load_batches(
    rows: EncodedRows,
    row_weights: NDArray[np.float32],
    order: NDArray[np.int64],
    device: torch.device,
) -> Iterator[Batch]:
    """A batch for each entry along the first axis of `order`, which holds row numbers."""
    if not order.size:
        return
    steps = max(1, _DENSE_VALUES // (order[0].size * rows.features.width))
    for first in range(0, len(order), steps):
        index = order[first : first + steps]
        present = (index != PADDING).astype(np.float32)
        index = np.maximum(index, 0)
        arrays = (
            rows.features.dense(index),
            rows.groups[index],
            rows.labels[index],
            row_weights[index] * present,
            present,
        )
        for fields in zip(*(torch.from_numpy(array).to(device) for array in arrays), strict=True):
            yield Batch(*fields)
