"""The best accuracy over a grid of global and local budgets (Figure 3 of Hamman and Dutta)."""

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING, Annotated, Any, cast

import numpy as np
from pydantic import Field

from fl_fair.analysis.bound import problem_of
from fl_fair.analysis.decomposition import PARTS, TOTALS, decompose_slices
from fl_fair.analysis.information import global_disparity, local_disparity, slices
from fl_fair.analysis.solving.problem import Problem
from fl_fair.analysis.solving.repair import allowed_share, usage
from fl_fair.analysis.solving.solve import Solution, solve_each
from fl_fair.core.arrays import Floats
from fl_fair.core.budget import Budget, Family, Unit, budget_of, slack
from fl_fair.core.errors import InputError, InputTypeError
from fl_fair.core.goal import Goal
from fl_fair.core.notions import DEFAULT_NOTION, NotionName
from fl_fair.core.validation import Count, NonNegative, validate
from fl_fair.counts.table import Counts

if TYPE_CHECKING:
    import pandas as pd

Budgets = Iterable[float | None]
_Point = tuple[float | None, float | None]

_COLUMNS = ["global_budget", "local_budget", "accuracy", "upper_bound", *TOTALS, *PARTS]


def frontier(
    counts: Counts,
    *,
    family: Family = "any",
    global_budgets: Budgets | None = None,
    local_budgets: Budgets | None = None,
    size: int = 10,
    global_notion: NotionName = DEFAULT_NOTION,
    local_notion: NotionName = DEFAULT_NOTION,
    unit: Unit = "bits",
    worst_client: bool = False,
    group_blind: bool = False,
    volume: float | None = None,
) -> "pd.DataFrame":
    """Find the best accuracy at each pair of a global and a local budget.

    Args:
        counts: The table, which must have true labels.
        family: The rules to choose from. `any` is a ceiling for every model. `derived` is the best
            rule applied to this model's predictions, in sample. `hull` is `any` with each group's
            pooled confusion matrix held to a garbling of the model's.
        global_budgets: The limits on disparity over all clients together. Among them, 0 asks for
            exact fairness, and `None` or `inf` sets no limit. With `None` in place of the list,
            they run from exact fairness to where the budget stops costing accuracy.
        local_budgets: The limits on disparity within clients, given in the same way.
        size: The number of budgets on an axis that is left as `None`, at least 2.
        global_notion: The notion that the global budget limits: `statistical_parity`,
            `equalized_odds` or `equal_opportunity`.
        local_notion: The notion that the local budget limits.
        unit: With `bits`, a budget limits mutual information. With `gap`, it limits the difference
            between two groups' rates (0.05 is 5 points). With `ratio`, it is the least that the
            lowest group's rate of the favourable class may be, as a share of the highest group's:
            0.8 is the four-fifths rule, and here 1 is exact fairness and 0 no limit. A local gap
            or ratio holds at every client.
        worst_client: Whether every client is held to the local budget, not their weighted mean.
        group_blind: Whether the rule must be the same for every group.
        volume: The share of the rows that every rule must give the favourable class, such as the
            model's own. Without it, the most accurate rule for a rare outcome may select nobody.
            It does not go with the family `hull`.

    Returns:
        A data frame with a row for each pair. `global_budget` and `local_budget` hold `inf` for no
        limit, or as ratios 0. `accuracy` is reached within them, and nothing in the family exceeds
        `upper_bound`.
        `global_disparity`, `local_disparity`, `unique`, `redundant` and `masked` are the optimum's,
        in bits. Of equally accurate optima, a row shows the one with the least sum of both totals.
        The three parts are NaN if the two notions differ, since the totals then share no part.

    Raises:
        InputError: If the counts hold privacy noise, since nothing can then be proven of the rows.
        SolverError: If no solver's answer passes the checks.

    Example:
        Client A accepts only women and client B only men, so the pooled rows look fair.

        >>> import fl_fair as ff
        >>> y, sex, site = [1, 0, 0, 1] * 50, ["f", "m"] * 100, ["A", "A", "B", "B"] * 50
        >>> counts = ff.Counts.from_predictions(y, y, sensitive_features=sex, clients=site)
        >>> grid = ff.frontier(counts, global_budgets=[0], local_budgets=[0, 0.2, None], unit="gap")
        >>> grid["accuracy"].round(4).tolist()
        [0.5, 0.6, 1.0]
    """
    options = budget_of(
        global_notion=global_notion,
        local_notion=local_notion,
        unit=unit,
        worst_client=worst_client,
        group_blind=group_blind,
    )
    found = frontier_of(
        at_volume(problem_of(counts, family), volume),
        options,
        global_budgets=global_budgets,
        local_budgets=local_budgets,
        size=size,
    )
    _show_with_figure(found, family, unit)
    return found


def at_volume(problem: Problem, volume: float | None) -> Problem:
    """The problem with every rule held to this share of favourable decisions, if one is given."""
    if volume is None:
        return problem
    if problem.model is not None:
        raise InputError("A volume goes with rules and with the family any, but not with hull.")
    return replace(problem, volume=Goal(volume=volume).volume)


def model_volume(counts: Counts) -> float | None:
    """The model's own share of favourable decisions, unless it decides alike for everybody."""
    share = float(counts.array[..., counts.positive].sum() / counts.array.sum())
    return share if 1e-9 < share < 1 - 1e-9 else None


