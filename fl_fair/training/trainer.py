"""Local training of one client: the loss, the optimiser, and the loop over its batches."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from fl_fair.core.errors import InputError
from fl_fair.core.names import listed
from fl_fair.data.encoding import Encoding
from fl_fair.settings.run import Training
from fl_fair.training.batches import Batch, TrainingJob, seeded_for
from fl_fair.training.models import forward, set_mode
from fl_fair.training.regularizers import Regularizer


class _WatchedBatch(Batch):
    """A batch that notes whether a method's loss has used its weights."""

    weights_were_read = False

    def __getattribute__(self, name: str) -> Any:
        if name == "weights":
            self.weights_were_read = True
        return super().__getattribute__(name)


@dataclass(frozen=True)
class Objective:
    """What a client minimises. `own_loss` is a method's, in the place of weighted cross-entropy."""

    regularizer: Regularizer | None = None
    # FedProx (Li et al. 2020): μ/2 · ‖w − w₀‖² keeps the weights near those the round began with.
    proximal_mu: float = 0.0
    own_loss: Callable[[Tensor, Batch], Tensor] | None = None

    def loss(
        self, logits: Tensor, batch: Batch, weights: Sequence[Tensor], start: Sequence[Tensor]
    ) -> Tensor:
        """The batch's loss. For stacked clients it is their sum, so each gets its own gradient."""
        if self.own_loss is None:
            loss = (batch.losses(logits) * batch.weights).sum(-1) / batch.present.sum(-1)
        else:
            watched = _WatchedBatch(**vars(batch))
            loss = self.own_loss(logits, watched)
            if not watched.weights_were_read and (batch.weights != 1).any():
                raise InputError(
                    "The method's loss does not read batch.weights, so reweighing, class weights "
                    "and row_weights would have no effect. Multiply each row's loss by its "
                    "weight, as in (batch.losses(logits) * batch.weights).mean()."
                )
        if self.regularizer is not None:
            loss = loss + self.regularizer.beta * self.regularizer.penalty(logits, batch)
        total = loss.sum()
        if self.proximal_mu:
            for now, before in zip(weights, start, strict=True):
                total = total + self.proximal_mu / 2 * (now - before).square().sum()
        return total


class Optimiser:
    """Adam, AdamW or SGD in torch's functional form, as the classes take seconds to import."""

    def __init__(self, weights: Sequence[Tensor], training: Training) -> None:
        self._training = training
        # The fused kernel walks through memory, so it needs every tensor laid out alike.
        self._fused = all(tensor.is_contiguous() for tensor in weights)
        self._means = [torch.zeros_like(tensor) for tensor in weights]
        self._squares = [torch.zeros_like(t) for t in weights if training.optimizer != "sgd"]
        self._steps = [tensor.new_zeros(()) for tensor in weights]

    def keep_first(self, clients: int) -> None:
        """Drop the state of the stacked clients that have run out of batches."""
        self._means = [tensor[:clients] for tensor in self._means]
        self._squares = [tensor[:clients] for tensor in self._squares]

    def step(self, weights: list[Tensor], loss: Tensor) -> None:
        self.apply(weights, torch.autograd.grad(loss, weights, materialize_grads=True))

    def apply(self, weights: list[Tensor], found: Sequence[Tensor]) -> None:
        """Take a step along gradients that were found in another way."""
        gradients = [gradient.to_dense().contiguous() for gradient in found]
        training = self._training
        options: dict[str, Any] = {
            "lr": training.learning_rate,
            "weight_decay": float(training.weight_decay),
            "maximize": False,
        }
        with torch.no_grad():
            if training.optimizer == "sgd":
                options |= {"momentum": training.momentum, "dampening": 0.0, "nesterov": False}
                sgd(weights, gradients, [*self._means], **options)
                return
            options |= {
                "amsgrad": False,
                "beta1": 0.9,
                "beta2": 0.999,
                "eps": training.adam_epsilon,
            }
            options["decoupled_weight_decay"] = training.optimizer == "adamw"
            moments = self._means, self._squares
            adam(weights, gradients, *moments, [], self._steps, fused=self._fused, **options)


def reweigh(cells: NDArray[np.int64]) -> NDArray[np.float64]:
    """Weights by `[group, label]`, from counts by `[group, label]`. An empty cell gets 1.

    A row of group z and label y weighs P(z)·P(y) / P(z, y), which makes the two independent
    (Kamiran and Calders 2012; federated by Abay et al. 2020).
    """
    independent = np.outer(cells.sum(axis=1), cells.sum(axis=0)) / max(cells.sum(), 1)
    return np.divide(independent, cells, out=np.ones(cells.shape), where=cells > 0)


def class_weights(
    setting: str | Mapping[Any, float] | None, cells: NDArray[np.int64], encoding: Encoding
) -> NDArray[np.float64]:
    """Each class's factor in the loss. `balanced` gives all classes of `cells` the same sum."""
    rows, weights = cells.sum(axis=0), np.ones(len(encoding.classes))
    if setting == "balanced":
        return np.divide(rows.sum() / len(rows), rows, out=weights, where=rows > 0)
    keys = [encoding.conventions.key(name, label=True) for name in encoding.classes]
    if isinstance(setting, Mapping):
        for name, weight in setting.items():
            if (key := encoding.conventions.key(str(name), label=True)) not in keys:
                known = listed(encoding.classes)
                raise InputError(
                    f"training.class_weights names {name!r}, but the classes are {known}."
                )
            weights[keys.index(key)] = weight
    return weights


def logit_shift(labels: NDArray[np.int64], shares: Sequence[float]) -> NDArray[np.float32]:
    """What a client adds to the logits while it trains, given all clients' `shares` of classes.

    It stands for the client's own mix of classes, which the shared weights so need not learn
    (logit adjustment, Menon et al. 2021). One made-up row keeps it finite for an absent class.
    """
    pooled = np.maximum(shares, 1e-9)
    own = (np.bincount(labels, minlength=len(pooled)) + pooled) / (len(labels) + 1)
    shift = np.log(own / pooled).astype(np.float32)
    return np.diff(shift) if len(pooled) == 2 else shift


def train(
    model: nn.Module,
    job: TrainingJob,
    objective: Objective,
    training: Training,
    device: torch.device,
) -> None:
    """Train `model` in place, with a fresh optimiser."""
    with seeded_for(job.rows.features, job.seed, device):
        descend(model, job.batches(training.batch_size, device), job.shift, objective, training)


def descend(
    model: nn.Module,
    batches: Iterable[Batch],
    shift: NDArray[np.float32] | None,
    objective: Objective,
    training: Training,
) -> None:
    """Take a step on each batch. The caller seeds whatever random numbers that draws."""
    set_mode(model, training=True)
    weights: list[Tensor] = [tensor for tensor in model.parameters() if tensor.requires_grad]
    start = [tensor.detach().clone() for tensor in weights if objective.proximal_mu]
    optimiser = Optimiser(weights, training)
    norms = [part for part in model.modules() if isinstance(part, _BatchNorm) and part.training]
    for batch in batches:
        for norm in norms:
            norm.train(len(batch.labels) > 1)  # a lone row has no variance but the running one
        logits = forward(model, batch.inputs)
        if shift is not None:
            logits = logits + torch.from_numpy(shift).to(logits)
        optimiser.step(weights, objective.loss(logits, batch, weights, start))
