"""Budgets as ratios, against a linear program with one row for each pair of groups."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

import fl_fair as ff
from benchmarks.bound_stress import random_table
from fl_fair.cli.main import main
from fl_fair.report.figures.frontier import surface_figure

LABELS = {
    "statistical_parity": lambda classes, positive: [list(range(classes))],
    "equalized_odds": lambda classes, positive: [[label] for label in range(classes)],
    "equal_opportunity": lambda classes, positive: [[positive]],
}


def best_accuracy(table, positive, notion, overall, local):
    groups, clients, classes, signals = table.shape
    places = [(list(range(clients)), overall), *(([at], least) for at, least in enumerate(local))]
    rows = []
    for (sites, least), labels in itertools.product(places, LABELS[notion](classes, positive)):
        rates = []
        for group in range(groups):
            rate = np.zeros((groups, clients, signals, classes))
            rate[group, sites, :, positive] = table[group, sites][:, labels].sum(axis=1)
            if rate.any():
                rates.append(rate.ravel() / rate.sum())
        rows += [least * high - low for high, low in itertools.permutations(rates, 2)]
    choices = groups * clients * signals
    result = linprog(
        -table.swapaxes(2, 3).ravel() / table.sum(),
        A_ub=rows,
        b_ub=np.zeros(len(rows)),
        A_eq=np.kron(np.eye(choices), np.ones(classes)),
        b_eq=np.ones(choices),
    )
    return -result.fun


@pytest.mark.parametrize("notion", LABELS)
@pytest.mark.parametrize("seed", range(8))
def test_the_bound_is_that_of_the_pairwise_program(notion, seed):
    rng = np.random.default_rng(seed)
    table = random_table(rng, groups=2 + seed % 3, clients=3, classes=2 + seed // 6)
    overall, *local = rng.choice([0, 0.5, 0.8, 0.95, 1], 4).tolist()
    best = ff.bound(
        ff.Counts(table, pos_label=seed % 2),
        global_budget=max(overall, 0.5),
        local_budget=dict(enumerate(local)),
        family="derived",
        unit="ratio",
        global_notion=notion,
        local_notion=notion,
    )
    expected = best_accuracy(table, seed % 2, notion, max(overall, 0.5), local)
    assert (best.accuracy, best.upper_bound) == pytest.approx((expected, expected), abs=1e-6)


def unequal(**options):
    """A perfect model that accepts 20 of 100 women and 60 of 200 men."""
    return ff.Counts([[[[80, 0], [0, 20]]], [[[140, 0], [0, 60]]]], **options)


def test_four_fifths_by_hand_and_in_the_favourable_direction():
    # Four more women reach 0.8 · 30%. Rejections are at 80% and 70%, which is within the rule.
    assert ff.bound(unequal(), global_budget=0.8, unit="ratio").accuracy == pytest.approx(
        1 - 4 / 300, abs=1e-6
    )
    assert ff.bound(unequal(pos_label=0), global_budget=0.8, unit="ratio").accuracy == 1


def test_the_frontier_runs_from_parity_to_the_free_optimum():
    grid = ff.frontier(unequal(), unit="ratio", local_budgets=[None], size=3)
    assert grid["global_budget"].tolist() == [1, 0.83, 0.66]
    assert grid["local_budget"].tolist() == [0, 0, 0]
    assert grid["accuracy"].tolist() == pytest.approx([1 - 10 / 300, 1 - 4.9 / 300, 1], abs=1e-6)


def test_the_figure_has_parity_at_its_origin():
    figure = surface_figure(ff.frontier(unequal(), unit="ratio", size=3), unit="ratio")
    axis = figure.axes[0].xaxis
    assert "ratio" in axis.get_label_text()
    assert [axis.get_major_formatter()(at) for at in (0, 0.2)] == ["1", "0.8"]


def test_the_command_line(tmp_path):
    rows = pd.DataFrame({"sex": ["f"] * 100 + ["m"] * 200, "y": [1] * 20 + [0] * 220 + [1] * 60})
    rows.assign(p=rows["y"]).to_csv(tmp_path / "rows.csv", index=False)
    columns = "--sensitive sex --label y --prediction p --name a"
    assert main(f"count {tmp_path}/rows.csv {columns} -o {tmp_path}/a.json".split()) == 0
    options = f"--unit ratio --global-budgets 0.8 1 --local-budgets 0 0.5 -o {tmp_path}/f.svg"
    assert main(f"frontier {tmp_path}/a.json {options}".split()) == 0
    accuracy = pd.read_csv(tmp_path / "f.csv")["accuracy"].tolist()
    assert accuracy == pytest.approx(1 - np.array([4, 4, 10, 10]) / 300, abs=1e-6)


def test_a_rule_keeps_the_ratio_and_its_file_says_so(tmp_path):
    rng = np.random.default_rng(0)
    sex, site = rng.integers(2, size=(2, 4000))
    scores = rng.beta(1 + sex, 3)
    given = {"sensitive_features": sex, "clients": site}
    fair = ff.BudgetClassifier(global_budget=0.9, local_budget=0.8, unit="ratio")
    fair.set_params(confidence=None, deterministic=False)
    fair.fit(scores, rng.random(4000) < scores, **given).save(tmp_path / "rule.json")
    chance = pd.Series(
        ff.BudgetClassifier.load(tmp_path / "rule.json").predict_proba(scores, **given)[:, 1]
    )
    overall, local = chance.groupby(sex).mean(), chance.groupby([sex, site]).mean()
    assert overall[0] / overall[1] == pytest.approx(0.9, abs=1e-6)
    assert (local[0] / local[1]).min() >= 0.8 - 1e-6
    assert json.loads((tmp_path / "rule.json").read_text())["format_version"] == 3


def test_a_default_in_bits_is_no_ratio():
    fair = ff.BudgetClassifier(global_budget=0.8, unit="ratio")
    with pytest.raises(ff.InputError, match=r"local_budget.*meant in bits"):
        fair.fit([0.1, 0.9], [0, 1], sensitive_features=["f", "m"])
    with pytest.raises(ff.InputError, match=r"bound\.global_budget.*meant in bits"):
        ff.run("bound.unit=ratio")
    with pytest.raises(ff.InputError, match="no ratio can exceed 1"):
        ff.bound(unequal(), global_budget=80, unit="ratio")


@pytest.mark.parametrize("function", [ff.bound, ff.frontier])
def test_nothing_is_proven_from_noisy_counts(function):
    with pytest.raises(ff.InputError, match="privacy noise"):
        function(unequal().with_noise(1, seed=0))
