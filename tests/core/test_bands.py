import numpy as np
import pytest

from fl_fair.core.bands import band_codes, band_limits, band_names, checked_edges, suggest_bands
from fl_fair.core.errors import InputError
from fl_fair.core.names import name_order
from fl_fair.tables.spelling import unify


def test_an_edge_belongs_to_the_band_above_it():
    edges = checked_edges("age", [26, 60])
    assert band_names(edges) == ("<26", "26 to <60", "≥60")
    assert band_codes(np.array([25.9, 26, 59.9, 60, np.nan]), edges).tolist() == [0, 1, 1, 2, -1]


@pytest.mark.parametrize("edges", [[26], [5, 26, 100], [-10, -2.5, 0, 1e-7, 0.25, 0.3, 1e20]])
def test_names_sort_in_band_order_and_state_their_limits(edges):
    names = band_names(edges)
    assert unify(names).names == unify(names, merge=False).names == names
    assert tuple(sorted(set(names), key=name_order)) == names
    limits = zip([-np.inf, *edges], [*edges, np.inf], strict=True)
    assert [band_limits(name) for name in names] == list(limits)


@pytest.mark.parametrize("edges", [[], [60, 26], [26, 26], ["a"], "26", [np.nan], [True], None])
def test_bad_edges_are_refused(edges):
    with pytest.raises(InputError, match="the bands"):
        checked_edges("the bands", edges)


def test_bands_are_suggested_only_for_many_numbers():
    assert "--bands age=38,58" in suggest_bands("age", [*range(18, 78), "unknown"])
    assert "data.bands.age=[38,58]" in suggest_bands("age", range(18, 78), run=True)
    assert suggest_bands("race", range(1, 10)) is None
    assert suggest_bands("town", [f"town {number}" for number in range(50)]) is None
