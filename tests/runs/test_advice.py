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
    ("overrides", "status", "ending"),
    [
        (["seed=3"], "met", "seed=4"),
        (["evaluate_on=all"], "unclear", "evaluate_on=test"),
        (["bound.group_blind=true"], "exceeded", "postprocess=budget"),
        (["postprocess=budget"], "exceeded", "bound.local_budget=0.00025"),
        (
            ["postprocess=budget", "bound.local_budget={0:0.001}"],
            "exceeded",
            "postprocess.fit_on=validation",
        ),
    ],
)
def test_each_outcome_has_its_next_step(overrides, status, ending):
    audit = {"checks": {"local": {"status": status, "limit": 0.001, "measured": 0.004}}}
    assert next_step(audit, load_settings(overrides)).endswith(f"try next: {ending}")
    load_settings([*overrides, ending])
