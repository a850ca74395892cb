"""A rule as a table of certain decisions, which is all that another system can look up."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from fl_fair.core.errors import InputError
from fl_fair.core.names import Name, listed
from fl_fair.rules.decider import NAME_CLIENT, places_among
from fl_fair.rules.rule import Rule


def certain_decisions(rule: Rule, way_out: str) -> NDArray[np.int64]:
    """The decided class by `[group, client, signal]`."""
    if (rule.chances % 1).any():
        raise InputError(
            "This rule draws lots for some people, and an export cannot draw them. "
            f"Fit it again with {way_out}."
        )
    return rule.chances.argmax(axis=-1)


def rule_for(
    rule: Rule, client: str | None, column: str | None, spelling: Callable[[Name], Name]
) -> Rule:
    """The whole rule if a `column` names each row's client, and otherwise one client's part."""
    if client is not None:
        return rule.part(client_place(rule.clients, client, spelling))
    if column is None and rule.differs_by_client:
        raise InputError(f"The rule is for the clients {listed(rule.clients)}. {NAME_CLIENT}")
    return rule


def client_place(known: Sequence[Name], client: str, spelling: Callable[[Name], Name]) -> int:
    (place,) = places_among(known, [client], spelling).tolist()
    if place < 0:
        raise InputError(f"There is no client {client!r}, only {listed(known)}.")
    return place
