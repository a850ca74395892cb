"""What each column of a table is for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field

from fl_fair.core.errors import InputError
from fl_fair.core.names import Name, name_order
from fl_fair.core.validation import Count, Number, Positive, validate
from fl_fair.tables.dates import ORDERS
from fl_fair.tables.source import ReadOptions
from fl_fair.tables.spelling import merge_key, truth


@dataclass(frozen=True, kw_only=True)
class Conventions:
    """How a table is to be understood. It is saved with a model, so new rows are read alike.

    Attributes:
        positive: The favourable class, if the user or the data set names one.
        value_names: For a column of codes, what each code is called.
        missing_codes: For a column of numbers, those that stand for a missing value.
        bands: For a sensitive column of numbers, the edges that divide it into groups.
        missing: Texts that stand for a missing value in any column.
        decimal: The decimal mark, where the file does not show it.
    """

    label: str
    sensitive: tuple[str, ...]
    positive: str | None = None
    merge_spellings: bool = True
    value_names: dict[str, dict[str, str]] = field(default_factory=dict, hash=False)
    missing_codes: dict[str, list[float]] = field(default_factory=dict, hash=False)
    bands: dict[str, list[float]] = field(default_factory=dict, hash=False)
    missing: tuple[str, ...] = ()
    decimal: str | None = None

    def key(self, name: Name, *, label: bool = False) -> Name:
        """What two spellings of one category, group or class have in common."""
        if isinstance(name, tuple):
            return tuple(map(self.key, name))
        return merge_key(str(name), label=label) if self.merge_spellings else name

    def read_options(self, **others: Any) -> ReadOptions:
        own = {key: getattr(self, key) for key in ("merge_spellings", "missing", "decimal")}
        return ReadOptions(**(own | others))

    def to_dict(self) -> dict[str, Any]:
        plain = {**vars(self), "sensitive": list(self.sensitive), "missing": list(self.missing)}
        # Stored runs know their clients by a digest of this, which may predate the key.
        return {key: value for key, value in plain.items() if key != "bands" or value}


@dataclass(frozen=True)
class Scale:
    """A number x is given to the model as (x − mean) / scale."""

    mean: float
    scale: float

    def __post_init__(self) -> None:
        validate("A mean in data.schema", self.mean, Annotated[Number, Field(ge=-1e100, le=1e100)])
        validate("A scale in data.schema", self.scale, Annotated[Positive, Field(le=1e100)])


@dataclass(frozen=True, kw_only=True)
class Roles:
    """The columns' roles. A column that is given none is an input.

    Attributes:
        use_sensitive: Whether the sensitive columns are inputs. With `None`, those in `features`.
        person: The column with the ID that all of one person's rows share.
        controls: The columns within whose strata the test rows are counted.
        split_column: The column that says whether a row is for training, validation or test.
        test_is_fixed: With that column, no further test rows are drawn.
        features: The only inputs, if not all other columns are.
        keep_order: The model gets the columns as given. Otherwise the numeric ones come first,
            and each kind is sorted by name.
        schema: A column's categories or scale, where they are known without looking at rows.
        private: The table is read by `schema` alone, as privacy=dp needs.
        public: The rows are published, so every category in them counts as part of the schema.
        min_count: The fewest training rows behind any statistic that a client sends.
        date_order: How to read the dates of a file that does not show their order.
    """

    conventions: Conventions
    use_sensitive: bool | None
    min_count: int
    client: str | None = None
    person: str | None = None
    controls: tuple[str, ...] = ()
    split_column: str | None = None
    test_is_fixed: bool = True
    features: tuple[str, ...] | None = None
    keep_order: bool = False
    exclude: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    schema: Mapping[str, tuple[str, ...] | Scale] = field(default_factory=dict)
    private: bool = False
    public: bool = False
    drop_missing: bool = False
    date_order: str | None = None

    def __post_init__(self) -> None:
        validate("data.min_count", self.min_count, Count)
        if self.date_order not in (None, *ORDERS):
            raise InputError(
                f"data.date_order must be one of {', '.join(ORDERS)}; got {self.date_order!r}."
            )


def is_positive(name: Name, conventions: Conventions) -> bool:
    """Whether this class is the one named as favourable, or else one that says yes."""
    if conventions.positive is None:
        return truth(name) is True
    return conventions.key(name, label=True) == conventions.key(conventions.positive, label=True)


def ordered_classes(names: Iterable[Name], conventions: Conventions) -> list[Name]:
    """The classes in order. Of two, the positive one is last."""
    classes = sorted(names, key=name_order)
    if len(classes) == 2:
        classes.sort(key=lambda name: is_positive(name, conventions))
    return classes
