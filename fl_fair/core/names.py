"""The names of groups, clients and classes: their type, order, display and comparison."""

import math
import re
from collections.abc import Iterable, Set
from difflib import get_close_matches
from typing import Any, TypeAlias

from fl_fair.core.bands import band_limits

# An intersection of several sensitive columns is a tuple, never a joined string.
Name: TypeAlias = str | int | float | bool | tuple["Name", ...]


def as_name(value: Any) -> Name:
    """Turn a NumPy scalar, a list from JSON or any other label into a name that JSON can hold."""
    if isinstance(value, list | tuple):
        return tuple(as_name(part) for part in value)
    # A tensor's dtype has no kind.
    if hasattr(value, "dtype") and getattr(value.dtype, "kind", "f") in "biufU":
        value = value.item()
    return value if isinstance(value, str | int | float) else str(value)


def parts_of(name: Name) -> tuple[Name, ...]:
    """The name's value in each column that it was made of."""
    return name if isinstance(name, tuple) else (name,)


def display(name: Name) -> str:
    """The name as people read it. It is still the user's text: escape it for the medium."""
    return " / ".join(map(display, name)) if isinstance(name, tuple) else str(name)


def brief(name: Name) -> str:
    """The name as people read it, cut short if it would swamp a sentence."""
    text = display(name)
    return text if len(text) <= 40 else f"{text[:40]}…"


def listed(names: Iterable[Name], *, quoted: bool = True, most: int = 5) -> str:
    """The first few names, and how many more there are. A set is sorted first.

    Quotes show stray spaces, and tell the number 1 from the text '1'.
    """
    given = sorted(names, key=name_order) if isinstance(names, Set) else list(names)
    shown = [
        repr(brief(name)) if quoted and isinstance(name, str | tuple) else brief(name)
        for name in given[:most]
    ]
    if len(given) > most:
        shown.append(f"{len(given) - most:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def named(noun: str, names: Iterable[Name]) -> str:
    """The names after their noun, as in "client A" or "clients A, B, C and 2 more"."""
    given = list(names)
    if len(given) > 1:
        noun = plural(noun)
    return f"{noun} {listed(given, quoted=False, most=3)}"


def suggest(given: object, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" if a known name is close to the given one, or else ""."""
    close = get_close_matches(str(given), list(known), n=3)
    return f" Did you mean {' or '.join(map(repr, close))}?" if close else ""


def plural(noun: str) -> str:
    if re.search("[^aeiou]y$", noun):
        return f"{noun[:-1]}ies"
    return f"{noun}es" if noun.endswith(("ch", "sh", "x", "z")) else f"{noun}s"


def sort_key(name: Name) -> tuple[Any, ...]:
    """Python's own order, extended to mixed types: numbers, then text, then intersections.

    It is only for values that a caller hands over in Python. They keep the order that NumPy and
    scikit-learn give them, since callers index the axes of `Counts` and of `predict_proba` by it.
    """
    if isinstance(name, tuple):
        return (2, [sort_key(part) for part in name])
    return (isinstance(name, str), name)


def name_order(name: Name) -> tuple[Any, ...]:
    """A sort key: numbers by value, then text (`site 2` before `site 10`), then tuples."""
    if isinstance(name, tuple):
        return (1, tuple(map(name_order, name)))
    try:
        number = float(name)
    except ValueError:
        number = math.nan
    return (0, number if math.isfinite(number) else math.inf, *natural_order(str(name)), repr(name))


def natural_order(name: str) -> tuple[list[str | float], str]:
    """A sort key that puts `site 2` before `site 10` and bands in their order, and ignores case."""
    if " to <" in name and (limits := band_limits(name)):
        # "=" comes after the "<" of the lowest band, and before the "≥" of the highest.
        return ["=", *limits[:1]], name
    parts = re.split(r"([0-9]{1,18})", name.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name
