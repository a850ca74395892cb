"""A run of the first release, which sorted its inputs and took dates and slips as categories.

That release also wrote the predictions and the later model. Never edit or remake `encoding_1/`.
"""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from safetensors.numpy import load_file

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
def test_the_run_resumes_with_its_own_encoding(command):
    encoding = Path("run/encoding.json").read_bytes()
    assert main([*command.split(), "rounds=2", "resume=true"]) == 0
    weights = load_file("run/model.safetensors")
    for name, expected in load_file("model_after_round_2.safetensors").items():
        assert weights[name] == pytest.approx(expected, abs=1e-6)
    assert main([*command.split(), "rounds=3", "resume=true"]) == 0
    assert Path("run/encoding.json").read_bytes() == encoding


def test_changed_rows_are_still_refused(capsys):
    Path("visits.csv").write_text(Path("visits.csv").read_text().replace("05/04", "06/04"))
    assert main([*FIRST_COMMAND.split(), "rounds=2", "resume=true"]) == 2
    assert "holds other data" in capsys.readouterr().err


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
