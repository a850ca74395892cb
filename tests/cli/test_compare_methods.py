"""`compare` names methods, drops the settings that they do not use, and picks among the rest."""

import csv
import shutil
import subprocess
from itertools import count, product

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import log_loss, roc_auc_score

import fl_fair as ff
from fl_fair.cli.main import main
from fl_fair.experiments.config import load_config
from fl_fair.report.comparison.page import comparison_figures
from fl_fair.runs.comparison import compare
from tests.runs.made_up import made_up_run

OWN = {"name": "fedavg", "_target_": "mine.GroupDRO"}


@pytest.fixture
def add(tmp_path):
    """Adds a made-up run with a whole config. A dict changes a section's keys."""
    default, numbers = load_config(["rounds=1"]), count()

    def add(*, summary=(), right=80, **changes):
        for key, value in changes.items():
            changes[key] = default[key] | value if isinstance(value, dict) else value
        path = tmp_path / f"run{next(numbers):02}"
        return made_up_run(path, right=right, summary=summary, **(default | changes))

    return add


def printed(capsys, *arguments):
    assert main(["compare", *map(str, arguments)]) == 0
    return capsys.readouterr().out


def rows_of(capsys, folder, *arguments):
    # With two folders, no page is drawn.
    text = printed(capsys, folder, folder, "--format", "csv", *arguments)
    return list(csv.DictReader(text.splitlines()))


def test_a_row_and_a_curve_for_each_method(add, tmp_path, capsys):
    names = ("none", "statistical_parity")
    for strategy, name, beta, seed in product(({}, OWN), names, (0.1, 1), (0, 1)):
        add(strategy=strategy, regularizer={"name": name, "beta": beta}, seed=seed)
    comparison = compare([tmp_path])
    assert not comparison.left_out
    rows = rows_of(capsys, tmp_path)
    assert sorted((row["method"], row["regularizer.beta"], row["seeds"]) for row in rows) == [
        (strategy + added, beta, "2")
        for strategy in ("FedAvg", "GroupDRO")
        for added, beta in (("", ""), (" + parity penalty", "0.1"), (" + parity penalty", "1"))
    ]
    assert list(rows[0])[:4] == ["regularizer", "regularizer.beta", "strategy._target_", "seeds"]
    for against in (None, "regularizer.beta"):
        axes = comparison_figures(comparison, against)["tradeoff"].axes[0]
        curves = zip(*axes.get_legend_handles_labels(), strict=True)
        assert {label: len(line.get_xdata()) for line, label in curves} == {
            "FedAvg": 1,
            "FedAvg + parity penalty": 2,
            "GroupDRO": 1,
            "GroupDRO + parity penalty": 2,
        }


@pytest.mark.parametrize(
    ("section", "key", "value", "user"),
    [
        ("training", "momentum", 0.9, {"training": {"optimizer": "sgd"}}),
        ("training", "decay", 0.5, {"training": {"schedule": "exponential"}}),
        ("training", "select_by", "budget", {"training": {"keep": "best"}}),
        ("regularizer", "beta", 5, {"regularizer": {"_target_": "mine.loss"}}),
        ("bound", "global_budget", 0.5, {"training": {"patience": 2, "select_by": "budget"}}),
    ],
)
def test_a_setting_counts_only_where_it_is_used(add, tmp_path, section, key, value, user):
    add(tracker={"name": "mlflow"})
    add(**{section: {key: value}})
    add(**user)
    add(**user | {section: user.get(section, {}) | {key: value}})
    comparison = compare([tmp_path])
    assert [len(row.runs) for row in comparison.rows] == [1, 1, 1]
    assert not comparison.left_out


def test_a_column_that_depends_on_the_budget_keeps_budgets_apart(add, tmp_path, capsys):
    for limit in (0.1, 0.2):
        add(bound={"global_budget": limit}, summary={"ceiling_accuracy": 0.5 + limit})
    rows = rows_of(capsys, tmp_path, "--columns", "ceiling_accuracy")
    assert [row["ceiling_accuracy_mean"] for row in rows] == ["0.6", "0.7"]


