"""The order of groups, classes and clients, which must not depend on the order of rows."""

import math
from collections.abc import Iterable
from typing import Any

from fl_fair.data.roles import Conventions
from fl_fair.settings.names import Name


def name_order(name: Name) -> tuple[Any, ...]:
    """A sort key: numbers by value, then text alphabetically."""
    if isinstance(name, tuple):
        return tuple(map(name_order, name))
    try:
        number = float(name)
    except ValueError:
        number = math.nan
    return (number if math.isfinite(number) else math.inf, str(name).casefold(), str(name))


def name_key(name: Name, conventions: Conventions) -> object:
    """Equal for two spellings of one group or class."""
    if isinstance(name, tuple):
        return tuple(name_key(part, conventions) for part in name)
    return conventions.value_key(str(name))


def is_positive(name: Name, conventions: Conventions) -> bool:
    """Whether this class is the one named as favourable, or else one that says yes."""
    if conventions.positive is None:
        return str(name).casefold() in ("1", "1.0", "true", "yes")
    return name_key(name, conventions) == name_key(conventions.positive, conventions)


def ordered_classes(names: Iterable[Name], conventions: Conventions) -> list[Name]:
    """The classes in order. Of two, the positive one is last."""
    classes = sorted(names, key=name_order)
    if len(classes) == 2:
        classes.sort(key=lambda name: is_positive(name, conventions))
    return classes
