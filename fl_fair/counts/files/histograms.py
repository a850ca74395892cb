"""Keeps the scores of files while they are read, and then chooses bins that suit them.

Which bins suit the scores is known only after the last row. So the rows are first counted in
narrow bins, by their distance from the threshold to a number of binary digits. Digits are dropped
whenever there are too many bins, and the result does not depend on the order of the rows.

Plain rows with a threshold are counted here in their only reading. For others, `first_reading.py`
counts the score alone here, and the rows are then read in its bins.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fl_fair.core.arrays import Floats, Table
from fl_fair.counts.bins import Bins
from fl_fair.counts.scores import bin_ends, round_between

# Of groups × clients × bins. Beyond it, pricing a fix would take much longer than the audit.
MAX_SCORE_CELLS = 200_000
FEWEST_BINS, MOST_BINS = 32, 128
_NARROW_BINS, _NARROW_CELLS = 4096, 4_000_000
# Two labels for each group at each client, with room for spellings that are merged later.
_MOST_HISTOGRAMS = 4 * MAX_SCORE_CELLS // FEWEST_BINS


class Histograms:
    """Numbered histograms of scores. A line of the files holds the number of its own.

    Lines that differ only in their period share one, unless `by_period`, which takes more room.
    """

    def __init__(
        self, threshold: float, *, by_period: bool = False, narrow_bins: int | None = None
    ) -> None:
        self._threshold, self.by_period = threshold, by_period
        self._narrow_bins = narrow_bins or _NARROW_BINS
        self._numbers: dict[Hashable, int] = {}
        self._dropped_digits = 0
        # The lowest and the highest score in each narrow bin, in rising order.
        self._lows, self._highs = np.empty(0), np.empty(0)
        self._rows: NDArray[np.int64] | None = np.zeros((0, 0), dtype=np.int64)

    def numbers(self, keys: Sequence[Hashable]) -> NDArray[np.int64]:
        """The number of each key's histogram. A new key gets an empty one."""
        if self._rows is not None:
            found = [self._numbers.setdefault(key, len(self._numbers)) for key in keys]
            if len(self._numbers) <= _MOST_HISTOGRAMS:
                return np.array(found, dtype=np.int64)
        self._rows = None
        return np.zeros(len(keys), dtype=np.int64)

    def add(self, numbers: NDArray[np.int64], scores: Floats, rows: NDArray[Any]) -> None:
        """Count so many `rows` at each score, in the histogram with that number."""
        if self._rows is None or not len(scores):
            return
        old, new = self._keys(self._lows), self._keys(scores)
        keys = np.sort(pd.unique(np.concatenate([old, new])))
        while len(keys) > min(self._narrow_bins, _NARROW_CELLS // len(self._numbers)):
            self._dropped_digits += 1
            old, new, keys = old >> 1, new >> 1, keys >> 1
            keys = keys[np.r_[True, keys[1:] != keys[:-1]]]
        index = pd.Index(keys)
        old, new = index.get_indexer(pd.Index(old)), index.get_indexer(pd.Index(new))
        lows, highs = np.full(len(keys), np.inf), np.full(len(keys), -np.inf)
        np.minimum.at(lows, np.r_[old, new], np.r_[self._lows, scores])
        np.maximum.at(highs, np.r_[old, new], np.r_[self._highs, scores])
        if (
            self._rows.shape != (shape := (len(self._numbers), len(keys)))
            or (old != np.arange(len(old))).any()
        ):
            kept, starts = np.unique(old, return_index=True)
            before, self._rows = self._rows, np.zeros(shape, dtype=np.int64)
            self._rows[: len(before), kept] = np.add.reduceat(before, starts, axis=1)
        np.add.at(self._rows.reshape(-1), numbers * len(keys) + new, rows)
        self._lows, self._highs = lows, highs

    def edges(self, bins: int, *, near: float | None) -> tuple[float, ...]:
        """Those of at most so many bins for all rows together, which crowd `near` any score."""
        if self._rows is None or not len(self._highs):
            return ()
        ends = _ends(self._highs, self._rows.sum(axis=0, keepdims=True), bins, near)
        return tuple(round_between(self._highs[at], self._lows[at + 1]) for at in ends)

    def binned(
        self, numbers: NDArray[Any], groups: NDArray[Any], bins: int, *, turned: bool, private: bool
    ) -> tuple[Bins, Table] | None:
        """At most so many bins that suit some histograms, and their rows by `[histogram, bin]`.

        Args:
            groups: The place of each histogram's group.
            turned: Whether a low score is favourable.
            private: Whether the other histograms must leave no trace. A narrow bin then has the
                limits of its key, and not those of its scores.
        """
        if self._rows is None:
            return None
        rows = self._rows[numbers]
        filled = rows.any(axis=0)
        rows, lows, highs = rows[:, filled], self._lows[filled], self._highs[filled]
        if private and self._dropped_digits:
            lows, highs = self._limits(self._keys(lows))
        by_group = np.zeros((groups.max() + 1, len(highs)), dtype=np.int64)
        np.add.at(by_group, groups, rows)
        crossing = np.flatnonzero(np.diff(highs >= self._threshold))
        ends = np.union1d(_ends(highs, by_group, bins - 1, self._threshold), crossing)
        edges = tuple(
            self._threshold if at in crossing else round_between(highs[at], lows[at + 1])
            for at in ends
        )
        rows = np.add.reduceat(rows, np.r_[0, ends + 1], axis=1)
        threshold = self._threshold if len(crossing) else None
        return Bins(edges, None, turned, threshold), rows[:, ::-1] if turned else rows

    def _keys(self, scores: Floats) -> NDArray[np.int64]:
        """Whole numbers that rise with the score, and are negative just below the threshold."""
        # The bits of a float that is not negative rise with it, when they are read as an integer.
        with np.errstate(over="ignore"):
            distances = np.abs(scores - self._threshold).view(np.int64)
        return np.where(scores >= self._threshold, distances, ~distances) >> self._dropped_digits

    def _limits(self, keys: NDArray[np.int64]) -> tuple[Floats, Floats]:
        """The lowest and the highest score that each key stands for."""
        first = keys << self._dropped_digits
        bits = np.array([first, first + (1 << self._dropped_digits) - 1])
        distances = np.where(keys < 0, ~bits, bits).view(np.float64)
        below = np.minimum(self._threshold - distances, np.nextafter(self._threshold, -np.inf))
        lows, highs = np.where(keys < 0, below, self._threshold + distances)
        return lows, highs


def _ends(highs: Floats, rows: Table, bins: int, near: float | None) -> NDArray[np.intp]:
    """The last narrow bin in each bin but the last. `rows` are by `[group, narrow bin]`."""
    volume = None if near is None else rows[:, highs >= near].sum() / rows.sum()
    return bin_ends(highs, rows, bins=bins, volume=volume)
