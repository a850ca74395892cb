import json

import numpy as np
import pytest

from benchmarks.noise_simulation import population, sample
from fl_fair import Counts, FlFairWarning, InputError, SolverError, audit
from fl_fair.analysis.auditing import fixes
from fl_fair.analysis.noise.significance import p_values
from fl_fair.core.notions import NOTIONS
from tests.analysis.examples import exact_counts, reference_counts, sparse_counts

NO_BUDGETS = {"global_budget": None, "local_budget": None}
PARITY = {"global_notion": "statistical_parity", "local_notion": "statistical_parity"}
# Only the client "b" treats the groups differently.
ONE_BAD_CLIENT = exact_counts(
    np.full((2, 3), 1000), [[0.3, 0.2, 0.3], [0.3, 0.5, 0.31]], clients=["a", "b", "c"]
)


def statuses(result):
    return [check.status for check in result.checks.values()]


def flags(result):
    return {flag.kind: flag.names for flag in result.flags}


@pytest.mark.parametrize(
    ("part", "expected", "enough"),
    [
        ("unique", ["exceeded", "exceeded"], [True, True, True]),
        ("redundant", ["exceeded", "met"], [False, False, True]),
        ("masked", ["met", "exceeded"], [False, True, True]),
    ],
)
def test_the_papers_examples(part, expected, enough):
    result = audit(reference_counts(f"pure {part}"))
    assert (result.dominant_part, statuses(result)) == (part, expected)
    significant = [result.global_p_value < 0.05, result.local_p_value < 0.05]
    assert significant == [status == "exceeded" for status in expected]
    assert [fix.meets_all_budgets for fix in result.fixes] == enough
    text = " ".join(result.diagnosis)
    assert [name for name in ("unique", "redundant", "masked") if name in text] == [part]
    assert ("cancel" in text) == (part == "masked")


def test_masked_disparity_is_not_called_cancelling_when_no_gaps_are_opposite():
    result = audit(exact_counts(np.array([[2000, 11_000], [18_000, 9000]]), [[0.08], [0.26]]))
    assert result.is_real("masked")
    assert "cancel" not in str(result)


def test_noise_is_not_a_finding_and_cross_fitting_is_not_flattered():
    coin_flips = sample(np.ones((2, 200, 2, 2)), 6000, np.random.default_rng(0))
    result = audit(coin_flips)
    assert result.masked > 0.02
    assert (result.dominant_part, result.checks["local"].status) == (None, "unclear")
    assert "masked" not in " ".join(result.diagnosis)
    result = audit(coin_flips, objective="accuracy")
    assert [fix.accuracy for fix in result.fixes] == pytest.approx([0.5] * 3, abs=0.025)


def test_chance_differences_in_the_group_mix_are_not_called_redundant():
    counts = sample(population("unique", 2, 200), 6000, np.random.default_rng(0))
    result = audit(counts, **NO_BUDGETS)
    assert min(result.redundant, result.masked) > 0.01
    assert [result.is_real(part) for part in ("unique", "redundant", "masked")] == [1, 0, 0]


def test_significant_is_not_large():
    result = audit(exact_counts(np.full((2, 2), 10**6), [[0.30], [0.31]]))
    assert statuses(result) == ["met", "met"]
    assert "more than chance explains, but within the budget" in str(result)


def test_the_client_that_drives_it_is_named_and_comes_first():
    result = audit(ONE_BAD_CLIENT, **NO_BUDGETS)
    worst = result.clients[0]
    assert result.driving_clients == (worst.name,) == ("b",)
    assert (worst.selection_rates, worst.group_rows) == ((0.2, 0.5), (1000, 1000))
    assert worst.gap_low < 0.3 < min(worst.gap_high, worst.gap_bound)


@pytest.mark.parametrize(
    ("unit", "limit", "worst"), [("ratio", 0.8, 0.4), ("gap", 0.05, 0.3), ("bits", 0.005, 0.07310)]
)
def test_the_worst_client_is_the_furthest_over_even_if_only_another_is_proven_so(
    unit, limit, worst
):
    # Big selects 35% and 50% of 4,000 each. Small selects 20% and 50% of 20 each, which in bits is
    # H(0.35) - (H(0.2) + H(0.5)) / 2.
    table = [[[[2600, 1400]], [[16, 4]]], [[[2000, 2000]], [[10, 10]]]]
    counts = Counts(table, clients=["big", "small"])
    budget = {"global_budget": None, "local_budget": limit, "worst_client": True}
    check = audit(counts, unit=unit, **budget).checks["local"]
    assert (check.client, check.measured) == ("small", pytest.approx(worst, abs=1e-5))
    assert (check.status, check.clients_over) == ("exceeded", ("big",))


