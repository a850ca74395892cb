import itertools
import warnings

import numpy as np
import pytest
from scipy.optimize import linprog

from fl_fair import Counts, FlFairWarning, bound
from fl_fair.analysis import information
from fl_fair.analysis.bound import score_problem
from fl_fair.analysis.shrinkage import label_rates
from fl_fair.analysis.solving.solve import solve
from fl_fair.core.budget import Budget
from fl_fair.core.goal import Goal
from fl_fair.core.notions import ENFORCEABLE
from fl_fair.counts.bins import Bins
from fl_fair.counts.cells import Cells
from fl_fair.counts.scores import edges_for, model_edges, model_signals
from fl_fair.counts.table import named_cells
from fl_fair.rules.fitting import fit_rule
from fl_fair.rules.rule import draw


def score_counts(array, *, positive=1, hard=False):
    groups, clients, classes, bins = np.shape(array)
    return named_cells(
        Cells(np.array(array)),
        groups=tuple(range(groups)),
        clients=tuple(range(clients)),
        classes=tuple(range(classes)),
        pos_label=positive,
        bins=None if hard else Bins(model_edges(bins=bins, classes=2)),
    )


def shares(bins=16, groups=2, *, positive=None):
    """`[group, label, bin]` for scores that are calibrated, and lower in the first groups."""
    scores = (np.arange(bins) + 0.5) / bins
    density = (1 - scores) ** np.linspace(2, 0.3, groups)[:, None]
    chance = scores if positive is None else np.full(bins, positive)
    return (density / density.sum(1, keepdims=True) / groups)[:, None] * [1 - chance, chance]


def sample(cell_shares, rows, seed=0):
    drawn = np.random.default_rng(seed).multinomial(rows, cell_shares.ravel())
    return drawn.reshape(-1, *cell_shares.shape).swapaxes(0, 1)


def accuracy(table, rule):
    return np.einsum("zsyw,zswy->", table, rule.chances) / table.sum()


def fitted(counts, budget, *, confidence=None, deterministic=False, **options):
    """By default, the most accurate rule on these very rows."""
    goal = Goal(objective="accuracy", confidence=confidence, deterministic=deterministic)
    return fit_rule(counts, budget, goal, **options)[0]


def shrunk_counts(counts):
    return label_rates(counts) * counts.array.sum(axis=2, keepdims=True)


def quietly(counts, budget):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FlFairWarning)
        return fitted(counts, budget)


def assert_within(counts, rule):
    budget, joint = rule.budget, counts.array @ rule.chances
    overall, each = (
        (information.global_disparity, information.client_disparities)
        if budget.unit == "bits"
        else (information.global_gap, information.client_gaps)
    )
    assert not overall(joint, budget.global_notion, counts.positive) > budget.global_budget + 1e-6
    local, limits = each(joint, budget.local_notion, counts.positive), budget.local_budget
    if isinstance(limits, dict):
        local, limits = local[list(limits)], np.array(list(limits.values()))
    elif budget.unit == "bits" and not budget.worst_client:
        local = information.local_disparity(joint, budget.local_notion, counts.positive)
    assert not np.any(local > limits + 1e-6)


