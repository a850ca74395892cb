"""A model's weights as NumPy arrays: the form in which they are sent and stored."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from fl_fair.core.packing import Arrays
from fl_fair.training.models import stays_in_eval

# A buffer with values beyond this is a mask, and an average of them could overflow.
_MASKED = 1e30


def to_numpy(tensor: Tensor) -> NDArray[Any]:
    """A copy. NumPy has no bfloat16, and a sum of float16 overflows, so both get 32 bits."""
    if tensor.is_floating_point() and tensor.itemsize < 4:
        tensor = tensor.float()
    return tensor.detach().cpu().numpy().copy()


def get_weights(model: nn.Module, names: Iterable[str] | None = None) -> Arrays:
    """Copies of the named entries of the model's `state_dict`, or of all its tensors."""
    tensors = _tensors(model)
    return {name: to_numpy(tensors[name]) for name in names or tensors}


def set_weights(model: nn.Module, weights: Arrays) -> None:
    """Load the weights, which may leave out the frozen ones."""
    own, tensors = _tensors(model), {}
    for name, array in weights.items():
        # An average of whole numbers may be 2.9999, which torch would cut to 2.
        if name in own and not own[name].is_floating_point() and array.dtype.kind == "f":
            array = np.asarray(array.round())
        tensors[name] = torch.from_numpy(array)
    missing, unknown = model.load_state_dict(tensors, strict=False)
    if unknown or (missing and set(missing) - frozen_names(model)):
        raise RuntimeError(f"the model lacks {unknown[:3]}, and the weights lack {missing[:3]}")


def frozen_names(model: nn.Module) -> set[str]:
    """The entries of the `state_dict` that training leaves alone, and that are not sent.

    They are frozen parameters, masks, the statistics of a batch norm that stays in evaluation
    mode, and state that is no dense tensor. Everyone builds the same ones.
    """
    norms = (part for part in model.modules() if isinstance(part, _NormBase))
    statistics = {id(t) for norm in norms if stays_in_eval(norm) for t in norm.buffers()}

    def is_frozen(entry: Any) -> bool:
        if not _is_dense(entry) or id(entry) in statistics:
            return True
        if isinstance(entry, nn.Parameter):
            return not entry.requires_grad
        return entry.is_floating_point() and bool((entry.float().abs() > _MASKED).any())

    return {name for name, entry in model.state_dict(keep_vars=True).items() if is_frozen(entry)}


def untrained_names(model: nn.Module) -> set[str]:
    """The weights that no gradient moves: buffers, such as batch norm's, and frozen parameters."""
    return {name for name, tensor in _tensors(model).items() if not tensor.requires_grad}


def frozen_digest(model: nn.Module) -> str:
    """A fingerprint of the frozen parameters, or "" if there are none."""
    tensors, digest = _tensors(model), hashlib.sha256()
    names = [n for n, t in tensors.items() if isinstance(t, nn.Parameter) and not t.requires_grad]
    for name in sorted(names):
        digest.update(tensors[name].cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16] if names else ""


def _tensors(model: nn.Module) -> dict[str, Tensor]:
    entries = model.state_dict(keep_vars=True)
    return {name: entry for name, entry in entries.items() if _is_dense(entry)}


def _is_dense(entry: Any) -> bool:
    return isinstance(entry, Tensor) and entry.layout == torch.strided
