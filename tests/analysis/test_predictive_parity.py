"""Predictive parity is measured and decomposed, and refused wherever it cannot be enforced."""

import numpy as np
import pytest
from fairlearn.metrics import MetricFrame, false_negative_rate, false_positive_rate
from sklearn.metrics import mutual_info_score, precision_score

import fl_fair as ff

NOTION = "predictive_parity"
# ProPublica's two largest groups by [label, prediction], where 1 is a new offence.
COMPAS = ff.Counts(
    [[[[990, 805], [532, 1369]]], [[[1139, 349], [461, 505]]]], groups=["B", "W"], pos_label=0
)
# Of those who are turned down, 60% of A and 20% of B would have done well.
UNDERRATED = ff.Counts([[[[200, 50], [300, 450]]], [[[400, 50], [100, 450]]]], groups=["A", "B"])


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(2)
    group, site = rng.integers(3, size=1500), rng.integers(2, size=1500)
    y = (rng.random(1500) < 0.3 + 0.1 * group + 0.1 * site).astype(int)
    guess = (rng.random(1500) < 0.2 + 0.5 * y).astype(int)
    counts = ff.Counts.from_predictions(y, guess, sensitive_features=group, clients=site)
    return y, guess, group, site, counts


def test_the_totals_are_the_labels_information_given_the_prediction(rows):
    y, guess, group, site, counts = rows

    def bits(strata):
        parts = (strata == value for value in np.unique(strata))
        return sum(at.mean() * mutual_info_score(group[at], y[at]) for at in parts) / np.log(2)

    parts = ff.decompose(counts, notion=NOTION)
    assert parts.global_disparity == pytest.approx(bits(guess))
    assert parts.local_disparity == pytest.approx(bits(guess + 2 * site))
    swapped = ff.Counts.from_predictions(guess, y, sensitive_features=group, clients=site)
    assert parts.unique == pytest.approx(ff.decompose(swapped, notion="equalized_odds").unique)


def test_error_rates_and_precision_equal_fairlearns(rows):
    y, guess, group, _, counts = rows
    metrics = {
        "false_positive_rate": false_positive_rate,
        "false_negative_rate": false_negative_rate,
        "precision": precision_score,
        "negative_predictive_value": lambda y, guess: precision_score(y, guess, pos_label=0),
    }
    frame = MetricFrame(metrics=metrics, y_true=y, y_pred=guess, sensitive_features=group).by_group
    result = ff.audit(counts, notion=NOTION)
    for key in metrics:
        assert [getattr(g, key).rate for g in result.error_rates] == pytest.approx([*frame[key]])
    assert result.global_gap == pytest.approx(np.ptp(frame.to_numpy()[:, 2:], axis=0).max())


def test_both_sides_of_compas_show_unasked():
    text = " ".join(ff.audit(COMPAS).diagnosis)
    assert all(figure in text for figure in ("44.8%", "23.5%", "63.0%", "59.1%"))
    assert "other side" not in str(ff.audit(UNDERRATED))


def test_the_group_that_a_prediction_underrates_is_worse_off():
    result = ff.audit(UNDERRATED, notion=NOTION)
    (concern,) = result.concerns
    assert (concern.group, concern.prediction, concern.label) == ("A", 0, 1)
    assert (concern.rate, concern.other_rate, concern.by_prediction) == (0.6, 0.2, True)
    assert result.outcome == "over"
    assert "group A is worse off" in result.verdict
    assert "turned down, 60.0% of group A are truly “1”" in result.diagnosis[0]
    assert all(fix.accuracy is None and "predictive parity" in fix.failure for fix in result.fixes)


@pytest.mark.parametrize("side", ["global_notion", "local_notion"])
def test_bounds_and_rules_refuse_it(side, rows):
    y, guess, group, site, counts = rows
    for attempt in (
        lambda: ff.bound(counts, global_budget=0.01, local_budget=0.01, **{side: NOTION}),
        lambda: ff.frontier(counts, size=2, **{side: NOTION}),
        lambda: ff.BudgetClassifier(**{side: NOTION}).fit(
            guess * 0.5 + 0.25, y, sensitive_features=group, clients=site
        ),
    ):
        with pytest.raises(ff.InputError, match="predictive parity"):
            attempt()


@pytest.mark.parametrize("key", ["notion", "bound.global_notion", "bound.local_notion"])
def test_runs_and_the_monitor_refuse_it(key, scratch):
    from flwr.serverapp.strategy import FedAvg

    from fl_fair.federation import FairnessMonitor

    with pytest.raises(ff.InputError, match="predictive parity"):
        ff.run(f"{key}={NOTION}")
    with pytest.raises(ff.InputError, match="predictive parity"):
        FairnessMonitor(FedAvg(), **{key.removeprefix("bound."): NOTION})
