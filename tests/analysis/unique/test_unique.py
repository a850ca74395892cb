import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fl_fair import SolverError, decompose
from fl_fair.analysis import unique
from fl_fair.analysis.unique import external, many_groups, solve_two_groups
from tests.analysis.examples import any_counts, reference_counts, seeded


def joint_of(counts):
    return counts.array.sum(axis=2) / counts.rows


@seeded(60)
@given(any_counts(groups=(2, 2), classes=(2, 5)).map(joint_of))
def test_the_hull_and_the_interior_point_method_agree(joint):
    (lower,), (upper,) = many_groups.solve_many_groups(joint[None], 1e-9)
    assert upper - lower < 1e-8
    assert lower - 1e-12 <= solve_two_groups(joint) <= upper + 1e-12


@seeded(60)
@given(any_counts(groups=(2, 2)).map(joint_of), st.integers(min_value=0).map(np.random.default_rng))
def test_the_certificate_holds_for_arbitrary_candidates(joint, rng):
    margins = joint.sum(axis=2)[None], joint.sum(axis=1)[None]
    tilts, rates = (rng.uniform(0.5, 2, (1, n, joint.shape[2])) for n in joint.shape[:2])
    candidate = rng.normal(0.02, 0.03, (1, *joint.shape))
    exact = solve_two_groups(joint)
    assert many_groups.lower_bound(tilts, rates, *margins) <= exact + 1e-12
    assert many_groups.upper_bound(candidate, *margins) >= exact - 1e-12


def test_a_thousand_sparse_clients_are_solved_without_a_retry():
    rng = np.random.default_rng(0)
    table = rng.poisson(np.linspace(0.05, 0.95, 9)[:, None, None] * [4, -4] + [0, 4], (9, 1000, 2))
    (lower,), (upper,) = many_groups.solve_many_groups(table[None] / table.sum(), 1e-9)
    assert 0.05 < lower <= upper < lower + 1e-8


@pytest.mark.parametrize("name", ["four groups", "three groups, three classes"])
def test_cvxpy_takes_over_when_the_first_solver_stalls(monkeypatch, name):
    expected = decompose(reference_counts(name), notion="equalized_odds").unique
    monkeypatch.setattr(many_groups, "MAX_STEPS", 1)
    parts = decompose(reference_counts(name), notion="equalized_odds")
    assert parts.unique == pytest.approx(expected, abs=1e-6)
    assert parts.solver_gap < 1e-6


def test_the_error_lists_what_was_tried(monkeypatch):
    monkeypatch.setattr(many_groups, "MAX_STEPS", 1)
    monkeypatch.setattr(external, "_ATTEMPTS", (("CLARABEL", {"max_iter": 1}), ("ABSENT", {})))
    with pytest.raises(SolverError, match=r"interior-point.*CLARABEL.*ABSENT is not installed"):
        decompose(reference_counts("four groups"))


def test_a_wrong_answer_from_dit_is_not_returned(monkeypatch):
    monkeypatch.setattr(unique, "solve_with_dit", lambda joint: 0.9)
    with pytest.raises(SolverError, match="from the proven value"):
        decompose(reference_counts("pure unique"), solver="dit")
