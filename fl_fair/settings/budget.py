"""A fairness budget: what the bound, the audit and post-processing all hold a model to."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, cast, get_args

from fl_fair.errors import InputError
from fl_fair.settings.checks import check_choice, check_flag, check_number

Notion = Literal["statistical_parity", "equalized_odds", "equal_opportunity"]
Family = Literal["any", "hull", "derived"]
Unit = Literal["bits", "gap"]

NOTIONS: tuple[Notion, ...] = get_args(Notion)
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
    global_notion: Notion = "statistical_parity"
    local_notion: Notion = "statistical_parity"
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
