"""Whether a table is within each budget, and whether noise could explain an excess."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fl_fair.analysis.contingency import sides_of
from fl_fair.analysis.noise.assessment import Noise
from fl_fair.analysis.noise.intervals import gap_limits
from fl_fair.analysis.noise.ratios import lowest_ratio_limits
from fl_fair.analysis.rates import LEVEL
from fl_fair.core.arrays import Floats, defined
from fl_fair.core.budget import Budget, Unit, client_limits
from fl_fair.core.names import Name
from fl_fair.core.notions import NotionName
from fl_fair.counts.cells import Cells
from fl_fair.counts.table import Counts

Side = Literal["global", "local"]
Status = Literal["met", "unclear", "exceeded", "undefined"]

_ROUNDING = 1e-9
# New rows bring new noise, so the rows that would just do for these ones would often fail.
_SPARE_ROWS = 1.5


@dataclass(frozen=True, kw_only=True)
class BudgetCheck:
    """One budget against the figure that it limits.

    Attributes:
        status: `met` on these rows; `exceeded` beyond noise, or just as measured if the counts
            are bare weights; `unclear` if it is over but noise could explain that; or `undefined`
            if no two groups can be compared.
        limit, measured: If each client has a limit, those of `client`, the one furthest over.
            A ratio is over its budget when it is *below* the limit. It is `None`, and the budget
            is met, if nobody gets the favourable prediction.
        clients_over: If each client has a limit, those beyond noise over theirs, worst first.
            A small `client` may be the furthest over, and yet not be among them.
        proven: Whether even the upper limit of the true figure is within the budget, at every
            client that has a limit. It never is for bare weights.
        rows_needed: If the budget is neither proven nor exceeded, about how many rows in all
            would settle it. It is `None` if no number would, as for a budget of zero, or if a
            ratio rests on a group in which nobody is selected.
    """

    status: Status
    notion: NotionName
    unit: Unit
    limit: float
    measured: float | None
    client: Name | None = None
    clients_over: tuple[Name, ...] = ()
    proven: bool = False
    rows_needed: int | None = None


def excess_over(limit: Any, measured: Any, unit: Unit) -> Any:
    """How far a figure is on the wrong side of its limit. It is negative within the budget."""
    return limit - measured if unit == "ratio" else measured - limit


class _Range(NamedTuple):
    """Where the true figures lie, and whether each is known to be above zero."""

    low: Floats
    high: Floats
    real: NDArray[np.bool_]


def notion_of(budget: Budget, side: Side) -> NotionName:
    return budget.global_notion if side == "global" else budget.local_notion


def limited_sides(budget: Budget, counts: Counts) -> list[Side]:
    """Which of the global and the local side have a limit."""
    sides: list[Side] = ["global", "local"]
    return [side for side in sides if np.isfinite(_limits(budget, counts, side)[0]).any()]


def check_budget(
    counts: Counts, budget: Budget, side: Side, noise: Noise | None = None, level: float = LEVEL
) -> BudgetCheck:
    """Check one side's budget: as measured, or else with the `noise` under that side's notion.

    A lower `level` is for one of many audits, whose excess counts only if the groups differ at
    that level too.
    """
    limits, each_client = _limits(budget, counts, side)
    notion, in_bits = notion_of(budget, side), budget.unit == "bits"
    sides = sides_of(counts, notion)
    tables = sides.of(side)
    rates, measured = tables.adjusted, tables.gaps
    compared = ~np.isnan(measured)
    # Two groups that privacy noise hides may be there all the same, and be treated differently.
    possible = (np.count_nonzero(tables.sizes.may_have_rows, axis=2) > 1).any(axis=1)
    if in_bits and each_client:
        measured = tables.information[1]
    elif in_bits:
        measured = np.atleast_1d(tables.information[0])
        compared = possible = possible.any(keepdims=True)
    shown, shown_limits = measured, limits
    if as_ratio := budget.unit == "ratio":
        shown = tables.ratios(counts.positive)
        # What a ratio lacks of 1 is limited from above, as the other units are.
        measured, limits = np.nan_to_num(1 - shown), np.where(limits < np.inf, 1 - limits, np.inf)
    if noise is None:
        least, most, real = measured, np.full(len(measured), np.inf), np.zeros(len(measured), bool)
    elif as_ratio:
        low, high = lowest_ratio_limits(rates.cells[..., counts.positive], rates.sizes)
        least, most, real = 1 - high, 1 - low, high < 1
    elif each_client and not (in_bits and sides.has_one_client):
        least, most, real = _client_ranges(noise, in_bits=in_bits)
    else:  # An only client's disparity is the local total, and has that interval.
        least, most, real = _total_range(noise, side, len(measured), in_bits=in_bits)

    judged = compared & np.isfinite(limits)
    excess = np.where(judged, measured - limits, -np.inf)
    # A test can rule out zero although the wider interval reaches it.
    over = (excess > _ROUNDING) & ((least - limits > _ROUNDING) | (real & (limits == 0)))
    if noise is not None and level < LEVEL and over.any():
        over &= _groups_differ(rates.cells, noise, side, level)
    order = np.lexsort((limits, -excess))
    worst = order[0]
    status: Status = "met" if judged.any() else "undefined"
    if excess[worst] > _ROUNDING:
        status = "exceeded" if over.any() else "unclear"

    rows_needed, unproven = None, possible & np.isfinite(limits) & ~(most <= limits)
    # Where privacy noise hides all rows, nothing says how many more it would take.
    if noise is not None and unproven.any() and status != "exceeded" and counts.rows:
        floors = noise.local.site_floors if each_client else noise.test_of(side).floor
        expected = np.where(real, np.fmax(measured - floors * in_bits, least), 0)
        figures = np.array([expected, most, limits])[:, unproven]
        rows_needed = _rows_needed(counts.rows, *_on_even_scale(figures, budget.unit))
    return BudgetCheck(
        status=status,
        notion=notion,
        unit=budget.unit,
        limit=float(shown_limits[worst]),
        measured=defined(shown[worst]) if judged.any() else None,
        client=counts.clients[worst] if each_client and judged.any() else None,
        clients_over=tuple(counts.clients[i] for i in order[over[order]]) if each_client else (),
        proven=bool(judged.any() and not unproven.any()),
        rows_needed=rows_needed,
    )


def _groups_differ(tables: Cells, noise: Noise, side: Side, level: float) -> bool:
    """Whether two groups' rates differ at this level, or all of them do taken together."""
    if (gap_limits(tables, level / 2).low > 0).any():
        return True
    # The draws are too few for so small a level. Beyond its ceiling, a chi-square's tail falls by
    # more than a factor of e for each distance between the floor and the ceiling.
    test = noise.test_of(side)
    beyond = (test.gross_ceiling - test.gross_floor) * math.log(2 * LEVEL / level)
    return test.significant and test.measured > test.gross_ceiling + beyond


