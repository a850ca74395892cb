"""The order of groups, classes and clients, which must not depend on the order of rows."""

import math
from collections.abc import Iterable
from typing import Any

from fl_fair.data.reading.spelling import merge_key, natural_order
from fl_fair.data.roles import Conventions
from fl_fair.settings.names import Name


def name_order(name: Name) -> tuple[Any, ...]:
    """A sort key: numbers by value, then text (`site 2` before `site 10`), then tuples."""
    if isinstance(name, tuple):
        return (1, tuple(map(name_order, name)))
    try:
        number = float(name)
    except ValueError:
        number = math.nan
    return (0, number if math.isfinite(number) else math.inf, *natural_order(str(name)), repr(name))


def is_positive(name: Name, conventions: Conventions) -> bool:
    """Whether this class is the one named as favourable, or else one that says yes."""
    if conventions.positive is None:
        return merge_key(str(name), label=True) == "1"
    return conventions.key(name, label=True) == conventions.key(conventions.positive, label=True)


def ordered_classes(names: Iterable[Name], conventions: Conventions) -> list[Name]:
    """The classes in order. Of two, the positive one is last."""
    classes = sorted(names, key=name_order)
    if len(classes) == 2:
        classes.sort(key=lambda name: is_positive(name, conventions))
    return classes
