"""What the best rule on top of the model would leave and cost, for each budget and for both."""

import warnings
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from fl_fair.analysis import information
from fl_fair.analysis.auditing.budget_checks import check_budget, limited_sides
from fl_fair.analysis.auditing.cross_fitting import Split, cross_fitted, random_splits
from fl_fair.analysis.bound import Bound, bound_within, problem_of
from fl_fair.analysis.counts import Counts
from fl_fair.analysis.information import Table, defined
from fl_fair.analysis.progress import working
from fl_fair.analysis.solving.search import GOOD
from fl_fair.analysis.solving.solve import excess_load
from fl_fair.errors import FlFairWarning, SolverError
from fl_fair.settings.budget import Budget

Target = Literal["global", "local", "both"]


@dataclass(frozen=True, kw_only=True)
class Fix:
    """The most accurate rule on the model's predictions that meets the `target` budget.

    Attributes:
        accuracy: Cross-fitted: each half of the rows is scored by a rule fitted on the other.
            It is at least that of a constant, and at most `in_sample_accuracy`.
        cost: How far that is below the audit's `unconstrained_accuracy`.
        in_sample_accuracy: Fitted and scored on the same rows, so small clients flatter it.
        global_disparity, local_disparity, global_gap, worst_client_gap: What is left, in sample,
            each under its budget's notion.
        meets_all_budgets: Whether that is within the other budget too.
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
    meets_all_budgets: bool | None = None
    failure: str | None = None


def find_fixes(
    counts: Counts, budget: Budget, rng: np.random.Generator
) -> tuple[float | None, tuple[Fix, ...]]:
    """The cross-fitted accuracy with no budget, and a fix for each limited side and for both."""
    sides = limited_sides(budget, counts)
    if counts.accuracy is None or not sides:
        return None, ()
    targets: list[Target] = [*sides, "both"] if len(sides) > 1 else [*sides]
    if excess := excess_load(problem_of(counts, "derived"), budget):
        _warn("the fixes", excess)
        return None, tuple(Fix(target=target, failure=excess) for target in targets)
    splits = random_splits(counts, rng)
    found: dict[Target, Fix] = {}
    with working("pricing fixes", len(targets)) as work:
        for target in reversed(targets):
            found[target] = _fix(target, counts, budget, splits, found.get("both"))
            work.done += 1
    fixes = [found[target] for target in targets]
    if not splits:
        return None, tuple(fixes)
    try:
        free = cross_fitted(counts, splits, Budget(group_blind=budget.group_blind))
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


def _fix(
    target: Target, counts: Counts, budget: Budget, splits: list[Split], both: Fix | None
) -> Fix:
    own = {
        "global": replace(budget, local_budget=None),
        "local": replace(budget, global_budget=None),
        "both": budget,
    }[target]
    fix = Fix(target=target)
    try:
        # Otherwise a tie could leave disparity that buys no accuracy.
        best = bound_within(counts, own, "derived", least_disparity=target != "both")
        fix = _in_sample(target, best, counts, budget)
        if not splits:
            return fix
        # A half that is lucky leaves the other unlucky, so few rows can put the estimate below
        # rules that are known to meet the budget, or above the best that does.
        known = [constant_accuracy(counts), both.accuracy if both else None]
        known.append(counts.accuracy if _meets(counts.array, counts, own) else None)
        accuracy = max(filter(None, known))
        same_rule = both is not None and both.accuracy is not None and fix.meets_all_budgets
        if best.accuracy - accuracy > GOOD and not same_rule:
            accuracy = max(accuracy, cross_fitted(counts, splits, own))
        return replace(fix, accuracy=min(accuracy, best.accuracy))
    except SolverError as error:
        _warn(f"figures of the fix {target!r}", error)
        return replace(fix, failure=str(error))


def _in_sample(target: Target, best: Bound, counts: Counts, budget: Budget) -> Fix:
    pooled = (best.joint, budget.global_notion, counts.positive)
    local = (best.joint, budget.local_notion, counts.positive)
    return Fix(
        target=target,
        in_sample_accuracy=best.accuracy,
        global_disparity=defined(information.global_disparity(*pooled)),
        local_disparity=defined(information.local_disparity(*local)),
        global_gap=defined(information.global_gap(*pooled)),
        worst_client_gap=defined(np.fmax.reduce(information.client_gaps(*local))),
        meets_all_budgets=_meets(best.joint, counts, budget),
    )


def _meets(table: Table, counts: Counts, budget: Budget) -> bool:
    return all(
        check_budget(table, counts, budget, side, None).status != "exceeded"
        for side in limited_sides(budget, counts)
    )


def _warn(what: str, cause: SolverError | str) -> None:
    warnings.warn(f"The audit leaves out {what}: {cause}", FlFairWarning, stacklevel=5)
