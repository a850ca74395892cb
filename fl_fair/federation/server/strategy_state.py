"""Saves what a strategy remembers in a checkpoint, and gives it back after a resume."""

import inspect
from functools import partial
from typing import Any

from flwr.app import ArrayRecord
from flwr.serverapp.strategy import Strategy

from fl_fair.core.packing import Arrays, freeze, thaw
from fl_fair.federation.array_records import read_weights, weights_record
from fl_fair.federation.server.method_strategy import MethodStrategy
from fl_fair.training.method import call, freeze_value, thaw_value


def capture(strategy: Strategy, arrays: Arrays) -> Any:
    """What the strategy remembers, as plain data that refers to what it adds to `arrays`.

    Flower's strategies keep their state (momentum, say) in attributes, and cannot save it.
    """

    def convert(value: Any) -> tuple[str, Any] | None:
        if isinstance(value, ArrayRecord):
            return "record", plain(read_weights(value))
        if not isinstance(value, Strategy):
            return freeze_value(value, arrays)
        state = (
            call(value.method, "state_dict") if isinstance(value, MethodStrategy) else vars(value)
        )
        return "strategy", {key: plain(item) for key, item in state.items() if not _is_code(item)}

    plain = partial(freeze, arrays=arrays, other=convert)
    return plain(strategy)


def restore(strategy: Strategy, state: Any, arrays: Arrays) -> None:
    """Give a newly built strategy, and any strategy inside it, what `capture` gave."""

    def convert(kind: str, content: Any) -> Any:
        if kind == "record":
            return weights_record(thaw(content, arrays, convert))
        return thaw_value(kind, content, arrays)

    values = {}
    for name, saved in state[1].items():
        if saved[0] == "strategy" and (inner := getattr(strategy, name, None)) is not None:
            restore(inner, saved, arrays)
        else:
            values[name] = thaw(saved, arrays, convert)
    if isinstance(strategy, MethodStrategy):
        call(strategy.method, "load_state_dict", values)
    else:
        for name, value in values.items():
            setattr(strategy, name, value)


def _is_code(value: Any) -> bool:
    """The strategy is built with these again. Other callables, such as models, may hold state."""
    return inspect.isroutine(value) or isinstance(value, type | partial)
