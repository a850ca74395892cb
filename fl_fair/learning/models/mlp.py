"""The paper's model: a multilayer perceptron with ReLU units."""

from torch import nn

from fl_fair.errors import InputError
from fl_fair.settings.checks import check_whole


def build(inputs: int, outputs: int, hidden: list[int]) -> nn.Module:
    if not isinstance(hidden, list):
        raise InputError(f"model.hidden must be a list of widths, as in [32,32]; got {hidden!r}.")
    layers: list[nn.Module] = []
    for width in hidden:
        check_whole("Each width in model.hidden", width, least=1)
        layers += [nn.Linear(inputs, width), nn.ReLU()]
        inputs = width
    return nn.Sequential(*layers, nn.Linear(inputs, outputs))
