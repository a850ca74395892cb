"""Which rows a client trains on at each step. Both training paths take their batches from here."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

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
