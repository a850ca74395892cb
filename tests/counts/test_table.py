import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fl_fair import Counts, FlFairWarning, InputError

ROWS = {"y_true": [0, 1, 1, 0], "y_pred": [0, 1, 0, 1], "sensitive_features": list("baab")}


def count(**changes):
    return Counts.from_predictions(**(ROWS | changes))


@pytest.mark.parametrize(
    "kind",
    [
        list,
        tuple,
        np.array,
        pd.Series,
        pd.Categorical,
        pd.DataFrame,
        pd.array,
        lambda values: [[value] for value in values],
        lambda values: pd.Series(values, index=[3, 1, 2, 0]),
    ],
)
def test_every_container_gives_the_same_table(kind):
    counts = count(
        **{key: kind(values) for key, values in ROWS.items()}, clients=kind([9, 9, 7, 9])
    )
    assert (counts.groups, counts.clients, counts.classes) == (("a", "b"), (7, 9), (0, 1))
    filled = [[0, 0, 1, 0], [0, 1, 1, 1], [1, 1, 0, 0], [1, 1, 0, 1]]
    assert np.argwhere(counts.array).tolist() == filled
    assert (counts.rows, counts.accuracy) == (4, 0.5)


@pytest.mark.parametrize(
    "features",
    [
        {"sex": list("fmmf"), "age": [1, 2, 1, 1]},
        pd.DataFrame({"sex": list("fmmf"), "age": [1, 2, 1, 1]}),
        [("f", 1), ("m", 2), ("m", 1), ("f", 1)],
        np.array([["f", 1], ["m", 2], ["m", 1], ["f", 1]], dtype=object),
    ],
)
def test_several_columns_give_the_intersections_that_occur(features):
    counts = count(sensitive_features=features)
    assert counts.groups == (("f", 1), ("m", 1), ("m", 2))
    assert counts.array.sum(axis=(1, 2, 3)).tolist() == [2, 1, 1]
    assert Counts.from_dict(json.loads(json.dumps(counts.to_dict()))) == counts


def test_labels_of_any_type():
    words = count(y_true=["no", "ok", "ok", "no"], y_pred=["no", "ok", "no", "ok"], pos_label="no")
    assert (words.classes, words.positive) == (("no", "ok"), 0)
    assert count(y_pred=[False, True, False, True]) == count(y_pred=[0.0, 1, 0, 1]) == count()
    assert count(clients=["007", 7, "NA", "8"]).clients == (7, "007", "8", "NA")
    with pytest.raises(InputError, match="clients has both 7 and '7'"):
        count(clients=["007", 7, "NA", "7"])


def test_without_labels_and_with_one_class():
    counts = count(y_true=None, y_pred=[1, 1, 1, 1])
    assert counts.array.tolist() == [[[[0, 2]]], [[[0, 2]]]]
    assert (counts.classes, counts.accuracy) == ((0, 1), None)


def test_whole_weights_are_still_weights():
    counts = count(sample_weight=[3, 1, 0, 4])
    assert (counts.weighted, counts.rows, counts.accuracy) == (True, 4, 0.5)
    assert counts.array[1, 0].tolist() == [[3, 4], [0, 0]]


