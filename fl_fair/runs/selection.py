"""Picks the round to keep, and says when to stop. It sees validation rows only."""

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fl_fair.analysis.auditing.budget_checks import check_budget, excess_over, limited_sides
from fl_fair.analysis.information import conditional_information
from fl_fair.analysis.measures import balanced_accuracy
from fl_fair.core.budget import Budget
from fl_fair.counts.table import Counts
from fl_fair.settings.run import Training

# A loss has fallen if it is lower by this share, and by this much.
_LEAST_FALL, _LEAST_NATS = 0.001, 0.0001
# Labels are skewed if a row's client tells this share of all that there is to know of its label.
_SKEWED = 0.05


@dataclass
class Selection:
    """The best round so far, with its score. A tie goes to the earlier round.

    Attributes:
        last_fall: The latest round in which the loss fell by enough to go on, with that loss.
        losses: The validation loss of each round that lacked no client.
    """

    training: Training
    best_round: int = 0
    best_score: float = -np.inf
    last_fall: tuple[int, float] = (0, np.inf)
    losses: list[float] = field(default_factory=list)

    def offer(self, number: int, validation: Counts, budget: Budget) -> bool:
        """Judge a round by its validation counts, and say whether it is the best so far."""
        return self._is_best(number, _score_of(validation, self.training.select_by, budget))

    def offer_loss(self, number: int, loss: float) -> bool:
        """The same by its validation loss."""
        if self.last_fall[1] - loss > max(_LEAST_FALL * loss, _LEAST_NATS):
            self.last_fall = number, loss
        return self._is_best(number, -loss)

    def is_exhausted(self, done: int) -> bool:
        """Whether the last `training.patience` rounds brought nothing better."""
        patience = self.training.patience
        since = self.last_fall[0] if self.training.select_by == "loss" else self.best_round
        return patience is not None and since > 0 and done - since >= patience

    def wait_again(self, done: int) -> None:
        """Start the patience anew, for another way of training."""
        self.last_fall = done, self.last_fall[1]

    def state(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)[1:]}

    def _is_best(self, number: int, found: float) -> bool:
        if better := found > self.best_score:
            self.best_round, self.best_score = number, found
        return better


def are_skewed(labels: NDArray[np.int64]) -> bool:
    """Whether clients differ in their classes far beyond chance, by rows of `[client, class]`."""
    # What the class tells of itself is all that there is to know of it.
    entropy = conditional_information(np.diag(labels.sum(axis=0)))
    by_chance = (labels.shape[0] - 1) * (labels.shape[1] - 1) / (2 * labels.sum() * np.log(2))
    return bool(conditional_information(labels) - by_chance > _SKEWED * entropy)


def score(accuracy: float, excess: float) -> float:
    """Models within their budgets go by accuracy, and the rest below them by their excess."""
    return -excess if excess else accuracy


def _score_of(counts: Counts, criterion: str, budget: Budget) -> float:
    if criterion == "balanced_accuracy":
        return balanced_accuracy(counts) or 0.0
    excess = 0.0
    if criterion == "budget":
        for side in limited_sides(budget, counts):
            check = check_budget(counts, budget, side)
            if check.measured is not None:
                excess += max(excess_over(check.limit, check.measured, check.unit), 0.0)
    return score(counts.accuracy or 0.0, excess)
