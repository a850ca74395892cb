"""Adult under a rule without a margin, beside central trees under the same rule."""

from collections.abc import Iterator

import numpy as np

import fl_fair as ff
from benchmarks.panel import central
from benchmarks.panel.cases import Case, Folders, iid
from benchmarks.panel.trial import Trial, trial
from fl_fair.analysis.measures import measure

TITLE = "A rule on 2 clients of Adult"
COLUMNS = ("Trees", "Their disparity", "fl-fair", "Its disparity", "Behind")
# Each budget, and the figure that it limits.
BUDGETS = {
    "0.001 bits, global and local": (
        {"unit": "bits", "global_budget": 0.001, "local_budget": 0.001},
        "global_disparity",
    ),
    "A global gap of 0.01": (
        {"unit": "gap", "global_budget": 0.01, "local_budget": None},
        "global_gap",
    ),
}


def rows(folders: Folders, seeds: range, overrides: list[str]) -> Iterator[list[str]]:
    for name, (budget, figure) in BUDGETS.items():
        bound = " ".join(f"bound.{key}={value or 'null'}" for key, value in budget.items())
        case = Case(name, "adult", f"{iid(2)} postprocess=budget bound.confidence=null {bound}")
        found = []
        for seed in seeds:
            with trial(case, folders, [f"seed={seed}", *overrides]) as done:
                theirs, ours = _trees(done, budget, seed), done.run.summary["postprocessed"]
            found.append([each[key] for each in (theirs, ours) for key in ("accuracy", figure)])
        trees, their_figure, own, own_figure = np.mean(found, axis=0)
        cells = [
            f"{100 * trees:.2f}",
            f"{their_figure:.4f}",
            f"{100 * own:.2f}",
            f"{own_figure:.4f}",
        ]
        yield [name, *cells, f"{100 * (trees - own):.2f}"]


def _trees(done: Trial, budget: dict, seed: int) -> dict:
    """The rule is fitted on the training and validation rows, as the run's own is."""
    train, validation, test = (central.pooled(done.clients, part) for part in central.PARTS)
    model, parts = central.trees(train, seed), [train, validation]
    rule = ff.BudgetClassifier(**budget, confidence=None, seed=seed).fit(
        model.predict_proba(np.vstack([part.table for part in parts])),
        np.concatenate([part.labels for part in parts]),
        sensitive_features=np.concatenate([part.groups for part in parts]),
        clients=np.concatenate([part.clients for part in parts]),
    )
    who = {"sensitive_features": test.groups, "clients": test.clients}
    decisions = rule.predict(model.predict_proba(test.table), **who)
    counts = ff.Counts.from_predictions(test.labels, decisions, **who)
    return {"accuracy": counts.accuracy, **measure(counts).to_dict()}
