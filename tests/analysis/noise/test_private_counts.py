"""Analyses of counts with privacy noise. benchmarks/private_counts.py has the full simulation."""

import itertools
import json

import numpy as np
import pytest
from scipy import stats

import fl_fair as ff
from benchmarks.noise_simulation import population, sample
from benchmarks.private_counts import fair_audits, rejections, samples, unfair_audits
from fl_fair.analysis.contingency import Contingency
from fl_fair.analysis.measures import measure
from fl_fair.analysis.noise import unbiased
from fl_fair.analysis.noise.intervals import gap_limits
from fl_fair.analysis.rates import uncut_limits
from fl_fair.core.budget import Budget
from fl_fair.core.notions import NOTIONS
from fl_fair.counts.cells import Cells
from fl_fair.counts.noise import CellNoise
from fl_fair.runs.recorder import RoundAnalysis

PARITY = "statistical_parity"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def kinds(result):
    return {flag.kind for flag in result.flags}


@pytest.mark.parametrize("draws", [1, 2, 5])
def test_simulated_noise_is_distributed_as_the_real(draws, rng):
    quick = CellNoise({0.8: np.array([draws])}).simulate(50_000, rng)[:, 0]
    one = stats.dlaplace(0.8).pmf(np.arange(-40, 41))
    exact = one
    for _ in range(draws - 1):
        exact = np.convolve(exact, one, "same")
    assert np.abs(np.bincount(quick + 40, minlength=81) / len(quick) - exact).max() < 0.007


def test_the_statistic_has_mean_zero_for_a_fair_model_with_uneven_noise(rng, monkeypatch):
    means = np.outer([2, 6, 12], [0.1, 0.3, 0.6])[None, None]
    noise = CellNoise({1.0: np.arange(9).reshape(means.shape) % 3})
    monkeypatch.setattr(Contingency, "fair", lambda self, cells: means + 0 * cells)
    cells = rng.poisson(means, (50_000, *means.shape)) + noise.simulate(50_000, rng)
    scores = unbiased.dependence(Contingency(Cells(cells[0], noise=noise)), cells, cells)
    assert abs(scores.mean()) < 3 * stats.sem(scores)[0]
    unaware = unbiased.dependence(Contingency(Cells(cells[0])), cells, cells)
    assert unaware.mean() > 5


def test_noise_is_not_taken_for_bias_as_it_is_in_clipped_counts(rng):
    exact = sample(population("fair", 2, 200).sum(axis=2, keepdims=True), 6000, rng)
    private = exact.with_noise(1, seed=0)
    naive = ff.audit(ff.Counts(np.asarray(private.array).clip(0)))
    result, truth = ff.audit(private), ff.audit(exact)
    assert naive.local_p_value < 0.05 < result.local_p_value
    assert naive.local_disparity > truth.local_disparity + 0.007
    assert result.local_disparity == pytest.approx(truth.local_disparity, abs=0.007)
    assert result.local_noise_floor == pytest.approx(truth.local_noise_floor, abs=0.003)
    assert result.unique + result.masked == pytest.approx(result.local_disparity)
    assert result.checks["local"].measured == result.local_disparity
    assert result.outcome == "unproven"


def test_a_fair_model_is_seldom_accused_when_sites_differ_in_noise(rng):
    truth = population("fair", 2, 12)
    shares = fair_audits(truth, samples(truth, 600, [0.3, None, 1.0], 40, rng), PARITY)
    assert max(shares[key] for key in ("global", "local", "client", "outcome")) <= 0.15
    assert min(shares[key] for key in ("accuracy", "global_gap", "local_disparity")) >= 0.85


def test_opposite_gaps_at_many_small_clients_are_found(rng):
    assert rejections(samples(population("masked", 2, 200), 6000, [1.0], 5, rng), PARITY, rng) == 1


def test_intervals_hold_where_cells_are_nearly_empty(rng):
    truth = population("extreme", 2, 20)
    shares = unfair_audits(truth, samples(truth, 10_000, [0.3], 20, rng), PARITY)
    assert min(share for key, share in shares.items() if isinstance(key, str)) >= 0.85
    assert max(share for key, share in shares.items() if isinstance(key, tuple)) <= 0.1


@pytest.mark.parametrize(("rows", "rate"), list(itertools.product([5, 40, 2000], [0.01, 0.4])))
@pytest.mark.parametrize("tail", [0.025, 0.002])
def test_limits_of_a_noisy_rate_are_wrong_no_more_often_than_they_say(rows, rate, tail, rng):
    chosen = rng.binomial(rows, rate, 10_000)
    noise = CellNoise.on_every_cell(0.5, (2,)).simulate(len(chosen), rng).T
    counts = np.stack([chosen, rows - chosen]) + noise
    cells = Cells(counts, noise=CellNoise.on_every_cell(0.5, counts.shape))
    low, high = uncut_limits(cells[0], cells.sum(0), tail)
    assert max((low > rate).mean(), (high < rate).mean()) <= 1.25 * tail


