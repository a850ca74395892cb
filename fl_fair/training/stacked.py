"""Local training of many clients at once.

A step of a small model is nearly all overhead, so the clients' weights are stacked and each step
is one batched product for all of them. Batches, loss and optimiser are those of `training`; only
the rounding may differ.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from fl_fair.core.packing import Arrays
from fl_fair.core.settings import Training
from fl_fair.data.inputs import EncodedRows, Features
from fl_fair.training.batches import PADDING, TrainingJob, batch_order, load_batches
from fl_fair.training.trainer import Objective, Optimiser
from fl_fair.training.weights import get_weights

_ELEMENTWISE = (nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Sigmoid, nn.Tanh, nn.Identity)
# Small enough for the cache. Blocks do not depend on the number of cores, so neither do results.
_BLOCK_WEIGHTS = 2**19


def can_stack(model: nn.Module, objective: Objective) -> bool:
    """Whether the model is a plain chain of linear layers and elementwise activations."""
    if type(model) is not nn.Sequential or objective.own_loss is not None:
        return False
    if objective.regularizer is not None and not objective.regularizer.stackable:
        return False
    linear = [layer for layer in model if type(layer) is nn.Linear]
    return (
        all(type(layer) is nn.Linear or type(layer) in _ELEMENTWISE for layer in model)
        # Rules out a missing bias, shared or frozen weights, and buffers.
        and sum(tensor.requires_grad for tensor in model.parameters()) == 2 * len(linear)
        and len(model.state_dict()) == 2 * len(linear)
        and not any(part._forward_hooks or part._forward_pre_hooks for part in model.modules())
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
) -> list[Arrays]:
    """The weights that each job reaches from its start, or from `model`, which is left as it is."""
    begun = starts or [get_weights(model)] * len(jobs)
    # Longest first: the clients that still have batches are then always a prefix of their block.
    ranking = sorted(range(len(jobs)), key=lambda position: -len(jobs[position].rows))
    size = max(1, _BLOCK_WEIGHTS // sum(tensor.numel() for tensor in model.parameters()))
    blocks = [ranking[first : first + size] for first in range(0, len(jobs), size)]

    def train_block(block: list[int]) -> list[Arrays]:
        own = [jobs[at] for at in block], [begun[at] for at in block]
        return _train_block(model, *own, objective, training, device)

    if workers > 1 and len(blocks) > 1:
        with ThreadPoolExecutor(workers) as pool:
            trained = list(pool.map(train_block, blocks))
    else:
        trained = [train_block(block) for block in blocks]
    by_position = dict(
        zip(ranking, (weights for block in trained for weights in block), strict=True)
    )
    return [by_position[position] for position in range(len(jobs))]


def _train_block(
    model: nn.Module,
    jobs: list[TrainingJob],
    starts: list[Arrays],
    objective: Objective,
    training: Training,
    device: torch.device,
) -> list[Arrays]:
    order = _stacked_order(jobs, training.batch_size)
    rows = EncodedRows(
        Features.concatenate([cast(Features, job.rows.features) for job in jobs]),
        np.concatenate([job.rows.groups for job in jobs]),
        np.concatenate([job.rows.labels for job in jobs]),
    )
    row_weights = np.concatenate([job.row_weights for job in jobs])
    # Matrices as [inputs, outputs] and biases as [1, outputs], which is what `baddbmm` takes.
    start = [
        torch.from_numpy(np.stack([np.atleast_2d(own[name].T) for own in starts])).to(tensor)
        for name, tensor in model.named_parameters()
    ]
    stacked = [tensor.clone(memory_format=torch.contiguous_format) for tensor in start]
    optimiser = Optimiser(stacked, training)
    active: list[Tensor] = []
    busy = (order[:, :, 0] != PADDING).sum(axis=1).tolist()
    for batch, clients in zip(load_batches(rows, row_weights, order, device), busy, strict=True):
        if not active or clients < len(active[0]):
            active = [tensor[:clients].requires_grad_() for tensor in stacked]
            start = [tensor[:clients] for tensor in start]
            optimiser.keep_first(clients)
        batch = batch.first(clients)
        logits = _forward(model, active, batch.inputs)
        optimiser.step(active, objective.loss(logits, batch, active, start))
    arrays = {
        name: (tensor.mT if original.ndim == 2 else tensor[:, 0])
        .detach()
        .contiguous()
        .cpu()
        .numpy()
        for (name, original), tensor in zip(model.named_parameters(), stacked, strict=True)
    }
    return [{name: array[client] for name, array in arrays.items()} for client in range(len(jobs))]


def _stacked_order(jobs: list[TrainingJob], batch_size: int) -> np.ndarray:
    """`[step, client, place]`: row numbers into the jobs' rows laid end to end."""
    orders = [
        batch_order(len(job.rows), epochs=job.epochs, batch_size=batch_size, seed=job.seed)
        for job in jobs
    ]
    stacked = np.full((len(orders[0]), len(jobs), orders[0].shape[1]), PADDING)
    offset = 0
    for client, (job, order) in enumerate(zip(jobs, orders, strict=True)):
        steps, places = order.shape
        stacked[:steps, client, :places] = np.where(order == PADDING, PADDING, order + offset)
        offset += len(job.rows)
    return stacked


def _forward(model: nn.Module, weights: list[Tensor], values: Tensor) -> Tensor:
    assert isinstance(model, nn.Sequential)
    remaining = iter(weights)
    for layer in model:
        if isinstance(layer, nn.Linear):
            matrix, bias = next(remaining), next(remaining)
            values = torch.baddbmm(bias, values, matrix)
        else:
            values = layer(values)
    return values
