"""All that is known about one table's sampling noise, under one notion.

The interval of a total or a part is a bootstrap's spread around a bracketed bias. In sparse tables
the plug-in bias is many standard errors large, and no estimate of it is that precise. So each
figure gets a least and a most bias, and its interval allows for both.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from fl_fair.analysis.contingency import Contingency, Sides, sides_of
from fl_fair.analysis.decomposition import (
    PARTS,
    TOTALS,
    Decomposition,
    compared_slices,
    decompose_slices,
    decompose_table,
)
from fl_fair.analysis.information import conditional_information, information_mass
from fl_fair.analysis.noise.intervals import GapLimits, Interval, accuracy_interval, gap_limits
from fl_fair.analysis.noise.significance import Significance, significance_of_totals, stream
from fl_fair.analysis.rates import LEVEL
from fl_fair.analysis.unique.many_groups import ACCEPTED_GAP
from fl_fair.core.arrays import Floats, Table, ratio, total
from fl_fair.core.progress import working
from fl_fair.counts.cells import Cells
from fl_fair.counts.table import Counts

_CELLS_IN_ALL = 200_000
_FEWEST_SAMPLES, _MOST_SAMPLES = 20, 200
_MANY_STRATA = 100
# The relative error allowed to an estimate of the bias.
_BIAS_MARGIN = 0.05
# The rule of three: a cell's true count may be that many rows above what its spread suggests.
_UNSEEN_ROWS = 3
# With privacy noise: the relative error allowed to what it adds, and what it can hide in a cell
# that may be empty, in standard deviations. The benchmark of private counts checks both.
_INFLATION_MARGIN, _HIDDEN_ROWS = 0.25, 0.5


@dataclass(frozen=True)
class Noise:
    """The tests of both totals, the limits of each client's gap, and each figure's interval."""

    pooled: Significance
    local: Significance
    client_gaps: GapLimits
    intervals: dict[str, Interval]

    def test_of(self, side: str) -> Significance:
        return self.pooled if side == "global" else self.local


def assess_noise(counts: Counts, parts: Decomposition, seed: int) -> Noise:
    """Test and bracket the figures of a sample. An undefined figure gets no interval."""
    tables, sides = compared_slices(counts, parts.notion), sides_of(counts, parts.notion)
    tests = significance_of_totals(sides, seed)
    intervals = {"accuracy": accuracy_interval(counts.totals)} if counts.has_labels else {}
    gross = parts if counts.noise is None else decompose_table(tables, parts.notion)
    intervals |= _disparity_intervals(tables, sides, gross, tests, stream(seed, "resampling"))
    if not sides.pooled.cells.sum().has_rows:
        most = math.log2(min(tables.shape[1], tables.shape[3]))
        intervals |= dict.fromkeys((*TOTALS, *PARTS), Interval.of_disparity(0, most))
    if sides.has_one_client:
        # The totals and the unique part are then one figure, and the rest is zero.
        intervals |= dict.fromkeys(("local_disparity", "unique"), intervals["global_disparity"])
        intervals |= dict.fromkeys(("redundant", "masked"), Interval.of_disparity(0, 0))
    client_gaps = gap_limits(sides.local.adjusted.cells)
    gaps = {"global_gap": gap_limits(sides.pooled.adjusted.cells), "worst_client_gap": client_gaps}
    for key, limits in gaps.items():
        if not np.isnan(limits.low).all():
            intervals[key] = Interval.of_disparity(np.nanmax(limits.low), np.nanmax(limits.high))
    return Noise(*tests, client_gaps, intervals)


class _Bias(NamedTuple):
    least: float
    most: float


def _near_empty(tables: Contingency) -> tuple[float, float]:
    """The bits that privacy noise could hide in cells that may be empty, and those it could feign.

    Information is steepest there, and the more so the fuller a fair model would make the cell.
    """
    cells, rows = tables.cells.count, tables.site_counts.sum()
    deviation = np.sqrt(tables.cells.noise_variance)
    fullness = ratio(tables.fair(cells), deviation, undefined=0)
    worth = deviation * np.log2(1 + fullness)
    depleted = deviation * np.log2(np.maximum(fullness / 2, 1))
    empty, low = cells < deviation, cells < 2 * deviation
    feigned = _HIDDEN_ROWS * depleted[empty].sum() + worth[low].max(initial=0)
    return _HIDDEN_ROWS * worth[empty].sum() / rows, feigned / rows


def _disparity_intervals(
    tables: Table,
    sides: Sides,
    parts: Decomposition,
    tests: tuple[Significance, Significance],
    rng: np.random.Generator,
) -> dict[str, Interval]:
    """Intervals for both totals and the three parts of `[slice, z, s, ŷ]` counts.

    They are the estimate of the `sides`, and `parts` still has any privacy noise in it.
    """
    mass, mix = tables.sum(), total(tables, 3)
    mixes = sides.against_clients(summed=-1)
    samples = _resample(tables, sides.local, mixes, rng)
    values = {key: getattr(parts, key) for key in (*TOTALS, *PARTS)}
    values["mix"] = conditional_information(mix)
    count = len(samples["mix"])
    quantile = stdtrit(count - 1, 1 - LEVEL / 2)
    shift = {key: samples[key].mean() - value for key, value in values.items()}
    spread = {key: quantile * samples[key].std(ddof=1) * math.sqrt(1 + 1 / count) for key in values}

    pooled = _bias(sides.pooled, shift["global_disparity"], tests[0].gross_floor)
    local = _bias(sides.local, shift["local_disparity"], tests[1].gross_floor)
    mixing = _bias(mixes, shift["mix"], samples["mix_floor"].mean())
    # Unique is a convex function less I(Z; S), so only noise in the group mix biases it downward.
    # It also has a kink at zero, beside which the spread understates the way up.
    kink = np.quantile(samples["unique"], 1 - LEVEL / 2) - parts.unique - spread["unique"]
    # A solver that stopped short overstates unique, and so understates the bootstrap's shift too.
    unproven = 2 * parts.solver_gap if parts.solver_gap > ACCEPTED_GAP else 0
    unique = _Bias(
        min(pooled.least, 0) - mixing.most - max(kink, 0),
        max(pooled.most, shift["unique"]) + unproven,
    )
    biases = {
        "global_disparity": pooled,
        "local_disparity": local,
        "mix": mixing,
        "unique": unique,
        "redundant": _Bias(pooled.least - unique.most, pooled.most - unique.least),
        "masked": _Bias(local.least - unique.most, local.most - unique.least),
    }
    # Information is a square near zero, where its spread vanishes: (√I + d)² = I + 2d√I + d².
    # Privacy noise widens each degree of freedom by what it adds to it.
    freedom = max(len(tables) * (tables.shape[1] - 1) * (tables.shape[3] - 1), 1)
    blur = max(sides.pooled.inflation[0], sides.local.inflation.max(), 0) / freedom
    curvature = quantile**2 * (_heaviest_row(sides.pooled) / (2 * math.log(2)) + blur) / mass
    low = {key: values[key] - biases[key].most - spread[key] for key in values}
    high = {
        key: max(values[key] - biases[key].least + spread[key], 0) + curvature for key in values
    }
    most = math.log2(min(tables.shape[1], tables.shape[3]))
    high = {key: min(value, most) for key, value in high.items()}
    high["unique"] = min(high["unique"], *(high[key] for key in TOTALS))
    high["redundant"] = min(high["redundant"], high["mix"])

    intervals = {}
    for whole, part, test, side in zip(TOTALS, ("redundant", "masked"), tests, sides, strict=True):
        # √I behaves as a length, so noise adds at most its own length to it. On few rows this
        # is the tighter limit, and it is above zero whenever the test rejects.
        beyond = max(math.sqrt(values[whole]) - math.sqrt(test.gross_ceiling), 0)
        low[whole] = max(low[whole], beyond**2 - _near_empty(side)[1])
        low[part] = max(low[part], low[whole] - high["unique"])
        high[part] = min(high[part], high[whole])
        if not test.significant:
            low[whole] = low[part] = low["unique"] = 0
        interval = Interval.of_disparity(low[whole], high[whole])
        intervals[whole] = Interval(interval.low, interval.high, not test.significant)
    return intervals | {key: Interval.of_disparity(low[key], high[key]) for key in PARTS}


def _resample(
    tables: Table, local: Contingency, mixes: Contingency, rng: np.random.Generator
) -> dict[str, Floats]:
    # A sum over many strata is near normal, so that Student's quantile makes up for fewer samples.
    fewest = _FEWEST_SAMPLES // 2 if local.strata >= _MANY_STRATA else _FEWEST_SAMPLES
    count = int(np.clip(_CELLS_IN_ALL // (tables.size * local.strata), fewest, _MOST_SAMPLES))
    batch = max(1, _CELLS_IN_ALL // tables.size)
    independent = _expected(total(tables, 3))
    effects = np.moveaxis(local.design_effects, 0, 2)
    # A hundredth of one row's worth in a stratum is far below the noise being measured.
    tolerance = max(0.01 * local.strata / max((tables / effects).sum(), 1), 1e-9)
    results = []
    with working("resampling", count) as work:
        while size := min(batch, count - work.done):
            samples, noise = _draw(tables, effects, size, rng), local.noise_draws(size, rng)
            samples *= _more_or_fewer_people(local.sizes, size, rng)
            samples = np.moveaxis(local.estimate(np.moveaxis(samples, 3, 1) + noise), 1, 3)
            figures = decompose_slices(samples, tolerance=tolerance, rough=True)
            masses = np.einsum("tlzsp->t", samples)
            figures["mix"] = information_mass(total(samples, 4)).sum(axis=1) / masses
            alike = _draw(independent, mixes.design_effects[0], size, rng)
            alike = (alike + np.moveaxis(total(noise, 4), 1, 3)).clip(0)
            figures["mix_floor"] = information_mass(alike).sum(axis=1) / tables.sum()
            results.append(figures)
            work.done += size
    return {key: np.concatenate([figures[key] for figures in results]) for key in results[0]}


def _draw(masses: Table, effects: Floats, size: int, rng: np.random.Generator) -> Floats:
    """Bootstrap samples of the effective rows, each of which stands for its design effect."""
    rows, filled = (masses / effects).ravel(), np.flatnonzero(masses)
    samples = np.zeros((size, masses.size))
    samples[:, filled] = rng.multinomial(max(round(rows.sum()), 1), rows[filled] / rows.sum(), size)
    return samples.reshape(size, *masses.shape) * effects


def _more_or_fewer_people(sizes: Cells, size: int, rng: np.random.Generator) -> Floats | float:
    """A factor on each group's rows at each site, which vary more than their decisions do."""
    if sizes.clustered is None:
        return 1.0
    further = (sizes.clustered - sizes.sampling_variance).clip(0)
    variance = ratio(further, sizes.count**2.0, undefined=0).clip(1e-12, 1)
    factors = rng.gamma(1 / variance, variance, (size, *sizes.shape))
    return np.moveaxis(factors, 1, 3)[..., None]


