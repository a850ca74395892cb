"""Reads one column by a data set's conventions."""

import warnings
from collections.abc import Mapping
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from fl_fair.core.bands import band_codes, band_names
from fl_fair.core.errors import FlFairWarning, InputError
from fl_fair.data.columns import Coded, Columns
from fl_fair.data.roles import Conventions
from fl_fair.files.header import column_key
from fl_fair.files.spelling import is_missing, merge_key, unify

T = TypeVar("T")


def read_names(
    columns: Columns, name: str, conventions: Conventions, *, label: bool = False
) -> Coded:
    if edges := _of_column(conventions.bands, name, []):
        codes = band_codes(read_numbers(columns, name, conventions), edges)
        return Coded(codes, band_names(edges))
    column = columns.coded(name, label=label)
    called = {merge_key(c): to for c, to in _of_column(conventions.value_names, name, {}).items()}
    if called:
        column = column.renamed(called.get(merge_key(text), text) for text in column.names)
    # The reader has done this within each file, but not for pooled files or a data frame.
    present = [t for t in column.names if not is_missing(t, conventions.missing, label=label)]
    spellings = unify(present, label=label, merge=conventions.merge_spellings)
    if spellings.merged:
        warnings.warn(
            f"In the column {name!r} of {columns.origin}, read {spellings.describe()}. "
            "Set data.merge_spellings=false to keep them apart.",
            FlFairWarning,
            stacklevel=2,
        )
    unified = {text: spellings.names[code] for text, code in spellings.codes.items()}
    return column.renamed(map(unified.get, column.names))


def read_numbers(
    columns: Columns, name: str, conventions: Conventions, *, skip_text: bool = False
) -> NDArray[np.float64]:
    numbers = columns.numbers(name, skip_text=skip_text)
    if missing_codes := _of_column(conventions.missing_codes, name, []):
        numbers = np.where(np.isin(numbers, missing_codes), np.nan, numbers)
    too_large = np.abs(numbers) > 1e100
    if too_large.any():
        raise InputError(
            f"The column {name!r} is infinite or beyond 1e100 in "
            f"{columns.locate(too_large)}. Correct those cells, or leave them empty."
        )
    return numbers


def _of_column(by_column: Mapping[str, T], name: str, default: T) -> T:
    return next((v for n, v in by_column.items() if column_key(n) == column_key(name)), default)
