"""The rule within the budget on the real counts that is most accurate for the shrunk labels."""

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from fl_fair.analysis.frontier import frontier_of
from fl_fair.analysis.information import Floats
from fl_fair.analysis.postprocessing import notes
from fl_fair.analysis.postprocessing.finishing import finish
from fl_fair.analysis.postprocessing.rule import Rule
from fl_fair.analysis.postprocessing.score_counts import ScoreCounts
from fl_fair.analysis.postprocessing.shrinkage import shrunk_counts
from fl_fair.analysis.solving import repair
from fl_fair.analysis.solving.certificate import upper_bound
from fl_fair.analysis.solving.problem import Problem
from fl_fair.analysis.solving.program import Candidate, Choices, build
from fl_fair.analysis.solving.solve import ATTEMPTS, solve
from fl_fair.errors import FlFairWarning
from fl_fair.settings.budget import Budget

if TYPE_CHECKING:
    import pandas as pd

# The distance in accuracy from the optimum at which a solver stops, and at which none follows it.
_AIM, _GOOD = 1e-7, 1e-5


def fit_rule(counts: ScoreCounts, budget: Budget, *, scores_use_group: bool | None = None) -> Rule:
    """Fit a rule. `scores_use_group` says whether the model has the group among its inputs."""
    real = _problem(counts)
    shrunk = replace(real, mass=shrunk_counts(counts))
    chances = finish(real, budget, _best_chances(real, shrunk, budget))
    constant = notes.is_constant(counts, chances)
    random_share = notes.random_share(counts, chances)
    sentences = [
        notes.group_note(budget, scores_use_group),
        notes.random_note(random_share),
        *notes.cell_notes(counts, budget),
    ]
    if constant:
        free = solve(shrunk, Budget(group_blind=budget.group_blind)).rule
        sentences.insert(0, notes.constant_note(by_budget=not notes.is_constant(counts, free)))
        warnings.warn(sentences[0], FlFairWarning, stacklevel=3)
    return Rule(
        **counts.axes(),
        chances=chances,
        rows=counts.array.sum(axis=(2, 3)),
        budget=budget,
        uses_group=not budget.group_blind or scores_use_group is not False,
        random_share=random_share,
        constant=constant,
        notes=tuple(sentences),
    )


def score_frontier(score_counts: ScoreCounts, budget: Budget, *, size: int = 10) -> "pd.DataFrame":
    """`fl_fair.frontier` for rules on these counts, with the notions and variant of `budget`.

    Its accuracies are in sample and unshrunk, so small cells flatter them.
    """
    return frontier_of(_problem(score_counts), budget, size=size)


def _problem(counts: ScoreCounts) -> Problem:
    ordered = counts.edges is not None
    return Problem(
        mass=counts.array, clients=counts.clients, positive=counts.positive, ordered=ordered
    )


def _best_chances(real: Problem, shrunk: Problem, budget: Budget) -> Floats:
    limited = {notion for _, notion, limits in real.limits(budget) if np.isfinite(limits).any()}
    if limited <= {"statistical_parity"}:
        # Parity ignores the labels, so both tables have the same disparities.
        return solve(shrunk, budget).rule

    def accuracy(rule: Floats) -> float:
        return float(np.einsum("zsyw,zswy->", shrunk.mass, rule))

    # The other notions need the limits of one table and the objective of the other.
    free = solve(shrunk, Budget(group_blind=budget.group_blind))
    starts = [repair.constant_rule(shrunk), solve(real, budget).rule]
    if repair.allowed_share(real, budget, repair.usage(real, budget, real.joint(free.rule))) == 1:
        return free.rule
    best, ceiling = max(starts, key=lambda rule: round(accuracy(rule), 9)), free.upper_bound
    program = build(real, [budget])
    program.choices.gain = Choices(shrunk, group_blind=budget.group_blind).gain

    def offer(index: int, candidate: Candidate) -> bool:
        nonlocal best, ceiling
        ceiling = min(ceiling, upper_bound(program, index, candidate))
        rule = repair.within_budget(real, budget, program.choices.rule(candidate.x))
        if rule is not None and accuracy(rule) > accuracy(best) + 1e-10:
            best = rule
        return ceiling - accuracy(best) <= _AIM

    for name, attempt in ATTEMPTS.items():
        if ceiling - accuracy(best) > _GOOD and not name.startswith("cvxpy"):
            attempt(program, offer)
    return best
