"""Help with a misspelt name, and the check of a stored file's version."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches

from fl_fair.core.errors import InputError


def suggest(given: object, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" if a known name is close to the given one, or else ""."""
    close = get_close_matches(str(given), list(known), n=3)
    return f" Did you mean {' or '.join(map(repr, close))}?" if close else ""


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
