"""Local training, one client at a time."""

import torch
from torch import nn

from fl_fair.learning.batches import PADDING, batch_order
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
    # Seeded for models that draw random numbers themselves, as dropout does.
    with torch.random.fork_rng(devices=[] if device.type == "cpu" else None):
        torch.manual_seed(job.seed)
        for batch, size in zip(batches, sizes, strict=True):
            rows = batch.first(size)
            optimiser.step(weights, objective.loss(model(rows.features), rows, weights, start))
