"""What a rule aims at: today's volume or stated costs, and no concern left standing."""

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.special import expit

import fl_fair as ff
from fl_fair.core.budget import Budget
from fl_fair.core.goal import Goal
from fl_fair.rules.fitting import fit_rule
from tests.rules.test_fitting import sample, score_counts, shares, shrunk_counts

NO_BUDGET = {"global_budget": None, "local_budget": None}


def calibrated(rows, seed=0, minority=0.5):
    rng = np.random.default_rng(seed)
    behind = rng.random(rows) < minority
    scores = expit(rng.normal(-1 - behind, 1.5))
    return scores, (rng.random(rows) < scores).astype(int), behind


@pytest.mark.parametrize("volume", [0.03, 0.3, 0.9])
def test_the_rule_at_a_volume_is_the_optimum_of_a_plain_linear_program(volume):
    counts = score_counts(sample(shares(), [20_000]))
    goal = Goal(volume=volume, confidence=None, deterministic=False)
    rule, _ = fit_rule(counts, Budget(global_budget=0.01, unit="gap"), goal)

    labels, rows = shrunk_counts(counts)[:, 0], counts.array[:, 0].sum(axis=1)
    gain = (labels[:, 1] - labels[:, 0]).ravel()
    gap = (rows / rows.sum(axis=1, keepdims=True) * [[1], [-1]]).ravel()
    best = linprog(-gain, [gap, -gap], [0.01] * 2, [rows.ravel()], [volume * 20_000], (0, 1))
    chances = rule.chances[:, 0, :, 1].ravel()
    assert rows.ravel() @ chances == pytest.approx(volume * 20_000, abs=0.1)
    assert abs(gap @ chances) <= 0.01 + 1e-6
    assert gain @ chances == pytest.approx(-best.fun, abs=0.5)


@pytest.mark.parametrize(
    ("options", "threshold"),
    [
        ({}, 0.5),
        ({"cost_ratio": 4}, 0.2),
        ({"cost_ratio": 0.5}, 2 / 3),
        ({"objective": "balanced_accuracy"}, "the share of positives"),
    ],
)
def test_costs_put_the_threshold_where_bayes_does(options, threshold):
    scores, labels, behind = calibrated(200_000)
    model = ff.BudgetClassifier(**NO_BUDGET, **options, pos_label=1)
    model.fit(scores, labels, sensitive_features=behind)
    threshold = labels.mean() if isinstance(threshold, str) else threshold
    near = [threshold - 0.04, threshold + 0.04] * 2
    decisions = model.predict(near, sensitive_features=[True, True, False, False])
    assert decisions.tolist() == [0, 1, 0, 1]


def test_a_volume_needs_no_labels_and_other_aims_do():
    scores, labels, behind = calibrated(20_000)
    only_accepted = np.where(scores > 0.5, labels, np.nan)
    by_hand = np.zeros(20_000, dtype=bool)
    for own in (behind, ~behind):
        by_hand[own] = scores[own] > np.quantile(scores[own], 0.8)
    for y in (labels, only_accepted, None):
        model = ff.BudgetClassifier(volume=0.2, pos_label=1)
        decisions = model.fit(scores, y, sensitive_features=behind).predict(
            scores, sensitive_features=behind
        )
        assert decisions.mean() == pytest.approx(0.2, rel=0.01)
        assert labels @ decisions >= 0.99 * (labels @ by_hand)
    for y in (only_accepted, None):
        with pytest.raises(ff.InputError, match=r"needs true labels.*volume needs none"):
            ff.BudgetClassifier().fit(scores, y, sensitive_features=behind)


@pytest.mark.parametrize("minority", [0.01, 0.03])
@pytest.mark.parametrize("volume", [0.05, 0.3])
@pytest.mark.parametrize("seed", range(2))
def test_the_default_budgets_leave_no_concern_for_a_small_minority(minority, volume, seed):
    scores, labels, behind = calibrated(40_000, seed, minority)
    given = {"sensitive_features": behind, "pos_label": 1}
    today = (scores > np.quantile(scores, 1 - volume)).astype(int)
    assert ff.audit(ff.Counts.from_predictions(labels, today, **given)).concerns
    model = ff.BudgetClassifier(volume=volume, pos_label=1)
    decisions = model.fit(scores, labels, sensitive_features=behind).predict(
        scores, sensitive_features=behind
    )
    assert decisions[behind].mean() / decisions[~behind].mean() > 0.8
    assert not ff.audit(ff.Counts.from_predictions(labels, decisions, **given)).concerns