def _total_range(noise: Noise, side: Side, figures: int, *, in_bits: bool) -> _Range:
    interval = noise.intervals.get(f"{side}_disparity" if in_bits else "global_gap")
    low, high = (interval.low, interval.high) if interval else (np.nan, np.nan)
    real = noise.test_of(side).significant
    return _Range(np.full(figures, low), np.full(figures, high), np.full(figures, real))


def _client_ranges(noise: Noise, *, in_bits: bool) -> _Range:
    """The upper limits need no correction for their number, since all must hold."""
    real = noise.local.site_p_values <= LEVEL
    if in_bits:
        return _Range(noise.local.site_lows, noise.local.site_highs, real)
    return _Range(noise.client_gaps.low, noise.client_gaps.high, real)


def _on_even_scale(figures: Floats, unit: Unit) -> Floats:
    """On this scale, an interval is about as wide wherever it lies."""
    if unit == "ratio":
        return -np.log(1 - figures, where=figures < 1, out=np.full(figures.shape, np.nan))
    return np.sqrt(figures) if unit == "bits" else figures


def _rows_needed(rows: int, expected: Floats, most: Floats, limits: Floats) -> int | None:
    """The rows at which each interval, shrinking with their square root, clears its limit."""
    room = np.abs(limits - expected)
    if not (limits > 0).all() or not (room > _ROUNDING).all() or np.isnan(most).any():
        return None
    factor = _SPARE_ROWS * max((((most - expected) / room) ** 2).max(), 1)
    return int(float(f"{rows * factor:.2g}"))


def _limits(budget: Budget, counts: Counts, side: Side) -> tuple[Floats, bool]:
    """One limit, or one for each client; and which of the two it is."""
    limits = client_limits(budget, counts.clients) if side == "local" else None
    each_client = limits is not None
    if limits is None:
        limit = budget.global_budget if side == "global" else budget.local_budget
        limits = np.array([np.inf if limit is None else limit], dtype=float)
    return np.where((limits == 0) & (budget.unit == "ratio"), np.inf, limits), each_client
