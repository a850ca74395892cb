"""Refuses scores that are plainly on another scale than those which a rule was fitted on."""

import numpy as np

from fl_fair.core.arrays import Floats, Table
from fl_fair.core.errors import InputError
from fl_fair.core.score_counts import to_bins
from fl_fair.rules.rule import Rule

# Scores may have shrunk if all are below this share of the rule's largest edge, and they have if
# scores like the fitted ones would be that small with less than this chance.
_SHRUNK, _UNLIKELY = 0.05, 1e-4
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
    elif _is_apart(rule, scores, first, last) or _has_shrunk(rule, sign * scores, first, last):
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


def _has_shrunk(rule: Rule, turned: Floats, first: float, last: float) -> bool:
    """As chances have under a rule for percentages, where they are still within its range."""
    largest = max(abs(first), abs(last))
    if largest <= 1 or np.abs(turned).max() > _SHRUNK * largest:
        return False
    shares = np.full(rule.signals, 1 / rule.signals) if rule.shares is None else rule.shares
    low, high = to_bins(np.array([turned.min(), turned.max()]), rule.edges or ())
    chance = max(sum(shares[low : high + 1]), 0.001)
    return bool(len(np.unique(turned)) * np.log(chance) < np.log(_UNLIKELY))
