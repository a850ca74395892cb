import numpy as np
import pandas as pd
import pytest

import fl_fair as ff
from fl_fair.core.budget import Budget
from fl_fair.methods.budget import BudgetTraining
from tests.small_runs import stored

LAYERS = ["0.weight", "0.bias", "2.weight", "2.bias", "4.weight", "4.bias"]


def method(**budget):
    options = {"step": 0.5, "margin": 0.0, "personal_layers": 2, "keep": "best"}
    return BudgetTraining(run_budget=Budget(**budget), **options)


def table(rows=1000, **rates):
    """Each client's rates of positive predictions by group, with every prediction right."""
    cells = np.array([[np.diag([1 - rate, rate]) for rate in own] for own in rates.values()])
    return ff.Counts(np.rint(rows * cells).swapaxes(0, 1), clients=list(rates))


def test_a_round_computed_by_hand():
    steering = method(global_budget=0.1, unit="gap")
    steering.observe(table(rows=980, a=(0.3, 0.7)), {})
    # u = ±0.2 / 0.25, of which the budget allows a quarter, and 980 rows make 98% of a step.
    price = 0.5 * (0.8 * 0.98 - 0.2)
    expected = [[1 - price, 1 + price], [1 + price, 1 - price]]
    assert steering.instruct("a") == pytest.approx(np.array(expected))
    assert "global gap is 0.4, against 0.1" in steering.assess_round()[1]


@pytest.mark.parametrize(
    ("unit", "limit"),
    [("gap", 0.4), ("ratio", 3 / 7), ("bits", 1 + 0.3 * np.log2(0.3) + 0.7 * np.log2(0.7))],
)
def test_prices_rest_at_the_budget_and_fall_within_it(unit, limit):
    steering = method(global_budget=limit, unit=unit)
    seen = []
    for rates in ((0.1, 0.9), (0.3, 0.7), (0.4, 0.6)):
        steering.observe(table(rows=10**7, a=rates), {})
        seen.append(steering.instruct("a")[0, 1])
    assert seen[0] > 1 and seen[1] == pytest.approx(seen[0], abs=1e-4) and seen[2] < seen[1]
    assert steering.assess_round() == (1.0, "")


def test_only_a_client_with_a_limit_gets_a_price_and_an_absent_one_keeps_its_own():
    steering = method(local_budget={"a": 0.01, "c": 0.01})
    steering.observe(table(a=(0.3, 0.7), b=(0.3, 0.7)), {})
    first = steering.instruct("a")
    assert first[0, 1] > 1 and (steering.instruct("b") == 1).all()
    assert steering.instruct("c") is None
    steering.observe(table(b=(0.3, 0.7), c=(0.7, 0.3)), {})
    assert np.array_equal(steering.instruct("a"), first) and steering.instruct("c")[0, 1] < 1


@pytest.mark.parametrize(
    ("rows", "second", "own"),
    [(1000, (0.7, 0.3), LAYERS[2:]), (1000, (0.4, 0.6), []), (10, (0.6, 0.4), [])],
)
def test_layers_become_personal_only_for_opposite_needs_beyond_chance(rows, second, own):
    steering = method(local_budget=0.001)
    steering.observe(table(rows, a=(0.2, 0.8), b=second), {})
    assert steering.keep_apart(LAYERS) == own


def test_privacy_noise_neither_picks_a_round_nor_makes_layers_personal():
    for seed in range(20):
        steering = method(global_budget=0.001, local_budget=0.001)
        steering.observe(table(a=(0.5, 0.5), b=(0.5, 0.5)).with_noise(0.02, seed), {})
        assert steering.assess_round()[0] is None and not steering.keep_apart(LAYERS)
        assert np.isfinite(steering.weights).all() and (steering.weights > 0).all()


@pytest.mark.parametrize("notion", ["statistical_parity", "equalized_odds"])
@pytest.mark.parametrize(("unit", "limit"), [("bits", 0.001), ("gap", 0.02), ("ratio", 0.95)])
def test_privacy_noise_alone_is_not_called_a_missed_budget(notion, unit, limit):
    def misses(counts, epsilon):
        notions = {"global_notion": notion, "local_notion": notion}
        for seed in range(20):
            steering = method(global_budget=limit, local_budget=limit, unit=unit, **notions)
            steering.observe(counts.with_noise(epsilon, seed), {})
            yield bool(steering.assess_round()[1])

    fair, unfair = [[400, 100], [100, 400]], [[200, 300], [20, 480]]
    for epsilon in (0.001, 0.02, 0.1):
        assert sum(misses(ff.Counts([[fair] * 3, [fair] * 3]), epsilon)) <= 1
    assert all(misses(ff.Counts([[fair] * 3, [unfair] * 3]), 0.1))


def people(*, groups=2, classes=2, opposed=False, rows=4000):
    """The label depends on a merit and on the group, which another column gives away in part."""
    rng = np.random.default_rng(0)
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
    common = ("strategy=budget", "data.use_sensitive=false", "evaluate_on=all", "rounds=15")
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


@pytest.mark.parametrize("case", CASES)
def test_the_stored_model_keeps_the_budgets_without_the_group(case):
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


def test_it_resumes_exactly(tmp_path):
    frame = people(opposed=True)
    whole = trained(frame, "rounds=7", output_dir=tmp_path / "whole")
    trained(frame, "rounds=3", output_dir=tmp_path / "cut")
    cut = trained(frame, "rounds=7", "resume=true", output_dir=tmp_path / "cut")
    assert stored(cut.path) == stored(whole.path) and cut.summary == whole.summary
    assert whole.summary["personal_models"] == 2


@pytest.mark.parametrize(("second", "negative"), [((0.2, 0.8), True), ((0.8, 0.2), False)])
def test_weights_turn_negative_only_after_prices_rose_in_vain_and_alike(second, negative):
    steering, lowest = method(local_budget=0.001), []
    for _ in range(6):
        steering.observe(table(a=(0.2, 0.8), b=second), {})
        lowest.append(steering.instruct("a").min())
    assert min(lowest[:3]) > 0 and (lowest[-1] < 0) == negative
