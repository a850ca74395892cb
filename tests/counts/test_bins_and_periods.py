"""Score bins, periods and rows of unknown group, from rows and through counts files."""

import numpy as np
import pandas as pd
import pytest

from fl_fair import Counts, InputError
from fl_fair.cli.main import main
from fl_fair.counts.files.binning import score_counts
from fl_fair.counts.files.inputs import read_inputs
from fl_fair.counts.files.meanings import Meanings
from fl_fair.counts.files.pooling import by_period, each_alone, pool

pytestmark = pytest.mark.filterwarnings("ignore::fl_fair.FlFairWarning")
COLUMNS = "--sensitive sex race --label y --score p --threshold 600 --drop-missing"
BINS = "--bins 11 --score-range 300 850"


@pytest.fixture
def people(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "site": rng.choice(["a", "b"], 900),
            "sex": rng.choice(["F", "M", ""], 900, p=[0.5, 0.4, 0.1]),
            "race": rng.choice(["x", "z", ""], 900, p=[0.4, 0.4, 0.2]),
            "p": rng.integers(30, 86, 900) * 10,
            "day": pd.Timestamp("2023-11-01") + pd.to_timedelta(rng.integers(0, 150, 900), "D"),
        }
    )
    frame["y"] = (frame["p"] + rng.normal(0, 90, 900) > 600).astype(int)
    for site, spelling in (("a", "%d/%m/%Y"), ("b", "%b %d, %Y 23:30 -05:00")):
        frame[frame["site"] == site].to_csv(f"{site}.csv", index=False, date_format=spelling)
    return frame


def counted(tmp_path, options, sites="ab"):
    for site in sites:
        assert main(f"count {site}.csv {COLUMNS} {options} -o {site}.json --overwrite".split()) == 0
    inputs = read_inputs([tmp_path / "a.json", tmp_path / "b.json"])
    return inputs, pool(inputs)


def by_hand(rows, columns):
    known = (rows[columns] != "").all(axis=1)
    rows, others = rows[known], rows[~known]
    left = pd.crosstab([others[name] for name in ("site", *columns)], others["p"] >= 600)
    counts = Counts.from_predictions(
        rows["y"].astype(str),
        (rows["p"] >= 600).astype(int).astype(str),
        sensitive_features=rows[columns if len(columns) > 1 else columns[0]],
        clients=rows["site"],
    )
    left_out = {
        (site, tuple(group) if any(group) else None): (no, yes, 0)
        for (site, *group), no, yes in left.itertuples()
    }
    return counts.replace(left_out=left_out)


def test_counts_files_give_each_period_and_each_column(people, tmp_path):
    inputs, counts = counted(tmp_path, f"{BINS} --period day --per quarter --exact")
    assert counts == by_hand(people, ["sex", "race"])
    assert list(by_period(inputs, counts).items()) == [
        (name, by_hand(people[people["day"].dt.year == year], ["sex", "race"]))
        for name, year in (("2023-Q4", 2023), ("2024-Q1", 2024))
    ]
    assert inputs.to_dict()["unknown_rows"] == {
        name: (people[name] == "").sum() for name in ("sex", "race")
    }
    for column, (alone, own) in each_alone(inputs, counts).items():
        assert own == by_hand(people, [column])
        assert alone.dropped_rows == (people[column] == "").sum()


@pytest.mark.parametrize("turned", [False, True])
def test_the_bins_are_those_of_the_pooled_rows(people, tmp_path, turned):
    table = score_counts(*counted(tmp_path, BINS + " --positive 0 --score-for 1" * turned))
    known = people[(people["sex"] != "") & (people["race"] != "")]
    expected = np.histogram(known["p"], np.arange(300, 851, 50))[0]
    assert (table.array.sum(axis=(0, 1, 2)) == expected[:: -1 if turned else 1]).all()
    signals = table.bins.codes(known["p"])
    assert (np.bincount(signals) == table.array.sum(axis=(0, 1, 2))).all()


def test_rows_of_unknown_group_are_counted_only_if_wanted(people, tmp_path):
    for options in ("", BINS, "--period day", "--count-unknown"):
        inputs, _ = counted(tmp_path, f"--no-count-unknown {options}")
        assert (inputs.to_dict()["unknown_rows"] is None) == (options != "--count-unknown")


def test_bins_that_differ_and_scores_beyond_them_are_refused(people, tmp_path, capsys):
    counted(tmp_path, BINS)
    with pytest.raises(InputError, match="differ in their score bins"):
        counted(tmp_path, "--bins 10 --score-range 300 850", sites="b")
    for bins in ("--bins 32", "--bins 8 --score-range 400 850"):
        assert main(f"count a.csv {COLUMNS} {bins} -o c.json".split()) == 2
        assert "--score-range" in capsys.readouterr().err


def periods(tmp_path, texts, **options):
    rows = pd.DataFrame({"g": ["a", "b"] * len(texts), "y": 1, "when": np.repeat(texts, 2)})
    rows.to_csv(path := tmp_path / "rows.csv", index=False)
    columns = Meanings(sensitive=("g",), prediction="y", period="when", **options)
    inputs = read_inputs([path], columns)
    return list(by_period(inputs, pool(inputs)))


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["Q1 2024", "2024q1", "2024-Q1", "1Q2024", "q4/2023"], ["2023-Q4", "2024-Q1"]),
        (["Mar 2024", "2024-03", "03/2024", "202403", "20240331", "2024M3"], ["2024-03"]),
        (["31 March 2024", "2024-03-31T23:59:00-08:00", "31.03.24", "1-Mar-24"], ["2024-03"]),
        (["03/04/2024", "03/13/2024"], ["2024-03"]),
        (["03/04/2024", "13/04/2024"], ["2024-04"]),
        (["wave 10", "Wave 2"], ["WAVE 2", "WAVE 10"]),
        (["2024", "2023.0"], ["2023", "2024"]),
    ],
)
def test_periods_are_read_as_people_spell_them(tmp_path, texts, expected):
    assert periods(tmp_path, texts) == expected


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        (["03/04/2024"], "--date-order day-first for 2024-04"),
        (["13/04/2024", "04/13/2024"], "in some rows"),
        (["2024-Q1", "2024-02"], "different kinds"),
        (["2024-01-05", "45321"], "row 4.*not a date"),
        (["2024-Q5"], "not a date"),
        (["Jan-24"], "not a date"),
    ],
)
def test_unclear_periods_are_refused(tmp_path, texts, cause):
    with pytest.raises(InputError, match=cause):
        periods(tmp_path, texts)


def test_the_order_of_day_and_month_can_be_given(tmp_path):
    assert periods(tmp_path, ["03/04/2024"], date_order="day-first") == ["2024-04"]
    with pytest.raises(InputError, match="contradicts --date-order"):
        periods(tmp_path, ["13/04/2024"], date_order="month-first")
