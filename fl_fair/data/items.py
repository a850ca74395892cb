"""A torch or Hugging Face `Dataset` as rows, whose inputs are read on demand.

An item is `(input, label, group)`, or a dict whose keys are like a table's columns.
"""

import hashlib
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fl_fair.core.errors import InputError, InputTypeError
from fl_fair.core.names import as_name, display, listed

# The shape and type of each tensor of one input, by its key. A lone tensor has the key "".
Shapes = dict[str, tuple[list[int], str]]
# Fixes the random numbers that a Dataset may draw, for a while.
Seeded = Callable[[int], AbstractContextManager[object]]

# The columns that a tuple's second and third entries are read into.
LABEL, GROUP = "label", "group"

_FORM = "(input, label, group), where the input is a tensor or a dict of tensors, or be a dict"
# So many items show whether a Dataset's random changes follow a seed.
_SEEDED_ITEMS = 64


@dataclass(frozen=True, kw_only=True)
class ItemKeys:
    """What to read from an item.

    Attributes:
        label: The key of the label, or `None` to read no label.
        names: The other keys to read as columns, such as the group's. An item may lack them.
        features, exclude: A dict's inputs, as in `data.features` and `data.exclude`.
    """

    label: str | None
    names: Sequence[str]
    features: Sequence[str] = ()
    exclude: Sequence[str] = ()

    def inputs(self, item: Mapping[str, Any]) -> list[str]:
        """By default, the entries that hold many numbers, or else the pictures."""
        if self.features:
            return list(self.features)
        free = [key for key in item if key not in (self.label, *self.names, *self.exclude)]
        arrays = [key for key in free if _is_array(item[key])]
        return arrays or [key for key in free if _is_picture(item[key])]


class ScannedDataset:
    """One Dataset, whose every item has been checked, without keeping its input.

    Attributes:
        columns: Each item's label, group and other names, with "" for a missing one.
        changes: Whether an item has another input when it is read again, as with augmentation.
        checksums: Of each item's input, as it was first read.
        digest: Of all inputs, unless they change in a way that no seed repeats.
    """

    def __init__(
        self, dataset: Any, origin: str, keys: ItemKeys, seeded: Seeded = nullcontext
    ) -> None:
        self.dataset, self.origin, self._keys, self._seeded = dataset, origin, keys, seeded
        self.shapes: Shapes = {}
        self.columns: dict[str, list[str]] = {}
        digest, checksums = hashlib.sha256(), []
        first = first_item(dataset, origin)
        self._inputs = keys.inputs(first) if isinstance(first, Mapping) else None
        with seeded(0):
            for row in range(len(dataset)):
                item = _item(dataset, row, origin)
                values = self._checked_input(item, row)
                digest.update(values)
                checksums.append(zlib.crc32(values))
                self._read_names(item, row)
        self.checksums = np.array(checksums, dtype=np.uint64)
        self.changes = not self._repeats(checksums, seed=1)
        unseeded = self.changes and not self._repeats(checksums[:_SEEDED_ITEMS], seed=0)
        self.digest = "" if unseeded else digest.hexdigest()

    def __len__(self) -> int:
        return len(self.dataset)

    def input(self, row: int) -> Any:
        return self._input_of(self.dataset[row])

    def _input_of(self, item: Any) -> Any:
        if self._inputs is None:
            return item[0]
        arrays = {key: _as_array(item[key]) for key in self._inputs}
        return arrays if len(arrays) > 1 else arrays[self._inputs[0]]

    def _repeats(self, checksums: Sequence[int], *, seed: int) -> bool:
        with self._seeded(seed):
            return all(
                zlib.crc32(self._checked_input(_item(self.dataset, row, self.origin), row)) == known
                for row, known in enumerate(checksums)
            )

    def _checked_input(self, item: Any, row: int) -> bytes:
        where = f"Item {row} of {self.origin}"
        if self._inputs is None:
            sizes = (1, 2, 3) if self._keys.label is None else (3,)
            if not isinstance(item, tuple | list) or len(item) not in sizes:
                size = f" of {len(item)}" if isinstance(item, tuple | list) else ""
                raise InputError(f"{where} is a {type(item).__name__}{size}. It must be {_FORM}.")
        elif not isinstance(item, Mapping):
            raise InputError(f"{where} is a {type(item).__name__}, but item 0 is a dict.")
        elif not self._inputs:
            raise InputError(
                f"{where} has no array of numbers among {listed(list(item))}. Tokenise texts "
                "first, or name the inputs in data.features."
            )
        elif lacking := [k for k in (*self._inputs, self._keys.label) if k and k not in item]:
            raise InputError(f"{where} has no {lacking[0]!r}, only {listed(list(item))}.")
        value = self._input_of(item)
        own = _shapes(value, where)
        self.shapes = self.shapes or own
        check_alike(own, self.shapes, where, "item 0")
        return b"".join(_values(value[key] if key else value, where) for key in own)

    def _read_names(self, item: Any, row: int) -> None:
        named = item if self._inputs else dict(zip((LABEL, GROUP), item[1:], strict=False))
        for key in (self._keys.label, *self._keys.names):
            if key is None or (key not in named and key not in self.columns):
                continue
            subject = f"Item {row} of {self.origin} has a {key} that"
            value = _single(named.get(key), subject)
            classes = self._class_names.get(key)
            if classes and value == -1:  # Hugging Face's mark of a missing value
                value = None
            if key == self._keys.label:
                if value is None or isinstance(value, float):
                    raise InputError(f"{subject} is {value}. Give a whole number or a text.")
            elif classes and isinstance(value, int):
                value = classes[value]
            if key not in self.columns:
                self.columns[key] = [""] * row
            self.columns[key].append("" if value is None else display(as_name(value)))

    @cached_property
    def _class_names(self) -> dict[str, list[str]]:
        return class_names(self.dataset)


