"""Logits as probabilities."""

from torch import Tensor


def scores(logits: Tensor) -> Tensor:
    """The positive class's probability for one output, and every class's for several."""
    return logits.sigmoid() if logits.shape[-1] == 1 else logits.softmax(-1)
