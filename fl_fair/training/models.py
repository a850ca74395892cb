"""The built-in models, and the building and checking of any model.

A model maps `[rows, inputs]` to logits `[rows, outputs]`. Two classes have one output.
"""

import torch
from torch import nn

from fl_fair.core.checks import check_whole
from fl_fair.core.component import Component
from fl_fair.core.errors import InputError
from fl_fair.training.devices import torch_seed


def build_model(model: Component, *, inputs: int, classes: int, seed: int) -> nn.Module:
    outputs = 1 if classes == 2 else classes
    with torch_seed(seed, torch.device("cpu")):
        module = model.build({"logistic": logistic, "mlp": mlp}, inputs=inputs, outputs=outputs)
        if not isinstance(module, nn.Module):
            raise InputError(f"model._target_ must give a torch.nn.Module; got {type(module)}.")
        # Still under the seed, since lazy layers draw their weights at the first call.
        try:
            with torch.no_grad():
                shape = list(module.eval()(torch.zeros(2, inputs)).shape)
        except RuntimeError as error:
            raise InputError(f"The model does not take {inputs} inputs a row: {error}") from error
    if shape != [2, outputs]:
        raise InputError(
            f"For {classes} classes the model must give logits of shape [rows, {outputs}]; "
            f"for 2 rows it gave {shape}."
        )
    return module


def logistic(inputs: int, outputs: int) -> nn.Module:
    """Logistic regression, multinomial for more than two classes."""
    return nn.Sequential(nn.Linear(inputs, outputs))


def mlp(inputs: int, outputs: int, hidden: list[int]) -> nn.Module:
    """The paper's model: a multilayer perceptron with ReLU units."""
    if not isinstance(hidden, list):
        raise InputError(f"model.hidden must be a list of widths, as in [32,32]; got {hidden!r}.")
    layers: list[nn.Module] = []
    for width in hidden:
        check_whole("Each width in model.hidden", width, least=1)
        layers += [nn.Linear(inputs, width), nn.ReLU()]
        inputs = width
    return nn.Sequential(*layers, nn.Linear(inputs, outputs))
