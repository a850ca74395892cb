"""DP-SGD (Abadi et al. 2016): Poisson batches, each row's gradient clipped, and Gaussian noise.

Opacus gives each row's gradient. Its own batches and noise are not used, because they come from
torch's generator, whose 32-bit seed a server could find by trying them all.
"""

import math
import warnings
from collections.abc import Callable
from copy import deepcopy
from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from opacus import GradSampleModule
from opacus.validators import ModuleValidator
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from fl_fair.core.arrays import Floats
from fl_fair.core.settings import Training
from fl_fair.data.inputs import EncodedRows
from fl_fair.privacy.accounting import Cost
from fl_fair.privacy.coverage import Refusal
from fl_fair.training.batches import cross_entropy, load_inputs
from fl_fair.training.devices import torch_seed
from fl_fair.training.models import forward
from fl_fair.training.trainer import Optimiser

Source: TypeAlias = Callable[[int], bytes]  # so many random bytes

# A batch is worked in pieces whose gradients have at most this many numbers.
_GRADIENT_VALUES = 2**24


def train_privately(
    model: nn.Module,
    rows: EncodedRows,
    cell_weights: Floats,
    cost: Cost,
    training: Training,
    *,
    clip: float,
    expected_batch: float,
    proximal_mu: float,
    source: Source,
    device: torch.device,
) -> None:
    """Train `model` in place, for the steps and with the noise that `cost` states.

    `cell_weights`, by `[group, label]`, and `expected_batch` must not depend on the exact rows. A
    row's weight applies after the clipping, which would otherwise undo it.
    """
    watched = _watched(model)
    weights = _trainable(watched)
    start = [tensor.detach().clone() for tensor in weights]
    optimiser = Optimiser(weights, training)
    deviation = cost.multiplier * clip * float(np.abs(cell_weights).max())
    size = sum(tensor.numel() for tensor in weights)
    piece = max(1, _GRADIENT_VALUES // size)
    with torch_seed(int.from_bytes(source(7)), device):
        for _ in range(cost.steps):
            # In 64 bits, so that the rounding to 32 hides the gaps between possible draws.
            total = deviation * torch.special.ndtri(torch.from_numpy(_uniform(size, source)))
            batch = poisson_batch(len(rows), cost.rate, source)
            for index in (batch[first : first + piece] for first in range(0, len(batch), piece)):
                labels = torch.from_numpy(rows.labels[index]).to(device)
                gradients = _row_gradients(
                    watched, load_inputs(rows.features, index, device), labels
                )
                factors = torch.from_numpy(cell_weights[rows.groups[index], rows.labels[index]])
                total += _clipped_sum(gradients, factors.to(device, torch.float32), clip).cpu()
            means = (total / expected_batch).split([tensor.numel() for tensor in weights])
            optimiser.apply(
                weights,
                [
                    mean.to(now).reshape(now.shape) + proximal_mu * (now.detach() - before)
                    for mean, now, before in zip(means, weights, start, strict=True)
                ],
            )
    with torch.no_grad():
        for own, trained in zip(_trainable(model), weights, strict=True):
            own.copy_(trained)


def poisson_batch(rows: int, rate: float, source: Source) -> NDArray[np.int64]:
    """Each row with the chance `rate`, independently. It draws the gaps, not a coin for each."""
    if rate == 1:
        return np.arange(rows)
    places = np.array([-1])
    while places[-1] < rows:
        gaps = np.log(_uniform(int(rows * rate) + 64, source)) // math.log1p(-rate) + 1
        places = np.concatenate([places, places[-1] + gaps.astype(np.int64).cumsum()])
    return places[(places >= 0) & (places < rows)]


def check_model(model: nn.Module, inputs: int) -> None:
    """Refuse a model in which one row can affect what another adds to a gradient or a count."""
    if any(isinstance(part, _BatchNorm) for part in model.modules()):
        raise Refusal(
            "privacy=dp cannot cover batch norm, which mixes the rows of a batch and keeps their "
            "exact means. Use LayerNorm or GroupNorm."
        )
    try:
        ModuleValidator.validate(trial := deepcopy(model).cpu().train(), strict=True)
        separate = _keeps_rows_apart(trial, inputs)
    except Exception as error:  # A user's model can raise anything.
        raise Refusal(f"privacy=dp needs a model that Opacus can train: {error}") from error
    if not separate:
        raise Refusal(
            "privacy=dp cannot cover this model. In a trial, it mixed the rows of a batch, kept "
            "something of them in a buffer, or gave a layer more than one entry for each row."
        )


def _keeps_rows_apart(model: nn.Module, inputs: int) -> bool:
    rows = torch.randn(7, inputs, generator=torch.Generator().manual_seed(0))
    watched, firsts = _watched(model), []
    for batch in (rows[:4], rows[[0, 4, 5, 6]]):
        with torch_seed(0, rows.device):
            gradients = _row_gradients(watched, batch, torch.zeros(4, dtype=torch.int64))
        if any(len(each) != len(batch) for each in gradients):
            return False
        firsts.append(torch.cat([each[0] for each in gradients]))
    with torch.no_grad():
        outputs = forward(model.eval(), rows)[-1:], forward(model, rows[-1:])
    pairs = [firsts, outputs, *zip(model.buffers(), watched.buffers(), strict=True)]
    return all(torch.allclose(one, other, rtol=1e-3, atol=1e-5) for one, other in pairs)


def _watched(model: nn.Module) -> nn.Module:
    """A copy with Opacus's hooks, so that nothing but trained weights reaches the model itself."""
    copy = deepcopy(model)
    for part in copy.modules():
        if hasattr(part, "inplace"):  # which the hooks do not allow
            vars(part)["inplace"] = False
    return GradSampleModule(copy, loss_reduction="sum").train()


def _trainable(model: nn.Module) -> list[Tensor]:
    return [tensor for tensor in model.parameters() if tensor.requires_grad]


def _row_gradients(watched: nn.Module, inputs: Tensor, labels: Tensor) -> list[Tensor]:
    """For each trainable tensor, each row's gradient: `[rows, numbers]`."""
    watched.zero_grad(set_to_none=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Full backward hook is firing")
        cross_entropy(forward(watched, inputs), labels).sum().backward()
    found = [vars(tensor)["grad_sample"] for tensor in _trainable(watched)]
    return [each.reshape(len(each), -1).float() for each in found]


def _clipped_sum(gradients: list[Tensor], factors: Tensor, clip: float) -> Tensor:
    norms = torch.stack([each.norm(dim=1) for each in gradients]).norm(dim=0)
    # A row whose gradient is not finite adds nothing, or the sum would show that it is there.
    if not (sound := norms.isfinite()).all():
        gradients, factors, norms = [g[sound] for g in gradients], factors[sound], norms[sound]
    factors = factors * clip / norms.clamp(min=clip)
    return torch.cat([factors @ each for each in gradients])


def _uniform(size: int, source: Source) -> Floats:
    """Strictly between 0 and 1."""
    return ((np.frombuffer(source(8 * size), dtype="<u8") >> 12) + 0.5) / 2**52
