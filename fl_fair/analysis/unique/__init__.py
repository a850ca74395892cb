"""Unique information (Bertschinger et al. 2014) of `[group, client, prediction]` tables.

Two groups are solved exactly, here. More groups go to the methods of `many_groups`, and what those
leave unproven goes to the libraries in `external`.
"""

from typing import Literal, get_args

import numpy as np

from fl_fair.analysis.unique.external import solve_with_cvxpy, solve_with_dit
from fl_fair.analysis.unique.many_groups import ACCEPTED_GAP, solve_by_scaling, solve_many_groups
from fl_fair.core.arrays import Floats, Table, total
from fl_fair.core.errors import SolverError, warn

Solver = Literal["auto", "dit"]
SOLVERS: tuple[Solver, ...] = get_args(Solver)

# Newton's method goes first if its work is this little for each entry of the tables, or in all.
_LINEAR_WORK, _QUICK_WORK = 1_000, 20_000_000
# It finishes what scaling leaves unproven up to this much work, which takes some ten seconds.
_MOST_WORK = 4_000_000_000
_SCALING_STEPS, _ROUGH_SCALING_STEPS = 1_000, 150
# The numbers in Newton's largest array, unless one table needs more.
_BATCH = 4_000_000
# Groups² × clients × classes, beyond which cvxpy takes many minutes.
_LARGEST_FOR_CVXPY = 1_000_000
# A corner no further than rounding error above the hull is on it.
_ON_THE_HULL = 1e-14


def unique_information(
    tables: Table, ceilings: Floats, *, solver: Solver, tolerance: float, rough: bool = False
) -> tuple[Floats, Floats]:
    """Each table's unique information in bits, and how far above the true value it can be.

    `tables` is `[table, group, client, prediction]`, and `ceilings` is the lesser of each one's two
    totals, which is zero if it has no rows. The solver stops once its error is under `tolerance`.
    A very large table can be left with more. That gets a warning, unless `rough` allows it.
    """
    values, errors = np.zeros(len(tables)), np.zeros(len(tables))
    needed = np.flatnonzero(ceilings > 0)
    if not needed.size:
        return values, errors
    joints = tables if needed.size == len(tables) else tables[needed]
    joints = _without_empty_values(joints / joints.sum(axis=(1, 2, 3), keepdims=True))
    if joints.shape[2] == 1:  # At one client, all disparity is unique.
        upper = lower = ceilings[needed]
    elif joints.shape[1] == 2:
        upper = lower = np.array([solve_two_groups(joint) for joint in joints])
    else:
        lower, upper = _solve(joints, tolerance, rough)
    if solver == "dit":
        values[needed] = [solve_with_dit(joint) for joint in joints]
        _check_dit(values[needed], lower, upper)
    else:
        values[needed] = upper
    values = np.minimum(np.maximum(values, 0), ceilings)
    errors[needed] = abs(values[needed] - np.maximum(lower, 0))
    if not rough and joints.shape[1] > 2 and errors.max() > max(tolerance, 1e-6):
        groups, clients, classes = tables.shape[1:]
        warn(
            f"With {groups:,} groups, {clients:,} clients and {classes:,} classes, unique, "
            f"redundant and masked disparity are proven only to {errors.max():.1e} bits. Both "
            "totals are exact. Merge small groups, clients or classes for a closer split."
        )
    return values, errors


def _without_empty_values(joints: Floats) -> Floats:
    for axis, subscripts in enumerate(("tzsp->z", "tzsp->s", "tzsp->p"), start=1):
        used = np.einsum(subscripts, joints) > 0
        if not used.all():
            joints = np.compress(used, joints, axis=axis)
    return joints


