"""A torch `Dataset` as rows: items are `(input, label, group)`, and inputs are read on demand."""

import hashlib
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fl_fair.core.errors import InputError, InputTypeError
from fl_fair.core.names import as_name, display

# The shape and type of each tensor of one input, by its key. A lone tensor has the key "".
Shapes = dict[str, tuple[list[int], str]]

_FORM = "(input, label, group), where the input is a tensor or a dict of tensors"


@dataclass(frozen=True, eq=False, repr=False)
class Items:
    """The inputs of one or more data sets, laid end to end."""

    parts: Sequence[Any]
    shapes: Shapes

    def take(self, index: NDArray[np.intp]) -> list[Any]:
        ends = list(accumulate(map(len, self.parts)))
        places = [(bisect_right(ends, row), row) for row in index.tolist()]
        return [self.parts[at][row - ends[at] + len(self.parts[at])][0] for at, row in places]


@dataclass(frozen=True, eq=False, repr=False)
class LazyInputs:
    """Some rows' inputs, which stay in their data set until a batch needs them."""

    items: Items
    index: NDArray[np.intp]

    def __len__(self) -> int:
        return len(self.index)


class Scanned(NamedTuple):
    """What one pass tells of a data set. `digest` is of all its inputs."""

    shapes: Shapes
    labels: list[str]
    groups: list[str]
    digest: str


def scan(dataset: Any, origin: str, *, labelled: bool = True) -> Scanned:
    """Check every item once, without keeping its input.

    Unless it is `labelled`, labels are not read, and an item may end after its input or its label.
    """
    if not (hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")):
        raise InputTypeError(
            f"{origin} is a {type(dataset).__name__}. Give a data frame, or a torch Dataset that "
            f"has a length and whose items are {_FORM}."
        )
    if not len(dataset):
        raise InputError(f"{origin} is empty.")
    shapes: Shapes = {}
    labels, groups, digest = [], [], hashlib.sha256()
    for row in range(len(dataset)):
        where = f"Item {row} of {origin}"
        try:
            item = dataset[row]
        except Exception as error:  # A user's code can raise anything.
            raise InputError(f"{where} cannot be read: {error!r}") from error
        if not isinstance(item, tuple | list) or len(item) not in ((3,) if labelled else (1, 2, 3)):
            size = f" of {len(item)}" if isinstance(item, tuple | list | Mapping) else ""
            raise InputError(f"{where} is a {type(item).__name__}{size}. It must be {_FORM}.")
        own = _shapes(item[0], where)
        shapes = shapes or own
        check_alike(own, shapes, where, "item 0")
        for key in own:
            digest.update(_values(item[0][key] if key else item[0], where))
        if labelled:
            labels.append(_name(item[1], f"{where} has a label that"))
        if len(item) == 3:
            groups.append(_name(item[2], f"{where} has a group that"))
    return Scanned(shapes, labels, groups, digest.hexdigest())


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


def _shapes(value: Any, where: str) -> Shapes:
    parts = dict(value) if isinstance(value, Mapping) else {"": value}
    for key, part in parts.items():
        if not (hasattr(part, "shape") and hasattr(part, "dtype")):
            what = f"the input's entry {key!r}" if key else "the input"
            raise InputError(f"{where}: {what} is a {type(part).__name__}. An item is {_FORM}.")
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


def _name(value: Any, subject: str) -> str:
    """A label or a group as text, which is how a table holds them too."""
    if hasattr(value, "shape"):
        if np.prod(value.shape) != 1:
            raise InputError(f"{subject} has the shape {list(value.shape)}. Give a single value.")
        value = value.item()
    if value is None or (isinstance(value, float) and not value.is_integer()):
        raise InputError(f"{subject} is {value}. Give a whole number or a text.")
    return display(as_name(int(value) if isinstance(value, float) else value))
