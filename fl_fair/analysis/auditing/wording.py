"""Amounts and rates in words, as every sentence, table and figure of an audit writes them."""

import math
import re
from collections.abc import Iterable

from fl_fair.core.budget import Unit
from fl_fair.core.names import Name, brief, listed
from fl_fair.counts.table import Counts

# Classes that say only whether something is so. Any other class speaks for itself.
_CODES = {
    **dict.fromkeys(("1", "1.0", "true", "yes"), True),
    **dict.fromkeys(("0", "0.0", "-1", "-1.0", "false", "no"), False),
}
# By whether yes is the favourable class, and then by whether the prediction is yes.
_VERBS = {
    True: {True: "selected", False: "turned down"},
    False: {True: "flagged", False: "cleared"},
}


def amount(value: float, unit: Unit = "bits") -> str:
    """A disparity in bits, a difference of two rates in percentage points, or their ratio."""
    if unit == "ratio":
        return f"{math.floor(100 * value + 1e-9) / 100:.2f}"  # 0.797 must not read as 0.80.
    if unit == "gap":
        return f"{100 * value:.{1 if value == 0 or value >= 0.001 else 3}f} points"
    if value < 1e-9:
        return "0 bits"
    return f"{value:.3g} bits" if value >= 1e-4 else f"{value:.1e} bits"


def ratio_range(low: float, high: float) -> str:
    """Two ratios, rounded outwards."""
    return f"{amount(low, 'ratio')} to {math.ceil(100 * high - 1e-9) / 100:.2f}"


def rate(share: float) -> str:
    """A percentage, with the digits that it takes to tell two rare outcomes apart."""
    rarer = min(share, 1 - share)
    decimals = 1 if not 0 < rarer < 0.003 else -1 - math.floor(math.log10(rarer))
    return f"{share:.{decimals}%}"


def group(name: Name) -> str:
    """A group in a sentence. A name of several words is quoted, to show where it ends."""
    text = brief(name)
    return f"group “{text}”" if " " in text else f"group {text}"


def site_noun(column: str | None) -> str:
    """What to call a client: its column's name if that reads as one noun, and otherwise "site"."""
    noun = (column or "").lower()
    return noun if re.fullmatch(r"[a-z]{2,19}[a-rt-z]", noun) else "site"


def plural(noun: str) -> str:
    if re.search("[^aeiou]y$", noun):
        return f"{noun[:-1]}ies"
    return f"{noun}es" if noun.endswith(("ch", "sh", "x", "z")) else f"{noun}s"


def named_sites(noun: str, names: Iterable[Name]) -> str:
    """The names after their noun, as in "branch A" or "branches A, B, C and 2 more"."""
    given = list(names)
    return f"{plural(noun) if len(given) > 1 else noun} {listed(given, quoted=False, most=3)}"


def rate_name(
    counts: Counts, prediction: Name, label: Name | None = None, swapped: bool = False
) -> str:
    """What happens to those who get a prediction, as in "20% are wrongly flagged".

    With a `label`, it is the rate among the people of that true class. If the two are `swapped`, as
    in predictive parity, it is the rate of a true class among the people with one prediction.
    """
    if swapped:
        return f"truly “{brief(prediction)}”"
    verb = f"predicted “{brief(prediction)}”"
    if codes := _codes(counts):
        verb = _VERBS[codes[counts.pos_label]][codes[prediction]]
    return verb if label is None else f"{'rightly' if label == prediction else 'wrongly'} {verb}"


def among(counts: Counts, label: Name, swapped: bool = False) -> str:
    """The people of one slice: those with this true class or, if `swapped`, this prediction."""
    if swapped:
        return f"among people who are {rate_name(counts, label)}"
    return f"among people whose true outcome is “{brief(label)}”"


def event(counts: Counts) -> Name:
    """The class that people count: yes of yes and no, and otherwise the favourable one."""
    return next((name for name, yes in _codes(counts).items() if yes), counts.pos_label)


def meaning(counts: Counts, column: str | None = None) -> str:
    """The favourable value, with its `column`. Who is worse off turns on it, so readers see it."""
    where = f" in the column “{brief(column)}”" if column else ""
    text = f"The value “{brief(counts.pos_label)}”{where} is taken as the favourable outcome."
    if len(counts.classes) > 2:
        return f"{text} Getting any class less often counts as being worse off."
    if not _codes(counts):
        return text
    good, bad = counts.pos_label, counts.classes[1 - counts.positive]
    return (
        f"{text} It is called “{rate_name(counts, good)}” here, and “{brief(bad)}” is called "
        f"“{rate_name(counts, bad)}”."
    )


def _codes(counts: Counts) -> dict[Name, bool]:
    """Whether each class is the yes or the no, or nothing if the classes are not such a pair."""
    codes = {name: _CODES.get(str(name).casefold()) for name in counts.classes}
    if len(codes) != 2 or set(codes.values()) != {True, False}:
        return {}
    return {name: bool(code) for name, code in codes.items()}
