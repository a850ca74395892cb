"""Which rows a client trains on at each step. Both training paths take their batches from here."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional
from torch.utils.data import default_collate

from fl_fair.data.inputs import EncodedRows, Features
from fl_fair.data.items import LazyInputs
from fl_fair.training.devices import all_seeded, torch_seed

PADDING = -1


@dataclass(frozen=True)
class Batch:
    """One step's rows. Clients that train together add a leading axis to every field."""

    inputs: Any  # a tensor of [rows, ...], or a dict of them
    groups: Tensor  # [rows]: a row without a group has the code after the last group's
    labels: Tensor  # [rows]
    weights: Tensor  # [rows]: each row's factor in the loss, 0 for padding
    present: Tensor  # [rows]: 1 for a row, 0 for padding

    def losses(self, logits: Tensor) -> Tensor:
        """Each row's cross-entropy, `[rows]`."""
        return cross_entropy(logits, self.labels)

    def scores(self, logits: Tensor) -> Tensor:
        """Each row's probability of the positive class, or with more than two, of every class."""
        return probabilities(logits).squeeze(-1)

    def first(self, count: int) -> "Batch":
        """The first `count` entries along the leading axis."""
        if count == len(self.present):
            return self
        return self.take(slice(count))

    def take(self, index: slice | Tensor) -> "Batch":
        """Some entries along the leading axis."""
        inputs = self.inputs
        if isinstance(inputs, Mapping):
            inputs = {key: tensor[index] for key, tensor in inputs.items()}
        else:
            inputs = inputs[index]
        others = (self.groups, self.labels, self.weights, self.present)
        return Batch(inputs, *(tensor[index] for tensor in others))


def probabilities(logits: Tensor) -> Tensor:
    """The positive class's for one output, and every class's for several."""
    return logits.sigmoid() if logits.shape[-1] == 1 else logits.softmax(-1)


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Each row's loss."""
    if logits.shape[-1] == 1:
        targets = labels.to(logits.dtype)
        return functional.binary_cross_entropy_with_logits(
            logits.squeeze(-1), targets, reduction="none"
        )
    return -logits.log_softmax(-1).gather(-1, labels.unsqueeze(-1)).squeeze(-1)


def batch_order(rows: int, *, epochs: int, batch_size: int, seed: int) -> NDArray[np.int64]:
    """Row numbers as `[step, place]`, shuffled each epoch. Short batches end in `PADDING`."""
    if 0 < rows <= batch_size:  # The order within one batch does not matter.
        return np.arange(rows)[None].repeat(epochs, axis=0)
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
    shift: NDArray[np.float32] | None = None  # of the logits, `[outputs]`

    def batches(self, size: int, device: torch.device) -> Iterator[Batch]:
        """Those of all epochs, without padding."""
        order = batch_order(len(self.rows), epochs=self.epochs, batch_size=size, seed=self.seed)
        padded = load_batches(self.rows, self.row_weights, order, device)
        return map(Batch.first, padded, (order != PADDING).sum(axis=1).tolist())


def seeded_for(
    features: Features | LazyInputs, seed: int, device: torch.device
) -> AbstractContextManager[None]:
    """Seeds all that may draw random numbers while these rows are read and a model runs on them."""
    return (all_seeded if isinstance(features, LazyInputs) else torch_seed)(seed, device)


def load_batches(
    rows: EncodedRows,
    row_weights: NDArray[np.float32],
    order: NDArray[np.int64],
    device: torch.device,
) -> Iterator[Batch]:
    """A batch for each entry along the first axis of `order`, which holds row numbers."""
    if not order.size:
        return
    if isinstance(rows.features, LazyInputs):
        for index in (step[step != PADDING] for step in order):
            groups, labels, weights = (
                torch.from_numpy(array[index]).to(device)
                for array in (rows.groups, rows.labels, row_weights)
            )
            present = torch.ones(len(index), device=device)
            yield Batch(load_inputs(rows.features, index, device), groups, labels, weights, present)
        return
    steps = max(1, _DENSE_VALUES // (order[0].size * rows.features.width))
    for first in range(0, len(order), steps):
        index = order[first : first + steps]
        filled = (index != PADDING).astype(np.float32)
        index = np.maximum(index, 0)
        arrays = (
            rows.features.dense(index),
            rows.groups[index],
            rows.labels[index],
            row_weights[index] * filled,
            filled,
        )
        for fields in zip(*(torch.from_numpy(array).to(device) for array in arrays), strict=True):
            yield Batch(*fields)


def load_inputs(features: Features | LazyInputs, index: NDArray[Any], device: torch.device) -> Any:
    """The model's input for some rows: a tensor, or a dict of tensors."""
    if isinstance(features, Features):
        return torch.from_numpy(features.dense(index)).to(device)
    items = features.select(index).read()
    if isinstance(items[0], Mapping):
        return {
            key: _on(default_collate([each[key] for each in items]), device) for key in items[0]
        }
    return _on(default_collate(items), device)


def _on(tensor: Tensor, device: torch.device) -> Tensor:
    """NumPy's floats have 64 bits, and a model's weights 32."""
    return tensor.to(device, torch.float32 if tensor.dtype == torch.float64 else None)
