"""Each group's errors seen from both sides: by the true outcome, and by the prediction.

Where the groups' true outcomes differ, a model can in general equalise only one of the two. That is
the dispute over COMPAS, so an audit shows both, whichever notion it was asked for.
"""

from dataclasses import dataclass

import numpy as np

from fl_fair.analysis.auditing.breakdown import FEW_ROWS
from fl_fair.analysis.auditing.labels import event
from fl_fair.analysis.noise.contrasts import contrast
from fl_fair.analysis.rates import LEVEL, rate_bracket, rates_of
from fl_fair.core.arrays import Floats, Table, plain_values
from fl_fair.core.budget import LARGE_GAP
from fl_fair.core.names import Name
from fl_fair.counts.cells import Cells
from fl_fair.counts.table import Counts


@dataclass(frozen=True)
class Rate:
    """A share of `rows`, with its 95% interval. Bare weights have no interval."""

    rows: int | None
    rate: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True)
class ErrorRates:
    """One group over all clients. "Positive" is the favourable class, against all the others.

    Attributes:
        base_rate: The share of rows whose true label is positive.
        false_positive_rate: Of the rows that are truly negative, those predicted positive.
        false_negative_rate: Of the rows that are truly positive, those predicted negative.
        precision: Of the rows that are predicted positive, those that truly are.
        negative_predictive_value: Of the rows that are predicted negative, those that truly are.
    """

    group: Name
    base_rate: Rate
    false_positive_rate: Rate
    false_negative_rate: Rate
    precision: Rate
    negative_predictive_value: Rate


def find_error_rates(counts: Counts) -> tuple[ErrorRates, ...]:
    """The rates of each group, from counts that have labels."""
    rates = as_rates(*_fractions(counts.totals, counts.positive))
    size = len(counts.groups)
    return tuple(ErrorRates(name, *rates[z::size]) for z, name in enumerate(counts.groups))


def as_rates(successes: Cells, trials: Cells) -> list[Rate]:
    """The rates of all these cells, in one flat list."""
    columns = (trials.shown_rows, *rate_bracket(successes, trials))
    return list(map(Rate, *(plain_values(column.ravel()) for column in columns)))


def closer_by_prediction(counts: Counts, one: Name, other: Name) -> tuple[Floats, Floats] | None:
    """The precisions and base rates of two groups whose errors differ far more than those.

    That takes error rates and true outcomes that differ beyond noise, and a gap in precision of
    under 10 points and under half that in the error rates.
    """
    if len(counts.classes) > 2:
        return None
    counted = event(counts)
    pair = counts.totals[[counts.groups.index(one), counts.groups.index(other)]]
    successes, trials = _fractions(pair, counts.classes.index(counted))
    successes, trials = successes.swapaxes(0, 1), trials.swapaxes(0, 1)
    if (trials.shown_rows < FEW_ROWS).any():
        return None
    gaps = contrast(successes, trials, (1, -1), LEVEL / 2)
    real, sizes = (gaps.low > 0) | (gaps.high < 0), np.abs(gaps.value)
    if real[0] and sizes[3] < LARGE_GAP and (real[1:3] & (sizes[3] < sizes[1:3] / 2)).any():
        bases, _, _, precisions, _ = rates_of(successes, trials).T
        return precisions, bases
    return None


def _fractions(cells: Cells, positive: int) -> tuple[Cells, Cells]:
    """The numerators and denominators of the rates of `ErrorRates`, by `[rate, group]`."""
    favourable = np.arange(cells.shape[3]) == positive
    sides = np.array([~favourable, favourable])

    def in_two_classes(table: Table) -> Table:
        return np.einsum("ay,bp,zyp->abz", sides, sides, table)

    confusion = cells.sum(1).map(in_two_classes)
    tn, fp, fn, tp = confusion[0, 0], confusion[0, 1], confusion[1, 0], confusion[1, 1]
    return (
        Cells.stack([tp + fn, fp, fn, tp, tn]),
        Cells.stack([tp + fn + fp + tn, fp + tn, fn + tp, tp + fp, tn + fn]),
    )
