"""From a solver's answer to a rule that can be stored, and that decides every possible row."""

import numpy as np

from fl_fair.analysis.solving import repair
from fl_fair.analysis.solving.problem import Problem
from fl_fair.core.arrays import Floats, ratio
from fl_fair.core.budget import Budget
from fl_fair.core.errors import SolverError
from fl_fair.counts.scores import two_classes
from fl_fair.counts.table import Counts

# What tidying may add to a disparity or a gap. The promise is 1e-6.
_TOLERANCE = 2e-7


def finish(counts: Counts, problem: Problem, budget: Budget, chances: Floats) -> Floats:
    """Clear the solver's noise as far as the budget allows, and decide where there were no rows."""
    local, overall = (limits for _, _, limits in problem.limits(budget))
    # A ratio of tiny rates may need every digit.
    for noise, digits in (*((10.0**-power, 9) for power in range(3, 8)), (0, 9), (0, 20)):
        tidy = np.where(chances < noise, 0, chances)
        tidy /= tidy.sum(axis=-1, keepdims=True)
        if problem.ordered:
            chance = _fill_bins(problem, tidy[..., problem.positive], budget.group_blind)
            tidy = two_classes(chance.round(digits), problem.positive)
        else:
            tidy = repair.fill_empty_cells(problem, tidy, group_blind=budget.group_blind)
            unseen = ~problem.mass.any(axis=(0, 1, 2))
            tidy[:, :, unseen] = np.eye(len(counts.classes))[counts.predictions[unseen]]
            tidy = tidy.round(digits)
        used = repair.usage(problem, budget, problem.joint(tidy))
        if used[0] <= overall[0] + _TOLERANCE and (used[1] <= local + _TOLERANCE).all():
            return tidy
    raise SolverError("The fitted rule is over its budget. Try a slightly different budget.")


def _fill_bins(problem: Problem, chance: Floats, group_blind: bool) -> Floats:
    """An empty bin gets the chance that its group has there at the other clients.

    It is held between the chances of the cell's own bins on either side, to keep the order.
    """
    from scipy.optimize import isotonic_regression

    mass = problem.mass.sum(axis=2)
    if group_blind:
        mass = np.broadcast_to(mass.sum(axis=0), mass.shape)
    every_bin = np.arange(mass.shape[-1])
    usual = np.empty((len(mass), 1, len(every_bin)))
    for group, own in enumerate(mass):
        # A group with no rows anywhere is treated as everyone is.
        weights, seen = (own, chance[group]) if own.any() else (mass, chance)
        rows, accepted = (a.reshape(-1, len(every_bin)).sum(0) for a in (weights, weights * seen))
        (bins,) = np.nonzero(rows)
        rising = isotonic_regression(ratio(accepted, rows)[bins], weights=rows[bins]).x
        # The nearest bin with rows, since a slope between two would add random decisions.
        usual[group] = rising[np.searchsorted((bins[:-1] + bins[1:]) / 2, every_bin)]
    least = np.maximum.accumulate(np.where(mass > 0, chance, 0), axis=-1)
    most = np.minimum.accumulate(np.where(mass > 0, chance, 1)[..., ::-1], axis=-1)[..., ::-1]
    return np.maximum.accumulate(np.clip(usual, least, most), axis=-1).clip(0, 1)


def likeliest(chances: Floats) -> Floats:
    """Certainty for the likeliest decision along the last axis."""
    return np.eye(chances.shape[-1])[chances.argmax(axis=-1)]
