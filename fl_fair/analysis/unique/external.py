"""Unique information by other libraries, which load only when called."""

import warnings
from collections.abc import Iterator
from importlib.util import find_spec

import numpy as np

from fl_fair.analysis.unique.many_groups import lower_bound, upper_bound
from fl_fair.core.arrays import Floats, total
from fl_fair.core.errors import SolverError

_ATTEMPTS = (
    ("CLARABEL", {"tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11, "tol_feas": 1e-11}),
    ("CLARABEL", {"max_step_fraction": 0.8, "tol_gap_rel": 1e-11, "tol_feas": 1e-11}),
    ("ECOS", {"abstol": 1e-11, "reltol": 1e-11, "feastol": 1e-11, "max_iters": 300}),
)
_POLISHING_STEPS = 300


def solve_with_cvxpy(joint: Floats) -> Iterator[tuple[float, float, str]]:
    """Yield each solver's proven lower and upper bound, and how it fared in words."""
    if not find_spec("cvxpy"):  # as in fl-fair-skinny
        yield 0.0, np.inf, "other solvers need `pip install cvxpy`"
        return
    import cvxpy

    mix, outcomes = total(joint, 2), total(joint, 1)
    groups, clients, classes = joint.shape
    scale = groups * clients  # Masses of order one suit the solvers.
    parts = [cvxpy.Variable((groups, clients), nonneg=True) for _ in range(classes)]
    shares, ones = mix / mix.sum(axis=0), np.ones((groups, groups))
    objective = sum(
        cvxpy.sum(cvxpy.rel_entr(part, cvxpy.multiply(shares, ones @ part))) for part in parts
    )
    priced = [cvxpy.sum(part, axis=1) == scale * outcomes[:, k] for k, part in enumerate(parts)]
    problem = cvxpy.Problem(cvxpy.Minimize(objective), [*priced, sum(parts) == scale * mix])
    for solver, options in _ATTEMPTS:
        if not find_spec(solver.lower()):  # ECOS is installed only where it has wheels.
            yield 0.0, np.inf, f"{solver} is not installed"
            continue
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # The certificate judges the answer.
                problem.solve(solver=solver, warm_start=False, **options)
        except cvxpy.SolverError:
            yield 0.0, np.inf, f"{solver} failed"
            continue
        if parts[0].value is None:
            yield 0.0, np.inf, f"{solver} ended as {problem.status}"
            continue
        candidate = np.stack([part.value for part in parts], axis=-1) / scale
        prices = -np.column_stack([constraint.dual_value for constraint in priced])
        lower = _lower_bound_from(prices, candidate, mix, outcomes)
        upper = float(upper_bound(candidate[None], mix[None], outcomes[None])[0])
        yield lower, upper, f"{solver} left a gap of {upper - lower:.1e} bits"


def _lower_bound_from(prices: Floats, candidate: Floats, mix: Floats, outcomes: Floats) -> float:
    """The dual bound, after expectation-maximisation has improved each client's guess."""
    prices = np.where(outcomes > 0, prices, -np.inf)
    tilts = np.exp(prices - prices.max(axis=1, keepdims=True))
    rates = np.maximum(total(candidate, 0), 1e-15)
    with np.errstate(all="ignore"):
        for _ in range(_POLISHING_STEPS):
            rates *= (mix / (tilts @ rates.T)).T @ tilts
            rates = np.maximum(rates / rates.sum(axis=1, keepdims=True), 1e-100)
        bound = lower_bound(tilts[None], rates[None], mix[None], outcomes[None])[0]
    return float(bound) if np.isfinite(bound) else 0.0


def solve_with_dit(joint: Floats) -> float:
    """dit's BROJA measure by its cone method; its default method is off by up to 10%."""
    if not (find_spec("dit") and find_spec("ecos")):
        raise SolverError(
            "solver='dit' needs the packages dit and ecos. Use solver='auto', or run "
            "`pip install dit ecos`, which needs a C compiler on ARM and from Python 3.13 on."
        )
    import dit

    cells = np.argwhere(joint > 0)
    try:
        distribution = dit.Distribution(list(map(tuple, cells.tolist())), joint[joint > 0])
        parts = dit.pid.PID_BROJA(distribution, ((2,), (1,)), (0,), method="cone")
        return float(parts.get_pi(((2,),)))
    except Exception as error:  # dit passes on whatever its solver raises.
        raise SolverError(f"dit's cone method failed ({error}); use solver='auto'.") from error