def test_a_class_is_known_by_its_target(add, tmp_path):
    add(strategy=OWN | {"step": 1})
    add(strategy=OWN | {"name": "GroupDRO", "step": 1.0}, seed=1)
    add(strategy={"_target_": "other.GroupDRO", "step": 1})
    found = {row.method: len(row.runs) for row in compare([tmp_path]).rows}
    assert found == {"mine.GroupDRO": 2, "other.GroupDRO": 1}


def test_real_runs_from_python_and_the_command_line_share_rows(tmp_path, capsys):
    from flwr.serverapp.strategy import FedProx

    from fl_fair.methods.fairfed import FairFed

    small = ["data=synthetic", "data.rows=600", "model=logistic", "rounds=4"]
    small += ["training.learning_rate=1e-9", "training.keep=best", "training.patience=1"]
    prox = ["strategy._target_=flwr.serverapp.strategy.FedProx", "+strategy.proximal_mu=0.1"]
    ways = [
        (["strategy=fairfed"], FairFed(beta=1, notion="statistical_parity")),
        (prox, FedProx(proximal_mu=0.1)),
    ]
    for number, (overrides, strategy) in enumerate(ways):
        ff.run(*small, *overrides, output_dir=tmp_path / f"a{number}")
        run = ff.run(*small, "seed=1", strategy=strategy, output_dir=tmp_path / f"b{number}")
        assert (run.summary["stopped_early"], run.summary["kept_round"]) == (True, 1)
    rows = rows_of(capsys, tmp_path, "--pick")
    assert {row["method"]: row["seeds"] for row in rows} == {"FairFed": "2", "FedProx": "2"}


def test_balanced_accuracy_comes_from_the_counts_if_it_is_not_stored(tmp_path, capsys):
    path = made_up_run(tmp_path / "a", right=70) / "summary.json"
    path.write_text(path.read_text().replace("balanced_accuracy", "other"))
    (row,) = rows_of(capsys, tmp_path, "--columns", "balanced_accuracy")
    assert float(row["balanced_accuracy_mean"]) == pytest.approx(0.7)


def validated(accuracy, disparity):
    figures = {"accuracy": accuracy, "balanced_accuracy": 1 - accuracy}
    return {
        "validation": figures | dict.fromkeys(("global_disparity", "local_disparity"), disparity)
    }


# By beta, each seed's accuracy and disparity. Seed 0 by itself would pick 1 within 0.01 bits.
VALIDATION = {
    1: [(0.9, 0.005), (0.9, 0.035)],
    2: [(0.7, 0.012), (0.9, 0.004)],
    3: [(0.75, 0.002), (0.75, 0.002)],
}


@pytest.mark.parametrize("on_test", [(95, 60, 70), (60, 95, 70), (70, 60, 95)])
def test_picking_reads_the_mean_on_validation_rows_alone(add, tmp_path, capsys, on_test):
    for limit, (beta, seeds) in product((0.01, 0.001), VALIDATION.items()):
        for seed, figures in enumerate(seeds):
            add(
                strategy={"name": "fairfed", "beta": beta},
                bound={"global_budget": limit, "local_budget": None},
                seed=seed,
                right=on_test[beta - 1],
                summary=validated(*figures),
            )
    expected = {"budget": [3, 2], "accuracy": [1, 1], "balanced_accuracy": [3, 3]}
    for criterion, betas in expected.items():
        rows = rows_of(capsys, tmp_path, "--pick", criterion)
        rows.sort(key=lambda row: float(row["bound.global_budget"]))
        assert [int(row["strategy.beta"]) for row in rows] == betas
        assert [float(row["accuracy_mean"]) for row in rows] == [
            on_test[beta - 1] / 100 for beta in betas
        ]
    text = printed(capsys, tmp_path, tmp_path, "--pick")
    assert text.count("FairFed†") == 1
    assert "accuracy on validation rows, among those within its budget" in text


def test_a_ratio_budget_picks_among_the_higher_ratios(add, tmp_path, capsys):
    for beta, (accuracy, ratio) in enumerate([(0.9, 0.6), (0.8, 0.85), (0.7, 0.99), (0.5, None)]):
        add(
            strategy={"name": "fairfed", "beta": beta},
            bound={"unit": "ratio", "global_budget": 0.8, "local_budget": None},
            summary={"validation": {"accuracy": accuracy, "global_gap": 0, "global_ratio": ratio}},
        )
    assert [row["strategy.beta"] for row in rows_of(capsys, tmp_path, "--pick")] == ["1"]


