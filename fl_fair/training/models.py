"""The built-in models, and the building, checking and calling of any model.

A model maps a batch of inputs to logits of `[rows, outputs]`. Two classes have one output.
"""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.parameter import is_lazy

from fl_fair.core.errors import InputError
from fl_fair.core.validation import Count, validate
from fl_fair.data.items import Shapes, shown
from fl_fair.settings.component import Component
from fl_fair.training.devices import torch_seed

HALF_PRECISION = (torch.bfloat16, torch.float16)
# An attribute, since it must survive a copy of the model.
_STAYS_IN_EVAL = "fl_fair_stays_in_eval"
# Layers that draw no random numbers, and take their input in any layout.
ELEMENTWISE = (nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Sigmoid, nn.Tanh, nn.Identity)
_CNN_LAYERS = {
    *(nn.Sequential, nn.Conv2d, nn.Linear, nn.Flatten, *ELEMENTWISE),
    *(nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveMaxPool2d, nn.AdaptiveAvgPool2d),
    *(nn.BatchNorm1d, nn.BatchNorm2d, nn.GroupNorm, nn.LayerNorm),
}


def build_model(
    model: Component, *, inputs: int | Shapes, classes: int, seed: int, sample: Any = None
) -> nn.Module:
    """The model, in evaluation mode. `inputs` is a table's width, or a Dataset's shapes.

    A table's model is tried on made-up rows. A Dataset's is tried on a `sample` of two real
    inputs, if there is one, since a text model may refuse made-up tokens.
    """
    shapes = {"": ([inputs], "float32")} if isinstance(inputs, int) else inputs
    with torch_seed(seed, torch.device("cpu")):
        module = _construct(model, shapes, 1 if classes == 2 else classes)
        if not isinstance(module, nn.Module):
            raise InputError(f"model._target_ must give a torch.nn.Module; got {type(module)}.")
        if not any(tensor.requires_grad for tensor in module.parameters()):
            raise InputError("The model has no weights to train: all of them are frozen.")
        _mark_eval_parts(module)
        _widen(module)
        module.eval()
        # Still under the seed, since lazy layers draw their weights at the first call.
        lazy = any(map(is_lazy, (*module.parameters(), *module.buffers())))
        if sample is None and (isinstance(inputs, int) or lazy):
            sample = _ones(shapes)
        if sample is not None:
            _try(module, sample, shapes, classes)
    return module


def forward(model: nn.Module, inputs: Any) -> Tensor:
    """The logits. A dict goes in as keyword arguments, as Hugging Face's models take it."""
    if getattr(inputs, "ndim", 0) == 4 and inputs.is_cpu and is_plain_cnn(model):
        # The CPU's kernels are faster in this layout. A user's own code may fail on it, in `view`.
        inputs = inputs.contiguous(memory_format=torch.channels_last)
    return as_logits(_outputs(model, inputs))


def is_plain_cnn(model: nn.Module) -> bool:
    """Whether the model is a CNN that runs none of the user's code and draws no random numbers."""
    parts = list(model.modules())
    kinds = set(map(type, parts))
    return nn.Conv2d in kinds and kinds <= _CNN_LAYERS and not any(map(is_hooked, parts))


def is_hooked(part: nn.Module) -> bool:
    """Whether the user's code is attached to this layer itself, or to one of its weights."""
    return bool(
        "forward" in vars(part)
        or part._forward_pre_hooks
        or part._forward_hooks
        or part._backward_pre_hooks
        or part._backward_hooks
        or any(t is not None and t._backward_hooks for t in part._parameters.values())
    )


def as_logits(outputs: Tensor) -> Tensor:
    """In 32 bits, and with one logit for two classes, whether the model gives one or two."""
    logits = outputs.float()
    if logits.ndim < 2:
        return logits.reshape(-1, 1)
    if logits.shape[-1] == 2:
        return logits[..., 1:] - logits[..., :1]
    return logits


def set_mode(model: nn.Module, *, training: bool) -> nn.Module:
    """As `model.train(training)`, but the parts that are to stay in evaluation mode do."""
    for part in model.train(training).modules():
        if stays_in_eval(part):
            part.training = False
    return model


def stays_in_eval(part: nn.Module) -> bool:
    return _STAYS_IN_EVAL in vars(part)


def _mark_eval_parts(module: nn.Module) -> None:
    """Keep `.eval()` on a frozen part, and on a single batch norm or dropout layer.

    Elsewhere it says nothing about training: `from_pretrained` gives every model in that mode.
    """
    for parent in module.modules():
        for part in parent.children():
            trained = [tensor.requires_grad for tensor in part.parameters()]
            frozen = bool(trained) and not any(trained)
            singled_out = parent.training and (isinstance(part, _NormBase) or not trained)
            if not part.training and (frozen or singled_out or stays_in_eval(parent)):
                vars(part)[_STAYS_IN_EVAL] = True


def _widen(module: nn.Module) -> None:
    """Train in 32 bits. In 16, a small step rounds to nothing, and the model would not learn."""
    if not any(t.requires_grad and t.dtype in HALF_PRECISION for t in module.parameters()):
        return
    for part in module.modules():
        if any(t.dtype in HALF_PRECISION for t in part.parameters(recurse=False)):
            part.register_forward_pre_hook(_widen_inputs)  # The model may cast them to 16 bits.
    module.float()


def _widen_inputs(part: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(x.float() if getattr(x, "dtype", None) in HALF_PRECISION else x for x in inputs)


def _ones(shapes: Shapes) -> Any:
    tensors = {
        key: torch.ones(2, *size, dtype=getattr(torch, kind.replace("float64", "float32")))
        for key, (size, kind) in shapes.items()
    }
    return tensors.get("", tensors)


def _try(module: nn.Module, sample: Any, shapes: Shapes, classes: int) -> None:
    try:
        with torch.no_grad():
            outputs = _outputs(module, sample)
    except Exception as error:  # A user's model can raise anything.
        how = "" if "" in shapes else ", given as keyword arguments"
        raise InputError(
            f"The model does not take the input {shown(shapes)} of a row{how}: {error}"
        ) from error
    found = list(outputs.shape) if isinstance(outputs, Tensor) else f"a {type(outputs).__name__}"
    allowed = [[2], [2, 1], [2, 2]] if classes == 2 else [[2, classes]]
    if found not in allowed:
        shape = "[rows, 1] or [rows, 2]" if classes == 2 else f"[rows, {classes}]"
        raise InputError(
            f"For {classes} classes the model must give logits of shape {shape}; "
            f"for 2 rows it gave {found}. A function that names `outputs` is told that number."
        )
    if isinstance(module, nn.Sequential) and isinstance(module[-1], nn.Sigmoid | nn.Softmax):
        raise InputError(
            "The model must give logits, and not probabilities, so leave out its last layer, the "
            f"{type(module[-1]).__name__}."
        )


def _outputs(model: nn.Module, inputs: Any) -> Any:
    outputs = model(**inputs) if isinstance(inputs, Mapping) else model(inputs)
    if isinstance(outputs, Mapping):
        return outputs["logits"]
    return getattr(outputs, "logits", outputs)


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
