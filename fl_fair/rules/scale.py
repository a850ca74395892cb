"""Refuses scores that are plainly on another scale than those which a rule was fitted on."""

import numpy as np

from fl_fair.core.arrays import Floats, Table, ratio
from fl_fair.core.errors import InputError
from fl_fair.counts.bins import Bins
from fl_fair.counts.table import Counts
from fl_fair.rules.rule import Rule

# A batch holds chances if fitted scores would all lie from 0 to 1 with less than this probability.
_UNLIKELY = 1e-4
# The least share of fitted scores that is taken to lie there, and the rows that can show a share.
_LEAST_SHARE, _ENOUGH_ROWS = 0.001, 30
# The share of a batch that may lie outside 0 to 1, if the rule's edges lie inside.
_STRAYS = 0.1
# So many different scores do not all lie beyond a rule's edges by chance.
_MANY = 20
# The share of a declared range by which a score may leave it, and the range of rounded chances.
_ROUNDING, _CHANCES = 1e-9, (-1e-6, 1 + 1e-6)


def check_scale(rule: Rule, scores: Table, insist: str) -> None:
    """`insist` is the option with which the caller would decide the scores all the same."""
    if (bins := rule.bins) is None or not rule.ordered or not bins.edges or not len(scores):
        return
    first, last = bins.edges[0], bins.edges[-1]
    least, most = scores.min(), scores.max()
    if bins.limits and not _within(least, most, *bins.limits):
        fitted = "The rule is for scores from {:g} to {:g}".format(*bins.limits)
    elif _is_apart(bins, scores) or _are_chances(bins, scores, rule.like_chances):
        fitted = f"The rule was fitted on scores from about {first:.3g} to {last:.3g}"
    else:
        return
    raise InputError(
        f"{fitted}, but these run from {least:g} to {most:g}, so they seem to be on another scale. "
        f"Convert them or, if they are right, give {insist}."
    )


def score_range(rule: Rule) -> tuple[float, float] | None:
    """The scores that can be decided one by one, where no batch shows their scale."""
    if (bins := rule.bins) is None or not bins.edges:
        return None
    if bins.limits:
        low, high = bins.limits
        return low - _ROUNDING * (high - low), high + _ROUNDING * (high - low)
    return _CHANCES if bins.edges[0] >= 0 and bins.edges[-1] <= 1 else None


def _within(least: float, most: float, low: float, high: float) -> bool:
    rounding = _ROUNDING * (high - low)
    return low - rounding <= least and most <= high + rounding


def _is_apart(bins: Bins, scores: Floats) -> bool:
    """Whether the scores lie well beyond those that were seen, in a range that is not declared."""
    if bins.limits:
        return False
    first, last = bins.edges[0], bins.edges[-1]
    if first >= 0 and last <= 1:
        return bool(np.mean((scores < _CHANCES[0]) | (scores > _CHANCES[1])) > _STRAYS)
    reach = (last - first) / 2 or abs(last)
    beyond = (scores < first).all() or (scores > last).all()
    far = not first - reach <= np.median(scores) <= last + reach
    return bool(far or (beyond and len(np.unique(scores)) >= _MANY))


def _are_chances(bins: Bins, scores: Floats, share: float | None) -> bool:
    """Chances stay within the range of a rule for percentages or for log-odds."""
    if (bins.edges[0] >= 0 and bins.edges[-1] <= 1) or not _within(
        scores.min(), scores.max(), 0, 1
    ):
        return False
    # A rule that does not say has about as many rows in each bin.
    share = share or float(np.mean(_chance_bins(bins)))
    return bool(len(np.unique(scores)) * np.log(share) < np.log(_UNLIKELY))


def share_like_chances(counts: Counts) -> float | None:
    """The highest share of scores from 0 to 1, over all rows and at any client of some size."""
    if counts.bins is None or not counts.ordered:
        return None
    rows = counts.mass.sum(axis=(0, 2))
    rows = np.vstack([rows.sum(axis=0), rows[rows.sum(axis=1) >= _ENOUGH_ROWS]])
    shares = ratio(rows @ _chance_bins(counts.bins), rows.sum(axis=1), undefined=0.0)
    return max(round(float(shares.max()), 3), _LEAST_SHARE)


def _chance_bins(bins: Bins) -> Floats:
    """1 for each bin that has room for a score from 0 to 1."""
    low, high = sorted(bins.codes(np.array([0.0, 1.0])))
    places = np.arange(len(bins))
    return ((low <= places) & (places <= high)).astype(np.float64)
