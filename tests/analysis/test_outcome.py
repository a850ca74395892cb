import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.noise_simulation import audits, false_alarms, false_calm, population
from fl_fair import BudgetClassifier, Counts, audit
from fl_fair.cli.main import main
from tests.analysis.examples import exact_counts

CASES = Path(__file__).parents[1] / "cases"
MANY = np.full((2, 1), 1_000_000)
LOOSE = {"global_budget": 1, "local_budget": 1, "unit": "bits"}


def audited(capsys, name, *options):
    assert main(["audit", str(CASES / name), *options]) == 0
    text = capsys.readouterr().out
    assert main(["audit", str(CASES / name), *options, "--json"]) == 0
    return json.loads(capsys.readouterr().out), text


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("rare-outcome.json", ["1.1% of group F", "2.0% of group M"]),
        ("rare-refusal.json", ["turned down", "0.8% of group F", "0.4% of group M"]),
        ("rare-label.json --notion equalized_odds", ["45.0% of group F are wrongly", "15.0%"]),
        ("one-bad-client.json", ["site c7", "20.0% of group F", "60.0% of group M"]),
    ],
)
def test_few_bits_do_not_hide_a_large_difference(command, words, capsys):
    result, text = audited(capsys, *command.split())
    assert result["outcome"] == "concern"
    assert {check["status"] for check in result["checks"].values()} == {"met"}
    headline = text.splitlines()[0]
    assert headline == result["verdict"] and headline.startswith("Concern")
    assert all(word in headline for word in words)
    assert "small" not in text and "ratio of 1.00" not in text


