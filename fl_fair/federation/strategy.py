"""The run's Flower strategy: a `Method` as one, a server optimiser made safe, and their state."""

import inspect
from collections.abc import Collection, Iterable
from copy import copy
from functools import partial
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAdagrad, FedAdam, FedAvg, FedAvgM, FedYogi, QFedAvg, Strategy

from fl_fair.core.errors import InputError
from fl_fair.core.settings import Settings
from fl_fair.federation import messages
from fl_fair.federation.messages import arrays_of, read_weights, weights_record
from fl_fair.federation.screening import Roster
from fl_fair.federation.tables import combine
from fl_fair.methods._method import Method, overrides
from fl_fair.runs.checkpoint import Arrays, freeze, thaw

# The server picks a round's clients. By default Flower would wait for a second one for ever.
_ANY_NUMBER: dict[str, Any] = {
    "min_train_nodes": 1,
    "min_evaluate_nodes": 1,
    "min_available_nodes": 1,
}


def build_choice(settings: Settings) -> Method | Strategy:
    """What the config's `strategy` names."""
    built = settings.strategy.build("fl_fair.methods", notion=settings.notion, **_ANY_NUMBER)
    if not isinstance(built, Method | Strategy):
        raise InputError(
            f"strategy._target_ must give a flwr.serverapp.strategy.Strategy; got {type(built)}."
        )
    return built


class MethodStrategy(FedAvg):
    """Flower's FedAvg, steered by the server half of a `Method`.

    The counts of training rows come with the evaluation, so they cost no further message.
    """

    def __init__(self, method: Method, roster: Roster) -> None:
        super().__init__(**_ANY_NUMBER)
        self.method, self._roster = method, roster

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        requests = list(super().configure_train(server_round, arrays, config, grid))
        names = (self._roster.label(request.metadata.dst_node_id) for request in requests)
        messages.instruct(requests, [self.method.instruct(name) for name in names])
        return requests

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        sound = {self._roster.label(r.metadata.src_node_id): r for r in replies if r.has_content()}
        weights = self.method.weigh({name: messages.read_rows(sound[name]) for name in sound})
        for name, reply in sound.items():
            messages.set_averaging_weight(reply, weights[name])
        return super().aggregate_train(server_round, sound.values())

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        if overrides(self.method, "observe"):
            messages.ask_for_training_counts(config)
        return super().configure_evaluate(server_round, arrays, config, grid)

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        if overrides(self.method, "observe"):
            self.method.observe(combine([messages.read_training_table(each) for each in replies]))
        return None


def capture(strategy: Strategy) -> tuple[Any, Arrays]:
    """What the strategy remembers, as plain data and the arrays that it refers to.

    Flower's strategies keep their state (momentum, say) in attributes, and cannot save it.
    """

    def convert(value: Any) -> tuple[str, Any] | None:
        if isinstance(value, ArrayRecord):
            return "record", plain(read_weights(value))
        if not isinstance(value, Strategy):
            return None
        state = value.method.state_dict() if isinstance(value, MethodStrategy) else vars(value)
        return "strategy", {key: plain(item) for key, item in state.items() if not _is_code(item)}

    arrays: Arrays = {}
    plain = partial(freeze, arrays=arrays, other=convert)
    return plain(strategy), arrays


def restore(strategy: Strategy, state: Any, arrays: Arrays) -> None:
    """Give a newly built strategy, and any strategy inside it, what `capture` gave."""

    def convert(kind: str, content: Any) -> Any:
        if kind == "record":
            return weights_record(thaw(content, arrays, convert))
        raise InputError(
            f"Cannot resume: the strategy holds a {content if kind == 'unsaved' else kind}, which "
            "could not be saved. Only numbers, text, arrays, and lists and dicts of them can be."
        )

    values = {}
    for name, saved in state[1].items():
        if saved[0] == "strategy" and (inner := getattr(strategy, name, None)) is not None:
            restore(inner, saved, arrays)
        else:
            values[name] = thaw(saved, arrays, convert)
    if isinstance(strategy, MethodStrategy):
        strategy.method.load_state_dict(values)
    else:
        for name, value in values.items():
            setattr(strategy, name, value)


def _is_code(value: Any) -> bool:
    """The strategy is built with these again. Other callables, such as models, may hold state."""
    return inspect.isroutine(value) or isinstance(value, type | partial)


# A step that somebody else wrote is left alone: it may hold a defence that the buffers need too.
_OPTIMISERS = (FedAdagrad, FedAdam, FedYogi, FedAvgM, QFedAvg)


def spare_buffers(strategy: Strategy, buffers: Collection[str]) -> None:
    """Make each server optimiser in `strategy` aggregate `buffers` without stepping them.

    With momentum, a step overshoots, so batch norm's running variance would become negative.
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
