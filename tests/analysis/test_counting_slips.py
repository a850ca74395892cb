"""Rows that can be counted, but hardly as the caller meant them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch

from fl_fair import Counts, InputError
from fl_fair.federation import counts_record
from fl_fair.federation.record import check_codes, merge_records, read_record

SEX = list("ffmm")


@pytest.mark.parametrize(
    ("labels", "predictions"),
    [([1, 2], [0, 1]), ([-1, 1], [0, 1]), ([0, 1], [-1, 1]), ([1, 2, 3, 4], [0, 1, 2])],
)
def test_labels_and_predictions_in_other_codes_are_refused(labels, predictions):
    columns = np.resize(labels, 4), np.resize(predictions, 4)
    with pytest.raises(InputError, match="different codes") as refused:
        Counts.from_predictions(*columns, sensitive_features=SEX)
    assert f"{labels} in the labels and {predictions} in the predictions" in str(refused.value)
    with pytest.raises(InputError, match="different codes") as refused:
        check_codes(tables(columns, columns))
    assert f"{labels} in the labels and {predictions} in the predictions" in str(refused.value)


@pytest.mark.parametrize("predictions", [[0, 1, 1, 1], [0, 2, 7, 7]])
def test_classes_that_few_rows_lack_are_no_other_code(predictions):
    counts = Counts.from_predictions([0, 1, 2, 5], predictions, sensitive_features=SEX)
    assert counts.rows == 4


def tables(*clients, **declared):
    records = (
        counts_record(
            None if labels is None else np.tile(labels, 10),
            np.tile(predictions, 10),
            sensitive_features=SEX * 10,
            client=name,
            **declared,
        )
        for name, (labels, predictions) in zip("ab", clients, strict=True)
    )
    return [read_record(*record.values()) for record in records]


@pytest.mark.parametrize(
    ("clients", "found"),
    [
        ([([0, 1] * 2,) * 2, ([1, 2] * 2,) * 2], r"\[0, 1\] .* client 'a' and \[1, 2\] .* 'b'"),
        ([(None, [0, 1] * 2), (None, [-1, 1] * 2)], r"\[0, 1\] .* client 'a' and \[-1, 1\]"),
        (
            [([1] * 4, [0, 1] * 2), ([2] * 4, [1] * 4)],
            r"\[1, 2\] in the labels and \[0, 1",
        ),
    ],
)
def test_codes_that_differ_only_across_clients(clients, found):
    with pytest.raises(InputError, match=found):
        check_codes(tables(*clients))
    check_codes(tables(*clients, groups=["f", "m"], classes=[-1, 0, 1, 2]))


def test_the_server_names_a_client_whose_own_codes_differ():
    with pytest.raises(InputError, match="labels of client 'b'"):
        check_codes(tables(([0, 1] * 2,) * 2, ([1, 2] * 2, [0, 1] * 2)))


def test_a_client_that_lacks_a_class_is_no_other_code():
    check_codes(parts := tables(([0, 1, 2, 2],) * 2, ([1, 2] * 2,) * 2))
    assert [part.counts.classes for part in parts] == [(0, 1, 2), (1, 2)]
    assert merge_records(parts)[0].accuracy == 1


@pytest.mark.parametrize("form", [pd.Series, pd.DataFrame, lambda column: {"sex": column}])
def test_one_index_in_two_orders(form):
    labels, sex = pd.Series([0, 0, 1, 1], index=list("wxyz")), pd.Series(SEX, index=list("wxyz"))
    with pytest.raises(InputError, match=r"y_true and sensitive_features.* same index"):
        Counts.from_predictions(labels, [0, 0, 1, 1], sensitive_features=form(sex[::-1]))
    for quiet in (sex, sex.reset_index(drop=True)):
        counts = Counts.from_predictions(labels, labels, sensitive_features=form(quiet))
        assert counts.array[0, 0].tolist() == [[2, 0], [0, 0]]


def test_polars_and_tensors_are_counted_as_lists_are():
    labels, old = [0, 1, 1, 1], [0, 1, 0, 0]
    expected = Counts.from_predictions(labels, labels, sensitive_features={"sex": SEX, "old": old})
    batches = list(torch.tensor(labels, dtype=torch.bfloat16).split(3))
    for features in (
        pl.DataFrame({"sex": pl.Series(SEX, dtype=pl.Enum(["x", "m", "f"])), "old": old}),
        {"sex": pl.Series(SEX), "old": list(torch.tensor(old).split(3))},
    ):
        assert (
            Counts.from_predictions(pl.Series(labels), batches, sensitive_features=features)
            == expected
        )
