"""Budgets that hold in the population. benchmarks/guarantee.py measures the coverage in full."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binomtest, ncx2

from benchmarks.bound_stress import excess
from fl_fair import BudgetClassifier, InputError
from fl_fair.analysis import information
from fl_fair.analysis.bound import score_problem
from fl_fair.core.budget import Budget
from fl_fair.report.words.rule import NEW_ROWS
from tests.rules.test_fitting import fitted, sample, score_counts, shares

PARITY, OPPORTUNITY = "statistical_parity", "equal_opportunity"


def times_held(budget, rows, samples, **options):
    truth = score_problem(score_counts(sample(shares(), [10**9] * len(rows))))
    drawn = (score_counts(sample(shares(), rows, seed)) for seed in range(samples))
    rules = (fitted(counts, budget, **options) for counts in drawn)
    return sum(excess(truth, budget, truth.joint(rule.chances)) <= 0 for rule in rules)


@pytest.mark.filterwarnings("ignore::fl_fair.FlFairWarning")  # A blind rule draws many lots.
@pytest.mark.parametrize(
    ("budget", "rows"),
    [
        (Budget(global_budget=0.003, local_budget=0.004), [1500] * 3),
        (Budget(local_budget=0.008, worst_client=True), [1500] * 3),
        (Budget(global_budget=0.06, local_budget={1: 0.08}, unit="gap"), [1500] * 3),
        (Budget(global_budget=0.8, local_budget=0.7, unit="ratio"), [1500] * 3),
        # Here each client's thresholds could fit the luck of its labels.
        (Budget(global_budget=0.008, global_notion=OPPORTUNITY), [40] * 60),
        # And here the luck of its groups' mix.
        (Budget(global_budget=0.2, unit="gap", group_blind=True), [250] * 20),
    ],
)
def test_the_budgets_hold_in_the_population_only_with_a_confidence(budget, rows):
    assert times_held(budget, rows, 20, confidence=0.95) >= 19
    assert times_held(budget, rows, 8) <= 6


def test_the_margin_in_bits_is_that_of_the_noncentral_chi_square():
    counts = score_counts(sample(shares(), [2000] * 5))
    rule = fitted(counts, Budget(local_budget=0.003), confidence=0.95)
    scale = 2 * 10_000 * np.log(2)
    left = information.local_disparity(counts.array @ rule.chances, PARITY, 1)
    assert 0.0029 < ncx2.ppf(0.975, 5, scale * left) / scale <= 0.003


def test_the_margin_of_a_gap_joins_two_exact_intervals():
    counts = score_counts(sample(shares(), [4000]))
    rule = fitted(counts, Budget(global_budget=0.1, unit="gap"), confidence=0.95)
    low, high = (
        binomtest(round(table[1]), round(table.sum()))
        for table in (counts.array @ rule.chances).sum(axis=(1, 2))
    )
    down = low.statistic - low.proportion_ci(0.975).low
    up = high.proportion_ci(0.975).high - high.statistic
    assert high.statistic - low.statistic + np.hypot(down, up) == pytest.approx(0.099, abs=0.0015)


@pytest.mark.parametrize(
    "budget",
    [
        Budget(global_budget=0.001, local_budget=0.001),
        Budget(local_budget=0.05, unit="gap"),
        Budget(global_budget=0.95, local_budget=0.9, unit="ratio"),
        Budget(local_budget=0.002, local_notion="equalized_odds"),
    ],
)
def test_too_few_rows_are_refused_with_advice_that_works(budget):
    counts = score_counts(sample(shares(), [600] * 3))
    with pytest.raises(InputError, match="1,800 fitting rows are too few") as refusal:
        fitted(counts, budget, confidence=0.95)
    advice = str(refusal.value)
    rows = int(re.search(r"about ([\d,]+) rows", advice)[1].replace(",", ""))
    assert fitted(
        score_counts(sample(shares(), [rows // 3] * 3)), budget, confidence=0.95
    ).guarantee
    limits = re.findall(r"a (\w+) budget of ([\d.]*\d)", advice)
    looser = replace(budget, **{f"{side}_budget": float(limit) for side, limit in limits})
    assert fitted(counts, looser, confidence=0.95).guarantee


def test_no_rows_guarantee_exact_fairness():
    with pytest.raises(InputError, match="No likely number of rows"):
        fitted(score_counts(sample(shares(), [10**6])), Budget(global_budget=0), confidence=0.9)


def test_a_guarantee_names_what_had_no_rows():
    table = sample(shares(), [3000, 3000, 0])
    table[1, 1] = 0
    rule = fitted(score_counts(table), Budget(local_budget=0.1, unit="gap"), confidence=0.95)
    assert re.search("leaves out client 2, and group 1 at client 1", rule.guarantee)


def test_a_group_without_rows_of_a_compared_label_gets_no_guarantee():
    table = sample(shares(), [3000, 3000])
    table[1, 1, 1] = 0
    budget = Budget(local_budget=0.2, unit="gap", local_notion=OPPORTUNITY)
    with pytest.raises(InputError, match="Group 1 has 0 rows with the label 1 at client 1"):
        fitted(score_counts(table), budget, confidence=0.95)


def test_what_can_carry_no_guarantee():
    counts, budget = score_counts(sample(shares(), [9000])), Budget(global_budget=0.01)
    for given, cause in (
        ((counts.map(lambda cells: cells * 1.0), budget), "weights"),
        ((counts.with_noise(1, seed=0), budget), "privacy noise"),
        ((counts, Budget()), "no limit is set"),
    ):
        with pytest.raises(InputError, match=cause):
            fitted(*given, confidence=0.95)
    with pytest.raises(InputError, match=r"confidence must be below 1.*got 95"):
        fitted(counts, budget, confidence=95)


@pytest.mark.parametrize(("classes", "deterministic"), [(2, False), (2, True), (3, False)])
def test_the_file_states_the_guarantee(tmp_path, classes, deterministic):
    rng = np.random.default_rng(0)
    sex = rng.integers(2, size=6000)
    scores = rng.beta(2 + sex, 3)
    y = np.digitize(scores + rng.normal(0, 0.1, 6000), [0.4, 0.6][: classes - 1])
    fair = BudgetClassifier(
        global_budget=0.1,
        local_budget=None,
        unit="gap",
        confidence=0.99,
        deterministic=deterministic,
    )
    given = scores if classes == 2 else np.digitize(scores, [0.4, 0.6])
    fair.fit(given, y, sensitive_features=sex).save(path := tmp_path / "rule.json")
    stored, chances = (
        json.loads(path.read_text()),
        fair.predict_proba(given, sensitive_features=sex),
    )
    assert 0.03 < np.abs(chances[sex == 0].mean(0) - chances[sex == 1].mean(0)).max() < 0.07
    assert re.match(r"With 99% confidence.* 6,000 fitting rows", stored["guarantee"])
    assert stored["guarantee"] in stored["notes"]
    assert NEW_ROWS not in stored["notes"]
    assert stored["format_version"] == 3
    loaded = BudgetClassifier.load(path)
    assert (loaded.confidence, loaded.rule_) == (0.99, fair.rule_)
