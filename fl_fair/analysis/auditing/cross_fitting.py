"""The accuracy of the best rule on the model's predictions, on rows it was not fitted on."""

import numpy as np

from fl_fair.analysis.auditing.flags import plain_counts
from fl_fair.analysis.counts import Counts
from fl_fair.analysis.information import Floats, ratio
from fl_fair.analysis.solving.problem import Problem
from fl_fair.analysis.solving.solve import solve_tables
from fl_fair.settings.budget import Budget

Split = tuple[Floats, Floats]

# Repeats steady a small table. A table of many cells is slow to solve, and steady by itself.
_MOST_SPLITS, _CELLS_IN_ALL = 5, 800


def random_splits(counts: Counts, rng: np.random.Generator) -> list[Split]:
    """The rows dealt at random to two tables, a few times over; none if that cannot be done."""
    rows = plain_counts(counts)
    if rows is None:
        return []
    weights = ratio(counts.array, rows, undefined=0)  # Each row gets its cell's mean weight.
    number = np.clip(_CELLS_IN_ALL // rows.size, 1, _MOST_SPLITS)
    firsts = rng.binomial(rows, 0.5, (number, *rows.shape))
    splits = [(first * weights, (rows - first) * weights) for first in firsts]
    return [split for split in splits if split[0].any() and split[1].any()]


def cross_fitted(counts: Counts, splits: list[Split], budget: Budget) -> float:
    """Each half is scored by the rule fitted on the other."""
    fitted = [half for split in splits for half in split]
    scored = [half for split in splits for half in split[::-1]]
    problems = [
        Problem(mass=half, clients=counts.clients, positive=counts.positive) for half in fitted
    ]
    right = sum(
        np.einsum("zsyw,zswy->", half, best.rule)
        for half, best in zip(scored, solve_tables(problems, budget), strict=True)
    )
    return float(right / len(splits) / counts.array.sum())
