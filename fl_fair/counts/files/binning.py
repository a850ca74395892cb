"""The files' rows by bins of their score: the table that a fix is priced or fitted on."""

import math

import numpy as np

from fl_fair.core.errors import InputError
from fl_fair.core.limits import check_cells
from fl_fair.core.names import listed
from fl_fair.counts.bins import Bins, Scale
from fl_fair.counts.files import site_checks
from fl_fair.counts.files.cells import merge_cells, places_of, tables_of
from fl_fair.counts.files.inputs import Inputs
from fl_fair.counts.files.pooling import turned
from fl_fair.counts.files.score_tally import MAX_SCORE_CELLS
from fl_fair.counts.scores import ScoreCounts
from fl_fair.counts.table import Counts

# In standard deviations of the noise in the total of all cells.
_LEAST_SIGNAL = 5


def score_counts(inputs: Inputs, counts: Counts) -> ScoreCounts | None:
    """The rows of the pooled `counts` by bins of their score, from which a fix can be priced.

    It is `None` without scores, with weights but no bins, and where the table would be too large.
    """
    bins = site_checks.shared_bins(inputs.tallies)
    if bins is None and inputs.by_score is None:
        return None
    if len(counts.groups) * len(counts.clients) * len(bins or ()) > MAX_SCORE_CELLS:
        return None
    if len(directions := turned(inputs, counts)) > 1:
        return None
    if inputs.by_score is not None:
        return inputs.by_score.binned(
            counts, high_is_positive=not directions.pop(), only=inputs.only
        )
    return None if bins is None else _in_bins(inputs, counts, bins, turn=directions.pop())


def fitting_counts(inputs: Inputs, counts: Counts) -> tuple[ScoreCounts | None, Scale]:
    """The table to fit a rule on, and the scale of its scores, or an error that says what lacks.

    The table is `None` if the files hold only predicted classes.
    """
    if counts.noise and (counts.rows or 0) < _LEAST_SIGNAL * math.sqrt(counts.noise.variance.sum()):
        raise InputError(
            "The privacy noise hides even the number of rows, so a rule would be fitted to noise. "
            "It takes more rows, fewer cells or a higher --epsilon."
        )
    if not (directions := turned(inputs, counts)):
        return None, Scale()
    if len(directions) > 1:
        raise InputError(
            "A high score means one class at some sites and the other elsewhere, so no rule fits "
            "all. Count every site with the same --score-for and --positive."
        )
    (turn,) = directions
    if (bins := site_checks.shared_bins(inputs.tallies)) is not None:
        return _in_bins(inputs, counts, bins, turn=turn), Scale(turn, (bins.low, bins.high))
    if (scores := score_counts(inputs, counts)) is None:
        lacking = [str(path) for path, tally in inputs.tallies.items() if tally.bins is None]
        raise InputError(
            f"A fix needs score bins, and there are none for {listed(lacking)}. Give the same "
            "--bins at every site, such as --bins 32, and also --score-range LOW HIGH unless the "
            "scores run from 0 to 1."
        )
    return scores, Scale(turn)


def _in_bins(inputs: Inputs, counts: Counts, bins: Bins, *, turn: bool) -> ScoreCounts:
    """Cells along the axes of `counts`. Weights are scaled to add up to the number of rows."""
    shape = (*counts.array.shape[:2], len(counts.classes) + (not counts.has_labels), len(bins))
    check_cells(math.prod(shape), "bins", "Give fewer --bins.")
    parts = []
    for tally in inputs.tallies.values():
        # A site's own threshold may cut one of the shared bins in two.
        shared = bins.codes(np.array((tally.bins or bins).starts))[tally.cells["bin"].to_numpy(int)]
        parts.append(tally.cells.assign(bin=len(bins) - 1 - shared if turn else shared))
    cells = merge_cells(parts, without=["period", "prediction"])
    places = *places_of(cells, counts), cells["bin"].to_numpy(int)
    rows, weights, noise = tables_of(cells, places, shape)
    threshold, *others = {tally.threshold for tally in inputs.tallies.values()}
    if threshold is not None:
        threshold = -threshold if turn else math.nextafter(threshold, -math.inf)
    return ScoreCounts(
        groups=counts.groups,
        clients=counts.clients,
        classes=counts.classes,
        pos_label=counts.pos_label,
        edges=bins.rule_edges(turned=turn),
        array=rows if weights is None else weights * ((counts.rows or 1) / weights.sum()),
        weighted=counts.weighted,
        design_effect=inputs.design_effect,
        noise=noise,
        threshold=None if others else threshold,
    )
