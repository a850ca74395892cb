"""Regularisers: one module each, whose `build` returns a `Penalty` to add to a batch's loss."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from torch import Tensor

from fl_fair.errors import InputError
from fl_fair.learning.batches import Batch
from fl_fair.settings.checks import check_number
from fl_fair.settings.component import Component

Penalty = Callable[[Tensor, Batch], Tensor]


@dataclass(frozen=True)
class Regularizer:
    penalty: Penalty
    beta: float
    # Whether the penalty takes a leading axis of clients, and padding.
    stackable: bool


def build_regularizer(regularizer: Component, *, groups: int, classes: int) -> Regularizer | None:
    options = dict(regularizer.options)
    beta = options.pop("beta", None)
    check_number("regularizer.beta", beta)
    built = replace(regularizer, options=options).build(__name__, groups=groups, classes=classes)
    if regularizer.target is None:
        return None if built is None or beta == 0 else Regularizer(built, beta, stackable=True)
    if not callable(built):
        raise InputError(
            "regularizer._target_ must give a loss to call as loss(x, logits, z, y); "
            f"got {type(built)}."
        )
    return Regularizer(_from_fairtorch_signature(built, groups * classes), beta, stackable=False)


def _from_fairtorch_signature(loss: Callable[..., Tensor], cells: int) -> Penalty:
    def penalty(logits: Tensor, batch: Batch) -> Tensor:
        groups, labels = batch.groups.to(logits.dtype), batch.labels.to(logits.dtype)
        value = loss(batch.features, logits.squeeze(-1), groups, labels)
        # FairTorch's losses are NaN on a batch that lacks a group, or a label within a group.
        # A NaN with any other cause must still surface.
        if value.isnan() and len((batch.groups * cells + batch.labels).unique()) < cells:
            return logits.new_zeros(())
        return value

    return penalty
