"""Each group's selection rate and impact ratio, over all clients and at each one."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fl_fair.analysis.auditing.breakdown import FEW_ROWS
from fl_fair.analysis.contingency import sides_of
from fl_fair.analysis.noise.ratios import ratio_bracket
from fl_fair.analysis.rates import Bracket, rate_bracket
from fl_fair.core.arrays import Table, plain_values, total
from fl_fair.core.errors import InputError
from fl_fair.core.names import Name, as_name, display, listed, suggest
from fl_fair.core.notions import DEFAULT_NOTION
from fl_fair.counts.cells import Cells
from fl_fair.counts.table import Counts

# The share under which New York City's rules let an auditor leave a category out of the ratios.
SMALL_SHARE = 0.02


@dataclass(frozen=True)
class Impact:
    """One group's rate of the favourable prediction, beside that of a reference group.

    Each interval holds its own true value 95 times in 100. Bare weights have none.

    Attributes:
        client: Where, or `None` over all clients together.
        rows, selected: The group's rows there, and those with the favourable prediction. They are
            `None` if only the weights are known. With controls, the rates are adjusted, `rows` are
            those that can be compared, and `selected` is `None`.
        reference: The group that the audit was given, or else the best-off one there. A group with
            under 30 rows that is also under 2% of the rows there is not taken as the best off.
        ratio: `rate` over the reference's, or `None` if that has no rows or a rate of zero.
        ratio_low, ratio_high: Against the best-off group, they allow for its being picked from
            these rows. `ratio_high` is `None` if the ratio has no upper limit.
    """

    client: Name | None
    group: Name
    rows: int | None
    selected: int | None
    rate: float
    rate_low: float | None
    rate_high: float | None
    reference: Name
    ratio: float | None
    ratio_low: float | None
    ratio_high: float | None


def find_impact(
    counts: Counts, reference: Name | None, *, sites: bool = True
) -> tuple[Impact, ...]:
    """Each group with rows: overall, and then at each client if `sites` and there are several."""
    pooled, local = sides_of(counts, DEFAULT_NOTION)
    cells = pooled.adjusted.cells[:, 0]
    if sites and len(counts.clients) > 1:
        cells = Cells.concatenate([cells, local.adjusted.cells[:, 0]])
    successes, trials = cells[..., counts.positive], cells.sum(2)  # by [place, group]
    if reference is None:
        rivals = large_enough(trials.sizes * trials.has_rows)
    else:
        rivals = np.broadcast_to([group == reference for group in counts.groups], trials.shape)
    rates, ratios = rate_bracket(successes, trials), ratio_bracket(successes, trials, rivals)
    if counts.controls:
        rates = _with_any_mix(rates, successes.sum(1), trials.sum(1))
    chosen = np.where(rivals, np.nan_to_num(rates.value), -1).argmax(axis=1)
    rows = trials.shown_rows
    selected = np.minimum(successes.shown_rows, np.nan if counts.controls else rows)

    place, group = at = np.nonzero(trials.has_rows)
    places = (None, *counts.clients)
    return tuple(
        map(
            Impact,
            [places[index] for index in place.tolist()],
            [counts.groups[index] for index in group.tolist()],
            *(plain_values(column[at]) for column in (rows, selected, *rates)),
            [counts.groups[index] for index in chosen[place].tolist()],
            *(plain_values(column[at]) for column in ratios),
        )
    )


def _with_any_mix(rates: Bracket, successes: Cells, trials: Cells) -> Bracket:
    """Other rows would mix the strata otherwise, which moves all of a place's adjusted rates.

    That cancels between groups. It is no more than the error of a plain rate of all those rows.
    """
    everybody = rate_bracket(Cells(successes.sizes), Cells(trials.sizes))
    shift = (everybody.high - everybody.low)[:, None] / 2
    low = rates.value - np.hypot(rates.value - rates.low, shift)
    high = rates.value + np.hypot(rates.high - rates.value, shift)
    return Bracket(rates.value, low.clip(0), high.clip(max=1))


def large_enough(rows: Table) -> NDArray[np.bool_]:
    """The groups that may be the best-off one. Only sizes decide, so no rate biases the choice."""
    large = (rows > 0) & ((rows >= FEW_ROWS) | (rows >= SMALL_SHARE * total(rows, 1)[:, None]))
    return np.where(large.any(axis=1, keepdims=True), large, rows > 0)


def matching_groups(wanted: object, groups: tuple[Name, ...]) -> list[Name]:
    """The group of that name, or else those that read the same, whatever their case and spaces."""
    name = as_name(wanted)

    def loosely(name: Name) -> str:
        return "".join(display(name).casefold().split())

    for key in (lambda name: name, display, loosely):
        if matches := [group for group in groups if key(group) == key(name)]:
            return matches
    return []


def find_reference(wanted: object, counts: Counts) -> Name:
    """The group that a user means as the reference, which must have rows."""
    matches = matching_groups(wanted, counts.groups)
    if len(matches) != 1:
        raise InputError(
            f"The reference {wanted!r} matches {'several' if matches else 'none'} of the groups: "
            f"{listed(counts.groups, most=12)}.{suggest(wanted, map(display, counts.groups))}"
        )
    if not counts.totals[counts.groups.index(matches[0])].sum().has_rows:
        shown = "" if counts.noise is None else " that show through the privacy noise"
        raise InputError(f"The reference group {wanted!r} has no rows{shown}. Name another.")
    return matches[0]
