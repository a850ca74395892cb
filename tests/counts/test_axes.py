"""Counting, merging, slicing and storing, along any axes, against pandas."""

import json

import numpy as np
import pandas as pd
import pytest

import fl_fair as ff
from fl_fair.counts.table import count_rows, merge

NAMES = {
    "group": ["f", "m", "x"],
    "client": ["a", "b"],
    "label": [0, 1, None],
    "prediction": [0, 1],
    "period": ["2024-01", "2024-02", "2024-03"],
}


def table_of(rows, names=NAMES):
    places = {axis: [names[axis].index(name) for name in rows[axis]] for axis in names}
    return count_rows(names, places, classes=[0, 1])


@pytest.fixture(params=range(3))
def rows(request):
    rng = np.random.default_rng(request.param)
    columns = {axis: rng.choice(np.array(names, object), 200) for axis, names in NAMES.items()}
    return pd.DataFrame(columns, dtype=object)


def test_sites_that_saw_other_names_merge_to_the_table_of_all_rows(rows):
    rows = rows[(rows["client"] == "a") | (rows["group"] != "f")]
    rows = rows[(rows["client"] == "b") | (rows["period"] != "2024-02")]
    parts = [
        table_of(part, NAMES | {axis: sorted(set(part[axis]))[::-1] for axis in own})
        for _, part in rows.groupby("client")
        for own in [("group", "client", "period")]
    ]
    assert merge(parts) == table_of(rows)


def test_slices_and_the_array_are_those_of_their_rows(rows):
    table = table_of(rows)
    for period, part in table.split("period").items():
        own = rows[rows["period"] == period]
        assert part == ff.Counts.from_predictions(
            own["label"], own["prediction"], sensitive_features=own["group"], clients=own["client"]
        )
    sizes = rows.groupby(["group", "client", "prediction"]).size()
    assert table.array.ravel().tolist() == sizes.tolist()
    assert table.labelled.rows == rows["label"].count()
    assert table.select(group=["x", "nobody"]).array.sum(axis=(1, 2, 3)).tolist() == [
        (rows["group"] == "x").sum(),
        0,
    ]


def test_every_axis_survives_json(rows):
    table = table_of(rows)
    back = ff.Counts.from_dict(json.loads(json.dumps(table.to_dict())))
    assert back.axes == table.axes and np.array_equal(back.cells.count, table.cells.count)


@pytest.mark.parametrize("wrong", [[1, 2], [1, 2, 0.5], [1, 2, -3]])
def test_stored_rows_that_were_left_out_are_three_whole_numbers(wrong):
    plain = ff.Counts([[[[4, 1], [2, 3]]]]).to_dict()
    lines = [["north", None, 1, 2, 3], [None, ["f", "old"], 0, 1, 0], [None, None, 0, 0, 0]]
    found = ff.Counts.from_dict(plain | {"left_out": lines}).left_out
    assert found == {("north", None): (1, 2, 3), (None, ("f", "old")): (0, 1, 0)}
    with pytest.raises(ff.InputError, match="left_out"):
        ff.Counts.from_dict(plain | {"left_out": [["north", None, *wrong]]})
