"""A budget from a caller's options, as plain data, and as the limit of each client."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fl_fair.errors import InputError
from fl_fair.settings.budget import Budget
from fl_fair.settings.checks import suggest
from fl_fair.settings.names import Name, as_name, display


def budget_of(**options: Any) -> Budget:
    """A budget of Python's own types, which later changes to the caller's mapping do not reach."""
    return Budget(**{name: _own(value) for name, value in options.items()})


def plain_budget(budget: Budget) -> dict[str, Any]:
    plain = {name: _own(value) for name, value in vars(budget).items()}
    if isinstance(local := plain["local_budget"], dict):
        plain["local_budget"] = {display(as_name(key)): limit for key, limit in local.items()}
    return plain


def _own(value: Any) -> Any:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, Real) and not isinstance(value, int):
        return float(value)
    if hasattr(value, "items"):  # A mapping, or a Series by client.
        return {key: _own(limit) for key, limit in value.items()}
    return value


def client_limits(budget: Budget, clients: Sequence[Name]) -> NDArray[np.float64] | None:
    """Each client's own limit, or `None` if the local budget applies to their weighted mean.

    No limit is `inf`, which is also what a client that a mapping leaves out gets. A key matches
    the client of that name, or else the one whose name reads the same, so "3" finds client 3.
    """
    local = budget.local_budget
    if not isinstance(local, Mapping):
        if not budget.worst_client and budget.unit == "bits":
            return None
        return np.full(len(clients), np.inf if local is None else float(local))

    by_name = {name: position for position, name in enumerate(clients)}
    by_text: dict[str, list[int]] = {}
    for position, name in enumerate(clients):
        by_text.setdefault(display(name), []).append(position)
    limits = np.full(len(clients), np.nan)
    for key, limit in local.items():
        name = as_name(key)
        matches = [by_name[name]] if name in by_name else by_text.get(display(name), [])
        if len(matches) != 1:
            shown = ", ".join(map(repr, clients[:10])) + (", ..." if len(clients) > 10 else "")
            raise InputError(
                f"local_budget names the client {key!r}, which matches "
                f"{'several' if matches else 'none'} of the clients: {shown}."
                + suggest(key, by_text)
            )
        if not np.isnan(limits[matches[0]]):
            raise InputError(f"local_budget names the client {clients[matches[0]]!r} twice.")
        limits[matches[0]] = np.inf if limit is None else limit
    return np.where(np.isnan(limits), np.inf, limits)
