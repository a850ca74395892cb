"""A statistic of dependence that neither sampling nor privacy noise inflates.

Take a 2 × 2 table (a, b; c, d), and let f(x) = x² − v, where v estimates the cell's variance.
Then f(a)f(d) − 2abcd + f(b)f(c) estimates (ad − bc)² of the true means without bias, so its mean
is zero under independence, whatever the margins are. A larger table gives one such 2 × 2 table for
each cell: its row against the other rows, by its column against the other columns.
"""

import numpy as np

from fl_fair.analysis.contingency import Contingency
from fl_fair.core.arrays import Floats, Table, ratio, total


def dependence(tables: Contingency, draw: Table, sampling_variance: Table) -> Floats:
    """The statistic at each site, for an unclipped `draw` that is as uncertain as `tables`.

    Each term is divided by the variance of ad − bc under independence, as in Pearson's test.
    """
    noise = tables.cells.noise_variance
    a, b, c, d = _corners(draw.astype(np.float64))
    va, vb, vc, vd = _corners(sampling_variance + noise)
    square = (a * a - va) * (d * d - vd) + (b * b - vb) * (c * c - vc) - 2 * a * b * c * d
    fair = tables.fair(draw)
    a, b, c, d = _corners(fair)
    va, vb, vc, vd = _corners(fair * tables.design_effects + noise)
    na, nb, nc, nd = _corners(noise)
    variance = va * d * d + vd * a * a + vb * c * c + vc * b * b + na * nd + nb * nc
    # Rounding leaves a trace of variance in a table that has only one row or column.
    variance[variance < 1e-12 * (a + b + c + d) ** 2 * (va + vb + vc + vd)] = 0
    return np.einsum("...slab->...s", ratio(square, variance, undefined=0))


def _corners(tables: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Each cell, the rest of its row, the rest of its column, and all the others.

    The second of two rows or columns would only repeat the first.
    """
    a, b = (slice(1 if length == 2 else None) for length in tables.shape[-2:])
    rows, columns = total(tables, -1)[..., None], total(tables, -2)[..., None, :]
    cell, row, column = tables[..., a, b], rows[..., a, :], columns[..., b]
    return cell, row - cell, column - cell, total(rows, -2)[..., None] - row - column + cell
