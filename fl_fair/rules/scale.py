"""Refuses scores that are plainly on another scale than those which a rule was fitted on."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from fl_fair.core.arrays import Floats, Table, ratio
from fl_fair.core.errors import InputError
from fl_fair.core.names import Name, brief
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
# One client among many gets less room, which tells chances at a share of 0.9.
_DISTINCT_AT_CLIENT = 100
# The share of a declared range by which a score may leave it, and the range of rounded chances.
_ROUNDING, _CHANCES = 1e-9, (-1e-6, 1 + 1e-6)


class Scales:
    """The scale of all scores so far, and of each client's, which may be a small part of them."""

    def __init__(self, rule: Rule, bins: Bins) -> None:
        self._all, self._clients = _Scale(rule, bins, _ENOUGH_DISTINCT), rule.clients
        self._own: dict[int, _Scale] = defaultdict(lambda: _Scale(rule, bins, _DISTINCT_AT_CLIENT))

    @classmethod
    def of(cls, rule: Rule) -> "Scales | None":
        """`None` if the rule has no edges on one score."""
        return cls(rule, rule.bins) if rule.ordered and rule.bins and rule.bins.edges else None

    def add(self, scores: Table, clients: NDArray[np.intp]) -> None:
        """`clients` are places in the rule, or -1 for one that it does not know."""
        self._all.add(scores)
        order = np.argsort(clients, kind="stable")
        places, starts = np.unique(clients[order], return_index=True)
        for place, own in zip(places.tolist(), np.split(scores[order], starts)[1:], strict=True):
            self._own[place].add(own)

    def check(self, insist: str) -> None:
        """`insist` is the option with which the caller would decide the scores all the same."""
        self._all.check("these", insist)
        for place, own in self._own.items():
            if place >= 0 and own.rows >= _MANY and len(self._own) > 1:
                own.check(f"those of {brief(self._clients[place])!r}", insist)


class _Scale:
    """What some scores show of their scale, in a fixed amount of memory."""

    def __init__(self, rule: Rule, bins: Bins, most_distinct: int) -> None:
        self._bins, self._like_chances = bins, rule.like_chances
        first, last = bins.edges[0], bins.edges[-1]
        reach = (last - first) / 2 or abs(last)
        self._for_chances = first >= 0 and last <= 1
        self._usual = _CHANCES if self._for_chances else (first - reach, last + reach)
        # Of the scores below the usual range, within it, and above it.
        self._rows = np.zeros(3, dtype=np.int64)
        self._least, self._most = np.full(3, np.inf), np.full(3, -np.inf)
        self._distinct, self._most_distinct = np.empty(0), most_distinct

    @property
    def rows(self) -> int:
        return int(self._rows.sum())

    def add(self, scores: Table) -> None:
        zones = (scores >= self._usual[0]).astype(np.intp) + (scores > self._usual[1])
        self._rows += np.bincount(zones, minlength=3)
        np.minimum.at(self._least, zones, scores)
        np.maximum.at(self._most, zones, scores)
        if len(self._distinct) < self._most_distinct:
            self._distinct = np.union1d(self._distinct, scores)[: self._most_distinct].copy()

    def check(self, whose: str, insist: str) -> None:
        if not self.rows:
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
            f"{fitted}, but {whose} run from {least:g} to {most:g}, so they seem to be on another "
            f"scale. Convert them or, if they are right, give {insist}."
        )

    def _is_apart(self, beyond_edges: bool) -> bool:
        """Whether the scores lie well beyond those that were seen, in a range not declared."""
        rows = self.rows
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
    rows = counts.mass.sum(axis=(0, 1, 2))
    overall = ratio(rows @ _chance_bins(counts.bins), rows.sum(), undefined=0.0)
    highest = max([float(overall), *_chance_shares(counts, counts.bins).values()])
    return max(round(highest, 3), _LEAST_SHARE)


def check_one_scale(counts: Counts, insist: str) -> None:
    """Refuse to fit on chances at one client beside, say, percentages at another."""
    if counts.bins is None or not counts.ordered:
        return
    if not (shares := _chance_shares(counts, counts.bins)):
        return
    least, most = min(shares, key=shares.__getitem__), max(shares, key=shares.__getitem__)
    if shares[most] > 1 - _LEAST_SHARE and shares[least] < 0.5:
        raise InputError(
            f"The scores of {brief(most)!r} lie from 0 to 1, and most of those of {brief(least)!r} "
            f"do not, so they seem to be on two scales. Convert them or, if they are right, give "
            f"{insist}."
        )


def _chance_shares(counts: Counts, bins: Bins) -> dict[Name, float]:
    """For each client of some size, the share of its scores that may lie from 0 to 1."""
    rows = counts.mass.sum(axis=(0, 2))
    sizes, inside = rows.sum(axis=1), rows @ _chance_bins(bins)
    return {
        counts.clients[at]: float(inside[at] / sizes[at])
        for at in np.flatnonzero(sizes >= _ENOUGH_ROWS)
    }


def _chance_bins(bins: Bins) -> Floats:
    """1 for each bin that has room for a score from 0 to 1."""
    low, high = sorted(bins.codes(np.array([0.0, 1.0])))
    places = np.arange(len(bins))
    return ((low <= places) & (places <= high)).astype(np.float64)
