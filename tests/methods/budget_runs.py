"""Runs of `strategy=budget` on made-up people, and the budgets that they must keep."""

import numpy as np
import pandas as pd
import pytest

import fl_fair as ff


def people(*, groups=2, classes=2, opposed=False, rows=4000, seed=0):
    """The label depends on a merit and on the group, which another column gives away in part."""
    rng = np.random.default_rng(seed)
    group, site, merit = (
        rng.integers(groups, size=rows),
        rng.integers(2, size=rows),
        rng.normal(size=rows),
    )
    side = np.linspace(-1, 1, groups)[group]
    favour = side * (1 - 2 * site if opposed else 1)
    score = merit + 0.6 * favour + rng.normal(0, 0.6, rows)
    label = np.digitize(score, np.quantile(score, np.arange(1, classes) / classes))
    columns = {"merit": merit + 0.2 * favour, "proxy": side + rng.normal(0, 0.5, rows)}
    return pd.DataFrame(columns | {"sex": group, "site": site, "y": label})


def trained(frame, *overrides, **options):
    common = ("strategy=budget", "data.use_sensitive=false", "evaluate_on=all", "rounds=24")
    roles = {"label": "y", "sensitive": "sex", "client": "site"}
    return ff.run(*common, *overrides, data=frame, **roles, **options)


# Chance alone sets two sites of this size apart by about 0.001 bits, or a gap of 0.1.
GAPS = "bound.unit=gap bound.global_budget=0.05 bound.local_budget=0.12"
CASES = {
    "bits": ({}, "bound.local_budget=0.003"),
    "odds": ({}, "notion=equalized_odds bound.global_budget=0.003 bound.local_budget=0.003"),
    "two notions": (
        {},
        "bound.global_notion=equal_opportunity bound.unit=bits bound.local_budget=0.05",
    ),
    "three groups": ({"groups": 3}, GAPS),
    "ratio": ({}, "bound.unit=ratio bound.global_budget=0.9 bound.local_budget=0.8"),
    "three classes": (
        {"classes": 3},
        "data.positive=2 bound.global_budget=0.01 bound.local_budget=0.01",
    ),
    "opposed": ({"opposed": True}, "bound.worst_client=true bound.local_budget=0.003"),
}
# The other cases vary only the budget, and are among the slow checks.
QUICK_CASES = ["odds", "three groups", "three classes", "opposed"]


def check_stored_model(case):
    frame = people(**CASES[case][0])
    run = trained(frame, *CASES[case][1].split())
    assert {check["status"] for check in run.summary["checks"].values()} == {"met"}
    assert run.summary["method"] == {
        "name": "BudgetTraining",
        "personal": case == "opposed",
        "sent": ["counts of training rows"],
    }
    decisions = run.predict(frame.drop(columns=["sex", "y"]))
    assert (decisions == frame.y).mean() == pytest.approx(run.summary["accuracy"], abs=1e-3)
    assert run.summary["accuracy"] > 1 / frame.y.nunique() + 0.15
