import numpy as np
import pytest

from fl_fair import Counts, InputError
from fl_fair.analysis.merging import merge_counts


def test_names_are_matched_whatever_their_order():
    north = Counts([[[[1, 2], [3, 4]]], [[[5, 6], [7, 8]]]], groups=["F", "M"], clients=["n"])
    south = Counts([[[[1, 0], [2, 0]]]], groups=["M"], clients=["s"], classes=[1, 0], pos_label=1)
    merged = merge_counts([north, south, south])
    assert (merged.groups, merged.clients, merged.classes) == (("F", "M"), ("n", "s"), (0, 1))
    assert merged.array[:, 0].tolist() == north.array[:, 0].tolist()
    assert merged.array[:, 1].tolist() == [[[0, 0], [0, 0]], [[0, 4], [0, 2]]]


def test_weights_and_their_rows_are_added_up_without_labels_too():
    table = Counts([[[[0.5, 1.0]]]], row_counts=[[[[1, 3]]]])
    merged = merge_counts([table, table])
    assert (merged.array.tolist(), merged.rows, merged.weighted) == ([[[[1, 2]]]], 8, True)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (Counts(np.ones((2, 1, 1, 2))), "labels"),
        (Counts(np.full((2, 1, 2, 2), 0.5)), "weighted"),
        (Counts(np.ones((2, 1, 2, 2)), pos_label=0), "pos_label"),
    ],
)
def test_counts_of_different_kinds_are_refused(other, cause):
    with pytest.raises(InputError, match=cause):
        merge_counts([Counts(np.ones((2, 1, 2, 2))), other])
