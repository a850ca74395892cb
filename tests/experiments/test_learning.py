"""The defaults learn without tuning, give way to the user, and never pass an unlearnt model."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer

import fl_fair as ff
from fl_fair.cli.main import main
from fl_fair.core.errors import InputError
from fl_fair.experiments.config import load_settings
from fl_fair.experiments.run import run
from fl_fair.report.terminal import print_closing_summary
from fl_fair.runs.learning import is_falling, model_flaw
from fl_fair.runs.selection import Selection, are_skewed
from fl_fair.training.trainer import logit_shift
from tests.small_runs import small_run, stored

LOOSE = ("bound.unit=gap", "bound.global_budget=0.5", "bound.local_budget=0.5")
SKEWED = (
    "data=synthetic data.rows=1500 partition=dirichlet partition.by=label partition.clients=4 "
    "partition.concentration=0.3 model=logistic"
)


def steps(*overrides, rows, number=1):
    training = load_settings(overrides).training_for(number, rows)
    return training.epochs, training.batch_size, training.learning_rate, training.adam_epsilon


def ending(*overrides):
    settings = load_settings(overrides)
    training = settings.training
    return settings.rounds, training.keep, training.patience, training.select_by


def test_a_small_client_takes_longer_steps_and_a_large_one_larger_batches():
    assert steps(rows=20) == pytest.approx((1, 32, 0.1, 0.02))
    assert steps(rows=1000) == pytest.approx((1, 32, 0.01, 0.002))
    assert steps(rows=8000) == pytest.approx((1, 256, 0.01, 0.002))
    assert steps(rows=8000, number=3)[2] == pytest.approx(0.01 * 0.97**2)
    assert steps("model._target_=own.model", rows=20) == (5, 64, 0.001, 1e-8)


def test_the_users_own_settings_win():
    assert steps("training.learning_rate=0.2", rows=20, number=9) == (2, 64, 0.2, 1e-8)
    assert steps("training.epochs=3", "training.batch_size=7", rows=8000)[:2] == (3, 7)
    assert steps("training.schedule=constant", rows=8000, number=9)[2] == 0.01
    assert ending() == (100, "best", 6, "loss")
    assert ending("rounds=7") == (7, "last", None, "accuracy")
    assert ending("training.keep=last", "training.patience=null")[:3] == (100, "last", None)
    assert ending("training.patience=2") == (100, "best", 2, "accuracy")
    assert load_settings(["training.label_skew=adjust"]).training.label_skew == "adjust"
    with pytest.raises(InputError, match="label_skew=adjust"):
        load_settings(["rounds=7", "training.label_skew=adjust"])


@pytest.mark.parametrize(
    "overrides",
    [
        "strategy=fairgrad",
        "regularizer=statistical_parity",
        "split.validation=0",
        "evaluate_on=all",
        "postprocess=budget bound.confidence=0.95",
    ],
)
def test_the_loss_picks_no_round_of_a_fair_method_nor_rows_of_a_guarantee(overrides):
    assert ending(*overrides.split())[:3] == (30, "last", None)


def test_a_private_run_is_fixed_beforehand_and_sends_no_histogram_or_loss():
    assert ending("privacy=dp")[:3] == (10, "last", None)
    assert steps("privacy=dp", rows=20)[:3] == steps("privacy=dp", rows=9000)[:3] == (2, 512, 0.3)
    assert load_settings(["privacy=dp"]).numbers == "standard"
    for exact in ("data.numbers=bins", "training.select_by=loss"):
        with pytest.raises(InputError, match=f"cannot cover {exact}"):
            load_settings(["privacy=dp", "training.keep=best", exact])


def test_the_paper_keeps_its_settings():
    paper = "+experiment=paper"
    assert steps(paper, rows=20_000, number=9) == (2, 64, 0.001, 1e-8)
    assert ending(paper)[:3] == (10, "last", None)
    assert load_settings([paper, "data=synthetic"]).numbers == "standard"


def test_a_slight_fall_is_kept_but_is_no_reason_to_go_on():
    selection = Selection(load_settings().training)
    for number, loss in enumerate([0.5, 0.4, 0.41, 0.3999, 0.42, 0.41, 0.41, 0.41], start=1):
        assert not selection.is_exhausted(number - 1)
        selection.offer_loss(number, loss)
    assert selection.is_exhausted(8) and selection.best_round == 4


def test_skew_and_its_shift_by_hand():
    rng = np.random.default_rng(0)
    assert not are_skewed(rng.multinomial(10, [0.7, 0.2, 0.1], size=1000))
    assert are_skewed(np.array([[90, 10], [40, 60]]))
    # With the made-up row, 0.5 of 4 rows are of class 0: odds of 7, where all clients have 1.
    assert logit_shift(np.ones(3, int), [0.5, 0.5]) == pytest.approx([np.log(7)])
    assert logit_shift(np.array([0, 0, 1, 2]), [0.5, 0.25, 0.25]) == pytest.approx([0, 0, 0])


def test_a_small_table_is_learnt_and_its_best_round_delivered(tmp_path):
    frame = load_breast_cancer(as_frame=True).frame.assign(side=np.arange(569) % 2)
    found = ff.run(
        "partition.clients=5", data=frame, label="target", sensitive="side", output_dir=tmp_path
    )
    summary, losses = found.summary, found.rounds["validation_loss"]
    assert summary["accuracy"] == found.kept_counts.accuracy > 0.94
    assert summary["stopped_early"] and summary["model_flaw"] is None
    assert summary["kept_round"] == losses.argmin() + 1
    assert summary["validation_loss"] == pytest.approx(losses.min())


def test_bins_learn_a_shape_that_a_line_cannot(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.integers(18, 90, 3000), "z": rng.integers(0, 2, 3000)})
    frame["y"] = frame["age"].between(35, 70)
    options = {"data": frame, "label": "y", "sensitive": "z", "model": "logistic"}
    binned = ff.run("rounds=6", **options, output_dir=tmp_path / "bins")
    line = ff.run("rounds=6", "data.numbers=standard", **options, output_dir=tmp_path / "line")
    assert binned.summary["accuracy"] > 0.95 and line.summary["accuracy"] < 0.7
    new = pd.DataFrame({"age": [-5, 20, 50, 85, 1000]})
    assert ff.load_run(binned.path).predict(new[1:4]).tolist() == [False, True, False]


def test_a_run_that_adjusts_for_skewed_labels_resumes_exactly(tmp_path):
    def start(name, *more, **options):
        overrides = [*SKEWED.split(), f"output_dir={tmp_path / name}", *more]
        return run(load_settings(overrides), report=False, **options)

    plain, whole = start("plain", "training.label_skew=ignore"), start("whole")
    stall = len(plain.counts)
    assert len(whole.counts) >= stall + 6
    assert whole.summary["validation_loss"] <= plain.summary["validation_loss"]

    def interrupt(result):
        if result.number == stall + 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        start("cut", on_round=interrupt)
    start("cut", "resume=true")
    assert stored(tmp_path / "cut") == stored(tmp_path / "whole")


@pytest.mark.parametrize(
    ("confusion", "has_costs", "flaw"),
    [
        ([[700, 0], [290, 10]], False, "weak"),
        ([[250, 250], [240, 260]], False, "weak"),
        ([[560, 340], [30, 70]], False, "weak"),
        ([[560, 340], [30, 70]], True, None),
        ([[650, 50], [150, 150]], False, None),
        # 65% balanced accuracy. Guessing has a standard error of 7.9 points here, and then of 2.5.
        ([[500, 500], [1, 4]], True, "weak"),
        ([[500, 500], [10, 40]], True, None),
    ],
)
def test_a_weak_model_by_hand(confusion, has_costs, flaw):
    assert model_flaw(ff.Counts([[confusion]] * 2), [], has_costs=has_costs) == flaw


def test_a_falling_loss_by_hand():
    assert is_falling([0.5]) and is_falling([0.69, 0.68, 0.67, 0.66])
    assert not is_falling([0.69, 0.4, 0.399, 0.398]) and not is_falling([0.3, 0.004, 0.003])


def test_an_improving_model_is_passed_as_fair_nowhere_and_the_advice_ends_that(tmp_path, capsys):
    no_gap = "data.rows=4000", "data.group_from=label", "data.agreement=0.5"
    common = *LOOSE, *no_gap, "postprocess=budget", "training.learning_rate=0.001"
    early = small_run(tmp_path / "early", *common, report=True)
    for stage in (early.summary, early.summary["postprocessed"]):
        assert (stage["outcome"], stage["model_flaw"]) == ("unproven", "improving")
    assert "still improving" in (early.path / "report.html").read_text()
    advice = early.summary["postprocessed"]["advice"]["command"]
    done = small_run(tmp_path / "done", *common, advice)
    assert (done.summary["outcome"], done.summary["model_flaw"]) == ("within", None)
    print_closing_summary(early)
    assert "still improving" in capsys.readouterr().out
    main(["compare", str(tmp_path)])
    assert "[unlearnt]" in capsys.readouterr().out


def people(chance, rows=3000):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["a", "b"])
    return frame.assign(y=(rng.random(rows) < chance(frame)).astype(int), z=np.arange(rows) % 2)


def run_on(frame, path, *overrides):
    return ff.run(*LOOSE, *overrides, data=frame, label="y", sensitive="z", output_dir=path)


def test_a_weak_model_gets_advice_that_helps_and_predict_refuses_it(tmp_path):
    frame = people(lambda rows: rows.a * rows.b > 0)
    line = run_on(frame, tmp_path / "line", "model=logistic", "data.numbers=standard")
    assert (line.summary["outcome"], line.summary["model_flaw"]) == ("unproven", "weak")
    with pytest.raises(ff.InputError, match="barely beats"):
        line.predict(frame)
    better = run_on(frame, tmp_path / "better", line.summary["advice"]["command"])
    assert better.summary["accuracy"] > 0.95


def test_a_rule_with_its_own_aim_is_judged_by_its_own_decisions(tmp_path, capsys):
    frame = people(lambda rows: np.where(rows.a > 1, 0.25, 0.005))
    aim = "postprocess=budget", "postprocess.objective=balanced_accuracy", "model=logistic"
    found = run_on(frame, tmp_path / "run", *aim)
    ruled = found.summary["postprocessed"]
    assert found.summary["model_flaw"] == "weak" and ruled["balanced_accuracy"] > 0.8
    assert (ruled["outcome"], ruled["model_flaw"]) == ("within", None)
    assert "class_weights" not in ruled["advice"]["command"]
    main(["compare", str(tmp_path)])
    assert "unlearnt" not in capsys.readouterr().out


def test_one_wild_value_in_the_validation_rows_does_not_end_the_run(tmp_path):
    frame = people(lambda rows: rows.a * rows.b > 0, rows=900)
    frame["part"] = np.resize(["train"] * 3 + ["validation", "test"], len(frame))
    frame.loc[3, ["a", "b", "y"]] = 9999, 9999, 0
    summary = run_on(frame, tmp_path, "data.split_column=part", "partition.clients=5").summary
    assert summary["accuracy"] > 0.94 and summary["validation_loss"] < 0.3
