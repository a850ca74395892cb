import re

import pytest

from fl_fair.experiments.config import load_settings
from fl_fair.runs.advice import next_step
from tests.small_runs import small_run


def test_the_diagnosis_ends_with_overrides_that_work(tmp_path):
    advice = small_run(tmp_path / "first", "data.rows=6000").summary["diagnosis"][-1]
    assert "try next: postprocess=budget" in advice
    blind = re.search(r"the group: (.*)\)", advice)[1].split()
    after = small_run(tmp_path / "next", "data.rows=6000", *blind).summary["postprocessed"]
    assert after["rule"]["uses_group"] is False
    assert "try next: " in after["diagnosis"][-1]


@pytest.mark.parametrize(
    ("overrides", "status", "measured", "ending"),
    [
        (["seed=3"], "met", 0, "seed=4"),
        (["evaluate_on=all"], "unclear", 0.02, "evaluate_on=test"),
        (["bound.group_blind=true"], "exceeded", 0.02, "postprocess=budget"),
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
    advice = next_step({"checks": {"local": check}}, settings)
    assert advice.endswith(ending)
    assert load_settings([*overrides, *advice.partition("try next: ")[2].split()]) != settings
