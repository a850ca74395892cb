"""Models: one module each, whose `build(inputs, outputs, ...)` returns a `torch.nn.Module`.

A model maps `[rows, inputs]` to logits `[rows, outputs]`. Two classes have one output.
"""

import torch
from torch import nn

from fl_fair.errors import InputError
from fl_fair.learning.devices import torch_seed
from fl_fair.settings.component import Component


def build_model(model: Component, *, inputs: int, classes: int, seed: int) -> nn.Module:
    outputs = 1 if classes == 2 else classes
    with torch_seed(seed, torch.device("cpu")):
        module = model.build(__name__, inputs=inputs, outputs=outputs)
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
