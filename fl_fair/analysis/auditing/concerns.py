"""Groups that are treated very differently, whatever the budgets say.

Bits stay low when an outcome is rare, a group has few members, or one client of many is at fault.
So the rates themselves are compared too, overall and at every client.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fl_fair.analysis.auditing.breakdown import FEW_ROWS
from fl_fair.analysis.auditing.impact import large_enough
from fl_fair.analysis.auditing.labels import rows_for
from fl_fair.analysis.contingency import sides_of
from fl_fair.analysis.noise.intervals import comparisons_in
from fl_fair.analysis.rates import LEVEL, rate_bracket
from fl_fair.core.arrays import Floats, Table, ratio
from fl_fair.core.budget import FOUR_FIFTHS, LARGE_GAP
from fl_fair.core.names import Name
from fl_fair.core.notions import NOTIONS, NotionName
from fl_fair.counts.table import Counts


@dataclass(frozen=True, kw_only=True)
class Concern:
    """Two groups whose rates of one prediction are measured far apart, and differ beyond chance.

    Attributes:
        client: Where, or `None` over all clients together.
        label: The true label of the rows that are compared, or `None` for all rows.
        prediction: The class whose rates these are.
        group, rate: The group that is worse off: the one that gets the prediction less often,
            unless that is the unfavourable one of two classes.
        other_group, other_rate: The group that it is compared with.
        also: Any more groups that are far from `other_group`, and beyond chance.
        by_prediction: Whether, as in predictive parity, the rates are those of the `label` among
            the rows with the `prediction`. The group that it underrates is then the worse off.
    """

    client: Name | None
    label: Name | None
    prediction: Name
    group: Name
    rate: float
    other_group: Name
    other_rate: float
    also: tuple[Name, ...] = ()
    by_prediction: bool = False


class Behind(NamedTuple):
    """A group that is measured far behind another, in the slice with this class or in all rows."""

    among: Name | None
    group: Name
    other_group: Name


def far_apart(less: Floats | float, more: Floats | float) -> Table:
    """Whether one rate is ten points below the other, or under four fifths of it."""
    return np.logical_or(more - less >= LARGE_GAP - 1e-12, less < FOUR_FIFTHS * more - 1e-12)


def find_concerns(
    counts: Counts, overall: list[NotionName], local: list[NotionName], level: float = LEVEL
) -> list[Concern]:
    """The clearest concern over all clients, and then that of each client, the gravest first.

    `overall` and `local` are the notions whose slices are compared there. The chance that a fair
    model gets any is at most `level`.
    """
    searches = [(notion, True) for notion in dict.fromkeys(overall)]
    if np.count_nonzero(counts.totals.einsum("zsyp->s").may_have_rows) > 1:
        searches += [(notion, False) for notion in dict.fromkeys(local)]
    by_place: dict[Name | None, Concern] = {}
    for notion, pooled in searches:
        rows = rows_for(counts, notion)
        for concern in _search(rows, notion, pooled, level=level / len(searches)):
            by_place.setdefault(concern.client, concern)
    return list(by_place.values())


def stratum_concerns(counts: Counts, notions: list[NotionName], level: float) -> list[Concern]:
    """That of each stratum of the controls, which stands in its `client`.

    Gaps in opposite directions cancel in the adjusted rates.
    """
    if not counts.controls:
        return []
    return find_concerns(strata_as_clients(counts), [], notions, level)


def strata_as_clients(counts: Counts) -> Counts:
    """The table over all clients together, with the strata in their place."""
    axes = {**counts.without("control").axes, "client": counts.axes["control"]}
    return counts.replace(axes=axes, cells=counts.cells.einsum("zsypw->zwyp"))


def group_behind(counts: Counts, notion: NotionName) -> Behind | None:
    """The group of 30 rows or more that is furthest behind overall in the favourable outcome.

    It is `None` unless one is measured far behind the best-off group. Chance may be the cause.
    """
    counts = rows_for(counts, notion)
    tables = sides_of(counts, notion).pooled.adjusted
    rates = tables.rates[0, ..., counts.positive]
    rows = tables.sizes[0].sizes * ~np.isnan(rates)
    rivals = np.where(large_enough(rows), rates, -1)
    best = rivals.max(axis=1, keepdims=True)
    behind = (rows >= FEW_ROWS) & far_apart(rates, best)
    if not behind.any():
        return None
    part, worst = np.unravel_index(np.where(behind, ratio(rates, best), 2).argmin(), rates.shape)
    among = NOTIONS[notion].slice_names(counts.classes, counts.positive)[part]
    return Behind(among, counts.groups[worst], counts.groups[rivals[part].argmax()])


def closing_gap(rates: Iterable[tuple[float, float]]) -> str:
    """A budget on the gap that ends the concerns with these pairs of rates.

    It is half of what would be a concern, which leaves a margin for new rows.
    """
    return f"{min(LARGE_GAP, (1 - FOUR_FIFTHS) * min(map(max, rates))) / 2:.2g}"


def _search(counts: Counts, notion: NotionName, pooled: bool, *, level: float) -> Iterator[Concern]:
    """The chance of any false concern, over all places, slices and pairs, is at most `level`."""
    tables = sides_of(counts, notion).of("global" if pooled else "local").adjusted
    rates = tables.rates.swapaxes(2, 3)
    lowest, highest = np.fmin.reduce(rates, axis=3), np.fmax.reduce(rates, axis=3)
    place, part, predicted = np.nonzero(far_apart(lowest, highest))
    if not len(place):
        return
    rates = low = high = rates[place, part, predicted]
    if tables.cells.is_sample:
        tail = level / comparisons_in(tables.sizes.may_have_rows, len(counts.classes))
        chosen = tables.cells[place, part, :, predicted]
        _, low, high = rate_bracket(chosen, tables.sizes[place, part], tail)
    behind, ahead, gravity = _gravest_pairs(rates, low, high)

    # Of a place's concerns, one about the favourable class is the easiest to read, and above all
    # among those who should have had it, where an error harms them.
    labels = NOTIONS[notion].slice_names(counts.classes, counts.positive)
    swapped = NOTIONS[notion].by_prediction
    harmless = np.array([label != counts.pos_label and not swapped for label in labels])[part]
    found = np.lexsort((-gravity, harmless, predicted != counts.positive))
    found = found[gravity[found] > 0]
    found = found[np.unique(place[found], return_index=True)[1]]
    for at in found[np.argsort(-gravity[found], kind="stable")]:
        worse, better = behind[at], ahead[at]
        up, down = high[at] - rates[at], rates[at] - low[at]
        if len(counts.classes) == 2 and (predicted[at] == counts.positive) == swapped:
            worse, better = better, worse
            apart = _gravity(rates[at, better], rates[at], up[better], down)
        else:
            apart = _gravity(rates[at], rates[at, better], up, down[better])
        counted = counts.classes[predicted[at]]
        yield Concern(
            client=None if pooled else counts.clients[place[at]],
            label=counted if swapped else labels[part[at]],
            prediction=counts.classes[part[at]] if swapped else counted,
            group=counts.groups[worse],
            rate=float(rates[at, worse]),
            other_group=counts.groups[better],
            other_rate=float(rates[at, better]),
            also=tuple(counts.groups[z] for z in np.flatnonzero(apart > 0) if z != worse),
            by_prediction=swapped,
        )


def _gravest_pairs(rates: Floats, low: Floats, high: Floats) -> tuple[Table, Table, Floats]:
    """For each line of groups' rates: the group behind, the one ahead, and their `_gravity`.

    No group leads by more than one whose rate and lower limit are both as high. So only a few are
    tried as the one ahead: that with the highest lower limit, and then those with a higher rate.
    """
    behind, ahead = np.zeros((2, len(rates)), dtype=np.intp)
    gravity, lines, untried = np.zeros(len(rates)), np.arange(len(rates)), ~np.isnan(rates)
    while len(lines):
        leader = np.where(untried, low[lines], -1).argmax(axis=1)
        more, less = rates[lines, leader][:, None], rates[lines]
        found = _gravity(less, more, high[lines] - less, more - low[lines, leader][:, None])
        graver = found.max(axis=1) > gravity[lines]
        at = lines[graver]
        behind[at], ahead[at] = found[graver].argmax(axis=1), leader[graver]
        gravity[at] = found[graver].max(axis=1)
        untried &= less > more
        going = untried.any(axis=1)
        lines, untried = lines[going], untried[going]
    return behind, ahead, gravity


def _gravity(less: Floats, more: Floats, up: Floats, down: Floats) -> Floats:
    """How surely far apart two rates are, if `less` may lie `up` and `more` may lie `down`.

    It is 0 unless they are measured far apart and differ beyond those margins, which combine as in
    Newcombe (1998).
    """
    sure = more - less - np.hypot(up, down)
    size = np.maximum(sure / LARGE_GAP, ratio(sure, more, undefined=0) / (1 - FOUR_FIFTHS))
    return np.where(far_apart(less, more) & (sure > 0), size, 0)
