import json
import shutil
import sys
from io import StringIO

import numpy as np
import pandas as pd
import pytest
import yaml

from fl_fair import BudgetClassifier, Counts, InputError, load_run
from fl_fair.cli.main import main
from tests.postprocessed_runs import loans, loans_run

BY_BANK = ("--client-column", "bank")
WITH_LOTS = ("postprocess.deterministic=false", "bound.confidence=null")


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return loans_run(tmp_path_factory.mktemp("stored"), "evaluate_on=all", *WITH_LOTS)


@pytest.fixture
def predict(stored, tmp_path, capsys):
    def command(table, *options, run=stored.path, status=0):
        table.to_csv(tmp_path / "new.csv", index=False)
        assert main(["predict", str(run), str(tmp_path / "new.csv"), *map(str, options)]) == status
        out, error = capsys.readouterr()
        return pd.read_csv(StringIO(out)) if out.startswith("row") else None, error

    return command


@pytest.fixture
def edited(stored, tmp_path):
    def copy(**sections):
        path = shutil.copytree(stored.path, tmp_path / "copy")
        (path / "config.yaml").write_text(yaml.safe_dump(stored.config | sections))
        return path

    return copy


def counted(table, result, **options):
    return Counts.from_predictions(
        table.repaid, result.prediction, sensitive_features=table.sex, clients=table.bank, **options
    ).array


def test_the_model_alone_repeats_the_runs_own_counts(predict, stored):
    result, _ = predict(loans().drop(columns=["repaid", "bank"]), "--no-rule")
    assert list(result) == ["row", "prediction", "score"]
    assert np.array_equal(counted(loans(), result), stored.counts[-1].array)


def test_the_rule_gives_the_fitted_chances_and_python_agrees(predict, stored):
    table, fit = loans(), stored.postprocessing
    result, error = predict(table, *BY_BANK)
    sums = result.positive_chance.groupby([table.sex, table.bank, table.repaid]).sum()
    expected = fit.rule.expected(fit.score_counts).array[..., 1]
    assert sums.to_numpy() == pytest.approx(expected.ravel(), abs=1e-3)
    certain = result.positive_chance.isin([0, 1])
    assert (result.prediction.eq("yes") == result.positive_chance)[certain].all()
    assert "uses each person's group" in error
    chances = BudgetClassifier.load(stored.path / "rule.json").predict_proba(
        result.score, sensitive_features=table.sex, clients=table.bank
    )
    assert chances[:, 1] == pytest.approx(result.positive_chance, abs=1e-5)


def test_rows_keep_their_order_and_the_seed_fixes_the_draws(predict):
    table = loans(3000, seed=1).assign(id=np.arange(3000))
    first, _ = predict(table, *BY_BANK, "--keep", "id")
    backwards, _ = predict(table[::-1], *BY_BANK, "--keep", "id")
    assert first.row.tolist() == list(range(2, 3002))
    assert backwards.id.tolist() == first.id.tolist()[::-1]
    assert backwards.positive_chance.tolist() == first.positive_chance.tolist()[::-1]
    assert predict(table, *BY_BANK)[0].prediction.equals(first.prediction)
    assert not predict(table, *BY_BANK, "--seed", 1)[0].prediction.equals(first.prediction)


def test_one_client_for_all_rows(predict):
    named, _ = predict(loans(300), "--client", "North")
    assert named.equals(predict(loans(300).assign(bank="north"), *BY_BANK)[0])


def test_three_classes(predict, tmp_path):
    run = loans_run(tmp_path, "evaluate_on=all", classes=3)
    table = loans(classes=3)
    alone, _ = predict(table, "--no-rule", run=run.path)
    assert np.array_equal(counted(table, alone, pos_label="top"), run.counts[-1].array)
    ruled, error = predict(table, *BY_BANK, run=run.path)
    assert "lottery" not in error
    shares = pd.crosstab(table.sex, ruled.prediction, normalize="index")
    assert shares.diff().abs().max().max() < 0.07