def test_a_rule_for_a_rare_label_is_refused_as_a_constant_with_a_way_out_that_works():
    rng = np.random.default_rng(0)
    scores, group = rng.beta(1, 20, 20_000), rng.integers(2, size=20_000)
    labels = (rng.random(20_000) < scores).astype(int)
    with pytest.raises(ff.InputError, match=r"a constant.*volume=.*cost_ratio="):
        ff.BudgetClassifier().fit(scores, labels, sensitive_features=group)
    for way in ({"volume": 0.1}, {"cost_ratio": 10}):
        model = ff.BudgetClassifier(**way, pos_label=1)
        model.fit(scores, labels, sensitive_features=group)
        assert labels @ model.predict(scores, sensitive_features=group) > 0.25 * labels.sum()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"volume": 10}, "such as 0.1"),
        ({"volume": 0}, "above 0"),
        ({"cost_ratio": -1}, "cost_ratio"),
        ({"volume": 0.1, "cost_ratio": 2}, "either a volume or a cost ratio"),
        ({"objective": "balanced_accuracy", "cost_ratio": 2}, "sets the costs itself"),
        ({"objective": "volume"}, "give it as the volume"),
        ({"objective": "recall"}, "objective"),
        ({"confidence": 95}, "confidence must be below 1.*got 95"),
    ],
)
def test_an_aim_that_makes_no_sense_is_refused(options, cause):
    scores, labels, behind = calibrated(500)
    with pytest.raises(ff.InputError, match=cause):
        ff.BudgetClassifier(**options, pos_label=1).fit(scores, labels, sensitive_features=behind)


def test_small_groups_whose_rates_move_in_steps_force_no_lots():
    rng = np.random.default_rng(0)
    sizes = [55, 230, 600, 1300, 3200, 5800, 7400, 8800]
    group = np.repeat(np.arange(len(sizes)), sizes)
    shift = np.array([-1, -0.5, 0.9, 0.1, 0, 0, 0, 0])[group]
    for _ in range(4):
        scores = expit(rng.normal(shift - 2, 0.6))
        model = ff.BudgetClassifier(volume=0.1, pos_label=1)
        model.fit(scores, rng.random(len(group)) < scores, sensitive_features=group)
        chances = model.predict_proba(scores, sensitive_features=group)[:, 1]
        rates = np.bincount(group, chances) / sizes
        assert set(chances) == {0, 1} and rates.min() / rates.max() > 0.8
        assert chances.mean() == pytest.approx(0.1, rel=0.01)


@pytest.mark.filterwarnings("ignore::fl_fair.FlFairWarning")
def test_rounding_turns_down_no_small_site_whole():
    # At the small site, one group has a single person, so plain thresholds are fair only at 0 or 1.
    scores, labels, behind = calibrated(20_100)
    site = np.arange(20_100) < 100
    behind[:100] = np.arange(100) == 0
    given = {"sensitive_features": behind, "clients": site}
    options = {"unit": "gap", "global_budget": 0.05, "local_budget": 0.1, "confidence": None}

    def fitted(deterministic):
        model = ff.BudgetClassifier(**options, volume=0.3, pos_label=1, deterministic=deterministic)
        return model.fit(scores, labels, **given).predict_proba(scores, **given)[:, 1]

    best, default = fitted(False), fitted("auto")
    assert default[site].mean() == pytest.approx(best[site].mean(), abs=0.01)
    assert set(default[~site]) == {0, 1}
    with pytest.raises(ff.InputError, match="At client True, plain thresholds halve or double"):
        fitted(True)


def test_chances_are_refused_by_a_rule_for_log_odds_and_a_low_scoring_sites_odds_are_not():
    scores, labels, behind = calibrated(6000)
    site = np.arange(6000) < 500
    odds = scores / (1 - scores) / np.where(site, 50, 1)
    given = {"sensitive_features": behind, "clients": site}
    model = ff.BudgetClassifier(volume=0.2, pos_label=1, local_budget=None)
    with pytest.raises(ff.InputError, match="another scale"):
        model.fit(np.log(odds), labels, **given).predict(scores, **given)
    own = site & (odds < 1)
    model.fit(odds, labels, **given)
    assert len(model.predict(odds[own], sensitive_features=behind[own], clients=site[own])) > 490
