"""Numbers and terms, as every page, figure and terminal view writes them."""

from fl_fair.analysis.auditing.breakdown import has_flag
from fl_fair.analysis.auditing.budget_checks import Side
from fl_fair.analysis.auditing.findings import Findings

UNDEFINED = "–"
SIDES: tuple[Side, ...] = ("global", "local")
# The two parts that add up to each total.
STACKS: dict[Side, tuple[str, str]] = {
    "global": ("unique", "redundant"),
    "local": ("unique", "masked"),
}
MEANINGS = {
    "unique": "Shows both overall and within {sites}. Both kinds of fairness need it gone.",
    "redundant": "Shows only overall, and the group mixes of the {sites} could account for it. "
    "Making each {site} fair can leave it.",
    "masked": "Shows only within {sites}. Making the overall figures fair can leave it.",
}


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
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def within_noise(audit: Findings, key: str) -> bool:
    """Whether that figure could be zero. Weighted counts have no intervals, so never are."""
    return key in audit.intervals and audit.intervals[key].within_noise


def is_defined(audit: Findings, side: str) -> bool:
    """Whether two groups can be compared on that side. If not, its disparity of 0 means nothing."""
    return (audit.global_gap if side == "global" else audit.worst_client_gap) is not None


def one_client(audit: Findings) -> bool:
    """Whether all rows are at one client, where global, local and unique are one figure."""
    return has_flag(audit.flags, "one_client")