def test_an_unseen_category_is_counted(predict):
    result, error = predict(loans(5).assign(job=["poet"] * 2 + ["cook"] * 3), *BY_BANK)
    assert len(result) == 5
    assert "2 in 'job'" in error


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (loans(5).drop(columns="income"), BY_BANK, "'income'"),
        (loans(5).drop(columns="bank"), BY_BANK, "'bank'"),
        (loans(5).assign(sex="Other"), BY_BANK, "group of 5 of 5 rows: 'Other'"),
        (loans(5).assign(sex=""), BY_BANK, "(none given)"),
        (loans(5), ("--client", "south"), "client of 5 of 5 rows: 'south'"),
        (loans(5), (), "--client or --client-column"),
        (loans(5), (*BY_BANK, "--seed", -1), "--seed must be"),
    ],
)
def test_bad_input_is_named(predict, table, options, message):
    assert message in predict(table, *options, status=2)[1]


def test_an_unknown_client_can_get_the_average(predict, stored):
    table, weights = loans(300), stored.postprocessing.rule.rows
    result, error = predict(table, "--client", "south", "--unknown", "average")
    each = [predict(table, "--client", n)[0].positive_chance for n in ("east", "north", "west")]
    rows = weights[(table.sex == "Male").astype(int)]
    mean = np.average(np.transpose(each), axis=1, weights=rows)
    assert result.positive_chance.to_numpy() == pytest.approx(mean, abs=1e-5)
    assert "average over its clients" in error


def test_an_output_file_is_not_overwritten_and_holds_no_formula(predict, tmp_path):
    table, out = loans(2).assign(id=["=1+1", "-5"]), tmp_path / "out.csv"
    predict(table, *BY_BANK, "--keep", "id", "-o", out)
    assert pd.read_csv(out).id.tolist() == ["'=1+1", "-5"]
    assert "--overwrite" in predict(table, *BY_BANK, "-o", out, status=2)[1]
    same = ("-o", tmp_path / "new.csv", "--overwrite")
    assert "is the file to predict for" in predict(table, *BY_BANK, *same, status=2)[1]


@pytest.mark.parametrize("nested", [False, True])
def test_code_named_by_a_run_is_imported_only_on_request(
    predict, edited, tmp_path, monkeypatch, nested
):
    (tmp_path / "own_model.py").write_text("from fl_fair.training.models import logistic")
    monkeypatch.syspath_prepend(tmp_path)
    own = {"_target_": "own_model.logistic"}
    path = edited(model={"name": "mlp", "hidden": own} if nested else own)
    assert "--trust-code" in predict(loans(5), *BY_BANK, run=path, status=2)[1]
    assert "own_model" not in sys.modules
    if not nested:
        assert len(predict(loans(5), *BY_BANK, "--trust-code", run=path)[0]) == 5
        del sys.modules["own_model"]


def test_it_does_not_pretend_to_have_fine_tuned_models(predict, edited, stored):
    path = edited(training=stored.config["training"] | {"finetune_epochs": 1})
    assert "finetune_epochs" in predict(loans(5), *BY_BANK, run=path, status=2)[1]
    assert "--shared-model" in predict(loans(5), "--no-rule", run=path, status=2)[1]
    assert len(predict(loans(5), "--no-rule", "--shared-model", run=path)[0]) == 5


def test_a_missing_rule_is_never_skipped_quietly(predict, edited, stored):
    path = edited()
    (path / "rule.json").unlink()
    assert "no rule file" in predict(loans(5), *BY_BANK, run=path, status=2)[1]
    summary = {"format_version": 1, "status": "failed", "rounds": 2}
    (path / "summary.json").write_text(json.dumps(summary))
    assert "has not fitted its rule" in predict(loans(5), *BY_BANK, run=path, status=2)[1]


