"""Each group's rates as if all groups were spread alike over the strata of the controls.

A group's rate in each stratum is weighed by that stratum's share of everybody, which is direct
standardisation. A stratum with one group compares nobody, and is left out. A group that some other
strata lack is taken to lie as far from the usual rates there as it does where it has rows.
"""

import numpy as np
from numpy.typing import NDArray

from fl_fair.core.arrays import Floats, ratio, total
from fl_fair.counts.cells import Cells

# In standard deviations of the privacy noise. Fewer rows would give a rate that leans to one half.
_CLEAR = 5
# A handful of a group's rows do not speak for a stratum where it is so much rarer than overall. In
# Adult, one woman is coded as a husband, and would make up a fifth of all women's adjusted rate.
_HANDFUL, _RARER = 10, 20


def comparable(sizes: Cells) -> NDArray[np.bool_]:
    """Of the rows by `[..., stratum, group]`, those that share their stratum with another group."""
    seen = sizes.count > _CLEAR * np.sqrt(sizes.noise_variance)
    mix, groups = sizes.count.clip(0), sizes.count.clip(0).sum(axis=-2, keepdims=True)
    usual = total(mix, -1)[..., None] * ratio(groups, total(groups, -1)[..., None], undefined=0)
    seen &= (sizes.sizes >= _HANDFUL) | (_RARER * mix >= usual)
    return seen & (np.count_nonzero(seen, axis=-1, keepdims=True) > 1)


def standardised(cells: Cells) -> Cells:
    """Cells by `[..., stratum, group, class]` as `[..., group, class]`, with the adjusted rates.

    They hold the rows that can be compared, and are as uncertain as those rates are.
    """
    used = comparable(cells.sum(-1))[..., None]
    counts = cells.count * used
    sizes = total(counts, -1)[..., None]
    everybody, rows = sizes.sum(-2, keepdims=True), sizes.sum(-3, keepdims=True)
    shares = ratio(everybody * used, (everybody * used).sum(-3, keepdims=True), undefined=0)
    weights = ratio(shares * rows, sizes, undefined=0)
    weighted = cells.scaled(weights)

    usual = ratio(counts.sum(-2, keepdims=True), everybody, undefined=0)
    overall = ratio(total(usual * everybody, -3), total(everybody, -3), undefined=0)
    expected, rows = total(shares * usual, -3), total(rows, -3)
    lead = ratio(total(weighted.count, -3), rows, undefined=0) - expected
    # A shortfall from a higher rate than the overall one is scaled, so that no rate is negative.
    room = np.where(lead < 0, ratio(overall, expected, undefined=1).clip(0, 1), 1)
    rates = overall + lead * room.min(axis=-1, keepdims=True)

    draws = ratio(everybody**2, (cells.sampling_variance * used).sum((-2, -1), keepdims=True))
    # A cell that just shows through the noise tends to owe that to it, and so leans to even rates.
    surplus = ratio(2 * total(cells.noise_variance, -1)[..., None], sizes, undefined=0)
    lean = total(weights * surplus * np.abs(usual - 1 / usual.shape[-1]), -3)
    effect = _design_effect(weighted.sampling_variance.clip(0), usual, draws, rates, rows, lean)
    # A group that the noise hides in every stratum stays hidden, and does not become absent.
    factors = np.where(rows[..., None, :, :] > 0, weights**2, 1)
    noise = cells.noise and cells.noise.map(lambda draws: total(draws * factors, -3))
    plain = None if weighted.rows is None else total(weighted.rows, -3)
    return Cells(rows * rates, plain, rows * rates.clip(0) * effect, noise)


def _design_effect(
    squares: Floats, usual: Floats, draws: Floats, rates: Floats, rows: Floats, bias: Floats
) -> Floats:
    """How many times as much each group's adjusted rate varies as that of so many plain rows.

    Unequal weights raise it. What the strata explain of the decisions lowers it, since only the
    scatter around each stratum's `usual` rates counts. Those are from so many independent `draws`.
    """
    usual, rates, every = usual.clip(0, 1), rates.clip(0, 1), total(squares, -1)[..., None]
    unbiased = 1 + 1 / np.fmax(draws - 1, 1)
    seen = total(unbiased * (squares * (1 - usual) ** 2 + (every - squares) * usual**2), -3)
    # A heavy row may by chance have had the usual decision.
    variance = np.maximum(seen, total(unbiased * every * usual * (1 - usual), -3)) + bias**2
    # One more row's worth keeps it above zero where no decision departs from its stratum's.
    one_row = ratio(total(every, -3), rows, undefined=1)
    return ((variance + one_row) / (rows * rates * (1 - rates) + 1)).max(axis=-1, keepdims=True)
