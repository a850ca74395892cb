import re
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

import fl_fair as ff
from fl_fair.analysis.assurance import find_misses
from fl_fair.analysis.fitting.margin import certify
from fl_fair.core.budget import Budget
from fl_fair.methods.budget import BudgetTraining
from tests.methods.budget_runs import QUICK_CASES, check_stored_model, people, trained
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
    # 70% of the rows have the lower weight, and the mean weight is brought back to 1.
    assert steering.instruct("a") == pytest.approx(np.array(expected) / (1 - 0.4 * price))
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
        seen.append(-steering.prices["global"][0, 0, 1])
    assert seen[0] > 0 and seen[1] == pytest.approx(seen[0], abs=1e-4) and seen[2] < seen[1]
    assert steering.assess_round()[1] == ""


def test_only_a_client_with_a_limit_gets_a_price_and_an_absent_one_keeps_its_own():
    steering = method(local_budget={"a": 0.01, "c": 0.01})
    steering.observe(table(a=(0.3, 0.7), b=(0.3, 0.7)), {})
    first = steering.instruct("a") / steering.instruct("b")
    assert first[0, 1] > 1 and np.ptp(steering.instruct("b")) == 0
    assert steering.instruct("c") is None
    steering.observe(table(b=(0.3, 0.7), c=(0.7, 0.3)), {})
    assert steering.instruct("a") / steering.instruct("b") == pytest.approx(first)
    assert steering.instruct("c")[0, 1] < steering.instruct("b")[0, 1]


@pytest.mark.parametrize(
    ("rows", "second", "own"),
    [(1000, (0.7, 0.3), LAYERS[2:]), (1000, (0.4, 0.6), []), (10, (0.6, 0.4), [])],
)
def test_layers_become_personal_only_for_opposite_needs_beyond_chance(rows, second, own):
    steering = method(local_budget=0.001)
    for _ in range(6):
        assert not steering.keep_apart(LAYERS)
        steering.observe(table(rows, a=(0.2, 0.8), b=second), {})
    assert steering.keep_apart(LAYERS) == own


def test_opposed_clients_train_for_no_other_label_and_personal_layers_start_without_prices():
    steering, opposed = method(local_budget=0.001), table(a=(0.1, 0.9), b=(0.7, 0.3))
    for _ in range(5):
        steering.observe(opposed, {})
        assert steering.instruct("a").min() > 0
    steering.observe(opposed, {})
    assert steering.keep_apart(LAYERS) and (steering.instruct("a") == 1).all()


@pytest.mark.parametrize(("fair_rounds", "tried"), [(8, True), (9, False)])
def test_personal_layers_are_tried_if_opposite_needs_show_by_the_tenth_round(fair_rounds, tried):
    steering = method(local_budget=0.001)
    fair, opposed = table(a=(0.5, 0.5), b=(0.5, 0.5)), table(a=(0.2, 0.8), b=(0.8, 0.2))
    merits(steering, *[fair] * fair_rounds, *[opposed] * 3)
    assert bool(steering.keep_apart(LAYERS)) == tried


def merits(steering, *tables):
    return [steering.observe(each, {}) or steering.assess_round()[0] for each in tables]


@pytest.mark.parametrize(("gap", "earned"), [(0.1, True), (0.4, False)])
def test_personal_layers_stay_only_if_they_halve_the_excess(gap, earned):
    steering, low, high = method(local_budget=0.001), 0.5 - gap / 2, 0.5 + gap / 2
    shared, personal = table(a=(0.2, 0.8), b=(0.8, 0.2)), table(a=(low, high), b=(high, low))
    found = merits(steering, *[shared] * 6, *[personal] * 10)
    assert bool(steering.keep_apart(LAYERS)) == earned
    assert (np.argmax(found) >= 6) == earned


def test_a_trial_of_personal_layers_goes_on_while_the_excess_falls():
    steering = method(local_budget=0.001)
    merits(steering, *[table(a=(0.1, 0.9), b=(0.9, 0.1))] * 15)
    for low, goes_on in [(0.15, True), (0.2, True), (0.2, False)]:
        steering.observe(table(a=(low, 1 - low), b=(1 - low, low)), {})
        assert bool(steering.keep_apart(LAYERS)) == goes_on


