"""The state after a round: all that is needed to go on as if nothing had happened."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from fl_fair.core.checks import check_format
from fl_fair.core.errors import InputError
from fl_fair.runs.layout import FORMAT_VERSION

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    round: int
    weights: Arrays
    # Plain data, and the arrays that it refers to by name.
    state: dict[str, Any]
    arrays: Arrays

    def to_bytes(self) -> bytes:
        arrays = {f"weights/{name}": array for name, array in self.weights.items()}
        arrays |= {f"state/{name}": array for name, array in self.arrays.items()}
        # The file sorts its arrays by name, and some strategies go by their order.
        return pack(arrays, round=self.round, order=list(self.weights), state=self.state)

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        arrays, notes = unpack(path)
        return cls(
            round=notes["round"],
            weights={name: arrays.pop(f"weights/{name}") for name in notes["order"]},
            state=notes["state"],
            arrays={name.removeprefix("state/"): array for name, array in arrays.items()},
        )


def pack(arrays: Arrays, **notes: Any) -> bytes:
    """A safetensors file, which holds numbers and text but never code."""
    header = json.dumps({"format_version": FORMAT_VERSION, **notes})
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    return safetensors.numpy.save(contiguous, metadata={"fl-fair": header})


def unpack(path: Path) -> tuple[Arrays, dict[str, Any]]:
    try:
        with safe_open(path, framework="numpy") as file:
            notes = json.loads(file.metadata()["fl-fair"])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is missing or damaged: {error}") from error
    check_format(path, notes, newest=FORMAT_VERSION)
    return arrays, notes


def freeze(value: Any, arrays: Arrays, other: Callable[[Any], Any] = lambda value: None) -> Any:
    """The value as plain data for JSON, without pickling. Its arrays are added to `arrays`.

    `other` may turn a value of any further type into a pair of its kind and its content.
    """
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        arrays[str(len(arrays))] = np.array(value)
        return ["array" if isinstance(value, np.ndarray) else "scalar", str(len(arrays) - 1)]
    if value is None or isinstance(value, str | int | float):
        return ["value", value]
    if type(value) is dict:
        return ["dict", [[freeze(part, arrays, other) for part in pair] for pair in value.items()]]
    if type(value) in (list, tuple):
        return [type(value).__name__, [freeze(entry, arrays, other) for entry in value]]
    return other(value) or ["unsaved", type(value).__name__]


def thaw(saved: Any, arrays: Arrays, other: Callable[[str, Any], Any]) -> Any:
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
    return other(kind, content)
