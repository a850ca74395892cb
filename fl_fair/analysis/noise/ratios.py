"""Confidence limits for the ratio of two rates, and for a rate over the highest of several.

Two rates' limits combine by the method of variance estimates recovery, which is Newcombe's way
with a difference, solved for the factor at which the difference vanishes.
"""

import numpy as np
from numpy.typing import NDArray

from fl_fair.analysis.rates import LEVEL, Bracket, rate_bracket
from fl_fair.core.arrays import Floats, ratio
from fl_fair.counts.cells import Cells


def ratio_bracket(successes: Cells, trials: Cells, rivals: NDArray[np.bool_]) -> Bracket:
    """Each rate over the highest of the `rivals`', by `[place, group]`, with 95% limits.

    The highest of several measured rates is inflated, and may be the wrong group's. So the lower
    limit holds against every rival, and the upper one shares its error among them.
    """
    rivals = rivals & trials.has_rows
    rates = rate_bracket(successes, trials)
    others = np.maximum(rivals.sum(axis=1) - (rivals == trials.has_rows).all(axis=1), 1)
    limits = np.empty((3, *trials.shape))
    for number in np.unique(others):
        at = others == number
        limits[:, at] = rate_bracket(successes[at], trials[at], LEVEL / 2 / number)
    low, high = _against_others(rates, Bracket(*limits), rivals)
    # A rival is compared with itself too.
    low, high = (np.where(rivals, np.fmin(limit, 1), limit) for limit in (low, high))
    best = np.fmax.reduce(np.where(rivals, rates.value, np.nan), axis=-1, keepdims=True)
    value = ratio(rates.value, best)
    unknown = np.isnan(value) | np.isnan(rates.low)
    return Bracket(value, np.where(unknown, np.nan, low), np.where(unknown, np.nan, high))


def lowest_ratio_limits(successes: Cells, trials: Cells) -> tuple[Floats, Floats]:
    """Limits for each site's lowest rate over its highest, from `[site, slice, group]` counts.

    The lowest of many ratios is deflated, so the upper limits share the error among all pairs,
    slices and sites. The lower limits need not, since a budget holds only if all of them do.
    """
    present = np.count_nonzero(trials.may_have_rows, axis=-1)
    comparisons = max(int((present * (present - 1)).sum()), 1)
    rates, wide = (rate_bracket(successes, trials, LEVEL / share) for share in (2, comparisons))
    low, high = _against_others(rates, wide, trials.has_rows)
    # A group that privacy noise hides could have any rate.
    low[trials.hidden & (present > 1)[..., None]] = 0
    return np.fmin.reduce(low, axis=(1, 2)), np.minimum(high.min(axis=(1, 2)), 1)


def _against_others(
    rates: Bracket, wide: Bracket, rivals: NDArray[np.bool_]
) -> tuple[Floats, Floats]:
    """Limits for each rate over the highest of the other rivals'. `wide` gives the upper ones."""
    highest, ceiling = (_of_best_other(side, side, rivals) for side in (rates.value, rates.high))
    surest, floor = (_of_best_other(side, wide.low, rivals) for side in (wide.value, wide.low))
    low = _least_ratio(rates.value, rates.low, highest, ceiling)
    inverse = _least_ratio(surest, floor, wide.value, wide.high)
    return low, ratio(1, inverse, undefined=np.inf)


def _of_best_other(values: Floats, scores: Floats, rivals: NDArray[np.bool_]) -> Floats:
    """For each group, the value of the rival with the highest score, other than itself."""
    ranked = np.argsort(np.where(rivals, -scores, np.inf), axis=-1, kind="stable")
    first, second = ranked[..., :1], ranked[..., 1:2]
    chosen = np.where(first == np.arange(values.shape[-1]), second, first)
    return np.take_along_axis(np.where(rivals, values, np.nan), chosen, axis=-1)


def _least_ratio(rate: Floats, floor: Floats, other: Floats, ceiling: Floats) -> Floats:
    """The r at which rate − r · other = hypot(rate − floor, r · (ceiling − other))."""
    own, product = floor * (2 * rate - floor), rate * other
    root = np.sqrt(np.maximum(product**2 - own * ceiling * (2 * other - ceiling), 0))
    return np.where(np.isnan(product), np.nan, ratio(own, product + root, undefined=0))
