"""Picks the round to keep, and says when to stop. It sees validation rows only."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fl_fair.analysis.auditing.budget_checks import check_budget, excess_over, limited_sides
from fl_fair.analysis.measures import balanced_accuracy
from fl_fair.core.budget import Budget
from fl_fair.counts.table import Counts
from fl_fair.settings.run import Training


@dataclass
class Selection:
    """The best round so far, with its score. A tie goes to the earlier round."""

    training: Training
    best_round: int = 0
    best_score: float = -np.inf

    def offer(self, number: int, validation: Counts, budget: Budget) -> bool:
        """Judge a round by its validation counts, and say whether it is the best so far."""
        found = _score_of(validation, self.training.select_by, budget)
        if better := found > self.best_score:
            self.best_round, self.best_score = number, found
        return better

    def is_exhausted(self, done: int) -> bool:
        """Whether the last `training.patience` rounds brought nothing better."""
        patience = self.training.patience
        return patience is not None and self.best_round > 0 and done - self.best_round >= patience

    def state(self) -> dict[str, Any]:
        return {"best_round": self.best_round, "best_score": self.best_score}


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
