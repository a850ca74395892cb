"""The version that every stored format carries."""

from collections.abc import Mapping

from fl_fair.errors import InputError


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
