import json
from collections import Counter
from pathlib import Path

import pytest

import fl_fair as ff
from tests.cli.predictions import COLUMNS, command, predictions

COUNT = f"count north.csv {COLUMNS} --exact"


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("north.csv").write_text("id,sex,y,p\n" + "17,M,1,1\n" * 12 + "4711,F,0,1\n" * 2)


def test_the_file_holds_the_cells_and_nothing_else(capsys):
    outcome = command(capsys, f"{COUNT} -o counts.json --name North")
    assert all(part in outcome.out for part in ("counts.json", "14 rows", "2 cells", "'North'"))
    assert all(fact in outcome.err for fact in ("1 of 2 cells", "than 10 rows", "smallest has 2"))
    assert json.loads(Path("counts.json").read_text()) == {
        "format": "fl-fair counts",
        "format_version": 4,
        "sensitive": ["sex"],
        "threshold": None,
        "score_for": None,
        "positive": None,
        "rows": 14,
        "dropped_rows": 0,
        "cells": [
            {"client": "North", "group": ["F"], "label": "0", "prediction": "1", "rows": 2},
            {"client": "North", "group": ["M"], "label": "1", "prediction": "1", "rows": 12},
        ],
    }


def test_below_the_minimum_cell_size_nothing_is_written(capsys):
    outcome = command(capsys, f"{COUNT} -o counts.json --min-cell-size 3")
    assert (outcome.status, list(Path().iterdir())) == (2, [Path("north.csv")])
    assert "Nothing was written" in outcome.err
    assert command(capsys, f"{COUNT} -o counts.json --min-cell-size 2")[::2] == (0, "")


def test_large_cells_get_no_warning(capsys):
    predictions().to_csv("north.csv")
    assert command(capsys, f"{COUNT} -o counts.json")[::2] == (0, "")


def test_nothing_is_overwritten_unasked_and_the_rows_never(capsys):
    Path("counts.json").write_text("mine")
    rows = Path("north.csv").read_text()
    assert "--overwrite" in command(capsys, f"{COUNT} -o counts.json").err
    assert command(capsys, f"{COUNT} -o ./north.csv --overwrite").status == 2
    assert (Path("counts.json").read_text(), Path("north.csv").read_text()) == ("mine", rows)
    assert command(capsys, f"{COUNT} -o counts.json --overwrite").status == 0
    assert "cells" in Path("counts.json").read_text()


def test_several_files_can_be_one_site(capsys):
    Path("later.csv").write_text("sex,y,p\nf,no,yes\n")
    command(capsys, f"count north.csv later.csv {COLUMNS} --name North --exact -o counts.json")
    cells = json.loads(Path("counts.json").read_text())["cells"]
    assert [(cell["client"], cell["rows"]) for cell in cells] == [("North", 3), ("North", 12)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o nowhere/counts.json", "folder that exists"),
        ("-o counts.json --min-cell-size 0", "at least 1"),
        ("-o counts.json --name a --client id", "--name"),
        ("-o counts.json --positive good", "classes '0' and '1'"),
        ("-o counts.json --prediction id", "share no value"),
    ],
)
def test_bad_arguments_write_nothing(capsys, arguments, message):
    outcome = command(capsys, f"{COUNT} {arguments}")
    assert (outcome.status, list(Path().iterdir())) == (2, [Path("north.csv")])
    assert message in outcome.err


ONE_WOMAN = f"count {Path(__file__).parents[1] / 'cases' / 'one-woman.csv'} -o c.json"
SICK = "--sensitive sex --label sick --prediction flagged"


def test_the_outcome_of_one_woman_is_not_written(capsys):
    outcome = command(capsys, f"{ONE_WOMAN} {SICK}")
    assert (outcome.status, Path("c.json").exists()) == (2, False)
    assert all(way in outcome.err for way in ("--epsilon", "--merge", "--drop-small", "--exact"))


@pytest.mark.parametrize(
    ("way_out", "groups", "dropped"),
    [
        ("--epsilon 1 --declare sex=F,M --declare sick=0,1", {"F", "M"}, None),
        ("--merge sex=All,F,M", {"All"}, 0),
        ("--drop-small", {"M"}, 1),
        ("--exact", {"F", "M"}, 0),
    ],
)
def test_each_way_out_works(capsys, way_out, groups, dropped):
    assert command(capsys, f"{ONE_WOMAN} {SICK} {way_out}").status == 0
    plain = json.loads(Path("c.json").read_text())
    assert {cell["group"][0] for cell in plain["cells"]} == groups
    assert plain.get("dropped_rows") == dropped
    assert dropped is None or not any(cell["prediction"] for cell in plain.get("unknown", []))


@pytest.mark.filterwarnings("ignore::fl_fair.FlFairWarning")
@pytest.mark.parametrize("seed", range(4))
def test_no_listed_outcome_is_that_of_fewer_than_five_people(capsys, seed):
    rows = predictions(70, seed).assign(month=["2024-01", "2024-02"] * 35)
    rows.loc[: seed * 3, "sex"] = None
    rows.to_csv("north.csv")
    options = "--score score --threshold 0.5 --bins 4 --client site --period month --drop-missing"
    line = f"count north.csv --sensitive sex --label y {options} -o c.json"
    assert "fewer than 5" in command(capsys, line).err
    assert command(capsys, f"{line} --drop-small").status == 0
    plain, sizes = json.loads(Path("c.json").read_text()), Counter()
    for cell in plain["cells"] + [cell for cell in plain["unknown"] if cell["prediction"]]:
        sizes[cell["client"], *cell["group"], cell["period"]] += cell["rows"]
    right = rows.groupby(["site", "sex", "month"]).size()
    assert min(sizes.values()) >= 5
    assert ff.read_counts("c.json").rows == right[right >= 5].sum() == 70 - plain["dropped_rows"]
