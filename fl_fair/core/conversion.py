"""Plain data to typed dataclasses."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from fl_fair.core.errors import InputError

T = TypeVar("T")


def convert(schema: type[T], values: Mapping[str, Any], *, key: str) -> T:
    """Build the dataclass `schema` from `values`. Errors name the config key under `key`."""
    try:
        return TypeAdapter(schema).validate_python(dict(values))
    except ValidationError as error:
        first = error.errors()[0]
        cause = first.get("ctx", {}).get("error")
        if isinstance(cause, InputError):
            raise cause from None
        name = ".".join(part for part in (key, *map(str, first["loc"][:1])) if part)
        if first["type"] == "missing":
            raise InputError(f"{name} must be set.") from None
        problem = first["msg"].removeprefix("Input ")
        raise InputError(f"{name} {problem}; got {first['input']!r}.") from None
