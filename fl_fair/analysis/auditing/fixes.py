"""What the best rule on top of the model would leave and cost, for each budget and for both."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from fl_fair.analysis import information
from fl_fair.analysis.auditing.budget_checks import limited_sides
from fl_fair.analysis.bound import score_problem
from fl_fair.analysis.fitting.changes import Changes, changes_of
from fl_fair.analysis.fitting.margin import deal
from fl_fair.analysis.fitting.objective import has_labels, present_rule, problem_for, usable_rows
from fl_fair.analysis.fitting.search import Flaw, Found, find_rule
from fl_fair.analysis.solving import repair
from fl_fair.analysis.solving.solve import excess_load, solve_tables
from fl_fair.core.arrays import Floats, defined
from fl_fair.core.budget import Budget
from fl_fair.core.errors import InputError, SolverError, warn
from fl_fair.core.goal import Goal
from fl_fair.core.progress import working
from fl_fair.counts.table import Counts

# Repeats steady a small table. A table of many cells is slow to solve, and steady by itself.
_MOST_SPLITS, _CELLS_IN_ALL = 5, 800
# Beyond this many cells by score bin, a price would take longer than the rest of the audit.
MOST_SCORE_CELLS = 50_000

Target = Literal["global", "local", "both"]


@dataclass(frozen=True, kw_only=True)
class Fix:
    """The rule that `fl-fair fix` would fit for the `target` budget, before it is made plain.

    It has the margin for new people, and by default keeps the share of favourable decisions.

    Attributes:
        accuracy: Cross-fitted: each half of the rows is scored by a rule fitted on the other.
            It is at most `in_sample_accuracy`, and `None` unless the labels speak for all rows.
        cost: How far that is below the audit's `unconstrained_accuracy`.
        in_sample_accuracy: Fitted and scored on the same rows, so small clients flatter it.
        global_disparity, local_disparity, global_gap, worst_client_gap: What is left, in sample,
            each under its budget's notion.
        global_ratio, worst_client_ratio: Likewise.
        meets_all_budgets: Whether that is within the other budget too.
        from_scores: Whether the rule looks at scores. If it sees only the predictions, its cost
            is an upper limit, and a rule on the scores usually costs far less.
        volume: The share of favourable decisions that it keeps, if it keeps one.
        changes: How many people's decisions it changes, or `None` if only weights are known.
        confidence: The confidence that its margin reaches, or `None` for under 50% or no margin.
        flaw: Whether it is nearly a `constant` or mostly a `lottery`, and so not recommended.
        failure: Why figures are missing, if the table is too large or a solver failed.
    """

    target: Target
    accuracy: float | None = None
    cost: float | None = None
    in_sample_accuracy: float | None = None
    global_disparity: float | None = None
    local_disparity: float | None = None
    global_gap: float | None = None
    worst_client_gap: float | None = None
    global_ratio: float | None = None
    worst_client_ratio: float | None = None
    meets_all_budgets: bool | None = None
    from_scores: bool = False
    volume: float | None = None
    changes: Changes | None = None
    confidence: float | None = None
    flaw: Flaw | None = None
    failure: str | None = None


def find_fixes(
    counts: Counts,
    budget: Budget,
    goal: Goal,
    rng: np.random.Generator,
    scores: Counts | None = None,
) -> tuple[float | None, tuple[Fix, ...]]:
    """The cross-fitted accuracy with no budget, and a fix for each limited side and for both.

    `scores` are the same rows by score bin. The fixes use them unless they are too many to solve.
    Without labels, only scores can say whose decision should change.
    """
    sides = limited_sides(budget, counts)
    if not sides or not (counts.has_labels or counts.labelled or scores):
        return None, ()
    targets: list[Target] = [*sides, "both"] if len(sides) > 1 else [*sides]
    try:
        pricing = _Pricing(counts, budget, scores, goal, rng)
        found: dict[Target, Fix] = {}
        with working("pricing fixes", len(targets)) as work:
            for target in reversed(targets):
                found[target] = pricing.fix(target, found.get("both"))
                work.done += 1
    except InputError as refusal:
        return None, tuple(Fix(target=target, failure=str(refusal)) for target in targets)
    fixes = [found[target] for target in targets]
    if (free := pricing.free_accuracy()) is None:
        return None, tuple(fixes)
    # Leaving the model alone is a rule too, and beats one overfitted to small clients.
    own = counts.accuracy if pricing.goal.keeps_model or pricing.goal.is_plain_accuracy else None
    free = max(free, own or 0.0, *(fix.accuracy or 0.0 for fix in fixes))
    return free, tuple(
        fix if fix.accuracy is None else replace(fix, cost=free - fix.accuracy) for fix in fixes
    )


class _Pricing:
    """The table that the rules are fitted on, and its rows dealt into halves to judge them."""

    def __init__(
        self,
        counts: Counts,
        budget: Budget,
        scores: Counts | None,
        goal: Goal,
        rng: np.random.Generator,
    ) -> None:
        table = counts.with_unit_weights()
        if excess := excess_load(score_problem(table), budget):
            _warn("the fixes", excess)
            raise InputError(excess)
        small = scores is not None and scores.array.size <= MOST_SCORE_CELLS
        if scores is not None and small and not excess_load(score_problem(scores), budget):
            table = scores
        self.budget, self.has_rows = budget, counts.rows is not None
        margin = self.has_rows and goal.confidence is not None
        self.goal = replace(goal, confidence="auto" if margin else None, deterministic=False)
        self.table = usable_rows(table, budget, goal)
        self.present = present_rule(self.table, counts)
        self.volume: float | None = None
        self.halves: list[list[Counts]] = []
        if self.has_rows and has_labels(self.table):
            splits = np.clip(_CELLS_IN_ALL // table.array.size, 1, _MOST_SPLITS)
            self.halves = [pair for _ in range(splits) if (pair := deal(self.table.known, rng))]

    def fix(self, target: Target, both: Fix | None) -> Fix:
        budget = self.budget
        if both is not None and len(self.table.clients) == 1 and _one_limit(budget):
            return replace(both, target=target)
        own = {
            "global": replace(budget, local_budget=None),
            "local": replace(budget, global_budget=None),
            "both": budget,
        }[target]
        fix = Fix(target=target, from_scores=self.table.bins is not None)
        try:
            found = find_rule(self.table, own, self.goal, self.present)
            self.volume = found.problem.volume
            fix = self._in_sample(fix, found)
            if not self.halves or fix.in_sample_accuracy is None:
                return fix
            if found.unchanged:
                return replace(fix, accuracy=fix.in_sample_accuracy)
            # A half that is lucky leaves the other unlucky, so few rows can put the estimate below
            # rules that are known to meet the budget, or above the best that does.
            plain = repair.constant_rule(found.problem)
            accuracy = max(self._accuracy(plain), (both and both.accuracy) or 0.0)
            if both is None or both.accuracy is None or not fix.meets_all_budgets:
                accuracy = max(accuracy, self._cross_fitted(found.margin.budget))
            return replace(fix, accuracy=min(accuracy, fix.in_sample_accuracy))
        except SolverError as error:
            _warn(f"figures of the fix {target!r}", error)
            return replace(fix, failure=str(error))

    def free_accuracy(self) -> float | None:
        try:
            if self.halves:
                return self._cross_fitted(Budget(group_blind=self.budget.group_blind))
        except SolverError as error:
            _warn("the accuracy with no budget", error)
        return None

    def _cross_fitted(self, budget: Budget) -> float:
        """The accuracy when each half is decided by the best rule for the other."""
        fitted = [half for pair in self.halves for half in pair]
        scored = [half for pair in self.halves for half in reversed(pair)]
        problems = [problem_for(half, self.goal, self.volume) for half in fitted]
        right = sum(
            np.einsum("zsyw,zswy->", half.array, best.rule)
            for half, best in zip(scored, solve_tables(problems, budget), strict=True)
        )
        return float(right / sum(half.array.sum() for half in scored))

    def _accuracy(self, chances: Floats) -> float:
        cells = self.table.known.array
        return float(np.einsum("zsyw,zswy->", cells, chances) / cells.sum())

    def _in_sample(self, fix: Fix, found: Found) -> Fix:
        table, budget, problem = self.table, self.budget, found.problem
        joint = problem.joint(found.chances)
        pooled = (joint, budget.global_notion, table.positive)
        local = (joint, budget.local_notion, table.positive)
        changes = None
        if self.has_rows and self.present is not None:
            changes = changes_of(table, self.present, found.chances)
        return replace(
            fix,
            in_sample_accuracy=self._accuracy(found.chances) if found.has_labels else None,
            global_disparity=defined(information.global_disparity(*pooled)),
            local_disparity=defined(information.local_disparity(*local)),
            global_gap=defined(information.global_gap(*pooled)),
            worst_client_gap=defined(np.fmax.reduce(information.client_gaps(*local))),
            global_ratio=defined(information.global_ratio(*pooled)),
            worst_client_ratio=defined(np.fmin.reduce(information.client_ratios(*local))),
            meets_all_budgets=repair.share_within_limits(problem, budget, joint) > 1 - 1e-5,
            volume=problem.volume,
            changes=changes,
            confidence=found.margin.confidence,
            flaw=found.flaw,
        )


def _one_limit(budget: Budget) -> bool:
    overall = budget.global_notion, budget.global_budget
    return overall == (budget.local_notion, budget.local_budget)


def _warn(what: str, cause: SolverError | str) -> None:
    warn(f"The audit leaves out {what}: {cause}")
