"""The figures that every round records: functions of the table alone, which need no seed."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from fl_fair.analysis.cells import cells_of, has_rows, rates_of
from fl_fair.analysis.decomposition import Decomposition, net_decomposition
from fl_fair.analysis.inflation import noisy_slices
from fl_fair.analysis.information import (
    client_gaps,
    client_ratios,
    conditional_information,
    global_gap,
    global_ratio,
    information_mass,
    slices,
)
from fl_fair.core.arrays import Floats, Table, defined, ratio, total
from fl_fair.core.notions import DEFAULT_NOTION, NotionName
from fl_fair.counts.table import Counts


@dataclass(frozen=True, kw_only=True)
class Measures(Decomposition):
    """The decomposition, with the other figures that need no random draws.

    `Audit` describes each field. A figure with no rows behind it is `None`.
    """

    rows: int | None
    accuracy: float | None
    global_gap: float | None
    worst_client_gap: float | None
    global_gap_bound: float | None
    selection_rate_ratio: float | None
    group_client_information: float
    prediction_client_information: float
    interaction_information: float
    balanced_accuracy: float | None = None
    global_ratio: float | None = None
    worst_client_ratio: float | None = None

    def to_dict(self) -> dict[str, Any]:
        return {"rows": self.rows, "accuracy": self.accuracy} | asdict(self)


def measure(counts: Counts, *, notion: NotionName = DEFAULT_NOTION) -> Measures:
    """Measure a table. All information terms are taken within the notion's slices."""
    parts = net_decomposition(counts, notion)
    arguments = (cells_of(counts), notion, counts.positive)
    tables = slices(*arguments)
    return Measures(
        **parts.to_dict(),
        rows=counts.rows,
        accuracy=counts.accuracy,
        balanced_accuracy=balanced_accuracy(counts),
        global_gap=defined(global_gap(*arguments)),
        worst_client_gap=defined(np.fmax.reduce(client_gaps(*arguments))),
        global_ratio=defined(global_ratio(*arguments)),
        worst_client_ratio=defined(np.fmin.reduce(client_ratios(*arguments))),
        global_gap_bound=None if counts.noise else defined(gap_bounds(total(tables, 2))),
        selection_rate_ratio=selection_ratio(counts),
        group_client_information=_client_information(counts, notion, summed=-1),
        prediction_client_information=_client_information(counts, notion, summed=-2),
        interaction_information=parts.global_disparity - parts.local_disparity,
    )


def selection_ratio(counts: Counts) -> float | None:
    """The lowest group's rate of favourable predictions over the highest's, on all rows."""
    rates = selection_rates(total(cells_of(counts), 1), counts.positive)
    rates = rates[~np.isnan(rates)]
    return float(rates.min() / rates.max()) if len(rates) > 1 and rates.any() else None


def _client_information(counts: Counts, notion: NotionName, *, summed: int) -> float:
    """What the client tells of the group or the prediction, once the other's axis is summed."""
    if noisy := noisy_slices(counts, notion):
        return float(noisy.against_clients(summed=summed).information[0])
    tables = slices(counts.array, notion, counts.positive)
    return conditional_information(total(tables, 3 if summed == -1 else 1))


def balanced_accuracy(counts: Counts) -> float | None:
    """A label that no row has is left out. Without labels, it is `None`."""
    if not counts.has_labels:
        return None
    confusion = np.einsum("zsyp->yp", cells_of(counts))
    rows = confusion.sum(axis=1)
    rates = rates_of(np.diag(confusion), rows)[has_rows(rows)]
    return float(rates.mean()) if len(rates) else None


def selection_rates(tables: Table, positive: int) -> Floats:
    """The share of favourable predictions in each `[label, prediction]` table."""
    predictions = total(tables, -2)
    return rates_of(predictions[..., positive], total(predictions, -1))


def gap_bounds(tables: Table) -> Floats:
    """√(I/2) / (2α(1−α)) for each `[slice, group, prediction]` table, at its worst slice.

    This is Lemma 1 for the pooled table and Corollary 1 for a client's, with I in nats and α one
    group's share. It is NaN unless the slices that compare groups hold exactly two.
    """
    sizes = total(tables, -1)
    masses = total(sizes, -1)
    present = np.count_nonzero(sizes, axis=-1)
    shares = ratio(sizes, masses[..., None])
    nats = ratio(information_mass(tables), masses) * math.log(2)
    balance = np.where(present == 2, 2 * np.prod(shares, axis=-1, where=sizes > 0), 0)
    bounds = np.fmax.reduce(ratio(np.sqrt(nats / 2), balance), axis=-1)
    return np.where((present > 2).any(axis=-1), np.nan, np.minimum(bounds, 1))
