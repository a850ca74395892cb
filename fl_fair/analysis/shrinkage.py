"""Label rates that small cells cannot mislead.

A cell is a group at a client. Everyone's rates by signal are the prior for each group's, and a
group's are the prior for each of its cells'. How far a level may depart from its prior is chosen
by the Dirichlet-multinomial likelihood of the counts (empirical Bayes), so nothing is tuned.
Arrays here are `[group, client, signal, label]`.
"""

import numpy as np

from fl_fair.core.arrays import Floats, ratio
from fl_fair.core.score_counts import ScoreCounts, two_classes

# The weights, in rows, that a prior may have.
_STRENGTHS = 2.0 ** np.arange(-1, 15)
# The log-likelihood that departing from the prior must gain. Noise gains it once in 40 tables.
_EVIDENCE = 2.0
_SCALING_STEPS = 30


def shrunk_counts(counts: ScoreCounts) -> Floats:
    """The counts with the same rows at each signal, and the labels to expect of new ones."""
    cells = counts.array.swapaxes(2, 3).astype(np.float64)
    groups = cells.sum(axis=1, keepdims=True)
    everyone = groups.sum(axis=0, keepdims=True)

    def tidy(rates: Floats, table: Floats) -> Floats:
        if counts.edges is not None:
            chance = _rising(rates[..., counts.positive], _rows(table)[..., 0])
            rates = two_classes(chance, counts.positive)
        # A prior of exactly zero could never be overruled.
        return _normalised(rates + 0.1 / counts.rows)

    rates = tidy(ratio(everyone, _rows(everyone), undefined=0.0), everyone)
    for table in (groups, cells):
        rates = tidy(_shrunk(table, _shifted(table, rates)), table)
    return (rates * _rows(cells)).swapaxes(2, 3)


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
