"""What is known about one round: its counts, their figures, and who answered."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from fl_fair.analysis.audit import audit_within
from fl_fair.analysis.bound import bound_within, problem_of
from fl_fair.analysis.measures import measure
from fl_fair.analysis.noise.significance import p_values
from fl_fair.analysis.solving.solve import excess_load
from fl_fair.core.budget import Budget, Family
from fl_fair.core.counts import Counts
from fl_fair.core.errors import FlFairWarning, SolverError
from fl_fair.core.names import Name, as_name, display
from fl_fair.core.notions import NotionName
from fl_fair.core.score_counts import ScoreCounts


@dataclass(frozen=True, kw_only=True)
class Attendance:
    """The clients that a round had to do without."""

    missing: tuple[Name, ...] = ()  # from the counts
    missing_in_training: tuple[Name, ...] = ()
    # The share of all clients' evaluation rows that the counts hold; None if that is not known.
    coverage: float | None = 1.0

    @property
    def partial(self) -> bool:
        return bool(self.missing or self.missing_in_training)


@dataclass(frozen=True, kw_only=True)
class Round:
    number: int
    counts: Counts
    figures: Mapping[str, Any]
    attendance: Attendance

    def to_dict(self) -> dict[str, Any]:
        """The round's row in `rounds.csv`."""
        return {
            "round": self.number,
            **self.figures,
            "partial": self.attendance.partial,
            "coverage": self.attendance.coverage,
            "clients_answered": list(self.counts.clients),
            "clients_missing": list(self.attendance.missing),
            "clients_missing_in_training": list(self.attendance.missing_in_training),
        }


@dataclass(frozen=True, kw_only=True)
class RoundAnalysis:
    """How a run analyses each round's counts."""

    notion: NotionName
    budget: Budget
    family: Family
    seed: int
    # Every round has about the same size, so one warning does for all.
    _warned_of_size: list[str] = field(default_factory=list, init=False, repr=False, compare=False)

    def figures(self, counts: Counts) -> dict[str, Any]:
        """The measures, their noise and the three bounds, which are in-sample."""
        measures = measure(counts, notion=self.notion)
        budget = self.budget_for(counts)
        own = Budget(
            global_budget=measures.global_disparity,
            local_budget=measures.local_disparity,
            global_notion=self.notion,
            local_notion=self.notion,
            group_blind=budget.group_blind,
        )
        # A group-blind rule is no ceiling, since a blind model can still use proxies.
        ceiling = budget if self.family == "derived" else replace(budget, group_blind=False)
        return {
            **measures.to_dict(),
            **p_values(counts, notion=self.notion, seed=self.seed),
            "ceiling_accuracy": self._best_accuracy(counts, ceiling, self.family),
            "derived_accuracy": self._best_accuracy(counts, budget, "derived"),
            "derived_accuracy_at_own_disparity": self._best_accuracy(counts, own, "derived"),
        }

    def conclude(self, counts: Counts, scores: ScoreCounts | None = None) -> dict[str, Any]:
        """The audit of the last round, for the summary. `scores` are its rows by score bin."""
        budget = self.budget_for(counts)
        audit = audit_within(counts, budget, notion=self.notion, seed=self.seed, scores=scores)
        return audit.to_dict()

    def budget_for(self, counts: Counts) -> Budget:
        """The budget without the limits of clients that did not answer."""
        limits = self.budget.local_budget
        if not isinstance(limits, Mapping):
            return self.budget
        present = {display(client) for client in counts.clients}
        kept = {key: limit for key, limit in limits.items() if display(as_name(key)) in present}
        return replace(self.budget, local_budget=kept)

    def _best_accuracy(self, counts: Counts, budget: Budget, family: Family) -> float | None:
        if not counts.has_labels:
            return None
        if excess := excess_load(problem_of(counts, family), budget):
            if not self._warned_of_size:
                self._warned_of_size.append(excess)
                message = f"Bounds on accuracy are left empty in rounds of this size. {excess}"
                warnings.warn(message, FlFairWarning, 2)
            return None
        try:
            return bound_within(counts, budget, family).accuracy
        except SolverError as error:
            warnings.warn(f"This round's {family} bound is left empty. {error}", FlFairWarning, 2)
            return None
