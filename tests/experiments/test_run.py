import json

import numpy as np
import pytest
import yaml
from safetensors.numpy import load_file

import fl_fair as ff
from fl_fair.cli.main import main
from fl_fair.experiments.config import load_settings
from fl_fair.experiments.run import run
from tests.small_runs import SMALL, intercept, small_run, stored


def briefly_on_adult(path, *overrides):
    """A few rounds show the disparities, long before the run would stop by itself."""
    settings = load_settings([f"output_dir={path}", "rounds=5", *overrides])
    return run(settings, report=False).summary


def test_the_default_run_is_accurate_and_its_disparity_is_unique(tmp_path):
    summary = run(load_settings([f"output_dir={tmp_path}"])).summary
    assert summary["rows"] == 9768
    assert summary["accuracy"] >= 0.845
    assert summary["global_disparity"] == pytest.approx(0.036, abs=0.005)
    assert summary["unique"] > 0.95 * max(summary["global_disparity"], summary["local_disparity"])


@pytest.mark.parametrize(
    ("overrides", "part"),
    [
        (["partition=segregated", "partition.alpha=0.9"], "redundant"),
        (["partition=synergy", "partition.level=0.9"], "masked"),
    ],
)
def test_the_papers_splits_show_their_part(overrides, part, tmp_path):
    summary = briefly_on_adult(tmp_path, *overrides)
    assert summary[part] > (summary["unique"] + summary["redundant"] + summary["masked"]) / 2
    assert summary["dominant_part"] == part


def test_the_regulariser_lowers_the_disparity(tmp_path):
    summary = briefly_on_adult(tmp_path, "regularizer=fairtorch", "regularizer.beta=0.1")
    assert max(summary["global_disparity"], summary["local_disparity"]) < 0.012


def test_every_figure_can_be_recomputed_from_the_counts(tmp_path):
    small_run(tmp_path, "notion=equalized_odds", "bound.global_budget=0.0005")
    line = json.loads((tmp_path / "counts.jsonl").read_text().splitlines()[-1])
    counts, stored_run = ff.Counts(line["counts"]), ff.load_run(tmp_path)
    parts = ff.decompose(counts, notion="equalized_odds")

    def best(family, global_budget, local_budget):
        notions = dict.fromkeys(["global_notion", "local_notion"], "equalized_odds")
        return ff.bound(
            counts, family=family, global_budget=global_budget, local_budget=local_budget, **notions
        ).accuracy

    expected = {
        "accuracy": np.einsum("zsyy->", line["counts"]) / np.sum(line["counts"]),
        "masked": parts.masked,
        "local_p_value": ff.audit(counts, notion="equalized_odds").local_p_value,
        "ceiling_accuracy": best("any", 0.0005, 0.001),
        "derived_accuracy": best("derived", 0.0005, 0.001),
        "derived_accuracy_at_own_disparity": best(
            "derived", parts.global_disparity, parts.local_disparity
        ),
    }
    assert line["round"] == 2
    for key, value in expected.items():
        assert stored_run.summary[key] == stored_run.rounds[key].iloc[-1] == pytest.approx(value)


def test_the_seed_decides_everything_and_the_stored_config_repeats_the_run(tmp_path):
    small_run(tmp_path / "first", "regularizer=equalized_odds", "training.learning_rate=1e-2")
    for name, seed in (("again", 0), ("other", 1)):
        again = [
            "--config-path",
            str(tmp_path / "first"),
            f"output_dir={tmp_path / name}",
            f"seed={seed}",
        ]
        assert main(["run", *again]) == 0
    assert stored(tmp_path / "again") == stored(tmp_path / "first") != stored(tmp_path / "other")


def test_both_training_paths_give_the_same_model(tmp_path):
    common = [
        "partition=dirichlet",
        "partition.clients=7",
        "regularizer=statistical_parity",
        "reweighing=local",
        "rounds=1",
    ]
    small_run(tmp_path / "together", *common)
    small_run(tmp_path / "alone", *common, "runtime.vectorize=false")
    together, alone = (
        load_file(tmp_path / name / "model.safetensors") for name in ("together", "alone")
    )
    for name, weights in alone.items():
        np.testing.assert_allclose(together[name], weights, atol=1e-6)


