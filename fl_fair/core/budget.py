"""A fairness budget: what the bound, the audit and post-processing all hold a model to."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, get_args

from fl_fair.core.errors import InputError
from fl_fair.core.names import Name, as_name, display, suggest
from fl_fair.core.notions import DEFAULT_NOTION, NOTIONS, NotionName
from fl_fair.core.validation import Flag, NonNegative, model, validate

if TYPE_CHECKING:
    from fl_fair.core.arrays import Floats

Family = Literal["any", "hull", "derived"]
Unit = Literal["bits", "gap", "ratio"]

FAMILIES: tuple[Family, ...] = get_args(Family)
UNITS: tuple[Unit, ...] = get_args(Unit)

DEFAULT_BUDGET = 0.001  # bits
# From here on, a limit without a unit is more likely meant as a gap or a ratio.
DOUBTFUL_BITS = 0.05
# Whatever the budget, two rates this far apart or with a lower ratio are a concern.
LARGE_GAP, FOUR_FIFTHS = 0.1, 0.8


@model()
class Budget:
    """Limits on global and local disparity. `None` leaves a limit out.

    `local_budget` may map client names to their own limits. The `unit` says what is limited, within
    each slice of the notion:

    - `bits` is an upper limit on the mutual information between the group and the prediction.
    - `gap` is an upper limit on the difference between two groups' rates of any prediction.
    - `ratio` is a *lower* limit on the lowest group's rate of the favourable prediction, divided by
      the highest group's. 0.8 is the four-fifths rule, 0 is no limit, and 1 is parity. A slice in
      which nobody gets the favourable prediction keeps every ratio.

    A local gap or ratio holds at every client. Only groups that have rows there are compared.
    """

    global_budget: NonNegative | None = None
    local_budget: NonNegative | Mapping[Any, NonNegative | None] | None = None
    global_notion: NotionName = DEFAULT_NOTION
    local_notion: NotionName = DEFAULT_NOTION
    unit: Unit = "bits"
    worst_client: Flag = False
    group_blind: Flag = False

    def __post_init__(self) -> None:
        limits: dict[str, object] = {"global_budget": self.global_budget}
        if isinstance(self.local_budget, Mapping):
            limits |= {f"local_budget[{key!r}]": limit for key, limit in self.local_budget.items()}
        else:
            limits["local_budget"] = self.local_budget
        for name, limit in limits.items():
            if limit is not None:
                check_limit(name, limit, self.unit)

    @property
    def needs_positive(self) -> bool:
        """Whether what it limits depends on which class is the favourable one."""
        notions = NOTIONS[self.global_notion], NOTIONS[self.local_notion]
        return self.unit == "ratio" or any(notion.needs_positive for notion in notions)

    @property
    def is_default(self) -> bool:
        return self.unit == "bits" and self.global_budget == self.local_budget == DEFAULT_BUDGET


def slack(limit: Any, unit: Unit) -> Any:
    """How far a limit or a figure is from exact fairness. It is its own inverse."""
    return 1 - limit if unit == "ratio" else limit


def check_limit(name: str, limit: Any, unit: Unit) -> None:
    """Refuse a number that cannot be meant as a limit in this unit."""
    validate(name, limit, NonNegative)
    if unit == "gap" and round(limit, 9) > 1:
        raise InputError(
            f"{name} is {limit}, and no gap can exceed 1. It is a difference of two "
            "rates: 5 percentage points are 0.05."
        )
    if unit == "ratio" and round(limit, 9) > 1:
        raise InputError(
            f"{name} is {limit}, and no ratio can exceed 1. It is the lowest group's rate "
            "divided by the highest's: the four-fifths rule is 0.8."
        )
    if unit == "ratio" and limit == DEFAULT_BUDGET:
        raise InputError(
            f"{name} is {limit}, the default, which is meant in bits. As a ratio it would allow "
            "almost anything. Give one such as 0.8, the four-fifths rule, or 0 for no limit."
        )


def budget_of(**options: Any) -> Budget:
    """A budget of Python's own types, which later changes to the caller's mapping do not reach.

    A `unit` of `None` was not said. It is bits, unless a limit looks like a gap or a ratio.
    """
    own = {name: _own(value) for name, value in options.items()}
    if own.get("unit", "bits") is None:
        own["unit"], local = "bits", own.get("local_budget")
        limits = {"global_budget": own.get("global_budget"), "local_budget": local}
        if isinstance(local, dict):
            limits |= {f"local_budget[{key!r}]": limit for key, limit in local.items()}
        for name, limit in limits.items():
            if isinstance(limit, Real) and DOUBTFUL_BITS <= float(limit) < math.inf:
                raise InputError(
                    f"{name} is {limit} and has no unit. In bits it would allow a gap of 25 points "
                    "or so. Give the unit: gap for a difference of rates, ratio, or bits."
                )
    return Budget(**own)


def plain_budget(budget: Budget) -> dict[str, Any]:
    """The budget as plain data for JSON, with client names as text."""
    plain = {name: _own(value) for name, value in vars(budget).items()}
    if isinstance(local := plain["local_budget"], dict):
        plain["local_budget"] = {display(as_name(key)): limit for key, limit in local.items()}
    return plain


def _own(value: Any) -> Any:
    if hasattr(value, "items"):  # A mapping, or a Series by client.
        return {key: _own(limit) for key, limit in value.items()}
    return value


def budget_among(budget: Budget, clients: Sequence[Name]) -> Budget:
    """The budget without the limits of any other clients."""
    if not isinstance(limits := budget.local_budget, Mapping):
        return budget
    present = set(map(display, clients))
    kept = {key: limit for key, limit in limits.items() if display(as_name(key)) in present}
    return replace(budget, local_budget=kept)


def client_limits(budget: Budget, clients: Sequence[Name]) -> "Floats | None":
    """Each client's own limit, or `None` if the local budget applies to their weighted mean.

    No limit is `inf`, for ratios too, and a client that a mapping leaves out has none. A key
    matches the client of that name, or else the one whose name reads the same: "3" finds client 3.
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
