"""Dates in every order, the periods of Stata and ARFF, and a header that was sorted away."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fl_fair.cli.main import main
from fl_fair.core.errors import FlFairWarning, InputError
from fl_fair.tables.periods import Periods
from fl_fair.tables.reader import read_table

CASES = Path(__file__).parents[1] / "cases"


def periods(path, column, order=None):
    reader = Periods(column, order)
    codes = reader.read(read_table(path, required=[column]))
    return list(map(reader.settled(path).get, codes))


def cells(path, column):
    codes, texts = read_table(path, required=[column]).cells(column)
    return [texts[code] for code in codes]


@pytest.mark.parametrize(
    ("column", "order"), [("year_first", "year-first"), ("sas_time", None), ("sas_month", None)]
)
def test_other_spellings_give_the_months_of_iso_dates(column, order):
    expected = [day[:7] for day in pd.read_csv(CASES / "dates.csv")["iso"]]
    assert periods(CASES / "dates.csv", column, order) == expected


def test_a_short_year_first_is_asked_about_and_the_answer_is_taken(capsys):
    command = ["audit", str(CASES / "dates.csv"), "--sensitive", "sex", "--prediction", "approved"]
    assert main([*command, "--period", "year_first"]) == 2
    assert "--date-order year-first for 2024-01" in capsys.readouterr().err
    assert main([*command, "--period", "year_first", "--date-order", "year-first", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    ("form", "order"),
    [
        *((f"%d{mark}%m{mark}%y", "day-first") for mark in "-/."),
        *((f"%y{mark}%m{mark}%d", "year-first") for mark in "-/."),
        ("%m/%d/%y %H:%M", "month-first"),
        ("%y-%b-%d", "year-first"),
        ("%d%b%y:%H:%M:%S", "day-first"),
        ("%d/%m/%Y", "day-first"),
    ],
)
def test_dates_are_read_right_or_asked_about(form, order, tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "a.csv"
    for first, size in (("2024-01-01", 1), ("2024-01-01", 40), ("1998-01-01", 40)):
        days = pd.Timestamp(first) + pd.to_timedelta(rng.integers(1500, size=size), "D")
        pd.DataFrame({"day": days.strftime(form), "x": 1}).to_csv(path, index=False)
        assert periods(path, "day", order) == list(days.strftime("%Y-%m"))
        try:
            assert periods(path, "day") == list(days.strftime("%Y-%m"))
        except InputError as error:
            assert f"--date-order {order}" in str(error)


def test_stata_codes_that_share_a_label_are_one():
    assert Counter(cells(CASES / "shared-label.dta", "origin")) == {"A": 50, "B": 50, "Other": 100}


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ("td", ["2024-01", "2024-08"]),
        ("tw", ["2024-W01", "2024-W33"]),
        ("tm", ["2024-01", "2024-08"]),
        ("tq", ["2024-Q1", "2024-Q3"]),
        ("th", ["2024-H1", "2024-H2"]),
        ("ty", ["2024", "2024"]),
    ],
)
def test_stata_periods_keep_their_length(form, expected, tmp_path):
    frame = pd.DataFrame({"x": 1, "when": pd.to_datetime(["2024-01-02", "2024-08-15"])})
    frame.to_stata(path := tmp_path / "a.dta", convert_dates={"when": form}, write_index=False)
    assert periods(path, "When") == expected


@pytest.mark.parametrize("form", ["", " \"yyyy-MM-dd'T'HH:mm:ss\""])
def test_arff_dates_are_iso_by_default(form, tmp_path):
    text = (CASES / "plain-date.arff").read_text().replace("day date", f"day date{form}")
    (path := tmp_path / "a.arff").write_text(text)
    assert periods(path, "day") == ["2024-03"] * 40


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize("by", [0, 1, 2])
def test_a_header_that_was_sorted_with_the_rows_is_an_error(suffix, by, tmp_path):
    rows = [["name", "race", "score"], ["Ann", "White", "0.5"], ["zoe", "Black", "0.25"]]
    rows = sorted([*rows, ["pia", "White", "0.75"]], key=lambda row: row[by].lower())
    write = getattr(pd.DataFrame(rows), "to_csv" if suffix == "csv" else "to_excel")
    write(path := tmp_path / f"a.{suffix}", index=False, header=False)
    with pytest.raises(InputError, match="sorted with the rows"):
        read_table(path, required=["race", "score"])


def test_a_wide_title_is_no_data(tmp_path):
    (path := tmp_path / "a.csv").write_text("2024,Loans,Page 1\nid,sex,score\n1,f,0.5\n2,m,0.1\n")
    with pytest.warns(FlFairWarning, match="row 1"):
        assert len(read_table(path, required=["sex", "score"])) == 2
