"""Refuses scores that are plainly on another scale than those which a rule was fitted on."""

import numpy as np

from fl_fair.core.arrays import Floats, Table, ratio
from fl_fair.core.errors import InputError
from fl_fair.counts.bins import Scale
from fl_fair.counts.scores import ScoreCounts, to_bins
from fl_fair.rules.rule import Rule

# A batch holds chances if fitted scores would all lie from 0 to 1 with less than this probability.
_UNLIKELY = 1e-4
# The least share of fitted scores that is taken to lie there, and the rows that can show a share.
_LEAST_SHARE, _ENOUGH_ROWS = 0.001, 30
# The share of a batch that may lie outside 0 to 1, if the rule's edges lie inside.
_STRAYS = 0.1
# So many different scores do not all lie beyond a rule's edges by chance.
_MANY = 20


def check_scale(rule: Rule, scores: Table, insist: str) -> None:
    """`insist` is the option with which the caller would decide the scores all the same."""
    if not rule.ordered or not rule.edges or not len(scores):
        return
    sign = -1 if rule.scale.low_is_favourable else 1
    first, last = sorted((sign * rule.edges[0], sign * rule.edges[-1]))
    least, most = scores.min(), scores.max()
    if rule.scale.limits and not _within(least, most, *rule.scale.limits):
        fitted = "The rule is for scores from {:g} to {:g}".format(*rule.scale.limits)
    elif _is_apart(rule, scores, first, last) or _are_chances(rule, scores, first, last):
        fitted = f"The rule was fitted on scores from about {first:.3g} to {last:.3g}"
    else:
        return
    raise InputError(
        f"{fitted}, but these run from {least:g} to {most:g}, so they seem to be on another scale. "
        f"Convert them or, if they are right, give {insist}."
    )


def _within(least: float, most: float, low: float, high: float) -> bool:
    rounding = 1e-9 * (high - low)
    return low - rounding <= least and most <= high + rounding


def _is_apart(rule: Rule, scores: Floats, first: float, last: float) -> bool:
    """Whether the scores lie well beyond those that were seen, in a range that is not declared."""
    if rule.scale.limits:
        return False
    if first >= 0 and last <= 1:
        return bool(np.mean((scores < -1e-6) | (scores > 1 + 1e-6)) > _STRAYS)
    reach = (last - first) / 2 or abs(last)
    beyond = (scores < first).all() or (scores > last).all()
    far = not first - reach <= np.median(scores) <= last + reach
    return bool(far or (beyond and len(np.unique(scores)) >= _MANY))


def _are_chances(rule: Rule, scores: Floats, first: float, last: float) -> bool:
    """Chances stay within the range of a rule for percentages or for log-odds."""
    if (first >= 0 and last <= 1) or not _within(scores.min(), scores.max(), 0, 1):
        return False
    # A rule that does not say has about as many rows in each bin.
    share = rule.like_chances or np.mean(_chance_bins(rule.edges or (), rule.scale))
    return bool(len(np.unique(scores)) * np.log(share) < np.log(_UNLIKELY))


def share_like_chances(counts: ScoreCounts, scale: Scale) -> float | None:
    """The highest share of scores from 0 to 1, over all rows and at any client of some size."""
    if not counts.ordered:
        return None
    rows = counts.mass.sum(axis=(0, 2))
    rows = np.vstack([rows.sum(axis=0), rows[rows.sum(axis=1) >= _ENOUGH_ROWS]])
    shares = ratio(rows @ _chance_bins(counts.edges or (), scale), rows.sum(axis=1), undefined=0.0)
    return max(round(float(shares.max()), 3), _LEAST_SHARE)


def _chance_bins(edges: tuple[float, ...], scale: Scale) -> Floats:
    """1 for each bin that has room for a score from 0 to 1."""
    low, high = to_bins(np.array([-1.0, 0.0] if scale.low_is_favourable else [0.0, 1.0]), edges)
    places = np.arange(len(edges) + 1)
    return ((low <= places) & (places <= high)).astype(np.float64)
