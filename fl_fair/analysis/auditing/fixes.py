"""What the best rule on top of the model would leave and cost, for each budget and for both."""

import warnings
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from fl_fair.analysis import information
from fl_fair.analysis.auditing.budget_checks import check_budget, limited_sides
from fl_fair.analysis.auditing.flags import plain_counts
from fl_fair.analysis.bound import Bound, bound_within
from fl_fair.analysis.counts import Counts
from fl_fair.analysis.information import defined, ratio
from fl_fair.errors import FlFairWarning, SolverError
from fl_fair.settings.budget import Budget

Target = Literal["global", "local", "both"]


@dataclass(frozen=True, kw_only=True)
class Fix:
    """The most accurate rule on the model's predictions that meets the `target` budget.

    Attributes:
        accuracy: Cross-fitted: each half of the rows is scored by a rule fitted on the other.
        cost: How far that is below the audit's `unconstrained_accuracy`.
        in_sample_accuracy: Fitted and scored on the same rows, so small clients flatter it.
        global_disparity, local_disparity, global_gap, worst_client_gap: What is left, in sample,
            each under its budget's notion.
        meets_all_budgets: Whether that is within the other budget too.
        failure: Why figures are missing, if a solver failed.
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
    budgets: dict[Target, Budget] = {
        "global": replace(budget, local_budget=None),
        "local": replace(budget, global_budget=None),
        "both": budget,
    }
    targets: list[Target] = [*sides, "both"] if len(sides) == 2 else [*sides]
    halves = _halves(counts, rng)
    unconstrained = None
    if halves:
        free = Budget(group_blind=budget.group_blind)
        # Leaving the model alone is a rule too, and beats one overfitted to small clients.
        try:
            unconstrained = max(_cross_fitted(halves, free), counts.accuracy)
        except SolverError as error:
            _warn("the accuracy with no budget", error)
    fixes = []
    for target in targets:
        fix = Fix(target=target)
        try:
            # Otherwise a tie could leave disparity that buys no accuracy.
            ties = target != "both"
            best = bound_within(counts, budgets[target], "derived", least_disparity=ties)
            fix = _in_sample(target, best, counts, budget)
            if halves:
                accuracy = _cross_fitted(halves, budgets[target])
                cost = None if unconstrained is None else max(unconstrained - accuracy, 0.0)
                fix = replace(fix, accuracy=accuracy, cost=cost)
        except SolverError as error:
            _warn(f"figures of the fix {target!r}", error)
            fix = replace(fix, failure=str(error))
        fixes.append(fix)
    return unconstrained, tuple(fixes)


def _warn(what: str, error: SolverError) -> None:
    warnings.warn(f"The audit leaves out {what}: {error}", FlFairWarning, stacklevel=5)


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
        meets_all_budgets=all(
            check_budget(best.joint, counts, budget, side, None).status != "exceeded"
            for side in limited_sides(budget, counts)
        ),
    )


def _halves(counts: Counts, rng: np.random.Generator) -> list[Counts]:
    """The rows dealt at random to two tables; none if that cannot be done."""
    rows = plain_counts(counts)
    if rows is None:
        return []
    first = rng.binomial(rows, 0.5)
    weights = ratio(counts.array, rows, undefined=0)  # Each row gets its cell's mean weight.
    tables = [first * weights, (rows - first) * weights]
    if not all(table.any() for table in tables):
        return []
    return [Counts(table, clients=counts.clients, pos_label=counts.positive) for table in tables]


def _cross_fitted(halves: list[Counts], budget: Budget) -> float:
    right = sum(
        np.einsum("zsyw,zswy->", scored.array, bound_within(fitted, budget, "derived").rule)
        for fitted, scored in (halves, halves[::-1])
    )
    return float(right / sum(half.array.sum() for half in halves))
