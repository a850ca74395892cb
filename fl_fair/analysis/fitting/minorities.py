"""Limits on the gaps that the default budgets would let through.

Bits weigh a group by its rows, so a minority, a rare outcome or one client among many can stay far
behind within them. Where a rule leaves such a gap, it is fitted again with a limit on that gap.
"""

from dataclasses import replace

import numpy as np

from fl_fair.analysis.solving.problem import GapLimit, Problem, Scope, blocks
from fl_fair.core.arrays import Floats, ratio
from fl_fair.core.budget import DEFAULT_BUDGET, FOUR_FIFTHS, LARGE_GAP, Budget
from fl_fair.core.notions import NotionName

# A gap counts from so many standard errors, which is less than an audit needs to report it.
_STANDARD_ERRORS = 2
# Over all clients, it counts for any groups of so many rows.
_ROWS = 30
# As shares of the gap that is a concern: from where a gap is limited, and to what.
_WITH_MARGIN, _WITHOUT_MARGIN = (0.75, 0.5), (0.99, 0.9)


def with_gap_limits(
    problem: Problem, budget: Budget, joint: Floats, *, margin: bool
) -> Problem | None:
    """The problem with limits on the gaps that `joint` leaves, or `None` if it leaves none.

    `joint` is in rows. Only a side that has the default budget gets limits.
    """
    sides: list[tuple[Scope, NotionName]] = []
    if budget.unit == "bits" and budget.global_budget == DEFAULT_BUDGET:
        sides.append(("global", budget.global_notion))
    if budget.unit == "bits" and budget.local_budget == DEFAULT_BUDGET:
        alone = len(problem.clients) == 1
        sides.append(("global" if alone else "each", budget.local_notion))
    limits = {(limit.scope, limit.notion): limit for limit in problem.gap_limits}
    changed = False
    for side in dict.fromkeys(sides):
        found = _limit(blocks(joint, *side, problem.positive), *side, margin=margin)
        if found.groups.any():
            limits[side], changed = _both(found, limits.get(side, found)), True
    return replace(problem, gap_limits=tuple(limits.values())) if changed else None


def with_room(problem: Problem, *, margin: bool) -> Problem:
    """The limits widened to where a gap is left alone, for groups whose rates move in steps."""
    start, end = _WITH_MARGIN if margin else _WITHOUT_MARGIN
    wider = (replace(limit, gaps=limit.gaps * start / end) for limit in problem.gap_limits)
    return replace(problem, gap_limits=tuple(wider))


def _limit(tables: Floats, scope: Scope, notion: NotionName, *, margin: bool) -> GapLimit:
    """Pairs of groups are by `[block, slice, the one ahead, the one behind, decision]`."""
    start, end = _WITH_MARGIN if margin else _WITHOUT_MARGIN
    sizes = tables.sum(axis=-1, keepdims=True)
    rates = ratio(tables, sizes)
    ahead, behind = np.s_[:, :, :, None], np.s_[:, :, None]
    gaps = rates[ahead] - rates[behind]
    both = ratio(tables[ahead] + tables[behind], sizes[ahead] + sizes[behind], undefined=0.0)
    spread = both * (1 - both) * ratio(sizes[ahead] + sizes[behind], sizes[ahead] * sizes[behind])
    clear = gaps**2 > _STANDARD_ERRORS**2 * spread
    if scope == "global":
        clear |= np.minimum(sizes[ahead], sizes[behind]) >= _ROWS
    concern = np.minimum(LARGE_GAP, (1 - FOUR_FIFTHS) * rates[ahead])
    far = clear & (gaps > start * concern + 1e-6)
    groups = np.logical_or(far.any(axis=(3, 4)), far.any(axis=(2, 4)))
    # The groups will meet near their pooled rate, so the limit is taken from there.
    pooled = (tables * groups[..., None]).sum(axis=2)
    meeting = ratio(pooled, pooled.sum(axis=-1, keepdims=True), undefined=0.0)
    wanted = end * np.minimum(LARGE_GAP, (1 - FOUR_FIFTHS) * meeting)
    least = np.where(far.any(axis=(2, 3)), wanted, np.inf).min(axis=(1, 2))
    return GapLimit(scope, notion, groups, np.where(np.isfinite(least), least, 0))


def _both(one: GapLimit, other: GapLimit) -> GapLimit:
    shared = (one.gaps > 0) & (other.gaps > 0)
    gaps = np.where(shared, np.minimum(one.gaps, other.gaps), one.gaps + other.gaps)
    return replace(one, groups=one.groups | other.groups, gaps=gaps)
