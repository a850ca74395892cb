"""Numbers and names as the audit's sentences show them."""

import math
from collections.abc import Sequence

from fl_fair.settings.budget import Unit
from fl_fair.settings.names import Name, display

_NAMES_SHOWN = 3
_LONGEST_NAME = 40


def amount(value: float, unit: Unit = "bits") -> str:
    """A disparity in bits, or a difference of two rates in percentage points."""
    if unit == "gap":
        return f"{100 * value:.{1 if value == 0 or value >= 0.001 else 3}f} points"
    if value < 1e-9:
        return "0 bits"
    return f"{value:.3g} bits" if value >= 1e-4 else f"{value:.1e} bits"


def rate(share: float) -> str:
    """A percentage, with the digits that it takes to tell two rare outcomes apart."""
    rarer = min(share, 1 - share)
    decimals = 1 if not 0 < rarer < 0.003 else -1 - math.floor(math.log10(rarer))
    return f"{share:.{decimals}%}"


def listed(names: Sequence[Name]) -> str:
    """The first few names, and how many more there are."""
    shown = [display(name) for name in names[:_NAMES_SHOWN]]
    shown = [text if len(text) <= _LONGEST_NAME else f"{text[:_LONGEST_NAME]}…" for text in shown]
    if len(names) > _NAMES_SHOWN:
        shown.append(f"{len(names) - _NAMES_SHOWN:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def named(noun: str, names: Sequence[Name]) -> str:
    """As in "client A" or "clients A, B, C and 2 more"."""
    return f"{noun}{'s' if len(names) > 1 else ''} {listed(names)}"