def test_an_unfinished_run_decides_only_on_request(predict, edited, stored):
    path = edited(postprocess={"name": "none"})
    (path / "summary.json").write_text(json.dumps(stored.summary | {"status": "interrupted"}))
    assert "--unfinished" in predict(loans(5), run=path, status=2)[1]
    assert predict(loans(5), "--unfinished", run=path)[0].equals(predict(loans(5), "--no-rule")[0])


@pytest.mark.parametrize("column", [{"job": "Koch"}, {"income": np.nan}])
def test_a_column_with_nothing_that_the_model_knows_is_refused(predict, column):
    table = loans(30).assign(**column)
    assert f"No row has a value in {next(iter(column))!r}" in predict(table, *BY_BANK, status=2)[1]
    assert len(predict(table, *BY_BANK, "--unknown", "average")[0]) == 30


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (loans(200).replace({"cook": "chef"}), "have 'chef', which the model does not know"),
        (loans(200).eval("income = income * 12"), "Most numbers in 'income' are far"),
    ],
)
@pytest.mark.filterwarnings("ignore:Some rows have a category")
def test_a_column_in_other_codes_or_units_is_refused(predict, stored, table, cause):
    assert cause in predict(table, *BY_BANK, status=2)[1]
    with pytest.raises(InputError, match=cause):
        load_run(stored.path).predict_proba(table)
    assert len(predict(table, *BY_BANK, "--unknown", "average")[0]) == 200


def test_a_further_category_and_a_few_outliers_are_decided(predict):
    table = loans(200)
    table.loc[:50, ["job", "income"]] = "poet", 5000
    assert "51 in 'job'" in predict(table, *BY_BANK)[1]


@pytest.mark.parametrize(
    ("found", "cause"),
    [
        ({"model_flaw": "weak"}, "barely beats"),
        ({"model_flaw": "improving", "balanced_accuracy": 0.52}, "barely beats"),
        ({"rule_flaw": "constant"}, "nearly a constant"),
        ({"rule_flaw": "lottery"}, "mostly a lottery"),
        ({"rule_flaw": "coarse"}, "far from the best"),
        ({"outcome": "over"}, "over a budget"),
    ],
)
def test_a_flawed_run_decides_only_on_request(predict, edited, stored, capsys, found, cause):
    path, ruled = edited(), stored.summary["postprocessed"] | found
    (path / "summary.json").write_text(json.dumps(stored.summary | {"postprocessed": ruled}))
    error = predict(loans(5), *BY_BANK, run=path, status=2)[1]
    assert cause in error and "--allow-flawed" in error
    result, warning = predict(loans(5), *BY_BANK, "--allow-flawed", run=path)
    assert len(result) == 5 and cause in warning
    assert main(["export", str(path), "-o", str(path / "model.onnx")]) == 2
    assert cause in capsys.readouterr().err
    with pytest.raises(InputError, match=f"{cause}.*allow_flawed=True"):
        load_run(path).predict(loans(5))


@pytest.mark.parametrize(("strategy", "status"), [("fedavg", 0), ("budget", 2)])
def test_only_a_run_that_was_asked_to_is_held_to_a_budget(
    predict, edited, stored, strategy, status
):
    assert stored.summary["outcome"] == "over"
    path = edited(postprocess={"name": "none"}, strategy={"name": strategy})
    assert ("over a budget" in predict(loans(5), run=path, status=status)[1]) == bool(status)


def test_a_model_that_really_has_not_learnt_is_refused(predict, tmp_path):
    noise = loans().assign(repaid=np.random.default_rng(1).permutation(loans().repaid))
    noise.to_csv(tmp_path / "loans.csv", index=False)
    run = loans_run(tmp_path, "postprocess=none")
    assert "barely beats" in predict(loans(5), run=run.path, status=2)[1]


def test_weights_of_another_model_are_refused(predict, edited):
    path = edited(model={"name": "mlp", "hidden": [4]})
    assert "does not fit" in predict(loans(5), *BY_BANK, run=path, status=2)[1]
