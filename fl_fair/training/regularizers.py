"""Regularisers: penalties on unfair scores, which are added to a batch's loss.

A `_target_` gives a loss that is called as FairTorch's are, with one logit a row for two classes,
and the codes of groups and labels as floats. Its own parameters are not trained, and simulated
clients share one copy. FairTorch itself needs `pip install --no-deps`, since it pins an old torch.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fl_fair.core.errors import InputError
from fl_fair.core.validation import NonNegative, validate
from fl_fair.settings.component import BuiltIn, Component
from fl_fair.training.batches import Batch, probabilities

Penalty = Callable[[Tensor, Batch], Tensor]


@dataclass(frozen=True)
class Regularizer:
    penalty: Penalty
    beta: float
    # Whether the penalty takes a leading axis of clients, and padding.
    stackable: bool


def build_regularizer(
    regularizer: Component, *, groups: int, classes: int, device: torch.device | str = "cpu"
) -> Regularizer | None:
    options = dict(regularizer.options)
    beta = options.pop("beta", None)
    validate("regularizer.beta", beta, NonNegative)
    built = replace(regularizer, options=options).build(_BUILT_IN, groups=groups, classes=classes)
    if regularizer.target is None:
        return None if built is None or beta == 0 else Regularizer(built, beta, stackable=True)
    if not callable(built):
        raise InputError(
            "regularizer._target_ must give a loss to call as loss(x, logits, z, y); "
            f"got {type(built)}."
        )
    if isinstance(built, torch.nn.Module):
        built.to(device)
    return Regularizer(_from_fairtorch_signature(built, groups, classes), beta, stackable=False)


def _from_fairtorch_signature(loss: Callable[..., Tensor], groups: int, classes: int) -> Penalty:
    def penalty(logits: Tensor, batch: Batch) -> Tensor:
        grouped = batch.groups < groups
        if not grouped.any():
            return logits.new_zeros(())
        batch, logits = batch.take(grouped), logits[grouped]
        value = loss(batch.inputs, logits.squeeze(-1), batch.groups.float(), batch.labels.float())
        # FairTorch's losses are NaN on a batch that lacks a group, or a label within a group.
        # A NaN with any other cause must still surface.
        cells = (batch.groups * classes + batch.labels).unique()
        if value.isnan() and len(cells) < groups * classes:
            return logits.new_zeros(())
        return value

    return penalty


# FairTorch's `alpha` in the paper. With it, β means the same here as there.
SCALE = 100.0


def squared_distances(logits: Tensor, groups: Tensor, among: Tensor, *, count: int) -> Tensor:
    """(mean score of z − mean score)² for each of `count` groups, over the rows marked in `among`.

    A group with no such rows gets 0. With more than two classes, their distances are added.
    """
    numbers = torch.arange(count, device=groups.device).unsqueeze(-1)
    members = (groups.unsqueeze(-2) == numbers) * among.unsqueeze(-2)  # [group, row]
    sizes = members.sum(-1, keepdim=True)
    everybody = among / among.sum(-1, keepdim=True).clamp(min=1)
    contrast = members / sizes.clamp(min=1) - (sizes > 0) * everybody.unsqueeze(-2)
    return (contrast @ probabilities(logits)).square().sum(-1)


def _grouped(batch: Batch, groups: int) -> Tensor:
    """1 for a row that has a group, and 0 for any other and for padding."""
    return batch.present * (batch.groups < groups)


def none() -> None:
    """No regulariser. It accepts `beta` all the same, so that one sweep covers every choice."""
    return


def statistical_parity(groups: int) -> Penalty:
    """100 · Σ_z (mean score of z − mean score)², over the groups in the batch."""

    def penalty(logits: Tensor, batch: Batch) -> Tensor:
        among = _grouped(batch, groups)
        return SCALE * squared_distances(logits, batch.groups, among, count=groups).sum(-1)

    return penalty


def equalized_odds(groups: int, classes: int) -> Penalty:
    """The statistical-parity penalty among the rows of each label, added over the labels."""

    def penalty(logits: Tensor, batch: Batch) -> Tensor:
        slices = (_grouped(batch, groups) * (batch.labels == label) for label in range(classes))
        distances = [squared_distances(logits, batch.groups, rows, count=groups) for rows in slices]
        return SCALE * sum(distances[1:], distances[0]).sum(-1)

    return penalty


def fairtorch(groups: int) -> Penalty:
    """The value of FairTorch's `DemographicParityLoss(alpha=100)`, which the paper trains with.

    It is 100 · groups · (mean score of the first group − mean score)². FairTorch looks at the first
    group alone, however many there are, so prefer `statistical_parity` for more than two.
    """

    def penalty(logits: Tensor, batch: Batch) -> Tensor:
        first = squared_distances(logits, batch.groups, _grouped(batch, groups), count=1).squeeze(
            -1
        )
        return SCALE * groups * first

    return penalty


_BUILT_IN: BuiltIn = {
    each.__name__: each for each in (none, statistical_parity, equalized_odds, fairtorch)
}
