"""A fairness budget: what the bound, the audit and post-processing all hold a model to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, cast, get_args

from fl_fair.core.checks import check_choice, check_flag, check_number, suggest
from fl_fair.core.errors import InputError
from fl_fair.core.names import Name, as_name, display
from fl_fair.core.notions import DEFAULT_NOTION, NOTIONS, NotionName

if TYPE_CHECKING:
    from fl_fair.core.arrays import Floats

Family = Literal["any", "hull", "derived"]
Unit = Literal["bits", "gap"]

FAMILIES: tuple[Family, ...] = get_args(Family)
UNITS: tuple[Unit, ...] = get_args(Unit)

DEFAULT_BUDGET = 0.001  # bits


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Limits on global and local disparity. `None` leaves a limit out.

    `local_budget` may map client names to their own limits.
    """

    global_budget: float | None = None
    local_budget: float | Mapping[Any, float | None] | None = None
    global_notion: NotionName = DEFAULT_NOTION
    local_notion: NotionName = DEFAULT_NOTION
    unit: Unit = "bits"
    worst_client: bool = False
    group_blind: bool = False

    def __post_init__(self) -> None:
        limits: dict[str, object] = {"global_budget": self.global_budget}
        if isinstance(self.local_budget, Mapping):
            limits |= {f"local_budget[{key!r}]": limit for key, limit in self.local_budget.items()}
        else:
            limits["local_budget"] = self.local_budget
        for name, limit in limits.items():
            if limit is not None:
                check_number(name, limit)
                if self.unit == "gap" and round(cast(float, limit), 9) > 1:
                    raise InputError(
                        f"{name} is {limit}, and no gap can exceed 1. It is a difference of two "
                        "rates: 5 percentage points are 0.05."
                    )
        check_choice("global_notion", self.global_notion, NOTIONS)
        check_choice("local_notion", self.local_notion, NOTIONS)
        check_choice("unit", self.unit, UNITS)
        check_flag("worst_client", self.worst_client)
        check_flag("group_blind", self.group_blind)


def budget_of(**options: Any) -> Budget:
    """A budget of Python's own types, which later changes to the caller's mapping do not reach."""
    return Budget(**{name: _own(value) for name, value in options.items()})


def plain_budget(budget: Budget) -> dict[str, Any]:
    """The budget as plain data for JSON, with client names as text."""
    plain = {name: _own(value) for name, value in vars(budget).items()}
    if isinstance(local := plain["local_budget"], dict):
        plain["local_budget"] = {display(as_name(key)): limit for key, limit in local.items()}
    return plain


def _own(value: Any) -> Any:
    if type(value).__name__ == "bool":  # NumPy's too
        return bool(value)
    if isinstance(value, Real) and not isinstance(value, int):
        return float(value)
    if hasattr(value, "items"):  # A mapping, or a Series by client.
        return {key: _own(limit) for key, limit in value.items()}
    return value


def client_limits(budget: Budget, clients: Sequence[Name]) -> "Floats | None":
    """Each client's own limit, or `None` if the local budget applies to their weighted mean.

    No limit is `inf`, which is also what a client that a mapping leaves out gets. A key matches
    the client of that name, or else the one whose name reads the same, so "3" finds client 3.
    """
    import numpy as np  # Slow to import, and the command line checks budgets without it.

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
