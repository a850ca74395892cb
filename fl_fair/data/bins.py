"""Numbers as bins: the histogram that a site sends, and the edges that the server picks from all.

A bin's input rises from 0 to 1 across the bin (Gorishniy, Rubachev and Babenko 2022), so that a
small model can learn any shape in one column, as trees do.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

# Pairs of a rounded value and its number of rows.
Histogram = Sequence[tuple[float, int]]

MAX_BINS = 64  # of one column
_MAX_INPUTS = 1024  # that bins add to a model
# Each bin adds weights, which a small table would learn by heart.
_ROWS_PER_INPUT = 100
# Where the middle values span less of the deviation than this, standardising makes them all alike.
_SQUEEZED, _SQUEEZED_BINS = 0.1, 3
_TINY = 1e-100


def histogram(values: NDArray[np.float64], min_count: int) -> Histogram:
    """Counts of the values, rounded to three significant digits, each of `min_count` rows or more.

    Rarer values are rounded to two digits and then to one, and those still too rare are left out.
    The column's mean is sent too, and with the cells it gives the sum of the rows that they do not
    tell exactly. If those are too few, the rarest cell is left out to join them.
    """
    values = values[~np.isnan(values)]
    values = np.where(np.abs(values) < _TINY, 0.0, values)
    counts: Counter[float] = Counter()
    untold = len(values)
    for digits in (3, 2, 1):
        if len(values) < min_count:
            break
        step = 10 ** (np.floor(np.log10(np.maximum(np.abs(values), _TINY))) - digits + 1)
        cells, cell_of, rows = np.unique(
            np.round(values / step) * step, return_inverse=True, return_counts=True
        )
        common = rows >= min_count
        for cell, count in zip(cells[common].tolist(), rows[common].tolist(), strict=True):
            counts[float(f"{cell:.3g}")] += count
        untold -= int((common[cell_of] & np.isclose(values, cells[cell_of], 1e-9, 0)).sum())
        values = values[~common[cell_of]]
    if counts and 0 < untold < min_count:
        del counts[min(counts, key=counts.__getitem__)]
    return sorted(counts.items())


def bins_for(rows: int, columns: int) -> int:
    """The most bins that each of so many numeric columns gets."""
    return min(MAX_BINS, min(rows // _ROWS_PER_INPUT, _MAX_INPUTS) // columns)


def agree_bins(
    histograms: Iterable[Histogram], *, columns: int, deviation: float
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """One column's edges, and the mean of each bin's input. Both are empty if bins add nothing."""
    total: Counter[float] = Counter()
    for pairs in histograms:
        total.update(dict(pairs))
    if len(total) < 3:
        return (), ()
    values = np.array(sorted(total))
    rows = np.array([total[value] for value in values], dtype=float)
    bins = bins_for(total.total(), columns)
    if bins < 2 and np.ptp(np.percentile(values, [25, 75])) < _SQUEEZED * deviation:
        bins = min(_SQUEEZED_BINS, _MAX_INPUTS // columns)
    if bins < 2 or len(edges := _quantiles(values, rows, bins)) < 3:
        return (), ()
    inputs = np.clip((values[:, None] - edges[:-1]) / np.diff(edges), 0, 1)
    return tuple(edges.tolist()), tuple(np.round(rows @ inputs / rows.sum(), 3).tolist())


def _quantiles(
    values: NDArray[np.float64], rows: NDArray[np.float64], bins: int
) -> NDArray[np.float64]:
    """No value takes more than one bin's share, or a column of mostly zeros would get few bins."""
    if len(values) <= bins + 1:
        return values
    # With the k most common values at one share each, the others divide the remaining shares.
    others = np.cumsum(np.sort(rows))[::-1][:bins]
    share = (others / (bins - np.arange(bins))).min()
    reached = np.cumsum(np.minimum(rows, share))
    inner = values[np.searchsorted(reached, share * np.arange(1, bins))]
    return np.unique([values[0], *inner, values[-1]])
