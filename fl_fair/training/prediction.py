"""A model's outputs for a client's rows, and their counts."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fl_fair.core.errors import RunError
from fl_fair.data.inputs import EncodedRows, Features
from fl_fair.training.devices import torch_seed

_ROWS_AT_ONCE = 4096


@torch.no_grad()
def predict_logits(model: nn.Module, features: Features, device: torch.device) -> Tensor:
    model.eval()
    index = np.arange(len(features))
    pieces = np.split(index, range(_ROWS_AT_ONCE, len(index), _ROWS_AT_ONCE))
    with torch_seed(0, device):
        outputs = [model(torch.from_numpy(features.dense(at)).to(device)) for at in pieces]
    logits = torch.cat(outputs)
    # NaN would pass for a negative prediction.
    if logits.isnan().any():
        raise RunError("The model's outputs are NaN. Try a smaller training.learning_rate.")
    return logits.cpu()


def decide(logits: Tensor) -> NDArray[np.int64]:
    """The most probable class of each row."""
    values = logits.numpy()
    return (values[:, 0] > 0).astype(np.int64) if values.shape[1] == 1 else values.argmax(axis=1)


def tabulate(
    rows: EncodedRows, outcomes: NDArray[np.int64], shape: tuple[int, int, int]
) -> NDArray[np.int64]:
    """Count rows by `[group, label, outcome]`, the outcome being a prediction or a score bin."""
    cells = np.ravel_multi_index((rows.groups, rows.labels, outcomes), shape)
    return np.bincount(cells, minlength=int(np.prod(shape))).reshape(shape)
