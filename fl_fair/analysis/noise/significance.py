"""Noise floors and p-values, from the counts alone.

Plain counts are shuffled. All others are compared with a simulated fair model.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from fl_fair.analysis.contingency import Contingency, Sides, sides_of
from fl_fair.analysis.decomposition import compared_slices
from fl_fair.analysis.information import information_mass
from fl_fair.analysis.noise.unbiased import dependence
from fl_fair.analysis.rates import LEVEL
from fl_fair.core.arrays import Floats, Table, ratio, total
from fl_fair.core.notions import DEFAULT_NOTION, NotionName
from fl_fair.core.progress import working
from fl_fair.core.validation import Whole, validate
from fl_fair.counts.table import Counts

# Each step has its own stream, so that leaving one out does not change the others.
_STREAMS = ("global", "local", "resampling", "folds")
_CELLS_AT_ONCE = 500_000
_REACH = 2.5  # Laplace noise passes so many standard deviations, one way, in 1.5% of draws.
_HYPERGEOMETRIC_LIMIT = 10**9  # NumPy's own


@dataclass(frozen=True, kw_only=True)
class Significance:
    """One information figure against its distribution under independence.

    Attributes:
        measured: The figure in bits, with any privacy noise in it.
        floor: The mean of that distribution, in bits.
        ceiling: What noise alone exceeds one time in twenty.
        site_p_values: For each site (a client, in the local test), adjusted so that the chance
            of any false alarm among all sites is `LEVEL`.
        site_floors: Each site's own floor.
        site_lows: What each site's figure is at least, for all sites at once.
        site_highs: What each site's figure is at most.
        gross_floor, gross_ceiling: The floor and ceiling of `measured`, with the noise in them.
    """

    p_value: float
    measured: float
    floor: float
    ceiling: float
    site_p_values: Floats
    site_floors: Floats
    site_lows: Floats
    site_highs: Floats
    gross_floor: float
    gross_ceiling: float

    @property
    def significant(self) -> bool:
        return self.p_value <= LEVEL


def p_values(
    counts: Counts, *, notion: NotionName = DEFAULT_NOTION, seed: int = 0
) -> dict[str, float | None]:
    """Both totals' p-values and noise floors: what a fair model would show on as many rows.

    All are `None` for bare weights, which do not say how much evidence there is.
    """
    validate("seed", seed, Whole)
    compared_slices(counts, notion)
    pooled = local = None
    if counts.totals.is_sample:
        pooled, local = significance_of_totals(sides_of(counts, notion), seed)
    return {
        "global_p_value": None if pooled is None else pooled.p_value,
        "local_p_value": None if local is None else local.p_value,
        "global_noise_floor": None if pooled is None else pooled.floor,
        "local_noise_floor": None if local is None else local.floor,
    }


def significance_of_totals(sides: Sides, seed: int) -> tuple[Significance, Significance]:
    """Test global disparity on the pooled tables, and local disparity within clients."""
    local = significance(sides.local, stream(seed, "local"))
    if sides.has_one_client:
        return local, local  # They are one figure, which gets one test.
    return significance(sides.pooled, stream(seed, "global")), local


def stream(seed: int, step: str) -> np.random.Generator:
    """The random numbers for one step of an audit."""
    return np.random.default_rng([seed, _STREAMS.index(step)])


def significance(tables: Contingency, rng: np.random.Generator) -> Significance:
    """Test I(A; B | site, slice), in all and at each site."""
    if tables.cells.is_plain:
        return _by_shuffling(tables.cells.count, rng)
    return _by_simulation(tables, rng)


def _by_shuffling(tables: Table, rng: np.random.Generator) -> Significance:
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
    floor, ceiling = float(null_totals.mean() / rows), float(null_totals[critical] / rows)
    # √(2 · rows · nats) is its true value, plus a unit normal, plus a bias that is not negative.
    most = np.sqrt(observed) + ndtri(1 - LEVEL / 2) / math.sqrt(2 * math.log(2))
    return Significance(
        p_value=float(_tail(null_totals, observed.sum() - tie)),
        measured=float(observed.sum() / rows),
        floor=floor,
        ceiling=ceiling,
        site_p_values=np.where(freedom > 0, _tail(null_extremes, scores), 1.0),
        site_floors=ratio(sums / draws, sizes),
        site_lows=ratio(beyond**2 / (2 * math.log(2)), sizes),
        site_highs=ratio(most**2, sizes),
        gross_floor=floor,
        gross_ceiling=ceiling,
    )


def _by_simulation(tables: Contingency, rng: np.random.Generator) -> Significance:
    """No shuffle is possible if noise hides the margins, or if the rows are not all alike."""
    cells, counts = tables.cells, tables.site_counts
    size = cells.count.size
    draws = 100 * int(np.clip(2_000 // size, 2 if size < 10_000 else 1, 10)) - 1
    batches = []
    with working("simulating noise", draws) as work:
        for _, draw in tables.fair_draws(draws, rng):
            null = dependence(tables, draw, draw * tables.design_effects)
            batches.append((null, tables.masses(draw)))
            work.done += len(draw)
    scores, masses = (np.concatenate(parts) for parts in zip(*batches, strict=True))
    observed = dependence(tables, cells.count, cells.sampling_variance)
    critical = -round(LEVEL * (draws + 1))
    site_p_values = _tail(np.sort(scores.max(axis=1)), observed)

    # √mass behaves as a length, which each site's noise changes by a multiple of its own unit.
    units = np.sqrt(masses.mean(axis=0))
    lengths = ratio(np.sqrt(masses), units, undefined=0)
    measured = np.sqrt(tables.masses(cells.count))
    beyond = measured - units * np.sort(lengths.max(axis=1))[critical]
    # A site that never varies in a fair model's draws could still differ by a few rows.
    effects = tables.sizes.design_effect * tables.sizes.may_have_rows
    one_row = np.sqrt(effects.max(axis=(1, 2)) / (2 * math.log(2)))
    highs = ratio((measured + _REACH * np.maximum(units, one_row)) ** 2, counts)
    highs[tables.sizes.hidden.any(axis=(1, 2))] = np.inf
    gross = masses.sum(axis=1) / counts.sum()
    totals, sites = tables.net(masses)
    return Significance(
        p_value=float(_tail(np.sort(scores.sum(axis=1)), observed.sum())),
        measured=float((measured**2).sum() / counts.sum()),
        floor=float(totals.mean()),
        ceiling=float(np.sort(totals)[critical]),
        site_p_values=site_p_values,
        site_floors=sites.mean(axis=0),
        site_lows=ratio(beyond.clip(0) ** 2 * (site_p_values <= LEVEL), counts),
        site_highs=np.minimum(highs, math.log2(min(cells.shape[2:]))),
        gross_floor=float(gross.mean()),
        gross_ceiling=float(np.sort(gross)[critical]),
    )


def _scores(information: Floats, freedom: Table) -> Floats:
    """√G − √df, which puts sites with different numbers of groups on one scale."""
    return np.sqrt(2 * math.log(2) * information) - np.sqrt(freedom)


def _tail(ordered: Floats, observed: Floats) -> Floats:
    """The share of draws at or above the observed value, which counts as a draw itself."""
    return (1 + len(ordered) - np.searchsorted(ordered, observed)) / (1 + len(ordered))


def shuffled_information(tables: Table, draws: int, rng: np.random.Generator) -> Iterator[Floats]:
    """Yield `[draw, table]` batches of rows times I(A; B) in bits, for `[table, a, b]` counts.

    Each draw is the table that shuffling B among a table's rows would give.
    """
    rows, columns = total(tables, 2), total(tables, 1)
    # With the margins fixed, only the cells' Σ n log n changes from draw to draw.
    offset = information_mass(tables) - _n_log_n(tables).sum(axis=(1, 2))
    batch = max(1, _CELLS_AT_ONCE // columns.size)
    for done in range(0, draws, batch):
        shape = (min(batch, draws - done), len(tables))
        result = np.zeros(shape) + offset
        left = np.repeat(columns.T[:, None], shape[0], axis=1)
        for row in rows.T[:-1]:
            wanted, others = np.broadcast_to(row, shape), left.sum(axis=0)
            for column in left[:-1]:
                others = others - column
                taken = _hypergeometric(column, others, wanted, rng)
                result += _n_log_n(taken)
                column -= taken
                wanted = wanted - taken
            result += _n_log_n(wanted)
            left[-1] -= wanted
        yield np.maximum(result + _n_log_n(left).sum(axis=0), 0)


def rounding_error(rows: float) -> float:
    """How far apart two of these values can be, for that many rows, and still be a tie."""
    return 1e-14 * rows * math.log2(rows + 1)


def _n_log_n(counts: Table) -> Floats:
    return counts * np.log2(np.maximum(counts, 1))


def _hypergeometric(good: Table, bad: Table, wanted: Table, rng: np.random.Generator) -> Table:
    if max(good.max(), bad.max()) < _HYPERGEOMETRIC_LIMIT:
        return np.asarray(rng.hypergeometric(good, bad, wanted))
    # With a billion rows to draw from, the normal law stands in.
    huge = np.maximum(good, bad) >= _HYPERGEOMETRIC_LIMIT
    share = ratio(good, good + bad, undefined=0)
    variance = wanted * share * (1 - share) * (1 - ratio(wanted, good + bad, undefined=0))
    normal = np.rint(rng.normal(wanted * share, np.sqrt(variance))).astype(np.int64)
    exact = rng.hypergeometric(good * ~huge, bad * ~huge, wanted * ~huge)
    return np.where(huge, normal.clip(np.maximum(wanted - bad, 0), np.minimum(wanted, good)), exact)
