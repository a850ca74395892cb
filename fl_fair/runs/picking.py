"""Picks each method's setting in a comparison. It reads validation figures only.

The options of the strategy, the regulariser and post-processing are picked over, and so are
`training`, `model` and `rounds`. All other settings make up the scenario.
"""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from fl_fair.analysis.auditing.budget_checks import excess_over
from fl_fair.core.budget import Unit
from fl_fair.core.errors import InputError
from fl_fair.runs.comparison import Comparison, SeedGroup, identity
from fl_fair.runs.learning import is_near_chance
from fl_fair.runs.method_names import NAMING, is_tunable
from fl_fair.runs.selection import score
from fl_fair.runs.summary import is_number, summary_of, validation_figures


def pick(comparison: Comparison, criterion: str) -> Comparison:
    """Keep the best setting of each method in each scenario. A tie goes to the earlier one.

    `criterion` is one of `training.select_by`, and is applied to the means over a setting's seeds.
    """
    rivals: dict[str, list[SeedGroup]] = {}
    for row in comparison.rows:
        fixed = {key: value for key, value in row.settings.items() if not is_tunable(key)}
        scenario = {key: fixed[key] for key in fixed if key not in NAMING}
        rivals.setdefault(identity([row.method, scenario]), []).append(row)
    rows = [_best(settings, criterion) for settings in rivals.values()]
    return replace(comparison, rows=rows, picked_by=criterion)


def _best(rows: Sequence[SeedGroup], criterion: str) -> SeedGroup:
    def excess(row: SeedGroup) -> float:
        limits = _limits(row) if criterion == "budget" else {}
        unit: Unit = row.settings.get("bound.unit") or "bits"
        overs = (excess_over(limit, _mean(row, key), unit) for key, limit in limits.items())
        return float(sum(max(over, 0.0) for over in overs))

    def rank(row: SeedGroup) -> tuple[bool, bool, float]:
        """Under `budget`, a model that has not learnt gets no credit for being within it."""
        if criterion != "budget":
            return True, True, _mean(row, criterion)
        classes = len(row.runs[0].counts[-1].classes)
        balanced = fmean(validation_figures(run).get("balanced_accuracy", 1) for run in row.runs)
        useful = not is_near_chance(balanced, classes)
        settled = all(summary_of(run).model_flaw != "improving" for run in row.runs)
        return useful, settled and not excess(row), score(_mean(row, "accuracy"), excess(row))

    best = max(rows, key=rank)
    return replace(best, over_budget=excess(best) > 0)


def _mean(row: SeedGroup, key: str) -> float:
    values = []
    for run in row.runs:
        figures = validation_figures(run)
        if not figures or run.config.get("evaluate_on", "test") != "test":
            raise InputError(
                f"--pick needs both validation and test figures, which {run.path} lacks. Run it "
                "again in a new folder, with evaluate_on=test, split.validation above 0 and "
                "training.validate=true."
            )
        if key.endswith("_ratio") and key.replace("ratio", "gap") in figures:
            figures.setdefault(key, 1.0)  # Nobody is selected, which keeps every ratio.
        if key not in figures:
            raise InputError(
                f"--pick needs {key}, which is undefined on the validation rows of {run.path}. "
                "Raise split.validation."
            )
        values.append(figures[key])
    return fmean(values)


def _limits(row: SeedGroup) -> dict[str, float]:
    """The row's budgets, by the figure that each one limits."""
    get, limits = row.settings.get, {}
    unit = get("bound.unit") or "bits"
    unstored = any(key.startswith("bound.local_budget.") for key in row.settings)
    for side, place in (("global", "global"), ("local", "worst_client")):
        if is_number(get(f"bound.{side}_budget")):
            figure = f"{side}_disparity" if unit == "bits" else f"{place}_{unit}"
            limits[figure] = row.settings[f"bound.{side}_budget"]
            unstored |= get(f"bound.{side}_notion") != get("notion")
            unstored |= side == "local" and unit == "bits" and bool(get("bound.worst_client"))
    if unstored:
        raise InputError(
            f"{row.runs[0].path} stores no validation figure for a budget on single clients, or "
            "under another notion than the run's. Use --pick accuracy or --pick balanced_accuracy."
        )
    return limits
