"""What `auto` means for a run's length, its steps and its numbers.

The figures were chosen on the tuning half of `benchmarks/panel`. A setting that the user gives is
never changed, and a private run's are all fixed before it has seen a row.
"""

import math
from collections.abc import Mapping
from typing import Any

MOST_ROUNDS = 100  # of a run that stops by itself
FIXED_ROUNDS, PRIVATE_ROUNDS = 30, 10
# Sampled rounds are noisier, so it takes more of them to see that nothing improves.
_PATIENCE, _SAMPLED_PATIENCE = 6, 15

# What these are where nothing adapts them: torch's Adam, as the paper uses it.
PLAIN_STEPS = {
    "epochs": 2,
    "batch_size": 64,
    "learning_rate": 0.001,
    "adam_epsilon": 1e-8,
    "schedule": "constant",
}
FIXED_LENGTH = {"keep": "last", "patience": None, "select_by": "accuracy", "label_skew": "ignore"}


def ending(training: Mapping[str, Any], fraction: float) -> dict[str, Any]:
    """In the place of `FIXED_LENGTH`, for a run that stops by itself.

    Accuracy is too noisy to stop by, and stays flat while a model learns a rare label.
    """
    by_hand = training.get("keep") == "best" or training.get("patience") not in ("auto", None)
    return {
        "keep": "best",
        "patience": _PATIENCE if fraction == 1 else _SAMPLED_PATIENCE,
        "select_by": "accuracy" if by_hand else "loss",
        "label_skew": "adjust",
    }


def steps_for_table(rows: int, own: Mapping[str, Any], hidden: list[int]) -> dict[str, Any]:
    """A client's steps for a built-in model, given the user's `own` settings.

    Each client takes about 32 steps a round, or a large one would count twice: in its steps, and
    in the average. A client with too few rows for that takes longer steps. Adam's large epsilon
    keeps a step in proportion to a small gradient. Without it, a fresh optimiser's few steps are
    mere signs, whose average drowns a rare label.
    """
    batch_size = own.get("batch_size") or min(max(_power_of_two(rows / 32), 32), 512)
    epochs = own.get("epochs", 1)
    steps = _power_of_two(epochs * math.ceil(rows / batch_size))
    rate = min(max(0.3 / steps, 0.01), 0.1)
    rate *= min(math.sqrt(32 / max(hidden)), 1) if hidden else 2
    chosen = {"batch_size": batch_size, "epochs": epochs, "learning_rate": rate}
    if own["optimizer"] == "sgd":
        return chosen | {"learning_rate": 0.3 * max(1 - own["momentum"], 0.01)}
    return chosen | {"adam_epsilon": rate / 5}


def steps_for_any_model(rows: int, own: Mapping[str, Any]) -> dict[str, Any]:
    """A deep or pretrained model cannot bear long steps, so a small client takes more of them."""
    batches = math.ceil(max(rows, 1) / own.get("batch_size", PLAIN_STEPS["batch_size"]))
    return {"epochs": min(max(math.ceil(16 / batches), 2), 5)}


def falling_rate(number: int) -> float:
    """The factor of an adapted rate in a round, from 1 on."""
    return max(0.97 ** (number - 1), 0.1)


def _power_of_two(value: float) -> int:
    """The nearest one, so that clients of about the same size can train as one stack."""
    return 2 ** round(math.log2(max(value, 1)))
