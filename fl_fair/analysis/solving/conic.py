"""The same program through cvxpy: slower, and unreliable for many clients, but independent."""

import warnings
from importlib.util import find_spec
from typing import Any

import numpy as np

from fl_fair.analysis.solving.program import Candidate, Program, Side
from fl_fair.core.arrays import Floats, ratio

_OPTIONS: dict[str, dict[str, Any]] = {
    "CLARABEL": {"max_step_fraction": 0.8, "tol_feas": 1e-10, "tol_gap_abs": 1e-9},
    "ECOS": {"max_iters": 300, "feastol": 1e-10, "abstol": 1e-9},
}
# ECOS is installed only where it has wheels, and fl-fair-skinny has no cvxpy at all.
SOLVERS = tuple(name for name in _OPTIONS if find_spec("cvxpy") and find_spec(name.lower()))
# Up to the first, the solvers take seconds. Beyond the second, they take many minutes to fail.
QUICK_UNKNOWNS, MOST_UNKNOWNS = 2_000, 200_000


def solve(program: Program, index: int, solver: str) -> Candidate | None:
    """The solver's answer for one budget, whatever its status; `None` if it has none."""
    import cvxpy as cp

    gain = program.choices.gain
    # Masses of order one suit the solvers' absolute tolerances.
    scale = len(gain)
    x = cp.Variable((gain[..., 0].size, gain.shape[-1]), nonneg=True)
    constraints = [cp.sum(x, axis=1) == 1]
    links, limits = [], []
    for side in program.sides:
        live = np.flatnonzero(np.broadcast_to(side.weights, side.shape))
        rates, limit, others = _limited_rates(side, index, live, scale)
        supply = rate_matrix(side.features, pooled=side.scope == "global")[live]
        links.append((live, supply @ cp.vec(x, order="C") == rates))
        limits.append(limit)
        constraints += [links[-1][1], *others]
    if program.hull is not None:
        garbling = cp.Variable(program.hull.points.shape[1:3], nonneg=True)
        supply = rate_matrix(program.hull.features, pooled=True) @ cp.vec(x, order="C")
        demand = rate_matrix(program.hull.points, pooled=True) @ cp.vec(garbling, order="C")
        constraints += [cp.sum(garbling, axis=1) == 1, supply == demand]
    problem = cp.Problem(cp.Maximize(scale * gain.ravel() @ cp.vec(x, order="C")), constraints)
    with warnings.catch_warnings():
        # An answer is judged by its certificate, not by the solver's doubts.
        warnings.simplefilter("ignore")
        try:
            problem.solve(solver=solver, **_OPTIONS[solver])
        except cp.SolverError:
            return None
    if x.value is None:
        return None

    prices = []
    for side, (live, link) in zip(program.sides, links, strict=True):
        prices.append(np.zeros(side.shape))
        prices[-1].flat[live] = link.dual_value / scale
    multipliers = [None if limit is None else np.ravel(limit.dual_value) for limit in limits]
    mixtures = _distributions(x.value).reshape(gain.shape)
    if program.hull is None:
        return Candidate(mixtures, prices, multipliers)
    hull_prices = constraints[-1].dual_value / scale
    return Candidate(mixtures, prices, multipliers, _distributions(garbling.value), hull_prices)


def _limited_rates(
    side: Side, index: int, live: np.ndarray, scale: int
) -> tuple[Any, Any, list[Any]]:
    """The side's rates, its constraint on information if it has one, and all its constraints."""
    import cvxpy as cp
    from scipy import sparse

    limits = side.limits[index]
    block = np.unravel_index(live, side.shape)[0] if side.scope == "each" else np.zeros_like(live)
    levels, level = np.unique(live // side.shape[-1], return_inverse=True)
    if side.is_linear:
        base = cp.Variable(len(levels), nonneg=True)[level]
        if not limits[block].any():
            return base, None, []
        above = cp.Variable(len(live), nonneg=True)
        lowest = cp.multiply(side.band[0][index, block], base)
        top = base if side.kind == "ratio" else 1
        return lowest + cp.multiply(limits[block], above), None, [above <= top]

    weights = np.broadcast_to(side.weights, side.shape).ravel()[live]
    column = np.arange(len(live))
    mean = sparse.csr_array((weights / np.bincount(level, weights)[level], (level, column)))
    sums = sparse.csr_array((weights, (block, column)), shape=(len(limits), len(live)))
    rates = cp.Variable(len(live))
    limit = scale * (sums @ cp.rel_entr(rates, (mean @ rates)[level])) <= scale * limits
    return rates, limit, [limit]


def rate_matrix(features: Floats, *, pooled: bool) -> Any:
    """The sparse map from `x` to the rates of each client, or of all together."""
    from scipy import sparse

    clients, rates = len(features), features.shape[-1]
    flat = features.reshape(-1, rates)
    column, row = np.nonzero(flat)
    values = flat[column, row]
    if not pooled:
        row = row + column // (len(flat) // clients) * rates
    shape = (rates if pooled else clients * rates, len(flat))
    return sparse.csr_array((values, (row, column)), shape=shape)


def _distributions(values: Floats) -> Floats:
    values = np.maximum(values, 0)
    return ratio(values, values.sum(axis=-1, keepdims=True))
