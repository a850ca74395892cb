"""Local training, one client at a time."""

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from fl_fair.learning.batches import PADDING, batch_order
from fl_fair.learning.devices import torch_seed
from fl_fair.learning.job import Job, load_batches
from fl_fair.learning.objective import Adam, Objective
from fl_fair.settings.training import Training


def train(
    model: nn.Module, job: Job, objective: Objective, training: Training, device: torch.device
) -> None:
    """Train `model` in place, with a fresh optimiser."""
    order = batch_order(
        len(job.rows), epochs=job.epochs, batch_size=training.batch_size, seed=job.seed
    )
    weights: list[torch.Tensor] = [
        tensor for tensor in model.train().parameters() if tensor.requires_grad
    ]
    start = [tensor.detach().clone() for tensor in weights]
    optimiser = Adam(weights, training.learning_rate)
    sizes = (order != PADDING).sum(axis=1).tolist()
    batches = load_batches(job.rows, job.row_weights, order, device)
    norms = [part for part in model.modules() if isinstance(part, _BatchNorm) and part.training]
    with torch_seed(job.seed, device):
        for batch, size in zip(batches, sizes, strict=True):
            for norm in norms:
                norm.train(size > 1)  # a lone row has no variance, so it takes the running one
            rows = batch.first(size)
            optimiser.step(weights, objective.loss(model(rows.features), rows, weights, start))
