"""The built-in models, and the building, checking and calling of any model.

A model maps a batch of inputs to logits of `[rows, outputs]`. Two classes have one output.
"""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from fl_fair.core.errors import InputError
from fl_fair.core.validation import Count, validate
from fl_fair.data.items import Shapes, shown
from fl_fair.settings.component import Component
from fl_fair.training.devices import torch_seed


def build_model(model: Component, *, inputs: int | Shapes, classes: int, seed: int) -> nn.Module:
    """The model, once it has passed a trial. `inputs` is a table's width, or a Dataset's shapes."""
    outputs = 1 if classes == 2 else classes
    shapes = {"": ([inputs], "float32")} if isinstance(inputs, int) else inputs
    with torch_seed(seed, torch.device("cpu")):
        module = _construct(model, shapes, outputs)
        if not isinstance(module, nn.Module):
            raise InputError(f"model._target_ must give a torch.nn.Module; got {type(module)}.")
        # Still under the seed, since lazy layers draw their weights at the first call.
        trial = {
            key: torch.ones(2, *size, dtype=getattr(torch, kind.replace("float64", "float32")))
            for key, (size, kind) in shapes.items()
        }
        try:
            with torch.no_grad():
                logits = forward(module.eval(), trial.get("", trial))
        except Exception as error:  # A user's model can raise anything.
            rows = (
                f"{inputs} inputs" if isinstance(inputs, int) else f"the input {shown(inputs)} of"
            )
            how = "" if "" in shapes else ", given as keyword arguments"
            raise InputError(f"The model does not take {rows} a row{how}: {error}") from error
    found = list(logits.shape) if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
    if found != [2, outputs]:
        raise InputError(
            f"For {classes} classes the model must give logits of shape [rows, {outputs}]; "
            f"for 2 rows it gave {found}. A function that names `outputs` is told that number."
        )
    if outputs == 1 and isinstance(module, nn.Sequential) and isinstance(module[-1], nn.Sigmoid):
        raise InputError(
            "The model must give logits, so leave out its last layer. After a Sigmoid, every row "
            "would be predicted positive."
        )
    if not any(tensor.requires_grad for tensor in module.parameters()):
        raise InputError("The model has no weights to train: all of them are frozen.")
    return module


def forward(model: nn.Module, inputs: Any) -> Tensor:
    """The logits. A dict goes in as keyword arguments, as Hugging Face's models take it."""
    outputs = model(**inputs) if isinstance(inputs, Mapping) else model(inputs)
    if isinstance(outputs, Tensor):
        return outputs
    return (
        outputs["logits"] if isinstance(outputs, Mapping) else getattr(outputs, "logits", outputs)
    )


def _construct(model: Component, shapes: Shapes, outputs: int) -> Any:
    sizes = {key: size[0] if len(size) == 1 else tuple(size) for key, (size, _) in shapes.items()}
    inputs = sizes.get("", sizes)
    built_in: dict[str, Any] = {"logistic": logistic, "mlp": mlp}
    if model.target is not None or isinstance(inputs, int):
        return model.build(built_in, inputs=inputs, outputs=outputs)
    if isinstance(inputs, dict):
        raise InputError(f"model={model.name} takes no dict of inputs. Give a model of your own.")
    return nn.Sequential(
        nn.Flatten(), *model.build(built_in, inputs=math.prod(inputs), outputs=outputs)
    )


def logistic(inputs: int, outputs: int) -> nn.Module:
    """Logistic regression, multinomial for more than two classes."""
    return nn.Sequential(nn.Linear(inputs, outputs))


def mlp(inputs: int, outputs: int, hidden: list[int]) -> nn.Module:
    """The paper's model: a multilayer perceptron with ReLU units."""
    layers: list[nn.Module] = []
    for width in validate("model.hidden", hidden, list[Count]):
        layers += [nn.Linear(inputs, width), nn.ReLU()]
        inputs = width
    return nn.Sequential(*layers, nn.Linear(inputs, outputs))
