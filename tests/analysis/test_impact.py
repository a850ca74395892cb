"""The table of selection rates and impact ratios."""

import numpy as np
import pytest
from fairlearn.metrics import MetricFrame, demographic_parity_ratio, selection_rate
from scipy.optimize import brentq
from scipy.stats import binomtest

import fl_fair as ff
from fl_fair.analysis.noise.ratios import ratio_bracket
from fl_fair.counts.cells import Cells
from fl_fair.report.words.measures import sites_table


def counts_of(*groups, **names):
    """Counts without labels, from each group's (selected, rows) at each client."""
    return ff.Counts([[[[n - k, k]] for k, n in group] for group in groups], **names)


def impact(counts, **options):
    rows = ff.audit(counts, global_budget=None, local_budget=None, **options).impact
    return {(row.client, row.group): row for row in rows}


def test_rates_and_ratios_equal_fairlearns():
    rng = np.random.default_rng(0)
    group, site = rng.integers(3, size=900), rng.choice(["a", "b"], 900)
    y, weight = (rng.random(900) < 0.3 + 0.15 * group).astype(int), rng.random(900)
    for weights in (None, weight):
        counts = ff.Counts.from_predictions(
            None, y, sensitive_features=group, clients=site, sample_weight=weights
        )
        found = impact(counts)
        for client in (None, "a", "b"):
            at = (site == client) | (client is None)
            rows = {"y_true": y[at], "y_pred": y[at], "sensitive_features": group[at]}
            extra = {"sample_weight": None if weights is None else weights[at]}
            rates = MetricFrame(metrics=selection_rate, sample_params=extra, **rows).by_group
            ours = [found[client, z] for z in range(3)]
            assert [row.rate for row in ours] == pytest.approx(rates.tolist())
            assert [row.ratio for row in ours] == pytest.approx((rates / rates.max()).tolist())
            assert ours[0].ratio == pytest.approx(demographic_parity_ratio(**rows, **extra))
            assert [row.rows for row in ours] == np.bincount(group[at]).tolist()
            assert 0 < ours[0].ratio_low < ours[0].ratio < ours[0].ratio_high


def test_limits_against_a_named_reference_solve_their_equation():
    counts = counts_of([(60, 100)], [(30, 80)], groups=["f", "m"])
    row = impact(counts, reference=" M")[None, "f"]
    (a, b), (c, d) = (binomtest(k, n).proportion_ci() for k, n in ((60, 100), (30, 80)))
    low = brentq(lambda r: 0.6 - r * 0.375 - np.hypot(0.6 - a, r * (d - 0.375)), 0, 1.6)
    high = brentq(lambda r: r * 0.375 - 0.6 - np.hypot(b - 0.6, r * (0.375 - c)), 1.6, 9)
    assert (row.reference, row.selected, row.ratio) == ("m", 60, pytest.approx(1.6))
    assert [row.rate_low, row.rate_high] == pytest.approx([a, b])
    assert [row.ratio_low, row.ratio_high] == pytest.approx([low, high])


def test_limits_allow_for_picking_the_best_off_of_many_equal_groups():
    trials = np.full((300, 20), 200)
    successes = np.random.default_rng(0).binomial(trials, 0.4)
    found = ratio_bracket(Cells(successes), Cells(trials), trials > 0)
    assert found.value.mean() < 0.9  # Every true ratio is 1.
    assert (found.high < 1).mean() < 0.025


def test_a_handful_of_rows_is_not_the_best_off_group():
    found = impact(counts_of([(300, 1000)], [(600, 1000)], [(9, 10)]))
    assert [row.reference for row in found.values()] == [1, 1, 1]
    assert [row.ratio for row in found.values()] == pytest.approx([0.5, 1, 1.5])


def test_a_ratio_is_undefined_where_the_reference_is_absent_or_never_selected():
    found = impact(counts_of([(5, 9), (5, 9), (5, 9)], [(4, 9), (0, 0), (0, 9)]), reference=1)
    assert (1, 1) not in found
    assert [found[client, 0].ratio for client in range(3)] == [pytest.approx(1.25), None, None]


def test_an_unknown_reference_is_refused_with_the_groups():
    with pytest.raises(ff.InputError, match=r"'woman'.*'women'"):
        ff.audit(counts_of([(1, 2)], [(1, 2)], groups=["men", "women"]), reference="woman")


def test_the_sites_with_the_lowest_ratios_are_listed_first():
    # Ratios of 0.85, 0.6 and, on two people, 0.55. The first site has the most bits.
    minority, majority = [(850, 1000), (27, 50), (1, 2)], [(1000, 1000), (1800, 2000), (90, 100)]
    result = ff.audit(counts_of(minority, majority, clients=["bits", "ratio", "few"]))
    assert result.clients[0].name == "bits"
    titles = [row.title for row in sites_table(result, 6).rows]
    assert titles[::2] == ["ratio: 0", "bits: 0", "few: 0"]
