"""Rates of cells, with limits that allow for sampling, weights, people and privacy noise."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from fl_fair.core.arrays import Floats, ratio
from fl_fair.counts.cells import Cells

# The chance of a false alarm, and that of an interval missing the true value.
LEVEL = 0.05


class Bracket(NamedTuple):
    """Figures with their lower and upper limits. All three are NaN where there are no rows."""

    value: Floats
    low: Floats
    high: Floats


def rates_of(successes: Cells, trials: Cells) -> Floats:
    """Rates, which are NaN where there are no rows, or where noise hides whether there are."""
    return np.where(trials.has_rows, rough_rates(successes, trials), np.nan)


def rough_rates(successes: Cells, trials: Cells) -> Floats:
    """The rates around which limits are set. They are NaN only where there are surely no rows."""
    yes, no = successes.count.clip(0), (trials.count - successes.count).clip(0)
    return np.where(trials.may_have_rows, ratio(yes, yes + no, undefined=0.5), np.nan)


def design_effect(successes: Cells, trials: Cells) -> Floats:
    """How many times as much a rate varies as one of so many independent rows without weights.

    For people with k rows and f successes, it is Σ(f − kp)² / (Σk·p(1 − p)) at the rate p.
    """
    rate = np.nan_to_num(rough_rates(successes, trials))
    yes, no = (part.design_effect_within(trials) for part in (successes, trials - successes))
    return (1 - rate) * yes + rate * no


def rate_bracket(successes: Cells, trials: Cells, tail: float = LEVEL / 2) -> Bracket:
    """Rates with limits, each of which is wrong with a chance of at most `tail`."""
    known = trials.has_rows & trials.is_sample
    low, high = uncut_limits(successes, trials, tail)
    low, high = (np.where(known, limit.clip(0, 1), np.nan) for limit in (low, high))
    return Bracket(rates_of(successes, trials), low, high)


def uncut_limits(successes: Cells, trials: Cells, tail: float) -> tuple[Floats, Floats]:
    """Clopper–Pearson limits on the effective rows, with privacy noise added in quadrature.

    They may pass 0 and 1, since margins that are cut short there combine into too little.
    """
    yes, no, effect = successes, trials - successes, design_effect(successes, trials)
    low, high = _clopper_pearson(yes.count.clip(0) / effect, no.count.clip(0) / effect, tail)
    if trials.noise is None:  # The rest squares the counts, which extreme weights would not bear.
        return low, high
    rates = rough_rates(successes, trials)
    down = np.hypot(rates - low, rates - _least_rate(yes, no, tail))
    up = np.hypot(high - rates, 1 - _least_rate(no, yes, tail) - rates)
    return rates - down, rates + up


def _clopper_pearson(yes: Floats, no: Floats, tail: float) -> tuple[Floats, Floats]:
    # The limits are slow, and many small clients repeat the same few counts.
    one, other = (np.unique(side.ravel(), return_inverse=True)[1] for side in (yes, no))
    _, first, inverse = np.unique(one * len(other) + other, return_index=True, return_inverse=True)
    a, b = yes.ravel()[first], no.ravel()[first]
    low = np.where(a > 0, betaincinv(a, b + 1, tail), 0)
    high = np.where(b > 0, 1 - betaincinv(b, a + 1, tail), 1)
    return low[inverse].reshape(yes.shape), high[inverse].reshape(yes.shape)


def _least_rate(yes: Cells, no: Cells, tail: float) -> Floats:
    """The least rate p at which the privacy noise could explain (1 − p) · yes − p · no (Fieller).

    Each cell's noise is taken as one Laplace draw, whose tails are heavier than those of a sum.
    """
    a, b = yes.count.clip(0), no.count.clip(0)
    reach = math.log(2 * tail) ** 2 / 2
    reach_a, reach_b = reach * yes.noise_variance.clip(0), reach * no.noise_variance.clip(0)
    clear = np.maximum(a**2 - reach_a, 0)
    least = ratio(clear, clear + a * b + np.sqrt(clear * reach_b + b**2 * reach_a), undefined=0)
    return least - np.maximum(np.sqrt(reach_a) - a, 0) / np.maximum(a + b, 1)