def test_forty_rows_prove_nothing_and_the_rows_that_it_asks_for_would(capsys):
    result, text = audited(capsys, "forty-rows.json")
    needed = result["checks"]["global"]["rows_needed"]
    assert (result["outcome"], result["checks"]["global"]["status"]) == ("unproven", "met")
    assert text.startswith("Unproven") and f"{needed:,} rows" in result["verdict"]
    fair = exact_counts(np.full((2, 1), 20), 0.4).array.astype(float)
    for rows, least, most in ((needed, 0.4, 1), (needed // 4, 0, 0)):
        within = [each.outcome == "within" for each in audits(fair, rows, 40)]
        assert least <= np.mean(within) <= most


@pytest.mark.parametrize("options", [[], ["--worst-client"], ["--seed", "3"]])
def test_one_client_has_one_figure_said_once(options, capsys):
    result, text = audited(capsys, "one-client.json", *options)
    intervals, checks = result["intervals"], result["checks"]
    assert intervals["global_disparity"] == intervals["local_disparity"] == intervals["unique"]
    assert intervals["masked"]["high"] == intervals["redundant"]["high"] == 0
    assert result["global_p_value"] == result["local_p_value"]
    assert checks["global"]["status"] == checks["local"]["status"]
    assert text.count("Disparity (bits)") == 1
    assert not any(word in text for word in ("Global", "Local", "Unique"))


@pytest.mark.parametrize(
    ("rates", "outcome"),
    [
        ((0.50, 0.595), "within"),
        ((0.45, 0.555), "concern"),  # 10.5 points, and both ratios above four fifths
        ((0.100, 0.082), "within"),
        ((0.100, 0.078), "concern"),
        ((0.900, 0.918), "within"),
        ((0.900, 0.922), "concern"),
        ((0.0, 0.0001), "concern"),
    ],
)
def test_where_a_concern_begins(rates, outcome):
    rates = np.array(rates)[:, None]
    if outcome == "within":  # Refusals of 50% and 40.5% are a ratio of 0.81.
        assert min((1 - rates).min() / (1 - rates).max(), rates.min() / rates.max()) > 0.8
    assert audit(exact_counts(MANY, rates), **LOOSE).outcome == outcome


def test_a_large_difference_on_a_handful_of_rows_is_no_concern():
    result = audit(exact_counts(np.full((2, 1), 10), [[0.3], [0.7]]))
    assert (result.outcome, result.concerns) == ("unproven", ())
    assert "over the fairness budget" in result.verdict


def test_a_minority_among_many_groups_and_classes_is_named():
    table = np.full((20, 2, 1, 3), 100_000)
    table[7, :, 0] = [[100, 100, 20], [100, 100, 100]]
    result = audit(Counts(table, classes=["a", "b", "c"], clients=["north", "south"]))
    assert result.outcome == "concern"
    local = result.concerns[-1]
    assert (local.client, local.group, local.prediction) == ("north", 7, "c")
    assert (local.rate, local.other_rate) == pytest.approx((20 / 220, 1 / 3))


def test_only_the_slices_of_the_notion_count():
    # The groups differ only among rows with the label 0.
    counts = Counts([[[[900, 100], [20_000, 80_000]]], [[[700, 300], [20_000, 80_000]]]])
    assert audit(counts, notion="equal_opportunity", **LOOSE).outcome == "within"
    (concern,) = audit(counts, notion="equalized_odds", **LOOSE).concerns
    assert concern.label == 0
    assert audit(counts, global_notion="equalized_odds", **LOOSE).concerns == (concern,)


def test_over_comes_first_and_still_gives_the_rates():
    result = audit(exact_counts(MANY, [[0.1], [0.3]]))
    assert result.outcome == "over" and result.verdict.startswith("Over")
    assert all(words in result.diagnosis[0] for words in ("10.0% of group 0", "30.0% of group 1"))


@pytest.mark.parametrize(
    ("counts", "budget", "cause"),
    [
        (exact_counts(MANY, 0), {}, "one class"),
        (exact_counts(MANY, 0), {"global_budget": None, "local_budget": None}, "one class"),
        (exact_counts(MANY, 0.3), {"global_budget": None, "local_budget": None}, "no budget"),
        (exact_counts(MANY, 0.3), {"global_budget": 0, "local_budget": 0}, "budget is zero"),
        (Counts(exact_counts(MANY, 0.3).array / 7), {}, "weight"),
        (exact_counts(10**6 * np.eye(2), 0.3), {}, "no two groups"),
    ],
)
def test_what_cannot_be_proven_is_never_within(counts, budget, cause):
    result = audit(counts, **budget)
    assert result.outcome == "unproven" and cause in result.verdict


def test_weighted_rates_can_be_a_concern():
    rows = exact_counts(np.full((2, 1), 100_000), [[0.01], [0.01]]).array
    weights = rows * np.array([1.5, 1.5])
    weights[0, :, :, 1] *= 1.6
    result = audit(Counts(weights + 0.25 * (rows > 0), row_counts=rows))
    assert result.outcome == "concern" and "weights" in result.verdict


def test_noise_that_lifts_the_measured_figure_does_not_stop_a_proof():
    (result,) = audits(population("fair", 2, 200), 200 * 300, 1, local_budget=0.0015)
    assert (result.checks["local"].status, result.outcome) == ("unclear", "within")


@pytest.mark.parametrize("size", [(2, 200, 30), (20, 2, 200)])
def test_the_error_rates_on_known_populations(size):
    # At a true rate of 5%, more than 4 of 25 happens under once in a hundred.
    assert false_alarms(*size, 25, "bits") <= 4 / 25
    assert false_calm(*size, 25, "gap", "slight") <= 4 / 25


def test_a_fix_is_priced_from_scores_and_from_decisions_only_as_a_limit(tmp_path, capsys):
    rng = np.random.default_rng(0)
    group = rng.integers(2, size=40_000)
    score = rng.beta(3 - group, 3)
    label, decided = (rng.random(len(score)) < score).astype(int), (score >= 0.5).astype(int)
    path = tmp_path / "rows.csv"
    pd.DataFrame({"z": group, "s": score, "y": label, "p": decided}).to_csv(path)
    roles = [str(path), "--sensitive", "z", "--label", "y"]
    by_score, _ = audited(capsys, *roles, "--score", "s", "--threshold", "0.5")
    by_decision, text = audited(capsys, *roles, "--prediction", "p")
    rule = BudgetClassifier().fit(score, label, sensitive_features=group)
    chance = rule.predict_proba(score, sensitive_features=group)[:, 1]
    delivered = np.mean(chance * score + (1 - chance) * (1 - score))
    assert by_score["fixes"][-1]["accuracy"] == pytest.approx(delivered, abs=0.006)
    assert by_decision["fixes"][-1]["accuracy"] < delivered - 0.01
    assert "mostly a lottery. A far better rule" in text and "fl-fair fix" not in text
    assert "lottery" not in " ".join(by_score["diagnosis"])
