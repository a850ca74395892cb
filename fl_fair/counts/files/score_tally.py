"""Counts rows by their score while the files are read, so that a fix can be priced from scores.

Which bins suit the scores is known only after the last row. So the rows are first counted in
narrow bins, by their distance from the threshold to a number of binary digits. Digits are dropped
whenever there are too many bins, and the result does not depend on the order of the rows.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fl_fair.core.arrays import Floats
from fl_fair.counts.files.cells import AMOUNTS, places_of
from fl_fair.counts.scores import ScoreCounts, bin_ends, round_between
from fl_fair.counts.table import Counts

# Of groups × clients × bins. Beyond it, pricing a fix would take much longer than the audit.
MAX_SCORE_CELLS = 200_000
_FEWEST_BINS, _MOST_BINS = 32, 128
_NARROW_BINS, _NARROW_CELLS = 4096, 4_000_000
# Two labels for each group at each client, with room for spellings that are merged later.
_MAX_NAMED_CELLS = 4 * MAX_SCORE_CELLS // _FEWEST_BINS


class ScoreTally:
    """Rows by their client, groups and label, and by narrow bins of their score.

    With `by_period`, which takes more room, periods are kept apart too.
    """

    def __init__(self, threshold: float, *, by_period: bool = False) -> None:
        self._threshold = threshold
        self._summed = {*AMOUNTS, "prediction"} | (set() if by_period else {"period"})
        self._roles: list[str] = []
        # The names of each line of `_rows`, and the line that further rows with these names go to.
        self._cells: list[tuple[Any, ...]] = []
        self._lines: dict[tuple[Any, ...], int] = {}
        self._dropped_digits = 0
        # The lowest and the highest score in each narrow bin, in rising order.
        self._lows, self._highs = np.empty(0), np.empty(0)
        self._rows: NDArray[np.int64] | None = np.zeros((0, 0), dtype=np.int64)

    def add(self, rows: pd.DataFrame, scores: Floats) -> None:
        """Count rows, each of which is given as a cell of its own."""
        if self._rows is None or rows.empty:
            return
        self._roles = [role for role in rows.columns if role not in self._summed]
        own = rows.groupby(self._roles, observed=True, sort=False).ngroup().to_numpy()
        examples = np.empty(own.max() + 1, dtype=np.int64)
        examples[own] = np.arange(len(own))
        names = list(rows[self._roles].iloc[examples].itertuples(index=False, name=None))
        for name in names:
            if name not in self._lines:
                self._lines[name] = len(self._cells)
                self._cells.append(name)
        cells = np.array([self._lines[name] for name in names])[own]
        if len(self._cells) > _MAX_NAMED_CELLS:
            self._rows = None
            return

        old, new = self._keys(self._lows), self._keys(scores)
        keys = np.sort(pd.unique(np.concatenate([old, new])))
        while len(keys) > min(_NARROW_BINS, _NARROW_CELLS // len(self._cells)):
            self._dropped_digits += 1
            old, new, keys = old >> 1, new >> 1, keys >> 1
            keys = keys[np.r_[True, keys[1:] != keys[:-1]]]
        old, new = (pd.Index(keys).get_indexer(pd.Index(part)) for part in (old, new))
        lows, highs = np.full(len(keys), np.inf), np.full(len(keys), -np.inf)
        np.minimum.at(lows, np.r_[old, new], np.r_[self._lows, scores])
        np.maximum.at(highs, np.r_[old, new], np.r_[self._highs, scores])
        if (
            self._rows.shape != (shape := (len(self._cells), len(keys)))
            or (old != np.arange(len(old))).any()
        ):
            kept, starts = np.unique(old, return_index=True)
            before, self._rows = self._rows, np.zeros(shape, dtype=np.int64)
            self._rows[: len(before), kept] = np.add.reduceat(before, starts, axis=1)
        np.add.at(self._rows.reshape(-1), cells * len(keys) + new, rows["rows"].to_numpy())
        self._lows, self._highs = lows, highs

    @property
    def cells(self) -> pd.DataFrame:
        """The names of the cells, which may repeat."""
        return pd.DataFrame(self._cells, columns=self._roles, dtype=object)

    def rename(self, role: str, names: Mapping[Any, str]) -> None:
        """Give the rows so far new names in one column. Those that are not listed stay."""
        if role in self._roles and names:
            at = self._roles.index(role)
            self._cells = [(*c[:at], names.get(c[at], c[at]), *c[at + 1 :]) for c in self._cells]
            self._lines = {}

    def keep(self, cells: pd.DataFrame) -> None:
        """Keep only some lines of `self.cells`, whose names may have changed.

        The other rows leave no trace: each bin gets the limits of its key, not those of its scores.
        """
        self._cells, self._lines = list(cells.itertuples(index=False, name=None)), {}
        if self._rows is not None:
            rows = self._rows[cells.index]
            filled = rows.any(axis=0)
            self._rows = rows[:, filled]
            self._lows = self._highs = self._lows[filled]
            if self._dropped_digits:
                self._lows, self._highs = self._limits(self._keys(self._lows))

    def binned(
        self, counts: Counts, *, high_is_positive: bool, only: str | None = None
    ) -> ScoreCounts | None:
        """The rows along the axes of `counts`, or `None` if that table would be too large.

        A higher bin always speaks for the positive class. Where a high score speaks for the other
        one, the edges are those of the score with its sign turned. If `counts` are by one of the
        sensitive columns alone, `only` is its column of the cells.
        """
        bins = min(_MOST_BINS, MAX_SCORE_CELLS // (len(counts.groups) * len(counts.clients)))
        if self._rows is None or bins < _FEWEST_BINS:
            return None
        cells = self.cells
        if only is not None:
            cells["group_0"] = cells[only]
        places = places_of(cells, counts)
        known = places[0] >= 0  # The others turned out to have no group.

        # A score on an edge is below it, and a score on the threshold is high.
        rows, lows, highs = self._rows[known], self._lows, self._highs
        cut = float(np.nextafter(self._threshold, -np.inf))
        if not high_is_positive:
            rows, lows, highs, cut = rows[:, ::-1], -highs[::-1], -lows[::-1], -self._threshold
        by_group = np.zeros((len(counts.groups), len(highs)), dtype=np.int64)
        np.add.at(by_group, places[0][known], rows)
        volume = by_group[:, highs > cut].sum() / by_group.sum()
        ends = bin_ends(highs, by_group, bins=bins - 1, volume=volume)
        ends = np.union1d(ends, np.flatnonzero(np.diff(highs > cut)))
        edges = [
            cut if highs[at] <= cut < lows[at + 1] else round_between(highs[at], lows[at + 1])
            for at in ends
        ]

        labels = len(counts.classes) + (not counts.has_labels)
        shape = len(counts.groups), len(counts.clients), labels, len(edges) + 1
        array = np.zeros(shape, dtype=np.int64)
        own = tuple(axis[known] for axis in places)
        np.add.at(array, own, np.add.reduceat(rows, np.r_[0, ends + 1], 1))
        return ScoreCounts(
            groups=counts.groups,
            clients=counts.clients,
            classes=counts.classes,
            pos_label=counts.pos_label,
            edges=tuple(edges),
            array=array,
            threshold=cut if cut in edges else None,
        )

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
