"""What a table would show if its two variables were independent, given its margins."""

import math
from collections.abc import Iterator

import numpy as np

from fl_fair.analysis.information import Floats, Table, information_mass, ratio, total

_CELLS_AT_ONCE = 500_000
_HYPERGEOMETRIC_LIMIT = 10**9  # NumPy's own


def shuffled_information(tables: Table, draws: int, rng: np.random.Generator) -> Iterator[Floats]:
    """Yield `[draw, table]` batches of rows times I(A; B) in bits, for `[table, a, b]` counts.

    Each draw is the table that shuffling B among a table's rows would give.
    """
    rows, columns = total(tables, 2), total(tables, 1)
    # With the margins fixed, only the cells' Σ n log n changes from draw to draw.
    offset = information_mass(tables) - _n_log_n(tables).sum(axis=(1, 2))
    batch = max(1, _CELLS_AT_ONCE // columns.size)
    for done in range(0, draws, batch):
        shape = (min(batch, draws - done), len(tables))
        result = np.zeros(shape) + offset
        left = np.repeat(columns.T[:, None], shape[0], axis=1)
        for row in rows.T[:-1]:
            wanted, others = np.broadcast_to(row, shape), left.sum(axis=0)
            for column in left[:-1]:
                others = others - column
                taken = _hypergeometric(column, others, wanted, rng)
                result += _n_log_n(taken)
                column -= taken
                wanted = wanted - taken
            result += _n_log_n(wanted)
            left[-1] -= wanted
        yield np.maximum(result + _n_log_n(left).sum(axis=0), 0)


def rounding_error(rows: float) -> float:
    """How far apart two of these values can be, for that many rows, and still be a tie."""
    return 1e-14 * rows * math.log2(rows + 1)


def _n_log_n(counts: Table) -> Floats:
    return counts * np.log2(np.maximum(counts, 1))


def _hypergeometric(good: Table, bad: Table, wanted: Table, rng: np.random.Generator) -> Table:
    if max(good.max(), bad.max()) < _HYPERGEOMETRIC_LIMIT:
        return np.asarray(rng.hypergeometric(good, bad, wanted))
    # With a billion rows to draw from, the normal law stands in.
    huge = np.maximum(good, bad) >= _HYPERGEOMETRIC_LIMIT
    share = ratio(good, good + bad, undefined=0)
    variance = wanted * share * (1 - share) * (1 - ratio(wanted, good + bad, undefined=0))
    normal = np.rint(rng.normal(wanted * share, np.sqrt(variance))).astype(np.int64)
    exact = rng.hypergeometric(good * ~huge, bad * ~huge, wanted * ~huge)
    return np.where(huge, normal.clip(np.maximum(wanted - bad, 0), np.minimum(wanted, good)), exact)