@pytest.mark.parametrize(
    ("budget", "status", "over"),
    [
        ({"local_budget": 0.04}, "met", ()),
        ({"local_budget": 0.04, "worst_client": True}, "exceeded", ("b",)),
        ({"local_budget": {"a": 0.001, "b": None}}, "met", ()),
        ({"local_budget": 0.29, "unit": "gap"}, "unclear", ()),
        ({"local_budget": 0.005, "unit": "gap", "group_blind": True}, "exceeded", ("b",)),
        ({"local_budget": 0, "local_notion": "equalized_odds"}, "met", ()),
    ],
)
def test_each_kind_of_local_budget(budget, status, over):
    result = audit(ONE_BAD_CLIENT, global_budget=None, **budget)
    assert (result.checks["local"].status, result.checks["local"].clients_over) == (status, over)
    assert [(fix.target, fix.meets_all_budgets) for fix in result.fixes] == [("local", True)]
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False)) == result.to_dict()


def test_the_cost_of_parity_by_hand():
    # The cheapest way to equal rates overrules a tenth of all rows, all of them right.
    counts = exact_counts(np.full((2, 1), 100_000), [[0.2], [0.4]])
    (fix,) = audit(counts, global_budget=0, local_budget=None).fixes
    assert fix.in_sample_accuracy == pytest.approx(0.9, abs=1e-5)
    assert fix.cost == pytest.approx(0.1, abs=0.003)


@pytest.mark.parametrize("seed", range(3))
def test_a_fix_is_no_worse_than_a_constant_and_no_better_than_the_optimum(seed):
    # The label is the group, so parity leaves a coin's accuracy.
    result = audit(reference_counts("pure unique"), global_budget=0, local_budget=0, seed=seed)
    figures = [figure for fix in result.fixes for figure in (fix.accuracy, fix.cost)]
    assert figures == pytest.approx([0.5] * 6, abs=1e-6)
    assert "No rule is recommended" in str(result)


def test_the_cost_is_steady_and_a_budget_that_is_met_costs_nothing():
    # Closing each bank's gap of 20 points overrules a tenth of its rows, nine in ten of them right.
    low, high = [[540, 40], [60, 360]], [[360, 60], [40, 540]]
    counts = Counts([[low, high], [high, low]])
    for seed in range(4):
        pooled, local, both = audit(counts, global_budget=0, local_budget=0, seed=seed).fixes
        assert (pooled.accuracy, pooled.cost) == pytest.approx((0.9, 0), abs=1e-9)
        assert 0.817 < both.accuracy <= 0.82 + 1e-9
        assert local.accuracy == pytest.approx(both.accuracy, abs=1e-6)


def test_the_diagnosis_says_where_costs_are_counted_from_and_what_a_fix_looks_at():
    # The model is always right at the first client, and always wrong at the second.
    table = exact_counts(np.full((2, 2), 10_000), [[0.2], [0.4]]).array.copy()
    table[:, 1] = table[:, 1, ::-1]
    text = str(audit(Counts(table), objective="accuracy"))
    assert "would reach 100.0%" in text
    assert "as it is reaches 50.0%" in text
    # Only the few people of the first client would be decided by lot.
    few = exact_counts(np.array([[5000, 50_000], [5000, 50_000]]), [[0.2, 0.3], [0.6, 0.3]])
    assert "by each person's group" in str(audit(few))
    assert "alike for all groups" in str(audit(few, group_blind=True))
    assert "With no budget" not in str(audit(ONE_BAD_CLIENT))


def test_what_a_fix_leaves_is_in_the_terms_of_the_budget():
    # The clients' gaps are 30 and -10 points, and the pool is even once they are 12 and -10.
    counts = exact_counts(np.full((2, 2), 5000), [[0.2, 0.5], [0.5, 0.4]])
    gap = audit(counts, unit="gap", global_budget=0.01, local_budget=0.01)
    left = gap.fixes[0].worst_client_gap
    assert left > 0.1 and f"leave a gap of {100 * left:.1f} points at the worst site" in str(gap)
    text = str(audit(counts, notion="equalized_odds", **PARITY))
    assert "bits of local disparity in statistical parity" in text


def test_disparity_at_a_client_without_a_limit_is_still_named():
    text = str(audit(ONE_BAD_CLIENT, global_budget=None, local_budget={"a": 0.001}))
    assert "At site b, 20.0% of group 0" in text and "within the budget" not in text


