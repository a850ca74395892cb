"""Local training and prediction for many clients at once.

A step of a small model is nearly all overhead, so the clients' weights are stacked and each step
is one batched product for all of them. Batches, loss and optimiser are those of `training`; only
the rounding may differ.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fl_fair.core.packing import Arrays
from fl_fair.data.inputs import EncodedRows, Features
from fl_fair.settings.run import Training
from fl_fair.training.batches import PADDING, Batch, TrainingJob, batch_order, load_batches
from fl_fair.training.models import ELEMENTWISE, as_logits, is_hooked
from fl_fair.training.prediction import check_logits
from fl_fair.training.trainer import Objective, Optimiser
from fl_fair.training.weights import get_weights

# Small enough for the cache. Blocks do not depend on the number of cores, so neither do results.
_BLOCK_WEIGHTS = 2**19
_ROWS_AT_ONCE = 4096  # of a block, in a prediction


def can_stack(model: nn.Module, objective: Objective) -> bool:
    """Whether the model is a plain chain of linear layers and elementwise activations."""
    if type(model) is not nn.Sequential or objective.own_loss is not None:
        return False
    if objective.regularizer is not None and not objective.regularizer.stackable:
        return False
    linear = [layer for layer in model if type(layer) is nn.Linear]
    return (
        all(type(layer) is nn.Linear or type(layer) in ELEMENTWISE for layer in model)
        # Rules out a missing bias, shared or frozen weights, and buffers.
        and sum(tensor.requires_grad for tensor in model.parameters()) == 2 * len(linear)
        and len(model.state_dict()) == 2 * len(linear)
        and not any(map(is_hooked, model.modules()))
    )


def train_stacked(
    model: nn.Module,
    jobs: Sequence[TrainingJob],
    objective: Objective,
    training: Training,
    device: torch.device,
    *,
    workers: int,
    starts: Sequence[Arrays] | None = None,
) -> Arrays:
    """The weights that each job reaches from its start, or from `model`, which is left as it is.

    Each array has the jobs along its first axis.
    """
    begun = starts or [get_weights(model)] * len(jobs)
    trained = {name: np.empty((len(jobs), *w.shape), w.dtype) for name, w in begun[0].items()}

    def train_block(block: list[int]) -> None:
        start = _stack(model, [begun[at] for at in block])
        reached = _train_block(
            model, [jobs[at] for at in block], start, objective, training, device
        )
        for (name, original), tensor in zip(model.named_parameters(), reached, strict=True):
            laid_out = tensor.mT if original.ndim == 2 else tensor[:, 0]
            trained[name][block] = laid_out.detach().cpu().numpy()

    blocks = _blocks(model, [len(job.rows) for job in jobs])
    if workers > 1 and len(blocks) > 1:
        with ThreadPoolExecutor(workers) as pool:
            list(pool.map(train_block, blocks))
    else:
        for block in blocks:
            train_block(block)
    return trained


def predict_stacked(
    model: nn.Module, parts: Sequence[EncodedRows], weights: Sequence[Arrays], device: torch.device
) -> Iterator[tuple[NDArray[np.intp], EncodedRows, NDArray[np.float32]]]:
    """Each part's outputs under its own weights, as pieces of (each row's part, rows, logits)."""
    first = weights[0]
    if len(parts) > 1 and all(own[name] is first[name] for own in weights for name in first):
        # Under one model for all, their rows are one part.
        for _, rows, logits in predict_stacked(model, [_joined(parts)], [first], device):
            yield np.repeat(np.arange(len(parts)), list(map(len, parts))), rows, logits
        return
    for block in _blocks(model, [len(part) for part in parts]):
        sizes = np.array([len(parts[at]) for at in block])
        rows = _joined([parts[at] for at in block])
        stacked = _stack(model, [weights[at] for at in block])
        logits = np.empty((len(rows), as_logits(stacked[-1]).shape[-1]), np.float32)
        offsets, done = np.cumsum(sizes) - sizes, 0
        while clients := np.count_nonzero(sizes > done):
            places = np.arange(done, min(done + _ROWS_AT_ONCE // clients + 1, sizes[0]))
            filled = places < sizes[:clients, None]
            index = (offsets[:clients, None] + places) * filled
            inputs = torch.from_numpy(cast(Features, rows.features).dense(index)).to(device)
            values = _forward(model, [tensor[:clients] for tensor in stacked], inputs)
            outputs = as_logits(values[-1])
            logits[index[filled]] = check_logits(outputs[torch.from_numpy(filled)]).numpy()
            done += len(places)
        yield np.repeat(block, sizes), rows, logits


def _blocks(model: nn.Module, sizes: Sequence[int]) -> list[list[int]]:
    """Longest first: the clients that still have rows are then always a prefix of their block."""
    ranking = sorted(range(len(sizes)), key=lambda position: -sizes[position])
    size = max(1, _BLOCK_WEIGHTS // sum(tensor.numel() for tensor in model.parameters()))
    return [ranking[first : first + size] for first in range(0, len(sizes), size)]


def _stack(model: nn.Module, weights: Sequence[Arrays]) -> list[Tensor]:
    """Matrices as [client, inputs, outputs] and biases as [client, 1, outputs], for `baddbmm`."""
    stacked = []
    for name, like in model.named_parameters():
        arrays = [own[name] for own in weights]
        distinct = arrays[:1] if all(array is arrays[0] for array in arrays) else arrays
        tensor = torch.from_numpy(np.array(distinct)).to(like)
        tensor = tensor.mT.contiguous() if like.ndim == 2 else tensor[:, None]
        stacked.append(tensor.expand(len(weights), -1, -1))
    return stacked


def _joined(parts: Sequence[EncodedRows]) -> EncodedRows:
    return EncodedRows(
        Features.concatenate([cast(Features, part.features) for part in parts]),
        np.concatenate([part.groups for part in parts]),
        np.concatenate([part.labels for part in parts]),
    )


def _train_block(
    model: nn.Module,
    jobs: list[TrainingJob],
    start: list[Tensor],
    objective: Objective,
    training: Training,
    device: torch.device,
) -> list[Tensor]:
    order = _stacked_order(jobs, training.batch_size)
    rows = _joined([job.rows for job in jobs])
    row_weights = np.concatenate([job.row_weights for job in jobs])
    stacked = [tensor.clone(memory_format=torch.contiguous_format) for tensor in start]
    optimiser = Optimiser(stacked, training)
    shifts = [job.shift for job in jobs if job.shift is not None]
    shift = torch.from_numpy(np.array(shifts)).to(device)
    by_hand = _is_plain(model, objective)
    active: list[Tensor] = []
    busy = (order[:, :, 0] != PADDING).sum(axis=1).tolist()
    for batch, clients in zip(load_batches(rows, row_weights, order, device), busy, strict=True):
        if not active or clients < len(active[0]):
            active = [tensor[:clients].requires_grad_(not by_hand) for tensor in stacked]
            start = [tensor[:clients] for tensor in start]
            optimiser.keep_first(clients)
        batch = batch.first(clients)
        values = _forward(model, active, batch.inputs)
        logits = as_logits(values[-1])
        if shifts:
            logits = logits + shift[:clients, None]
        if by_hand:
            optimiser.apply(active, _backward(model, active, values, logits, batch))
        else:
            optimiser.step(active, objective.loss(logits, batch, active, start))
    return stacked


def _stacked_order(jobs: list[TrainingJob], batch_size: int) -> np.ndarray:
    """`[step, client, place]`: row numbers into the jobs' rows laid end to end."""
    orders = [
        batch_order(len(job.rows), epochs=job.epochs, batch_size=batch_size, seed=job.seed)
        for job in jobs
    ]
    stacked = np.full((len(orders[0]), len(jobs), orders[0].shape[1]), PADDING)
    for client, order in enumerate(orders):
        stacked[: len(order), client, : order.shape[1]] = order
    sizes = np.array([len(job.rows) for job in jobs])
    return np.where(stacked == PADDING, PADDING, stacked + (np.cumsum(sizes) - sizes)[:, None])


