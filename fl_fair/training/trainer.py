"""Local training of one client: the loss, the optimiser, and the loop over its batches."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim.adam import adam

from fl_fair.core.settings import Training
from fl_fair.training.batches import PADDING, Batch, TrainingJob, batch_order, load_batches
from fl_fair.training.devices import torch_seed
from fl_fair.training.regularizers import Regularizer


@dataclass(frozen=True)
class Objective:
    regularizer: Regularizer | None = None
    # FedProx (Li et al. 2020): μ/2 · ‖w − w₀‖² keeps the weights near those the round began with.
    proximal_mu: float = 0.0

    def loss(
        self, logits: Tensor, batch: Batch, weights: Sequence[Tensor], start: Sequence[Tensor]
    ) -> Tensor:
        """The batch's loss. For stacked clients it is their sum, so each gets its own gradient."""
        losses = cross_entropy(logits, batch.labels)
        loss = (losses * batch.weights).sum(-1) / batch.present.sum(-1)
        if self.regularizer is not None:
            loss = loss + self.regularizer.beta * self.regularizer.penalty(logits, batch)
        total = loss.sum()
        if self.proximal_mu:
            for now, before in zip(weights, start, strict=True):
                total = total + self.proximal_mu / 2 * (now - before).square().sum()
        return total


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Each row's loss."""
    if logits.shape[-1] == 1:
        targets = labels.to(logits.dtype)
        return functional.binary_cross_entropy_with_logits(
            logits.squeeze(-1), targets, reduction="none"
        )
    return -logits.log_softmax(-1).gather(-1, labels.unsqueeze(-1)).squeeze(-1)


class Adam:
    """`torch.optim.Adam` through its functional form, as the class takes seconds to import."""

    def __init__(self, weights: Sequence[Tensor], learning_rate: float) -> None:
        self._learning_rate = learning_rate
        # The fused kernel walks through memory, so it needs every tensor laid out alike.
        self._fused = all(tensor.is_contiguous() for tensor in weights)
        self._means = [torch.zeros_like(tensor) for tensor in weights]
        self._squares = [torch.zeros_like(tensor) for tensor in weights]
        self._steps = [tensor.new_zeros(()) for tensor in weights]

    def keep_first(self, clients: int) -> None:
        """Drop the state of the stacked clients that have run out of batches."""
        self._means = [tensor[:clients] for tensor in self._means]
        self._squares = [tensor[:clients] for tensor in self._squares]

    def step(self, weights: list[Tensor], loss: Tensor) -> None:
        gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
        with torch.no_grad():
            adam(
                weights,
                [gradient.contiguous() for gradient in gradients],
                self._means,
                self._squares,
                [],
                self._steps,
                fused=self._fused,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=self._learning_rate,
                weight_decay=0.0,
                eps=1e-8,
                maximize=False,
            )


def reweigh(cells: NDArray[np.int64]) -> NDArray[np.float64]:
    """Weights by `[group, label]`, from counts by `[group, label]`. An empty cell gets 1.

    A row of group z and label y weighs P(z)·P(y) / P(z, y), which makes the two independent
    (Kamiran and Calders 2012; federated by Abay et al. 2020).
    """
    independent = np.outer(cells.sum(axis=1), cells.sum(axis=0)) / max(cells.sum(), 1)
    return np.divide(independent, cells, out=np.ones(cells.shape), where=cells > 0)


def train(
    model: nn.Module,
    job: TrainingJob,
    objective: Objective,
    training: Training,
    device: torch.device,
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
