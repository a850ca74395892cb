"""Confidence intervals for rates and gaps."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fl_fair.analysis.rates import LEVEL, rate_bracket, rough_rates, uncut_limits
from fl_fair.core.arrays import Floats, Table, ratio
from fl_fair.core.progress import working
from fl_fair.counts.cells import Cells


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


def accuracy_interval(cells: Cells) -> Interval:
    found = rate_bracket(cells.einsum("zsyy->"), cells.sum())
    # Where privacy noise hides all rows, the accuracy could be anything.
    return Interval(float(np.fmax(found.low, 0)), float(np.fmin(found.high, 1)))


def comparisons_in(groups: NDArray[np.bool_], classes: int) -> int:
    """In how many ways one group could lead another, given which are there along the last axis.

    Of two classes, a lead in one is the other group's lead in the other.
    """
    present = np.count_nonzero(groups, axis=-1)
    return max(int((present * (present - 1)).sum()) * (1 if classes == 2 else classes), 1)


def gap_limits(tables: Cells, level: float = LEVEL) -> GapLimits:
    """Limits for the gaps of `[site, slice, group, prediction]` counts.

    Two rates' limits combine as in Newcombe (1998). The largest of many differences is inflated,
    so lower limits share the error `level` among all comparisons; upper limits need not.
    """
    trials = tables.sum(3)[..., None]
    successes = tables[..., 1:] if tables.shape[3] == 2 else tables
    comparisons = comparisons_in(trials.may_have_rows[..., 0], tables.shape[3])

    def by_group(values: Floats) -> Floats:
        return np.moveaxis(values, 2, 0).reshape(tables.shape[2], tables.shape[0], -1)

    with working("bracketing gaps"):
        rates = by_group(rough_rates(successes, trials))
        wide_low, wide_high = map(by_group, uncut_limits(successes, trials, level / comparisons))
        low, high = map(by_group, uncut_limits(successes, trials, LEVEL / 2))
        below, above = rates - wide_low, wide_high - rates
        least = _largest_lead(rates, below, above, sign=-1)
        most = _largest_lead(rates, high - rates, rates - low, sign=1)
        opposite = _opposite(rates, below, above)
    lows, highs = np.fmax.reduce(least, axis=1), np.fmax.reduce(most, axis=1)
    return GapLimits(np.maximum(lows, 0), np.minimum(highs, 1), opposite)


def _largest_lead(rates: Floats, own: Floats, other: Floats, *, sign: int) -> Floats:
    """The largest rate_i − rate_j + sign · hypot(own_i, other_j) of two groups, along axis 0.

    A group leads by no more than one whose rate and limit are both as high. So only a few groups
    are compared with the rest: the one with the highest limit, then those with a higher rate.
    """
    shape = rates.shape[1:]
    rates, own, other = (array.reshape(len(array), -1) for array in (rates, own, other))
    largest = np.full(rates.shape[1], np.nan)
    places: Table = np.arange(len(largest))
    open_groups = ~np.isnan(rates)
    while len(places):
        limits = np.where(open_groups, rates + sign * own, -np.inf)
        chosen = limits.argmax(axis=0), np.arange(len(places))
        lead = rates[chosen] - rates
        lead[chosen] = np.nan
        ahead = lead + sign * np.hypot(own[chosen], other)
        # The chosen group cannot stand in for those that it is itself compared with.
        behind = sign * np.hypot(own, other[chosen]) - lead
        largest[places] = np.fmax(largest[places], np.fmax.reduce(np.fmax(ahead, behind)))
        open_groups &= lead < 0
        going = open_groups.any(axis=0)
        places, open_groups = places[going], open_groups[:, going]
        rates, own, other = rates[:, going], own[:, going], other[:, going]
    return largest.reshape(shape)


def _opposite(rates: Floats, below: Floats, above: Floats) -> bool:
    """Whether one group surely leads another at a site, and trails it at another site.

    The arrays are `[group, site, outcome]`. However the groups are ranked, one of those two leads
    is over a group of higher rank, so only groups that may have such a lead are looked at.
    """
    typical = ratio(np.nansum(rates, axis=1), np.count_nonzero(~np.isnan(rates), axis=1))
    order = np.argsort(-typical, axis=0)
    # hypot(a, b) is at least (a + b) / √2.
    floors, ceilings = (
        np.take_along_axis(values, order[:, None], axis=0)
        for values in (rates - 0.707 * below, rates + 0.707 * above)
    )
    upsets = np.zeros(order.shape, dtype=bool)
    beats_higher = (floors[1:] > np.fmin.accumulate(ceilings)[:-1]).any(axis=1)
    np.put_along_axis(upsets, order[1:], beats_higher, axis=0)
    for group in np.flatnonzero(upsets.any(axis=1)):
        rate, down, up = (array[..., upsets[group]] for array in (rates, below, above))
        lead = rate[group] - rate
        ahead = (lead > np.hypot(down[group], up)).any(axis=1)
        behind = (-lead > np.hypot(down, up[group])).any(axis=1)
        if (ahead & behind).any():
            return True
    return False
