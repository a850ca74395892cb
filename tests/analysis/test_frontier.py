import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize_scalar

from benchmarks.bound_speed import direct_bound, federation
from benchmarks.bound_stress import random_table
from fl_fair import Counts, InputError, bound, decompose, frontier
from fl_fair.analysis.frontier import frontier_of
from fl_fair.analysis.information import local_disparity
from fl_fair.analysis.solving.problem import Problem
from fl_fair.analysis.solving.solve import solve
from fl_fair.core.budget import Budget

COUNTS = federation(0, 5)


@pytest.mark.parametrize("family", ["any", "derived"])
def test_rows_match_a_direct_program(family):
    grid = frontier(COUNTS, family=family, size=4)
    assert len(grid) == 16
    for row in grid.itertuples():
        direct = direct_bound(COUNTS.array, family, row.global_budget, row.local_budget)
        assert row.accuracy == pytest.approx(direct, abs=5e-6)
        assert 0 <= row.upper_bound - row.accuracy <= 1e-5
        assert row.global_disparity <= row.global_budget + 1e-9
        assert row.local_disparity <= row.local_budget + 1e-9
        assert row.unique + row.redundant == pytest.approx(row.global_disparity, abs=1e-12)
        assert row.unique + row.masked == pytest.approx(row.local_disparity, abs=1e-12)


@pytest.mark.parametrize(
    "options",
    [
        {"family": "hull"},
        {"unit": "gap"},
        {"worst_client": True},
        {"family": "derived", "group_blind": True},
        {"family": "derived", "global_notion": "equalized_odds", "local_notion": "equalized_odds"},
    ],
)
def test_the_grid_runs_from_zero_to_where_budgets_cost_nothing(options):
    counts = federation(1, 4, groups=3)
    grid = frontier(counts, size=3, **options)
    assert grid.iloc[0, :2].tolist() == [0, 0]
    assert grid.accuracy.iloc[-1] == pytest.approx(bound(counts, **options).accuracy, abs=2e-6)
    assert grid.accuracy.iloc[4] < grid.accuracy.iloc[-1] - 1e-5
    for row in grid.itertuples():
        limits = {"global_budget": row.global_budget, "local_budget": row.local_budget}
        assert row.accuracy == pytest.approx(bound(counts, **limits, **options).accuracy, abs=2e-6)


def test_given_budgets_keep_their_order_and_none_is_no_limit():
    grid = frontier(COUNTS, global_budgets=[None, 0.001], local_budgets=np.array([0.5, 0]))
    assert grid.iloc[:, :2].to_numpy().tolist() == [
        [np.inf, 0.5],
        [np.inf, 0],
        [0.001, 0.5],
        [0.001, 0],
    ]
    truth = decompose(Counts(COUNTS.array.sum(axis=3, keepdims=True) * np.eye(2))).to_dict()
    assert grid.accuracy[0] == pytest.approx(1)
    assert grid.iloc[0, 4:].to_dict() == pytest.approx(
        {key: truth[key] for key in grid.columns[4:]}
    )


def test_of_equally_accurate_optima_the_least_disparate_is_shown():
    # Global parity takes 20 changed decisions, which cost the same anywhere. By symmetry, the
    # least local disparity takes 10 from each group, and it remains to share them among clients.
    positives = np.array([[20, 70], [80, 30]])
    array = np.stack([100 - positives, positives], axis=-1)[..., None] * np.eye(2)

    def local_after(moved):
        accepted = np.array([[20 + moved, 70 + 10 - moved], [80 - moved, 30 - 10 + moved]])
        joint = np.stack([100 - accepted, accepted], axis=-1)[:, :, None]
        return local_disparity(joint, "statistical_parity", 1)

    least = minimize_scalar(local_after, bounds=(0, 10), method="bounded", options={"xatol": 1e-9})
    row = frontier(Counts(array), global_budgets=[0], local_budgets=[1]).iloc[0]
    assert row.accuracy == pytest.approx(1 - 20 / 400, abs=1e-6)
    assert row.local_disparity == pytest.approx(least.fun, abs=1e-5)
    arbitrary = bound(Counts(array), global_budget=0).joint
    assert local_disparity(arbitrary, "statistical_parity", 1) > least.fun + 1e-3


def test_disparity_that_buys_no_accuracy_is_not_shown():
    # Group 1's labels are coin flips, so it may as well be treated like group 0.
    array = np.array([[[[80, 0], [0, 20]]], [[[25, 25], [25, 25]]]])
    grid = frontier(Counts(array), family="derived", size=3)
    assert grid.accuracy.to_numpy() == pytest.approx(0.75, abs=1e-6)
    assert grid[["global_disparity", "local_disparity"]].to_numpy().max() < 1e-5


def test_it_is_deterministic_and_ignores_order():
    grid = frontier(COUNTS, size=4)
    pd.testing.assert_frame_equal(frontier(COUNTS, size=4), grid, check_exact=True)
    pd.testing.assert_frame_equal(
        frontier(Counts(COUNTS.array[::-1, ::-1]), size=4), grid, atol=1e-4
    )


def test_different_notions_have_no_common_parts():
    grid = frontier(COUNTS, size=2, local_notion="equalized_odds")
    assert grid.isna().all().tolist() == grid.isna().any().tolist() == [False] * 6 + [True] * 3


def test_a_table_without_disparity_still_gets_a_grid():
    grid = frontier(Counts(COUNTS.array[:1]), size=3)
    assert grid.global_budget.nunique() == grid.local_budget.nunique() == 3
    assert grid.accuracy.to_numpy() == pytest.approx(1)


def test_score_bins():
    mass = random_table(np.random.default_rng(0), groups=2, clients=3, bins=32)
    problem = Problem(mass=mass, clients=(0, 1, 2), positive=1, ordered=True)
    for row in frontier_of(problem, Budget(), size=3).itertuples():
        budget = Budget(global_budget=row.global_budget, local_budget=row.local_budget)
        assert row.accuracy == pytest.approx(solve(problem, budget).accuracy, abs=2e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 1}, "size"),
        ({"global_budgets": 0.1}, "list of budgets"),
        ({"global_budgets": []}, "empty"),
        ({"local_budgets": [0, -1]}, r"local_budgets\[1\]"),
        ({"unit": "nats"}, "unit"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(InputError, match=message):
        frontier(COUNTS, **options)


def test_a_frontiers_own_budgets_can_be_given_back():
    counts = Counts([[[[80, 5], [6, 9]]], [[[50, 10], [10, 30]]]])
    first = frontier(counts, global_budgets=[None, 0.01], local_budgets=[0.02])
    assert first.equals(frontier(counts, global_budgets=first.global_budget, local_budgets=[0.02]))
