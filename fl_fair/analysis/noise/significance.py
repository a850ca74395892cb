"""Noise floors and p-values, by permutation tests that need only the counts."""

import math
from dataclasses import dataclass

import numpy as np

from fl_fair.analysis.counts import Counts
from fl_fair.analysis.decomposition import compared_slices
from fl_fair.analysis.information import Floats, Table, information_mass, ratio, total
from fl_fair.analysis.noise.shuffling import rounding_error, shuffled_information
from fl_fair.analysis.progress import working
from fl_fair.settings.budget import Notion
from fl_fair.settings.checks import check_whole

LEVEL = 0.05

# Each step has its own stream, so that leaving one out does not change the others.
_STREAMS = ("global", "local", "resampling", "folds")


@dataclass(frozen=True, kw_only=True)
class Significance:
    """One information figure against its distribution under independence.

    Attributes:
        floor: The mean of that distribution, in bits.
        ceiling: What noise alone exceeds one time in twenty.
        site_p_values: For each site (a client, in the local test), adjusted so that the chance
            of any false alarm among all sites is `LEVEL`.
        site_floors: Each site's own floor.
        site_lows: What each site's figure is at least, for all sites at once.
    """

    p_value: float
    floor: float
    ceiling: float
    site_p_values: Floats
    site_floors: Floats
    site_lows: Floats

    @property
    def significant(self) -> bool:
        return self.p_value <= LEVEL


def p_values(
    counts: Counts, *, notion: Notion = "statistical_parity", seed: int = 0
) -> dict[str, float | None]:
    """Both totals' p-values and noise floors: what a fair model would show on as many rows.

    All are `None` for weighted counts, which do not say how much evidence there is.
    """
    check_whole("seed", seed, least=0)
    tables = compared_slices(counts, notion)
    pooled, local = (None, None) if counts.weighted else significance_of_totals(tables, seed)
    return {
        "global_p_value": None if pooled is None else pooled.p_value,
        "local_p_value": None if local is None else local.p_value,
        "global_noise_floor": None if pooled is None else pooled.floor,
        "local_noise_floor": None if local is None else local.floor,
    }


def significance_of_totals(tables: Table, seed: int) -> tuple[Significance, Significance]:
    """Test global disparity on the pooled `[slice, z, s, ŷ]` tables, and local within clients."""
    local = significance(np.moveaxis(tables, 2, 0), stream(seed, "local"))
    if np.count_nonzero(np.einsum("lzsp->s", tables)) == 1:
        return local, local  # At one client they are one figure, which gets one test.
    return significance(total(tables, 2)[None], stream(seed, "global")), local


def stream(seed: int, step: str) -> np.random.Generator:
    return np.random.default_rng([seed, _STREAMS.index(step)])


def significance(tables: Table, rng: np.random.Generator) -> Significance:
    """Test I(A; B | site, slice) of `[site, slice, a, b]` counts, in all and at each site."""
    sites = len(tables)
    sizes = np.einsum("slab->s", tables)
    rows = int(sizes.sum())
    observed = information_mass(tables).sum(axis=1)
    # The fewer draws of a large table cost resolution, not validity.
    draws = 100 * int(np.clip(10_000 // tables.size, 1, 10)) - 1

    levels = [np.maximum(np.count_nonzero(total(tables, axis), axis=-1) - 1, 0) for axis in (2, 3)]
    freedom = (levels[0] * levels[1]).sum(axis=1)
    totals, extremes, sums = [], [], np.zeros(sites)
    with working("shuffling", draws) as work:
        for batch in shuffled_information(tables.reshape(-1, *tables.shape[2:]), draws, rng):
            by_site = total(batch.reshape(len(batch), sites, -1), 2)
            totals.append(by_site.sum(axis=1))
            extremes.append(_scores(by_site, freedom).max(axis=1))
            sums += by_site.sum(axis=0)
            work.done += len(batch)
    null_totals, null_extremes = np.sort(np.concatenate(totals)), np.sort(np.concatenate(extremes))

    tie = rounding_error(rows)
    critical = -round(LEVEL * (draws + 1))
    scores = _scores(np.maximum(observed - tie, 0), freedom)
    beyond = np.maximum(scores - max(null_extremes[critical], 0), 0)
    return Significance(
        p_value=float(_tail(null_totals, observed.sum() - tie)),
        floor=float(null_totals.mean() / rows),
        ceiling=float(null_totals[critical] / rows),
        site_p_values=np.where(freedom > 0, _tail(null_extremes, scores), 1.0),
        site_floors=ratio(sums / draws, sizes),
        site_lows=ratio(beyond**2 / (2 * math.log(2)), sizes),
    )


def _scores(information: Floats, freedom: Table) -> Floats:
    """√G − √df, which puts sites with different numbers of groups on one scale."""
    return np.sqrt(2 * math.log(2) * information) - np.sqrt(freedom)


def _tail(ordered: Floats, observed: Floats) -> Floats:
    """The share of draws at or above the observed value, which counts as a draw itself."""
    return (1 + len(ordered) - np.searchsorted(ordered, observed)) / (1 + len(ordered))
