"""What the controls do to an audit: the raw and the adjusted rates, and whether to trust those."""

from dataclasses import dataclass

import numpy as np

from fl_fair.analysis.contingency import sides_of
from fl_fair.analysis.rates import rates_of
from fl_fair.analysis.standardisation import comparable
from fl_fair.core.arrays import Floats, defined, ratio
from fl_fair.core.names import Name
from fl_fair.core.notions import DEFAULT_NOTION, NotionName
from fl_fair.counts.table import Counts

# With a lower share of a group's rows compared, the figures do not speak for that group.
ENOUGH_COMPARED = 0.8
# The share of the variance of belonging to a group that a control explains if it gives it away.
# Of two equal groups, it then tells about four people in five.
_GIVEN_AWAY = 0.4
_FEWEST_ROWS = 30


@dataclass(frozen=True, kw_only=True)
class Adjusted:
    """The groups' rates of the favourable prediction, with and without the `controls`.

    Attributes:
        strata: How many combinations of their values have rows.
        rates: By group, its rate in each stratum, weighed by that stratum's share of everybody. It
            is `None` for a group that shares no stratum with another.
        raw_rates: The same on all rows, without the controls.
        compared: By group, the share of its rows that are in a stratum with another group.
        explained: The share of the widest raw gap that the adjustment takes off. It is over 1 if
            the gap turns round, and below 0 if it grows.
    """

    controls: tuple[str, ...]
    strata: int
    rates: dict[Name, float | None]
    raw_rates: dict[Name, float | None]
    compared: dict[Name, float | None]
    explained: float | None


def adjust_for_controls(counts: Counts) -> Adjusted | None:
    """It is `None` without controls."""
    if not counts.controls:
        return None
    pooled, good = sides_of(counts, DEFAULT_NOTION).pooled, counts.positive
    sizes = pooled.sizes[0].sum(0)
    raw = rates_of(pooled.cells[0].sum(0)[:, good], sizes)
    rates, explained = pooled.adjusted.rates[0, 0, :, good], None
    known = ~np.isnan(rates + raw)
    large = known & ~(sizes.shown_rows < _FEWEST_ROWS)
    if len(rivals := np.flatnonzero(large if large.sum() > 1 else known)) > 1:
        pair = rivals[[raw[rivals].argmin(), raw[rivals].argmax()]]
        explained = explained_share(np.diff(raw[pair]).item(), np.diff(rates[pair]).item())

    def by_group(values: Floats) -> dict[Name, float | None]:
        return dict(zip(counts.groups, map(defined, values), strict=True))

    return Adjusted(
        controls=counts.controls,
        strata=int(pooled.sizes[0].sum(1).may_have_rows.sum()),
        rates=by_group(rates),
        raw_rates=by_group(raw),
        compared=by_group(compared_shares(counts, DEFAULT_NOTION)),
        explained=explained,
    )


def explained_share(raw_gap: float, adjusted_gap: float) -> float | None:
    return 1 - adjusted_gap / raw_gap if abs(raw_gap) > 1e-12 else None


def compared_shares(counts: Counts, notion: NotionName) -> Floats:
    """For each group, the share of its rows that have another group's beside them."""
    sizes = sides_of(counts, notion).pooled.sizes[0]
    compared = (sizes.count * comparable(sizes)).sum(axis=0)
    return ratio(compared, sizes.count.sum(axis=0)).clip(0, 1)


def thinly_compared(counts: Counts, notion: NotionName) -> tuple[Name, ...]:
    """The groups for which the strata are too thin."""
    if not counts.controls:
        return ()
    thin = compared_shares(counts, notion) < ENOUGH_COMPARED
    return tuple(counts.groups[at] for at in np.flatnonzero(thin))


def given_away(counts: Counts) -> tuple[Name, ...]:
    """The groups whose members can nearly be told from their stratum.

    The measure is Goodman and Kruskal's tau. It is taken over pairs of different rows in one
    stratum, so that thin strata do not inflate it.
    """
    if not counts.controls:
        return ()
    sizes = sides_of(counts, DEFAULT_NOTION).pooled.sizes[0]
    strata = sizes.sum(1)
    kept = strata.has_rows & (strata.sizes > 1)
    rows, noise = sizes.sizes[kept].astype(float), sizes.noise_variance[kept]
    own, everybody = rows.sum(axis=0), rows.sum(axis=1, keepdims=True)
    alike = ratio(((rows * (rows - 1) - noise) / (everybody - 1)).sum(axis=0), own)
    by_chance = ratio(own, own.sum())
    shown = ratio(alike - by_chance, 1 - by_chance) >= _GIVEN_AWAY
    return tuple(counts.groups[at] for at in np.flatnonzero(shown & (own >= _FEWEST_ROWS)))
