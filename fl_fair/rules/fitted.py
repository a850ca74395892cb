"""The facts of a rule's fit, from which `report/words/rule.py` writes its notes."""

from dataclasses import dataclass
from typing import Literal

from fl_fair.analysis.fitting.changes import Changes
from fl_fair.analysis.fitting.search import Found
from fl_fair.core.budget import Budget
from fl_fair.core.goal import Goal
from fl_fair.counts.noise import CellNoise
from fl_fair.counts.table import Counts

Caller = Literal["command", "python", "run"]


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
