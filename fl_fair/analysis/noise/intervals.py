"""Confidence intervals for rates and gaps."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from fl_fair.analysis.information import Floats, Table, ratio, total
from fl_fair.analysis.noise.significance import LEVEL


@dataclass(frozen=True)
class Interval:
    """A 95% interval for the true value, which sampling may have inflated the figure beyond.

    With `within_noise`, the true value could be zero: read `high` as "at most".
    """

    low: float
    high: float
    within_noise: bool = False

    @classmethod
    def of_disparity(cls, low: float, high: float) -> "Interval":
        low = max(float(low), 0.0)
        return cls(low, max(float(high), low), within_noise=low == 0)


class GapLimits(NamedTuple):
    """Each site's limits, NaN where it has no gap. The lower ones hold for all sites at once."""

    low: Floats
    high: Floats
    opposite: bool  # Whether two sites favour two groups in opposite ways, beyond noise.


def rate_limits(successes: Table, trials: Table, tail: float) -> tuple[Floats, Floats]:
    """Clopper–Pearson limits, each wrong with a chance of at most `tail`."""
    # Many small clients repeat the same few counts.
    pairs, inverse = np.unique(successes + 1j * (trials - successes), return_inverse=True)
    yes, no = pairs.real, pairs.imag
    low = np.where(yes > 0, betaincinv(np.maximum(yes, 1), no + 1, tail), 0)
    high = np.where(no > 0, 1 - betaincinv(np.maximum(no, 1), yes + 1, tail), 1)
    return low[inverse], high[inverse]


def accuracy_interval(table: Table) -> Interval:
    low, high = rate_limits(np.einsum("zsyy->", table), table.sum(), LEVEL / 2)
    return Interval(float(low), float(high))


def gap_limits(tables: Table) -> GapLimits:
    """Limits for the gaps of `[site, slice, group, prediction]` counts.

    Two rates' limits combine as in Newcombe (1998). The largest of many differences is inflated,
    so lower limits share the error among all comparisons; upper limits need not.
    """
    trials = total(tables, 3)[..., None]
    successes = tables[..., 1:] if tables.shape[3] == 2 else tables
    present = np.count_nonzero(trials, axis=2)
    comparisons = max(int((present * (present - 1)).sum()) * successes.shape[3], 1)
    rates = ratio(successes, trials)
    wide_low, wide_high = rate_limits(successes, trials, LEVEL / comparisons)
    low, high = rate_limits(successes, trials, LEVEL / 2)

    lows, highs = np.full(len(tables), np.nan), np.full(len(tables), np.nan)
    ahead = []
    for group in range(tables.shape[2]):
        own = np.s_[:, :, [group]]
        lead = rates[own] - rates
        lead[own] = np.nan
        least = lead - np.hypot(rates[own] - wide_low[own], wide_high - rates)
        most = lead + np.hypot(high[own] - rates[own], rates - low)
        lows = np.fmax(lows, np.fmax.reduce(least, axis=(1, 2, 3)))
        highs = np.fmax(highs, np.fmax.reduce(most, axis=(1, 2, 3)))
        ahead.append((least > 0).any(axis=0))
    leads = np.stack(ahead, axis=1)  # [slice, group, other group, prediction]
    opposite = bool((leads & leads.swapaxes(1, 2)).any())
    return GapLimits(np.maximum(lows, 0), np.minimum(highs, 1), opposite)
