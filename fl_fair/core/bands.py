"""Bands of a numeric sensitive column: the edges 26 and 60 give `<26`, `26 to <60` and `≥60`.

A band's name states its limits, so counts files and stored runs need to keep nothing else.
"""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from numbers import Real
from typing import TYPE_CHECKING

from fl_fair.core.errors import InputError
from fl_fair.core.limits import MAX_GROUPS

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


# A numeric column with more values than this is more likely a measure than a code.
MANY_VALUES = 12
# What surveys and registers write for an unknown age or amount.
_UNKNOWN_CODES = (-9999, -999, -99, -9, -8, -1, 777, 888, 997, 998, 999, 7777, 8888, 9998, 9999)
# Among fewer rows, such a number may lie far from the others by chance.
ROWS_TO_TELL_A_CODE = 20

_EDGE = r"(-?[0-9]+(?:\.[0-9]+)?(?:e[+-][0-9]+)?)"
_BAND = re.compile(rf"(?:{_EDGE} to )?<{_EDGE}|≥{_EDGE}")
_NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]{1,2})?")


def checked_edges(setting: str, edges: object) -> tuple[float, ...]:
    """One number or several rising ones, as floats. `setting` names them in an error."""
    given = list(edges) if isinstance(edges, Iterable) and not isinstance(edges, str) else [edges]
    numbers = [float(e) for e in given if isinstance(e, Real) and not isinstance(e, bool)]
    if not given or len(numbers) < len(given) or not all(map(math.isfinite, numbers)):
        raise InputError(f"{setting} needs finite numbers as edges, such as 26,60; got {edges!r}.")
    if any(low >= high for low, high in pairwise(numbers)):
        raise InputError(f"The edges of {setting} must rise; got {_joined(numbers)}.")
    if len(numbers) >= MAX_GROUPS:
        raise InputError(f"{setting} makes more than {MAX_GROUPS:,} groups, which is the limit.")
    return tuple(numbers)


def band_names(edges: Sequence[float]) -> tuple[str, ...]:
    """The names from the lowest band to the highest, which is also how they are sorted."""
    texts = [_text(edge) for edge in edges]
    between = (f"{low} to <{high}" for low, high in pairwise(texts))
    return f"<{texts[0]}", *between, f"≥{texts[-1]}"


def band_codes(values: "NDArray[np.float64]", edges: Sequence[float]) -> "NDArray[np.int32]":
    """Each number's place among `band_names`, or -1 for NaN. An edge is in the band above it."""
    import numpy as np

    places = np.searchsorted(edges, values, side="right")
    return np.where(np.isnan(values), -1, places).astype(np.int32)


def unknown_code(values: "NDArray[np.float64]", edges: Sequence[float]) -> str | None:
    """Any number such as 8888 or -1 that lies far from the others, and has no band to itself."""
    import numpy as np

    distinct = np.unique(values[~np.isnan(values)])
    suspect = np.isin(distinct, _UNKNOWN_CODES)
    if not len(others := distinct[~suspect]):
        return None
    far = np.where(distinct < 0, others[0] >= 0, distinct > 3 * others[-1])
    shared = np.isin(band_codes(distinct, edges), band_codes(others, edges))
    return next(map(_text, distinct[suspect & far & shared]), None)


def band_limits(name: str) -> tuple[float, float] | None:
    """The limits that a band's name states, or `None` if it is not the name of a band."""
    if not (match := _BAND.fullmatch(name)):
        return None
    return float(match[1] or match[3] or "-inf"), float(match[2] or "inf")


def suggest_bands(column: str, names: Iterable[object], *, run: bool = False) -> str | None:
    """Advice for a sensitive column whose distinct values are many numbers, or else `None`.

    Args:
        run: Whether to name the key of a run's config, and not the option of the command line.
    """
    texts = {str(name).strip() for name in names}
    values = sorted({float(text.replace(",", ".")) for text in texts if _NUMBER.fullmatch(text)})
    # A few words, such as "unknown" or "90+", do not make the column any less of a measure.
    if len(values) <= MANY_VALUES or len(values) < 0.8 * len(texts):
        return None
    thirds = values[len(values) // 3], values[2 * len(values) // 3]
    edges = _joined(sorted({float(f"{value:.3g}") for value in thirds}))
    example = f"+data.bands.{column}=[{edges}]" if run else f"{column}={edges}"
    if run or not re.fullmatch(r"[\w.=,+-]+", example):
        example = f'"{example}"'
    return (
        f"The sensitive column {column!r} holds {len(values):,} different numbers, and each counts "
        "as a group. Groups so small can hide a real gap in noise. Unless the numbers are codes, "
        f"put them in bands with edges that suit your question, such as "
        f"{example if run else f'--bands {example}'}."
    )


def _joined(edges: Iterable[float]) -> str:
    return ",".join(map(_text, edges))


def _text(edge: float) -> str:
    return repr(float(edge) + 0.0).removesuffix(".0")
