"""A description's moments and histograms as arrays that add up, so that no site shows its own."""

import math
from collections.abc import Mapping, Sequence
from copy import deepcopy
from fractions import Fraction
from typing import Any

import numpy as np

from fl_fair.core.arrays import Floats
from fl_fair.core.packing import Arrays
from fl_fair.data.bins import bins_for
from fl_fair.tables.header import column_key

# Sums of squares range too widely for a secure sum's fixed point, so they go as long numbers.
_BASE, _DIGITS, _UNIT = 10**6, 56, Fraction(1, 10**114)
_SIGNIFICANT = 12
# The cells of a histogram are values of three significant digits. These are all from 1e-6 to 1e12.
_POSITIVE = [float(f"{digits}e{power}") for power in range(-8, 10) for digits in range(100, 1000)]
_CELLS = [0.0, *_POSITIVE, *(-value for value in _POSITIVE)]


def without_figures(description: Mapping[str, Any]) -> dict[str, Any]:
    columns = {
        name: {key: value for key, value in column.items() if key not in ("moments", "histogram")}
        for name, column in description["columns"].items()
    }
    return {**description, "columns": columns}


def measured_columns(descriptions: Mapping[str, Any]) -> list[str]:
    """The keys of the columns that some site has numbers in, and whose scale is not declared."""
    return sorted(
        {
            column_key(name)
            for description in descriptions.values()
            for name, column in description["columns"].items()
            if column["kind"] in ("numeric", "date") and "declared" not in column
        }
    )


def figures_of(description: Mapping[str, Any], keys: Sequence[str], *, bins: bool) -> Arrays:
    """Those of these columns, with zeros where the site has none."""
    columns = {column_key(name): column for name, column in description["columns"].items()}
    places, figures = {cell: at for at, cell in enumerate(_CELLS)}, {}
    bins = bins and bins_for(2**53, max(len(keys), 1)) > 1
    for key in keys:
        column = columns.get(key, {})
        sums = _power_sums(**column["moments"]) if "moments" in column else [Fraction()] * 3
        figures[f"moments {key}"] = np.array([_digits(each) for each in sums])
        if bins:
            figures[f"histogram {key}"] = histogram = np.zeros(len(_CELLS))
            for cell, rows in column.get("histogram", ()):
                if cell in places:
                    histogram[places[cell]] = rows
    return figures


def with_sums(descriptions: Mapping[str, Any], sums: Arrays) -> dict[str, Any]:
    """Descriptions that give the encoding which the sites' own would."""
    filled = deepcopy(dict(descriptions))
    by_key: dict[str, list[dict[str, Any]]] = {}
    for description in filled.values():
        for name, column in description["columns"].items():
            by_key.setdefault(column_key(name), []).append(column)
    for key, columns in by_key.items():
        count, total, squares = map(_number, sums.get(f"moments {key}", np.zeros((3, 0))))
        if not count:
            continue
        mean = total / count
        variance = max(float(squares / count - mean**2), 0.0)
        # Constant at each site, but not overall: only their differing means can say so.
        names_the_site = variance > 1e-22 * mean**2 and all(c.get("constant") for c in columns)
        for at, column in enumerate(columns):
            own = float(at if names_the_site else mean)
            column["moments"] = {"count": int(count), "mean": own, "variance": variance}
        if (rows := sums.get(f"histogram {key}")) is not None:
            columns[0]["histogram"] = [[_CELLS[at], int(rows[at])] for at in np.flatnonzero(rows)]
    return filled


def _power_sums(count: int, mean: float, variance: float) -> list[Fraction]:
    """The sums of the values to the powers 0, 1 and 2, without the rounding errors of floats.

    Those errors would be a fingerprint, by which a search could find each site's own mean.
    """
    total = _rounded(count * Fraction(mean), count * (abs(mean) + math.sqrt(variance)))
    squares = _rounded(total**2 / count + count * Fraction(variance), count * variance)
    return [Fraction(count), total, squares]


def _rounded(number: Fraction, size: float) -> Fraction:
    return round(number, _SIGNIFICANT - 1 - math.floor(math.log10(size))) if size else number


def _digits(number: Fraction) -> list[float]:
    whole, sign = round(abs(number) / _UNIT), -1.0 if number < 0 else 1.0
    return [sign * (whole // _BASE**place % _BASE) for place in range(_DIGITS)]


def _number(digits: Floats) -> Fraction:
    return _UNIT * sum(int(digit) * _BASE**place for place, digit in enumerate(digits))
