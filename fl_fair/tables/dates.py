"""Dates as numbers: days since 1970. The order of day, month and year is never guessed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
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

# The forms of a date, once `_date_and_time` has respelt it. pandas gets them one by one, since left
# to itself it would guess the order, and take "May" or "3 am" for a date.
_CLEAR = ("%Y-%m-%d", "%d-%b-%Y", "%b-%d-%Y", "%Y-%b-%d", "%Y-%m", "%b-%Y", "%Y-%b")
_FORMATS: dict[DateOrder, tuple[str, ...]] = {
    "day first": ("%d-%m-%Y", "%d-%m-%y", "%d-%b-%y"),
    "month first": ("%m-%d-%Y", "%m-%d-%y", "%d-%b-%y"),
    "year first": ("%y-%m-%d", "%y-%b-%d"),
}
# A date, and its time. SAS puts a colon between them, as in 31MAR2024:09:30:00.
WITH_TIME = r"(?i)^(.*?[a-z]{3}\d{2,4}):(\d\d?:\d\d.*)$|^(.*?)[t ,]+(\d\d?:\d\d.*)$"
# A number, a range such as 2024-5, a version such as 1.2.10, or a list of numbers.
_NO_DATE = re.compile(r"-?\d+[.,]\d+|\d{4}[-/]\d|(?:\d\.\d\d?|\d\d\.\d)\.\d\d|[\d ,]+")
_ORNAMENTS = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? |(?<=\d)(?:st|nd|rd|th)\b")
_MONTH = re.compile(
    r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:r?uary|ch|il|ust|t?ember|ober|[ety])?_?"
)

# As in POSIX, the two-digit years from this one on are in the 1900s.
FIRST_SHORT_YEAR = 1969


@dataclass(frozen=True)
class Dates:
    """A column's distinct texts as days, under each order, with NaN for those that are no date.

    Each array ends in one more NaN, which the code of an empty cell selects.
    """

    readings: dict[DateOrder, NDArray[np.float64]]
    short: NDArray[np.bool_]  # the texts whose year has two digits

    @classmethod
    def parse(cls, texts: Sequence[str]) -> "Dates":
        parts = [_date_and_time(text.strip()) for text in (*texts, "")]
        dates = [date for date, _ in parts]
        times = [f"1970-01-01 {time}" if date else "" for date, time in parts]
        clear, of_day = _days(dates, _CLEAR), _days(times, ["mixed"])
        readings = {
            order: np.fmax(clear, _days(dates, formats)) + of_day
            for order, formats in _FORMATS.items()
        }
        short = [bool(date) and not re.search(r"\d{4}", date) for date in dates]
        return cls(readings, np.array(short))

    @property
    def short_years(self) -> bool:
        return bool(self.short.any())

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

    def evidence(self) -> list[int]:
        """The places of a few texts that show the same order, span and short years as all do."""
        readings = list(self.readings.values())
        signs = [
            self.short,
            *(self.found & np.isnan(days) for days in readings),
            *(np.abs(one - other) > 0 for one, other in combinations(readings, 2)),
            *(np.nan_to_num(sign * days, nan=-np.inf) for days in readings for sign in (1, -1)),
        ]
        return [int(sign.argmax()) for sign in signs]

    def days(self, codes: NDArray[np.integer], order: DateOrder) -> NDArray[np.float64]:
        return self.readings.get(order, self.readings["day first"])[codes]


def shared_order(orders: Sequence[DateOrder]) -> DateOrder:
    """What holds for several files, of which each was read in its own order."""
    for problem in ORDER_PROBLEMS:
        if problem in orders:
            return problem
    proven = [order for order in dict.fromkeys(orders) if order != "plain"]
    return proven[0] if len(proven) == 1 else "plain"


def _date_and_time(text: str) -> tuple[str, str]:
    """`Sunday, March 31st 2024 9:30` as `mar-31-2024` and `9:30`. The date is "" if it is none."""
    date, time = text.lower(), ""
    if match := re.match(WITH_TIME, text):
        date, time = (match[1] or match[3]).lower(), match[2] or match[4]
    if _NO_DATE.fullmatch(date):
        return "", ""
    date = _MONTH.sub(r"-\1-", _ORNAMENTS.sub("", date))
    date = re.sub(r"[-/., ]+", "-", date).strip("-")
    return (date, time) if re.fullmatch(r"\w{1,4}(-\w{1,4}){1,2}", date) else ("", "")


def _days(texts: Sequence[str], formats: Sequence[str]) -> NDArray[np.float64]:
    days = np.full(len(texts), np.nan)
    if not any(texts):
        return days
    import pandas as pd

    for form in formats:
        moments = pd.to_datetime(list(texts), format=form, utc=True, errors="coerce")
        since_1970 = moments.tz_localize(None).to_numpy("datetime64[us]") - np.datetime64(0, "us")
        days = np.fmax(days, since_1970 / np.timedelta64(1, "D"))
    return days