def _forward(model: nn.Module, weights: list[Tensor], inputs: Tensor) -> list[Tensor]:
    """The inputs, and then each layer's outputs."""
    assert isinstance(model, nn.Sequential)
    remaining, values = iter(weights), [inputs]
    for layer in model:
        if isinstance(layer, nn.Linear):
            matrix, bias = next(remaining), next(remaining)
            values.append(torch.baddbmm(bias, values[-1], matrix))
        else:
            values.append(layer(values[-1]))
    return values


def _is_plain(model: nn.Module, objective: Objective) -> bool:
    """Whether `_backward` applies: ReLU units, one logit, and cross-entropy alone."""
    assert isinstance(model, nn.Sequential)
    widths = [layer.out_features for layer in model if type(layer) is nn.Linear]
    relu = all(type(layer) in (nn.Linear, nn.ReLU) for layer in model)
    return relu and widths[-1] == 1 and objective == Objective()


def _backward(
    model: nn.Module, weights: list[Tensor], values: list[Tensor], logits: Tensor, batch: Batch
) -> list[Tensor]:
    """The gradient of `Objective.loss`. For a few clients, autograd nearly doubles a step."""
    assert isinstance(model, nn.Sequential)
    shares = batch.weights * batch.present.sum(-1, keepdim=True).reciprocal()
    slope = (logits.sigmoid() - batch.labels.unsqueeze(-1)) * shares.unsqueeze(-1)
    matrices, gradients = weights[::2], []
    for layer, (inputs, outputs) in reversed(list(zip(model, pairwise(values), strict=True))):
        if isinstance(layer, nn.ReLU):
            slope *= outputs.sign()
            continue
        gradients += [slope.sum(1, keepdim=True), inputs.mT.bmm(slope)]
        matrix = matrices.pop()
        if not matrices:
            break
        slope = slope.bmm(matrix.mT)
    return gradients[::-1]
