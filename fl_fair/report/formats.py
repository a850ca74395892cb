"""Numbers, names and terms, as every page, figure and terminal view writes them."""

from typing import Any

from fl_fair.core.names import as_name, display

# An audit as plain data: `Audit.to_dict()`, or a finished run's summary.
Summary = dict[str, Any]

UNDEFINED = "–"
SIDES = ("global", "local")
STACKS = {"global": ("unique", "redundant"), "local": ("unique", "masked")}
MEANINGS = {
    "unique": "Shows both overall and within clients. Both kinds of fairness need it gone.",
    "redundant": "Shows only overall, and the clients’ group mixes could account for it. "
    "Making each client fair can leave it.",
    "masked": "Shows only within clients. Making the overall figures fair can leave it.",
}


def bits(value: float | None) -> str:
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
    """Rounded down, so that a partial round never reads as whole."""
    return "an unknown share" if share is None else f"{int(share * 1000 + 1e-9) / 10:.1f}%"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def name(value: Any) -> str:
    """A name from JSON. It is still the user's text: escape it for the medium."""
    return display(as_name(value))


def words(key: str) -> str:
    return key.replace("_", " ")


def within_noise(summary: Summary, key: str) -> bool:
    return key in summary["intervals"] and summary["intervals"][key]["within_noise"]


def is_defined(summary: Summary, side: str) -> bool:
    """Whether two groups can be compared on that side. If not, its disparity of 0 means nothing."""
    return summary["global_gap" if side == "global" else "worst_client_gap"] is not None


def one_client(summary: Summary) -> bool:
    """Whether all rows are at one client, where global, local and unique are one figure."""
    return any(flag["kind"] == "one_client" for flag in summary["flags"])


def paragraphs(sentences: list[str]) -> list[str]:
    """The diagnosis, with each sentence that points back kept beside the one that it points to."""
    joined: list[str] = []
    for sentence in sentences:
        if joined and sentence.startswith("The measured value "):
            joined[-1] += f" {sentence}"
        else:
            joined.append(sentence)
    return joined
