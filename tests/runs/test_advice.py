import pytest

from fl_fair import load_run
from fl_fair.cli.main import main
from fl_fair.experiments.config import load_settings
from fl_fair.report.words.next_run import next_step
from tests.small_runs import small_run


def audit_with(**entries):
    return {"checks": {}, "concerns": [], "fixes": [], "rule_flaw": None} | entries


def test_the_fix_delivers_what_the_diagnosis_quotes(tmp_path):
    first = small_run(tmp_path / "first", "data.rows=20000", "rounds=4").summary
    advice = first["advice"]["command"].split()
    assert advice == ["postprocess=budget"] and first["fixes"][-1]["from_scores"]
    run = small_run(tmp_path / "next", "data.rows=20000", "rounds=4", *advice)
    after = run.summary["postprocessed"]
    # The quote closes the gap on the test rows. A gap that chance leaves there moves half as many.
    leeway = 0.005 + after["global_gap"] / 2
    assert after["accuracy"] == pytest.approx(first["fixes"][-1]["accuracy"], abs=leeway)
    assert after["diagnosis"][-1].endswith(after["advice"]["command"])


def test_a_concern_gets_a_gap_budget_that_would_remove_it():
    audit = audit_with(concerns=[{"rate": 0.011, "other_rate": 0.02}])
    assert next_step(audit, load_settings([])).command == "postprocess=budget"
    own = load_settings(["bound.global_budget=0.01"])
    settings = load_settings(next_step(audit, own).command.split())
    assert (settings.budget.unit, settings.budget.global_budget) == ("gap", 0.002)
    assert settings.postprocess is not None


@pytest.mark.parametrize(
    ("overrides", "status", "measured", "ending"),
    [
        (["seed=3"], "met", 0, "seed=4"),
        (["evaluate_on=all"], "unclear", 0.02, "evaluate_on=test"),
        (["bound.group_blind=true"], "exceeded", 0.02, "budget data.use_sensitive=false"),
        (
            ["data.use_sensitive=false"],
            "exceeded",
            0.02,
            "strategy=budget data.use_sensitive=false",
        ),
        (["strategy=budget"], "exceeded", 0.02, "strategy.margin=0.35"),
        (["strategy=budget", "strategy.margin=0.6"], "exceeded", 0.02, "postprocess=budget"),
        (["strategy=budget", "training.finetune_epochs=1"], "exceeded", 0.02, "finetune_epochs=0"),
        (["postprocess=budget", "bound.confidence=null"], "exceeded", 0.02, "confidence=auto"),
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
    advice = next_step(audit_with(checks={"local": check}), settings)
    assert advice.command.endswith(ending)
    assert load_settings([*overrides, *advice.command.split()]) != settings


def test_a_missed_ratio_is_raised():
    limits = ["bound.unit=ratio", "bound.global_budget=0.8", "bound.local_budget=0.8"]
    check = {"status": "exceeded", "limit": 0.8, "measured": 0.75, "unit": "ratio"}
    settings = load_settings(["postprocess=budget", *limits])
    advice = next_step(audit_with(checks={"global": check}), settings)
    assert advice.command.endswith("bound.global_budget=0.85")


def test_a_lottery_is_replaced_by_training():
    blind = ["postprocess=budget", "bound.group_blind=true", "bound.confidence=0.95"]
    audit = audit_with(rule_flaw="lottery", goal={"objective": "accuracy", "volume": None})
    advice = next_step(audit, load_settings(blind)).command.split()
    settings = load_settings([*blind, *advice])
    assert (settings.strategy.name, settings.postprocess) == ("budget", None)


def test_a_run_without_a_rule_is_not_told_to_drop_its_rule():
    check = {"status": "exceeded", "limit": 0.01, "measured": 0.3, "unit": "bits"}
    goal = {"objective": "accuracy", "volume": None}
    audit = audit_with(checks={"global": check}, fixes=[{"flaw": "lottery"}], goal=goal)
    advice = next_step(audit, load_settings(["strategy=budget", "rounds=60"]))
    assert advice.command == "rounds=120 training.decay=0.96"


def test_a_budget_that_training_missed_is_told_everywhere(tmp_path, capsys):
    overrides = ["data=synthetic", "data.rows=3000", "strategy=budget", "rounds=5"]
    assert main(["run", *overrides, "strategy.step=0.001", f"output_dir={tmp_path}"]) == 0
    summary = load_run(tmp_path).summary
    assert "global disparity" in summary["method"]["shortfall"]
    assert "rounds=60" in summary["advice"]["command"]
    for text in (capsys.readouterr().out, (tmp_path / "report.html").read_text()):
        assert "not reached: on the training rows" in " ".join(text.split())


@pytest.mark.parametrize(
    ("notion", "classes", "ending"),
    [
        ("statistical_parity", 3, "decay=0.96"),
        ("equal_opportunity", 2, "decay=0.96"),
        ("equal_opportunity", 3, "postprocess=budget"),
        ("equalized_odds", 3, "postprocess=budget"),
    ],
)
def test_more_rounds_are_advised_only_for_what_prices_steer(notion, classes, ending):
    audit = audit_with(method={"missed_in_training": True})
    settings = load_settings(["strategy=budget", f"notion={notion}"])
    assert next_step(audit, settings, classes=classes).command.endswith(ending)
