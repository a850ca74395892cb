"""Saves and restores what a strategy remembers between rounds, without pickling.

Flower's strategies keep their state (momentum, say) in plain attributes and have no way to save
it. So this goes through the attributes, and those of any strategy inside.
"""

import inspect
from functools import partial
from typing import Any

import numpy as np
from flwr.app import ArrayRecord
from flwr.serverapp.strategy import Strategy

from fl_fair.errors import InputError
from fl_fair.federation.messages import read_weights, weights_record
from fl_fair.runs.checkpoint import Arrays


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
