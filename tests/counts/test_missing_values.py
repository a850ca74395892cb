"""Rows that lack a label count in the selection rates, and the others' decisions are kept."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fl_fair as ff
from fl_fair.counts.files.inputs import read_inputs
from fl_fair.counts.files.meanings import Meanings
from fl_fair.counts.files.pooling import by_period, each_alone, pool
from tests.cli.predictions import command, predictions

pytestmark = pytest.mark.filterwarnings("ignore::fl_fair.FlFairWarning")
SCORED = {"score": "score", "threshold": 0.5}


@pytest.fixture(autouse=True)
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = predictions(3000).assign(month=["2024-01", "2024-02"] * 1500)
    return rows.assign(y=rows["y"].where(rows["p"] == 1))


def read(frame, **columns):
    frame.to_csv("rows.csv", index=False)
    options = {"sensitive": ("sex",), "label": "y", "client": "site"} | columns
    inputs = read_inputs([Path("rows.csv")], Meanings(**options), bin_scores=True)
    return inputs, pool(inputs)


def assert_counts_of(counts, frame):
    everybody = pd.crosstab([frame["sex"], frame["site"]], frame["p"])
    assert not counts.has_labels
    assert np.asarray(counts.array).ravel().tolist() == everybody.to_numpy().ravel().tolist()
    repaid = pd.crosstab([frame["sex"], frame["site"]], frame["y"]).to_numpy()
    assert np.asarray(counts.labelled.array).sum(axis=3).ravel().tolist() == repaid.ravel().tolist()


@pytest.mark.parametrize("drop", [False, True])
@pytest.mark.parametrize("decision", [{"prediction": "p"}, SCORED, SCORED | {"bins": 4}])
def test_rows_without_a_label_are_kept(frame, decision, drop):
    inputs, counts = read(frame, period="month", drop_missing=drop, **decision)
    assert_counts_of(counts, frame)
    assert_counts_of(by_period(inputs, counts)["2024-02"], frame[frame["month"] == "2024-02"])
    assert inputs.dropped_rows == 0 and not counts.left_out


@pytest.mark.parametrize(
    "private", ["", "--epsilon 1000 --declare sex=Female,Male --declare y=0,1"]
)
def test_counts_files_keep_them_and_so_does_a_site_without_labels(capsys, frame, private):
    frame.loc[frame["site"] == "c", "y"] = None
    for site, own in frame.groupby("site"):
        own.to_csv(f"{site}.csv", index=False)
        label = "" if site == "c" else f"--label y {private}"
        line = f"count {site}.csv --sensitive sex --prediction p {label} -o {site}.json"
        assert command(capsys, line).status == 0
    counts = ff.read_counts("a.json", "b.json", "c.json")
    assert (counts.rows, counts.labelled.rows) == (3000, frame["y"].count())
    assert np.asarray(counts.array)[..., 1].sum() == frame["p"].sum()


@pytest.mark.parametrize("weights", [None, "w"])
def test_python_counts_them_as_files_do(frame, weights):
    counts = ff.Counts.from_predictions(
        frame["y"],
        frame["p"],
        sensitive_features=frame["sex"],
        clients=frame["site"],
        sample_weight=frame.get(weights),
    )
    expected = read(frame, prediction="p", weight=weights)[1]
    assert counts.classes == (0, 1) and type(counts.classes[0]) is int
    assert np.allclose(counts.array, expected.array)
    assert np.allclose(counts.labelled.array, expected.labelled.array)
    assert ff.Counts.from_dict(json.loads(json.dumps(counts.to_dict()))) == counts


def test_a_column_of_no_labels_is_no_labels(frame):
    counts = ff.Counts.from_predictions([None, None], [0, 1], sensitive_features=["f", "m"])
    for table in (counts, read(frame.assign(y=None), prediction="p")[1]):
        assert (table.has_labels, table.labelled) == (False, None)


@pytest.mark.parametrize("decision", [{"prediction": "p"}, SCORED | {"bins": 4}])
def test_the_decisions_of_dropped_rows_are_kept(frame, decision):
    whole = frame.copy()
    for start, columns in enumerate((["sex"], ["site"], ["month"], ["p", "score"], ["age"])):
        frame.loc[start * 100 : start * 100 + 99, columns] = None
    options = {"sensitive": ("sex", "age"), "period": "month", "drop_missing": True}
    inputs, counts = read(frame, **options, **decision)
    by_sex = each_alone(inputs, counts)["sex"]
    assert (counts.rows, by_sex[1].rows, inputs.lacking(*inputs.sensitive)) == (2700, 2800, 200)
    # The hundred rows that lack only their site are counted as one more site.
    for table, decided in ((counts, np.r_[:100, 400:500]), (by_sex[1], np.r_[:100])):
        totals = np.sum(list(table.left_out.values()), axis=0)
        assert totals.tolist() == [*np.bincount(whole["p"][decided]), 100]
