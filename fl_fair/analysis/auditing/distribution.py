"""How a score or an amount is distributed in each group, with no threshold to decide by.

Every figure is a smooth function of the cells. Its variance is the sum, over the cells, of its
squared slope times the cell's own variance, which allows for weights, people and privacy noise.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import stdtrit

from fl_fair.analysis.auditing.breakdown import FEW_ROWS
from fl_fair.analysis.auditing.impact import large_enough
from fl_fair.analysis.noise.ratios import ratio_bracket
from fl_fair.analysis.rates import LEVEL, Bracket, rate_bracket
from fl_fair.core.arrays import Floats, Table, plain_values, ratio, records
from fl_fair.core.bands import band_names
from fl_fair.core.errors import InputError
from fl_fair.core.names import Name
from fl_fair.counts.cells import Cells
from fl_fair.counts.table import Counts
from fl_fair.counts.values import Scores, Values

QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)
# Cohen's small effect. At the median, it is a gap of 8 points.
LARGE_DIFFERENCE = 0.2
_DECILES, _PERCENTILES = np.arange(1, 10) / 10, np.arange(2, 99) / 100
# Screens and bonuses often concern only the few at one end, who get bands if they are this many.
_TAILS, _BAND_ROWS = np.array([0.02, 0.05, 0.95, 0.98]), 100
# A value that has this share of the rows, as zero has among bonuses, takes up several deciles.
_TIED = 0.2
# The most privacy noise in a group's size, as a share of it, at which it still gets figures.
_MOST_NOISE = 0.1
# A small sample of pay or prices mostly lacks the long tail, and so looks steadier than it is.
# Its spread is therefore taken to be no less than with so many rows of the usual spread added.
_USUAL_ROWS = 100
# An AUC is never surer than a rate among this many times n₀n₁ / (n₀ + n₁) rows.
_AUC_ROWS = 3.5
_LARGEST = 1e50


@dataclass(frozen=True, kw_only=True)
class GroupMean:
    """One group's mean. A figure is `None` without rows, or where privacy noise hides them.

    Attributes:
        difference: The mean less the reference group's, in their pooled standard deviations, which
            is Cohen's d. Like the mean, it has a 95% interval from `_low` to `_high`.
        beyond_noise: Whether the two means differ by more than chance, among so many groups.
        adjusted: With controls, the mean less the reference group's within the strata, in the
            score's own unit. `difference` and `beyond_noise` are then of this, and the standard
            deviation is that within the strata.
    """

    name: Name
    rows: int | None
    is_reference: bool
    mean: float | None
    mean_low: float | None
    mean_high: float | None
    sd: float | None
    difference: float | None
    difference_low: float | None
    difference_high: float | None
    beyond_noise: bool
    adjusted: float | None = None
    adjusted_low: float | None = None
    adjusted_high: float | None = None


@dataclass(frozen=True, kw_only=True)
class GroupScores(GroupMean):
    """One group over all clients.

    Attributes:
        few_people: Whether its quantiles and curves would show single people's values.
        quantiles: The scores below which a tenth, a quarter, half, three quarters and nine tenths
            of it lie.
        ratios: Its impact ratio at each cut-off, with `ratios_low` and `ratios_high`.
        auc: The chance that a row with the outcome has a higher score than one without.
        roc: The false and the true positive rate at each cut-off, from the highest down.
    """

    few_people: bool
    quantiles: tuple[float, ...] | None
    ratios: tuple[float | None, ...]
    ratios_low: tuple[float | None, ...]
    ratios_high: tuple[float | None, ...]
    auc: float | None
    auc_low: float | None
    auc_high: float | None
    roc: tuple[tuple[float, float], ...]


@dataclass(frozen=True, kw_only=True)
class Distribution:
    """The groups' scores.

    Attributes:
        high_is_favourable: `None` if nobody has said which end is the better one to be at.
        outcome: The true class that a high score predicts, or `None` if there is no AUC.
        reference: The group that the differences are taken against: the given one, or the largest.
        from_middles: Whether each score stands at the middle of its bin, for want of its value.
        cutoffs: The scores at which `ratios` select: those from there on or, if a low score is
            favourable, those below.
        shares: The share of everybody that each of them selects.
        site, site_groups: The client at which the groups differ most clearly, if there is one, and
            the groups' means there.
    """

    high_is_favourable: bool | None
    outcome: Name | None
    reference: Name
    controls: tuple[str, ...]
    from_middles: bool
    cutoffs: tuple[float, ...]
    shares: tuple[float, ...]
    groups: tuple[GroupScores, ...]
    site: Name | None
    site_groups: tuple[GroupMean, ...]

    @property
    def is_concern(self) -> bool:
        """Whether a group's mean is far from the reference's, and beyond chance."""
        # There is no standardised difference where the values do not vary otherwise.
        return any(
            each.difference is None or abs(each.difference) >= LARGE_DIFFERENCE
            for each in self.groups
            if each.beyond_noise
        )


def in_bands(scores: Scores) -> Counts:
    """The table with bands of the score as its classes, which an audit decomposes."""
    counts = scores.counts.without_labels()
    cuts = _band_edges(counts.totals.einsum("zsyb->b"))
    if not len(cuts) and counts.noise is not None:
        raise InputError("The privacy noise hides the scores. It takes more rows, or fewer bins.")
    if not len(cuts):
        raise InputError(
            "All scores are in one bin, so there is nothing to compare. Check the column, and any "
            "--bins and --score-range."
        )
    bands = band_names([scores.bins.edges[at] for at in cuts])
    axes = {("prediction" if axis == "bin" else axis): n for axis, n in counts.axes.items()}
    return counts.replace(
        axes=axes | {"prediction": bands},
        cells=counts.cells.map(lambda cells: np.add.reduceat(cells, np.r_[0, cuts + 1], axis=3)),
        classes=bands,
        favourable=bands[0 if scores.high_is_favourable is False else -1],
        bins=None,
    )


def _band_edges(cells: Cells) -> Table:
    """Those of the deciles, and more in the tails and among the values that are not widely tied."""
    tails = _TAILS[np.minimum(_TAILS, 1 - _TAILS) * cells.sum().sizes >= _BAND_ROWS]
    cuts = _nearest_edges(cells, _DECILES)
    untied = cells.count < _TIED * cells.count.sum()
    rest = cells.map(lambda table: table * untied)
    if not untied.all() and rest.sum().has_rows:
        bands = min(len(_DECILES) + 1 - len(cuts), int(rest.sum().sizes) // _BAND_ROWS)
        cuts = np.union1d(cuts, _nearest_edges(rest, np.arange(1, bands) / max(bands, 1)))
    return np.union1d(cuts, _nearest_edges(cells, tails))


def find_distribution(
    scores: Scores, reference: Name | None = None, site: Name | None = None, level: float = LEVEL
) -> Distribution:
    """The chance that any group of a fair model is `beyond_noise` is at most `level`."""
    counts, groups = scores.counts, scores.counts.groups
    pooled = scores.summed(lambda table: table.sum(axis=(1, 3)))
    cells, values, sizes = pooled.cells, pooled.means, pooled.cells.sum(1)
    if not (np.abs(values) < _LARGEST).all():
        raise InputError(f"A score is beyond {_LARGEST:g}, which is too large to take means of.")
    base = int(sizes.sizes.argmax()) if reference is None else groups.index(reference)
    means = _means(groups, pooled, base, level)
    if counts.controls:
        strata = scores.summed(lambda table: table.sum(axis=1).swapaxes(1, 2))
        level /= len(groups) - 1
        means = tuple(_adjusted(means, strata, at, base, level) for at in range(len(groups)))

    cuts = _nearest_edges(cells.sum(0), _PERCENTILES)
    selected = cells.map(lambda table: table.cumsum(axis=1).T[cuts])  # by [cut-off, group]
    trials = sizes.map(lambda table: np.broadcast_to(table, selected.shape))
    if scores.high_is_favourable is not False:
        selected = trials - selected
    rivals = large_enough(trials.sizes * _is_clear(sizes))
    if reference is not None:
        rivals = np.broadcast_to(np.arange(len(groups)) == base, trials.shape)
    ratios = np.where(_is_clear(sizes), ratio_bracket(selected, trials, rivals), np.nan)

    aucs = np.full((3, len(groups)), np.nan)
    curves: list[tuple[tuple[float, float], ...]] = [()] * len(groups)
    if scores.outcome is not None:
        by_label = counts.known.totals.einsum("zsyb->yzb")
        high = counts.classes.index(scores.outcome)
        aucs[:] = _aucs(by_label[1 - high], by_label[high])
        curves = _roc_curves(by_label[1 - high], by_label[high], cuts)

    people = np.fmin(sizes.shown_rows, sizes.count / sizes.as_people.design_effect)
    columns = {"few_people": ~(people.round() >= FEW_ROWS)}
    columns |= zip(("auc", "auc_low", "auc_high"), aucs, strict=True)
    columns |= zip(("ratios", "ratios_low", "ratios_high"), ratios.swapaxes(1, 2), strict=True)
    found = []
    for at, (mean, figures) in enumerate(zip(means, records(groups, columns), strict=True)):
        quantiles = None if mean.mean is None else _quantiles(scores, cells.count[at], values[at])
        roc = () if figures["auc"] is None else curves[at]
        found.append(GroupScores(**vars(mean) | figures, quantiles=quantiles, roc=roc))
    there: tuple[GroupMean, ...] = ()
    if site is not None:
        own = scores.summed(lambda table: table[:, counts.clients.index(site)].sum(axis=2))
        there = _means(groups, own, int(own.cells.sum(1).sizes.argmax()), level)
    return Distribution(
        high_is_favourable=scores.high_is_favourable,
        outcome=scores.outcome,
        reference=groups[base],
        controls=counts.controls,
        from_middles=scores.sums is None,
        cutoffs=tuple(scores.bins.edges[at] for at in cuts),
        shares=tuple(ratio(selected.count.sum(1), sizes.count.sum()).clip(0, 1).tolist()),
        groups=tuple(found),
        site=site,
        site_groups=there,
    )


def _variance(cells: Cells, slopes: Floats, within: Floats | float = 0) -> Floats:
    """That of a figure with these mean slopes in the cells, along their last axis.

    `within` is how much the slopes of one cell's rows vary.
    """
    sampling = (cells.sampling_variance * (slopes**2 + within)).sum(axis=-1).clip(0)
    return sampling + (cells.noise_variance * slopes**2).sum(axis=-1)


def _is_clear(sizes: Cells) -> Table:
    return sizes.has_rows & (sizes.noise_variance <= (_MOST_NOISE * sizes.count) ** 2)


def _shares_below(cells: Table) -> Floats:
    """The share up to the end of each bin. Privacy noise cannot make it fall."""
    shares = ratio(cells.cumsum(axis=-1), cells.sum(axis=-1, keepdims=True), undefined=0)
    return np.maximum.accumulate(shares, axis=-1).clip(0, 1)


def _nearest_edges(cells: Cells, levels: Floats) -> Table:
    """The edges with rows on both sides that are nearest to these quantiles."""
    shares = _shares_below(cells.count)[:-1]
    (inner,) = np.nonzero((shares > 0) & (shares < 1 - 1e-12))
    if not len(inner):
        return inner
    return np.unique(inner[np.abs(shares[inner] - levels[:, None]).argmin(axis=1)])


def _quantiles(scores: Scores, cells: Table, values: Floats) -> tuple[float, ...]:
    shares = _shares_below(cells)
    if scores.bins.limits is None:
        return tuple(values[np.searchsorted(shares, np.array(QUANTILES) - 1e-12)].tolist())
    return tuple(np.interp(QUANTILES, np.r_[0, shares], scores.ends).tolist())


def _means(
    names: tuple[Name, ...], scores: Values, base: int, level: float
) -> tuple[GroupMean, ...]:
    """From values by `[group, bin]`, against the group at the place `base`."""
    cells, values, within = scores
    sizes = cells.sum(1)
    size = np.where(_is_clear(sizes), sizes.count, np.nan)
    rows = size / sizes.design_effect
    freedom = np.where(rows > 1, rows - 1, np.nan)
    mean = (cells.count * values).sum(axis=1) / size
    apart = values - mean[:, None]
    squares = (cells.count * (apart**2 + within)).sum(axis=1).clip(0)
    mass = size * (rows - 1) / rows  # Bessel's correction, for any weights
    own, usual = ratio(squares, mass), ratio(np.nansum(squares), np.nansum(mass))
    steadied = (rows * own + _USUAL_ROWS * usual) / (rows + _USUAL_ROWS)
    added = (steadied - own).clip(0) / rows
    variance = _variance(cells, apart, within) / size**2 * rows / freedom + added
    steps = stdtrit(freedom, 1 - LEVEL / 2)
    # For the same reason, the interval reaches further toward a long tail, as in Johnson (1978).
    cubes = (cells.count * ratio(apart, np.sqrt(own)[:, None]) ** 3).sum(axis=1)
    skew = ratio(np.nan_to_num(cubes), size), ratio(np.nansum(cubes), np.nansum(size))
    # Privacy noise has no such tail, and makes the skew that is measured a guess.
    sampled = 1 - ratio(
        (cells.noise_variance * apart**2).sum(axis=1), variance * size**2, undefined=0
    )
    lean = sampled * (2 * steps**2 + 1) / (6 * np.sqrt(rows))
    down = (steps - lean * np.minimum(*skew).clip(max=0)) * np.sqrt(variance)
    up = (steps + lean * np.maximum(*skew).clip(min=0)) * np.sqrt(variance)

    pooled = ratio(squares + squares[base], mass + mass[base])
    gap, freedom = mean - mean[base], np.minimum(freedom, freedom[base])
    difference = ratio(gap, np.sqrt(pooled))
    # A difference also moves with the standard deviation that it is measured in.
    pull = ratio(gap, 2 * pooled * (size + size[base]))[:, None]
    spread = added + added[base]
    for at in (slice(None), base):
        sign = -1 if at == base else 1
        slopes = sign * apart[at] / size[at, None] - pull * (apart[at] ** 2 - pooled[:, None])
        own_part = _variance(cells[at], slopes, within[at] / size[at, None] ** 2)
        spread = spread + own_part * (freedom + 1) / freedom
    steps = stdtrit(freedom, 1 - LEVEL / 2) + lean * np.abs(skew[1]) / 2
    reach = steps * np.sqrt(ratio(spread, pooled))
    difference[base] = reach[base] = np.nan
    tests = max(int(np.count_nonzero(freedom > 0)) - 1, 1)
    least = stdtrit(freedom, 1 - level / 2 / tests) * np.sqrt(variance + variance[base])
    # Groups that all have one and the same score differ only by rounding.
    real = (np.abs(gap) > least + 1e-11 * np.abs(mean)) & ~(np.abs(difference) <= reach)

    columns = {
        "rows": sizes.shown_rows,
        "is_reference": np.arange(len(names)) == base,
        "mean": mean,
        "mean_low": mean - down,
        "mean_high": mean + up,
        "sd": np.sqrt(own),
        "difference": difference,
        "difference_low": difference - reach,
        "difference_high": difference + reach,
        "beyond_noise": real,
    }
    return tuple(GroupMean(**record) for record in records(names, columns))


def _adjusted(
    means: tuple[GroupMean, ...], strata: Values, at: int, base: int, level: float
) -> GroupMean:
    """One group against the reference, from values by `[group, stratum, bin]`.

    It is the group's coefficient in a regression with a term for each stratum, with its robust
    variance. Thin strata count for little in it, so they cannot swamp it with noise.
    """
    own, other = means[at], means[base]
    unknown = replace(
        own, difference=None, difference_low=None, difference_high=None, beyond_noise=False
    )
    if at == base or own.sd is None or other.sd is None:
        return unknown
    pair = [at, base]
    cells, values, within = strata.cells[pair], strata.means[pair], strata.within[pair]
    sizes = cells.sum(2)
    size = sizes.count * _is_clear(sizes).all(axis=0)
    rows = ratio(size, sizes.design_effect, undefined=0)
    # Being in the group, less the share of its stratum that is.
    member = ratio(size[::-1], size.sum(axis=0), undefined=0)[..., None] * [[[1]], [[-1]]]
    if (freedom := np.minimum(*rows).sum() - 1) < 1:
        return unknown
    sums = (cells.count * values).sum(axis=(0, 2))
    apart = values - ratio(sums, size.sum(axis=0), undefined=0)[:, None]
    weight = (size * member[..., 0] ** 2).sum()
    gap = (cells.count * member * apart).sum() / weight
    left = apart - gap * member
    variances = _variance(cells, member * left, member**2 * within).sum(axis=0)
    fitted = ratio(rows.sum(axis=0), rows.sum(axis=0) - 1, undefined=0)  # Each stratum fits a mean.
    error = np.sqrt(variances @ fitted * (freedom + 1) / freedom) / weight
    step, least = stdtrit(freedom, [1 - LEVEL / 2, 1 - level / 2])

    # The spread among like people. Next to that of all grades' pay, any gap would look small.
    shared = (size.min(axis=0) > 0)[:, None]
    squares, mass = (left**2 + within) * fitted[:, None], (size * shared[:, 0]).sum()
    spread = (cells.count * squares * shared).sum() / mass
    spread = spread if spread > (1e-9 * max(own.sd, other.sd)) ** 2 else np.nan
    doubt = _variance(cells, (squares / spread - 1) * shared).sum() / (2 * mass) ** 2
    reach = step * np.sqrt((error**2 + gap**2 * doubt) / spread)

    found: dict[str, Any] = {
        "beyond_noise": bool(abs(gap) > least * error + 1e-11 * abs(own.mean or 0))
    }
    margins = {"adjusted": (gap, step * error), "difference": (gap / np.sqrt(spread), reach)}
    for key, (value, margin) in margins.items():
        line = plain_values(np.array([value, value - margin, value + margin]))
        found |= dict(zip((key, f"{key}_low", f"{key}_high"), line, strict=True))
    return replace(own, **found)


def _aucs(without: Cells, with_outcome: Cells) -> Bracket:
    """From `[group, bin]` cells, where a tie counts half. The variance is DeLong's."""
    sizes = without.sum(1), with_outcome.sum(1)
    clear = _is_clear(sizes[0]) & _is_clear(sizes[1])
    low, high = (np.where(clear, size.count, np.nan)[:, None] for size in sizes)
    beaten = (without.count.cumsum(axis=1) - without.count / 2) / low
    beating = 1 - (with_outcome.count.cumsum(axis=1) - with_outcome.count / 2) / high
    auc = (with_outcome.count * beaten / high).sum(axis=1, keepdims=True)
    variance = _variance(with_outcome, (beaten - auc) / high)
    variance += _variance(without, (beating - auc) / low)

    # Its limits are those of a rate with the same variance, which hold near 0 and 1 too.
    value = np.nan_to_num(auc[:, 0]).clip(0, 1)
    one, other = (size.count / size.design_effect for size in sizes)
    most = _AUC_ROWS * ratio(one * other, one + other, undefined=0)
    rows = np.fmin(ratio(value * (1 - value), variance), most) * clear
    rows = np.where(clear & (rows <= 0), most, rows)
    return rate_bracket(Cells(value * rows, squares=value * rows), Cells(rows, squares=rows))


def _roc_curves(
    without: Cells, with_outcome: Cells, cuts: Table
) -> list[tuple[tuple[float, float], ...]]:
    rates = [1 - _shares_below(cells.count)[:, cuts[::-1]] for cells in (without, with_outcome)]
    curves = np.stack(rates, axis=2).tolist()
    return [((0.0, 0.0), *map(tuple, points), (1.0, 1.0)) for points in curves]
