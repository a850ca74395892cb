"""DP-SGD (Abadi et al. 2016): Poisson batches, each row's gradient clipped, and Gaussian noise.

Opacus gives each row's gradient. Its own batches and noise are not used, because they come from
torch's generator, whose 32-bit seed a server could find by trying them all.
"""

import math
import warnings
from collections.abc import Mapping
from copy import deepcopy
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from opacus import GradSampleModule
from opacus.validators import ModuleValidator
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from fl_fair.core.arrays import Floats
from fl_fair.data.inputs import EncodedRows, Features
from fl_fair.privacy.accounting import Cost
from fl_fair.privacy.coverage import Refusal
from fl_fair.settings.run import Training
from fl_fair.training.batches import cross_entropy
from fl_fair.training.devices import torch_seed
from fl_fair.training.lanes import Index, Source, in_lanes
from fl_fair.training.models import forward, set_mode
from fl_fair.training.trainer import Optimiser

# A batch is worked in pieces whose gradients have at most this many numbers.
_GRADIENT_VALUES = 2**23
# Fewer rows a lane would mean more padding, and more would mean more pieces.
_ROWS_A_LANE = 3
_PREDICTION_LANES = 256
_REPLACED = (nn.GRU, nn.LSTM, nn.RNN, nn.MultiheadAttention)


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

    Only a copy of the model sees the rows. Each adds a vector of length at most 1 to a sum in 64
    bits, which gets its noise before it is scaled. So whatever overflows later is already private.
    """
    weights, watched = _trainable(model), _watched(model)
    start = [tensor.detach().clone() for tensor in weights]
    optimiser, features = Optimiser(weights, training), cast(Features, rows.features)
    heaviest = float(np.abs(cell_weights).max()) or 1.0
    sizes = [tensor.numel() for tensor in weights]
    lanes = max(1, min(round(expected_batch / _ROWS_A_LANE), _GRADIENT_VALUES // sum(sizes)))

    def clipped_sum(inputs: Tensor, places: Index, index: Index) -> Tensor:
        nonlocal watched
        labels = torch.zeros(lanes, dtype=torch.int64)
        labels[places] = torch.from_numpy(rows.labels[index])
        try:
            gradients = _row_gradients(watched, inputs.to(device), labels.to(device))
        except Exception:
            watched = _watched(model)  # The hooks hold on to a pass that broke off.
            raise
        factors = cell_weights[rows.groups[index], rows.labels[index]] / heaviest
        own = torch.cat([each[places] for each in gradients], dim=1).cpu().double()
        return _clipped_sum(own, torch.from_numpy(factors), clip)

    with torch_seed(int.from_bytes(source(7)), device):
        for _ in range(cost.steps):
            for own, now in zip(_trainable(watched), weights, strict=True):
                own.detach().copy_(now.detach())
            # In 64 bits, so that the rounding to 32 hides the gaps between possible draws.
            noise = torch.special.ndtri(torch.from_numpy(_uniform(sum(sizes), source)))
            batch = poisson_batch(len(rows), cost.rate, source)
            pieces = in_lanes(clipped_sum, features, batch, lanes=lanes, source=source)
            total = sum(pieces, start=cost.multiplier * noise)
            means = (total * (clip * heaviest / expected_batch)).split(sizes)
            optimiser.apply(
                weights,
                [
                    mean.to(now).reshape(now.shape) + proximal_mu * (now.detach() - before)
                    for mean, now, before in zip(means, weights, start, strict=True)
                ],
            )


@torch.no_grad()
def predict_privately(
    model: nn.Module, rows: EncodedRows, *, outputs: int, source: Source, device: torch.device
) -> Tensor:
    """Each row's logits, which depend on no other row. Where the model gives none, they are 0."""
    copy, logits = deepcopy(model).eval(), torch.zeros(len(rows), outputs)

    def predict(inputs: Tensor, places: Index, index: Index) -> tuple[Index, Tensor]:
        return index, forward(copy, inputs.to(device))[places].cpu()

    features, every = cast(Features, rows.features), np.arange(len(rows))
    with torch_seed(int.from_bytes(source(7)), device):
        for at, found in in_lanes(predict, features, every, lanes=_PREDICTION_LANES, source=source):
            logits[at] = found
    return logits.nan_to_num(0.0)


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
    for part in model.modules():
        if isinstance(part, _BatchNorm):
            raise Refusal(
                "privacy=dp cannot cover batch norm, which mixes the rows of a batch and keeps "
                "their exact means. Use LayerNorm or GroupNorm."
            )
        for kind in _REPLACED:
            if isinstance(part, kind):
                raise Refusal(
                    f"privacy=dp cannot cover nn.{kind.__name__}, which hides each row's gradient. "
                    f"Use opacus.layers.DP{kind.__name__} in its place."
                )
    rows = torch.randn(7, inputs, generator=torch.Generator().manual_seed(0))
    rows[1] = 0  # as the padding of a batch is
    try:
        ModuleValidator.validate(trial := deepcopy(model).cpu().train(), strict=True)
        changed = _changed_state(deepcopy(trial), rows)
        separate = not changed and _keeps_rows_apart(trial, rows)
    except Exception as error:  # A user's model can raise anything.
        raise Refusal(f"privacy=dp needs a model that Opacus can train: {error}") from error
    if changed:
        raise Refusal(
            f"privacy=dp cannot cover this model, whose forward pass changes its {changed[0]}, as "
            "nn.Embedding(max_norm=) does. No noise would hide what the rows leave there."
        )
    if not separate:
        raise Refusal(
            "privacy=dp cannot cover this model. In a trial, it mixed the rows of a batch, or gave "
            "a layer more than one entry for each row."
        )