@dataclass(frozen=True, eq=False, repr=False)
class LazyInputs:
    """The inputs of some `rows` of Datasets that are laid end to end. They are read on demand."""

    parts: Sequence[ScannedDataset]
    rows: NDArray[np.intp]

    @classmethod
    def of(cls, parts: Sequence[ScannedDataset]) -> "LazyInputs":
        return cls(parts, np.arange(sum(map(len, parts))))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def shapes(self) -> Shapes:
        return self.parts[0].shapes

    def select(self, index: NDArray[Any]) -> "LazyInputs":
        return LazyInputs(self.parts, self.rows[index])

    def read(self) -> list[Any]:
        return [part.input(row) for part, row in self._sources()]

    def changing(self) -> str | None:
        """What to call a Dataset that holds some of these rows and changes its inputs."""
        return next((part.origin for part, _ in self._sources() if part.changes), None)

    def _sources(self) -> Iterator[tuple[ScannedDataset, int]]:
        starts = np.cumsum([0, *map(len, self.parts[:-1])])
        places = np.searchsorted(starts, self.rows, side="right") - 1
        for at, row in zip(places.tolist(), (self.rows - starts[places]).tolist(), strict=True):
            yield self.parts[at], row


def first_item(dataset: Any, origin: str) -> Any:
    if not (hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")):
        raise InputTypeError(
            f"{origin} is a {type(dataset).__name__}. Give a data frame, or a Dataset that has a "
            f"length. An item must be {_FORM}."
        )
    if not len(dataset):
        raise InputError(f"{origin} is empty.")
    return _item(dataset, 0, origin)


def is_hugging_face(dataset: Any) -> bool:
    return hasattr(dataset, "column_names") and hasattr(dataset, "features")


def class_names(dataset: Any) -> dict[str, list[str]]:
    """What the numbers in each `ClassLabel` column of a Hugging Face Dataset stand for."""
    features = dataset.features if is_hugging_face(dataset) else {}
    return {key: kind.names for key, kind in features.items() if hasattr(kind, "int2str")}


def check_alike(own: Shapes, usual: Shapes, where: str, other: str) -> None:
    """Refuse inputs that cannot be put in one batch, or given to one model."""
    if own != usual:
        raise InputError(
            f"{where} has the input {shown(own)}, but {other} has {shown(usual)}. All inputs need "
            "one shape and type: resize images, and pad texts to a fixed length."
        )


def shown(shapes: Shapes) -> str:
    texts = {key: f"{kind}{size}" for key, (size, kind) in shapes.items()}
    return ", ".join(f"{key}: {text}" if key else text for key, text in texts.items())


def _item(dataset: Any, row: int, origin: str) -> Any:
    try:
        return dataset[row]
    except Exception as error:  # A user's code can raise anything.
        raise InputError(f"Item {row} of {origin} cannot be read: {error!r}") from error


def _is_array(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and (isinstance(value[0], Number) or _is_array(value[0]))
    if isinstance(value, np.ndarray) and value.dtype.kind not in "biuf":
        return False
    return getattr(value, "ndim", 0) > 0


def _is_picture(value: Any) -> bool:
    return hasattr(value, "getbands")  # as a Pillow image has


def _as_array(value: Any) -> Any:
    """A picture becomes `[3, height, width]`, from 0 to 1, as in torchvision."""
    if _is_picture(value):
        return np.asarray(value.convert("RGB"), dtype=np.float32).transpose(2, 0, 1) / 255
    return np.asarray(value) if isinstance(value, list | tuple | Number) else value


def _shapes(value: Any, where: str) -> Shapes:
    parts = dict(value) if isinstance(value, Mapping) else {"": value}
    for key, part in parts.items():
        if not (hasattr(part, "shape") and hasattr(part, "dtype")):
            what = f"the input's entry {key!r}" if key else "the input"
            raise InputError(f"{where}: {what} is a {type(part).__name__}, and not a tensor.")
    return {
        str(key): (list(part.shape), str(part.dtype).removeprefix("torch."))
        for key, part in sorted(parts.items())
    }


def _values(part: Any, where: str) -> bytes:
    if hasattr(part, "detach"):  # NumPy lacks some of torch's floating-point types.
        part = (part.float() if part.is_floating_point() else part).detach().cpu()
    values = np.asarray(part)
    if values.dtype.kind == "f" and np.isnan(values).any():
        raise InputError(f"{where} has NaN in its input. Fill it in, or leave the item out.")
    return values.tobytes()


def _single(value: Any, subject: str) -> Any:
    """A label or a name as a plain value, which is `None` for NaN."""
    if isinstance(value, list) or hasattr(value, "shape"):
        if np.prod(shape := np.shape(value)) != 1:
            raise InputError(f"{subject} has the shape {list(shape)}. Give a single value.")
        value = np.ravel(value).item() if isinstance(value, list) else value.item()
    if isinstance(value, float) and np.isnan(value):
        return None
    return int(value) if isinstance(value, float) and value.is_integer() else value
