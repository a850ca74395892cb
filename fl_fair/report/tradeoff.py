"""The numbers behind a report's frontier: budgets around the model's own, and its place."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import TYPE_CHECKING, Literal

import numpy as np

from fl_fair.analysis.auditing.budget_checks import check_budget
from fl_fair.analysis.solving.problem import Problem
from fl_fair.analysis.solving.program import footprint
from fl_fair.analysis.solving.solve import solve_each
from fl_fair.core.budget import Budget, Unit, slack
from fl_fair.counts.table import Counts

if TYPE_CHECKING:
    import pandas as pd

# Every run writes a report, so a large table gets the curves alone, and a larger one nothing.
# Each limit is in cells of the table, and in numbers of one budget's program.
_LARGEST_SURFACE = (2_000, 500_000)
_LARGEST_CURVES = (50_000, 4_000_000)


@dataclass(frozen=True)
class Place:
    """A model's accuracy, and the tightest global and local budgets that it meets."""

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
    volume: float | None


def common_limit(budget: Budget) -> Budget:
    """A frontier varies one local budget, so clients' own limits become one for each of them."""
    if isinstance(budget.local_budget, Mapping):
        return replace(budget, local_budget=None, worst_client=True)
    return budget


def is_quick(problem: Problem, budget: Budget, largest: tuple[int, int] = _LARGEST_CURVES) -> bool:
    """Whether a report can wait for this frontier, which limits both sides whatever the budget."""
    both = _exact(common_limit(budget))
    return problem.mass.size <= largest[0] and footprint(problem, both) <= largest[1]


def find_tradeoff(
    problem: Problem, budget: Budget, models: Mapping[str, Counts], *, one_client: bool = False
) -> Tradeoff:
    import pandas as pd

    budget = common_limit(budget)
    assert not isinstance(budget.local_budget, Mapping)
    limits = (budget.global_budget, budget.local_budget)
    if single := one_client and budget.global_notion == budget.local_notion:
        given = [limit for limit in limits if limit is not None]
        tightest = min(given, key=lambda limit: slack(limit, budget.unit), default=None)
        limits = (tightest, tightest)
    places = [_place(name, counts, budget) for name, counts in models.items()]
    axis = _axis(places[0], places[-1], limits, budget.unit)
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
        volume=problem.volume,
    )


def _exact(budget: Budget) -> Budget:
    fair = slack(0.0, budget.unit)
    return replace(budget, global_budget=fair, local_budget=fair)


def _place(name: str, counts: Counts, budget: Budget) -> Place:
    def figure(side: Literal["global", "local"]) -> float:
        measured = check_budget(counts, _exact(budget), side).measured
        return slack(0.0, budget.unit) if measured is None else max(measured, 0.0)

    return Place(name, figure("global"), figure("local"), counts.accuracy or 0.0)


def _axis(first: Place, last: Place, limits: tuple[float | None, ...], unit: Unit) -> list[float]:
    """From exact fairness on, evenly spaced as drawn, but through the budgets and the model."""
    power = 2 if unit == "bits" else 1
    own = sorted([slack(first.overall, unit), slack(first.local, unit)], reverse=True)
    given = [slack(limit, unit) for limit in limits if limit is not None]
    most = max(*own, slack(last.overall, unit), slack(last.local, unit), *given, 0.001)
    drawn = min(most ** (1 / power) * 1.2, np.inf if unit == "bits" else 1)
    axis = [0.0, drawn**power]
    candidates = [(value, 0.02) for value in (*own, *given)]
    candidates += [((drawn * step) ** power, 0.08) for step in np.linspace(0, 1, 7).tolist()]
    for value, room in candidates:
        if all(abs(value ** (1 / power) - x ** (1 / power)) > room * drawn for x in axis):
            axis.append(value)
    return [slack(value, unit) for value in sorted(axis)]
