"""Rates of cells that may hold privacy noise.

Noisy cells are *packed* here as complex numbers: the count, plus i times the variance of its
noise. Both parts add up when cells do, so code that slices and sums a table carries the noise
along, and code that divides packed cells as if they were exact fails. Exact cells stay as they are.
"""

import numpy as np
from numpy.typing import NDArray

from fl_fair.core.arrays import Floats, Table, ratio
from fl_fair.counts.scores import ScoreCounts
from fl_fair.counts.table import Counts

# Noise alone puts under one empty cell in a hundred this many standard deviations above zero.
_CLEAR = 3


def cells_of(counts: Counts | ScoreCounts) -> Table:
    """The table's array, packed if it holds noise."""
    if counts.noise is None:
        return counts.array
    return np.asarray(counts.array) + 1j * counts.noise.variance


def has_rows(cells: Table) -> NDArray[np.bool_]:
    """Where there are rows beyond doubt. `cells != 0` is where there may be some."""
    if not np.iscomplexobj(cells):
        return cells > 0
    return cells.real > _CLEAR * np.sqrt(np.maximum(cells.imag, 0))


def rows_of(cells: Table) -> Table:
    """The numbers of rows, as far as noise shows them."""
    return np.rint(cells.real.clip(0)).astype(np.int64) if np.iscomplexobj(cells) else cells


def rates_of(successes: Table, trials: Table) -> Floats:
    """Rates, which are NaN where there are no rows, or where noise hides whether there are."""
    if not np.iscomplexobj(trials):
        return ratio(successes, trials)
    return np.where(has_rows(trials), rough_rates(successes, trials), np.nan)


def rough_rates(successes: Table, trials: Table) -> Floats:
    """The rates around which limits are set. They are NaN only where there are surely no rows."""
    if not np.iscomplexobj(trials):
        return ratio(successes, trials)
    yes, no = successes.real.clip(0), (trials - successes).real.clip(0)
    return np.where(trials != 0, ratio(yes, yes + no, undefined=0.5), np.nan)
