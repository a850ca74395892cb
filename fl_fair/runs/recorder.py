"""Turns each round's counts into figures and stores them, for the server and for the monitor."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from fl_fair.analysis.audit import Audit, audit_within
from fl_fair.analysis.auditing.absent import Absent
from fl_fair.analysis.bound import has_bounds, merge_alike, problem_of
from fl_fair.analysis.measures import measure
from fl_fair.analysis.noise.significance import p_values
from fl_fair.analysis.solving.problem import Problem
from fl_fair.analysis.solving.solve import excess_load, solve_each
from fl_fair.core.budget import Budget, Family, budget_among
from fl_fair.core.errors import SolverError, warn
from fl_fair.core.goal import Goal
from fl_fair.core.names import Name, as_name
from fl_fair.core.notions import NotionName
from fl_fair.counts.table import Counts
from fl_fair.runs.checkpoint import Checkpoint
from fl_fair.runs.directory import RunDirectory
from fl_fair.runs.round import Attendance, Round

_VALIDATION_COLUMNS = ("accuracy", "balanced_accuracy", "global_disparity", "local_disparity")


@dataclass(frozen=True, kw_only=True)
class RoundAnalysis:
    """How a run analyses each round's counts."""

    notion: NotionName
    budget: Budget
    family: Family
    seed: int
    # Every round has about the same size, so one warning does for all.
    _warned_of_size: list[str] = field(default_factory=list, init=False, repr=False, compare=False)
    # By family, the last question and its answer. The ceiling's is the same in most rounds.
    _solved: dict[Family, tuple[object, list[float | None]]] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def figures(self, counts: Counts) -> dict[str, Any]:
        """The measures, their noise and the three bounds, which need exact counts."""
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
        (best,) = self._best_accuracies(counts, self.family, ceiling)
        derived, at_own_disparity = self._best_accuracies(counts, "derived", budget, own)
        return {
            **measures.to_dict(),
            **p_values(counts, notion=self.notion, seed=self.seed),
            "ceiling_accuracy": best,
            "derived_accuracy": derived,
            "derived_accuracy_at_own_disparity": at_own_disparity,
        }

    def measures(self, counts: Counts) -> dict[str, Any]:
        """The figures that need no random draws and no solver."""
        return measure(counts, notion=self.notion).to_dict()

    def audit(
        self,
        counts: Counts,
        scores: Counts | None = None,
        *,
        missing: Iterable[Name] = (),
        dropped: int = 0,
        dealt: bool = False,
        goal: Goal | None = None,
    ) -> Audit:
        """The counts lack `missing` clients and `dropped` rows. With a `goal`, it prices a fix.

        Rows that were `dealt` to the clients cannot prove a local budget.
        """
        audit = audit_within(
            counts,
            self.budget_for(counts),
            notion=self.notion,
            seed=self.seed,
            goal=goal,
            scores=scores,
            absent=Absent(
                clients=tuple(map(as_name, missing)), rows={(None, None): (0, 0, dropped)}
            ),
            site="client",
        )
        if dealt and "local" in audit.checks:
            audit.checks["local"] = replace(audit.checks["local"], proven=False, rows_needed=None)
        return replace(audit, dealt=dealt)

    def budget_for(self, counts: Counts) -> Budget:
        """The budget without the limits of clients that did not answer."""
        return budget_among(self.budget, counts.clients)

    def _best_accuracies(
        self, counts: Counts, family: Family, *budgets: Budget
    ) -> list[float | None]:
        """The budgets are solved together, which takes little longer than one of them alone."""
        empty: list[float | None] = [None] * len(budgets)
        if not has_bounds(counts):
            return empty
        problem = problem_of(counts, family)
        excess = next(filter(None, (excess_load(problem, budget) for budget in budgets)), None)
        try:
            if not excess:
                return self._solve(family, problem, budgets)
        except SolverError as error:
            if len(budgets) == 1:
                warn(f"This round's {family} bound is left empty. {error}")
        if len(budgets) > 1:  # One budget's trouble must not cost the other its bound.
            return [self._best_accuracies(counts, family, budget)[0] for budget in budgets]
        if excess and not self._warned_of_size:
            self._warned_of_size.append(excess)
            warn(f"Bounds on accuracy are left empty in rounds of this size. {excess}")
        return empty

    def _solve(
        self, family: Family, problem: Problem, budgets: tuple[Budget, ...]
    ) -> list[float | None]:
        """Only the very same question is looked up, so a resumed run gets the same answers."""
        tables = (table.tobytes() for table in (problem.mass, problem.model) if table is not None)
        question = (budgets, problem.clients, problem.positive, problem.mass.shape, *tables)
        if family not in self._solved or self._solved[family][0] != question:
            if not any(isinstance(budget.local_budget, Mapping) for budget in budgets):
                problem = merge_alike(problem)
            found = solve_each(problem, budgets)
            self._solved[family] = question, [best.accuracy for best in found]
        return self._solved[family][1]


def summary_entry(audit: Audit) -> dict[str, Any]:
    """The audit of a delivered model, as a run's summary holds it."""
    plain = audit.to_dict()
    del plain["clients_missing"]  # The summary has them from the round's attendance.
    return plain


def dropped_from_evaluation(dropped_rows: int, config: Mapping[str, Any]) -> int:
    """About how many of the rows that a run dropped would have been among those it is judged on."""
    return math.ceil(dropped_rows * config.get("split", {}).get(config.get("evaluate_on"), 1))


@dataclass
class Recorder:
    """Analyses each round, and writes it to `directory` if there is one."""

    analysis: RoundAnalysis
    directory: RunDirectory | None = None

    def record(
        self,
        number: int,
        counts: Counts,
        attendance: Attendance,
        checkpoint: Checkpoint | None = None,
        *,
        validation: Counts | None = None,
        validation_loss: float | None = None,
        remarks: Mapping[str, Any] | None = None,
    ) -> Round:
        """`validation` gives the round further columns, and `remarks` the summary further keys."""
        figures = self.analysis.figures(counts)
        if validation is not None:
            measures = self.analysis.measures(validation)
            figures |= {f"validation_{key}": measures[key] for key in _VALIDATION_COLUMNS}
        if validation_loss is not None:
            figures["validation_loss"] = validation_loss
        result = Round(number=number, counts=counts, figures=figures, attendance=attendance)
        if self.directory is not None:
            self.directory.add_round(result, checkpoint, remarks)
        return result
