"""The rule within the budget on the real counts that is most accurate for the shrunk labels."""

import warnings
from dataclasses import replace

import numpy as np

from fl_fair.analysis.postprocessing import notes
from fl_fair.analysis.postprocessing.finishing import finish
from fl_fair.analysis.postprocessing.rule import Rule
from fl_fair.analysis.postprocessing.score_counts import ScoreCounts
from fl_fair.analysis.postprocessing.shrinkage import shrunk_counts
from fl_fair.analysis.solving.problem import Problem
from fl_fair.analysis.solving.solve import solve
from fl_fair.errors import FlFairWarning
from fl_fair.settings.budget import Budget
from fl_fair.settings.names import Name


def fit_rule(
    counts: ScoreCounts,
    budget: Budget,
    *,
    scores_use_group: bool | None = None,
    sensitive_columns: tuple[Name, ...] | None = None,
) -> Rule:
    """Fit a rule. `scores_use_group` says whether the model has the group among its inputs."""
    problem = replace(score_problem(counts), objective=shrunk_counts(counts))
    chances = finish(problem, budget, solve(problem, budget).rule)
    constant = notes.is_constant(counts, chances)
    random_share = notes.random_share(counts, chances)
    if constant:
        free = solve(problem, Budget(group_blind=budget.group_blind)).rule
        weakness: str | None = notes.constant_note(by_budget=not notes.is_constant(counts, free))
    else:
        weakness = notes.weakness_note(counts, chances)
    found = notes.direction_note(counts), notes.lottery_note(random_share, budget), weakness
    cautions = [sentence for sentence in found if sentence]
    if cautions:
        warnings.warn(" ".join(cautions), FlFairWarning, stacklevel=3)
    sentences = [
        *cautions,
        notes.group_note(budget, scores_use_group),
        notes.random_note(random_share),
        notes.NEW_ROWS,
        *notes.cell_notes(counts, budget),
    ]
    return Rule(
        **counts.axes(),
        chances=chances,
        rows=np.ceil(counts.array.sum(axis=(2, 3)).round(6)).astype(np.int64),
        budget=budget,
        uses_group=not budget.group_blind or scores_use_group is not False,
        random_share=random_share,
        constant=constant,
        notes=tuple(sentences),
        warning=" ".join(cautions) or None,
        sensitive_columns=sensitive_columns,
    )


def score_problem(counts: ScoreCounts) -> Problem:
    """The rules that post-processing chooses from. With many classes, there are no score bins."""
    ordered = counts.edges is not None
    return Problem(
        mass=counts.array, clients=counts.clients, positive=counts.positive, ordered=ordered
    )
