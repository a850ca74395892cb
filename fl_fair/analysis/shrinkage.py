"""Label rates that small cells cannot mislead, and rows that privacy noise does not.

A cell is a group at a client. Everyone's rates by signal are the prior for each group's, and a
group's are the prior for each of its cells'. How far a level may depart from its prior is chosen
by the Dirichlet-multinomial likelihood of the counts (empirical Bayes), so nothing is tuned.
Arrays here are `[group, client, signal, label]`.
"""

import numpy as np

from fl_fair.core.arrays import Floats, ratio
from fl_fair.core.errors import InputError
from fl_fair.counts.cells import Cells
from fl_fair.counts.noise import nonnegative
from fl_fair.counts.scores import two_classes
from fl_fair.counts.table import Counts

# The weights, in rows, that a prior may have.
_STRENGTHS = 2.0 ** np.arange(-1, 15)
# The log-likelihood that departing from the prior must gain. Noise gains it once in 40 tables.
_EVIDENCE = 2.0
_SCALING_STEPS = 30
# The rows that the model's own prediction counts for, at each signal of more than two classes.
_MODEL_WEIGHT = 1.5


def without_noise(counts: Counts) -> Counts:
    """An estimate of the rows behind noisy counts. Exact cells stay as they are.

    Cutting off negative cells would fill the empty bins with people, and a rule would even out the
    rates on those. So the sums over the clients are estimated first, where the noise weighs least.
    Each client then departs from their shape as far as its counts stand out from the noise.
    """
    if counts.noise is None:
        return counts
    raw, variance = counts.cells.count.astype(np.float64), counts.cells.noise_variance
    noisy = np.where(variance > 0, raw, 0)
    pooled = _pooled(noisy.sum(axis=1), variance.sum(axis=1), counts.ordered)[:, None]
    sizes = nonnegative(noisy.sum(axis=3), variance.sum(axis=3), 1)
    prior = pooled * ratio(sizes, sizes.sum(axis=1, keepdims=True), undefined=0.0)[..., None]
    # Beyond sampling, clients differ by a share of the prior that the method of moments gives.
    surplus = ((noisy - prior) ** 2 - prior - variance)[prior > 0].sum()
    spread = prior + prior**2 * ratio(surplus, (prior**2).sum(), undefined=0.0).clip(0)
    trust = ratio(spread, spread + variance, undefined=0.0)
    cells = (prior + trust * (noisy - prior)).clip(0.01 * prior)
    cells *= ratio(pooled, cells.sum(axis=1, keepdims=True), undefined=0.0)
    cells = np.where(variance > 0, cells, raw)
    if cells.sum() < 1:
        raise InputError("The privacy noise hides all the rows. Add rows, or raise epsilon.")
    return counts.replace(cells=Cells(cells, squares=cells))


def _pooled(table: Floats, variance: Floats, ordered: bool) -> Floats:
    """No negative cells along the last axis, and for bins nearly the same rows above each edge."""
    from scipy.optimize import isotonic_regression

    if not ordered:
        return nonnegative(table, variance, -1)
    below = np.apply_along_axis(lambda row: isotonic_regression(row).x, -1, table.cumsum(axis=-1))
    rows = table.sum(axis=-1, keepdims=True).clip(0)
    return np.diff(below.clip(0, rows), axis=-1, prepend=0)


def label_rates(counts: Counts) -> Floats:
    """The labels to expect of new rows, as shares by `[group, client, label, signal]`."""
    cells = counts.array.swapaxes(2, 3) / np.fmax(counts.cells.sum().design_effect, 1)
    groups = cells.sum(axis=1, keepdims=True)
    everyone = groups.sum(axis=0, keepdims=True)
    if counts.bins is not None and not counts.ordered:
        # A rare pair of classes must not overrule the model on the word of one row.
        everyone = everyone + _MODEL_WEIGHT * np.eye(len(counts.classes))[counts.predictions]

    def tidy(rates: Floats, table: Floats) -> Floats:
        if counts.ordered:
            chance = _rising(rates[..., counts.positive], _rows(table)[..., 0])
            rates = two_classes(chance, counts.positive)
        # A prior of exactly zero could never be overruled.
        return _normalised(rates + 0.1 / counts.size)

    rates = tidy(ratio(everyone, _rows(everyone), undefined=0.0), everyone)
    for table in (groups, cells):
        rates = tidy(_shrunk(table, _shifted(table, rates)), table)
    return rates.swapaxes(2, 3)


def _shifted(table: Floats, prior: Floats) -> Floats:
    """The prior, with its odds scaled alike at all signals to fit the cell's labels as a whole.

    This finds a client whose labels differ, also when no single bin holds enough rows to show it.
    """
    rows = _rows(table)
    weights = _normalised((rows + 1e-9).swapaxes(2, 3))
    rates = np.broadcast_to(prior, table.shape)
    target = _shrunk(table.sum(axis=2, keepdims=True), weights @ rates)
    for _ in range(_SCALING_STEPS):
        rates = _normalised(rates * target / (weights @ rates))
    return rates


def _shrunk(table: Floats, prior: Floats) -> Floats:
    """The posterior mean of the rates along the last axis."""
    from scipy.special import gammaln, xlogy

    # A single row is as likely under any strength.
    telling = table.sum(axis=-1) > 1
    seen, expected = table[telling], prior[telling]
    likelihoods = [
        (gammaln(seen + strength * expected) - gammaln(strength * expected)).sum()
        - (gammaln(seen.sum(axis=-1) + strength) - gammaln(strength)).sum()
        for strength in _STRENGTHS
    ]
    if max(likelihoods) < xlogy(seen, expected).sum() + _EVIDENCE:
        return prior
    return _normalised(table + _STRENGTHS[np.argmax(likelihoods)] * prior)


def _rising(rates: Floats, rows: Floats) -> Floats:
    """Centred isotonic regression along the last axis (Oron and Flournoy, 2017).

    Plain isotonic regression leaves flat stretches, over which a rule would decide at random.
    """
    from scipy.optimize import isotonic_regression

    result = rates.copy()
    for cell in np.ndindex(rates.shape[:-1]):
        (bins,) = np.nonzero(rows[cell])
        if len(bins):
            weights = rows[cell][bins]
            fit = isotonic_regression(rates[cell][bins], weights=weights)
            starts = fit.blocks[:-1]
            centres = np.add.reduceat(bins * weights, starts) / fit.weights
            result[cell] = np.interp(np.arange(rates.shape[-1]), centres, fit.x[starts])
    return result


def _rows(table: Floats) -> Floats:
    return table.sum(axis=-1, keepdims=True)


def _normalised(table: Floats) -> Floats:
    return table / _rows(table)
