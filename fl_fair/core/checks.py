"""Checks of single values and of formats' versions, with messages that say what is allowed."""

import math
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from numbers import Integral, Real

from fl_fair.core.errors import InputError


def suggest(given: object, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" if a known name is close to the given one, or else ""."""
    close = get_close_matches(str(given), list(known), n=3)
    return f" Did you mean {' or '.join(map(repr, close))}?" if close else ""


def check_choice(name: str, value: object, choices: Iterable[str]) -> None:
    choices = list(choices)
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}; got {value!r}.")


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be true or false; got {value!r}.")


def check_whole(name: str, value: object, *, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}; got {value!r}.")


def check_number(
    name: str, value: object, *, least: float = 0, most: float = math.inf, above: bool = False
) -> None:
    """Require a finite number from `least` to `most`. With `above`, `least` itself is refused."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if math.isfinite(number) and least <= number <= most and not (above and number == least):
            return
    allowed = f"above {least:g}" if above else f"of at least {least:g}"
    if math.isfinite(most):
        allowed += f" and at most {most:g}"
    raise InputError(f"{name} must be a finite number {allowed}; got {value!r}.")


def check_format(source: object, header: object, *, newest: int) -> None:
    """Refuse a file without a `format_version`, or with one that this release does not know."""
    version = header.get("format_version") if isinstance(header, Mapping) else None
    if type(version) is not int or version < 1:
        raise InputError(
            f"{source} is damaged or not from fl-fair: its format_version is {version!r}."
        )
    if version > newest:
        raise InputError(
            f"{source} has format {version}, and this fl-fair reads up to format {newest}. "
            "Upgrade fl-fair to open it."
        )
