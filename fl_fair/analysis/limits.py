"""Which local limit each client is held to."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from fl_fair.errors import InputError
from fl_fair.settings.budget import Budget
from fl_fair.settings.checks import suggest
from fl_fair.settings.names import Name, as_name, display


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