def test_no_round_is_picked_for_being_fair_without_having_learnt():
    def model(right, gap):
        rates = [[[r, 1 - r], [1 - r, r]] for r in (right, right)]
        return ff.Counts(
            np.rint(5000 * np.array(rates) * [[[1 + gap], [1 - gap]], [[1], [1]]])[:, None]
        )

    guessing, half_trained, unfair = model(0.503, 0), model(0.7, 0), model(0.85, 0.6)
    for early, late in ((guessing, guessing), (half_trained, unfair)):
        found = merits(method(global_budget=0.001), *[early] * 14, late, unfair, guessing)
        assert found[int(np.argmax(found))] == found[15] > 1
    assert np.argmax(merits(method(global_budget=0.001), *[unfair] * 15, half_trained)) == 15


def test_chance_in_small_clients_gets_no_price_and_is_no_miss():
    rng = np.random.default_rng(0)
    counts = ff.Counts(rng.multinomial(20, [1 / 8] * 8, 500).reshape(500, 2, 2, 2).swapaxes(0, 1))
    steering = method(local_budget=0.001)
    steering.observe(counts, {})
    assert np.abs(steering.weights - 1).max() < 0.03 and steering.assess_round()[1] == ""


@pytest.mark.parametrize(
    ("training", "validation", "priced"),
    [
        ([[500, 0], [0, 500]], [[[90, 10], [50, 50]], [[50, 50], [10, 90]]], True),  # by heart
        ([[350, 150], [150, 350]], [[[90, 10], [50, 50]], [[50, 50], [10, 90]]], True),  # unlike
        ([[350, 150], [150, 350]], [[[73, 27], [33, 67]], [[67, 33], [27, 73]]], False),  # chance
    ],
)
def test_validation_rows_steer_as_far_as_the_training_rows_mislead(training, validation, priced):
    steering = method(global_budget=0.001, global_notion="equalized_odds")
    steering.observe_validation(ff.Counts(np.array(validation)[:, None]))
    steering.observe(ff.Counts([[training], [training]]), {})
    weights, shortfall = steering.instruct(0), steering.assess_round()[1]
    assert (weights[0, 1] > 1.1 * weights[1, 1]) == priced == ("validation rows" in shortfall)


def test_privacy_noise_neither_picks_a_round_nor_makes_layers_personal():
    for seed in range(20):
        steering = method(global_budget=0.001, local_budget=0.001)
        for number in range(6):
            fair = table(a=(0.5, 0.5), b=(0.5, 0.5))
            steering.observe(fair.with_noise(0.02, 6 * seed + number), {})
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


@pytest.mark.parametrize("case", QUICK_CASES)
def test_the_stored_model_keeps_the_budgets_without_the_group(case):
    check_stored_model(case)


@pytest.mark.usefixtures("scratch")
def test_it_resumes_exactly(tmp_path):
    frame = people(opposed=True)
    whole = trained(frame, "rounds=17", output_dir=tmp_path / "whole")
    trained(frame, "rounds=7", output_dir=tmp_path / "cut")
    cut = trained(frame, "rounds=17", "resume=true", output_dir=tmp_path / "cut")
    assert stored(cut.path) == stored(whole.path) and cut.summary == whole.summary
    assert whole.summary["personal_models"] == 2


def test_a_row_with_a_negative_weight_trains_for_the_other_classes():
    client = SimpleNamespace(instruction=np.array([[2.0, -4.0, 1.0]]), classes="abc")
    assert method().row_weights(client).tolist() == [[[2, 0, 0], [2, 0, 2], [0, 0, 1]]]


def new_people_disparity(run, **shape):
    frame = people(rows=100_000, seed=1, **shape)
    decisions = run.predict(frame.drop(columns=["sex", "y"]))
    counts = ff.Counts.from_predictions(frame.y, decisions, sensitive_features=frame.sex)
    return ff.decompose(counts).global_disparity


