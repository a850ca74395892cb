"""Whether a model that was trained to a budget keeps it on rows that nothing was chosen on."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from fl_fair.analysis.auditing.budget_checks import BudgetCheck, Side
from fl_fair.analysis.contingency import sides_of
from fl_fair.analysis.noise.significance import p_values
from fl_fair.counts.table import Counts

_TOLERATED = 2  # times the budget, net of noise


class Miss(NamedTuple):
    """`times` is the figure over its limit, net of noise, where that can be told."""

    side: Side
    check: BudgetCheck
    times: float | None


def find_misses(counts: Counts, checks: Mapping[Side, BudgetCheck], seed: int) -> list[Miss]:
    """The budgets that are exceeded beyond noise, or that even net of noise are over twice over."""
    found = [
        Miss(side, each, _net_share(counts, side, each, seed)) for side, each in checks.items()
    ]
    return [
        miss for miss in found if miss.check.status == "exceeded" or (miss.times or 0) > _TOLERATED
    ]


def _net_share(counts: Counts, side: Side, check: BudgetCheck, seed: int) -> float | None:
    """A gap, and what a ratio lacks of 1, shrink with the root of the bits that noise explains."""
    if check.status == "met" or check.measured is None:
        return None
    if check.client is not None or counts.noise is not None:
        return None
    floor = p_values(counts, notion=check.notion, seed=seed)[f"{side}_noise_floor"] or 0
    bits = float(sides_of(counts, check.notion).of(side).information[0])
    real = max(1 - floor / bits, 0) if bits else 0
    measured, limit = check.measured, check.limit
    if check.unit == "ratio":
        measured, limit = 1 - measured, 1 - limit
    net = measured * (real if check.unit == "bits" else math.sqrt(real))
    return net / limit if limit else None
