"""Whether a run's model has learnt. One that has not treats all groups alike, and looks fair.

It is `improving` if the last quarter of the rounds took over 1% off the loss. It is `weak` if its
balanced accuracy is near that of guessing, or its accuracy near that of a constant.
"""

from collections.abc import Sequence

import numpy as np

from fl_fair.analysis.auditing.findings import ModelFlaw
from fl_fair.analysis.measures import balanced_accuracy
from fl_fair.counts.table import Counts

# The share of a constant's errors that a model must avoid: with the classes alike, and as they are.
_LEAST_BALANCED_GAIN, _LEAST_GAIN = 0.1, 0.05
_STANDARD_ERRORS = 2  # by which its balanced accuracy must lie above that of guessing
# A loss is still falling if the last quarter of the rounds took this share off it, and this much.
_FALLING, _LEAST_FALL = 0.01, 0.003


def model_flaw(counts: Counts, losses: Sequence[float], *, has_costs: bool) -> ModelFlaw | None:
    """`losses` are those of the rounds, and empty if the run stopped since they had ceased to fall.

    A model that `has_costs` for its errors gives up accuracy on purpose.
    """
    if losses and is_falling(losses):
        return "improving"
    balanced, labels = balanced_accuracy(counts), counts.totals.einsum("zsyp->y")
    classes = int(labels.has_rows.sum())
    if balanced is None or counts.accuracy is None or classes < 2:
        return None
    constant = labels.count.max() / labels.count.sum()
    no_better = counts.accuracy - constant < _LEAST_GAIN * (1 - constant)
    guesses = is_near_chance(balanced, classes) or balanced < _reached_by_luck(counts)
    return "weak" if guesses or (no_better and not has_costs) else None


def _reached_by_luck(counts: Counts) -> float:
    """The balanced accuracy of lucky guesses, which is high where a class has few rows."""
    labels, decided = counts.totals.einsum("zsyp->y"), counts.totals.einsum("zsyp->p").count.clip(0)
    shares, rows = (decided / decided.sum())[labels.has_rows], labels.sizes[labels.has_rows]
    error = np.sqrt((shares * (1 - shares) / np.maximum(rows, 1)).sum())
    return float((1 + _STANDARD_ERRORS * error) / len(rows))


def is_near_chance(balanced_accuracy: float, classes: int) -> bool:
    return balanced_accuracy - 1 / classes < _LEAST_BALANCED_GAIN * (1 - 1 / classes)


def is_falling(losses: Sequence[float]) -> bool:
    """A single round cannot show that it is not."""
    recent = max(len(losses) // 4, 1)
    earlier, latest = min(losses[:-recent], default=float("inf")), min(losses[-recent:])
    return earlier - latest > max(_FALLING * latest, _LEAST_FALL)