def test_a_real_disparity_exceeds_a_budget_of_zero():
    result = audit(exact_counts(np.full((2, 1), 500), [[0.46], [0.54]]), global_budget=0)
    assert result.intervals["global_disparity"].low < 0.001
    assert result.global_p_value < 0.05  # Fisher's exact test gives 0.014.
    assert result.checks["global"].status == "exceeded"


@pytest.mark.parametrize("notion", NOTIONS)
def test_sparse_and_tiny_tables_give_strict_json_and_text(notion):
    tiny = [Counts(np.eye(1, 16, 3).reshape(2, 2, 2, 2) * rows) for rows in (1, 2)]
    lone_positive = Counts([[[[9, 2], [0, 1]]], [[[7, 5], [0, 0]]]])
    for counts in [*tiny, lone_positive, *(sparse_counts(seed) for seed in range(3))]:
        result = audit(counts, notion=notion, seed=3)
        plain = json.loads(json.dumps(result.to_dict(), allow_nan=False))
        assert p_values(counts, notion=notion, seed=3).items() <= plain.items()
        assert str(result).startswith(result.verdict)
        assert all(0 <= limits.low <= limits.high for limits in result.intervals.values())


def test_the_seed_fixes_the_result():
    first, again, other = (audit(ONE_BAD_CLIENT, seed=seed).to_dict() for seed in (1, 1, 2))
    assert first == again
    assert first["local_noise_floor"] != other["local_noise_floor"]


def test_flags_and_names_as_text():
    sizes = np.array([[50, 50, 0, 5], [50, 0, 0, 50]])
    result = audit(exact_counts(sizes, 0, clients=["ok", "\x1b[2J", "empty", "small"]))
    assert flags(result) == {
        "constant_model": (0,),
        "empty_clients": ("empty",),
        "one_group_clients": ("\x1b[2J",),
        "small_clients": ("small",),
    }
    assert "only by predicting one class" in result.verdict
    assert "\x1b" not in str(result)


def test_segregated_clients_do_not_pass_the_local_budget_by_default():
    result = audit(exact_counts(100 * np.eye(2), [[0.1], [0.6]]))
    assert statuses(result) == ["exceeded", "undefined"]
    assert "the local budget" not in " ".join(result.diagnosis)


def test_without_labels():
    result = audit(Counts(ONE_BAD_CLIENT.array.sum(axis=2, keepdims=True)))
    assert (result.accuracy, result.fixes, result.driving_clients) == (None, (), (1,))
    assert "no_labels" in flags(result)


@pytest.mark.parametrize("rows", [ONE_BAD_CLIENT.array, None])
def test_weights_withhold_the_noise_and_say_why(rows):
    result = audit(Counts(ONE_BAD_CLIENT.array / 7, row_counts=rows))
    assert (result.local_p_value, result.intervals, result.dominant_part) == (None, {}, None)
    assert "weighted" in flags(result)
    assert (result.fixes[0].accuracy is None) == (rows is None)
    assert ("optimistic" in str(result)) == (rows is None)


def test_a_solver_failure_costs_only_the_fix(monkeypatch):
    def fail(*arguments, **options):
        raise SolverError("nothing worked")

    monkeypatch.setattr(fixes, "find_rule", fail)
    monkeypatch.setattr(fixes, "solve_tables", fail)
    with pytest.warns(FlFairWarning, match="nothing worked"):
        result = audit(ONE_BAD_CLIENT)
    assert {(fix.accuracy, fix.failure) for fix in result.fixes} == {(None, "nothing worked")}
    assert "could not be priced" in str(result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": -1}, "seed"),
        ({"global_budget": -1}, "global_budget"),
        ({"notion": "parity"}, "^notion"),
        ({"local_budget": {"d": 0.01}}, "client 'd'"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        audit(ONE_BAD_CLIENT, **options)


def test_one_group_is_refused():
    with pytest.raises(InputError, match="only one group"):
        audit(Counts(ONE_BAD_CLIENT.array[:1]))


def test_a_clear_disparity_on_few_rows_exceeds_the_budget():
    # 8 of 38 women and 81 of 147 men: G = 14.9 on one degree of freedom.
    result = audit(Counts([[[[30, 8]]], [[[66, 81]]]]))
    assert statuses(result) == ["exceeded", "exceeded"]
    least = (14.9**0.5 - 1.96) ** 2 / (2 * 185 * np.log(2))
    assert result.intervals["global_disparity"].low == pytest.approx(least, rel=0.25)


def test_a_gap_budget_in_percent_is_refused():
    with pytest.raises(InputError, match=r"global_budget is 5.*exceed 1"):
        audit(ONE_BAD_CLIENT, unit="gap", global_budget=5)
