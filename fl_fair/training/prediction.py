"""A model's outputs for a client's rows, and their counts."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fl_fair.core.arrays import Floats
from fl_fair.core.errors import RunError
from fl_fair.data.inputs import EncodedRows, Features
from fl_fair.data.items import LazyInputs
from fl_fair.training.batches import load_inputs, seeded_for
from fl_fair.training.models import forward

_ROWS_AT_ONCE = 4096


def predict_logits(
    model: nn.Module,
    features: Features | LazyInputs,
    device: torch.device,
    batch_size: int = 64,
    *,
    rows: Sequence[int] | None = None,
) -> Tensor:
    """`batch_size` is for a Dataset's items, which may be large. A table's rows never are.

    `rows` picks some of the rows, and `None` takes all.
    """
    with seeded_for(features, 0, device):
        return logits_of(model, input_batches(features, device, batch_size, rows))


def input_batches(
    features: Features | LazyInputs,
    device: torch.device,
    batch_size: int,
    rows: Sequence[int] | None = None,
) -> Iterator[Any]:
    size = _ROWS_AT_ONCE if isinstance(features, Features) else batch_size
    index = np.arange(len(features)) if rows is None else np.asarray(rows)
    for piece in np.split(index, range(size, len(index), size)):
        yield load_inputs(features, piece, device)


@torch.no_grad()
def logits_of(model: nn.Module, batches: Iterable[Any]) -> Tensor:
    model.eval()
    return check_logits(torch.cat([forward(model, inputs) for inputs in batches]))


def check_logits(logits: Tensor) -> Tensor:
    """The logits on the CPU. NaN is an error, since it would pass for a negative prediction."""
    if logits.isnan().any():
        raise RunError("The model's outputs are NaN. Try a smaller training.learning_rate.")
    return logits.cpu()


def tabulate(
    rows: EncodedRows, further: Sequence[Any], shape: tuple[int, ...], amounts: Any = None
) -> NDArray[Any]:
    """Count the rows that have a group by group, label and `further` places, or sum `amounts`."""
    padded = (shape[0] + 1, *shape[1:])
    cells = np.ravel_multi_index((rows.groups, rows.labels, *further), padded)
    sums = np.bincount(cells, amounts, int(np.prod(padded))).reshape(padded)[:-1]
    return sums if amounts is None else sums.astype(amounts.dtype)


def row_factors(rows: EncodedRows, factors: Floats) -> NDArray[np.float32]:
    """Each row's entry of `[group, label]`. One without a group gets the mean for its label."""
    if (rows.groups == len(factors)).any():
        cells = tabulate(rows, [], factors.shape)
        cells[:, ~cells.any(axis=0)] = 1
        factors = np.vstack([factors, np.average(factors, axis=0, weights=cells)])
    return factors.astype(np.float32)[rows.groups, rows.labels]
