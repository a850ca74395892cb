"""Information in tables with privacy noise, less what the noise adds to it.

Noise looks like dependence. How much it adds is found by simulation: rows are drawn from a fair
model with the table's margins, and measured with and without the table's kind of noise.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from fl_fair.analysis.cells import has_rows
from fl_fair.analysis.information import information_mass, slices
from fl_fair.core.arrays import Floats, Table, ratio, total
from fl_fair.core.notions import NotionName
from fl_fair.counts.noise import CellNoise, nonnegative
from fl_fair.counts.table import Counts

_CELLS_AT_ONCE = 200_000
_CELLS_IN_ALL, _FEWEST_DRAWS = 20_000, 16


@dataclass(frozen=True, eq=False)
class NoisyTables:
    """Noisy counts by `[site, slice, a, b]`, for measuring I(A; B | site, slice).

    The methods take any cells with this noise, which may have further axes in front.
    """

    cells: Floats
    noise: CellNoise

    def map(self, change: Callable[[Table], Table]) -> "NoisyTables":
        return NoisyTables(change(self.cells), self.noise.map(change))

    def estimate(self, cells: Table) -> Floats:
        """The cells with none negative, and with the same sums over the sites."""
        result = nonnegative(cells, self.noise.variance, -4)
        # Where the noise has left nothing, one row is spread over all cells.
        return result + ~result.any(axis=(-4, -3, -2, -1), keepdims=True) / self.cells.size

    def masses(self, cells: Table) -> Floats:
        """Each site's rows times its information, with the noise still in it."""
        return total(information_mass(self.estimate(cells)), -1)

    def fair(self, cells: Table) -> Floats:
        """The expected cells of independent variables with these margins."""
        variance = self.noise.variance
        sizes, spread = (total(total(table, -1), -1)[..., None] for table in (cells, variance))
        typical = sizes.mean(axis=-3, keepdims=True)
        rows = (typical + _without_noise(sizes - typical, spread)).clip(0)
        shares = []
        for axis in (-1, -2):
            margins, own = total(cells, axis), total(variance, axis)
            pooled = _shares(margins.sum(axis=-3, keepdims=True))
            blur = own * (1 - pooled) ** 2 + (spread - own) * pooled**2
            shares.append(_shares(rows * pooled + _without_noise(margins - sizes * pooled, blur)))
        return (rows * shares[0])[..., None] * shares[1][..., None, :]

    def fair_draws(self, draws: int, rng: np.random.Generator) -> Iterator[tuple[Table, Table]]:
        """Batches of a fair model's tables: as counted, and with the noise."""
        means, batch = self.fair(self.cells), max(_CELLS_AT_ONCE // self.cells.size, 1)
        for done in range(0, draws, batch):
            exact = rng.poisson(means, (min(batch, draws - done), *means.shape))
            yield exact, exact + self.noise.simulate(len(exact), rng)

    @cached_property
    def inflation(self) -> Floats:
        """What the noise adds to each site's mass if the model is fair. The draws are fixed."""
        draws = max(_CELLS_IN_ALL // self.cells.size, _FEWEST_DRAWS)
        added = [
            (self.masses(noisy) - total(information_mass(exact), -1)).sum(axis=0)
            for exact, noisy in self.fair_draws(draws, np.random.default_rng(0))
        ]
        return np.sum(added, axis=0) / draws

    @cached_property
    def rows(self) -> Floats:
        """Each site's rows, as estimated."""
        return np.einsum("slab->s", self.estimate(self.cells))

    @cached_property
    def hidden_share(self) -> float:
        """The share of rows in those rows of the tables that could as well be empty."""
        seen = has_rows(total(self.cells + 1j * self.noise.variance, -1))
        return float(1 - self.estimate(self.cells)[seen].sum() / self.rows.sum())

    def net(self, masses: Floats) -> tuple[Floats, Floats]:
        """The bits in all and at each site, less the inflation."""
        masses = masses - self.inflation
        return masses.sum(axis=-1).clip(0) / self.rows.sum(), ratio(masses.clip(0), self.rows)

    @cached_property
    def information(self) -> tuple[Floats, Floats]:
        """The bits that the exact counts would show, in all and at each site."""
        return self.net(self.masses(self.cells))


class NoisySlices(NamedTuple):
    """A notion's tables of group and prediction: over all clients together, and at each one."""

    pooled: NoisyTables
    local: NoisyTables

    @property
    def estimate(self) -> Floats:
        """The slices with no negative cell, as `[slice, group, client, prediction]`."""
        return np.moveaxis(self.local.estimate(self.local.cells), 0, 2)

    def against_clients(self, *, summed: int) -> NoisyTables:
        """The group (with -1) or the prediction (with -2) against the client, as one site."""
        return self.local.map(lambda table: np.moveaxis(total(table, summed), 0, -1)[None])


def noisy_slices(counts: Counts, notion: NotionName) -> NoisySlices | None:
    """The slices with their noise, or `None` for exact counts."""
    if counts.noise is None:
        return None
    cells = np.asarray(counts.array, dtype=np.float64).tobytes()
    return _noisy_slices(cells, counts.noise, notion, counts.positive)


# The steps of one audit share a table's simulations.
@lru_cache(maxsize=4)
def _noisy_slices(cells: bytes, noise: CellNoise, notion: NotionName, positive: int) -> NoisySlices:
    whole = NoisyTables(np.frombuffer(cells).reshape(noise.shape), noise)
    local = whole.map(lambda table: np.moveaxis(slices(table, notion, positive), 2, 0).copy())
    return NoisySlices(local.map(lambda table: table.sum(axis=0, keepdims=True)), local)


def _without_noise(deviations: Floats, variance: Floats) -> Floats:
    """`[..., site, slice, a]` deviations, scaled so that the sites differ as they truly do."""
    true = (deviations**2 - variance).mean(axis=-3, keepdims=True).clip(0)
    return deviations * np.sqrt(ratio(true, true + variance, undefined=1))


def _shares(margins: Floats) -> Floats:
    margins = margins.clip(0)
    return ratio(margins, total(margins, -1)[..., None], undefined=1 / margins.shape[-1])
