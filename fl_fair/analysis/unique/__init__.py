"""Unique information (Bertschinger et al. 2014) of `[group, client, prediction]` tables."""

from typing import Literal, get_args

import numpy as np

from fl_fair.analysis.information import Floats, Table
from fl_fair.analysis.unique.certificate import ACCEPTED_GAP
from fl_fair.analysis.unique.external import solve_with_cvxpy, solve_with_dit
from fl_fair.analysis.unique.interior_point import solve_many_groups
from fl_fair.analysis.unique.two_groups import solve_two_groups
from fl_fair.errors import SolverError

Solver = Literal["auto", "dit"]
SOLVERS: tuple[Solver, ...] = get_args(Solver)


def unique_information(
    tables: Table, ceilings: Floats, *, solver: Solver, tolerance: float
) -> tuple[Floats, Floats]:
    """Each table's unique information in bits, and how far above the true value it can be.

    `tables` is `[table, group, client, prediction]`, and `ceilings` is the lesser of each one's two
    totals, which is zero if it has no rows. The solver stops once its error is under `tolerance`.
    """
    values, errors = np.zeros(len(tables)), np.zeros(len(tables))
    needed = np.flatnonzero(ceilings > 0)
    if not needed.size:
        return values, errors
    joints = tables if needed.size == len(tables) else tables[needed]
    joints = _without_empty_values(joints / joints.sum(axis=(1, 2, 3), keepdims=True))
    if solver == "dit":
        values[needed] = [solve_with_dit(joint) for joint in joints]
    if joints.shape[1] == 2:
        upper = lower = np.array([solve_two_groups(joint) for joint in joints])
    else:
        lower, upper = _solve_with_retry(joints, tolerance)
    if solver == "dit":
        _check_dit(values[needed], lower, upper)
    else:
        values[needed] = upper
    values = np.minimum(np.maximum(values, 0), ceilings)
    errors[needed] = abs(values[needed] - np.maximum(lower, 0))
    return values, errors


def _without_empty_values(joints: Floats) -> Floats:
    for axis, subscripts in enumerate(("tzsp->z", "tzsp->s", "tzsp->p"), start=1):
        used = np.einsum(subscripts, joints) > 0
        if not used.all():
            joints = np.compress(used, joints, axis=axis)
    return joints


def _solve_with_retry(joints: Floats, tolerance: float) -> tuple[Floats, Floats]:
    accepted = max(tolerance, ACCEPTED_GAP)
    lower, upper = solve_many_groups(joints, tolerance)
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
