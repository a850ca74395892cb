import json
import re
from pathlib import Path

import pandas as pd
import pytest

from tests.cli.predictions import command

CASES = Path(__file__).parents[1] / "cases"
COLUMNS = "--prediction approved --sensitive age"


@pytest.fixture(autouse=True)
def ages(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.read_csv(CASES / "age-in-years.csv")
    frame.to_csv("all.csv")
    frame[::2].to_csv("a.csv")
    frame[1::2].to_csv("b.csv")
    return frame


def groups(capsys, arguments):
    outcome = command(capsys, f"audit {arguments} --json")
    assert outcome.status == 0, outcome.err
    return [group["name"] for group in json.loads(outcome.out)["groups"]]


def test_bands_show_the_gap_that_years_hide(capsys):
    advice = re.search(r"--bands\s+age=\d+,\d+", command(capsys, f"audit all.csv {COLUMNS}").err)
    assert len(groups(capsys, f"all.csv {COLUMNS} {advice[0]}")) == 3
    outcome = command(capsys, f"audit all.csv {COLUMNS} --bands age=26")
    assert "28.2" in outcome.out
    assert "--bands" not in outcome.err


def test_sites_merge_only_in_the_same_bands(capsys):
    for name, bands in (("a", "--bands Age=26,60"), ("b", "--bands age=26,60")):
        command(capsys, f"count {name}.csv {COLUMNS} {bands} -o {name}.json")
    assert groups(capsys, "b.json a.json") == ["<26", "26 to <60", "≥60"]
    for bands in ("--bands age=26", ""):
        command(capsys, f"count b.csv {COLUMNS} {bands} -o b.json --overwrite --exact")
        outcome = command(capsys, "audit a.json b.json")
        assert outcome.status == 2
        assert "bands of 'age'" in outcome.err
    assert "--bands" in command(capsys, "audit b.json").err
    assert groups(capsys, "a.json b.json --bands age=26,60") == ["<26", "26 to <60", "≥60"]
    assert "cannot be put" in command(capsys, "audit a.json b.json --bands age=30").err


def test_too_many_numbers_get_the_advice_too(capsys):
    pd.DataFrame({"age": range(1500), "approved": 1}).to_csv("all.csv")
    outcome = command(capsys, f"audit all.csv {COLUMNS}")
    assert outcome.status == 2
    assert "age=500,1000" in outcome.err


@pytest.mark.parametrize(
    ("bands", "cause"),
    [
        ("26", "age=26,60"),
        ("age=old", "age=26,60"),
        ("age=60,26", "must rise"),
        ("sex=1", "are 'age'"),
        ("age=26 --bands age=60", "twice"),
    ],
)
def test_bad_bands_are_refused(capsys, bands, cause):
    outcome = command(capsys, f"audit all.csv {COLUMNS} --bands {bands}")
    assert outcome.status == 2
    assert cause in outcome.err
