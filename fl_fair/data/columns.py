"""A table's columns, from a file or from memory, and how one is read as names or as numbers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from fl_fair.core.bands import ROWS_TO_TELL_A_CODE, band_codes, band_names, unknown_code
from fl_fair.core.errors import InputError, InputTypeError, warn
from fl_fair.core.names import suggest
from fl_fair.data.roles import Conventions
from fl_fair.tables.header import column_key
from fl_fair.tables.source import CellError, name_rows
from fl_fair.tables.spelling import MISSING_MARKERS, is_missing, merge_key, unify

if TYPE_CHECKING:
    from fl_fair.tables.table import FileTable


T = TypeVar("T")


class Coded(NamedTuple):
    """A column of names. Row i holds `names[codes[i]]`, or nothing where the code is -1."""

    codes: NDArray[np.integer]
    names: tuple[str, ...]

    def renamed(self, names: Iterable[str | None]) -> "Coded":
        """Give each name a new one. Equal names become one, and `None` becomes missing."""
        known: dict[str, int] = {}
        new = [-1 if name is None else known.setdefault(name, len(known)) for name in names]
        return Coded(np.array([*new, -1], dtype=np.int32)[self.codes], tuple(known))


class Columns(Protocol):
    """A table, from a file or from memory."""

    @property
    def origin(self) -> str:
        """What to call the table in a message."""

    @property
    def names(self) -> Sequence[str]: ...

    def __len__(self) -> int: ...

    def locate(self, chosen: NDArray[np.bool_]) -> str:
        """Where these rows are, such as "rows 3, 8 of north.csv"."""

    def is_numeric(self, name: str) -> bool: ...

    def text(self, name: str) -> NDArray[np.bool_]:
        """The rows whose cell is neither a number nor missing."""

    def numbers(self, name: str, *, skip_text: bool = False) -> NDArray[np.float64]:
        """The column as numbers, with NaN where it is missing. Text is an error unless skipped."""

    def coded(self, name: str, *, label: bool = False) -> Coded:
        """The column as names. As a `label`, 1, 1.0, TRUE and yes are one."""


def find_column(columns: Columns, name: str, *, setting: str) -> str:
    """The table's own spelling of the column that `setting` names."""
    if name in columns.names:
        return name
    for known in columns.names:
        if column_key(known) == column_key(name):
            return known
    raise InputError(
        f"{setting} names the column {name!r}, which {columns.origin} does not have."
        + (suggest(name, columns.names) or f" It has: {', '.join(columns.names[:30])}.")
    )


def code_texts(texts: Sequence[str]) -> Coded:
    """A column of texts, with its names in the order in which they first occur."""
    positions = {text: position for position, text in enumerate(dict.fromkeys(texts))}
    codes = np.fromiter(map(positions.__getitem__, texts), np.int32, len(texts))
    return Coded(codes, tuple(positions))


def number_name(number: float) -> str:
    return str(int(number)) if number.is_integer() else repr(number)


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return np.nan if merge_key(text) in ("", *MISSING_MARKERS) else None


@dataclass(frozen=True)
class ArrayColumns:
    """Columns in memory: arrays of numbers, and `Coded` text."""

    origin: str
    arrays: Mapping[str, NDArray[Any] | Coded]

    @property
    def names(self) -> Sequence[str]:
        return tuple(self.arrays)

    def __len__(self) -> int:
        first = next(iter(self.arrays.values()))
        return len(first.codes if isinstance(first, Coded) else first)

    def locate(self, chosen: NDArray[np.bool_]) -> str:
        return f"{name_rows((np.flatnonzero(chosen) + 1).tolist())} of {self.origin}"

    def is_numeric(self, name: str) -> bool:
        return not isinstance(self.arrays[name], Coded)

    def text(self, name: str) -> NDArray[np.bool_]:
        column = self.arrays[name]
        if not isinstance(column, Coded):
            return np.zeros(len(column), dtype=bool)
        return np.array([*(_number(text) is None for text in column.names), False])[column.codes]

    def numbers(self, name: str, *, skip_text: bool = False) -> NDArray[np.float64]:
        column = self.arrays[name]
        if not isinstance(column, Coded):
            return np.asarray(column, dtype=np.float64)
        if not skip_text and (text := self.text(name)).any():
            where = f"The column {name!r} is not numeric in {self.locate(text)}"
            first = column.names[column.codes[text.argmax()]]
            raise CellError(f"{where}, starting with {first[:60]!r}.", f"{where}.")
        return np.array([*map(_number, column.names), None], dtype=np.float64)[column.codes]

    def coded(self, name: str, *, label: bool = False) -> Coded:
        column = self.arrays[name]
        if isinstance(column, Coded):
            return column
        values, codes = np.unique(column, return_inverse=True)
        if values.dtype.kind != "f":
            return Coded(codes, tuple(map(str, values.tolist())))
        names = (None if np.isnan(value) else number_name(value) for value in values.tolist())
        return Coded(codes, ()).renamed(names)


