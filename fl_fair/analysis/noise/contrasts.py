"""Differences between rates, also averaged over strata such as periods or score bins."""

import numpy as np

from fl_fair.analysis.rates import Bracket, rate_bracket
from fl_fair.core.arrays import Floats, ratio
from fl_fair.counts.cells import Cells


def stratum_weights(trials: Cells) -> Floats:
    """Mantel and Haenszel's weight for each row of two sets, which lie along the first axis.

    Scale the cells by it, and sum over any strata. Both sets then have the same weight in each
    stratum, so a difference in the mix of strata cannot pass for a difference in rates.
    """
    sizes = trials.count * trials.has_rows.all(axis=0)
    return ratio(sizes[::-1], sizes.sum(axis=0), undefined=0)


def contrast(successes: Cells, trials: Cells, signs: tuple[int, ...], tail: float) -> Bracket:
    """A signed sum of the rates along the first axis. Its limits combine as in Newcombe (1998)."""
    rates = rate_bracket(successes, trials, tail)
    sign = np.reshape(signs, (-1, *[1] * (len(trials.shape) - 1)))
    down, up = rates.value - rates.low, rates.high - rates.value
    value = (sign * rates.value).sum(axis=0)
    below = np.linalg.norm(np.where(sign > 0, down, up), axis=0)
    above = np.linalg.norm(np.where(sign > 0, up, down), axis=0)
    return Bracket(value, value - below, value + above)
