"""An upper bound on accuracy from any prices at all, by weak duality.

Charge a price θ for each rate. Then accuracy = (accuracy − θ·a) + θ·a. The first term is at most
what the best option of each choice gives, and the second at most the largest θ·a within the
budget. Poor prices give a loose bound, never a wrong one.
"""

import numpy as np

from fl_fair.analysis.solving.program import Candidate, Program, Side
from fl_fair.core.arrays import Floats, ratio, total


def upper_bound(program: Program, index: int, candidate: Candidate) -> float:
    """What no rule within the program's budget number `index` can exceed."""
    profit = program.choices.gain.copy()
    spent = 0.0
    for side, prices, multiplier in zip(
        program.sides, candidate.prices, candidate.multipliers, strict=True
    ):
        prices = np.where(side.weights > 0, prices, 0.0)
        profit -= _charges(side.features, prices)
        if multiplier is None:
            spent += _within_band(side, index, prices)
        else:
            spent += _within_information(side, index, prices, multiplier, candidate.x)
    if program.hull is not None and candidate.hull_prices is not None:
        prices = candidate.hull_prices[None]
        profit -= _charges(program.hull.features, prices)
        spent += _charges(program.hull.points, prices).max(axis=-1).sum()
    result = float(profit.max(axis=-1).sum() + spent)
    return result if np.isfinite(result) else np.inf


def _charges(features: Floats, prices: Floats) -> Floats:
    return np.einsum("sjvr,sr->sjv", features, prices.reshape(len(prices), -1))


def _within_band(side: Side, index: int, prices: Floats) -> float:
    """A rate lies at the top of its band if its price is positive, and else at the bottom.

    The levels of a slice's classes sum to at most 1.
    """
    coefficient, margin = (each[index, :, None, None, None] for each in side.band)
    rising = np.maximum(prices, 0)
    by_level = total(rising + coefficient * (prices - rising), -1)
    return float(np.maximum(by_level.max(axis=-1), 0).sum() + (margin * rising).sum())


def _within_information(
    side: Side, index: int, prices: Floats, multiplier: Floats, x: Floats
) -> float:
    """θ·a ≤ με + θ·a − μ·I(a), and for any shifts b, in each block and slice,

        θ·a − μ·I(a) ≤ Σ_z b_z + max_k Σ_z μ p_z (exp((θ_zk − b_z) / μ p_z) − 1).

    This is Fenchel's inequality for the relative entropy. Three sets of shifts are tried.
    """
    multiplier = np.maximum(multiplier, 1e-30)
    scale = multiplier[:, None, None, None] * side.weights

    def bound(shifts: Floats) -> Floats:
        exponent = ratio(prices - shifts, scale, undefined=0.0)
        with np.errstate(over="ignore"):
            excess = total(scale * np.expm1(exponent), -1).max(axis=-1)
        return shifts.sum(axis=(-2, -1)) + excess

    rates = np.einsum("sjvr,sjv->sr", side.features, x)
    rates = (rates.sum(axis=0) if side.scope == "global" else rates).reshape(side.shape)
    overall = total(rates * side.weights, -1)[..., None]
    overall = np.maximum(ratio(overall, overall.sum(axis=2, keepdims=True), undefined=0.0), 1e-15)
    highest = prices.max(axis=2, keepdims=True)
    below = np.expm1(ratio(prices - highest, scale, undefined=0.0))
    mean = np.maximum((overall * below).sum(axis=2, keepdims=True), -1 + 1e-15)
    # The last is the best for prices that are optimal at these rates.
    shifts = (np.zeros_like(highest), highest, highest + scale * np.log1p(mean))
    least = np.minimum.reduce([bound(shift) for shift in shifts])
    return float(least.sum() + (multiplier * side.limits[index]).sum())
