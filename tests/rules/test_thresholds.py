"""Rules without random decisions, against a search of every such rule."""

import itertools
import json
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.bound_stress import excess
from fl_fair import BudgetClassifier, FlFairWarning, InputError
from fl_fair.analysis.bound import score_problem
from fl_fair.analysis.fitting.thresholds import without_lots
from fl_fair.analysis.solving.solve import solve
from fl_fair.core.budget import Budget
from fl_fair.counts.scores import two_classes
from tests.rules.test_fitting import accuracy, fitted, sample, score_counts, shares, shrunk_counts

ODDS = {"global_notion": "equalized_odds", "local_notion": "equal_opportunity"}
BUDGETS = {
    "bits": Budget(global_budget=0.002, local_budget=0.01),
    "worst client": Budget(global_budget=0.01, local_budget=0.01, worst_client=True),
    "gap": Budget(global_budget=0.03, local_budget={0: 0.1}, unit="gap"),
    "ratio": Budget(global_budget=0.9, local_budget=0.7, unit="ratio"),
    "labels": Budget(global_budget=0.005, local_budget=0.02, **ODDS),
    "blind": Budget(global_budget=0.02, local_budget=0.03, group_blind=True),
}


def best_of_all(problem, budget, options):
    """`options` are the rules `[signal, decision]` that a group can have at a client."""
    groups, clients = problem.mass.shape[:2]
    free = 1 if budget.group_blind else groups
    rules = np.array(list(itertools.product(options, repeat=free * clients)))
    rules = rules.reshape(-1, free, clients, *rules.shape[2:]).repeat(groups // free, axis=1)
    right = np.einsum("zsyw,rzswy->r", problem.mass, rules)
    ranked = np.argsort(-right)
    return next(
        right[at] for at in ranked if excess(problem, budget, problem.mass @ rules[at]) < 1e-9
    )


def assert_best(problem, budget, options):
    found = without_lots(problem, budget, solve(problem, budget), None)
    assert set(np.unique(found)) == {0, 1}
    assert excess(problem, budget, problem.joint(found)) < 1e-9
    assert problem.accuracy(found) == pytest.approx(best_of_all(problem, budget, options))


@pytest.mark.parametrize("name", BUDGETS)
@pytest.mark.parametrize(("groups", "clients", "positive"), [(2, 2, 1), (2, 2, 0), (4, 1, 1)])
def test_thresholds_are_the_best_of_all(name, groups, clients, positive):
    table = sample(shares(5, groups), [200, 60][:clients], seed=groups + positive)
    counts = score_counts(table[:, :, :: 1 if positive else -1], positive=positive)
    options = two_classes(1.0 * (np.arange(5) >= np.arange(6)[:, None]), positive)
    assert_best(score_problem(counts), BUDGETS[name], options)


@pytest.mark.parametrize("name", BUDGETS)
def test_three_classes_get_the_best_of_all_maps(name):
    table = np.random.default_rng(3).integers(1, 12, (2, 1, 3, 3)) * (1 + 6 * np.eye(3, dtype=int))
    options = np.eye(3)[list(itertools.product(range(3), repeat=3))]
    assert_best(score_problem(score_counts(table, hard=True)), BUDGETS[name], options)


def test_all_groups_move_to_a_rate_that_a_tiny_one_allows():
    table = sample(shares(32, 6), [4000] * 4)
    table[0] = 0
    table[0, 0, :, 16] = 1  # Two rows in one bin, and two more below: the rate is 0, 1/2 or 1.
    table[0, 0, 0, 2] = 2
    counts, budget = score_counts(table), Budget(global_budget=0.02, unit="gap")
    with pytest.warns(FlFairWarning, match="price.* 4 rows of group 0"):
        rule = fitted(counts, budget, deterministic=True)
    rates = (table @ rule.chances)[..., 1].sum(axis=(1, 2)) / table.sum(axis=(1, 2, 3))
    assert rates == pytest.approx(0.5, abs=0.02)
    assert accuracy(table, rule) > 0.68


def test_many_clients_lose_next_to_nothing():
    counts = score_counts(sample(shares(32), [300] * 150))
    problem = replace(score_problem(counts), objective=shrunk_counts(counts))
    budget = Budget(global_budget=0.0005, local_budget=0.002)
    best = solve(problem, budget)
    found = without_lots(problem, budget, best, None)
    assert excess(problem, budget, problem.joint(found)) < 1e-9
    assert best.accuracy - problem.accuracy(found) < 0.001


def test_a_budget_finer_than_a_bin_is_refused_with_its_cause():
    counts = score_counts([[[[70, 5], [5, 20]]], [[[35, 5], [5, 55]]]])
    budget = Budget(global_budget=0.1, unit="gap")
    with pytest.raises(InputError, match=r"whole score bin.*100 rows of group 0"):
        fitted(counts, budget, deterministic=True)
    loose = fitted(counts, replace(budget, global_budget=0.35), deterministic=True)
    assert accuracy(counts.array, loose) == pytest.approx(0.9)


def test_plain_thresholds_that_would_turn_a_whole_site_down_are_refused():
    fine = sample(shares(32), [4000])
    coarse = np.zeros_like(fine)  # Its groups' rates can be equal only at 0 and at 1.
    coarse[:, 0, :, 4], coarse[:, 0, :, 28] = [[60, 5], [30, 5]], [[5, 30], [5, 60]]
    counts = score_counts(np.concatenate([fine, coarse], axis=1))
    budget = Budget(local_budget=0.05, unit="gap")
    with pytest.raises(InputError, match=r"At client 1, plain thresholds halve.*do not insist"):
        fitted(counts, budget, deterministic=True)
    rates = (coarse @ fitted(counts, budget, deterministic="auto").chances[:, 1:])[..., 1]
    assert 0.3 < rates.sum() / coarse.sum() < 0.7


def test_nothing_is_drawn_for_empty_bins_or_unknown_clients_or_after_loading(tmp_path):
    rng = np.random.default_rng(0)
    sex, site = rng.integers(2, size=900), rng.integers(6, size=900)
    scores = rng.beta(1 + sex + site / 3, 3)
    fair = BudgetClassifier(local_budget=0.005, deterministic=True)
    fair.fit(scores, rng.random(900) < scores, sensitive_features=sex, clients=site)
    fair.save(path := tmp_path / "rule.json")
    loaded = BudgetClassifier.load(path).set_params(handle_unknown="average")
    assert (loaded.deterministic, loaded.rule_) == (True, fair.rule_)
    with pytest.warns(FlFairWarning):
        chances = loaded.predict_proba(rng.random(900), sensitive_features=sex, clients=site + 1)
    assert set(np.unique(chances)) == {0, 1}
    stored = json.loads(path.read_text())
    assert stored["format_version"] == 3
    assert all(len(cell["steps"]) <= 1 for cell in stored["cells"])
    stored["cells"][0]["chance"] = 0.5
    path.write_text(json.dumps(stored))
    with pytest.raises(InputError, match="marked as deterministic"):
        BudgetClassifier.load(path)
