"""Finds the groups and clients of new rows among those of a rule."""

import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fl_fair.errors import FlFairWarning, InputError
from fl_fair.settings.checks import suggest
from fl_fair.settings.names import Name, display

UNKNOWN_CHOICES = ("error", "average")


def find(
    kind: str, names: Sequence[Name | None], known: Sequence[Name], *, average: bool, advice: str
) -> NDArray[np.intp]:
    """Each row's position in `known`. With `average`, it is -1 where the name is not there.

    A name matches itself, or else the one that reads the same, so 3 finds the client "3".
    """
    exact = {name: position for position, name in enumerate(known)}
    by_text = {display(name): position for name, position in exact.items()}
    found = {
        name: -1 if name is None else exact.get(name, by_text.get(display(name), -1))
        for name in dict.fromkeys(names)
    }
    positions = np.array([found[name] for name in names], dtype=np.intp)
    if strangers := [name for name, position in found.items() if position < 0]:
        problem = (
            f"The rule does not know the {kind} of {np.count_nonzero(positions < 0):,} of "
            f"{len(names):,} rows: {_listed(strangers)}."
        )
        if not average:
            hint = suggest(strangers[0], by_text)
            raise InputError(f"{problem}{hint} It knows {_listed(known)}. {advice}")
        message = f"{problem} They get the average over its {kind}s, with no promise of fairness."
        warnings.warn(message, FlFairWarning, stacklevel=2)
    return positions


def _listed(names: Sequence[Name | None]) -> str:
    shown = ("(none given)" if name is None else f"{name!r:.60}" for name in names[:8])
    return ", ".join(shown) + (", ..." if len(names) > 8 else "")
