"""What an input column holds, where the user has not said: dates, numbers with slips, or IDs."""

import re

import numpy as np
from numpy.typing import NDArray

from fl_fair.core.errors import InputError, warn
from fl_fair.data.columns import Coded, Columns, PooledColumns, read_numbers
from fl_fair.data.roles import Conventions
from fl_fair.data.rows import Converted
from fl_fair.tables.dates import FIRST_SHORT_YEAR, ORDER_PROBLEMS, DateOrder, Dates, shared_order
from fl_fair.tables.spelling import MISSING_MARKERS, merge_key

# With fewer distinct values, a column passes for codes, and with fewer rows, for an ID by chance.
_MANY_VALUES, _ID_ROWS = 11, 20
_ID_NAME = re.compile(r"(?i:(^|[^a-z])(id|uuid|guid|mrn|ssn)($|[^a-z]))|[a-z](Id|ID)$")


def as_dates(
    columns: Columns, name: str, column: Coded, given: DateOrder | None, *, strict: bool = False
) -> tuple[NDArray[np.float64], Converted] | None:
    """The column as days, if all but a few of its cells are dates, or with `strict`, all."""
    dates = Dates.parse(column.names)
    if not dates.found.any():
        return None
    text = not_dates(dates, column)
    found = dates.found[column.codes]
    if (strict and text.any()) or not _are_few(text, found, int(dates.found.sum())):
        return None
    # Each file has its own order of day and month.
    parts = columns.parts if isinstance(columns, PooledColumns) else [columns]
    by_file = np.split(column.codes, np.cumsum([len(part) for part in parts])[:-1])
    orders = [dates.order(codes, given) for codes in by_file]
    days, order = np.concatenate(list(map(dates.days, by_file, orders))), shared_order(orders)
    if dates.short_years and order not in ORDER_PROBLEMS:
        check_century(columns, name, days)
    if text.any():
        _warn_of_text(columns, name, column, text, "dates")
    return days, Converted(dates=order, text=bool(text.any()))


def as_numbers(
    columns: Columns, name: str, column: Coded, conventions: Conventions
) -> tuple[NDArray[np.float64], Converted] | None:
    """The column as numbers, if all but a few of its cells are."""
    text, numbers, distinct = _sorted_cells(columns, name, column)
    if not (text.any() and _are_few(text, numbers, distinct)):
        return None
    try:
        values = read_numbers(columns, name, conventions, skip_text=True)
    except InputError:
        return None  # it stays categories, and gets the warning of `warn_of_numbers`
    _warn_of_text(columns, name, column, text, "numbers")
    return values, Converted(dates=None, text=True)


def warn_of_numbers(columns: Columns, name: str, column: Coded) -> None:
    """Warn of a column that is taken as categories, though it is mostly numbers."""
    if len(column.names) < _MANY_VALUES:
        return
    text, numbers, distinct = _sorted_cells(columns, name, column)
    mostly = distinct >= _MANY_VALUES and numbers.sum() >= 4 * text.sum()
    if mostly or distinct >= 0.8 * len(column.names):
        found = f"but also text: {_quoted(columns, column, text)}" if text.any() else "as text"
        warn(
            f"The column {name!r} holds mostly numbers {found}. It is taken as categories. If it "
            "holds codes, add it to data.categorical. Otherwise correct any text, or name it in "
            "data.missing, and add the column to data.numeric."
        )


def not_dates(dates: Dates, column: Coded) -> NDArray[np.bool_]:
    """The rows that hold neither a date nor a mark for a missing value."""
    return _filled(column) & ~dates.found[column.codes]


def check_century(columns: Columns, name: str, days: NDArray[np.float64]) -> None:
    """Refuse dates with short years that span over half a century.

    Those born in 68 would pass for the youngest. A wrong century for all does no harm, since the
    model gets each date less the mean.
    """
    if np.nanmax(days) - np.nanmin(days) > 50 * 365.25:
        raise InputError(
            f"The dates in the column {name!r} of {columns.origin} have years of two digits, "
            f"which would be read as from {FIRST_SHORT_YEAR} to {FIRST_SHORT_YEAR + 99}, and "
            "their century is not clear. Write them as YYYY-MM-DD."
        )


def looks_like_id(name: str, column: NDArray[np.float64] | Coded) -> bool:
    """Whether the column seems to tell rows or people apart, rather than describe them."""
    values = (
        column.codes[column.codes >= 0] if isinstance(column, Coded) else column[~np.isnan(column)]
    )
    if len(values) < _ID_ROWS or (values % 1).any():
        return False
    distinct = len(np.unique(values))
    if _ID_NAME.search(name):
        # A person may have several rows. With few values, it is a code such as `region_id`.
        return distinct >= max(_MANY_VALUES, len(values) / 20)
    if isinstance(column, Coded):
        return distinct == len(values)
    # Amounts can all differ too, but they are not consecutive, and seldom in rising order.
    counted = np.ptp(values) < 1.25 * distinct or (np.diff(values) > 0).all()
    return bool(counted and distinct >= 0.98 * len(values))


def _sorted_cells(
    columns: Columns, name: str, column: Coded
) -> tuple[NDArray[np.bool_], NDArray[np.bool_], int]:
    """The rows that hold text, those that hold a number, and how many numbers differ."""
    text = columns.text(name) & (column.codes >= 0)
    numbers = ~text & _filled(column)
    return text, numbers, len(np.unique(column.codes[numbers]))


def _filled(column: Coded) -> NDArray[np.bool_]:
    filled = [merge_key(name) not in MISSING_MARKERS for name in column.names]
    return np.array([*filled, False])[column.codes]


def _are_few(text: NDArray[np.bool_], values: NDArray[np.bool_], distinct: int) -> bool:
    """Whether the text is a slip among the values, rather than a category such as "4+"."""
    slips, others = int(text.sum()), int(values.sum())
    most = max(4, others / 100) if distinct >= _MANY_VALUES else 4
    return others > 0 and slips <= min(most, others / 5)


def _warn_of_text(
    columns: Columns, name: str, column: Coded, text: NDArray[np.bool_], kind: str
) -> None:
    warn(
        f"The column {name!r} holds mostly {kind} but also text: {_quoted(columns, column, text)}. "
        "A new run takes those cells as missing. Correct or empty them, or add the column to "
        "data.categorical if it holds codes."
    )


def _quoted(columns: Columns, column: Coded, chosen: NDArray[np.bool_]) -> str:
    """Values of cells, so only for a warning, which stays at the site."""
    codes = list(dict.fromkeys(column.codes[chosen].tolist()))
    shown = [
        f"{column.names[code][:60]!r} in {columns.locate(chosen & (column.codes == code))}"
        for code in codes[:5]
    ]
    return "; ".join(shown) + (f"; and {len(codes) - 5:,} more texts" if len(codes) > 5 else "")
