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

from fl_fair.analysis.cells import cells_of, has_rows
from fl_fair.analysis.decomposition import (
    PARTS,
    TOTALS,
    Decomposition,
    compared_slices,
    decompose_slices,
    decompose_table,
)
from fl_fair.analysis.inflation import NoisySlices, NoisyTables, noisy_slices
from fl_fair.analysis.information import conditional_information, information_mass, slices
from fl_fair.analysis.noise.intervals import GapLimits, Interval, accuracy_interval, gap_limits
from fl_fair.analysis.noise.significance import LEVEL, Significance, significance_of_totals, stream
from fl_fair.analysis.unique.many_groups import ACCEPTED_GAP
from fl_fair.core.arrays import Floats, Table, ratio, total
from fl_fair.core.progress import working
from fl_fair.counts.table import Counts

_CELLS_IN_ALL = 200_000
_FEWEST_SAMPLES, _MOST_SAMPLES = 20, 200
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
    """Test and bracket the figures of unweighted counts. An undefined figure gets no interval."""
    tables, noisy = compared_slices(counts, parts.notion), noisy_slices(counts, parts.notion)
    tests = significance_of_totals(tables, seed, noisy)
    cells = cells_of(counts)
    intervals = {"accuracy": accuracy_interval(cells)} if counts.has_labels else {}
    gross = decompose_table(tables, parts.notion) if noisy else parts
    intervals |= _disparity_intervals(tables, gross, tests, stream(seed, "resampling"), noisy)
    tables = slices(cells, parts.notion, counts.positive)
    if not has_rows(tables.sum()):
        most = math.log2(min(tables.shape[1], tables.shape[3]))
        intervals |= dict.fromkeys((*TOTALS, *PARTS), Interval.of_disparity(0, most))
    if np.count_nonzero(np.einsum("lzsp->s", tables)) == 1:
        # At one client the totals and the unique part are one figure, and the rest is zero.
        intervals |= dict.fromkeys(("local_disparity", "unique"), intervals["global_disparity"])
        intervals |= dict.fromkeys(("redundant", "masked"), Interval.of_disparity(0, 0))
    client_gaps = gap_limits(np.moveaxis(tables, 2, 0))
    gaps = {"global_gap": gap_limits(total(tables, 2)[None]), "worst_client_gap": client_gaps}
    for key, limits in gaps.items():
        if not np.isnan(limits.low).all():
            intervals[key] = Interval.of_disparity(np.nanmax(limits.low), np.nanmax(limits.high))
    return Noise(*tests, client_gaps, intervals)


class _Bias(NamedTuple):
    least: float
    most: float

    def widened(self, tables: NoisyTables) -> "_Bias":
        """The bracket with privacy noise, under which the bootstrap starts from blurred cells."""
        hidden, feigned = _near_empty(tables)
        margin = _INFLATION_MARGIN * abs(tables.inflation.sum()) / tables.rows.sum()
        return _Bias(self.least - margin - hidden, self.most + margin + feigned)


def _near_empty(tables: NoisyTables) -> tuple[float, float]:
    """The bits that privacy noise could hide in cells that may be empty, and those it could feign.

    Information is steepest there, and the more so the fuller a fair model would make the cell.
    """
    deviation, rows = np.sqrt(tables.noise.variance), tables.rows.sum()
    fullness = ratio(tables.fair(tables.cells), deviation, undefined=0)
    worth = deviation * np.log2(1 + fullness)
    depleted = deviation * np.log2(np.maximum(fullness / 2, 1))
    empty, low = tables.cells < deviation, tables.cells < 2 * deviation
    feigned = _HIDDEN_ROWS * depleted[empty].sum() + worth[low].max(initial=0)
    return _HIDDEN_ROWS * worth[empty].sum() / rows, feigned / rows


