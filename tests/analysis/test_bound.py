import json
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.stats import entropy

from benchmarks.bound_stress import PLAIN, VARIANTS, excess, random_case, random_table
from fl_fair import Counts, InputError, SolverError, bound
from fl_fair.analysis import information
from fl_fair.analysis.bound import bound_within, problem_of
from fl_fair.analysis.solving.solve import solve
from fl_fair.core.budget import FAMILIES, Budget
from fl_fair.core.notions import ENFORCEABLE
from tests.analysis.examples import any_counts, rearranged, seeded

CASES = json.loads((Path(__file__).parents[1] / "reference/bound_cases.json").read_text())
OPTIONS = [
    {},
    {"worst_client": True},
    {"unit": "gap"},
    {"group_blind": True},
    {"global_notion": "equal_opportunity", "local_notion": "equalized_odds"},
]
BOTH = {"global_budget": 0.001, "local_budget": 0.003}

limits = st.just(0) | st.floats(-8, 0).map(lambda exponent: 10**exponent)
budgets = st.fixed_dictionaries({side: limits | st.none() for side in BOTH})
notions = st.sampled_from(list(ENFORCEABLE))
variants = st.fixed_dictionaries(
    {
        "family": st.sampled_from(FAMILIES),
        "global_notion": notions,
        "local_notion": notions,
        "unit": st.sampled_from(["bits", "gap"]),
        "worst_client": st.booleans(),
        "group_blind": st.booleans(),
    }
)


def table(seed, groups=3, clients=6, classes=2):
    return random_table(
        np.random.default_rng(seed), groups=groups, clients=clients, classes=classes
    )


def label_is_group(clients=1):
    array = np.zeros((2, clients, 2, 2))
    array[0, :, 0, 0] = array[1, :, 1, 1] = 50
    return Counts(array)


def checked_bound(counts, **options):
    """The bound, after checking all that can be told from the result alone."""
    best = bound(counts, **options)
    shares = counts.array / counts.array.max()
    shares /= shares.sum()
    assert best.joint.min() >= 0
    np.testing.assert_allclose(best.joint.sum(axis=3), shares.sum(axis=3), atol=1e-12)
    assert best.accuracy == pytest.approx(np.einsum("zsyy->", best.joint), abs=1e-12)
    assert 0 <= best.upper_bound - best.accuracy <= 1e-5
    assert excess(problem_of(counts, best.family), best.budget, best.joint) <= 1e-9
    assert best.rule.min() >= 0
    np.testing.assert_allclose(best.rule.sum(axis=3), 1, atol=1e-12)
    if best.family == "derived":
        np.testing.assert_allclose(shares @ best.rule, best.joint, atol=1e-12)
    if best.budget.group_blind:
        assert (best.rule == best.rule[0]).all()
    return best


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_reference_answers(case):
    for answer in case["answers"]:
        best = checked_bound(Counts(case["counts"]), **answer["arguments"])
        assert best.accuracy == pytest.approx(answer["accuracy"], abs=5e-6), answer
        assert best.upper_bound == pytest.approx(answer["accuracy"], abs=5e-6), answer


@pytest.mark.parametrize("side", ["global_budget", "local_budget"])
@pytest.mark.parametrize("bits", [1e-10, 1e-8, 1e-4, 0.1, 0.9])
def test_a_label_that_is_the_group_gives_the_binary_channel(side, bits):
    exact = brentq(lambda right: 1 - entropy([right, 1 - right], base=2) - bits, 0.5, 1)
    best = checked_bound(label_is_group(3), **{side: bits})
    assert exact - 1e-6 <= best.accuracy <= exact + 1e-9
    assert best.upper_bound >= exact - 1e-10


def test_a_gap_budget_by_hand():
    best = checked_bound(label_is_group(), global_budget=0.2, unit="gap")
    assert best.accuracy == pytest.approx(0.6, abs=1e-6)


def test_each_client_keeps_its_own_budget():
    counts = Counts(label_is_group(4).array, clients=["a", "b", "c", "d"])
    best = checked_bound(counts, local_budget={"a": 0, "b": 0.2, "c": None}, unit="gap")
    assert best.accuracy == pytest.approx((0.5 + 0.6 + 1 + 1) / 4, abs=1e-6)
    best = checked_bound(counts, local_budget={"a": 0, "b": 1 - entropy([0.9, 0.1], base=2)})
    assert best.accuracy == pytest.approx((0.5 + 0.9 + 1 + 1) / 4, abs=1e-6)


@pytest.mark.parametrize("variant", [PLAIN, *VARIANTS])
def test_random_tables_are_solved_and_proven(variant):
    for seed in range(12):
        problem, budget = random_case(np.random.default_rng(seed), variant, 30)
        best = solve(problem, budget)
        assert best.upper_bound - np.einsum("zsyy->", best.joint) <= 1e-5
        assert excess(problem, budget, best.joint) <= 1e-9


