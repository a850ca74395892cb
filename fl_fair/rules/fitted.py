"""The facts of a rule's fit, from which `report/words/rule.py` writes its notes."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from fl_fair.analysis.fitting.changes import Changes
from fl_fair.analysis.fitting.search import Found
from fl_fair.core.arrays import ratio
from fl_fair.core.budget import Budget
from fl_fair.core.goal import Goal
from fl_fair.counts.noise import CellNoise
from fl_fair.counts.table import Counts

Caller = Literal["command", "python", "run"]

_STANDARD_ERRORS = 4


@dataclass(frozen=True, kw_only=True)
class Fitted:
    """The rule that was `found` on these `counts`, which are net of any `noise`.

    Attributes:
        changes: What it changes, if the model's own decisions are known.
        doubt: Why its margin is no guarantee, if there is a reason.
        scores_use_group: Whether the model has the group among its inputs, if that is known.
    """

    counts: Counts
    noise: CellNoise | None
    budget: Budget
    goal: Goal
    found: Found
    changes: Changes | None
    caller: Caller
    doubt: str | None
    scores_use_group: bool | None

    @property
    def confidence(self) -> float | None:
        """That of its guarantee, if it has one."""
        return None if self.doubt else self.found.margin.confidence


def scores_run_backwards(counts: Counts) -> bool:
    """Whether the scores clearly fall with the favourable label."""
    if not counts.ordered:
        return False
    # Cochran and Armitage's test for trend, summed over the pairs of a group and a client.
    cells = counts.known.array
    rows, positives = cells.sum(axis=2), cells[:, :, counts.positive]
    shares = ratio(rows, rows.sum(axis=-1, keepdims=True), undefined=0.0)
    centred = np.arange(counts.signals) - (shares @ np.arange(counts.signals))[..., None]
    rate = ratio(positives.sum(axis=-1), rows.sum(axis=-1), undefined=0.0)[..., None]
    variance = (rate * (1 - rate) * rows * centred**2).sum()
    return bool((positives * centred).sum() < -_STANDARD_ERRORS * np.sqrt(variance) - 1e-6)