def test_a_fraction_trains_and_everyone_is_evaluated(tmp_path, monkeypatch):
    trained = {}

    def note(reply, client, number):
        if reply.metadata.message_type == "train":
            trained.setdefault(number, set()).add(client)
        return reply

    intercept(monkeypatch, note)
    result = small_run(tmp_path, "partition.clients=10", "federation.fraction=0.3", "rounds=3")
    assert [len(clients) for clients in trained.values()] == [3, 3, 3]
    assert trained[1] != trained[2]
    assert [len(counts.clients) for counts in result.counts] == [10, 10, 10]
    assert result.summary["partial_rounds"] == []


def test_fine_tuning_changes_the_evaluation_and_not_the_global_model(tmp_path):
    common = [
        "partition=synergy",
        "partition.level=1.0",
        "partition.clients=2",
        "training.learning_rate=0.01",
        "data.numbers=standard",
    ]
    shared = small_run(tmp_path / "shared", *common)
    personal = small_run(tmp_path / "personal", *common, "training.finetune_epochs=10")
    assert stored(tmp_path / "shared")[2] == stored(tmp_path / "personal")[2]
    # At level 1 a client's label follows from the group, which only its own model can learn.
    assert personal.summary["accuracy"] > 0.97 > shared.summary["accuracy"]


def test_validation_rows_judge_the_same_model(tmp_path):
    assert small_run(tmp_path / "test").summary["rows"] == 180
    checked = small_run(tmp_path / "validation", "evaluate_on=validation", "postprocess=budget")
    assert checked.summary["rows"] == 90
    assert checked.postprocessing.score_counts.array.sum() == 630
    assert stored(tmp_path / "test")[2] == stored(tmp_path / "validation")[2]


def test_a_single_client_runs(tmp_path):
    summary = small_run(tmp_path, "partition.clients=1").summary
    assert summary["global_disparity"] == pytest.approx(summary["unique"])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("round=3", "Did you mean 'rounds'"),
        ("+colour=red", "There is no setting colour"),
        (
            "partition.alpha=0.9",
            "Allowed here: partition._target_, partition.clients",
        ),
        ("model=cnn", "Choose from: logistic, mlp"),
        ("bound.global_budget=-1", "bound.global_budget must be at least 0; got -1"),
        ("bound.local_budget={nobody:0.1}", "'nobody'"),
        ("bound.family=all", "any, hull, derived"),
        ("notion=parity", "notion must be one of"),
        ("rounds=0", "rounds must be at least 1, or be auto; got 0"),
        ("rounds=", "rounds must be a whole number"),
        ("rounds", "Cannot read the override"),
        ("seed=0,1", "-m"),
        ("seed=${nothing}", "nothing"),
        ("split.test=0.95", "to leave rows to train on"),
        ("model.hidden=[0]", "model.hidden"),
        ("regularizer.beta=-1", "regularizer.beta"),
        ("training.device=tpu", "Choose from: cpu"),
        ("federation.min_clients=4", "only 3 clients"),
        ("strategy._target_=builtins.object", "Strategy"),
        ("~training", "training is missing"),
        ("~bound.global_budget", "bound.global_budget must be set"),
    ],
)
def test_bad_settings_exit_with_2_and_leave_nothing(override, message, tmp_path, capsys):
    assert main(["run", *SMALL, f"output_dir={tmp_path / 'run'}", override]) == 2
    output = capsys.readouterr()
    assert message in output.err
    assert output.out == ""
    assert list(tmp_path.iterdir()) == []


def test_a_split_that_adult_cannot_give_says_what_it_can(capsys):
    assert main(["run", "partition=heterogeneous", "partition.alpha=0.9"]) == 2
    assert "0.663" in capsys.readouterr().err


def test_a_failed_run_exits_with_1(tmp_path, capsys):
    assert main(["run", *SMALL, f"output_dir={tmp_path}", "training.learning_rate=1e30"]) == 1
    assert "NaN" in capsys.readouterr().err


def test_runs_without_a_directory_each_get_their_own(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert [main(["run", *SMALL, "rounds=1"]) for _ in range(2)] == [0, 0]
    assert len(list(tmp_path.glob("outputs/*/summary.json"))) == 2
    assert "round accuracy  global   local" in capsys.readouterr().out


def test_the_config_can_be_printed(capsys):
    assert main(["run", "--cfg", "job", "notion=equalized_odds"]) == 0
    bound = yaml.safe_load(capsys.readouterr().out)["bound"]
    assert (bound["global_budget"], bound["local_notion"]) == (0.001, "equalized_odds")
