"""Text to numbers, with either decimal mark and without guessing what `1,234` means."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fl_fair.tables.source import InputFile, ReadOptions, option
from fl_fair.tables.spelling import MISSING_MARKERS

_EXPONENT = r"([eE][+-]?[0-9]+)?"
_PLAIN = rf"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+){_EXPONENT}"
# Reads as a thousand or as a fraction, depending on the mark.
_EITHER = {mark: rf"[+-]?[1-9][0-9]{{0,2}}[{mark}][0-9]{{3}}" for mark in ".,"}
# One number has one kind of separator, so the comma of 1 000,000 can only be a decimal mark.
_THOUSANDS = {mark: rf"(([{mark}][0-9]{{3}})+|( [0-9]{{3}})+|(['’][0-9]{{3}})+)" for mark in ".,"}
_WRITTEN_WITH = {
    mark: rf"[+-]?([0-9]+[{mark}]?[0-9]*{_EXPONENT}|[{mark}][0-9]+{_EXPONENT}"
    rf"|[1-9][0-9]{{0,2}}{_THOUSANDS[other]}([{mark}][0-9]*)?)"
    for mark, other in (".,", ",.")
}
_SPACES = r"[\s\x{200b}\x{feff}]+"


class Numerals:
    """The distinct texts of a column, sorted into missing ones, numbers and the rest."""

    def __init__(self, texts: pa.Array, missing: Iterable[str]) -> None:
        self._percent = np.zeros(len(texts), dtype=bool)
        markers = pc.utf8_lower(_tidied(pa.array(["", *MISSING_MARKERS, *missing])))
        # Millions of scores are all distinct, so the usual column takes a shorter way.
        plain = _matches(texts, _PLAIN).all()
        if not plain:
            texts = _tidied(texts)
        self.missing = _flags(pc.is_in(pc.utf8_lower(texts), markers))
        if plain:
            point = ~self.missing
            comma = point & ~_flags(pc.match_substring(texts, "."))
            comma |= point & _matches(texts, _EITHER["."])
        else:
            self._percent = _flags(pc.ends_with(texts, "%"))
            texts = pc.replace_substring_regex(texts, r"^[$€£] ?| ?[%$€£]$", "")
            texts = pc.replace_substring(texts, "−", "-")
            point, comma = (_matches(texts, _WRITTEN_WITH[mark]) & ~self.missing for mark in ".,")
        self._texts = texts
        self._reads = {".": point, ",": comma}
        self.other = ~(self.missing | point | comma)

    def marks(self) -> set[str]:
        """The decimal marks that some value proves."""
        point, comma = self._reads["."], self._reads[","]
        return {mark for mark, only in ((".", point > comma), (",", comma > point)) if only.any()}

    def kinds(self) -> list[NDArray[np.bool_]]:
        """The texts that are no number, that prove either mark, and that need one to be read."""
        point, comma = self._reads["."], self._reads[","]
        return [self.other, point > comma, comma > point, *map(self._either, ".,")]

    def _either(self, written: str) -> NDArray[np.bool_]:
        return _matches(self._texts, _EITHER[written]) & ~self.missing

    def convert(
        self, source: InputFile, column: str
    ) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """The numbers, with NaN for the rest, and which texts could be read in two ways."""
        seen = source.column_marks.setdefault(column, set())
        if not source.options.private:
            seen |= self.marks()
        use_comma = self._reads[","] > self._reads["."]
        unclear = np.zeros(len(self._texts), dtype=bool)
        for written in ".,":
            either = self._either(written)
            mark = _decimal_mark(source, seen, written)
            if mark is None:
                unclear |= either
                continue
            if mark == ",":
                use_comma |= either
            if mark != written and either.any() and not (seen or source.options.decimal):
                source.note(
                    f"read {written!r} in the column {column!r} as a thousands separator, since "
                    f"other columns have {mark!r} as the decimal mark. "
                    f"If not, give {option('decimal')}."
                )
        values = np.full(len(self._texts), np.nan)
        for mark, chosen in ((".", self._reads["."] & ~use_comma), (",", use_comma)):
            texts = self._texts.filter(pa.array(chosen))
            texts = pc.replace_substring_regex(texts, rf"[^0-9eE+{mark}\-]", "")
            values[chosen] = pc.cast(pc.replace_substring(texts, ",", "."), pa.float64()).to_numpy()
        # Dividing by 100 would leave 57.3% a hair away from the threshold 0.573.
        for place in np.flatnonzero(self._percent & np.isfinite(values)):
            values[place] = float(f"{values[place] / 100:.15g}")
        # The marker -999 stands for -999.0 too.
        for marker in source.options.missing:
            if re.fullmatch(_PLAIN, marker.strip()):
                values[values == float(marker)] = np.nan
        return values, unclear


def number_evidence(texts: pa.Array, options: ReadOptions) -> pa.Array:
    """One text of each kind, which show whether the column is numeric, and with which mark."""
    return texts.take([kind.argmax() for kind in Numerals(texts, options.missing).kinds()])


def marks_in(rows: Iterable[list[str]]) -> set[str]:
    """The decimal marks that the cells of some rows prove."""
    cells = [cell for row in rows for cell in row if re.search("[0-9][.,][0-9]", cell)]
    return Numerals(pa.array(cells, pa.string()), ()).marks()


def _decimal_mark(source: InputFile, seen: set[str], written: str) -> str | None:
    """The decimal mark for values like `1.234` or `1,234`, or `None` if nothing settles it."""
    if written == "." and source.typed:
        return None if seen == {","} else "."
    if given := source.options.decimal:
        # The option holds for all files, and is saved with a model, so it may not fit this one.
        return None if seen and given not in seen else given
    if not source.options.private and (marks := seen or source.marks):
        return next(iter(marks)) if len(marks) == 1 else None
    return "." if written == "." and not source.semicolons else None


def _tidied(texts: pa.Array) -> pa.Array:
    texts = pc.utf8_normalize(texts, "NFKC")
    return pc.utf8_trim_whitespace(pc.replace_substring_regex(texts, _SPACES, " "))


def _matches(texts: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return _flags(pc.match_substring_regex(texts, f"^(?:{pattern})$"))


def _flags(array: Any) -> NDArray[np.bool_]:
    return array.to_numpy(zero_copy_only=False)
