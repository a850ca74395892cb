"""All that is known about one table's sampling noise, under one notion."""

from dataclasses import dataclass

import numpy as np

from fl_fair.analysis.decomposition import Decomposition, compared_slices
from fl_fair.analysis.noise.intervals import GapLimits, Interval, accuracy_interval, gap_limits
from fl_fair.analysis.noise.resampling import disparity_intervals
from fl_fair.analysis.noise.significance import Significance, significance_of_totals, stream
from fl_fair.core.arrays import total
from fl_fair.core.counts import Counts


@dataclass(frozen=True)
class Noise:
    pooled: Significance
    local: Significance
    client_gaps: GapLimits
    intervals: dict[str, Interval]

    def test_of(self, side: str) -> Significance:
        return self.pooled if side == "global" else self.local


def assess_noise(counts: Counts, parts: Decomposition, seed: int) -> Noise:
    """Test and bracket the figures of unweighted counts. An undefined figure gets no interval."""
    tables = compared_slices(counts, parts.notion)
    tests = significance_of_totals(tables, seed)
    intervals = {"accuracy": accuracy_interval(counts.array)} if counts.has_labels else {}
    intervals |= disparity_intervals(tables, parts, tests, stream(seed, "resampling"))
    if np.count_nonzero(np.einsum("lzsp->s", tables)) == 1:
        # At one client the totals and the unique part are one figure, and the rest is zero.
        intervals |= dict.fromkeys(("local_disparity", "unique"), intervals["global_disparity"])
        intervals |= dict.fromkeys(("redundant", "masked"), Interval.of_disparity(0, 0))
    client_gaps = gap_limits(np.moveaxis(tables, 2, 0))
    gaps = {"global_gap": gap_limits(total(tables, 2)[None]), "worst_client_gap": client_gaps}
    for key, limits in gaps.items():
        if not np.isnan(limits.low).all():
            intervals[key] = Interval.of_disparity(np.nanmax(limits.low), np.nanmax(limits.high))
    return Noise(*tests, client_gaps, intervals)
