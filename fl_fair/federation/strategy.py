"""Builds the run's strategy, and keeps a server optimiser from stepping a model's buffers.

Any Flower strategy can be the `_target_`. An option with a `_target_` of its own is built first,
which is how Flower's privacy wrappers get their inner strategy. They draw their noise without the
run's seed, and it covers the buffers too, so use GroupNorm or LayerNorm under them. The client
implements FedProx's term, and refuses a strategy that asks for anything else.
"""

from collections.abc import Collection, Iterable
from copy import copy
from functools import partial
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAdagrad, FedAdam, FedAvg, FedAvgM, FedYogi, QFedAvg, Strategy

from fl_fair.core.errors import InputError
from fl_fair.settings.run import Settings
from fl_fair.training.method import Method

# The server picks a round's clients. By default Flower would wait for a second one for ever.
_ANY_NUMBER: dict[str, Any] = {
    "min_train_nodes": 1,
    "min_evaluate_nodes": 1,
    "min_available_nodes": 1,
}


def build_choice(settings: Settings) -> Method | Strategy:
    """What the config's `strategy` names."""
    offered = {"notion": settings.notion, "run_budget": settings.budget, **_ANY_NUMBER}
    offered["run_is_secure"] = settings.secure != "none"
    if isinstance(settings.confidence, float) and settings.postprocess is None:
        split = settings.split
        test_share = split.test / (1 - split.validation - split.test)
        offered["run_certificate"] = settings.confidence, test_share
    built = settings.strategy.build("fl_fair.methods", **offered)
    if not isinstance(built, Method | Strategy):
        raise InputError(
            "strategy._target_ must give an fl_fair.Method or a flwr.serverapp.strategy.Strategy; "
            f"got {type(built)}."
        )
    # Without options, FedAvg is the method that overrides no hook, and so shares its sum.
    plain = type(built) is FedAvg and vars(built) == vars(FedAvg(**_ANY_NUMBER))
    return Method() if plain else built


# A step that somebody else wrote is left alone: it may hold a defence that the buffers need too.
_OPTIMISERS = (FedAdagrad, FedAdam, FedYogi, FedAvgM, QFedAvg)


def exclude_buffers_from_step(strategy: Strategy, buffers: Collection[str]) -> None:
    """Make each server optimiser in `strategy` aggregate `buffers` without stepping them.

    With momentum, a step overshoots, so batch norm's running variance would become negative.
    Only the optimiser's own `aggregate_train` is replaced. So a wrapper that clips, filters or adds
    noise still covers the buffers.
    """
    for inner in vars(strategy).values():
        if isinstance(inner, Strategy):
            exclude_buffers_from_step(inner, buffers)
    own = type(strategy)
    optimiser = next((kind for kind in own.__mro__ if kind in _OPTIMISERS), None)
    if not buffers or optimiser is None:
        return
    if own.aggregate_train is not optimiser.aggregate_train:
        raise InputError(
            f"{own.__name__} overrides aggregate_train, so {optimiser.__name__} would also step "
            f"the model's buffers, such as {min(buffers)}. Use GroupNorm or LayerNorm, or move "
            f"your code to a strategy that holds a {optimiser.__name__} and calls it."
        )
    step = partial(_step_parameters, strategy, optimiser, buffers)
    strategy.aggregate_train = step  # type: ignore[method-assign]


def _step_parameters(
    strategy: Any,
    optimiser: Any,
    buffers: Collection[str],
    server_round: int,
    replies: Iterable[Message],
) -> tuple[ArrayRecord | None, MetricRecord | None]:
    replies = list(replies)
    # Beneath the optimiser is FedAvg, or the robust aggregator that a subclass puts there.
    plain, _ = super(optimiser, strategy).aggregate_train(
        server_round, [_with(reply, {}) for reply in replies]
    )
    if plain is None:
        return None, None
    # The optimiser is told that no buffer moved, so none enters its moments or its norms.
    unmoved = {name: _as_floats(strategy.current_arrays[name]) for name in buffers}
    stepped, metrics = optimiser.aggregate_train(
        strategy, server_round, [_with(reply, unmoved) for reply in replies]
    )
    if stepped is not None:
        stepped = ArrayRecord(dict(stepped) | {name: plain[name] for name in buffers})
    return stepped, metrics


def _as_floats(values: Any) -> Array:
    """QFedAvg fails on whole numbers, such as batch norm's count of batches."""
    return Array(np.asarray(values.numpy() if isinstance(values, Array) else values, dtype=float))


def _with(reply: Message, arrays: dict[str, Array]) -> Message:
    """A copy of the reply with these arrays replaced. Some strategies empty what they are given."""
    if reply.has_error():
        return reply
    ((key, sent),) = reply.content.array_records.items()
    changed = copy(reply)
    changed.content = RecordDict(dict(reply.content))
    changed.content[key] = ArrayRecord(dict(sent) | arrays)
    return changed
