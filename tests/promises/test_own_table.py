"""A run of the release at commit f122333, under many defaults that have changed since.

Its model reads an ID and the group, `Unknown` is a group, 1 in `defaulted` is favourable, its
budgets have no unit, and its rule draws lots for personal models. That release also predicted the
first 40 rows, before and after a second round. Never edit or remake `own_table/`.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import fl_fair as ff
from fl_fair.cli.main import main

FIRST_COMMAND = (
    "run data=table data.path=loans.csv data.label=defaulted data.sensitive=sex data.client=bank "
    "model=logistic training.learning_rate=0.2 training.class_weights=balanced "
    "training.finetune_epochs=1 postprocess=budget postprocess.bins=8 bound.global_budget=0.05 "
    "bound.local_budget=0.05 output_dir=run"
)


@pytest.fixture(autouse=True)
def copy_of_the_files(scratch):
    shutil.copytree(Path(__file__).parent / "own_table", scratch, dirs_exist_ok=True)
    pd.read_csv("loans.csv").head(40).to_csv("new.csv", index=False)


def assert_predicts(stored):
    command = "predict run new.csv --client-column bank --seed 0 -o now.csv"
    assert main(command.split()) == 0
    pd.testing.assert_frame_equal(pd.read_csv("now.csv"), pd.read_csv(stored), atol=1e-4)


def test_it_opens_whole_and_predicts_as_it_did():
    run = ff.load_run("run")
    assert run.counts[-1].groups == run.postprocessing.rule.groups == ("F", "M", "Unknown")
    assert run.postprocessing.score_counts.array.sum() == 192
    assert main(["report", "run"]) == main(["compare", "run"]) == 0
    assert "The group is an input of the model" in Path("run/report.html").read_text()
    assert_predicts("predictions.csv")


@pytest.mark.parametrize("command", [FIRST_COMMAND, "run --config-path run"])
def test_it_resumes_with_its_own_settings(command):
    assert main([*command.split(), "rounds=2", "resume=true"]) == 0
    assert_predicts("predictions_after_round_2.csv")
    for name in ("summary.json", "rule.json", "rule_counts.json"):
        assert json.loads(Path("run", name).read_text())["format_version"] == 3
