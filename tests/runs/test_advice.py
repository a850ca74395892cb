import pytest

from fl_fair.experiments.config import load_settings
from fl_fair.runs.advice import next_step
from tests.small_runs import small_run


def test_the_fix_delivers_what_the_diagnosis_quotes(tmp_path):
    first = small_run(tmp_path / "first", "data.rows=20000").summary
    advice = first["diagnosis"][-1].partition("try next: ")[2].split()
    assert advice == ["postprocess=budget"] and first["fixes"][-1]["from_scores"]
    after = small_run(tmp_path / "next", "data.rows=20000", *advice).summary["postprocessed"]
    assert after["accuracy"] == pytest.approx(first["fixes"][-1]["accuracy"], abs=0.01)
    assert "try next: " in after["diagnosis"][-1]


def test_a_concern_gets_a_gap_budget_that_would_remove_it():
    audit = {"checks": {}, "concerns": [{"rate": 0.011, "other_rate": 0.02}]}
    settings = load_settings(next_step(audit, load_settings([])).partition("next: ")[2].split())
    assert (settings.budget.unit, settings.budget.global_budget) == ("gap", 0.002)
    assert settings.postprocess is not None


@pytest.mark.parametrize(
    ("overrides", "status", "measured", "ending"),
    [
        (["seed=3"], "met", 0, "seed=4"),
        (["evaluate_on=all"], "unclear", 0.02, "evaluate_on=test"),
        (["bound.group_blind=true"], "exceeded", 0.02, "data.use_sensitive=false"),
        # √0.0225 is 0.05 above √0.01, and 0.05 below that is √0.0025.
        (["postprocess=budget"], "exceeded", 0.0225, "bound.local_budget=0.0025"),
        (["postprocess=budget", "bound.unit=gap"], "exceeded", 0.013, "bound.local_budget=0.007"),
        (["postprocess=budget"], "exceeded", 0.05, "split.validation=0.3"),
        (["postprocess=budget", "bound.local_budget={0:0.01}"], "exceeded", 0.02, "validation=0.3"),
    ],
)
def test_each_outcome_has_its_next_step(overrides, status, measured, ending):
    settings = load_settings(overrides)
    check = {"status": status, "limit": 0.01, "measured": measured, "unit": settings.budget.unit}
    advice = next_step({"checks": {"local": check}, "concerns": []}, settings)
    assert advice.endswith(ending)
    assert load_settings([*overrides, *advice.partition("try next: ")[2].split()]) != settings
