"""The run's Flower strategy: how it is built, and how its state is saved for a resume."""

import inspect
from collections.abc import Collection, Iterable
from copy import copy
from functools import partial
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAdagrad, FedAdam, FedAvgM, FedYogi, QFedAvg, Strategy

from fl_fair.core.component import Component
from fl_fair.core.errors import InputError
from fl_fair.core.notions import NotionName
from fl_fair.federation.messages import arrays_of, read_weights, weights_record
from fl_fair.runs.checkpoint import Arrays


def build_strategy(strategy: Component, *, notion: NotionName) -> Strategy:
    # The server picks a round's clients. By default Flower would wait for a second one for ever.
    built = strategy.build(
        "fl_fair.methods",
        notion=notion,
        min_train_nodes=1,
        min_evaluate_nodes=1,
        min_available_nodes=1,
    )
    if not isinstance(built, Strategy):
        raise InputError(
            f"strategy._target_ must give a flwr.serverapp.strategy.Strategy; got {type(built)}."
        )
    return built


# Keeps Flower's server optimisers away from the weights that are not trained.
#
# They step whatever they are sent. With momentum, a step overshoots the clients' values, so batch
# norm's running variance becomes negative and the model gives NaN.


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


# Saves and restores what a strategy remembers between rounds, without pickling.
#
# Flower's strategies keep their state (momentum, say) in plain attributes and have no way to save
# it. So this goes through the attributes, and those of any strategy inside.


def capture(strategy: Strategy) -> tuple[Any, Arrays]:
    arrays: Arrays = {}

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
            arrays[str(len(arrays))] = np.array(value)
            return ["array" if isinstance(value, np.ndarray) else "scalar", str(len(arrays) - 1)]
        if value is None or isinstance(value, str | int | float):
            return ["value", value]
        if isinstance(value, ArrayRecord):
            return ["record", plain(read_weights(value))]
        if isinstance(value, Strategy):
            return ["strategy", {k: plain(v) for k, v in vars(value).items() if not _is_code(v)}]
        if type(value) is dict:
            return ["dict", [[plain(key), plain(entry)] for key, entry in value.items()]]
        if type(value) in (list, tuple):
            return [type(value).__name__, [plain(entry) for entry in value]]
        return ["unsaved", type(value).__name__]

    return plain(strategy), arrays


def _is_code(value: Any) -> bool:
    """The strategy is built with these again. Other callables, such as models, may hold state."""
    return inspect.isroutine(value) or isinstance(value, type | partial)


def restore(strategy: Strategy, state: Any, arrays: Arrays) -> None:
    def rebuild(saved: Any, present: Any = None) -> Any:
        kind, content = saved
        match kind:
            case "value":
                return content
            case "array":
                return arrays[content]
            case "scalar":
                return arrays[content][()]
            case "record":
                return weights_record(rebuild(content))
            case "dict":
                return {rebuild(key): rebuild(entry) for key, entry in content}
            case "list" | "tuple":
                return (list if kind == "list" else tuple)(map(rebuild, content))
            case "strategy" if present is not None:
                for name, entry in content.items():
                    setattr(present, name, rebuild(entry, getattr(present, name, None)))
                return present
        raise InputError(
            f"Cannot resume: the strategy holds a {content if kind == 'unsaved' else kind}, which "
            "could not be saved. Only numbers, text, arrays, and lists and dicts of them can be."
        )

    rebuild(state, strategy)
