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
# More different scores than this are not needed to tell chances, even at a share of 0.999.
_ENOUGH_DISTINCT = 10_000
# The share of a declared range by which a score may leave it, and the range of rounded chances.
_ROUNDING, _CHANCES = 1e-9, (-1e-6, 1 + 1e-6)


class Scale:
    """What the scores so far show of their scale, in a fixed amount of memory."""

    def __init__(self, rule: Rule, bins: Bins) -> None:
        self._bins, self._like_chances = bins, rule.like_chances
        first, last = bins.edges[0], bins.edges[-1]
        reach = (last - first) / 2 or abs(last)
        self._for_chances = first >= 0 and last <= 1
        self._usual = _CHANCES if self._for_chances else (first - reach, last + reach)
        # Of the scores below the usual range, within it, and above it.
        self._rows = np.zeros(3, dtype=np.int64)
        self._least, self._most = np.full(3, np.inf), np.full(3, -np.inf)
        self._distinct = np.empty(0)

    @classmethod
    def of(cls, rule: Rule) -> "Scale | None":
        """`None` if the rule has no edges on one score."""
        return cls(rule, rule.bins) if rule.ordered and rule.bins and rule.bins.edges else None

    def add(self, scores: Table) -> None:
        zones = (scores >= self._usual[0]).astype(np.intp) + (scores > self._usual[1])
        self._rows += np.bincount(zones, minlength=3)
        np.minimum.at(self._least, zones, scores)
        np.maximum.at(self._most, zones, scores)
        if len(self._distinct) < _ENOUGH_DISTINCT:
            self._distinct = np.union1d(self._distinct, scores)[:_ENOUGH_DISTINCT]

    def check(self, insist: str) -> None:
        """`insist` is the option with which the caller would decide the scores all the same."""
        if not self._rows.any():
            return
        bins, least, most = self._bins, self._least.min(), self._most.max()
        first, last = bins.edges[0], bins.edges[-1]
        if bins.limits and not _within(least, most, *bins.limits):
            fitted = "The rule is for scores from {:g} to {:g}".format(*bins.limits)
        elif self._is_apart(most < first or least > last) or self._are_chances(least, most):
            fitted = f"The rule was fitted on scores from about {first:.3g} to {last:.3g}"
        else:
            return
        raise InputError(
            f"{fitted}, but these run from {least:g} to {most:g}, so they seem to be on another "
            f"scale. Convert them or, if they are right, give {insist}."
        )

    def _is_apart(self, beyond_edges: bool) -> bool:
        """Whether the scores lie well beyond those that were seen, in a range not declared."""
        rows = self._rows.sum()
        if self._bins.limits:
            return False
        if self._for_chances:
            return bool((rows - self._rows[1]) / rows > _STRAYS)
        # This is the median if the two middle scores are in two zones, and otherwise in its zone.
        lower, upper = self._rows.cumsum().searchsorted([(rows - 1) // 2, rows // 2], "right")
        middle = (self._most[lower] + self._least[upper]) / 2
        far = not self._usual[0] <= middle <= self._usual[1]
        return far or (beyond_edges and len(self._distinct) >= _MANY)

    def _are_chances(self, least: float, most: float) -> bool:
        """Chances stay within the range of a rule for percentages or for log-odds."""
        if self._for_chances or not _within(least, most, 0, 1):
            return False
        # A rule that does not say has about as many rows in each bin.
        share = self._like_chances or float(np.mean(_chance_bins(self._bins)))
        return bool(len(self._distinct) * np.log(share) < np.log(_UNLIKELY))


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