def test_a_scenario_is_never_picked_over(add, tmp_path, capsys):
    for changes in ({}, {"partition": {"clients": 3}}, {"data": {"given": "ab"}}):
        for rate, accuracy in ((0.1, 0.7), (0.2, 0.8)):
            add(training={"learning_rate": rate}, summary=validated(accuracy, 0), **changes)
    rows = rows_of(capsys, tmp_path, "--pick")
    assert [row["training.learning_rate"] for row in rows] == ["0.2"] * 3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "training.validate=true"),
        ({"summary": validated(1, 0), "evaluate_on": "validation"}, "evaluate_on=test"),
        ({"summary": validated(1, 0), "bound": {"worst_client": True}}, "--pick accuracy"),
    ],
)
def test_what_cannot_be_picked_is_explained(add, tmp_path, capsys, changes, message):
    path = add(**changes)
    assert main(["compare", str(tmp_path), "--pick"]) == 2
    error = capsys.readouterr().err
    assert message in error
    assert str(path) in error


PERSONAL = {"method": {"name": "Own", "personal": True, "shortfall": "It missed."}}


def test_a_mean_is_over_all_seeds_and_says_how_many_are_marked(add, tmp_path, capsys):
    for seed, own in enumerate(({}, PERSONAL, PERSONAL)):
        add(seed=seed, right=80)
        add(strategy=OWN, seed=seed, right=80 if own else 50, summary=own)
    keys = ("method", "seeds", "accuracy_mean", "personal", "shortfall", "lottery")
    assert [tuple(map(row.get, keys)) for row in rows_of(capsys, tmp_path)] == [
        ("FedAvg", "3", "0.8000000000000002", "0", "0", "0"),
        ("GroupDRO", "3", "0.7000000000000001", "2", "2", "0"),
    ]
    marks = "personal in 2 of 3, shortfall in 2 of 3"
    for form, mark in (("text", marks), ("latex", "[p in 2 of 3,s in 2 of 3]")):
        lines = printed(capsys, tmp_path, tmp_path, "--format", form).splitlines()
        assert ["70.00" in line for line in lines if mark in line] == [True]
    printed(capsys, tmp_path, "--format", "markdown")
    page = (tmp_path / "comparison.html").read_text()
    assert f">{marks}</td>" in page
    assert page.count("GroupDRO [personal, shortfall]") >= 2  # in both figures


def test_picking_cannot_pick_a_settings_best_seeds(add, tmp_path, capsys):
    for beta, accuracies in ((1, (0.5, 0.9)), (2, (0.8, 0.7))):
        for seed, own in enumerate(({}, PERSONAL)):
            summary = validated(accuracies[seed], 0) | own
            add(strategy={"name": "fairfed", "beta": beta}, seed=seed, summary=summary)
    rows = rows_of(capsys, tmp_path, "--pick")
    assert [(row["strategy.beta"], row["personal"]) for row in rows] == [("2", "1")]


def test_differences_are_paired_by_seed_within_a_scenario(add, tmp_path, capsys):
    base, own = {0: 60, 1: 70, 2: 80, 3: 90}, {1: 72, 2: 81, 3: 94, 4: 50}
    for clients, shift in ((2, 0), (3, 5)):
        for strategy, rights in (({}, base), (OWN, own)):
            for seed, right in rights.items():
                add(
                    strategy=strategy,
                    seed=seed,
                    right=right + shift,
                    partition={"clients": clients},
                )
    expected = stats.ttest_rel([0.72, 0.81, 0.94], [0.7, 0.8, 0.9]).confidence_interval()
    rows = [row for row in rows_of(capsys, tmp_path, "--baseline", "fedavg") if row["baseline"]]
    assert [(row["method"], row["pairs"]) for row in rows] == [("GroupDRO", "3")] * 2
    for row in rows:
        found = [float(row[f"accuracy_difference{end}"]) for end in ("", "_low", "_high")]
        assert found == pytest.approx([0.07 / 3, *expected])
    for form in ("text", "markdown", "latex"):
        text = printed(capsys, tmp_path, tmp_path, "--baseline", "FedAvg", "--format", form)
        assert text.count("+2.33") == text.count("1.46, 6.13") == 2
    add(strategy=OWN, seed=5, summary=PERSONAL)
    for name, cause in (("GroupDRO [x]", "No row is called"), ("FedAvg + x", "Choose from")):
        assert main(["compare", str(tmp_path), "--baseline", name]) == 2
        assert cause in capsys.readouterr().err


