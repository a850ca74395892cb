"""What a run's config holds in the place of a caller's own function or object.

`compare` and a resume know a model only by its name, so two lambdas must not get the same.
"""

import hashlib
import inspect
import json
from collections.abc import Mapping
from functools import partial
from types import CodeType
from typing import Any

import numpy as np


def name_of(code: Any) -> str:
    """Its own name, with what tells it from others of that name if it is made on the spot."""
    if isinstance(code, partial):
        used = as_setting(dict(enumerate(code.args)) | code.keywords)
        return _with_values(name_of(code.func).partition("(")[0], used, name_of(code.func))
    if inspect.isfunction(code) and ("<" in code.__qualname__ or code.__module__ == "__main__"):
        return _name_of_closure(code)
    return str(getattr(code, "__name__", type(code).__name__))


def _name_of_closure(function: Any) -> str:
    """Such as `<lambda>(width=64)#3fa2c1`, since lambdas and closures share their own names.

    It has the numbers and texts that the function takes from outside, and a digest of all it uses.
    """
    outer = inspect.getclosurevars(function)
    parameters = inspect.signature(function).parameters.values()
    used = {each.name: each.default for each in parameters if each.default is not each.empty}
    used |= {**outer.globals, **outer.nonlocals}
    named = [getattr(used[key], "__name__", type(used[key]).__name__) for key in sorted(used)]
    used |= _entries_read(used, function.__code__)
    plain = {key: value for key, value in sorted(used.items()) if is_setting(value)}
    return _with_values(function.__name__, plain, named, _bytecode(function.__code__))


def _with_values(name: str, values: Mapping[str, Any], *more: Any) -> str:
    digest = hashlib.sha256(repr((values, *more)).encode()).hexdigest()
    shown = ", ".join(f"{key}={value!r}" for key, value in values.items())
    return f"{name}({shown[:60]})#{digest[:6]}"


def _entries_read(used: Mapping[str, Any], code: CodeType) -> dict[str, Any]:
    """Such as `args.width`, but not `args.seed`. A dict of which no key is named counts whole."""
    mentioned = {*code.co_names, *code.co_consts}
    entries: dict[str, Any] = {}
    for name, value in used.items():
        if isinstance(value, Mapping):
            own = {key: value[key] for key in value if key in mentioned} or value
        else:
            own = {
                key: part
                for key, part in getattr(value, "__dict__", {}).items()
                if key in mentioned
            }
        entries |= {f"{name}.{key}": part for key, part in own.items()}
    return entries


def _bytecode(part: Any) -> Any:
    """Compiled code in a form that is the same in every process."""
    if isinstance(part, CodeType):
        return [part.co_code, part.co_names, *map(_bytecode, part.co_consts)]
    return sorted(map(repr, part)) if isinstance(part, frozenset) else part


def is_setting(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(is_setting, value))
    return value is None or isinstance(value, int | float | str | np.number)


def as_setting(value: Any) -> Any:
    """The value as plain data, with a mere name for what has no such form."""

    def named(part: Any) -> Any:
        if hasattr(part, "tolist"):
            return part.tolist()
        return f"<{name_of(part)}>"

    return json.loads(json.dumps(value, default=named, skipkeys=True))
