"""Whether a table is within each budget, and whether noise could explain an excess."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from fl_fair.analysis import information
from fl_fair.analysis.counts import Counts
from fl_fair.analysis.information import Floats, Table, defined
from fl_fair.analysis.limits import client_limits
from fl_fair.analysis.noise.assessment import Noise
from fl_fair.analysis.noise.significance import LEVEL
from fl_fair.settings.budget import Budget, Notion, Unit
from fl_fair.settings.names import Name

Side = Literal["global", "local"]
Status = Literal["met", "unclear", "exceeded", "undefined"]

_ROUNDING = 1e-9


@dataclass(frozen=True, kw_only=True)
class BudgetCheck:
    """One budget against the figure that it limits.

    Attributes:
        status: `met` on these rows; `exceeded` beyond noise, or just as measured if the counts
            are weighted; `unclear` if it is over but noise could explain that; or `undefined` if
            no two groups can be compared.
        limit, measured: If each client has a limit, those of `client`, the one furthest over.
        clients_over: If each client has a limit, those beyond noise over theirs, worst first.
    """

    status: Status
    notion: Notion
    unit: Unit
    limit: float
    measured: float | None
    client: Name | None = None
    clients_over: tuple[Name, ...] = ()


def notion_of(budget: Budget, side: Side) -> Notion:
    return budget.global_notion if side == "global" else budget.local_notion


def limited_sides(budget: Budget, counts: Counts) -> list[Side]:
    sides: list[Side] = ["global", "local"]
    return [side for side in sides if np.isfinite(_limits(budget, counts, side)[0]).any()]


def check_budget(
    table: Table, counts: Counts, budget: Budget, side: Side, noise: Noise | None
) -> BudgetCheck:
    """Check `table`, which has the axes of `counts`. `noise` is under this side's notion."""
    limits, each_client = _limits(budget, counts, side)
    notion, in_bits = notion_of(budget, side), budget.unit == "bits"
    arguments = (table, notion, counts.positive)
    if each_client:
        gaps = information.client_gaps(*arguments)
        measured = information.client_disparities(*arguments) if in_bits else gaps
    elif side == "local":
        gaps = np.fmax.reduce(information.client_gaps(*arguments), keepdims=True)
        measured = np.array([information.local_disparity(*arguments)])
    else:
        gaps = np.array([information.global_gap(*arguments)])
        measured = np.array([information.global_disparity(*arguments)]) if in_bits else gaps
    least, real = measured, np.zeros(len(measured), dtype=bool)
    if noise is not None and each_client:
        least = noise.local.site_lows if in_bits else noise.client_gaps.low
        real = noise.local.site_p_values <= LEVEL
    elif noise is not None:
        interval = noise.intervals.get(f"{side}_disparity" if in_bits else "global_gap")
        least = np.array([interval.low if interval else np.nan])
        real[:] = (noise.pooled if side == "global" else noise.local).significant

    judged = ~np.isnan(gaps) & np.isfinite(limits)
    excess = np.where(judged, measured - limits, -np.inf)
    # A test can rule out zero although the wider interval reaches it.
    over = (excess > _ROUNDING) & ((least - limits > _ROUNDING) | (real & (limits == 0)))
    order = np.lexsort((limits, -excess, ~over))
    worst = order[0]
    status: Status = "met" if judged.any() else "undefined"
    if excess[worst] > _ROUNDING:
        status = "exceeded" if over[worst] else "unclear"
    return BudgetCheck(
        status=status,
        notion=notion,
        unit=budget.unit,
        limit=float(limits[worst]),
        measured=defined(measured[worst]) if judged.any() else None,
        client=counts.clients[worst] if each_client and judged.any() else None,
        clients_over=tuple(counts.clients[i] for i in order[over[order]]) if each_client else (),
    )


def _limits(budget: Budget, counts: Counts, side: Side) -> tuple[Floats, bool]:
    """One limit, or one for each client; and which of the two it is."""
    if side == "local" and (limits := client_limits(budget, counts.clients)) is not None:
        return limits, True
    limit = budget.global_budget if side == "global" else budget.local_budget
    return np.array([np.inf if limit is None else limit], dtype=float), False
