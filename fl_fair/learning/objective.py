"""What a client minimises, and the optimiser. Both training paths use this one definition."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.adam import adam

from fl_fair.learning.batches import Batch
from fl_fair.learning.regularizers import Regularizer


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
