"""Differences between two sets of rows' rates, averaged over strata such as periods or score bins.

Both rates get the same weight in each stratum, so a difference in the mix of strata cannot pass for
a difference in rates. The weights depend on the numbers of rows alone.
"""

import numpy as np

from fl_fair.analysis.cells import has_rows
from fl_fair.analysis.noise.ratios import Bracket, rate_bracket
from fl_fair.core.arrays import Floats, Table, ratio


def stratum_terms(successes: Table, trials: Table) -> Table:
    """What a stratum adds to both averages. The first axis holds the two sets of rows.

    The result has a new first axis, and can be summed over any strata for `effective_counts`.
    """
    sizes = trials.real * has_rows(trials).all(axis=0)
    weights = ratio(sizes[::-1], sizes.sum(axis=0), undefined=0)  # Mantel and Haenszel's, by row
    return np.stack([_scaled(successes, weights), _scaled(trials, weights), weights**2 * sizes])


def effective_counts(terms: Table) -> tuple[Table, Table]:
    """Successes and trials that have the averaged rates, and are about as precise (Kish)."""
    scale = ratio(terms[1].real, terms[2].real, undefined=0)
    return _scaled(terms[0], scale), _scaled(terms[1], scale)


def contrast(successes: Table, trials: Table, signs: tuple[int, ...], tail: float) -> Bracket:
    """A signed sum of the rates along the first axis. Its limits combine as in Newcombe (1998)."""
    rates = rate_bracket(successes, trials, tail)
    sign = np.reshape(signs, (-1, *[1] * (trials.ndim - 1)))
    down, up = rates.value - rates.low, rates.high - rates.value
    value = (sign * rates.value).sum(axis=0)
    below, above = (
        np.linalg.norm(np.where(sign > 0, *sides), axis=0) for sides in ((down, up), (up, down))
    )
    return Bracket(value, value - below, value + above)


def _scaled(cells: Table, factor: Floats) -> Table:
    """The variance in packed cells grows with the factor's square."""
    if np.iscomplexobj(cells):
        return cells.real * factor + 1j * cells.imag * factor**2
    return cells * factor
