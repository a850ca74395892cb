"""How scores are cut into bins, for the table that a decision rule is fitted on.

A rule looks at a *signal*. With two classes, it is the score's bin. With more, it is the likeliest
class, the runner-up, and the bin of the margin between their probabilities. Without scores, it is
the predicted class.
"""

import math
from decimal import ROUND_FLOOR, Decimal
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fl_fair.core.arrays import Floats
from fl_fair.core.errors import InputError
from fl_fair.core.names import Name
from fl_fair.counts.bins import Bins

# The edges of the bins of a score or a margin, or None for hard predictions.
Edges: TypeAlias = tuple[float, ...] | None


# The most bins of the margin for a pair of classes, and the most signals over all pairs.
_MARGIN_BINS, _MOST_SIGNALS = 8, 400


def model_edges(*, bins: int, classes: int, threshold: float = 0.5) -> Edges:
    """Steps of probability, on which clients agree without showing their scores.

    They are equal steps with their odds scaled, so that the threshold is the one in the middle.
    """
    if classes > 2:
        return margin_edges(classes, bins=bins)
    steps = np.arange(1, bins) / bins
    steps[(bins - 1) // 2] = 0.5
    if threshold == 0.5:
        return tuple(steps.tolist())
    edges = steps * threshold / (steps * threshold + (1 - steps) * (1 - threshold))
    edges[(bins - 1) // 2] = threshold
    return tuple(edges.tolist())


def margin_edges(classes: int, *, bins: int) -> Edges:
    """Bins that are narrowest at the close calls, or `None` if the classes are too many."""
    bins = min(bins, _MARGIN_BINS, _MOST_SIGNALS // (classes * (classes - 1)))
    return tuple(round((step / bins) ** 1.5, 3) for step in range(1, bins)) if bins > 1 else None


def model_scores(logits: NDArray[Any]) -> Floats:
    """The positive class's probability, from a model's one output."""
    return np.exp(-np.logaddexp(0, -logits[:, 0].astype(np.float64)))


def most_likely(logits: NDArray[Any], threshold: float) -> NDArray[np.int64]:
    """Of two classes, the positive one from that probability on. Of more, the likeliest."""
    if logits.shape[1] > 1:
        return logits.argmax(axis=1)
    return (logits[:, 0] >= np.log(threshold / (1 - threshold))).astype(np.int64)


def model_signals(logits: NDArray[Any], edges: Edges) -> NDArray[np.int64]:
    """Each row's signal, from a model's outputs."""
    if logits.shape[1] == 1 and edges is not None:
        return Bins(edges).codes(model_scores(logits))
    return class_signals(softmax(logits), edges)


def softmax(logits: NDArray[Any]) -> Floats:
    finite = np.nan_to_num(logits.astype(np.float64), posinf=1e300, neginf=-1e300)
    odds = np.exp(finite - finite.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def class_signals(probabilities: Floats, edges: Edges) -> NDArray[np.int64]:
    """The signal of each row of `[row, class]`, which is its likeliest class without `edges`."""
    order = np.argsort(-probabilities, axis=1, kind="stable")[:, :2]
    first, second = order.T
    if edges is None:
        return first
    highest, next_highest = np.take_along_axis(probabilities, order, axis=1).T
    pair = first * (probabilities.shape[1] - 1) + second - (second > first)
    return pair * (len(edges) + 1) + Bins(edges).codes(highest - next_highest)


def signals_of(scores: NDArray[Any], bins: Bins | None, *, classes: int) -> NDArray[np.int64]:
    """Each row's signal, from its score, its predicted class, or all classes' probabilities."""
    if scores.ndim == 2:
        return class_signals(scores, bins.edges if bins else None)
    if bins is None:
        return scores
    if classes > 2:
        raise InputError(
            "The rule was fitted on the probabilities of all classes, so give those in place of "
            "the predicted classes."
        )
    return bins.codes(scores)


def edges_for(
    scores: Floats,
    *,
    bins: int,
    weights: NDArray[Any] | None = None,
    groups: NDArray[Any] | None = None,
    volume: float | None = None,
) -> tuple[float, ...]:
    """Edges for scores on any scale, none of which is somebody's score."""
    distinct, codes = np.unique(scores, return_inverse=True)
    if groups is None or volume is None or groups.max() >= bins // 8:
        groups = np.zeros_like(codes)  # A row for each group would be of no use.
    shape = groups.max() + 1, len(distinct)
    rows = np.bincount(np.ravel_multi_index((groups, codes), shape), weights, math.prod(shape))
    lasts = bin_ends(distinct, rows.reshape(shape), bins=bins, volume=volume)
    return tuple(round_between(distinct[at], distinct[at + 1]) for at in lasts)


def bin_ends(
    scores: Floats, rows: NDArray[Any], *, bins: int, volume: float | None = None
) -> NDArray[np.intp]:
    """Where each bin but the last ends, among rising `scores`. `rows` are by `[group, score]`.

    Quantiles follow crowded scores, and equal steps resolve the thin tail where a rare class lies.
    With a `volume`, half of the bins crowd where thresholds are likely: where that share of all
    rows has a higher score, and where that share of each group has.
    """
    if len(scores) <= bins:
        return np.arange(len(scores) - 1)
    everyone, ends = rows.sum(axis=0), []
    if volume is not None and 0 < volume < 1:
        each = bins // 4 // len(rows) if len(rows) <= bins // 8 else 0
        ends.append(_near(everyone, volume, bins // 2 - each * len(rows), reach=1 / 2))
        ends += [_near(own, volume, each, reach=1 / 8) for own in rows]
        bins -= bins // 2
    ends.append(_quantiles(everyone, np.linspace(0, 1, bins // 2 + 1)[1:-1]))
    shares = np.linspace(0, 1, bins - bins // 2 + 2)[1:-1]
    steps = scores[0] * (1 - shares) + scores[-1] * shares
    ends.append(np.searchsorted(scores, steps, side="right") - 1)
    found = np.unique(np.concatenate(ends))
    return found[(found >= 0) & (found < len(scores) - 1)]


def _near(rows: NDArray[Any], volume: float, count: int, *, reach: float) -> NDArray[np.intp]:
    """So many quantiles around the one with `volume` above it. Their odds spread by `reach`."""
    steps = np.arange(1, count + 1) / (count + 1)
    odds = (1 - volume) / volume * (steps / (1 - steps)) ** reach
    return _quantiles(rows, odds / (1 + odds))


def _quantiles(rows: NDArray[Any], levels: Floats) -> NDArray[np.intp]:
    return np.searchsorted(rows.cumsum(), np.floor(levels * (rows.sum() - 1)), side="right")


def round_between(low: float, high: float) -> float:
    """A number with few digits between two scores, which gives neither of them away."""
    middle = Decimal(low / 2 + high / 2)
    start = math.floor(math.log10(max(abs(low), abs(high))))
    for power in range(start, start - 18, -1):
        step = Decimal(1).scaleb(power)
        below = middle.quantize(step, ROUND_FLOOR)
        for edge in (float(below), float(below + step)):
            if low < edge < high:
                return edge + 0.0
    return float(high)  # No number lies between them.


def signal_count(edges: Edges, *, classes: int) -> int:
    if edges is None:
        return classes
    return (len(edges) + 1) * (1 if classes == 2 else classes * (classes - 1))


def signal_axis(bins: Bins | None, classes: tuple[Name, ...]) -> dict[str, tuple[Any, ...]]:
    """The fourth axis of a table, with its names."""
    if bins is None:
        return {"prediction": classes}
    return {"bin": tuple(range(signal_count(bins.edges, classes=len(classes))))}


def two_classes(chance: Floats, positive: int) -> Floats:
    """Add a last axis for both classes to the chances of the positive one."""
    return np.stack([1 - chance, chance] if positive else [chance, 1 - chance], axis=-1)
