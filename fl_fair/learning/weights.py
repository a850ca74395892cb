"""A model's weights as NumPy arrays: the form in which they are sent and stored."""

from typing import Any, TypeAlias

import torch
from numpy.typing import NDArray
from torch import nn

Weights: TypeAlias = dict[str, NDArray[Any]]


def get_weights(model: nn.Module) -> Weights:
    return {name: tensor.cpu().numpy().copy() for name, tensor in model.state_dict().items()}


def set_weights(model: nn.Module, weights: Weights) -> None:
    model.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
