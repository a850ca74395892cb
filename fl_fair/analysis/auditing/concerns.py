"""Groups that are treated very differently, whatever the budgets say.

Bits stay low when an outcome is rare, a group has few members, or one client of many is at fault.
So the rates themselves are compared too, overall and at every client.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from fl_fair.analysis.auditing.breakdown import plain_counts
from fl_fair.analysis.cells import cells_of, rates_of
from fl_fair.analysis.information import by_client
from fl_fair.analysis.noise.intervals import rate_limits
from fl_fair.analysis.noise.significance import LEVEL
from fl_fair.core.arrays import Floats, Table, ratio, total
from fl_fair.core.counts import Counts
from fl_fair.core.names import Name
from fl_fair.core.notions import NOTIONS, NotionName

LARGE_GAP, FOUR_FIFTHS = 0.1, 0.8


@dataclass(frozen=True, kw_only=True)
class Concern:
    """Two groups whose rates of one prediction are, beyond noise, far apart.

    Attributes:
        client: Where, or `None` over all clients together.
        label: The true label of the rows that are compared, or `None` for all rows.
        prediction: The class whose rates these are.
        group, rate: The group that is worse off: the one that gets the prediction less often,
            unless that is the unfavourable one of two classes.
        other_group, other_rate: The group that it is compared with.
        also: Any more groups that are, beyond noise, as far from `other_group`.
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


def find_concerns(
    counts: Counts, overall: list[NotionName], local: list[NotionName]
) -> list[Concern]:
    """The clearest concern over all clients, and then that of each client, the gravest first.

    `overall` and `local` are the notions whose slices are compared there.
    """
    searches = [(notion, True) for notion in dict.fromkeys(overall)]
    if np.count_nonzero(np.einsum("zsyp->s", cells_of(counts))) > 1:
        searches += [(notion, False) for notion in dict.fromkeys(local)]
    by_place: dict[Name | None, Concern] = {}
    for notion, pooled in searches:
        for concern in _search(counts, notion, pooled, level=LEVEL / len(searches)):
            by_place.setdefault(concern.client, concern)
    return list(by_place.values())


def closing_gap(rates: Iterable[tuple[float, float]]) -> str:
    """A budget on the gap that ends the concerns with these pairs of rates.

    It is half of what would be a concern, which leaves a margin for new rows.
    """
    return f"{min(LARGE_GAP, (1 - FOUR_FIFTHS) * min(map(max, rates))) / 2:.2g}"


def _search(counts: Counts, notion: NotionName, pooled: bool, *, level: float) -> Iterator[Concern]:
    """The chance of any false concern, over all places, slices and pairs, is at most `level`."""

    def by_place(table: Table) -> Table:
        """The table as `[place, slice, prediction, group]`."""
        table = total(table, 1)[:, None] if pooled else table
        return by_client(table, notion, counts.positive).swapaxes(2, 3)

    tables, plain = by_place(cells_of(counts)), plain_counts(counts)
    sizes = total(tables, 2)
    rates = rates_of(tables, sizes[:, :, None])
    lowest, highest = np.fmin.reduce(rates, axis=3), np.fmax.reduce(rates, axis=3)
    place, part, predicted = np.nonzero(_gravity(lowest, highest, 0, 0) >= 1)
    if not len(place):
        return
    rates = low = high = rates[place, part, predicted]
    if plain is not None:  # Weighted rates are taken to rest on the rows behind them.
        present = np.count_nonzero(sizes, axis=2)
        comparisons = int((present * (present - 1)).sum()) * len(counts.classes)
        rows = total(by_place(plain), 2)[place, part] * ~np.isnan(rates)
        chosen = np.nan_to_num(rates) * rows
        if counts.noise is not None:
            chosen = tables[place, part, predicted] * ~np.isnan(rates)
        low, high = rate_limits(chosen, rows, level / comparisons)
    # The surest high rate against the surest low one, which spares a pass over all pairs.
    each = np.arange(len(place))
    ahead = np.where(np.isnan(rates), -1, low).argmax(axis=1)
    behind = np.where(np.isnan(rates), 2, high).argmin(axis=1)
    less, more = rates[each, behind], rates[each, ahead]
    gravity = _gravity(less, more, high[each, behind] - less, more - low[each, ahead])

    # Of a place's concerns, one about the favourable class is the easiest to read, and above all
    # among those who should have had it, where an error harms them.
    labels = NOTIONS[notion].slice_labels(len(counts.classes), counts.positive)
    swapped = NOTIONS[notion].by_prediction
    harmless = np.array([label != counts.positive and not swapped for label in labels])[part]
    found = np.lexsort((-gravity, harmless, predicted != counts.positive))
    found = found[gravity[found] >= 1]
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
        among = None if (label := labels[part[at]]) is None else counts.classes[label]
        yield Concern(
            client=None if pooled else counts.clients[place[at]],
            label=counted if swapped else among,
            prediction=counts.classes[part[at]] if swapped else counted,
            group=counts.groups[worse],
            rate=float(rates[at, worse]),
            other_group=counts.groups[better],
            other_rate=float(rates[at, better]),
            also=tuple(counts.groups[z] for z in np.flatnonzero(apart >= 1) if z != worse),
            by_prediction=swapped,
        )


def _gravity(less: Floats, more: Floats, up: Floats | float, down: Floats | float) -> Floats:
    """At least 1 where two rates are far apart, even if `less` lies `up` and `more` lies `down`.

    The two margins combine as in Newcombe (1998).
    """
    gap = more - less - np.hypot(up, down)
    shortfall = FOUR_FIFTHS * more - less - np.hypot(up, FOUR_FIFTHS * down)
    by_ratio = 1 + ratio(shortfall - 1e-12, more, undefined=-1) / (1 - FOUR_FIFTHS)
    return np.maximum((gap + 1e-12) / LARGE_GAP, by_ratio)