def frame_columns(frame: Any, origin: str) -> ArrayColumns:
    """The columns of a pandas DataFrame. `origin` is what messages call it."""
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise InputTypeError(
            f"Expected a pandas DataFrame as {origin}; got {type(frame).__name__}."
        )
    names = list(map(str, frame.columns))
    if frame.empty or len(set(names)) < len(names):
        raise InputError(f"Expected some rows, and columns with distinct names, in {origin}.")
    arrays: dict[str, Any] = {}
    for name, (_, column) in zip(names, frame.items(), strict=True):
        if column.dtype.kind in "iu" and not column.hasnans:
            arrays[name] = column.to_numpy()
        elif column.dtype.kind in "iuf":
            arrays[name] = column.to_numpy(dtype=np.float64, na_value=np.nan)
        else:
            codes, values = pd.factorize(column.astype(object))  # only the values that occur
            arrays[name] = Coded(codes, ()).renamed(map(str, values))
    return ArrayColumns(origin, arrays)


@dataclass(frozen=True)
class FileColumns:
    """The columns of a file that was read."""

    table: "FileTable"

    @property
    def origin(self) -> str:
        return str(self.table.source.path)

    @property
    def names(self) -> Sequence[str]:
        return self.table.columns

    def __len__(self) -> int:
        return len(self.table)

    def locate(self, chosen: NDArray[np.bool_]) -> str:
        return f"{name_rows(self.table.row_numbers[chosen].tolist())} of {self.origin}"

    def is_numeric(self, name: str) -> bool:
        return self.table.is_numeric(name)

    def text(self, name: str) -> NDArray[np.bool_]:
        import pyarrow as pa

        from fl_fair.tables.numbers import Numerals

        codes, texts = self.table.cells(name)
        return Numerals(pa.array(texts, pa.string()), self.table.source.options.missing).other[
            codes
        ]

    def numbers(self, name: str, *, skip_text: bool = False) -> NDArray[np.float64]:
        if not skip_text:
            return self.table.numbers(name)
        numbers, kept = np.full(len(self), np.nan), ~self.text(name)
        numbers[kept] = self.table.take(kept).numbers(name)
        return numbers

    def coded(self, name: str, *, label: bool = False) -> Coded:
        return Coded(*self.table.categories(name, label=label))


