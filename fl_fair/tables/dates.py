"""Dates as numbers: days since 1970. The order of day, month and year is never guessed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

# How a file writes dates such as 03/04/24. It is "plain" if no date depends on the order.
DateOrder: TypeAlias = Literal[
    "plain", "day first", "month first", "year first", "unclear", "mixed"
]

# The orders that a user can give, by their names as options.
ORDERS: dict[str, DateOrder] = {
    "day-first": "day first",
    "month-first": "month first",
    "year-first": "year first",
}
ORDER_PROBLEMS: dict[DateOrder, str] = {
    "unclear": "may have the day, the month or the year first",
    "mixed": "have day, month and year in one order in some rows, and in another in others",
}

_TIME = r"(?:[t ,]+\d\d?:\d\d(?::\d\d(?:\.\d+)?)? ?(?:[ap]m)? ?(?:z|utc|[+-]\d\d:?(?:\d\d)?)?)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY, _WEEKDAY = r"\d\d?(?:st|nd|rd|th)?", r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
# Only these forms reach pandas, which would also take "May", "3 am" or "1.2" for a date.
_PLAIN = re.compile(
    rf"\d{{4}}[-/](?:0[1-9]|1[0-2])|{_MONTH}[ -]\d{{4}}"
    rf"|{_WEEKDAY}(?:{_DAY}\.?[ /-]?{_MONTH},?[ /-]?|{_MONTH}[ /-]{_DAY},?[ /-])\d{{4}}{_TIME}",
    re.IGNORECASE,
)
_YEAR_FIRST = re.compile(rf"(\d{{4}})[-/.](\d\d?)[-/.](\d\d?)({_TIME})", re.IGNORECASE)
_ANY_ORDER = re.compile(
    # The first part keeps out version numbers, such as 1.2.10.
    rf"(?!(?:\d\.\d\d?|\d\d\.\d)\.\d\d$)(\d\d?)(?:[-/]|\. ?)(\d\d?|{_MONTH})(?:[-/]|\. ?)"
    rf"(\d{{4}}|\d\d)({_TIME})",
    re.IGNORECASE,
)
# As in POSIX, the two-digit years from this one on are in the 1900s.
FIRST_SHORT_YEAR = 1969


@dataclass(frozen=True)
class Dates:
    """A column's distinct texts as days, under each order, with NaN for those that are no date.

    Each array ends in one more NaN, which the code of an empty cell selects.
    """

    readings: dict[DateOrder, NDArray[np.float64]]
    short_years: bool

    @classmethod
    def parse(cls, texts: Sequence[str]) -> "Dates":
        written = [_each_order(text.strip()) for text in texts]
        columns = [tuple(dates[at] for dates, _ in written) for at in range(len(ORDERS))]
        days = {column: _days(column) for column in set(columns)}
        readings = {
            order: days[column] for order, column in zip(ORDERS.values(), columns, strict=True)
        }
        return cls(readings, any(short for _, short in written))

    @property
    def found(self) -> NDArray[np.bool_]:
        """Which texts are a date under some order."""
        return np.logical_or.reduce([~np.isnan(days) for days in self.readings.values()])

    def order(self, codes: NDArray[np.integer], given: DateOrder | None = None) -> DateOrder:
        """The order that the texts at `codes` prove. Where several fit, `given` chooses."""
        codes = codes[self.found[codes]]
        fits = {order: days[codes] for order, days in self.readings.items()}
        fits = {order: days for order, days in fits.items() if not np.isnan(days).any()}
        if not fits:
            return "mixed"
        chosen = given if given in fits else next(iter(fits))
        alike = {order for order, days in fits.items() if np.array_equal(days, fits[chosen])}
        if chosen != given and len(alike) < len(fits):
            return "unclear"
        return "plain" if {"day first", "month first"} <= alike else chosen

    def days(self, codes: NDArray[np.integer], order: DateOrder) -> NDArray[np.float64]:
        return self.readings.get(order, self.readings["day first"])[codes]


def shared_order(orders: Sequence[DateOrder]) -> DateOrder:
    """What holds for several files, of which each was read in its own order."""
    for problem in ORDER_PROBLEMS:
        if problem in orders:
            return problem
    proven = [order for order in dict.fromkeys(orders) if order != "plain"]
    return proven[0] if len(proven) == 1 else "plain"


def _each_order(text: str) -> tuple[tuple[str, ...], bool]:
    """The date with no doubt left in it under each of `ORDERS`, and whether its year is short."""
    if match := _YEAR_FIRST.fullmatch(text):
        return (_written(*match.groups()),) * len(ORDERS), False
    if match := _ANY_ORDER.fullmatch(text):
        first, second, last, time = match.groups()
        year, short = _full_year(last), len(last) == 2
        day_first = _written(year, second, first, time)
        month_first = _written(year, first, second, time) if second.isdigit() else day_first
        year_first = ""
        if short and len(first) == 2:
            year_first = _written(_full_year(first), second, last, time)
        return (day_first, month_first, year_first), short
    return (text if _PLAIN.fullmatch(text) else "",) * len(ORDERS), False


def _full_year(year: str) -> str:
    if len(year) > 2:
        return year
    return str(FIRST_SHORT_YEAR + (int(year) - FIRST_SHORT_YEAR) % 100)


def _written(year: str, month: str, day: str, time: str) -> str:
    if not month.isdigit():
        return f"{day} {month} {year}{time}"
    # pandas would swap a month above 12 with the day.
    return f"{year}-{month:0>2}-{day:0>2}{time}" if int(month) <= 12 else ""


def _days(texts: Sequence[str]) -> NDArray[np.float64]:
    if not any(texts):
        return np.full(len(texts) + 1, np.nan)
    import pandas as pd

    moments = pd.to_datetime([*texts, ""], format="mixed", utc=True, errors="coerce")
    since_1970 = moments.tz_localize(None).to_numpy("datetime64[us]") - np.datetime64(0, "us")
    return since_1970 / np.timedelta64(1, "D")
