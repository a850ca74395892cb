"""Periods of time: read from dates or from ready labels, and named 2024-01, 2024-Q1 or 2024."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from fl_fair.core.errors import InputError
from fl_fair.core.names import listed, natural_order
from fl_fair.tables.dates import ORDER_PROBLEMS, ORDERS, WITH_TIME, Dates
from fl_fair.tables.spelling import MISSING_MARKERS, is_missing, merge_key
from fl_fair.tables.table import FileTable

MAX_PERIODS = 1_000

_YEAR = r"(?P<year>(?:19|20)\d\d)"
_PART = r"(?P<kind>[qhw])(?P<number>\d\d?)"
_MONTH = r"(?P<number>0?[1-9]|1[0-2])"
_LABELS = [
    re.compile(pattern)
    for pattern in (
        rf"{_YEAR}[ ./_-]?{_PART}",
        rf"{_PART}[ ./_-]*{_YEAR}",
        rf"(?P<number>[1-4])(?P<kind>q)[ ./_-]?{_YEAR}",
        rf"{_YEAR}(?:[/m-]|[.]?(?=\d\d$)){_MONTH}",
        rf"{_MONTH}[./-]{_YEAR}",
        _YEAR,
    )
]
_MOST = {"q": 4, "h": 2, "w": 53, "": 12}
# Such as "wave 3", or "FY2024 Q1": labels whose numbers give their order.
_NUMBERED = re.compile(r"[^\W\d]*[ _-]?\d{1,3}|[^\W\d]+ ?\d{2,4}(?:[ _-]?[qhmp]\d\d?)?")
_MONTH_NAME = re.compile(r"jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec")


def period_label(text: str) -> str | None:
    """A ready label in its one spelling, or `None` if the text is not one."""
    key = merge_key(text)
    if not (match := next(filter(None, (label.fullmatch(key) for label in _LABELS)), None)):
        numbered = _NUMBERED.fullmatch(key) and not _MONTH_NAME.match(key)
        return key.upper() if numbered else None
    year, kind, number = (match.groupdict().get(part, "") for part in ("year", "kind", "number"))
    if not number:
        return year
    if not 1 <= int(number) <= _MOST[kind]:
        return None
    return f"{year}-{kind.upper()}{int(number):0{1 if kind in ('q', 'h') else 2}}"


def widened(period: str, per: str) -> str:
    """The month, quarter or year that a period lies in."""
    year, _, part = period.partition("-")
    if re.fullmatch(r"\d{4}", year):
        if per == "year":
            return year
        if part.isdecimal():
            return period if per == "month" else f"{year}-Q{(int(part) + 2) // 3}"
        if per == "quarter" and part.startswith("Q"):
            return period
    raise InputError(f"The period {period!r} does not lie in one {per}. Leave out --per {per}.")


def in_order(periods: Collection[str]) -> list[str]:
    """The periods from first to last. They must be of one kind, or they could overlap."""
    ordered = sorted(periods, key=natural_order)
    kinds = {_kind(period): period for period in ordered}
    if len(kinds) > 1:
        raise InputError(
            f"The periods are of different kinds, such as {listed(kinds.values())}. Give --per "
            "quarter or --per year, or write them alike."
        )
    if len(ordered) > MAX_PERIODS:
        raise InputError(f"There are over {MAX_PERIODS:,} periods. Give --per quarter or year.")
    return ordered


def apart(first: set[str], second: set[str]) -> bool:
    """Whether two sets of periods are known to share no day."""
    return (
        bool(first and second) and not first & second and len(set(map(_kind, first | second))) == 1
    )


def _kind(period: str) -> str:
    return re.sub(r"\d+", "0", period)


class Periods:
    """Reads a column of dates or labels as months or labels, a chunk at a time.

    Only the last row may show whether the day, the month or the year comes first. So rows are
    counted under every reading, and `settled` then chooses.
    """

    def __init__(self, column: str, date_order: str | None) -> None:
        self.column = column
        self._order = None if date_order is None else list(ORDERS).index(date_order)
        self._codes: dict[str, int] = {}
        # Each set of readings, in the order of their codes, with a text that has it.
        self._readings: dict[tuple[str | None, ...], tuple[int, str]] = {}

    def read(self, table: FileTable) -> pd.Categorical:
        """Each row's place among the readings."""
        array = table.array(self.column)
        # A date counts as it is written: its time zone must not move it into another month.
        days = pc.replace_substring_regex(array.dictionary, WITH_TIME, r"\1\3").dictionary_encode()
        texts, places = days.dictionary.to_pylist(), days.indices.to_numpy()
        places = places[array.indices.to_numpy()]
        new = [text for text in texts if text not in self._codes]
        options = table.source.options
        kind = table.source.period_kinds.get(table.find(self.column))
        for text, readings in zip(new, _readings(new, kind), strict=True):
            missing = is_missing(text, options.missing) or merge_key(text) in MISSING_MARKERS
            if missing or (options.private and not self._certain(readings)):
                self._codes[text] = -1
            elif any(readings) if self._order is None else readings[self._order]:
                self._codes[text], _ = self._readings.setdefault(
                    readings, (len(self._readings), text)
                )
            else:
                row = int(table.row_numbers[(places == texts.index(text)).argmax()])
                cause = "is not a date, such as 2024-03-31, or a period, such as 2024-Q1."
                if any(readings):
                    cause = "contradicts --date-order."
                raise table.source.cell_error(self.column, row, text, cause)
        codes = np.array([self._codes[text] for text in texts], dtype=np.int64)[places]
        return pd.Categorical.from_codes(codes, pd.Index(range(len(self._readings)), dtype=object))

    def _certain(self, readings: tuple[str | None, ...]) -> bool:
        """Whether a text has its period whatever the other rows hold."""
        possible = set(readings) if self._order is None else {readings[self._order]}
        return len(possible) == 1 and None not in possible

    def settled(self, where: object) -> dict[int, str]:
        """The period for each code that `read` gave."""
        orders = range(len(ORDERS)) if self._order is None else [self._order]
        fits = [order for order in orders if all(each[order] for each in self._readings)]
        dates = f"{where}: the dates in {self.column!r}"
        if not fits:
            examples = {
                next(text for each, (_, text) in self._readings.items() if not each[order])
                for order in orders
            }
            raise InputError(
                f"{dates} {ORDER_PROBLEMS['mixed']}, as in {listed(sorted(examples))}. Write them "
                "as 2024-03-31."
            )
        for each, (_, text) in self._readings.items():
            if len({each[order] for order in fits}) > 1:
                choices = [f"--date-order {list(ORDERS)[n]} for {each[n]}" for n in fits]
                raise InputError(
                    f"{dates} can be read in several ways, as {text!r} can. Give "
                    f"{', or '.join(choices)}."
                )
        return {code: str(each[fits[0]]) for each, (code, _) in self._readings.items()}


def _readings(texts: list[str], kind: str | None) -> list[tuple[str | None, ...]]:
    """Each text's period under each order of day, month and year, or `None` where it has none."""
    if not texts:
        return []
    # Only in a column of periods is 20240331 surely a date.
    dates = Dates.parse([re.sub(rf"{_YEAR}(\d\d)(\d\d)", r"\1-\2-\3", text) for text in texts])
    periods = [[_period_of(day, kind) for day in days[:-1]] for days in dates.readings.values()]
    return [
        (label,) * len(each) if (label := period_label(text)) else tuple(each)
        for text, *each in zip(texts, *periods, strict=True)
    ]


def _period_of(days: float, kind: str | None) -> str | None:
    """The month of a day since 1970, or its period of the kind that the file states."""
    if np.isnan(days) or (day := pd.Period(ordinal=int(days), freq="D")).year < 1:
        return None
    parts = {
        None: f"-{day.month:02}",
        "q": f"-Q{day.quarter}",
        "h": f"-H{(day.quarter + 1) // 2}",
        "w": f"-W{(day.day_of_year + 6) // 7:02}",  # Stata counts weeks from 1 January.
        "y": "",
    }
    return f"{day.year:04}{parts[kind]}"