def test_a_thousand_clients_and_a_tiny_budget():
    checked_bound(
        Counts(table(0, 2, 1000)), global_budget=1e-8, local_budget=1e-6, family="derived"
    )


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("family", FAMILIES)
def test_accuracy_never_falls_as_a_budget_grows(family, options):
    counts = Counts(table(1))
    loosest = 1 if options.get("unit") == "gap" else 1e300  # a gap above 1 is refused
    for grown, fixed in (("global_budget", "local_budget"), ("local_budget", "global_budget")):
        accuracies = [
            checked_bound(counts, family=family, **{grown: limit, fixed: 0.003}, **options).accuracy
            for limit in (0, 1e-17, 1e-8, 1e-4, 0.01, loosest, None)
        ]
        assert np.diff(accuracies).min() >= -1e-6
        assert accuracies[1] == pytest.approx(accuracies[0], abs=1e-6)
        assert accuracies[-2] == pytest.approx(accuracies[-1], abs=1e-6)


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("classes", [2, 3])
def test_order_names_and_empty_cells_change_nothing(classes, options):
    array = table(2, classes=classes)
    reversed_and_padded = np.pad(array[::-1, ::-1, ::-1, ::-1], [(1, 0), (0, 2), (0, 0), (0, 0)])
    other = Counts(reversed_and_padded, groups=list("wxyz"), pos_label=0)
    for family in FAMILIES:
        expected = bound(Counts(array), family=family, **BOTH, **options).accuracy
        best = checked_bound(other, family=family, **BOTH, **options)
        assert best.accuracy == pytest.approx(expected, abs=1e-6)


@seeded(50)
@given(any_counts(), budgets, variants)
def test_the_best_rule_keeps_the_budget_between_a_constant_and_the_ceiling(counts, budget, variant):
    best = checked_bound(counts, **budget, **variant)
    constant = counts.array.sum(axis=(0, 1, 3)).max() / counts.rows
    ceiling = bound(counts, **budget, **variant | {"family": "any", "group_blind": False})
    assert constant - 1e-12 <= best.accuracy <= ceiling.upper_bound + 1e-9


@seeded(40)
@given(any_counts(), budgets, variants, st.sampled_from(list(BOTH)), limits)
def test_a_tighter_budget_is_never_better(counts, budget, variant, side, share):
    tighter = budget | {side: share * (1 if budget[side] is None else budget[side])}
    looser = bound(counts, **budget, **variant)
    assert checked_bound(counts, **tighter, **variant).accuracy <= looser.upper_bound + 1e-9


@seeded(30)
@given(any_counts(), budgets, variants, st.sampled_from(["worst_client", "group_blind"]))
def test_a_narrower_choice_is_never_better(counts, budget, variant, option):
    wide, narrow = (bound(counts, **budget, **variant | {option: on}) for on in (False, True))
    assert narrow.accuracy <= wide.upper_bound + 1e-9


@seeded(30)
@given(any_counts(), budgets, variants, st.data())
def test_order_and_scale_change_nothing(counts, budget, variant, data):
    one, other = (bound(c, **budget, **variant) for c in (counts, data.draw(rearranged(counts))))
    # A rule may be over a budget of 0 by rounding, which gains where the clients' mixes are alike.
    slack = 1e-5 if list(budget.values()) == [0, 0] else 1e-9
    assert max(one.accuracy, other.accuracy) <= min(one.upper_bound, other.upper_bound) + slack


def test_nearly_equal_mixes_of_groups_gain_nothing_from_rounding():
    """With both budgets at 0, any difference in the mixes forces one rate on all cells."""
    labels = np.array([[[98, 117, 469], [81, 214, 290]], [[184, 375, 476], [88, 259, 538]]])
    counts = Counts(labels[..., None] * np.eye(3))
    rows = labels.sum(axis=2, keepdims=True)
    # The best shared rates lie where each is some cell's share of that label, but for one.
    shares = (labels / rows).reshape(-1, 3)
    rates = [
        np.insert(pair, free, 1 - sum(pair))
        for free in range(3)
        for pair in product(*np.delete(shares, free, axis=1).T)
    ]
    expected = max(np.minimum(labels, rows * each).sum() for each in rates) / labels.sum()
    best = bound(counts, global_budget=0, local_budget=0)
    assert best.accuracy == pytest.approx(expected, abs=1e-5)


