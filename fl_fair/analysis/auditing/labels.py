"""Which class people count, and which rows a figure may use if only some have a true label."""

import numpy as np

from fl_fair.analysis.noise.contrasts import contrast
from fl_fair.analysis.rates import LEVEL, rates_of
from fl_fair.core.errors import InputError
from fl_fair.core.names import Name
from fl_fair.core.notions import NOTIONS, NotionName
from fl_fair.counts.cells import Cells
from fl_fair.counts.table import Counts
from fl_fair.tables.spelling import evident_positive

# If one decision's rows have a label this much less often, an error rate can be off by 1.3 points.
_NEARLY_AS_OFTEN = 0.95


def with_labels(counts: Counts) -> Counts | None:
    """The rows from which accuracy and error rates can be taken, or `None` if there are none."""
    if counts.has_labels:
        return counts
    if counts.labelled is None or _missing_by_decision(counts, counts.labelled):
        return None
    return counts.labelled


def rows_for(counts: Counts, notion: NotionName) -> Counts:
    """The rows that a notion compares: all of them, unless it needs their labels."""
    if counts.labelled is None or not NOTIONS[notion].needs_labels:
        return counts
    if (labelled := with_labels(counts)) is None:
        raise InputError(
            f"{NOTIONS[notion].words.capitalize()} cannot be measured, since whether a row has a "
            "label depends on its decision, as when only the approved can repay. Use the notion "
            "statistical_parity, which needs no labels."
        )
    return labelled


def _missing_by_decision(counts: Counts, labelled: Counts) -> bool:
    """Whether one decision's rows lack a label more often than another's, in all or in a group."""

    def by_decision(table: Counts) -> Cells:
        cells = table.totals.einsum("zsyp->pz")
        return Cells.concatenate([cells.sum(1)[:, None], cells], axis=1)

    known, rows = by_decision(labelled), by_decision(counts)
    if (rows[:, 0].has_rows & ~known[:, 0].has_rows).any():
        return True
    shares, at = rates_of(known, rows), np.arange(rows.shape[1])
    pair = np.array(
        [np.nan_to_num(shares, nan=2).argmin(0), np.nan_to_num(shares, nan=-1).argmax(0)]
    )
    tail = LEVEL / (shares.size * (len(shares) - 1))
    # Bare weights have no limits, and are taken as they are.
    real = ~(contrast(known[pair, at], rows[pair, at], (1, -1), tail).high >= 0)
    least, most = shares[pair, at]
    return bool((real & (least < _NEARLY_AS_OFTEN * most)).any())


def event(counts: Counts) -> Name:
    """The class that people count: yes of yes and no, and otherwise the favourable one."""
    return evident_positive(counts.classes) or counts.pos_label
