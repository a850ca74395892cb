"""Which spellings are one value, and which of them names it."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from fl_fair.core.names import Name, natural_order

N = TypeVar("N", bound=Name)

# Never a number. A client or a category may really be called one of these.
MISSING_MARKERS = frozenset(
    {"na", "n/a", "n.a", "n.a.", "<na>", "nan", "null", "\\n", "none", "?", ".", "-", "–", "—"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)

_TYPOGRAPHY = str.maketrans("‘’‚ʼ“”„‐‑–—−", "''''\"\"\"-----")
_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u2060\ufeff"))
# The ways to say yes and no, each with its opposite.
_YES_AND_NO = {"1": "0", "true": "false", "yes": "no"}
OPPOSITES = _YES_AND_NO | {no: yes for yes, no in _YES_AND_NO.items()}
_TRUTH = dict.fromkeys(_YES_AND_NO, "1") | dict.fromkeys(_YES_AND_NO.values(), "0")
# How a column of whole numbers looks after a trip through floats. `007` and `1.10` do not match.
_WHOLE = re.compile(r"(-?(?:0|[1-9][0-9]*))[.,]00?")
_NUMBER = re.compile(r"[+-]?(?:0|[1-9][0-9]{0,14})(?:[.,][0-9]+)?(?:[eE][+-]?[0-9]{1,2})?")


def tidy(text: str, *, label: bool = False) -> str:
    """The value without stray spaces, invisible characters or a whole number's `.0`."""
    text = " ".join(unicodedata.normalize("NFC", text).translate(_INVISIBLE).split())
    if label and _NUMBER.fullmatch(signed := text.replace("−", "-")):
        number = float(signed.replace(",", "."))
        return str(int(number)) if number.is_integer() else repr(number)
    whole = _WHOLE.fullmatch(text)
    return whole[1] if whole else text


def merge_key(text: str, *, label: bool = False) -> str:
    """What two spellings of a value share. Among labels, 1, 1.0, TRUE and yes all give "1"."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY)
    key = tidy(text, label=label).casefold()
    # As in `>50K.`, which is how the test file of Adult writes its label.
    key = key.removesuffix(".") or key
    return _TRUTH.get(key, key) if label else key


def truth(name: object) -> bool | None:
    """Whether a class says yes, as 1 and TRUE do, or no, as 0 and -1 do. Any other gives `None`."""
    return {"1": True, "0": False, "-1": False}.get(merge_key(str(name), label=True))


def evident_positive(classes: Sequence[N]) -> N | None:
    """The class 1, TRUE or yes, where the other is its opposite."""
    by_truth = {truth(name): name for name in classes}
    return by_truth[True] if len(classes) == 2 and set(by_truth) == {True, False} else None


def is_missing(text: str, markers: Iterable[str], *, label: bool = False) -> bool:
    """Whether a cell is empty or marked as missing. `None` may be a class, and `NA` may not."""
    key = merge_key(text)
    if label and key in MISSING_MARKERS and key not in ("none", "-"):
        return True
    return not key or any(key == merge_key(marker) for marker in markers)


@dataclass(frozen=True)
class Spellings:
    """The distinct values in order, each spelling's place among them, and what was merged."""

    names: tuple[str, ...]
    codes: dict[str, int]
    merged: dict[str, list[str]]

    def describe(self) -> str:
        merges = [
            f"{' and '.join(map(repr, spellings[:6]))} as {name!r}"
            for name, spellings in list(self.merged.items())[:5]
        ]
        more = f"; and {len(self.merged) - 5} more" if len(self.merged) > 5 else ""
        return "; ".join(merges) + more


def unify(texts: Iterable[str], *, label: bool = False, merge: bool = True) -> Spellings:
    """Group spellings into values.

    The result depends on neither their order nor their frequency, so sites that count apart agree
    with their pooled rows.
    """
    values: dict[str, list[str]] = {}
    for text in sorted(set(texts)):
        values.setdefault(merge_key(text, label=label) if merge else text, []).append(text)
    keys = sorted(values, key=natural_order)
    names = tuple(
        min((tidy(text, label=label) for text in values[key]), key=_plainness) if merge else key
        for key in keys
    )
    spellings = [values[key] for key in keys]
    return Spellings(
        names,
        {text: code for code, same in enumerate(spellings) for text in same},
        {name: same for name, same in zip(names, spellings, strict=True) if len(same) > 1},
    )


def _plainness(name: str) -> tuple[tuple[bool, ...], str]:
    """Prefer `1` to `yes`, and `Female` to `FEMALE` and `female`."""
    flaws = name.endswith("."), name.isalpha() and name.casefold() in _TRUTH, not name.isascii()
    return (*flaws, name.islower(), name.isupper()), name
