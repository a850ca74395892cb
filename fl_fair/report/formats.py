"""Numbers, as every page, figure and terminal view writes them."""

import math

from fl_fair.analysis.auditing.budget_checks import Side
from fl_fair.analysis.auditing.findings import Findings
from fl_fair.core.budget import Unit
from fl_fair.core.names import plural

UNDEFINED = "–"
UNITS: dict[Unit, str] = {"bits": "bits", "gap": "points", "ratio": ""}
SIDES: tuple[Side, ...] = ("global", "local")
# The two parts that add up to each total.
STACKS: dict[Side, tuple[str, str]] = {
    "global": ("unique", "redundant"),
    "local": ("unique", "masked"),
}


def number(value: float, unit: Unit = "bits") -> str:
    """A disparity in bits, a difference of two rates in percentage points, or their ratio."""
    if unit == "ratio":
        return f"{math.floor(100 * value + 1e-9) / 100:.2f}"  # 0.797 must not read as 0.80.
    if unit == "gap":
        return f"{100 * value:.{1 if value == 0 or value >= 0.001 else 3}f}"
    if value < 1e-9:
        return "0"
    return f"{value:.3g}" if value >= 1e-4 else f"{value:.1e}"


def amount(value: float, unit: Unit = "bits") -> str:
    return f"{number(value, unit)} {UNITS[unit]}".rstrip()


def ratio_range(low: float, high: float) -> str:
    """Two ratios, rounded outwards."""
    return f"{amount(low, 'ratio')} to {math.ceil(100 * high - 1e-9) / 100:.2f}"


def rate(share: float) -> str:
    """A percentage, with the digits that it takes to tell two rare outcomes apart."""
    rarer = min(share, 1 - share)
    decimals = 1 if not 0 < rarer < 0.003 else -1 - math.floor(math.log10(rarer))
    return f"{share:.{decimals}%}"


def bits(value: float | None) -> str:
    """A disparity to four decimals. One that is tiny does not read as zero."""
    if value is None:
        return UNDEFINED
    return "<0.0001" if 1e-9 < value < 0.00005 else f"{abs(value):.4f}"


def percent(value: float | None) -> str:
    return UNDEFINED if value is None else f"{value:.1%}"


def points(value: float | None) -> str:
    """A difference of two rates, in percentage points."""
    return UNDEFINED if value is None else f"{100 * value:.1f}"


def whole(value: int | None) -> str:
    return UNDEFINED if value is None else f"{value:,}"


def p_value(value: float | None) -> str:
    if value is None:
        return UNDEFINED
    return "≤0.001" if value <= 0.001 else f"{value:.3f}"


def coverage(share: float | None) -> str:
    """A share of the rows. It is rounded down, so that a partial round never reads as whole."""
    return "an unknown share" if share is None else f"{int(share * 1000 + 1e-9) / 10:.1f}%"


def counted(count: int, noun: str) -> str:
    """A number with its noun, such as "1 client" or "1,200 rows"."""
    return f"{count:,} {noun if count == 1 else plural(noun)}"


def within_noise(audit: Findings, key: str) -> bool:
    """Whether that figure could be zero. Bare weights have no intervals, so never are."""
    return key in audit.intervals and audit.intervals[key].within_noise


def is_defined(audit: Findings, side: str) -> bool:
    """Whether two groups can be compared on that side. If not, its disparity of 0 means nothing."""
    return (audit.global_gap if side == "global" else audit.worst_client_gap) is not None


def quantity(value: float | None, spread: float | None) -> str:
    """A score or an amount, to the digit that gives its `spread` three."""
    if value is None:
        return UNDEFINED
    decimals = 2 - math.floor(math.log10(spread or abs(value) or 100))
    return f"{value:z,.{min(max(decimals, 0), 12)}f}"
