"""Tables of one variable against another, which know what a fair model would show in their place.

Privacy noise looks like dependence. How much it adds is found by simulation: rows are drawn from a
fair model with the table's margins, and measured with and without the table's kind of noise.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from fl_fair.analysis.information import by_client, information_mass, rate_gaps, rate_ratios
from fl_fair.analysis.rates import rates_of
from fl_fair.analysis.standardisation import standardised
from fl_fair.core.arrays import Floats, Table, ratio, total
from fl_fair.core.notions import NotionName
from fl_fair.counts.cells import Cells
from fl_fair.counts.noise import nonnegative
from fl_fair.counts.table import Counts

_CELLS_AT_ONCE = 200_000
_CELLS_IN_ALL, _FEWEST_DRAWS = 20_000, 16


@dataclass(frozen=True, eq=False)
class Contingency:
    """Cells by `[site, slice, a, b]`, for measuring I(A; B | site, slice) and the gaps of A in B.

    A `draw` is any counts that are as uncertain as these, and may have further axes in front.
    With controls, each slice of the notion is cut into so many `strata`, which are slices here.
    """

    cells: Cells
    strata: int = 1

    @cached_property
    def adjusted(self) -> "Contingency":
        """The table whose rates are compared: one for each slice of the notion.

        Among many strata, the largest gap would be that of a handful of people.
        """
        if self.strata == 1:
            return self
        return Contingency(standardised(self.by_stratum))

    @property
    def by_stratum(self) -> Cells:
        """The cells by `[site, slice of the notion, stratum, a, b]`."""
        sites, _, *rest = self.cells.shape
        return self.cells.map(lambda table: table.reshape(sites, -1, self.strata, *rest))

    @cached_property
    def sizes(self) -> Cells:
        """The rows behind each rate, by `[site, slice, a]`."""
        return self.cells.sum(-1)

    @cached_property
    def rates(self) -> Floats:
        return rates_of(self.cells, self.sizes[..., None])

    @cached_property
    def gaps(self) -> Floats:
        """Each site's gap, without the groups that privacy noise hides."""
        return rate_gaps(self.adjusted.rates)

    def ratios(self, positive: int) -> Floats:
        return rate_ratios(self.adjusted.rates[..., positive])

    @property
    def gap_bounds(self) -> Floats:
        """√(I/2) / (2α(1−α)) at each site's worst slice, with I in nats and α one group's share.

        This is the paper's Lemma 1 and Corollary 1. It is NaN with privacy noise or controls, and
        unless the slices that compare groups hold exactly two.
        """
        sizes = self.sizes.count
        if self.cells.noise is not None or self.strata > 1:
            return np.full(len(sizes), np.nan)
        masses, present = total(sizes, -1), np.count_nonzero(sizes, axis=-1)
        shares = ratio(sizes, masses[..., None])
        nats = ratio(information_mass(self.cells.count), masses) * math.log(2)
        balance = np.where(present == 2, 2 * np.prod(shares, axis=-1, where=sizes > 0), 0)
        bounds = np.fmax.reduce(ratio(np.sqrt(nats / 2), balance), axis=-1)
        return np.where((present > 2).any(axis=-1), np.nan, np.minimum(bounds, 1))

    @cached_property
    def information(self) -> tuple[Floats, Floats]:
        """The bits that counts without privacy noise would show, in all and at each site."""
        return self.net(self.masses(self.cells.count))

    @cached_property
    def estimated(self) -> Table:
        return self.estimate(self.cells.count)

    @cached_property
    def site_counts(self) -> Table:
        """Each site's rows or weight, as estimated."""
        return np.einsum("slab->s", self.estimated)

    @property
    def hidden_share(self) -> float:
        """The share of the rows that are behind rates which privacy noise hides."""
        return float(self.estimated[self.sizes.hidden].sum() / self.site_counts.sum())

    @cached_property
    def design_effects(self) -> Floats:
        """For each cell, how much of its count comes and goes as one."""
        return self.cells.design_effect_within(self.sizes[..., None])

    def estimate(self, draw: Table) -> Table:
        """The counts with none negative, and with the same sums over the sites."""
        if self.cells.noise is None:
            return draw
        result = nonnegative(draw, self.cells.noise_variance, -4)
        # Where the noise has left nothing, one row is spread over all cells.
        return result + ~result.any(axis=(-4, -3, -2, -1), keepdims=True) / self.cells.count.size

    def masses(self, draw: Table) -> Floats:
        """Each site's rows times its information, with the noise still in it."""
        return total(information_mass(self.estimate(draw)), -1)

    def net(self, masses: Floats) -> tuple[Floats, Floats]:
        """The bits in all and at each site, less the inflation."""
        masses, counts = masses - self.inflation, self.site_counts
        return ratio(masses.sum(axis=-1).clip(0), counts.sum()), ratio(masses.clip(0), counts)

    def fair(self, draw: Table) -> Floats:
        """The expected counts of independent variables with these margins."""
        variance = self.cells.noise_variance
        sizes, spread = (total(total(table, -1), -1)[..., None] for table in (draw, variance))
        typical = sizes.mean(axis=-3, keepdims=True)
        rows = (typical + _without_noise(sizes - typical, spread)).clip(0)
        shares = []
        for axis in (-1, -2):
            margins, own = total(draw, axis), total(variance, axis)
            pooled = _shares(margins.sum(axis=-3, keepdims=True))
            blur = own * (1 - pooled) ** 2 + (spread - own) * pooled**2
            shares.append(_shares(rows * pooled + _without_noise(margins - sizes * pooled, blur)))
        return (rows * shares[0])[..., None] * shares[1][..., None, :]

    def fair_draws(self, draws: int, rng: np.random.Generator) -> Iterator[tuple[Table, Table]]:
        """Batches of a fair model's counts: as sampled, and with the privacy noise."""
        means = self.fair(self.cells.count) / self.design_effects
        batch = max(_CELLS_AT_ONCE // means.size, 1)
        for done in range(0, draws, batch):
            size = min(batch, draws - done)
            sampled = rng.poisson(means, (size, *means.shape)) * self.design_effects
            yield sampled, sampled + self.noise_draws(size, rng)

    def noise_draws(self, size: int, rng: np.random.Generator) -> Table:
        if self.cells.noise is None:
            return np.broadcast_to(0, (size, *self.cells.shape))
        return self.cells.noise.simulate(size, rng)

    @cached_property
    def inflation(self) -> Floats:
        """What privacy noise adds to each site's mass if the model is fair. The draws are fixed."""
        if self.cells.noise is None:
            return np.zeros(self.cells.shape[0])
        draws = max(_CELLS_IN_ALL // self.cells.count.size, _FEWEST_DRAWS)
        added = [
            (self.masses(noisy) - total(information_mass(sampled), -1)).sum(axis=0)
            for sampled, noisy in self.fair_draws(draws, np.random.default_rng(0))
        ]
        return np.sum(added, axis=0) / draws


class Sides(NamedTuple):
    """A notion's tables of group and prediction: over all clients together, and at each one."""

    pooled: Contingency
    local: Contingency

    def of(self, side: str) -> Contingency:
        return self.pooled if side == "global" else self.local

    @property
    def has_one_client(self) -> bool:
        """Whether all rows are at one client, so that both sides are the same."""
        return np.count_nonzero(self.local.sizes.may_have_rows.any(axis=(1, 2))) == 1

    def against_clients(self, *, summed: int) -> Contingency:
        """The group (with -1) or the prediction (with -2) against the client, as one site."""
        margins = self.local.cells.sum(summed)
        if summed == -1:
            margins = margins.as_people
        return Contingency(margins.map(lambda table: np.moveaxis(table, 0, -1)[None]))


def sides_of(counts: Counts, notion: NotionName) -> Sides:
    return _sides(counts.by_stratum, notion, counts.positive)


# The steps of one audit share a table's simulations.
@lru_cache(maxsize=4)
def _sides(cells: Cells, notion: NotionName, positive: int) -> Sides:
    groups, clients, labels, classes, strata = cells.shape

    def sliced(table: Table) -> Table:
        places = np.moveaxis(table, 4, 2).reshape(groups, clients * strata, labels, classes)
        parts = by_client(places, notion, positive)
        parts = parts.reshape(clients, strata, *parts.shape[1:]).swapaxes(1, 2)
        return parts.reshape(clients, -1, *parts.shape[3:])

    local = cells.map(sliced)
    return Sides(Contingency(local.sum(0)[None], strata), Contingency(local, strata))


def _without_noise(deviations: Floats, variance: Floats) -> Floats:
    """`[..., site, slice, a]` deviations, scaled so that the sites differ as they truly do."""
    true = (deviations**2 - variance).mean(axis=-3, keepdims=True).clip(0)
    return deviations * np.sqrt(ratio(true, true + variance, undefined=1))


def _shares(margins: Floats) -> Floats:
    margins = margins.clip(0)
    return ratio(margins, total(margins, -1)[..., None], undefined=1 / margins.shape[-1])
