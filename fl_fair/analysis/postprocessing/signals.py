"""What a rule looks at: a score's bin with two classes, and the predicted class with more."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fl_fair.analysis.information import Floats

# The rising scores between bins, or None for hard predictions. A score on an edge is below it.
Edges: TypeAlias = tuple[float, ...] | None


def model_edges(*, bins: int, classes: int) -> Edges:
    """Equal steps of probability, on which clients agree without showing their scores."""
    return tuple(step / bins for step in range(1, bins)) if classes == 2 else None


def model_scores(logits: NDArray[Any]) -> Floats:
    """The positive class's probability, from a model's one output."""
    return np.exp(-np.logaddexp(0, -logits[:, 0].astype(np.float64)))


def model_signals(logits: NDArray[Any], edges: Edges) -> NDArray[np.int64]:
    return logits.argmax(axis=1) if edges is None else to_bins(model_scores(logits), edges)


def edges_for(
    scores: Floats, *, bins: int, weights: NDArray[Any] | None = None
) -> tuple[float, ...]:
    """Edges for scores on any scale.

    Half of them are quantiles, which follow crowded scores. The others are equal steps, which
    resolve the thin tail where a rare class lies. A weight counts as that many rows.
    """
    distinct, codes = np.unique(scores, return_inverse=True)
    if len(distinct) <= bins:
        return tuple(np.unique(distinct[:-1] / 2 + distinct[1:] / 2).tolist())
    rows = np.bincount(codes, weights).cumsum()
    ranks = np.floor(np.linspace(0, 1, bins // 2 + 1)[1:-1] * (rows[-1] - 1))
    quantiles = distinct[np.searchsorted(rows, ranks, side="right")]
    shares = np.linspace(0, 1, bins - len(quantiles) + 1)[1:-1]
    steps = distinct[0] * (1 - shares) + distinct[-1] * shares
    return tuple(np.union1d(quantiles, steps).tolist())


def to_bins(scores: Floats, edges: tuple[float, ...]) -> NDArray[np.int64]:
    return np.searchsorted(edges, scores, side="left")


def signal_count(edges: Edges, *, classes: int) -> int:
    return classes if edges is None else len(edges) + 1