def _changed_state(model: nn.Module, rows: Tensor) -> list[str]:
    """The parameters, buffers and other attributes that a forward pass writes to."""
    before = _state(model)
    for training in (True, False):
        with torch_seed(0, rows.device):
            forward(model.train(training), rows)
    after = _state(model.train())
    return [name for name in before | after if before.get(name) != after.get(name)]


def _state(model: nn.Module) -> dict[str, object]:
    state: dict[str, object] = {}
    for prefix, part in model.named_modules():
        for name, value in vars(part).items():
            if name not in ("_parameters", "_buffers", "_modules"):
                state[f"{prefix}.{name}".lstrip(".")] = _plain(value)
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        # Torch counts writes, even one that happens to leave these weights as they were.
        state[name] = _plain(tensor), tensor._version  # noqa: SLF001
    return state


def _plain(value: object) -> object:
    """A copy that can be compared."""
    if isinstance(value, Tensor):
        return value.detach().double().numpy().tobytes()
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if isinstance(value, Mapping):
        return _plain(list(value.items()))
    if isinstance(value, list | tuple | set):
        return list(map(_plain, value))
    return repr(value)


def _keeps_rows_apart(model: nn.Module, rows: Tensor) -> bool:
    watched, firsts = _watched(model), []
    for batch in (rows[:4], rows[[0, 4, 5, 6]]):
        with torch_seed(0, rows.device):
            gradients = _row_gradients(watched, batch, torch.zeros(4, dtype=torch.int64))
        if any(len(each) != len(batch) for each in gradients):
            return False
        firsts.append(torch.cat([each[0] for each in gradients]))
    with torch.no_grad():
        outputs = [forward(model.eval(), rows)[-1:], forward(model, rows[-1:])]
    return all(torch.allclose(a, b, rtol=1e-3, atol=1e-5) for a, b in (firsts, outputs))


def _watched(model: nn.Module) -> nn.Module:
    """A copy with Opacus's hooks, so that nothing but trained weights reaches the model itself."""
    copy = set_mode(deepcopy(model), training=True)
    for part in copy.modules():
        if hasattr(part, "inplace"):  # which the hooks do not allow
            vars(part)["inplace"] = False
    return GradSampleModule(copy, loss_reduction="sum")


def _trainable(model: nn.Module) -> list[Tensor]:
    return [tensor for tensor in model.parameters() if tensor.requires_grad]


def _row_gradients(watched: nn.Module, inputs: Tensor, labels: Tensor) -> list[Tensor]:
    """For each trainable tensor, each row's gradient: `[rows, numbers]`."""
    watched.zero_grad(set_to_none=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Full backward hook is firing")
        cross_entropy(forward(watched, inputs), labels).sum().backward()
    gradients = []
    for tensor in _trainable(watched):
        if (found := vars(tensor)["grad_sample"]) is None:
            if tensor.grad is not None:
                raise ValueError("it uses a layer's weights without calling that layer.")
            found = tensor.new_zeros(len(inputs), tensor.numel())  # a layer that is not used
        gradients.append(found.reshape(len(found), -1).float())
    return gradients


def _clipped_sum(gradients: Tensor, factors: Tensor, clip: float) -> Tensor:
    """In units of `clip`. The squares of 32-bit numbers neither vanish nor overflow in 64 bits."""
    norms = gradients.norm(dim=1)
    # A row whose gradient is not finite adds nothing, or the sum would show that it is there.
    if not (sound := norms.isfinite()).all():
        gradients, factors, norms = gradients[sound], factors[sound], norms[sound]
    return (factors / norms.clamp(min=clip)) @ gradients


def _uniform(size: int, source: Source) -> Floats:
    """Strictly between 0 and 1."""
    return ((np.frombuffer(source(8 * size), dtype="<u8") >> 12) + 0.5) / 2**52
