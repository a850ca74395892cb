"""Which rows a client trains on at each step. Both training paths take their batches from here."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fl_fair.data.inputs import EncodedRows

PADDING = -1


@dataclass(frozen=True)
class Batch:
    """One step's rows. Clients that train together add a leading axis to every field."""

    features: Tensor  # [rows, inputs]
    groups: Tensor  # [rows]
    labels: Tensor  # [rows]
    weights: Tensor  # [rows]: each row's factor in the loss, 0 for padding
    present: Tensor  # [rows]: 1 for a row, 0 for padding

    def first(self, count: int) -> "Batch":
        """The first `count` entries along the leading axis."""
        if count == len(self.present):
            return self
        return Batch(*(field[:count] for field in vars(self).values()))


def batch_order(rows: int, *, epochs: int, batch_size: int, seed: int) -> NDArray[np.int64]:
    """Row numbers as `[step, place]`, shuffled each epoch. Short batches end in `PADDING`."""
    generator = np.random.default_rng(seed)
    size = max(1, min(batch_size, rows))
    order = np.full((epochs, -(-rows // size) * size), PADDING)
    for epoch in order:
        epoch[:rows] = generator.permutation(rows)
    return order.reshape(-1, size)


# Rows are made dense a few megabytes at a time, so a wide table never has to fit in memory.
_DENSE_VALUES = 2**20


@dataclass(frozen=True)
class TrainingJob:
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
