"""Budgets as ratios, in the audit's checks and in the choice of a round."""

from dataclasses import replace

import numpy as np
import pytest
from fairlearn import metrics

import fl_fair as ff
from fl_fair.core.budget import Budget
from fl_fair.runs.selection import _score_of


def counts_of(*groups):
    """Counts without labels, from each group's (selected, rows) at each client."""
    return ff.Counts([[[[n - k, k]] for k, n in group] for group in groups])


def audited(counts, overall=0.8, local=None):
    return ff.audit(counts, unit="ratio", global_budget=overall, local_budget=local)


@pytest.mark.parametrize(
    ("notion", "reference"),
    [
        ("statistical_parity", metrics.demographic_parity_ratio),
        ("equalized_odds", metrics.equalized_odds_ratio),
        ("equal_opportunity", metrics.equal_opportunity_ratio),
    ],
)
def test_ratios_equal_fairlearns(notion, reference):
    rng = np.random.default_rng(1)
    group, site, y = (rng.integers(size, size=900) for size in (3, 2, 2))
    guess = (rng.random(900) < 0.2 + 0.3 * y + 0.1 * group * (1 + site)).astype(int)
    counts = ff.Counts.from_predictions(y, guess, sensitive_features=group, clients=site)
    result = ff.audit(counts, notion=notion, unit="ratio", global_budget=0.8, local_budget=0.8)
    overall, *at_sites = (
        reference(y[at], guess[at], sensitive_features=group[at])
        for at in (site >= 0, site == 0, site == 1)
    )
    assert [result.global_ratio, result.checks["global"].measured] == pytest.approx([overall] * 2)
    worst = [result.worst_client_ratio, result.checks["local"].measured]
    assert worst == pytest.approx([min(at_sites)] * 2)


@pytest.mark.parametrize(
    ("selected", "rows", "status", "outcome"),
    [
        (0.3, 1000, "exceeded", "over"),
        (0.38, 100, "unclear", "unproven"),
        (0.45, 100, "met", "unproven"),
        (0.48, 5000, "met", "within"),
    ],
)
def test_a_lower_ratio_is_worse(selected, rows, status, outcome):
    result = audited(counts_of([(round(selected * rows), rows)], [(rows // 2, rows)]))
    check = result.checks["global"]
    assert (check.status, result.outcome, check.limit) == (status, outcome, 0.8)
    assert check.measured == pytest.approx(2 * selected)


def test_the_rows_needed_do_settle_it():
    needed = audited(counts_of([(5, 100)], [(5, 100)])).checks["global"].rows_needed
    for share, outcome in ((1, "within"), (0.25, "unproven")):
        rows = round(needed * share / 2)
        assert audited(counts_of(*[[(rows // 20, rows)]] * 2)).outcome == outcome


def test_the_local_ratio_holds_at_every_client_that_has_a_limit():
    counts = counts_of([(500, 1000), (20, 200)], [(500, 1000), (60, 200)])
    check = audited(counts, None, 0.8).checks["local"]
    assert (check.status, check.clients_over) == ("exceeded", (1,))
    assert check.measured == pytest.approx(1 / 3)
    assert audited(counts, None, {0: 0.8, 1: 0}).checks["local"].proven
    assert not audited(counts, 0, 0).checks


def test_selecting_nobody_meets_a_ratio_but_proves_nothing():
    check = audited(counts_of([(0, 500)], [(0, 500)])).checks["global"]
    assert (check.status, check.measured) == ("met", None)
    assert (check.proven, check.rows_needed) == (False, None)


def test_a_round_is_scored_by_how_far_its_ratio_falls_short():
    counts = ff.Counts([[[[60, 0], [10, 30]]], [[[40, 0], [0, 60]]]])  # 0.3 against 0.6
    budget = Budget(unit="ratio", global_budget=0.8)
    assert _score_of(counts, "budget", budget) == pytest.approx(-0.3)
    assert _score_of(counts, "budget", replace(budget, global_budget=0.4)) == 0.95
