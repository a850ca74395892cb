"""From a solver's rough rule to one that is valid everywhere and within the budget."""

from dataclasses import replace

import numpy as np

from fl_fair.analysis import information
from fl_fair.analysis.solving.problem import Problem
from fl_fair.analysis.solving.program import Candidate, Program
from fl_fair.core.arrays import Floats, ratio, total
from fl_fair.core.budget import Budget

# What rounding may add to a budget. Accuracy grows with the square root of a small budget in
# bits, so that one has to be far below the 1e-9 that is promised.
_ROUNDING = {"bits": 1e-14, "gap": 5e-10}


def constant_rule(problem: Problem) -> Floats:
    """Predict the commonest label for everybody. That is within every budget and family."""
    groups, clients, classes, signals = problem.mass.shape
    choice = best_options(problem.scored.sum(axis=(0, 1, 3)))
    return np.broadcast_to(choice, (groups, clients, signals, classes)).copy()


def best_options(gain: Floats) -> Floats:
    """An even mixture of the best options along the last axis, so that order breaks no tie."""
    best = gain >= gain.max(axis=-1, keepdims=True) * (1 - 1e-12)
    return best / total(best.astype(np.float64), -1)[..., None]


def usage(problem: Problem, budget: Budget, joint: Floats) -> tuple[float, Floats]:
    """What the global and the local limits are compared with; 0 where nothing is compared."""
    bits, positive = budget.unit == "bits", problem.positive
    overall = information.global_disparity if bits else information.global_gap
    if problem.local_limits(budget) is None:
        local = np.array([information.local_disparity(joint, budget.local_notion, positive)])
    else:
        each = information.client_disparities if bits else information.client_gaps
        local = each(joint, budget.local_notion, positive)
    return float(np.fmax(overall(joint, budget.global_notion, positive), 0)), np.fmax(local, 0)


def allowed_share(problem: Problem, budget: Budget, used: tuple[float, Floats]) -> float:
    """The share of a rule that a mixture with a constant can hold; 1 if it is within budget.

    Disparities and gaps are convex in the rule, and zero for a constant.
    """
    local, overall = (limits for _, _, limits in problem.limits(budget))
    measured, limits = np.append(used[1], used[0]), np.append(local, overall)
    over = measured > limits + _ROUNDING[budget.unit]
    return float((limits[over] / measured[over]).min(initial=1.0))


def within_budget(problem: Problem, budget: Budget, rule: Floats) -> Floats | None:
    """The rule, mixed with as little of a constant as it takes; `None` if that fails."""
    for _ in range(2):
        share = allowed_share(problem, budget, usage(problem, budget, problem.joint(rule)))
        if share == 1:
            return rule
        rule = share * rule + (1 - share) * constant_rule(problem)
    return None


def without_traces(candidate: Candidate) -> Candidate:
    """Drop chances that stand for zero: one group's rate of 1e-8 can use up a budget of 1e-8."""
    x = np.where(candidate.x < 1e-6, 0.0, candidate.x)
    return replace(candidate, x=ratio(x, total(x, -1)[..., None]))


def rule_in_family(program: Program, candidate: Candidate) -> Floats | None:
    """The candidate's rule; `None` if it has to match a garbling of the model, and does not."""
    problem, rule = program.choices.problem, program.choices.rule(candidate.x)
    if problem.model is None:
        return rule
    assert candidate.garbling is not None
    garbled = problem.model @ candidate.garbling.reshape(problem.model.shape)
    matches = np.abs(problem.joint(rule).sum(axis=1) - garbled).max() <= _ROUNDING["gap"]
    return rule if matches else None


def without_rounding(problem: Problem, rule: Floats) -> Floats:
    """Undo the last-digit errors that put a chance above 1, or an ordered rule out of order."""
    rule = np.minimum(rule, 1)
    if problem.ordered:
        chance = np.maximum.accumulate(rule[..., problem.positive], axis=-1)
        rule[..., problem.positive], rule[..., 1 - problem.positive] = chance, 1 - chance
    return rule


def fill_empty_cells(problem: Problem, rule: Floats, *, group_blind: bool) -> Floats:
    """Decide where there were no rows as is decided, on average, for the most similar rows.

    Those are the rows with the same group and signal at any client, then those with the same
    signal. A signal that never occurs is taken as a prediction if it can be one. Ordered rules
    are filled a whole group and client at a time, which keeps them in order.
    """
    mass = total(problem.mass, 2)[..., None]
    if problem.ordered:
        mass = np.broadcast_to(mass.sum(axis=2, keepdims=True), mass.shape)
    if group_blind:
        mass = np.broadcast_to(mass.sum(axis=0), mass.shape)
    if mass.all():
        return rule
    signals, classes = rule.shape[2:]
    filled = np.eye(classes) if signals == classes else constant_rule(problem)
    for axes in ((0, 1), (1,)):
        behind = mass.sum(axis=axes, keepdims=True)
        average = ratio((mass * rule).sum(axis=axes, keepdims=True), behind)
        filled = np.where(behind > 0, average, filled)
    return np.where(mass > 0, rule, filled)
