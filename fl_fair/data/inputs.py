"""How each column becomes inputs of the model, which are kept compact until a batch is needed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field

from fl_fair.core.errors import InputError
from fl_fair.core.validation import Number, Positive, validate
from fl_fair.data.items import LazyInputs
from fl_fair.data.roles import Conventions
from fl_fair.data.rows import Layout
from fl_fair.tables.dates import DateOrder
from fl_fair.tables.header import column_key

_Mean = Annotated[Number, Field(ge=-1e101, le=1e101)]


@dataclass(frozen=True, eq=False)
class Bins:
    """The bins of all numeric columns, in the units of the standardised numbers.

    Attributes:
        columns: For each bin, which of the numbers it divides.
        starts, slopes: Its input is `clip((number − start) · slope, 0, 1) − centre`.
    """

    columns: NDArray[np.intp]
    starts: NDArray[np.float32]
    slopes: NDArray[np.float32]
    centres: NDArray[np.float32]

    @classmethod
    def of(cls, numeric: Sequence["NumericInput"]) -> "Bins | None":
        each = [
            (position, (low - column.mean) / column.scale, column.scale / (high - low), centre)
            for position, column in enumerate(numeric)
            for (low, high), centre in zip(pairwise(column.edges), column.centres, strict=True)
        ]
        if not each:
            return None
        columns, *others = np.clip(each, -_LARGEST_FACTOR, _LARGEST_FACTOR).T
        return cls(columns.astype(np.intp), *(values.astype(np.float32) for values in others))

    def inputs(self, numbers: NDArray[np.float32]) -> NDArray[np.float32]:
        values = numbers.take(self.columns, axis=1)
        values -= self.starts
        values *= self.slopes
        np.clip(values, 0, 1, out=values)
        values -= self.centres
        return values


@dataclass(frozen=True, eq=False, repr=False)
class Features:
    """Rows of `width` inputs: `numbers`, indicators, of which few are 1, and last the `bins`.

    Attributes:
        numbers: The standardised numbers, `[rows, numbers]`.
        ones: For each categorical column, which input is 1, or -1 if none is.
        places: Which input each of the numbers is, unless they are the first ones.
    """

    numbers: NDArray[np.float32]
    ones: NDArray[np.int32]
    width: int
    places: NDArray[np.intp] | None = None
    bins: Bins | None = None

    def dense(self, index: ArrayLike) -> NDArray[np.float32]:
        """The inputs of the rows at `index`, in an array of shape `index.shape + (width,)`."""
        index = np.asarray(index, dtype=np.intp)
        rows = index.reshape(-1)
        size = rows.size * self.width
        # One spare cell at the end takes the ones that belong nowhere.
        cells = np.zeros(size + 1, dtype=np.float32)
        ones = self.ones.take(rows, axis=0)
        targets = ones + np.arange(0, size, self.width)[:, None]
        targets[ones < 0] = size
        cells[targets.reshape(-1)] = 1
        inputs = cells[:size].reshape(rows.size, self.width)
        places = slice(self.numbers.shape[1]) if self.places is None else self.places
        inputs[:, places] = numbers = self.numbers.take(rows, axis=0)
        if self.bins is not None:
            inputs[:, -len(self.bins.columns) :] = self.bins.inputs(numbers)
        return inputs.reshape(*index.shape, self.width)

    @classmethod
    def concatenate(cls, parts: Sequence["Features"]) -> "Features":
        """The rows of all parts, in order. They must come from one encoding."""
        numbers = np.concatenate([part.numbers for part in parts])
        ones = np.concatenate([part.ones for part in parts])
        return replace(parts[0], numbers=numbers, ones=ones)

    def __len__(self) -> int:
        return len(self.numbers)

    def __repr__(self) -> str:
        return f"Features(rows={len(self)}, width={self.width})"


@dataclass(frozen=True, eq=False)
class EncodedRows:
    """Rows ready for a model. `groups` and `labels` are positions in the encoding's names."""

    features: Features | LazyInputs
    groups: NDArray[np.int64]
    labels: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.labels)


# Keeps a wild value in a held-out row from overflowing the model's 32-bit arithmetic.
LARGEST_INPUT = 1e6
_LARGEST_FACTOR = 1e15