def test_a_certificate_is_given_on_the_test_rows_and_holds_for_new_people():
    budgets = ["bound.global_budget=0.004", "bound.local_budget=0.004", "bound.confidence=0.95"]
    run = trained(people(rows=15_000), "evaluate_on=test", "split.test=0.4", *budgets)
    assert run.summary["method"]["certificate"] == {"confidence": 0.95, "rows": 6000}
    assert "shortfall" not in run.summary["method"] and run.summary["accuracy"] > 0.7
    assert new_people_disparity(run) < 0.004
    assert "Certified: with 95% confidence" in run._repr_html_()


def test_too_few_test_rows_give_no_certificate_and_the_run_says_so_first():
    run = trained(people(rows=1000), "evaluate_on=test", "bound.confidence=0.95", "rounds=2")
    assert "certificate" not in run.summary["method"]
    assert re.match("This model is not certified.*too few", run.summary["method"]["shortfall"])
    with pytest.warns(ff.FlFairWarning, match="not certified"):
        run.predict(people(rows=10))


@pytest.mark.parametrize(("name", "cause"), [("other", "no test row"), (None, "left out")])
def test_no_certificate_speaks_for_people_whom_the_test_lacks(name, cause):
    frame = people(rows=3000).astype({"sex": object})
    frame["part"] = np.resize(["train", "test"], len(frame))
    frame.loc[(frame.y == 0) & ((frame.part == "train") | (name is None)), "sex"] = name
    budget = "bound.unit=gap", "bound.global_budget=0.3", "bound.local_budget=null"
    settings = "evaluate_on=test", "data.split_column=part", "bound.confidence=0.95", "rounds=8"
    with warnings.catch_warnings(action="ignore"):
        method = trained(frame, *budget, *settings).summary["method"]
    assert "certificate" not in method and cause in method["shortfall"]


@pytest.mark.parametrize("setting", ["evaluate_on=all", "evaluate_on=validation"])
def test_a_certificate_needs_rows_on_which_nothing_is_chosen(setting):
    with pytest.raises(ff.InputError, match="evaluate_on must be test"):
        trained(people(), "bound.confidence=0.95", setting)


@pytest.mark.parametrize("notion", ["statistical_parity", "equalized_odds"])
@pytest.mark.parametrize("unit", ["bits", "gap", "ratio"])
def test_a_model_just_over_its_budget_is_seldom_certified(notion, unit):
    rng = np.random.default_rng(0)
    rates = np.array([[0.25, 0.65], [0.35, 0.75]])[:, None].repeat(2, axis=1)
    shares = np.stack([1 - rates, rates], axis=-1) / 8
    true = ff.audit(ff.Counts(np.rint(shares * 1e7)), notion=notion)
    limit = {"bits": true.global_disparity, "gap": true.global_gap, "ratio": true.global_ratio}[
        unit
    ]
    passed = {}
    for room in (1, 2):
        loose = {"bits": limit * room**2, "gap": limit * room, "ratio": limit**room}[unit]
        budget = Budget(global_budget=loose, unit=unit, global_notion=notion)
        samples = rng.multinomial(6000, shares.ravel(), 100).reshape(-1, *shares.shape)
        passed[room] = sum(certify(ff.Counts(each), budget, 0.9)[0] for each in samples)
    assert passed[1] <= 10 and passed[2] >= 80


def test_twice_the_budget_net_of_noise_is_a_miss_even_if_the_rows_cannot_settle_it():
    def misses(rows, gap):
        audit = ff.audit(table(rows, a=(0.5 - gap / 2, 0.5 + gap / 2)), global_budget=0.001)
        found = find_misses(audit.counts, {"global": audit.checks["global"]}, 0)
        return audit.checks["global"].status, [round(each.times) for each in found]

    # A gap of 0.1 is 0.0072 bits, and 400 rows have a floor of 0.0018.
    assert misses(200, 0.1) == ("unclear", [5])
    assert misses(200, 0.06) == ("unclear", [])
    assert misses(20_000, 0.06) == ("exceeded", [3])