VARIANTS = {
    "bits": {"global_budget": 0.001, "local_budget": 0.002},
    "zero": {"global_budget": 0, "local_budget": 0},
    "gap": {"global_budget": 0.01, "local_budget": 0.03, "unit": "gap"},
    "worst": {"global_budget": 0.001, "local_budget": 0.002, "worst_client": True},
    "own": {"global_budget": 0.002, "local_budget": {0: 0.0, 1: 0.01}},
    "blind": {"global_budget": 0.005, "local_budget": 0.01, "group_blind": True},
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("notion", ENFORCEABLE)
@pytest.mark.parametrize("kind", ["bins", "first class positive", "three classes"])
def test_every_variant_keeps_its_budget_and_its_order(variant, notion, kind):
    if kind == "three classes":
        cells = np.random.default_rng(1).dirichlet([2, 2, 2], 3)[..., None] * (0.1 + np.eye(3))
        table = sample(cells / cells.sum(), [900, 300, 25, 0])
    else:
        table = sample(shares(groups=3), [900, 300, 25, 0])
        table = table if kind == "bins" else table[:, :, ::-1].copy()
    table[0, 1] = 0
    counts = score_counts(table, positive=int(kind == "bins"), hard=kind == "three classes")
    budget = Budget(**VARIANTS[variant], global_notion=notion, local_notion=notion)
    rule = quietly(counts, budget)

    assert_within(counts, rule)
    assert rule.chances.min() >= 0
    assert np.allclose(rule.chances.sum(axis=-1), 1)
    if counts.bins:
        assert (np.diff(rule.chances[..., counts.positive]) >= 0).all()
    if budget.group_blind:
        assert (rule.chances == rule.chances[0]).all()
    elif variant != "zero" and counts.bins:
        assert accuracy(table, rule) > table.sum(axis=(0, 1, 3)).max() / table.sum() + 0.03


def test_a_hand_computed_rule():
    # Parity needs 2,000 more of group 0 or 2,000 fewer of group 1. Each of group 0's middle bin
    # loses 0.2 when accepted, and each of group 1's top bin loses 0.8 when rejected.
    rows = np.array([[4000, 4000, 2000], [4000, 2000, 4000]])[:, None, None]
    rates = np.array([0.1, 0.4, 0.9])
    counts = score_counts(np.rint(rows * np.array([1 - rates, rates])).astype(int))
    rule = fitted(counts, Budget(global_budget=0))
    assert rule.chances[:, 0, :, 1] == pytest.approx(np.array([[0, 0.5, 1], [0, 0, 1]]), abs=1e-6)
    assert rule.random_share == pytest.approx(0.2)
    assert rule.expected(counts).accuracy == pytest.approx(0.79)
    assert (rule.uses_group, rule.constant) == (True, False)
    assert "20.0% of the decisions" in " ".join(rule.notes)


def test_a_label_notion_limits_the_real_counts_and_aims_at_the_shrunk_ones():
    counts = score_counts(sample(shares(bins=6), [60] * 4))
    budget = Budget(local_budget=0.05, local_notion="equal_opportunity", unit="gap")
    shrunk, positives = shrunk_counts(counts), counts.array[:, :, 1]
    rates = positives / positives.sum(axis=-1, keepdims=True)
    best = shrunk[:, :, 0].sum()
    for client in range(4):
        gap = np.concatenate([rates[0, client], -rates[1, client]])
        limits = np.vstack([gap, -gap, np.kron(np.eye(2), -np.diff(np.eye(6), axis=0))])
        loss = (shrunk[:, client, 0] - shrunk[:, client, 1]).ravel()
        best -= linprog(loss, limits, [0.05, 0.05, *[0] * 10], bounds=(0, 1)).fun
    assert accuracy(shrunk, fitted(counts, budget)) == pytest.approx(best / 240, abs=1e-5)


def test_large_cells_reach_the_bound_for_hard_predictions():
    cells = np.array([[0.5, 0.3, 0.2], [0.2, 0.3, 0.5]])[..., None] * (0.1 + np.eye(3))
    table = sample(cells / cells.sum(), [50_000] * 2)
    rule = fitted(score_counts(table, hard=True), Budget(global_budget=0.001, local_budget=0.001))
    best = bound(Counts(table), global_budget=0.001, local_budget=0.001, family="derived")
    assert accuracy(table, rule) == pytest.approx(best.accuracy, abs=5e-4)


@pytest.mark.parametrize("notion", ["statistical_parity", "equalized_odds"])
def test_coin_flips_at_small_clients_are_not_learnt(notion):
    counts = score_counts(sample(shares(positive=0.5), [30] * 200))
    budget = Budget(global_budget=0.001, global_notion=notion)
    assert accuracy(counts.array, quietly(counts, budget)) < 0.52
    assert solve(score_problem(counts), budget).accuracy > 0.6


@pytest.mark.parametrize("local_budget", [None, 0.001])
def test_small_clients_get_nearly_the_rule_of_unlimited_rows(local_budget):
    budget = Budget(global_budget=0.001, local_budget=local_budget)
    ideal = score_counts(np.rint(shares()[:, None] * 1e7).astype(int))
    truth = np.repeat(ideal.array, 200, axis=1)
    rule = fitted(score_counts(sample(shares(), [30] * 200)), budget)
    assert accuracy(truth, rule) > accuracy(ideal.array, fitted(ideal, budget)) - 0.01
    assert information.global_disparity(truth @ rule.chances, "statistical_parity", 1) < 0.002
    assert "fewer than 30 fitting rows for 400 of the 400" in rule.notes[-1]


def test_clients_whose_labels_really_differ_keep_their_own_rules():
    low, high = (sample(shares(positive=rate), [30] * 50) for rate in (0.2, 0.8))
    counts = score_counts(np.concatenate([low, high], axis=1))
    assert accuracy(counts.array, quietly(counts, Budget())) > 0.78


def test_a_cell_without_rows_gets_its_groups_rule():
    table = sample(shares(), [20_000, 0, 500])
    table[0, 2] = 0
    rule = fitted(score_counts(table), Budget(global_budget=0.001))
    assert rule.chances[0, 1:] == pytest.approx(np.array([rule.chances[0, 0]] * 2))
    assert not np.allclose(rule.chances[0, 1], rule.chances[1, 1])
    assert "no fitting rows for 3 of the 6" in rule.notes[-1]


def test_a_budget_that_leaves_only_a_constant_is_reported():
    counts = score_counts(sample(shares(), [5000]))
    with pytest.warns(FlFairWarning, match="is a constant.*loosen the budgets"):
        rule = fitted(counts, Budget(global_budget=0, group_blind=True))
    assert rule.constant
    assert not rule.chances[..., 1].any()


def test_a_useless_model_gives_a_constant():
    counts = score_counts(sample(shares(positive=0.2), [5000]))
    with pytest.warns(FlFairWarning, match="is a constant.*keep a volume"):
        assert fitted(counts, Budget(global_budget=0.001)).constant


def test_the_group_goes_unused_only_if_rule_and_model_both_leave_it_out():
    counts = score_counts(sample(shares(), [2000]))
    for blind, inputs in itertools.product([True, False], [True, False, None]):
        rule = fitted(counts, Budget(group_blind=blind), scores_use_group=inputs)
        assert rule.uses_group == ((blind, inputs) != (True, False))


def test_bins_agree_with_the_models_own_threshold():
    logits = np.array([[-np.inf], [-800], [0], [1e-6], [np.inf]], dtype=np.float32)
    assert model_signals(logits, model_edges(bins=4, classes=2)).tolist() == [0, 0, 2, 2, 3]


@pytest.mark.parametrize("scale", [1e-9, 1, 1e307])
def test_edges_resolve_both_crowded_scores_and_a_thin_tail(scale):
    scores = np.concatenate([np.linspace(-1, -0.999, 9900), np.linspace(0, 1, 100)]) * scale
    edges = edges_for(scores, bins=32)
    assert len(edges) < 32
    assert min(len(set(Bins(edges).codes(part))) for part in (scores[:9900], scores[9900:])) >= 8


def test_draws_follow_the_chances():
    decisions = draw(np.tile([0.2, 0, 0.8, 0], (20_000, 1)), seed=0)
    assert set(decisions) == {0, 2}
    assert (decisions == 0).mean() == pytest.approx(0.2, abs=0.01)