@seeded(30)
@given(any_counts(), notions)
def test_the_model_is_within_its_own_disparities(counts, notion):
    best = checked_bound(
        counts,
        family="derived",
        global_budget=information.global_disparity(counts.array, notion, counts.positive),
        local_budget=information.local_disparity(counts.array, notion, counts.positive),
        global_notion=notion,
        local_notion=notion,
    )
    assert best.accuracy >= counts.accuracy - 1e-9


@pytest.mark.parametrize("scale", [1e-300, 0.37, 1e300])
def test_weights_of_any_size(scale):
    expected = bound(Counts(table(3)), **BOTH).accuracy
    best = checked_bound(Counts(table(3) * scale), **BOTH)
    assert best.accuracy == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("family", FAMILIES)
def test_degenerate_tables(family, options):
    def accuracy(array, limit):
        limits = {"global_budget": limit, "local_budget": limit}
        return checked_bound(Counts(array), family=family, **limits, **options).accuracy

    array = table(4)
    assert accuracy(array[:1], 0) == pytest.approx(accuracy(array[:1], None), abs=1e-6)
    for label in np.eye(2):
        assert accuracy(array * label[:, None], 0) == pytest.approx(1)
    uneven = array * 10 ** np.random.default_rng(0).uniform(-12, 0, array.shape)
    for awkward in (array[:, :1], array * [1, 0], uneven):
        assert accuracy(awkward, 0) <= accuracy(awkward, 1e-4) + 1e-6


def test_a_tiny_budget_that_an_exact_rule_meets():
    # Each client's majority label is within both budgets, but only with rates of exactly 0 and 1.
    labels = np.zeros((2, 8, 2))
    labels[0, [0, 6]] = [[1, 1], [0, 1]]
    labels[1] = [[0, 2], [1, 1], [0, 0], [0, 1], [2, 0], [0, 1], [0, 0], [1, 1]]
    best = checked_bound(
        Counts(labels[..., None] * [0, 1]),
        family="derived",
        global_budget=0,
        local_budget=1e-8,
        global_notion="equal_opportunity",
    )
    assert best.accuracy == pytest.approx(10 / 13, abs=1e-6)


def test_a_constant_is_returned_exactly_when_nothing_beats_it():
    array = label_is_group().array * np.array([3, 1])[:, None, None, None]
    best = bound(Counts(array), global_budget=0, family="derived")
    assert (best.rule == [1, 0]).all()


def test_empty_cells_follow_their_group_and_then_the_prediction():
    array = np.zeros((3, 2, 2, 2))
    array[0, :] = [[9, 1], [1, 9]]
    array[1, 0] = [[1, 4], [4, 1]]
    rule = bound(Counts(array), family="derived").rule
    np.testing.assert_allclose(rule[1, 1], [[0, 1], [1, 0]])
    np.testing.assert_allclose(rule[2, 0], [[0.8, 0.2], [0.2, 0.8]])
    never_positive = bound(Counts(array * [1, 0]), family="derived").rule
    assert (never_positive[:, :, 1] == [0, 1]).all()


def test_the_result_is_plain_data():
    counts = Counts(table(0, clients=2), clients=[("a", 1), ("a", 2)])
    best = bound_within(counts, Budget(local_budget={("a", 1): np.float32(0.5)}), "derived")
    plain = json.loads(json.dumps(best.to_dict(), allow_nan=False))
    assert plain["local_budget"] == {"a / 1": 0.5}
    assert (plain["accuracy"], plain["joint"]) == (best.accuracy, best.joint.tolist())
    assert repr(best).startswith("Bound(accuracy=")


@pytest.mark.parametrize(
    ("counts", "options", "message"),
    [
        (Counts(np.ones((2, 2, 1, 2))), {}, "true labels"),
        (np.ones((2, 2, 2, 2)), {}, "must be a Counts"),
        (label_is_group(), {"global_budget": -0.1}, "global_budget"),
        (label_is_group(), {"local_budget": float("nan")}, "local_budget"),
        (label_is_group(), {"local_budget": {5: 0.1}}, "client 5"),
        (label_is_group(), {"family": "best"}, "any, hull, derived"),
    ],
)
def test_bad_input(counts, options, message):
    with pytest.raises(InputError, match=message):
        bound(counts, **options)


def test_a_program_beyond_memory_is_refused_at_once():
    with pytest.raises(SolverError, match="150 classes"):
        bound(Counts(np.ones((2, 2, 150, 150))), global_budget=0.1)


def test_no_heavy_library_is_loaded():
    script = (
        "import sys, numpy, fl_fair as ff;"
        "counts = ff.Counts(numpy.arange(16).reshape(2, 2, 2, 2) ** 3 % 11);"
        "assert ff.bound(counts, global_budget=0, local_budget=1e-4).accuracy < 1;"
        "assert not {'cvxpy', 'pandas', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