def test_a_name_has_only_the_options_that_its_method_was_swept_over(add, tmp_path, capsys):
    add(training={"epochs": 2})
    for beta in (1, 2):
        add(strategy={"name": "fairfed", "beta": beta}, training={"epochs": 5})
    table, caption = printed(capsys, tmp_path, tmp_path).split("\n\n")
    assert ("epochs" in table, "β=2" in table, "FairFed: epochs=5" in caption) == (
        False,
        True,
        True,
    )
    assert main(["compare", str(tmp_path), "--baseline", "FairFed"]) == 2
    assert "'FairFed, β=1' or 'FairFed, β=2'" in capsys.readouterr().err


@pytest.mark.parametrize("classes", [2, 3])
def test_the_further_figures_agree_with_scikit_learn(tmp_path, capsys, classes):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=600), "sex": rng.choice(["f", "m"], 600)})
    rows["y"] = (rows.x + rng.normal(size=600) + classes / 2).clip(0, classes - 1).astype(int)
    rows["site"] = rng.choice(["a", "b", "c"], 600)
    rows.to_csv(file := tmp_path / "rows.csv", index=False)
    roles = ["data.label=y", "data.sensitive=sex", "data.client=site", "data.positive=1"]
    options = ["data=table", f"data.path={file}", *roles, "evaluate_on=all", "rounds=2"]
    run = ff.run(*options, "data.use_sensitive=true", output_dir=tmp_path / "run")
    chances = np.asarray(run.predict_proba(rows))
    right = pd.Series(chances.argmax(1) == rows.y)
    scores = chances[:, 1] if classes == 2 else chances
    expected = {
        "auc": roc_auc_score(rows.y, scores, multi_class="ovr"),
        "loss": log_loss(rows.y, chances),
        "worst_client_accuracy": right.groupby(rows.site).mean().min(),
        "worst_group_accuracy": right.groupby(rows.sex).mean().min(),
        "client_accuracy_spread": right.groupby(rows.site).mean().std(ddof=0),
        "group_accuracy_spread": right.groupby(rows.sex).mean().std(ddof=0),
    }
    (row,) = rows_of(capsys, run.path, "--columns", ",".join(expected))
    assert {key: float(row[f"{key}_mean"]) for key in expected} == pytest.approx(expected, abs=5e-4)
    assert row["uses_group"] == "1"


def test_an_older_run_shows_what_it_did_not_record(add, tmp_path, capsys):
    add()
    assert "not recorded" in printed(capsys, tmp_path, tmp_path, "--columns", "auc,loss")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX with booktabs")
@pytest.mark.parametrize("size", [10, 11])
def test_the_latex_table_fits_a_column(add, tmp_path, capsys, size):
    strategies = ({}, {"_target_": f"mine.{'Wide_' * 9}"})
    for strategy, path, beta, seed in product(strategies, ("a&b", "%/" * 60), (1, 2), (0, 1)):
        add(
            strategy=strategy,
            data={"path": path},
            regularizer={"name": "equalized_odds", "beta": beta},
            seed=seed,
            right=60 + 30 * seed,
            summary=validated(0.8, 0.1),
        )
    tables = [
        printed(capsys, tmp_path, tmp_path, "--format", "latex", *more)
        for more in (["--baseline", "FedAvg + odds penalty, β=1"], ["--pick"])
    ]
    assert "validation rows" in tables[1]
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass[{size}pt]{{article}}\usepackage{{booktabs}}\textwidth=3.03in"
        + r"\parindent=0pt\begin{document}"
        + "\n".join(tables)
        + r"\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-draftmode", "paper"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert log.returncode == 0, log.stdout
    assert r"Overfull \hbox" not in log.stdout
