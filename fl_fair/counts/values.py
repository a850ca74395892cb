"""A table by the bins of a score or an amount, with the values that its bins stand for."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fl_fair.core.arrays import Floats, Table, ratio
from fl_fair.core.names import Name
from fl_fair.counts.bins import Bins
from fl_fair.counts.cells import Cells
from fl_fair.counts.table import Counts

_ROUNDING = 1e-12


class Values(NamedTuple):
    """Cells with the mean score in each, or else its bin's middle, and the variance `within` it."""

    cells: Cells
    means: Floats
    within: Floats


@dataclass(frozen=True, kw_only=True)
class Scores:
    """The `counts` of a score that has no threshold, whose `bins` rise with it.

    Attributes:
        sums, squares: Those of the scores, with any weights, by `[group, client, bin, stratum]`.
            They are `None` for declared bins, which are all that a site sends.
        high_is_favourable: `None` if nobody has said.
        outcome: The true class that a high score predicts, or `None` if the labels do not say.
    """

    counts: Counts
    bins: Bins
    sums: Floats | None = None
    squares: Floats | None = None
    high_is_favourable: bool | None = None
    outcome: Name | None = None

    @property
    def ends(self) -> Floats:
        """Where declared bins begin and end.

        The outer limits only bound what could occur, and few salaries between 120,000 and 500,000
        are near the middle. So a wide outer bin ends where it has the mean of an exponential tail
        that is fitted to it and its neighbour. It stays at least as wide as that neighbour.
        """
        ends = np.r_[self.bins.starts, (self.bins.limits or ())[-1:]]
        rows, widths = self.counts.totals.einsum("zsyb->b").sizes.clip(1), np.diff(ends)
        if len(rows) > 2:
            for outer, inner, side in ((0, 1, -1), (-1, -2, 1)):
                tail = widths[inner] * max(2 / np.log1p(rows[inner] / rows[outer]), 1)
                ends[outer] = ends[inner] + side * min(tail, widths[outer])
        return ends

    def summed(self, change: Callable[[Table], Table]) -> Values:
        """After a `change` that adds up `[group, client, bin, stratum]` cells, bin last."""
        cells = self.counts.by_stratum.sum(2).map(change)
        if self.sums is None or self.squares is None:
            ends = self.ends
            middles = np.broadcast_to(ends[:-1] / 2 + ends[1:] / 2, cells.shape)
            return Values(cells, middles, np.zeros(cells.shape))
        means, squares = (
            ratio(change(each), cells.count, undefined=0) for each in (self.sums, self.squares)
        )
        within = squares - means**2
        return Values(cells, means, np.where(within > _ROUNDING * squares, within, 0))
