"""A model's weights as NumPy arrays: the form in which they are sent and stored."""

from typing import Any, TypeAlias

import torch
from numpy.typing import NDArray
from torch import nn

Weights: TypeAlias = dict[str, NDArray[Any]]


def get_weights(model: nn.Module) -> Weights:
    return {name: tensor.cpu().numpy().copy() for name, tensor in model.state_dict().items()}


def untrained_names(model: nn.Module) -> set[str]:
    """The weights that no gradient moves: buffers, such as batch norm's, and frozen parameters."""
    entries = model.state_dict(keep_vars=True)
    return {name for name, tensor in entries.items() if not tensor.requires_grad}


def set_weights(model: nn.Module, weights: Weights) -> None:
    model.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
