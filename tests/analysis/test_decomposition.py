import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fl_fair import Counts, InputError, decompose
from fl_fair.analysis.decomposition import PARTS, TOTALS
from fl_fair.analysis.information import conditional_information
from fl_fair.analysis.measures import measure
from fl_fair.core.notions import NOTIONS
from tests.analysis.examples import (
    PID_CASES,
    any_counts,
    exact_counts,
    rearranged,
    reference_counts,
    seeded,
)

notions = st.sampled_from(list(NOTIONS))


def figures(counts, **options):
    parts = decompose(counts, **options)
    return {key: getattr(parts, key) for key in (*TOTALS, *PARTS)}


@pytest.mark.parametrize("case", PID_CASES, ids=lambda case: f"{case['name']}, {case['notion']}")
def test_matches_the_reference(case):
    found = figures(Counts(case["counts"]), notion=case["notion"])
    assert found == pytest.approx(case["expected"], abs=1e-6)


def test_dit_matches_the_reference_too():
    for case in PID_CASES:
        found = figures(Counts(case["counts"]), notion=case["notion"], solver="dit")
        assert found == pytest.approx(case["expected"], abs=1e-6), case["name"]


@seeded(100)
@given(any_counts(), notions)
def test_parts_are_not_negative_and_add_up(counts, notion):
    parts = decompose(counts, notion=notion)
    assert min(parts.unique, parts.redundant, parts.masked) >= 0
    assert parts.solver_gap < 1e-6
    assert parts.unique + parts.redundant == pytest.approx(parts.global_disparity, abs=1e-12)
    assert parts.unique + parts.masked == pytest.approx(parts.local_disparity, abs=1e-12)


@seeded(75)
@given(any_counts(), notions, st.data())
def test_order_and_scale_change_nothing(counts, notion, data):
    expected = figures(counts, notion=notion)
    assert figures(data.draw(rearranged(counts)), notion=notion) == pytest.approx(
        expected, abs=1e-7
    )


@seeded(50)
@given(any_counts(), notions)
def test_pooling_the_clients_makes_all_disparity_unique(counts, notion):
    apart = decompose(counts, notion=notion)
    pooled = decompose(Counts(counts.array.sum(axis=1, keepdims=True)), notion=notion)
    assert pooled.unique == pytest.approx(apart.global_disparity, abs=1e-7)
    assert pooled.local_disparity == pytest.approx(apart.global_disparity, abs=1e-12)


@seeded(60)
@given(any_counts())
def test_the_papers_inequalities_hold(counts):
    found = measure(counts)
    mix_given_prediction = conditional_information(counts.array.sum(axis=2).transpose(2, 0, 1))
    assert found.redundant <= found.group_client_information + 1e-7
    assert found.masked <= mix_given_prediction + 1e-7


def test_equal_group_mixes_leave_nothing_redundant():
    parts = decompose(exact_counts(np.full((3, 2), 100), [[0.1, 0.3], [0.5, 0.2], [0.9, 0.6]]))
    assert parts.global_disparity > 0.1
    assert parts.redundant == pytest.approx(0, abs=1e-8)


def test_bad_input_is_named():
    counts = reference_counts("pure unique")
    with pytest.raises(InputError, match="notion must be one of"):
        decompose(counts, notion="parity")
    with pytest.raises(InputError, match="solver must be one of"):
        decompose(counts, solver="ecos")
    with pytest.raises(TypeError, match="must be a Counts"):
        decompose(counts.array)
    with pytest.raises(InputError, match="needs the true labels"):
        decompose(Counts(counts.array[:, :, :1]), notion="equalized_odds")
    with pytest.raises(InputError, match="another pos_label"):
        decompose(Counts(counts.array * [[1], [0]]), notion="equal_opportunity")


def test_no_heavy_library_loads_for_many_groups():
    script = (
        "import sys, numpy as np, fl_fair as ff;"
        "ff.decompose(ff.Counts(np.arange(36).reshape(3, 3, 2, 2) ** 2));"
        "print({'cvxpy', 'dit', 'pandas', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_copies_of_each_client_change_no_part_however_many():
    few = np.random.default_rng(0).integers(1, 50, (2, 3, 2, 2))
    parts, many = decompose(Counts(few)), decompose(Counts(np.repeat(few, 7000, axis=1)))
    for key in ("global_disparity", "local_disparity", "unique"):
        assert getattr(many, key) == pytest.approx(getattr(parts, key), abs=1e-10)
