"""What users stored must open in every later release. Never edit or remake `format_1/`."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file, save_file

import fl_fair as ff
from fl_fair.cli.main import main
from fl_fair.rules.rule import load_rule

LAST_ROUND = [[[[20, 1], [3, 6]], [[22, 3], [0, 4]]], [[[4, 4], [2, 20]], [[6, 4], [1, 20]]]]


@pytest.fixture(autouse=True)
def copy_of_the_files(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "format_1", tmp_path / "stored"))
    Path("new.csv").write_text("x0,x1,z\n6,6,1\n-9,-9,0\n")


def test_the_run_opens_whole():
    run = ff.load_run("run")
    assert (run.status, run.config["strategy"]["name"]) == ("completed", "fairgrad")
    assert run.counts[-1].array.tolist() == LAST_ROUND
    assert run.rounds["accuracy"].tolist() == pytest.approx([100 / 120, 102 / 120])
    assert run.summary["postprocessed"]["accuracy"] == run.postprocessing.counts.accuracy == 0.6
    assert run.postprocessing.score_counts.array.sum() == 480


def test_the_run_can_be_reported_and_compared(capsys):
    assert main(["report", "run"]) == main(["compare", "run"]) == 0
    assert "after post-processing" in Path("run/report.html").read_text()
    assert "60.0" in capsys.readouterr().out


def test_the_run_can_be_repeated_but_not_continued(capsys):
    assert main(["run", "--config-path", "run", "rounds=3", "resume=true"]) == 2
    assert "Cannot resume" in capsys.readouterr().err
    assert ff.load_run("run").status == "completed"
    assert main(["run", "--config-path", "run", "output_dir=again"]) == 0
    assert ff.load_run("again").counts[-1].accuracy == pytest.approx(102 / 120, abs=0.02)


def test_the_model_predicts(capsys):
    assert main(["predict", "run", "new.csv", "--client", "0"]) == 0
    rows = list(csv.DictReader(capsys.readouterr().out.splitlines()))
    assert [row["prediction"] for row in rows] == ["1", "0"]
    weights = load_file("run/model.safetensors")
    inputs = [(6 + 0.271385) / 3.447903, (6 + 0.091584) / 2.770884, 0, 1]
    logit = (weights["0.weight"] @ inputs + weights["0.bias"]).item()
    assert float(rows[0]["score"]) == pytest.approx(1 / (1 + np.exp(-logit)), abs=1e-5)


def test_the_rule_decides():
    rule = ff.BudgetClassifier.load("run/rule.json")
    chances = rule.predict_proba(
        [0.1, 0.2, 0.3, 0.7], sensitive_features=["0", "0", "0", "1"], clients=["0", "0", "0", "1"]
    )
    assert chances[:, 1] == pytest.approx([0, 0.330806956, 1, 0.924994155])


def test_the_rule_is_saved_in_the_newest_format_with_its_goal_and_columns():
    ff.BudgetClassifier.load("run/rule.json").save("again.json")
    saved = json.loads(Path("again.json").read_text())
    assert (saved["format_version"], saved["goal"]["objective"]) == (3, "accuracy")
    assert saved["sensitive_columns"] == ["z"]


def test_the_counts_file_is_audited(capsys):
    assert main(["audit", "counts.json", "--json"]) == 0
    audit = json.loads(capsys.readouterr().out)
    assert (audit["rows"], audit["accuracy"], audit["global_gap"]) == (8, 0.75, 0.5)


PREDICT = "predict run new.csv --client 0"


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("counts.json", "audit counts.json"),
        ("run/summary.json", "report run"),
        ("run/rule_counts.json", "report run"),
        ("run/rule.json", PREDICT),
        ("run/encoding.json", PREDICT),
        ("run/model.safetensors", PREDICT),
    ],
)
def test_a_newer_format_is_named(name, command, capsys):
    if name.endswith(".json"):
        newer = json.loads(Path(name).read_text()) | {"format_version": 99}
        Path(name).write_text(json.dumps(newer))
    else:
        save_file({}, name, metadata={"fl-fair": '{"format_version": 99}'})
    assert main(command.split()) == 2
    message = capsys.readouterr().err
    assert "format 99" in message and "upgrade fl-fair" in message.lower()


def test_the_monitors_directory_opens_whole():
    run = ff.load_run("monitor")
    assert (run.status, run.config["strategy"]["name"]) == ("completed", "FedAvg")
    assert run.rounds["accuracy"].tolist() == [14 / 16, 14 / 16]
    counts = run.counts[-1]
    assert (counts.groups, counts.clients) == (("f", "m"), ("north", "south"))
    right = [[2, 0], [0, 2]]
    assert counts.array.tolist() == [[[[2, 0], [1, 1]], right], [[[1, 1], [0, 2]], right]]
    assert main(["report", "monitor", "--suppress-below", "0"]) == 0
    assert "north" in Path("monitor/report.html").read_text()


PEOPLE = pd.DataFrame({"sex": list("ffmm"), "age": ["old", "young"] * 2})


@pytest.mark.parametrize("people", [PEOPLE, PEOPLE.to_numpy()], ids=["frame", "array"])
@pytest.mark.parametrize(
    ("name", "classes", "scores", "last_chances"),
    [
        (
            "rule_two_classes.json",
            ["no", "yes"],
            [0.4, 0.4, 0.6, 0.6],
            [[0.563696511], [0.67513376], [0], [0.084220003]],
        ),
        (
            "rule_three_classes.json",
            ["a", "b", "c"],
            [[0.6, 0.3, 0.1], [0.25, 0.5, 0.25], [0.1, 0.3, 0.6], [0.25, 0.5, 0.25]],
            [[0, 0], [0.505551263, 0.494448737], [0.050703118, 0.949296882], [0.686035187, 0]],
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:This rule is a lottery")
def test_a_saved_classifier_decides(name, classes, scores, last_chances, people):
    ff.BudgetClassifier.load(name).save("again.json")
    for rule in map(ff.BudgetClassifier.load, (name, "again.json")):
        assert list(rule.classes_) == classes
        clients = ["north", "south"] * 2
        chances = rule.predict_proba(scores, sensitive_features=people, clients=clients)
        np.testing.assert_allclose(chances[:, 1:], last_chances, atol=1e-8)


def test_counts_with_a_threshold_weights_and_two_columns_are_audited(capsys):
    assert main(["audit", "counts_weighted.json", "--json"]) == 0
    audit = json.loads(capsys.readouterr().out)
    # By weight, 8 of 12 are right; 1 of 4 older women is selected, and 3 of 4 older men.
    figures = [audit[key] for key in ("rows", "accuracy", "global_gap", "selection_rate_ratio")]
    assert figures == pytest.approx([8, 8 / 12, 1 / 2, 1 / 3])


def test_a_score_on_an_edge_of_an_old_rule_stays_below_it():
    path = Path(__file__).with_name("format_1") / "rule_two_classes.json"
    stored, rule = json.loads(path.read_text()), load_rule(path)
    edges = np.array(stored["edges"])
    for cell in stored["cells"]:
        group, client = stored["groups"].index(cell["group"]), rule.clients.index(cell["client"])
        for score in (*edges, *np.nextafter(edges, np.inf)):
            passed = [step["chance"] for step in cell["steps"] if score > step["above"]]
            found = rule.chances[group, client, rule.bins.codes(score), rule.positive]
            assert found == [cell["chance"], *passed][-1]
