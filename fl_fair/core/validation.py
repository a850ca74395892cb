"""Checks settings and arguments against their types, by pydantic.

A refusal is an `InputError` with the key, the cause and the value, such as "training.epochs must
be at least 1; got 0."
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import field, fields
from functools import lru_cache, wraps
from typing import Annotated, Any, TypeVar, dataclass_transform

import pydantic
from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from fl_fair.core.errors import InputError
from fl_fair.core.names import suggest

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_FROM_NUMPY = BeforeValidator(lambda v: v.item() if getattr(v, "shape", None) == () else v)

# Strict, since pydantic would otherwise take true for 1, and 1 for true.
Flag = Annotated[bool, Field(strict=True), _FROM_NUMPY]
Whole = Annotated[int, Field(strict=True, ge=0), _FROM_NUMPY]
Count = Annotated[int, Field(strict=True, ge=1), _FROM_NUMPY]
Number = Annotated[float, Field(strict=True, allow_inf_nan=False), _FROM_NUMPY]
NonNegative = Annotated[Number, Field(ge=0)]
Positive = Annotated[Number, Field(gt=0)]
Share = Annotated[Number, Field(ge=0, le=1)]

_CONFIG = ConfigDict(arbitrary_types_allowed=True)
_CAUSES = {
    "bool_type": "be true or false",
    "int_type": "be a whole number",
    "float_type": "be a finite number",
    "greater_than": "be above {gt:,.15g}",
    "greater_than_equal": "be at least {ge:,.15g}",
    "less_than": "be below {lt:,.15g}",
    "less_than_equal": "be at most {le:,.15g}",
}


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field,))
def model(section: str = "") -> Callable[[type[T]], type[T]]:
    """Make a frozen pydantic dataclass, whose errors name its fields as keys of `section`."""

    def decorate(cls: Any) -> Any:
        config = ConfigDict(**_CONFIG, extra="forbid")
        cls = pydantic.dataclasses.dataclass(cls, frozen=True, kw_only=True, config=config)
        build = cls.__init__

        @wraps(build)
        def __init__(self: Any, **values: Any) -> None:
            with _explained(section, values):
                build(self, **values)

        cls.__init__ = __init__
        return cls

    return decorate


def checked(section: str = "") -> Callable[[F], F]:
    """Check keyword arguments by their annotations, and name them as keys of `section`."""

    def decorate(function: F) -> Any:
        validating = pydantic.validate_call(config=_CONFIG)(function)

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            with _explained(section, kwargs):
                return validating(*args, **kwargs)

        return call

    return decorate


def validate(name: str, value: object, kind: Any) -> Any:
    """One value as the type `kind`."""
    with _explained(name, value):
        return _adapter(kind).validate_python(value)


def convert(schema: type[T], values: object, *, key: str) -> T:
    """Build the dataclass `schema` from the section `key` of a config, which has no other keys."""
    keys = [each.name for each in fields(schema)]  # type: ignore[arg-type]
    return validate(key, section_of(key, values, keys), schema)


def section_of(key: str, values: object, keys: Sequence[str]) -> dict[str, Any]:
    """Refuse a misspelt key with the allowed ones, which pydantic's own error lacks."""
    if not isinstance(values, Mapping):
        raise InputError(f"{key} is a section with the keys {', '.join(keys)}; got {values!r}.")
    for name in values:
        if name not in keys:
            raise InputError(
                f"There is no setting {_dotted(key, name)}.{suggest(name, keys)} "
                f"Allowed here: {', '.join(keys)}."
            )
    return dict(values)


_adapter = lru_cache(TypeAdapter)


@contextmanager
def _explained(name: str, given: object) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise _refusal(name, given, error.errors()) from None


def _refusal(name: str, given: object, errors: list[Any]) -> InputError:
    first = errors[0]
    if isinstance(cause := first.get("ctx", {}).get("error"), InputError):
        return cause
    if first["type"] == "missing":
        return InputError(f"{_dotted(name, *first['loc'])} must be set.")
    # A union fails once for each of its types. The one that got furthest is the one meant.
    failures = [(_path(given, error["loc"]), error) for error in errors]
    path = max((path for path, _ in failures if path[:1] == failures[0][0][:1]), key=len)
    alike = [error for other, error in failures if other == path]
    causes = ", or ".join(dict.fromkeys(map(_cause, alike)))
    return InputError(f"{_dotted(name, *path)} must {causes}; got {alike[0]['input']!r}.")


def _path(given: Any, location: Sequence[str | int]) -> list[str | int]:
    """The keys and positions in pydantic's location, without the names of a union's types."""
    path = []
    for part in location:
        is_position = isinstance(given, list | tuple) and isinstance(part, int)
        if is_position or (isinstance(given, Mapping) and part in given):
            path.append(part)
            given = given[part]
    return path


def _cause(error: Any) -> str:
    if error["type"] == "literal_error":
        choices = re.findall(r"'([^']*)'", error["ctx"]["expected"])
        return f"be one of {', '.join(choices)}" if len(choices) > 1 else f"be {choices[0]}"
    if error["type"] in _CAUSES:
        return _CAUSES[error["type"]].format(**error.get("ctx", {}))
    return re.sub(r"^\w+ should ", "", error["msg"])


def _dotted(*parts: object) -> str:
    return ".".join(str(part) for part in parts if part != "")
