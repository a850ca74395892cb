"""A run of the first release, which sorted its inputs and took dates and slips as categories.

That release also wrote the predictions and the later model. Never edit or remake `encoding_1/`.
"""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from fl_fair.cli.main import main
from fl_fair.runs.comparison import compare

FIRST_COMMAND = (
    "run data=table data.path=visits.csv data.label=y data.sensitive=sex model=logistic "
    "training.learning_rate=0.05 output_dir=run"
)
pytestmark = pytest.mark.filterwarnings("ignore:The column 'income' holds mostly numbers")


@pytest.fixture(autouse=True)
def copy_of_the_files(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "encoding_1", tmp_path / "stored"))


@pytest.mark.parametrize("command", [FIRST_COMMAND, "run --config-path run"])
def test_the_run_is_told_that_it_cannot_resume_and_stays_as_it_was(command, capsys):
    files = {path: path.read_bytes() for path in Path("run").iterdir()}
    assert main([*command.split(), "rounds=2", "resume=true"]) == 2
    assert "--config-path run` with another output_dir" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in files} == files


def test_the_run_predicts_with_its_own_encoding():
    assert main(["predict", "run", "visits.csv", "-o", "again.csv"]) == 0
    expected = pd.read_csv("predictions.csv").score.tolist()
    assert pd.read_csv("again.csv").score.tolist() == pytest.approx(expected, abs=1e-5)


def test_a_key_that_the_run_lacks_does_not_set_it_apart():
    shutil.copytree("run", "later")
    config = Path("later/config.yaml")
    text = config.read_text().replace("seed: 0", "seed: 1")
    config.write_text(text.replace("  name: table\n", "  name: table\n  bands: null\n"))
    (row,) = compare([Path("run"), Path("later")]).rows
    assert len(row.runs) == 2