def _disparity_intervals(
    tables: Table,
    parts: Decomposition,
    tests: tuple[Significance, Significance],
    rng: np.random.Generator,
    noisy: NoisySlices | None,
) -> dict[str, Interval]:
    """Intervals for both totals and the three parts of `[slice, z, s, ŷ]` counts.

    If they are an estimate of `noisy` slices, `parts` still has the noise in it.
    """
    rows = max(round(tables.sum()), 1)
    tests = tests[0].gross or tests[0], tests[1].gross or tests[1]
    mix = total(tables, 3)
    samples = _resample(tables, rows, rng, noisy)
    values = {key: getattr(parts, key) for key in (*TOTALS, *PARTS)}
    values["mix"] = conditional_information(mix)
    count = len(samples["mix"])
    quantile = stdtrit(count - 1, 1 - LEVEL / 2)
    shift = {key: samples[key].mean() - value for key, value in values.items()}
    spread = {key: quantile * samples[key].std(ddof=1) * math.sqrt(1 + 1 / count) for key in values}

    pooled = _bias(total(tables, 2), shift["global_disparity"], tests[0].floor)
    local = _bias(tables.swapaxes(1, 2), shift["local_disparity"], tests[1].floor)
    mixing = _bias(mix, shift["mix"], samples["mix_floor"].mean())
    blur, feigned = 0.0, dict.fromkeys(TOTALS, 0.0)
    if noisy:
        pooled, local = pooled.widened(noisy.pooled), local.widened(noisy.local)
        mixing = mixing.widened(noisy.against_clients(summed=-1))
        feigned = {key: _near_empty(each)[1] for key, each in zip(TOTALS, noisy, strict=True)}
        # The noise widens each degree of freedom by what it adds to it.
        freedom = len(tables) * (tables.shape[1] - 1) * (tables.shape[3] - 1)
        blur = max(noisy.pooled.inflation[0], noisy.local.inflation.max(), 0) / rows / freedom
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
    curvature = quantile**2 / (2 * rows * math.log(2)) + quantile**2 * blur
    low = {key: values[key] - biases[key].most - spread[key] for key in values}
    high = {
        key: max(values[key] - biases[key].least + spread[key], 0) + curvature for key in values
    }
    most = math.log2(min(tables.shape[1], tables.shape[3]))
    high = {key: min(value, most) for key, value in high.items()}
    high["unique"] = min(high["unique"], *(high[key] for key in TOTALS))
    high["redundant"] = min(high["redundant"], high["mix"])

    intervals = {}
    for whole, part, test in zip(TOTALS, ("redundant", "masked"), tests, strict=True):
        # √I behaves as a length, so noise adds at most its own length to it. On few rows this
        # is the tighter limit, and it is above zero whenever the test rejects.
        beyond = max(math.sqrt(values[whole]) - math.sqrt(test.ceiling), 0)
        low[whole] = max(low[whole], beyond**2 - feigned[whole])
        low[part] = max(low[part], low[whole] - high["unique"])
        high[part] = min(high[part], high[whole])
        if not test.significant:
            low[whole] = low[part] = low["unique"] = 0
        interval = Interval.of_disparity(low[whole], high[whole])
        intervals[whole] = Interval(interval.low, interval.high, not test.significant)
    return intervals | {key: Interval.of_disparity(low[key], high[key]) for key in PARTS}


def _resample(
    tables: Table, rows: int, rng: np.random.Generator, noisy: NoisySlices | None
) -> dict[str, Floats]:
    count = int(np.clip(_CELLS_IN_ALL // tables.size, _FEWEST_SAMPLES, _MOST_SAMPLES))
    batch = max(1, _CELLS_IN_ALL // tables.size)
    independent = _expected(total(tables, 3))
    results = []
    with working("resampling", count) as work:
        while size := min(batch, count - work.done):
            samples = _draw(tables, rows, size, rng)
            if noisy:
                noise = noisy.local.noise.simulate(size, rng)
                samples = np.moveaxis(
                    noisy.local.estimate(np.moveaxis(samples, 3, 1) + noise), 1, 3
                )
            masses = np.einsum("tlzsp->t", samples)
            # A hundredth of one row's worth is far below the noise being measured.
            figures = decompose_slices(samples, tolerance=max(0.01 / rows, 1e-9), rough=True)
            figures["mix"] = information_mass(total(samples, 4)).sum(axis=1) / masses
            mixes = _draw(independent, rows, size, rng)
            if noisy:
                mixes = (mixes + np.moveaxis(total(noise, 4), 1, 3)).clip(0)
            figures["mix_floor"] = information_mass(mixes).sum(axis=1) / rows
            results.append(figures)
            work.done += size
    return {key: np.concatenate([figures[key] for figures in results]) for key in results[0]}


def _draw(masses: Table, rows: int, size: int, rng: np.random.Generator) -> Table:
    filled = np.flatnonzero(masses)
    samples = np.zeros((size, masses.size), dtype=np.int64)
    samples[:, filled] = rng.multinomial(rows, masses.ravel()[filled] / masses.sum(), size)
    return samples.reshape(size, *masses.shape)


def _bias(tables: Table, shift: float, floor: float) -> _Bias:
    """The bias of I(A; B) in `[..., a, b]` counts, given the bootstrap's and the null's.

    The bootstrap never fills an empty cell, and so misses part of the bias. Cells with one row
    show how many such cells there are (Good–Turing), and each is worth about a bit.
    """
    rows = tables.sum()
    lone_cells = np.count_nonzero(np.rint(tables) == 1)
    lone_margins = sum(np.count_nonzero(np.rint(total(tables, axis)) == 1) for axis in (-1, -2))
    depletion = math.log2(max((_expected(tables) / (tables + 1)).max(), 1))
    least = min(floor, shift - lone_margins / rows)
    most = max(floor, shift + lone_cells / rows)
    return _Bias(
        least - _BIAS_MARGIN * abs(least),
        most * (1 + _BIAS_MARGIN) + _UNSEEN_ROWS * depletion / rows,
    )


def _expected(tables: Table) -> Floats:
    """The `[..., a, b]` tables with the same margins and independent variables."""
    columns = total(tables, -2)
    shares = ratio(columns, total(columns, -1)[..., None], undefined=0)
    return total(tables, -1)[..., None] * shares[..., None, :]
