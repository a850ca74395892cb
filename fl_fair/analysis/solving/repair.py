"""From a solver's rough rule to one that is valid everywhere and within the budget."""

from dataclasses import replace

import numpy as np

from fl_fair.analysis import information
from fl_fair.analysis.solving.problem import Problem, blocks
from fl_fair.analysis.solving.program import Candidate, Program
from fl_fair.core.arrays import Floats, Table, ratio, total
from fl_fair.core.budget import Budget, Unit
from fl_fair.core.notions import NotionName

# What rounding may add to a budget. Accuracy grows with the square root of a small budget in
# bits, so that one has to be far below the 1e-9 that is promised.
_ROUNDING = {"bits": 1e-14, "gap": 5e-10, "ratio": 5e-10}


def constant_rule(problem: Problem) -> Floats:
    """Predict the commonest label for everybody, or draw the same lots for all to keep a volume.

    That is within every budget and family.
    """
    groups, clients, classes, signals = problem.mass.shape
    labels = problem.scored.sum(axis=(0, 1, 3))
    choice = best_options(labels)
    if problem.volume is not None:
        favourable = np.arange(classes) == problem.positive
        others = best_options(np.where(favourable, -1, labels))
        choice = problem.volume * favourable + (1 - problem.volume) * others
    return np.broadcast_to(choice, (groups, clients, signals, classes)).copy()


def best_options(gain: Floats) -> Floats:
    """An even mixture of the best options along the last axis, so that order breaks no tie."""
    best = gain >= gain.max(axis=-1, keepdims=True) * (1 - 1e-12)
    return best / total(best.astype(np.float64), -1)[..., None]


def unfairness(table: Table, notion: NotionName, positive: int, unit: Unit) -> Floats:
    """Each client's bits, gap, or 1 less its ratio; 0 where nothing is compared."""
    if unit == "ratio":
        return np.fmax(1 - information.client_ratios(table, notion, positive), 0)
    each = information.client_disparities if unit == "bits" else information.client_gaps
    return np.fmax(each(table, notion, positive), 0)


def usage(problem: Problem, budget: Budget, joint: Floats) -> tuple[float, Floats]:
    """What the global and the local `Problem.limits` are compared with."""
    positive, unit = problem.positive, budget.unit
    if problem.local_limits(budget) is None:
        local = np.fmax([information.local_disparity(joint, budget.local_notion, positive)], 0)
    else:
        local = unfairness(joint, budget.local_notion, positive, unit)
    overall = unfairness(total(joint, 1)[:, None], budget.global_notion, positive, unit)
    return float(overall[0]), local


def allowed_share(problem: Problem, budget: Budget, used: tuple[float, Floats]) -> float:
    """The share of a rule that a mixture with a constant can hold; 1 if it is within budget.

    Disparities and gaps are convex in the rule, and zero for a constant.
    """
    local, overall = (limits for _, _, limits in problem.limits(budget))
    measured, limits = np.append(used[1], used[0]), np.append(local, overall)
    over = measured > limits + _ROUNDING[budget.unit]
    return float((limits[over] / measured[over]).min(initial=1.0))


def share_within_limits(problem: Problem, budget: Budget, joint: Floats) -> float:
    """`allowed_share`, for the budget and the problem's own limits on gaps together."""
    share = allowed_share(problem, budget, usage(problem, budget, joint))
    for limit in problem.gap_limits:
        gaps = limit.measure(blocks(joint, limit.scope, limit.notion, problem.positive))
        over = gaps > limit.gaps + _ROUNDING["gap"]
        share = min(share, (limit.gaps[over] / gaps[over]).min(initial=1.0))
    return share


def within_budget(problem: Problem, budget: Budget, rule: Floats) -> Floats | None:
    """The rule, mixed with as little of a constant as it takes; `None` if that fails."""
    rule = _at_volume(problem, rule)
    for _ in range(2):
        joint = problem.joint(rule)
        share = share_within_limits(problem, budget, joint)
        if share == 1:
            return rule
        constant = constant_rule(problem)
        if budget.unit == "ratio":
            if problem.volume is None:
                constant = np.eye(rule.shape[-1])[problem.positive]
            share = _share_for_ratios(problem, budget, joint)
        rule = share * rule + (1 - share) * constant
    return None


def _at_volume(problem: Problem, rule: Floats) -> Floats:
    """The rule, mixed with as much of accepting everybody or nobody as its volume needs."""
    wanted, found = problem.volume, problem.volume_of(rule)
    if wanted is None or abs(found - wanted) < 1e-12:
        return rule
    extreme = 1.0 if found < wanted else 0.0
    share = (extreme - wanted) / (extreme - found)
    return share * rule + (1 - share) * constant_rule(replace(problem, volume=extreme))


def _share_for_ratios(problem: Problem, budget: Budget, joint: Floats) -> float:
    """What is convex here is how far the lowest rate is below the ratio times the highest.

    Where a solver leaves rates of 1e-9 for zero, any ratio is thus mended at next to no cost.
    """
    share = 1.0
    for scope, notion, limits in problem.limits(budget):
        tables = blocks(joint, scope, notion, problem.positive)
        rates = ratio(tables[..., problem.positive], total(tables, -1))
        room = np.minimum(limits, 1)[:, None]
        short = (1 - room) * np.fmax.reduce(rates, axis=-1) - np.fmin.reduce(rates, axis=-1)
        if problem.volume is not None:  # The constant accepts only that share of the rows.
            room = room * problem.volume
        # No mixture mends a ratio of 1, so that is left to the check.
        share = min(share, ratio(room, room + short)[(short > 0) & (room > 0)].min(initial=1.0))
    return share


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
