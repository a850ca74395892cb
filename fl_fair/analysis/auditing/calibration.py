"""Calibration by group: whether the same score stands for the same outcomes in every group."""

from dataclasses import dataclass

import numpy as np

from fl_fair.analysis.auditing.error_rates import Rate, as_rates
from fl_fair.analysis.noise.contrasts import contrast, stratum_weights
from fl_fair.analysis.rates import LEVEL, rates_of
from fl_fair.core.arrays import Table, plain_values
from fl_fair.core.names import Name
from fl_fair.counts.cells import Cells
from fl_fair.counts.table import Counts

_BANDS = 10
_BLUR_MARGIN = 2
# With a larger share of the rows in one bin, the other bins do not show what that one hides.
_CROWDED = 0.75


@dataclass(frozen=True)
class GroupCalibration:
    """One group against all the others, at the same scores.

    Attributes:
        rate, others_rate: The rates of the outcome, each averaged over the bins in the same way.
            They are `None` if no bin holds both this group and another.
        low, high: The interval of `rate` less `others_rate`. It holds for all groups at once,
            and allows for the width of the bins. It is `None` if one bin holds most of the rows.
        beyond_noise: Whether that interval leaves out zero.
        bands: The group's own rate of the outcome in each band of scores.
    """

    group: Name
    rate: float | None
    others_rate: float | None
    low: float | None
    high: float | None
    beyond_noise: bool
    bands: tuple[Rate, ...]


@dataclass(frozen=True)
class Calibration:
    """How often the `outcome`, which a high score predicts, comes true at each score.

    The `edges` cut the scores into at most ten bands of about equal rows. A score on an edge is in
    the band above it.
    """

    outcome: Name
    edges: tuple[float, ...]
    groups: tuple[GroupCalibration, ...]


def calibrate(scores: Counts) -> Calibration:
    """Over all clients, from a table by score bin."""
    assert scores.bins is not None
    cells, edges, outcome = scores.totals.sum(1), np.array(scores.bins.edges), scores.positive
    if scores.bins.low_is_favourable:
        cells, outcome = cells[..., ::-1], 1 - outcome
    own = Cells.stack([cells[:, outcome], cells.sum(1)])  # by [successes or trials, group, bin]

    averaged = _against_others(own)
    # Two groups' comparisons mirror each other, unless noise hides a third among "the others".
    mirrored = np.count_nonzero(own[1].sum(1).may_have_rows) <= 2
    compared = 1 if mirrored else max(int(averaged[1][0].has_rows.sum()), 1)
    gaps = contrast(*averaged, (1, -1), LEVEL / 2 / compared)
    # Groups' scores differ within a bin too, and their outcomes with them. How much that can add
    # shows in what bins of twice the width add.
    coarse = rates_of(*_against_others(_in_bands(own, np.arange(0, own.shape[2], 2))))
    blur = _BLUR_MARGIN * (coarse[0] - coarse[1] - gaps.value)
    low, high = gaps.low - blur.clip(min=0), gaps.high - blur.clip(max=0)
    rows = own[1].sum(0).sizes
    if rows.max() > _CROWDED * rows.sum():
        low = high = np.full(len(low), np.nan)

    starts = _band_starts(rows)
    banded = _in_bands(own, starts)
    bands = as_rates(banded[0], banded[1])
    groups = map(
        GroupCalibration,
        scores.groups,
        *map(plain_values, (*rates_of(*averaged), low, high)),
        ((low > 0) | (high < 0)).tolist(),
        (tuple(bands[at : at + len(starts)]) for at in range(0, len(bands), len(starts))),
    )
    return Calibration(scores.classes[outcome], tuple(edges[starts[1:] - 1].tolist()), (*groups,))


def _against_others(own: Cells) -> tuple[Cells, Cells]:
    """Successes and trials by `[the group or the others, group]`, averaged over the bins."""
    pairs = Cells.stack([own, own.sum(1)[:, None] - own], axis=1)
    averaged = pairs.scaled(stratum_weights(pairs[1])).sum(-1)
    return averaged[0], averaged[1]


def _in_bands(own: Cells, starts: Table) -> Cells:
    return own.map(lambda table: np.add.reduceat(table, starts, axis=2))


def _band_starts(rows: Table) -> Table:
    """The first bin of each band. Few scores, such as deciles, each keep a band of their own."""
    (filled,) = np.nonzero(rows)
    if len(filled) > _BANDS:
        middles = (rows.cumsum() - rows / 2)[filled] / rows.sum()
        filled = filled[np.unique(np.floor(middles * _BANDS), return_index=True)[1]]
    return np.r_[0, filled[1:]]
