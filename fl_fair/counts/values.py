"""A table by the bins of a score or an amount, with the values that its bins stand for."""

from dataclasses import dataclass

import numpy as np

from fl_fair.core.arrays import Floats, ratio
from fl_fair.core.names import Name
from fl_fair.counts.bins import Bins
from fl_fair.counts.table import Counts


@dataclass(frozen=True, kw_only=True)
class Scores:
    """The `counts` of a score that has no threshold, whose `bins` rise with it.

    Attributes:
        sums: The sum of the scores by `[group, client, bin]`, with any weights. It is `None` for
            declared bins, which are all that a site sends.
        high_is_favourable: `None` if nobody has said.
        outcome: The true class that a high score predicts, or `None` if the labels do not say.
    """

    counts: Counts
    bins: Bins
    sums: Floats | None = None
    high_is_favourable: bool | None = None
    outcome: Name | None = None

    def values(self, client: Name | None = None) -> Floats:
        """By `[group, bin]`, the mean score there, or failing that the middle of the bin."""
        cells = self.counts.totals.count.sum(axis=2)
        if self.sums is None:
            ends = np.r_[self.bins.starts, (self.bins.limits or ())[-1:]]
            return np.tile(ends[:-1] / 2 + ends[1:] / 2, (len(cells), 1))
        at = slice(None) if client is None else [self.counts.clients.index(client)]
        return ratio(self.sums[:, at].sum(axis=1), cells[:, at].sum(axis=1), undefined=0)
