"""A model's weights as NumPy arrays: the form in which they are sent and stored."""

import hashlib
from collections.abc import Iterable

import torch
from torch import nn

from fl_fair.core.packing import Arrays


def get_weights(model: nn.Module, names: Iterable[str] | None = None) -> Arrays:
    """Copies of the named entries of the model's `state_dict`, or of all."""
    entries = model.state_dict()
    return {name: entries[name].cpu().numpy().copy() for name in names or entries}


def set_weights(model: nn.Module, weights: Arrays) -> None:
    """Load the weights, which may leave out the frozen ones."""
    tensors = {name: torch.from_numpy(array) for name, array in weights.items()}
    missing, unknown = model.load_state_dict(tensors, strict=False)
    if unknown or (missing and set(missing) - frozen_names(model)):
        raise RuntimeError(f"the model lacks {unknown[:3]}, and the weights lack {missing[:3]}")


def frozen_names(model: nn.Module) -> set[str]:
    """The parameters that are never trained. Everyone builds the same ones, so none is sent."""
    entries = model.state_dict(keep_vars=True).items()
    return {name for name, t in entries if isinstance(t, nn.Parameter) and not t.requires_grad}


def untrained_names(model: nn.Module) -> set[str]:
    """The weights that no gradient moves: buffers, such as batch norm's, and frozen parameters."""
    entries = model.state_dict(keep_vars=True)
    return {name for name, tensor in entries.items() if not tensor.requires_grad}


def frozen_digest(model: nn.Module) -> str:
    """A fingerprint of the frozen parameters, or "" if there are none."""
    entries, digest = model.state_dict(), hashlib.sha256()
    for name in (names := sorted(frozen_names(model))):
        digest.update(entries[name].cpu().contiguous().flatten().view(torch.uint8).numpy())
    return digest.hexdigest()[:16] if names else ""
