"""Dates as numbers: days since 1970. The order of day and month is never guessed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

# How a file writes dates such as 03/04/2024. It is "plain" if no date depends on the order.
DateOrder: TypeAlias = Literal["plain", "day first", "month first", "unclear", "mixed"]

ORDER_PROBLEMS: dict[DateOrder, str] = {
    "unclear": "may have the day or the month first",
    "mixed": "have the day first in some rows and the month first in others",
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
_YEAR_LAST = re.compile(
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

    Both arrays end in one more NaN, which the code of an empty cell selects.
    """

    day_first: NDArray[np.float64]
    month_first: NDArray[np.float64]
    short_years: bool

    @classmethod
    def parse(cls, texts: Sequence[str]) -> "Dates":
        written = [_both_orders(text.strip()) for text in texts]
        if not any(day_first for day_first, _, _ in written):
            nothing = np.full(len(texts) + 1, np.nan)
            return cls(nothing, nothing, False)
        day_first, month_first, short = zip(*written, strict=True)
        days = _days(day_first)
        return cls(days, days if month_first == day_first else _days(month_first), any(short))

    @property
    def found(self) -> NDArray[np.bool_]:
        """Which texts are a date under some order."""
        return ~(np.isnan(self.day_first) & np.isnan(self.month_first))

    def order(self, codes: NDArray[np.integer]) -> DateOrder:
        """The order that the texts at `codes` prove."""
        codes = codes[self.found[codes]]
        day_first, month_first = self.day_first[codes], self.month_first[codes]
        if np.isnan(month_first).any():
            return "mixed" if np.isnan(day_first).any() else "day first"
        if np.isnan(day_first).any():
            return "month first"
        return "plain" if np.array_equal(day_first, month_first) else "unclear"

    def days(self, codes: NDArray[np.integer], order: DateOrder) -> NDArray[np.float64]:
        return (self.month_first if order == "month first" else self.day_first)[codes]


def shared_order(orders: Sequence[DateOrder]) -> DateOrder:
    """What holds for several files, of which each was read in its own order."""
    for problem in ORDER_PROBLEMS:
        if problem in orders:
            return problem
    proven = [order for order in dict.fromkeys(orders) if order != "plain"]
    return proven[0] if len(proven) == 1 else "plain"


def _both_orders(text: str) -> tuple[str, str, bool]:
    """The date with no doubt left in it, for each order, and whether its year has two digits."""
    if match := _YEAR_FIRST.fullmatch(text):
        date = _written(*match.groups())
        return date, date, False
    if match := _YEAR_LAST.fullmatch(text):
        first, second, year, time = match.groups()
        if short := len(year) == 2:
            year = str(FIRST_SHORT_YEAR + (int(year) - FIRST_SHORT_YEAR) % 100)
        if not second.isdigit():
            date = f"{first} {second} {year}{time}"
            return date, date, short
        return _written(year, second, first, time), _written(year, first, second, time), short
    return (text, text, False) if _PLAIN.fullmatch(text) else ("", "", False)


def _written(year: str, month: str, day: str, time: str) -> str:
    # pandas would swap a month above 12 with the day.
    return f"{year}-{month:0>2}-{day:0>2}{time}" if int(month) <= 12 else ""


def _days(texts: Sequence[str]) -> NDArray[np.float64]:
    import pandas as pd

    moments = pd.to_datetime([*texts, ""], format="mixed", utc=True, errors="coerce")
    since_1970 = moments.tz_localize(None).to_numpy("datetime64[us]") - np.datetime64(0, "us")
    return since_1970 / np.timedelta64(1, "D")