def _show_with_figure(frame: "pd.DataFrame", family: Family, unit: Unit) -> None:
    """Let a notebook draw this one frame, for as long as it is unchanged.

    A subclass would pass into pickles and fail comparisons of types. An attribute of the object
    passes into nothing, so slices and copies are plain tables.
    """
    original, as_table = frame.copy(), cast(Any, frame)._repr_html_

    def show() -> str | None:
        if not frame.equals(original):
            return as_table()
        from fl_fair.report.notebook import frontier_html

        return frontier_html(frame, family, unit)

    vars(frame)["_repr_html_"] = show


def frontier_of(
    problem: Problem,
    options: Budget,
    *,
    global_budgets: Budgets | None = None,
    local_budgets: Budgets | None = None,
    size: int = 10,
) -> "pd.DataFrame":
    """`frontier` for any signal, such as score bins. The limits in `options` are ignored."""
    import pandas as pd

    validate("size", size, Annotated[Count, Field(ge=2)])
    overall = _checked_axis("global_budgets", global_budgets)
    local = _checked_axis("local_budgets", local_budgets)
    optima = _Optima(problem, options)
    optima.find([(None, None)])
    if overall is None or local is None:
        # Exact fairness on one side can raise the other above its value without any limit.
        fair = slack(0.0, options.unit)
        optima.find([(fair, None), (None, fair)])
        most_global, most_local = optima.most_used()
        overall = overall or _axis(most_global, size, options.unit)
        local = local or _axis(most_local, size, options.unit)
    optima.find([*product(overall, [None]), *product([None], local)])
    points = list(product(overall, local))
    optima.find(points)

    distinct = list(dict.fromkeys(optima.found[point] for point in points))
    figures = dict(zip(distinct, _figures(problem, options, distinct), strict=True))
    none = 0.0 if options.unit == "ratio" else np.inf
    rows = [
        [*(none if limit is None else limit for limit in point), *figures[optima.found[point]]]
        for point in points
    ]
    return pd.DataFrame(rows, columns=_COLUMNS, dtype=np.float64)


class _Optima:
    """An optimum without one of the limits is the answer wherever it happens to keep that limit."""

    def __init__(self, problem: Problem, options: Budget) -> None:
        self.problem, self.options = problem, options
        self.found: dict[_Point, Solution] = {}
        self.used: dict[Solution, tuple[float, Floats]] = {}

    def find(self, points: list[_Point]) -> None:
        unsolved = {}
        for point in points:
            budget = replace(self.options, global_budget=point[0], local_budget=point[1])
            if point not in self.found and not self._reuse(point, budget):
                unsolved[point] = budget
        solutions = solve_each(self.problem, list(unsolved.values()), least_disparity=True)
        for point, best in zip(unsolved, solutions, strict=True):
            self.found[point] = best
            if None in point:
                self.used[best] = usage(self.problem, unsolved[point], best.joint)

    def _reuse(self, point: _Point, budget: Budget) -> bool:
        for looser in ((None, None), (point[0], None), (None, point[1])):
            best = self.found.get(looser)
            if best is not None and allowed_share(self.problem, budget, self.used[best]) == 1:
                self.found[point] = best
                return True
        return False

    def most_used(self) -> tuple[float, float]:
        used = self.used.values()
        return max(overall for overall, _ in used), max(float(local.max()) for _, local in used)


def _checked_axis(name: str, budgets: Budgets | None) -> list[float | None] | None:
    if budgets is None:
        return None
    if isinstance(budgets, str | dict) or not isinstance(budgets, Iterable):
        raise InputTypeError(f"{name} must be a list of budgets; got {budgets!r}.")
    axis = [None if isinstance(limit, float) and limit == np.inf else limit for limit in budgets]
    if not axis:
        raise InputError(f"{name} is empty. Give at least one budget, or leave it out.")
    for position, limit in enumerate(axis):
        if limit is not None:
            validate(f"{name}[{position}]", limit, NonNegative)
    return [None if limit is None else float(limit) for limit in axis]


def _axis(most: float, size: int, unit: Unit) -> list[float | None]:
    # Rounded up to two digits, so that solver noise does not move the grid.
    most = max(round(most, 6), 0.001)
    digit = 10.0 ** (math.floor(math.log10(most)) - 1)
    top = round(math.ceil(round(most / digit, 6)) * digit, 12)
    # Bits grow with the square of a gap, and accuracy about in step with the gap.
    steps = np.linspace(0, 1, size) ** (2 if unit == "bits" else 1)
    return [float(f"{slack(top * step, unit):.6g}") for step in steps]


def _figures(problem: Problem, options: Budget, optima: list[Solution]) -> Floats:
    """The columns after the budgets, a row for each optimum."""
    positive, notion = problem.positive, options.global_notion
    figures = np.full((len(optima), len(_COLUMNS) - 2), np.nan)
    for row, best in zip(figures, optima, strict=True):
        row[:4] = (
            best.accuracy,
            best.upper_bound,
            global_disparity(best.joint, notion, positive),
            local_disparity(best.joint, options.local_notion, positive),
        )
    if notion == options.local_notion and not np.isnan(figures[:, :4]).any():
        samples = np.array([slices(best.joint, notion, positive) for best in optima])
        split = decompose_slices(samples)
        figures[:, 4:] = np.transpose([split[part] for part in PARTS])
    return figures
