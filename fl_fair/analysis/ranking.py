"""A model's AUC over all clients, from counts that they can add up."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

from fl_fair.core.arrays import Table

RANK_BINS = 1024
# Log-odds from −20 to 20. The bins are narrowest around 0, where a weak model has all its scores.
_EDGES = np.sinh(np.linspace(-6, 6, RANK_BINS - 1)) / 10


def count_ranks(logits: Table, labels: Table) -> NDArray[np.int64]:
    """Rows by `[output, whether they have its class, bin]`. A single output is the last class's."""
    if logits.shape[1] == 1:
        odds, classes = logits, [1]
    else:
        logs = log_softmax(logits.astype(np.float64), axis=1).clip(max=-1e-300)
        odds, classes = logs - np.log(-np.expm1(logs)), list(range(logits.shape[1]))
    cells = np.searchsorted(_EDGES, odds) + RANK_BINS * (labels[:, None] == classes)
    counts = [np.bincount(own, minlength=2 * RANK_BINS) for own in cells.T]
    return np.reshape(counts, (-1, 2, RANK_BINS))


def auc(ranks: Table) -> float | None:
    """Each class against the rest, averaged over those that have rows. A bin's rows are tied."""
    others, own = ranks[:, 0].astype(float), ranks[:, 1].astype(float)
    won = (own * (others.cumsum(1) - others / 2)).sum(1)
    pairs = own.sum(1) * others.sum(1)
    return float((won[pairs > 0] / pairs[pairs > 0]).mean()) if pairs.any() else None
