"""Keeps Flower's server optimisers away from the weights that are not trained.

They step whatever they are sent. With momentum, a step overshoots the clients' values, so batch
norm's running variance becomes negative and the model gives NaN.
"""

from collections.abc import Collection, Iterable
from copy import copy
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAdagrad, FedAdam, FedAvgM, FedYogi, QFedAvg, Strategy

from fl_fair.federation.messages import arrays_of

# A step that somebody else wrote is left alone: it may hold a defence that the buffers need too.
_OPTIMISERS = (FedAdagrad, FedAdam, FedYogi, FedAvgM, QFedAvg)


def spare_buffers(strategy: Strategy, buffers: Collection[str]) -> None:
    """Make each server optimiser in `strategy` aggregate `buffers` without stepping them.

    Only the optimiser's own `aggregate_train` is replaced. So a wrapper or subclass that clips,
    filters or adds noise still covers the buffers, and the state in a checkpoint keeps its layout.
    """
    for inner in vars(strategy).values():
        if isinstance(inner, Strategy):
            spare_buffers(inner, buffers)
    own = type(strategy)
    optimiser = next((kind for kind in own.__mro__ if kind in _OPTIMISERS), None)
    if buffers and optimiser is not None:
        sparing = _sparing(optimiser, buffers)
        bases = (sparing,) if own is optimiser else (own, sparing)
        strategy.__class__ = type(own.__name__, bases, {})


def _sparing(optimiser: Any, buffers: Collection[str]) -> type:
    class Sparing(optimiser):
        def aggregate_train(
            self, server_round: int, replies: Iterable[Message]
        ) -> tuple[ArrayRecord | None, MetricRecord | None]:
            replies = list(replies)
            # Beneath the optimiser is FedAvg, or the robust aggregator that a subclass puts there.
            plain, _ = super(optimiser, self).aggregate_train(
                server_round, [_with(reply, {}) for reply in replies]
            )
            if plain is None:
                return None, None
            # The optimiser is told that no buffer moved, so none enters its moments or its norms.
            unmoved = {name: _as_floats(self.current_arrays[name]) for name in buffers}
            stepped, metrics = super().aggregate_train(
                server_round, [_with(reply, unmoved) for reply in replies]
            )
            if stepped is not None:
                stepped = ArrayRecord(dict(stepped) | {name: plain[name] for name in buffers})
            return stepped, metrics

    return Sparing


def _as_floats(values: Any) -> Array:
    """QFedAvg fails on whole numbers, such as batch norm's count of batches."""
    return Array(np.asarray(values.numpy() if isinstance(values, Array) else values, dtype=float))


def _with(reply: Message, arrays: dict[str, Array]) -> Message:
    """A copy of the reply with these arrays replaced. Some strategies empty what they are given."""
    if reply.has_error():
        return reply
    (key,) = reply.content.array_records
    changed = copy(reply)
    changed.content = RecordDict(dict(reply.content))
    changed.content[key] = ArrayRecord(dict(arrays_of(reply)) | arrays)
    return changed