@dataclass(frozen=True)
class NumericInput:
    """Standardised, and 0 where missing. With `missing`, a second input marks those rows.

    With `dates`, the numbers are days since 1970, and it says how the training files wrote them.
    With `edges`, each bin between them is a further input, whose mean is in `centres`.
    """

    name: str
    mean: float
    scale: float
    missing: bool
    dates: DateOrder | None = None
    edges: tuple[float, ...] = ()
    centres: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        validate(f"The mean of {self.name!r}", self.mean, _Mean)
        validate(f"The scale of {self.name!r}", self.scale, Positive)
        ordered = all(low < high for low, high in pairwise(self.edges))
        finite = np.isfinite([*self.edges, *self.centres]).all()
        if not (ordered and finite and len(self.centres) == len(self.edges[1:])):
            raise InputError(f"The bins of {self.name!r} need rising edges, and a centre for each.")

    @property
    def width(self) -> int:
        return 1 + self.missing + len(self.centres)


@dataclass(frozen=True)
class CategoricalInput:
    """An indicator a category, and with `missing` one more. Any other value sets none."""

    name: str
    categories: tuple[str, ...]
    missing: bool

    @property
    def width(self) -> int:
        return len(self.categories) + self.missing


@dataclass(frozen=True, eq=False)
class Translation:
    """Turns the arrays of one table into the agreed inputs."""

    number_columns: NDArray[np.intp]
    means: NDArray[np.float64]
    scales: NDArray[np.float64]
    marked: NDArray[np.intp]
    code_columns: NDArray[np.intp]
    ones: NDArray[np.int32]
    width: int
    places: NDArray[np.intp] | None
    bins: Bins | None

    def __call__(self, numbers: NDArray[np.float64], codes: NDArray[np.int32]) -> Features:
        values = (numbers.take(self.number_columns, axis=1) - self.means) / self.scales
        missing = np.isnan(values)
        values[missing] = 0
        np.minimum(values, LARGEST_INPUT, out=values)
        np.maximum(values, -LARGEST_INPUT, out=values)
        both = np.concatenate([values, missing.take(self.marked, axis=1)], axis=1, dtype=np.float32)
        ones = self.ones.take(codes.take(self.code_columns, axis=1))
        return Features(both, ones, self.width, self.places, self.bins)


# Cached, since thousands of simulated clients share one layout.
@lru_cache(maxsize=64)
def translation(
    layout: Layout,
    inputs: tuple[NumericInput | CategoricalInput, ...],
    conventions: Conventions,
) -> Translation:
    """The columns keep their order. The marks of missing numbers follow the last number.

    The bins come after all other inputs, which so have the same places with and without them.
    """
    numeric = tuple(column for column in inputs if isinstance(column, NumericInput))
    categorical = tuple(column for column in inputs if isinstance(column, CategoricalInput))
    marked = np.flatnonzero([column.missing for column in numeric])
    starts, width = {}, 0
    for each in inputs:
        starts[each.name] = width
        width += each.width if isinstance(each, CategoricalInput) else 1
        if numeric and each is numeric[-1]:
            width += len(marked)
    places = [starts[column.name] for column in numeric]
    places += [places[-1] + 1 + offset for offset in range(len(marked))]
    key = conventions.key
    code_columns = _positions(list(layout.categorical), categorical, "categorical")
    vocabularies = list(layout.categorical.values())
    ones = np.full(layout.starts[-1], -1, dtype=np.int32)
    for column, position in zip(categorical, code_columns, strict=True):
        start = starts[column.name]
        known = {key(name): start + offset for offset, name in enumerate(column.categories)}
        ones[layout.starts[position] : layout.starts[position + 1]] = [
            start + column.width - 1 if column.missing else -1,
            *(known.get(key(name), -1) for name in vocabularies[position].names),
        ]
    return Translation(
        number_columns=_positions(list(layout.numeric), numeric, "numeric"),
        means=np.array([column.mean for column in numeric]),
        scales=np.array([column.scale for column in numeric]),
        marked=marked,
        code_columns=code_columns,
        ones=ones,
        width=sum(column.width for column in inputs),
        places=None if places == list(range(len(places))) else np.array(places, dtype=np.intp),
        bins=Bins.of(numeric),
    )


def _positions(
    names: list[str], wanted: tuple[NumericInput | CategoricalInput, ...], kind: str
) -> NDArray[np.intp]:
    positions = {column_key(name): position for position, name in enumerate(names)}
    for column in wanted:
        if column_key(column.name) not in positions:
            raise InputError(
                f"The encoding needs the {kind} column {column.name!r}, which these rows lack."
            )
    return np.array([positions[column_key(column.name)] for column in wanted], dtype=np.intp)