def test_a_hundred_thousand_clients_fit_but_as_many_groups_do_not():
    ids = np.arange(120_000)
    rows = {"y_true": ids % 2, "y_pred": ids % 2}
    assert len(count(**rows, sensitive_features=ids % 3, clients=ids).clients) == 120_000
    with pytest.raises(InputError, match=r"sensitive_features.*120,000 groups"):
        count(**rows, sensitive_features=ids)
    with pytest.raises(InputError, match="cells"):
        count(**rows, sensitive_features=ids % 500, clients=ids)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sensitive_features": ["a", np.nan, "b", "a"]}, "sensitive_features has a missing"),
        ({"sensitive_features": {"age": [1, None, 2, 1]}}, "'age'.* has a missing"),
        ({"sensitive_features": "sex"}, "sensitive_features must be a list"),
        ({"y_pred": np.array([0, 1, np.nan, 0])}, "y_pred has a missing.*position 2"),
        ({"y_pred": np.ma.array([0, 1, 1, 0], mask=[0, 1, 0, 0])}, "y_pred has a missing"),
        ({"clients": pd.array([1, pd.NA, 1, 1])}, "clients has a missing"),
        ({"clients": [1, np.inf, 1, 1]}, "clients has an infinite"),
        ({"clients": [1, 2]}, "clients has 2 rows, but there are 4"),
        ({"y_pred": [0.2, 0.9, 0.4, 1.0]}, "y_pred.*looks like a score"),
        ({"y_pred": np.full((4, 2), 0.5)}, "y_pred.*not scores"),
        ({"y_pred": list("0101")}, "share no value"),
        ({"y_pred": []}, "y_pred is empty"),
        ({"pos_label": "yes"}, "pos_label must be one of"),
        ({"sample_weight": [1, -1, 1, 1]}, "sample_weight has"),
        ({"sample_weight": [0, 0, 0, 0]}, "sample_weight is zero"),
        ({"sample_weight": list("abcd")}, "sample_weight must hold numbers"),
    ],
)
def test_bad_rows_name_the_argument(changes, message):
    with pytest.raises(InputError, match=message):
        count(**changes)


@pytest.mark.parametrize(("cell", "message"), [(-1, "negative"), (np.nan, "finite"), (0, "zero")])
def test_bad_counts_are_refused(cell, message):
    with pytest.raises(InputError, match=message):
        Counts(np.full((2, 1, 2, 2), cell))


def test_a_favourable_class_that_is_only_a_guess_is_named():
    decisions = ["approved", "waiting"]
    with pytest.warns(FlFairWarning, match="'waiting' is taken as the favourable class"):
        Counts.from_predictions(decisions, decisions, sensitive_features=[0, 1])
    assert Counts.from_predictions(None, ["Yes", "No"], sensitive_features=[0, 1]).positive == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": {"f", "m"}}, "groups .*list of names"),
        ({"groups": ["f", np.nan]}, "groups holds a missing"),
        ({"row_counts": np.eye(1, 8).reshape(2, 1, 2, 2)}, "row_counts has no rows in a cell"),
    ],
)
def test_names_and_rows_that_would_mislead_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        Counts(np.ones((2, 1, 2, 2)), **options)


GAPPY = pa.chunked_array([pa.array(["a", None, "b", "b"]).dictionary_encode()])


@pytest.mark.parametrize(
    "groups",
    [
        GAPPY,
        pa.table({"sex": GAPPY}),
        pa.table({"sex": GAPPY, "age": [1, 2, 1, 2]}),
        pd.Series(pd.arrays.ArrowExtensionArray(GAPPY)),
        pd.Series([("a", 1), ("a", None), ("b", 1), ("b", 1)]),
        pd.Series([("a", 1), ("a", np.nan), ("b", 1), ("b", 1)]),
    ],
)
def test_a_missing_group_is_found_in_any_container(groups):
    with pytest.raises(InputError, match=r"missing .*1 of 4 .*position 1"):
        count(sensitive_features=groups)


def test_an_arrow_dictionarys_unused_entries_are_no_classes():
    coded = pa.DictionaryArray.from_arrays(ROWS["y_true"], [0, 1, 2])
    assert count(y_true=pd.Series(pd.arrays.ArrowExtensionArray(coded))) == count()


def test_byte_order_and_repeated_level_names_change_nothing():
    assert count(y_true=np.array(ROWS["y_true"], dtype=">i4")) == count()
    both = pd.MultiIndex.from_arrays([list("baab"), [1, 1, 2, 1]], names=["x", "x"])
    assert count(sensitive_features=both).groups == (("a", 1), ("a", 2), ("b", 1))
