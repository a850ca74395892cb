"""What the readers of all formats share: the options, the file's state, and the errors."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fl_fair.core.errors import InputError, warn
from fl_fair.core.validation import Flag, Whole, model


@model()
class ReadOptions:
    """How to read a file, where the file itself does not say.

    Args:
        merge_spellings: Whether `Female` and `female `, or the labels `1` and `yes`, are one value.
        missing: Values that mean "missing" in every column, besides the empty cell.
        decimal: The decimal mark, "." or ",", for numbers such as `1,234`.
        encoding: The encoding of a text file that is not UTF-8 or UTF-16.
        sheet: The sheet of a workbook, where several hold the required columns.
        skip_footer: How many rows at the bottom are not data. `None` refuses a row of totals.
        header: The names of the columns, for a text file that has no header.
        private: Whether to read each row by itself, as differential privacy needs. No row then
            decides how another is read, or causes an error: what cannot be read is missing.
    """

    merge_spellings: Flag = True
    missing: tuple[str, ...] = ()
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    skip_footer: Whole | None = None
    header: tuple[str, ...] | None = None
    private: bool = False

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ','; got {self.decimal!r}.")
        if self.encoding is not None:
            try:
                "".encode(codecs.lookup(self.encoding).name)
            except LookupError:
                raise InputError(f"There is no encoding {self.encoding!r}; try cp1250.") from None


def option(name: str, value: object = None) -> str:
    """How a user sets one of the `ReadOptions`: as a flag, or in a run's config."""
    flag, key = f"--{name.replace('_', '-')}", f"data.{name}"
    return f"{flag} ({key} in a run)" if value is None else f"{flag} {value} ({key} in a run)"


class CellError(InputError):
    """An error that quotes the file's content. Only `without_values` may leave a client."""

    def __init__(self, message: str, without_values: str = "The file cannot be read.") -> None:
        super().__init__(message)
        self.without_values = without_values


@dataclass
class InputFile:
    """A file that is being read, and what its chunks so far have shown."""

    path: Path
    options: ReadOptions
    # Whether the format stores numbers as numbers, so that `1.234` cannot be a thousand.
    typed: bool = False
    # Semicolons go with decimal commas, so there `1.234` may well be a thousand.
    semicolons: bool = False
    # The decimal marks seen in the first rows, and so far in each column.
    marks: set[str] = field(default_factory=set)
    column_marks: dict[str, set[str]] = field(default_factory=dict)
    # The columns whose dates stand for a longer period, as Stata's quarters do: q, h, w or y.
    period_kinds: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def note(self, message: str) -> None:
        """Warn once about how the file was read, and keep the message for the results."""
        message = f"{self.path}: {message}"
        if message not in self.notes:
            self.notes.append(message)
            warn(message)

    def cell_error(self, column: str, row: int, value: str, cause: str) -> CellError:
        return CellError(
            f"{self.path}, row {row}, column {column!r}: {value[:60]!r} {cause}",
            f"A value in the column {column!r} {cause}",
        )


def name_rows(numbers: Sequence[int], total: int | None = None) -> str:
    """Such as "row 3", or "rows 3, 8, 9, 12, 20 and 31 more" if `total` is 36."""
    total = len(numbers) if total is None else total
    shown = [str(number) for number in numbers[:5]]
    more = f" and {total - len(shown):,} more" if total > len(shown) else ""
    return f"{'row' if total == 1 else 'rows'} {', '.join(shown)}{more}"