def _bias(tables: Contingency, shift: float, floor: float) -> _Bias:
    """The bias of I(A; B), given the bootstrap's and the null's.

    The bootstrap never fills an empty cell, and so misses part of the bias. Cells with one row
    show how many such cells there are (Good–Turing), and each is worth about a bit.
    """
    cells, counts, effects = tables.cells, tables.estimated, tables.design_effects
    mass = counts.sum()

    def lone(counts: Table, of: Cells) -> float:
        effects = of.design_effect
        return float(effects[np.rint(counts / effects) == 1].sum() / mass)

    lone_margins = sum(lone(total(counts, axis), cells.sum(axis)) for axis in (-1, -2))
    depletion = math.log2(max((_expected(counts) / (counts + effects)).max(), 1))
    least = min(floor, shift - lone_margins)
    if least > 0 and cells.squares is not None:
        # The squares of people's rows may be overstated, but no rows vary less than plain ones.
        least *= min(mass**2 / cells.squares.sum() / cells.sizes.sum(), 1)
    most = max(floor, shift + lone(counts, cells))
    unseen = _UNSEEN_ROWS * depletion * _heaviest_row(tables) / mass
    # With privacy noise, the bootstrap starts from blurred cells.
    hidden, feigned = _near_empty(tables)
    blurred = _INFLATION_MARGIN * abs(tables.inflation.sum()) / mass
    return _Bias(
        least - _BIAS_MARGIN * abs(least) - blurred - hidden,
        most * (1 + _BIAS_MARGIN) + unseen + blurred + feigned,
    )


def _heaviest_row(tables: Contingency) -> float:
    """The largest design effect of a group, over all sites and slices."""
    groups = tables.sizes.sum((0, 1))
    return float(groups.design_effect[groups.may_have_rows].max())


def _expected(tables: Table) -> Floats:
    """The `[..., a, b]` tables with the same margins and independent variables."""
    columns = total(tables, -2)
    shares = ratio(columns, total(columns, -1)[..., None], undefined=0)
    return total(tables, -1)[..., None] * shares[..., None, :]
