"""A statistic of dependence that privacy noise does not inflate.

Take a 2 × 2 table (a, b; c, d), and let f(x) = x² − x − v for a cell whose noise has variance v.
Then f(a)f(d) − 2abcd + f(b)f(c) estimates (ad − bc)² of the true means without bias, so its mean
is zero under independence, whatever the margins are. A larger table gives one such 2 × 2 table for
each cell: its row against the other rows, by its column against the other columns.
"""

import numpy as np

from fl_fair.analysis.inflation import NoisyTables
from fl_fair.core.arrays import Floats, Table, ratio, total


def dependence(tables: NoisyTables, cells: Table) -> Floats:
    """The statistic at each site, for unclipped `cells` that have the noise of `tables`.

    Each term is divided by the variance of ad − bc under independence, as in Pearson's test.
    """
    va, vb, vc, vd = _corners(tables.noise.variance)
    a, b, c, d = _corners(cells.astype(np.float64))
    square = (a * a - a - va) * (d * d - d - vd) + (b * b - b - vb) * (c * c - c - vc)
    square -= 2 * a * b * c * d
    a, b, c, d = _corners(tables.fair(cells))
    variance = a * d * (a + d) + b * c * (b + c) + va * vd + vb * vc
    variance += va * d * d + vd * a * a + vb * c * c + vc * b * b
    # Rounding leaves a trace of variance in a table that has only one row or column.
    variance[variance < 1e-12 * (a + b + c + d) ** 3] = 0
    return np.einsum("...slab->...s", ratio(square, variance, undefined=0))


def _corners(tables: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Each cell, the rest of its row, the rest of its column, and all the others.

    The second of two rows or columns would only repeat the first.
    """
    a, b = (slice(1 if length == 2 else None) for length in tables.shape[-2:])
    rows, columns = total(tables, -1)[..., None], total(tables, -2)[..., None, :]
    cell, row, column = tables[..., a, b], rows[..., a, :], columns[..., b]
    return cell, row - cell, column - cell, total(rows, -2)[..., None] - row - column + cell
