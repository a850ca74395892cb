"""The state after a round: all that is needed to go on as if nothing had happened."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from fl_fair.core import migrations
from fl_fair.core.errors import InputError
from fl_fair.core.packing import Arrays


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
        arrays, stored = _read(path)
        notes = migrations.checkpoint(path, stored)
        return cls(
            round=notes["round"],
            weights={name: arrays.pop(f"weights/{name}") for name in notes["order"]},
            state=notes["state"],
            arrays={name.removeprefix("state/"): array for name, array in arrays.items()},
        )


def pack(arrays: Arrays, **notes: Any) -> bytes:
    """A safetensors file, which holds numbers and text but never code."""
    header = json.dumps({"format_version": migrations.RUN_FORMAT, **notes})
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    return safetensors.numpy.save(contiguous, metadata={"fl-fair": header})


def unpack(path: Path) -> tuple[Arrays, dict[str, Any]]:
    arrays, notes = _read(path)
    return arrays, migrations.run_file(path, notes)


def _read(path: Path) -> tuple[Arrays, Any]:
    try:
        with safe_open(path, framework="numpy") as file:
            notes = json.loads(file.metadata()["fl-fair"])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is missing or damaged: {error}") from error
    return arrays, notes