@pytest.mark.parametrize("notion", NOTIONS)
def test_negligible_noise_gives_the_exact_figures(notion, rng):
    exact = ff.Counts(rng.poisson(200 * rng.random((3, 4, 3, 3))) + 1)
    ours, theirs = (measure(c, notion=notion).to_dict() for c in (exact.with_noise(40), exact))
    assert ours == pytest.approx(theirs | {"global_gap_bound": None}, abs=1e-6)


def test_a_large_audit_finds_the_client_and_says_what_is_withheld(rng):
    truth = population("fair", 2, 4)
    truth[0, 2] = truth[0, 2] * [1.2, 0.2]
    result = ff.audit(sample(truth, 20_000, rng).with_noise(1, seed=0))
    assert (result.outcome, result.driving_clients) == ("over", (2,))
    assert 2 in [concern.client for concern in result.concerns]
    assert all(fix.cost is None and "privacy noise" in fix.failure for fix in result.fixes)
    assert result.global_gap_bound is result.clients[0].gap_bound is None
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["noise_cost"]["seeded"]
    assert "not private" in str(result)


def test_a_fair_model_on_many_rows_is_within_its_budgets(rng):
    result = ff.audit(sample(population("fair", 2, 2), 200_000, rng).with_noise(1, seed=0))
    assert result.outcome == "within"


def test_a_group_that_noise_hides_has_no_rate_and_keeps_a_budget_unproven():
    table = np.full((2, 2, 1, 2), 50_000)
    table[0, 1] = 0
    private = ff.Counts(table).with_noise(1, seed=0)
    for unit, limit in (("gap", 0.05), ("ratio", 0.8), ("bits", 0.01)):
        budget = {"global_budget": limit, "local_budget": limit, "worst_client": True}
        assert ff.audit(ff.Counts(table), unit=unit, **budget).outcome == "within"
        result = ff.audit(private, unit=unit, **budget)
        assert (result.outcome, result.checks["global"].proven) == ("unproven", True)
    client = next(client for client in result.clients if client.name == 1)
    assert client.selection_rates[0] is client.gap is client.disparity is None
    assert (client.gap_high, client.flags) == (1, ("hidden",))
    assert result.worst_client_gap < 0.001
    assert gap_limits(private.totals.einsum("zsyp->syzp")).high[0] < 0.01


def test_a_constant_model_is_not_passed_because_noise_fills_its_other_class():
    result = ff.audit(ff.Counts(np.full((2, 2, 1, 2), [0, 90_000])).with_noise(1, seed=0))
    assert "constant_model" in kinds(result)
    assert result.outcome == "unproven"


def test_no_number_of_rows_is_promised_where_noise_hides_them_all():
    table = ff.Counts([[[[1, 0], [0, 1]]] * 2] * 2).with_noise(0.1, seed=0).to_dict()
    found = ff.audit(ff.Counts.from_dict(table | {"noisy_counts": [[[[-1, 0], [0, 0]]] * 2] * 2}))
    assert found.outcome == "unproven" and "would show" not in found.verdict
    assert [check.rows_needed for check in found.checks.values()] == [None, None]


def test_counts_that_are_all_noise_prove_nothing():
    private = ff.Counts(-np.ones((2, 2, 2, 2)), noise=CellNoise.on_every_cell(0.1, (2, 2, 2, 2)))
    result = ff.audit(private)
    assert (result.outcome, result.rows, result.global_gap) == ("unproven", 0, None)
    assert (result.intervals["local_disparity"].high, result.noise_cost.local_widening) == (1, None)
    assert "seeded_noise" not in kinds(result)
    with pytest.warns(ff.FlFairWarning, match="Privacy noise hides"):
        ff.decompose(private)


def test_the_cost_in_precision_is_that_of_the_rates():
    # A rate of one half on 40 rows has the variance 10 + v / 2, in rows², and 10 without noise.
    draws = np.zeros((2, 2, 1, 2), dtype=int)
    draws[:, 0] = 1
    counts = ff.Counts(np.full(draws.shape, 20), clients=["a", "b"], noise=CellNoise({0.3: draws}))
    cost, half = ff.audit(counts).noise_cost, stats.dlaplace(0.3).var() / 2
    assert cost.global_widening == pytest.approx(np.sqrt(1 + half / 20))
    assert cost.local_rows == round(80 + 80 * 10 / (10 + half))
    assert (cost.epsilons, cost.exact_clients) == ((0.3,), ("b",))
    assert ff.audit(ff.Counts(draws + 5)).noise_cost is None


def test_a_round_has_its_tests_and_no_bounds(rng):
    private = sample(population("unique", 2, 3), 9000, rng).with_noise(1, seed=0)
    analysis = RoundAnalysis(notion=PARITY, budget=Budget(global_budget=0.01), family="any", seed=0)
    figures, result = analysis.figures(private), ff.audit(private)
    assert figures["ceiling_accuracy"] is figures["derived_accuracy"] is None
    for key in ("local_disparity", "local_p_value", "global_noise_floor"):
        assert figures[key] == getattr(result, key)
