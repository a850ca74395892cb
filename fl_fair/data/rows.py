"""Rows as arrays, before the sites have agreed on an encoding."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fl_fair.core.names import Name
from fl_fair.data.items import LazyInputs
from fl_fair.data.roles import Conventions, Scale
from fl_fair.privacy.left_out import LeftOut
from fl_fair.tables.dates import DateOrder

TRAIN, VALIDATION, TEST = range(3)
NO_GROUP = NO_CLIENT = -1


@dataclass(frozen=True)
class Vocabulary:
    """A categorical column's values, and those that are public knowledge, if any."""

    names: tuple[str, ...]
    public: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Converted:
    """How a column of text became numbers.

    Attributes:
        dates: How its dates are written, if it holds dates.
        text: Whether a few cells held other text, and count as missing.
    """

    dates: DateOrder | None
    text: bool


@dataclass(frozen=True, eq=False)
class Layout:
    """What the input arrays of one table mean.

    A column with no value at all is both numeric and categorical: other sites decide.

    Attributes:
        order: The columns in the order in which the model is to get them.
        ids: The columns that look like IDs.
    """

    numeric: dict[str, Scale | None]
    categorical: dict[str, Vocabulary]
    order: list[str] = field(default_factory=list)
    converted: dict[str, Converted] = field(default_factory=dict)
    ids: set[str] = field(default_factory=set)

    @cached_property
    def starts(self) -> list[int]:
        """Where each categorical column's codes begin, and the last one's end.

        A column's first code means missing, and its names follow.
        """
        sizes = [len(vocabulary.names) + 1 for vocabulary in self.categorical.values()]
        return np.cumsum([0, *sizes]).tolist()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Dataset:
    """One table. Missing numbers are NaN, and the other arrays hold codes.

    Attributes:
        groups: A row may have `NO_GROUP`.
        clients: A held-out row may have `NO_CLIENT`.
        strata: Each row's place among `stratum_names`, if there are controls.
        persons: A hash of each row's person, if people may have several rows.
        parts: `TRAIN`, `VALIDATION` or `TEST` for each row, if the user has said so.
        fixed_parts: The held-out parts to which no row is added by a draw.
    """

    conventions: Conventions
    min_count: int
    layout: Layout
    numbers: NDArray[np.float64]
    codes: NDArray[np.int32]
    groups: NDArray[np.int64]
    group_names: tuple[Name, ...]
    labels: NDArray[np.int64]
    class_names: tuple[Name, ...]
    clients: NDArray[np.int64] | None
    client_names: tuple[str, ...]
    dropped_rows: int
    persons: NDArray[np.uint64] | None = None
    strata: NDArray[np.int64] | None = None
    stratum_names: tuple[Name, ...] = ()
    parts: NDArray[np.int64] | None = None
    fixed_parts: frozenset[int] = frozenset()
    items: LazyInputs | None = None  # the inputs, if they are a torch Dataset's and not columns
    left_out: LeftOut | None = None  # by a private run's schema, in place of `dropped_rows`

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True, eq=False, repr=False)
class Rows:
    """Some rows of a table. Clients in one process share the table, which is never changed."""

    dataset: Dataset
    index: NDArray[np.intp]

    def __len__(self) -> int:
        return len(self.index)

    @property
    def persons(self) -> NDArray[np.uint64] | None:
        return None if self.dataset.persons is None else self.dataset.persons[self.index]

    def of_distinct_people(self) -> "Rows":
        """One row of each person."""
        if self.persons is None:
            return self
        return Rows(self.dataset, self.index[np.unique(self.persons, return_index=True)[1]])

    def __repr__(self) -> str:
        return f"Rows({len(self)})"


@dataclass(frozen=True, eq=False)
class ClientRows:
    """One client's rows. `dropped_rows` were left out, on request, for want of a group or label.

    Of the clients that share a table, the first has its `dropped_rows` and its `left_out`.
    Only training rows may lack a group: `ungrouped_test_rows` were taken out of `test` for that.
    A real client's `dealt` parts hold rows that name no client, and only follow its mix.
    """

    name: str
    train: Rows
    validation: Rows
    test: Rows
    dropped_rows: int = 0
    left_out: LeftOut | None = None
    ungrouped_test_rows: int = 0
    dealt: tuple[str, ...] = ()
