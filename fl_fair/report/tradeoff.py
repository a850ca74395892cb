"""The numbers behind a report's frontier: budgets around the model's own, and its place."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from fl_fair.analysis.auditing.budget_checks import check_budget
from fl_fair.analysis.solving.problem import Problem
from fl_fair.analysis.solving.program import footprint
from fl_fair.analysis.solving.solve import solve_each
from fl_fair.core.budget import Budget
from fl_fair.core.counts import Counts

if TYPE_CHECKING:
    import pandas as pd

# Every run writes a report, so a large table gets the curves alone, and a larger one nothing.
# Each limit is in cells of the table, and in numbers of one budget's program.
_LARGEST_SURFACE = (2_000, 500_000)
_LARGEST_CURVES = (50_000, 4_000_000)


@dataclass(frozen=True)
class Place:
    """A model's accuracy, and the least global and local budgets that it meets."""

    name: str
    overall: float
    local: float
    accuracy: float


@dataclass(frozen=True, kw_only=True)
class Tradeoff:
    """`curves` has the best accuracy at each of `budgets`, for `global`, `local` and `both`.

    At a single client the two budgets limit one figure, so it has one curve, under `only`.
    """

    budget: Budget
    limits: tuple[float | None, float | None]
    budgets: list[float]
    curves: dict[str, list[float]]
    surface: "pd.DataFrame | None"
    places: list[Place]
    from_scores: bool


def common_limit(budget: Budget) -> Budget:
    """A frontier varies one local budget, so clients' own limits become one for each of them."""
    if isinstance(budget.local_budget, Mapping):
        return replace(budget, local_budget=None, worst_client=True)
    return budget


def is_quick(problem: Problem, budget: Budget, largest: tuple[int, int] = _LARGEST_CURVES) -> bool:
    """Whether a report can wait for this frontier, which limits both sides whatever the budget."""
    both = replace(common_limit(budget), global_budget=0.0, local_budget=0.0)
    return problem.mass.size <= largest[0] and footprint(problem, both) <= largest[1]


def find_tradeoff(
    problem: Problem, budget: Budget, models: Mapping[str, Counts], *, one_client: bool = False
) -> Tradeoff:
    import pandas as pd

    budget = common_limit(budget)
    assert not isinstance(budget.local_budget, Mapping)
    limits = (budget.global_budget, budget.local_budget)
    if single := one_client and budget.global_notion == budget.local_notion:
        tightest = min((limit for limit in limits if limit is not None), default=None)
        limits = (tightest, tightest)
    places = [_place(name, counts, budget) for name, counts in models.items()]
    axis = _axis(places[0], places[-1], limits, 2 if budget.unit == "bits" else 1)
    curves: dict[str, list[tuple[float | None, float | None]]] = {
        "both": [(limit, limit) for limit in axis],
        "global": [(limit, None) for limit in axis],
        "local": [(None, limit) for limit in axis],
    }
    grid = list(product(axis, axis)) if is_quick(problem, budget, _LARGEST_SURFACE) else []
    if single:
        curves, grid = {"only": curves["global"]}, []
    points = list(dict.fromkeys([*(point for curve in curves.values() for point in curve), *grid]))
    budgets = [
        replace(budget, global_budget=overall, local_budget=local) for overall, local in points
    ]
    best = {p: s.accuracy for p, s in zip(points, solve_each(problem, budgets), strict=True)}
    columns = ["global_budget", "local_budget", "accuracy"]
    return Tradeoff(
        budget=budget,
        limits=limits,
        budgets=axis,
        curves={key: [best[point] for point in curve] for key, curve in curves.items()},
        surface=pd.DataFrame([(*p, best[p]) for p in grid], columns=columns) if grid else None,
        places=places,
        from_scores=problem.ordered,
    )


def _place(name: str, counts: Counts, budget: Budget) -> Place:
    zero = replace(budget, global_budget=0.0, local_budget=0.0)
    overall = check_budget(counts.array, counts, zero, "global", None).measured
    local = check_budget(counts.array, counts, zero, "local", None).measured
    return Place(name, max(overall or 0.0, 0.0), max(local or 0.0, 0.0), counts.accuracy or 0.0)


def _axis(first: Place, last: Place, limits: tuple[float | None, ...], power: int) -> list[float]:
    """Evenly spaced as drawn, but through the budgets and the model's own values."""
    own = sorted([first.overall, first.local], reverse=True)
    most = max(*own, last.overall, last.local, *(limit or 0 for limit in limits), 0.001)
    drawn = most ** (1 / power) * 1.2
    axis = [0.0, drawn**power]
    candidates = [(value, 0.02) for value in (*own, *filter(None, limits))]
    candidates += [((drawn * step) ** power, 0.08) for step in np.linspace(0, 1, 7).tolist()]
    for value, room in candidates:
        if all(abs(value ** (1 / power) - x ** (1 / power)) > room * drawn for x in axis):
            axis.append(value)
    return sorted(axis)
