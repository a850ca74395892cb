"""Turns nested values into plain data and a set of arrays, and back, without pickling."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fl_fair.core.errors import InputError

Arrays = dict[str, NDArray[Any]]


def freeze(value: Any, arrays: Arrays, other: Callable[[Any], Any] = lambda value: None) -> Any:
    """The value as plain data for JSON. Its arrays are added to `arrays`.

    `other` may turn a value of any further type into a pair of its kind and its content.
    """
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        arrays[str(len(arrays))] = np.array(value, order="C")
        return ["array" if isinstance(value, np.ndarray) else "scalar", str(len(arrays) - 1)]
    if value is None or isinstance(value, str | int | float):
        return ["value", value]
    if type(value) in (dict, OrderedDict):
        return ["dict", [[freeze(part, arrays, other) for part in pair] for pair in value.items()]]
    if type(value) in (list, tuple):
        return [type(value).__name__, [freeze(entry, arrays, other) for entry in value]]
    return other(value) or ["unsaved", type(value).__name__]


def thaw(saved: Any, arrays: Arrays, other: Callable[[str, Any], Any] | None = None) -> Any:
    """The value that `freeze` was given. `other` gets the kind and content of any further type."""
    kind, content = saved
    match kind:
        case "value":
            return content
        case "array":
            return arrays[content]
        case "scalar":
            return arrays[content][()]
        case "dict":
            return {thaw(key, arrays, other): thaw(item, arrays, other) for key, item in content}
        case "list" | "tuple":
            return (list if kind == "list" else tuple)(thaw(x, arrays, other) for x in content)
    if other is not None:
        return other(kind, content)
    raise InputError(
        f"Cannot resume: the strategy holds a {content if kind == 'unsaved' else kind}, which "
        "could not be saved. Only numbers, text, arrays, and lists and dicts of them can be. "
        "A Method can leave it out of its state_dict."
    )
