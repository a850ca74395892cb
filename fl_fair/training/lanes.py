"""Runs a model on many rows at once, so that no row can change what another one gives.

In an ordinary batch, a row's rounding depends on the batch's size and on its place there, and
weights can be chosen that magnify this. So every batch here has the same size, and each row draws
its place, or lane, regardless of the others.
"""

from collections.abc import Callable, Iterator
from typing import TypeAlias, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fl_fair.core.errors import warn
from fl_fair.data.inputs import Features
from fl_fair.training.batches import PADDING

Source: TypeAlias = Callable[[int], bytes]  # so many random bytes
Index: TypeAlias = NDArray[np.int64]
T = TypeVar("T")


def in_lanes(
    work: Callable[[Tensor, Index, Index], T],
    features: Features,
    index: Index,
    *,
    lanes: int,
    source: Source,
) -> Iterator[T]:
    """What `work(inputs, places, rows)` gives for each batch of the rows at `index`.

    The `rows` are at these `places` of the inputs, which are otherwise zero. A row on which `work`
    raises an error is left out, since the error would show that the row is there.
    """
    pending, failures = list(_batches(index, lanes, source)), []
    while pending:
        batch = pending.pop()
        places = np.flatnonzero(batch != PADDING)
        inputs = torch.zeros(lanes, features.width)
        inputs[places] = torch.from_numpy(features.dense(batch[places]))
        try:
            yield work(inputs, places, batch[places])
        except Exception as error:  # A user's model can raise anything.
            if len(places) == 1:
                failures.append(f"{type(error).__name__}: {error}")
                continue
            for half in np.array_split(places, 2):
                pending.append(np.where(np.isin(np.arange(lanes), half), batch, PADDING))
    if failures:
        warn(
            "The model raises an error on some rows. Under privacy=dp it learns nothing from them, "
            f"and their logits count as 0. {failures[0]}"
        )


def _batches(index: Index, lanes: int, source: Source) -> Index:
    """Row numbers as `[batch, lane]`. The rows that drew one lane queue up there."""
    drawn = np.frombuffer(source(4 * len(index)), dtype="<u4") % lanes
    order = np.argsort(drawn, kind="stable")
    lane = drawn[order]
    turn = np.arange(len(lane)) - np.searchsorted(lane, lane)
    batches = np.full((turn.max(initial=-1) + 1, lanes), PADDING)
    batches[turn, lane] = index[order]
    return batches
