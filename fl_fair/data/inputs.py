"""How each column becomes inputs of the model."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from fl_fair.data.dates import DateOrder
from fl_fair.data.features import Features
from fl_fair.data.reading.header import column_key
from fl_fair.data.roles import Conventions
from fl_fair.data.rows import Layout
from fl_fair.errors import InputError
from fl_fair.settings.checks import check_number

# Keeps a wild value in a held-out row from overflowing the model's 32-bit arithmetic.
_LARGEST_INPUT = 1e6


@dataclass(frozen=True)
class NumericInput:
    """Standardised, and 0 where missing. With `missing`, a second input marks those rows.

    With `dates`, the numbers are days since 1970, and it says how the training files wrote them.
    """

    name: str
    mean: float
    scale: float
    missing: bool
    dates: DateOrder | None = None

    def __post_init__(self) -> None:
        check_number(f"The mean of {self.name!r}", self.mean, least=-1e101, most=1e101)
        check_number(f"The scale of {self.name!r}", self.scale, above=True)

    @property
    def width(self) -> int:
        return 1 + self.missing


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

    def __call__(self, numbers: NDArray[np.float64], codes: NDArray[np.int32]) -> Features:
        values = (numbers.take(self.number_columns, axis=1) - self.means) / self.scales
        missing = np.isnan(values)
        values[missing] = 0
        np.minimum(values, _LARGEST_INPUT, out=values)
        np.maximum(values, -_LARGEST_INPUT, out=values)
        both = np.concatenate([values, missing.take(self.marked, axis=1)], axis=1, dtype=np.float32)
        return Features(
            both, self.ones.take(codes.take(self.code_columns, axis=1)), self.width, self.places
        )


# Cached, since thousands of simulated clients share one layout.
@lru_cache(maxsize=64)
def translation(
    layout: Layout,
    inputs: tuple[NumericInput | CategoricalInput, ...],
    conventions: Conventions,
) -> Translation:
    """The columns keep their order. The marks of missing numbers follow the last number."""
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
        width=width,
        places=None if places == list(range(len(places))) else np.array(places, dtype=np.intp),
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