@dataclass(frozen=True)
class PooledColumns:
    """The columns of several tables, with the rows of each under those of the one before."""

    parts: Sequence[Columns]

    @property
    def origin(self) -> str:
        return f"the {len(self.parts)} pooled files"

    @property
    def names(self) -> Sequence[str]:
        spellings = {column_key(name): name for part in self.parts[1:] for name in part.names}
        first = set(map(column_key, self.parts[0].names))
        return (*self.parts[0].names, *(n for key, n in spellings.items() if key not in first))

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    def locate(self, chosen: NDArray[np.bool_]) -> str:
        masks = np.split(chosen, np.cumsum([len(part) for part in self.parts])[:-1])
        places = [p.locate(mask) for p, mask in zip(self.parts, masks, strict=True) if mask.any()]
        return "; ".join(places[:3]) + (", and in more files" if len(places) > 3 else "")

    def is_numeric(self, name: str) -> bool:
        return all(part.is_numeric(own) for part, own in self._each(name))

    def refuse_mixed(self, name: str) -> None:
        """Refuse a column that is numeric in one file and text in another."""
        text = [part for part, own in self._each(name) if not part.is_numeric(own)]
        if not text:
            return
        for part, own in self._each(name):
            if part.is_numeric(own) and not np.isnan(part.numbers(own)).all():
                raise InputError(
                    f"The column {name!r} is numeric in {part.origin} and text in "
                    f"{text[0].origin}. Add it to data.categorical or to data.numeric."
                )

    def text(self, name: str) -> NDArray[np.bool_]:
        return np.concatenate([part.text(own) for part, own in self._each(name)])

    def numbers(self, name: str, *, skip_text: bool = False) -> NDArray[np.float64]:
        return np.concatenate(
            [part.numbers(own, skip_text=skip_text) for part, own in self._each(name)]
        )

    def coded(self, name: str, *, label: bool = False) -> Coded:
        codes, names = [], list[str]()
        for part, own in self._each(name):
            column = part.coded(own, label=label)
            codes.append(np.where(column.codes < 0, -1, column.codes + len(names)))
            names += column.names
        return Coded(np.concatenate(codes), ()).renamed(names)

    def _each(self, name: str) -> list[tuple[Columns, str]]:
        return [(part, find_column(part, name, setting="Another file")) for part in self.parts]


def read_names(
    columns: Columns, name: str, conventions: Conventions, *, label: bool = False
) -> Coded:
    """A column as names: put in bands, or with its codes named and its spellings merged."""
    if edges := of_column(conventions.bands, name, []):
        codes = band_codes(read_numbers(columns, name, conventions), edges)
        return Coded(codes, band_names(edges))
    column = columns.coded(name, label=label)
    called = {merge_key(c): to for c, to in of_column(conventions.value_names, name, {}).items()}
    if called:
        column = column.renamed(called.get(merge_key(text), text) for text in column.names)
    # The reader has done this within each file, but not for pooled files or a data frame.
    present = [t for t in column.names if not is_missing(t, conventions.missing, label=label)]
    spellings = unify(present, label=label, merge=conventions.merge_spellings)
    if spellings.merged:
        warn(
            f"In the column {name!r} of {columns.origin}, read {spellings.describe()}. "
            "Set data.merge_spellings=false to keep them apart."
        )
    unified = {text: spellings.names[code] for text, code in spellings.codes.items()}
    return column.renamed(map(unified.get, column.names))


def refuse_unknown_codes(columns: Columns, conventions: Conventions) -> None:
    """Ask about a number that would put people of an unknown group into a band."""
    if len(columns) < ROWS_TO_TELL_A_CODE:
        return
    for name in columns.names:
        edges = of_column(conventions.bands, name, [])
        if edges and (code := unknown_code(read_numbers(columns, name, conventions), edges)):
            found = f"in the column {name!r} of {columns.origin} seems to mean that it is unknown"
            raise CellError(
                f"{code} {found}. Empty those cells. A new run can also list it in "
                "data.missing_codes, or give it a band of its own.",
                f"A number in the column {name!r} seems to mean that it is unknown.",
            )


def read_numbers(
    columns: Columns, name: str, conventions: Conventions, *, skip_text: bool = False
) -> NDArray[np.float64]:
    """A column as numbers, with NaN where a cell is empty or holds a code for a missing value."""
    numbers = columns.numbers(name, skip_text=skip_text)
    if missing_codes := of_column(conventions.missing_codes, name, []):
        numbers = np.where(np.isin(numbers, missing_codes), np.nan, numbers)
    too_large = np.abs(numbers) > 1e100
    if too_large.any():
        raise InputError(
            f"The column {name!r} is infinite or beyond 1e100 in "
            f"{columns.locate(too_large)}. Correct those cells, or leave them empty."
        )
    return numbers


def of_column(by_column: Mapping[str, T], name: str, default: T) -> T:
    return next((v for n, v in by_column.items() if column_key(n) == column_key(name)), default)