def _solve(joints: Floats, tolerance: float, rough: bool) -> tuple[Floats, Floats]:
    """Proven bounds, from the methods that the tables' size allows."""
    _, groups, clients, classes = joints.shape
    work_per_entry = min(groups, clients) * classes**2
    if work_per_entry <= _LINEAR_WORK or work_per_entry * joints.size <= _QUICK_WORK:
        return _solve_in_batches(joints, tolerance)
    steps = _ROUGH_SCALING_STEPS if rough else _SCALING_STEPS
    lower, upper = solve_by_scaling(joints, tolerance, steps)
    left = np.flatnonzero(~(upper - lower <= max(tolerance, ACCEPTED_GAP)))
    if not rough and 0 < work_per_entry * joints[0].size * len(left) <= _MOST_WORK:
        low, high = _solve_in_batches(joints[left], tolerance)
        lower[left], upper[left] = np.fmax(lower[left], low), np.fmin(upper[left], high)
    return lower, upper


def _solve_in_batches(joints: Floats, tolerance: float) -> tuple[Floats, Floats]:
    size = max(1, _BATCH // (joints[0].size * joints.shape[3]))
    batches = np.split(joints, range(size, len(joints), size))
    lower, upper = np.hstack([_solve_with_retry(batch, tolerance) for batch in batches])
    return lower, upper


def _solve_with_retry(joints: Floats, tolerance: float) -> tuple[Floats, Floats]:
    accepted = max(tolerance, ACCEPTED_GAP)
    lower, upper = solve_many_groups(joints, tolerance)
    if joints[0].size * joints.shape[1] > _LARGEST_FOR_CVXPY:
        return lower, upper
    for index in np.flatnonzero(~(upper - lower <= accepted)):
        tried = [f"the interior-point method left a gap of {upper[index] - lower[index]:.1e} bits"]
        for low, high, outcome in solve_with_cvxpy(_without_empty_values(joints[[index]])[0]):
            tried.append(outcome)
            lower[index], upper[index] = np.fmax(lower[index], low), np.fmin(upper[index], high)
            if upper[index] - lower[index] <= accepted:
                break
        else:
            raise SolverError(
                f"Unique disparity could not be proven to {accepted:g} bits: {'; '.join(tried)}. "
                "Merging very small groups or clients makes the problem easier."
            )
    return lower, upper


def _check_dit(values: Floats, lower: Floats, upper: Floats) -> None:
    distance = np.maximum(lower - values, values - upper).max()
    if not distance <= 1e-6:
        raise SolverError(
            f"dit's cone method is {distance:.1e} bits from the proven value; use solver='auto'."
        )


def solve_two_groups(joint: Floats) -> float:
    """The exact unique information of two groups, from the hull of two ROC curves.

    It is H(Z | S) − H(Z | J), where J is the join of S and Ŷ in the Blackwell order.
    A curve is held as its `[group, segment]` masses, steepest segment first.
    """
    clients = hull = _roc_segments(total(joint, 2))
    for corner in np.cumsum(_roc_segments(total(joint, 1)), axis=1).T[:-1]:
        hull = _extend(hull, corner)
    return _equivocation(clients) - _equivocation(hull)


def _roc_segments(masses: Floats) -> Floats:
    return masses.take(np.argsort(np.arctan2(masses[0], masses[1])), axis=1)


def _extend(hull: Floats, corner: Floats) -> Floats:
    """Replace the segments that `corner` lies above by the two that lead to it and from it."""
    ends = np.cumsum(hull, axis=1)
    width, height = hull
    above = width * (corner[1] - ends[1]) - height * (corner[0] - ends[0])
    covered = np.flatnonzero(above > _ON_THE_HULL * (width + height))
    if not covered.size:
        return hull
    first, last = covered[0], covered[-1]
    detour = np.column_stack([corner - ends[:, first] + hull[:, first], ends[:, last] - corner])
    return np.concatenate([hull[:, :first], np.maximum(detour, 0), hull[:, last + 1 :]], axis=1)


def _equivocation(masses: Floats) -> float:
    """The entropy of the group given the segment."""
    shares = np.divide(masses, masses[0] + masses[1], out=np.ones_like(masses), where=masses > 0)
    return -float(np.vdot(masses, np.log2(shares, out=shares)))
