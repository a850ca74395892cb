"""Periods of time: read from dates or from ready labels, and named 2024-01, 2024-Q1 or 2024."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from fl_fair.core.errors import InputError
from fl_fair.core.names import listed, natural_order
from fl_fair.files.dates import Dates
from fl_fair.files.spelling import MISSING_MARKERS, is_missing, merge_key
from fl_fair.files.table import FileTable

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
# A date counts as it is written: its time zone must not move it into another month.
_TIME = r"[Tt ,]+\d\d?:\d\d.*$"
_DAY_FIRST, _MONTH_FIRST = 0, 1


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

    Only the last row may show whether the day or the month comes first. So rows are counted under
    both readings, and `settled` then chooses.
    """

    def __init__(self, column: str, date_order: str | None) -> None:
        self.column = column
        self._order = {"day-first": _DAY_FIRST, "month-first": _MONTH_FIRST}.get(date_order or "")
        self._codes: dict[str, int] = {}
        # Each pair of readings, in the order of their codes, with a text that has it.
        self._readings: dict[tuple[str | None, ...], tuple[int, str]] = {}

    def read(self, table: FileTable) -> pd.Categorical:
        """Each row's place among the readings."""
        array = table.array(self.column)
        days = pc.replace_substring_regex(array.dictionary, _TIME, "").dictionary_encode()
        texts, places = days.dictionary.to_pylist(), days.indices.to_numpy()
        places = places[array.indices.to_numpy()]
        new = [text for text in texts if text not in self._codes]
        for text, readings in zip(new, _readings(new), strict=True):
            if is_missing(text, table.source.options.missing) or merge_key(text) in MISSING_MARKERS:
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
        codes = np.array([self._codes[text] for text in texts])[places]
        return pd.Categorical.from_codes(codes, pd.Index(range(len(self._readings)), dtype=object))

    def settled(self, where: object) -> dict[int, str]:
        """The period for each code that `read` gave."""
        fits = [n for n in (_DAY_FIRST, _MONTH_FIRST) if all(pair[n] for pair in self._readings)]
        examples = {
            pair.index(None): text for pair, (_, text) in self._readings.items() if None in pair
        }
        dates = f"{where}: the dates in {self.column!r}"
        if not fits:
            raise InputError(
                f"{dates} have the day first in some rows and the month first in others, as in "
                f"{listed(examples.values())}. Write them as 2024-03-31."
            )
        unclear = [text for (one, other), (_, text) in self._readings.items() if one != other]
        if self._order is None and len(fits) == 2 and unclear:
            raise InputError(
                f"{dates} may have the day or the month first, as in {unclear[0]!r}. Give "
                "--date-order day-first or --date-order month-first."
            )
        order = fits[0] if self._order is None else self._order
        return {code: str(pair[order]) for pair, (code, _) in self._readings.items()}


def _as_date(text: str) -> str:
    """Respells what is surely a date only in a column of periods: 20240331, 2024-Mar, 31.3.2024."""
    text = re.sub(rf"{_YEAR}(\d\d)(\d\d)", r"\1-\2-\3", text.strip().removesuffix("."))
    return re.sub(rf"^{_YEAR}[ /-]([A-Za-z]{{3,9}})$", r"\2 \1", text)


def _readings(texts: list[str]) -> list[tuple[str | None, ...]]:
    """Each text's period if the day comes first and if the month does, or `None` for neither."""
    dates = Dates.parse([_as_date(text) for text in texts])
    months = [
        [None if np.isnan(day) else str(np.datetime64(int(day), "D"))[:7] for day in days[:-1]]
        for days in (dates.day_first, dates.month_first)
    ]
    return [
        (label, label) if (label := period_label(text)) else tuple(pair)
        for text, *pair in zip(texts, *months, strict=True)
    ]
