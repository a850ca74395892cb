"""The names of groups, clients and classes."""

from typing import Any, TypeAlias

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


def display(name: Name) -> str:
    """The name as people read it. It is still the user's text: escape it for the medium."""
    return " / ".join(map(display, name)) if isinstance(name, tuple) else str(name)


def sort_key(name: Name) -> tuple[Any, ...]:
    """Orders names of mixed types: numbers, then text, then intersections."""
    if isinstance(name, tuple):
        return (2, [sort_key(part) for part in name])
    return (isinstance(name, str), name)
