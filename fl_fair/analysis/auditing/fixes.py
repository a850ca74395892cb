"""What the best rule on top of the model would leave and cost, for each budget and for both."""

import warnings
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from fl_fair.analysis import information
from fl_fair.analysis.auditing.breakdown import plain_counts
from fl_fair.analysis.auditing.budget_checks import check_budget, limited_sides
from fl_fair.analysis.bound import problem_of, score_problem
from fl_fair.analysis.shrinkage import shrunk_counts
from fl_fair.analysis.solving.problem import Problem
from fl_fair.analysis.solving.solve import GOOD, Solution, excess_load, solve, solve_tables
from fl_fair.core.arrays import Floats, Table, defined, ratio
from fl_fair.core.budget import Budget
from fl_fair.core.counts import Counts
from fl_fair.core.errors import FlFairWarning, InputError, SolverError
from fl_fair.core.progress import working
from fl_fair.core.score_counts import ScoreCounts

# Repeats steady a small table. A table of many cells is slow to solve, and steady by itself.
_MOST_SPLITS, _CELLS_IN_ALL = 5, 800
# Beyond this many cells by score bin, a price would take longer than the rest of the audit.
MOST_SCORE_CELLS = 50_000

Target = Literal["global", "local", "both"]


@dataclass(frozen=True, kw_only=True)
class Fix:
    """The most accurate rule on the model's scores or predictions that meets the `target` budget.

    Attributes:
        accuracy: Cross-fitted: each half of the rows is scored by a rule fitted on the other.
            It is at least that of a constant, and at most `in_sample_accuracy`.
        cost: How far that is below the audit's `unconstrained_accuracy`.
        in_sample_accuracy: Fitted and scored on the same rows, so small clients flatter it.
        global_disparity, local_disparity, global_gap, worst_client_gap: What is left, in sample,
            each under its budget's notion.
        global_ratio, worst_client_ratio: Likewise.
        meets_all_budgets: Whether that is within the other budget too.
        from_scores: Whether the rule looks at scores. If it sees only the predictions, its cost
            is an upper limit, and a rule on the scores usually costs far less.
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
    failure: str | None = None


def find_fixes(
    counts: Counts, budget: Budget, rng: np.random.Generator, scores: ScoreCounts | None = None
) -> tuple[float | None, tuple[Fix, ...]]:
    """The cross-fitted accuracy with no budget, and a fix for each limited side and for both.

    `scores` are the same rows by score bin. The fixes use them unless they are too many to solve.
    """
    sides = limited_sides(budget, counts)
    if counts.accuracy is None or not sides:
        return None, ()
    targets: list[Target] = [*sides, "both"] if len(sides) > 1 else [*sides]
    try:
        excess = excess_load(problem_of(counts, "derived"), budget)
    except InputError as refusal:  # No rule can be held to the budget's notion.
        return None, tuple(Fix(target=target, failure=str(refusal)) for target in targets)
    if excess:
        _warn("the fixes", excess)
        return None, tuple(Fix(target=target, failure=excess) for target in targets)
    if scores and (
        scores.array.size > MOST_SCORE_CELLS or excess_load(score_problem(scores), budget)
    ):
        scores = None
    rules = _Rules(counts, scores, rng)
    found: dict[Target, Fix] = {}
    with working("pricing fixes", len(targets)) as work:
        for target in reversed(targets):
            found[target] = _fix(target, rules, budget, found.get("both"))
            work.done += 1
    fixes = [found[target] for target in targets]
    if not rules.halves:
        return None, tuple(fixes)
    try:
        free = rules.cross_fitted(Budget(group_blind=budget.group_blind))
    except SolverError as error:
        _warn("the accuracy with no budget", error)
        return None, tuple(fixes)
    # Leaving the model alone is a rule too, and beats one overfitted to small clients.
    free = max(free, counts.accuracy, *(fix.accuracy or 0.0 for fix in fixes))
    return free, tuple(
        fix if fix.accuracy is None else replace(fix, cost=free - fix.accuracy) for fix in fixes
    )


def constant_accuracy(counts: Counts) -> float:
    """That of predicting the commonest label for everybody, which meets every budget."""
    return float(np.einsum("zsyp->y", counts.array).max() / counts.array.sum())


class _Rules:
    """The rules that a fix chooses from, and the rows dealt into halves to judge them fairly."""

    def __init__(
        self, counts: Counts, scores: ScoreCounts | None, rng: np.random.Generator
    ) -> None:
        self.counts, self.scores = counts, scores
        self.problem = score_problem(scores) if scores else problem_of(counts, "derived")
        # Each half, as the problem that is fitted on it, with the other half to score it on.
        self.halves: list[tuple[Problem, Floats]] = []
        mass = scores.array if scores else counts.array
        rows = scores.array if scores else plain_counts(counts)
        if rows is None:
            return
        weights = ratio(mass, rows, undefined=0)  # Each row gets its cell's mean weight.
        number = np.clip(_CELLS_IN_ALL // rows.size, 1, _MOST_SPLITS)
        for first in rng.binomial(rows, 0.5, (number, *rows.shape)):
            if first.any() and (second := rows - first).any():
                for fitted, scored in ((first, second), (second, first)):
                    self.halves.append((self._fitted_on(fitted, weights), scored * weights))

    def cross_fitted(self, budget: Budget) -> float:
        """The accuracy when each half is decided by the best rule for the other."""
        problems, scored = zip(*self.halves, strict=True)
        right = sum(
            np.einsum("zsyw,zswy->", half, best.rule)
            for half, best in zip(scored, solve_tables(problems, budget), strict=True)
        )
        return float(right / (len(scored) // 2) / self.counts.array.sum())

    def _fitted_on(self, rows: Table, weights: Floats) -> Problem:
        if self.scores is None:
            return replace(self.problem, mass=rows * weights)
        # Shrunk as post-processing shrinks them, since that is the fix whose price is quoted.
        half = replace(self.scores, array=rows)
        return replace(self.problem, mass=rows, objective=shrunk_counts(half))


def _fix(target: Target, rules: _Rules, budget: Budget, both: Fix | None) -> Fix:
    counts = rules.counts
    own = {
        "global": replace(budget, local_budget=None),
        "local": replace(budget, global_budget=None),
        "both": budget,
    }[target]
    fix = Fix(target=target, from_scores=rules.scores is not None)
    try:
        # Otherwise a tie could leave disparity that buys no accuracy.
        best = solve(rules.problem, own, least_disparity=target != "both")
        fix = _in_sample(fix, best, counts, budget)
        if not rules.halves:
            return fix
        # A half that is lucky leaves the other unlucky, so few rows can put the estimate below
        # rules that are known to meet the budget, or above the best that does.
        known = [constant_accuracy(counts), both.accuracy if both else None]
        known.append(counts.accuracy if _meets(counts.array, counts, own) else None)
        accuracy = max(filter(None, known))
        same_rule = both is not None and both.accuracy is not None and fix.meets_all_budgets
        if best.accuracy - accuracy > GOOD and not same_rule:
            accuracy = max(accuracy, rules.cross_fitted(own))
        return replace(fix, accuracy=min(accuracy, best.accuracy))
    except SolverError as error:
        _warn(f"figures of the fix {target!r}", error)
        return replace(fix, failure=str(error))


def _in_sample(fix: Fix, best: Solution, counts: Counts, budget: Budget) -> Fix:
    pooled = (best.joint, budget.global_notion, counts.positive)
    local = (best.joint, budget.local_notion, counts.positive)
    return replace(
        fix,
        in_sample_accuracy=best.accuracy,
        global_disparity=defined(information.global_disparity(*pooled)),
        local_disparity=defined(information.local_disparity(*local)),
        global_gap=defined(information.global_gap(*pooled)),
        worst_client_gap=defined(np.fmax.reduce(information.client_gaps(*local))),
        global_ratio=defined(information.global_ratio(*pooled)),
        worst_client_ratio=defined(np.fmin.reduce(information.client_ratios(*local))),
        meets_all_budgets=_meets(best.joint, counts, budget),
    )


def _meets(table: Table, counts: Counts, budget: Budget) -> bool:
    return all(
        check_budget(table, counts, budget, side, None).status != "exceeded"
        for side in limited_sides(budget, counts)
    )


def _warn(what: str, cause: SolverError | str) -> None:
    warnings.warn(f"The audit leaves out {what}: {cause}", FlFairWarning, stacklevel=5)
