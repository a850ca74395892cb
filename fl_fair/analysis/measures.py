"""The figures that every round records: functions of the table alone, which need no seed."""

from dataclasses import asdict, dataclass
from itertools import compress
from typing import Any

import numpy as np

from fl_fair.analysis.contingency import sides_of
from fl_fair.analysis.decomposition import Decomposition, net_decomposition
from fl_fair.analysis.rates import rates_of
from fl_fair.core.arrays import Floats, defined, ratio
from fl_fair.core.names import Name
from fl_fair.core.notions import DEFAULT_NOTION, NotionName
from fl_fair.counts.cells import Cells
from fl_fair.counts.table import Counts

_STANDARD_ERRORS = 4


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
    prediction_client_information: float | None
    interaction_information: float
    balanced_accuracy: float | None = None
    global_ratio: float | None = None
    worst_client_ratio: float | None = None

    def to_dict(self) -> dict[str, Any]:
        return {"rows": self.rows, "accuracy": self.accuracy} | asdict(self)


def measure(counts: Counts, *, notion: NotionName = DEFAULT_NOTION) -> Measures:
    """Measure a table. All information terms are taken within the notion's slices."""
    parts = net_decomposition(counts, notion)
    pooled, local = sides = sides_of(counts, notion)
    return Measures(
        **parts.to_dict(),
        rows=counts.rows,
        accuracy=counts.accuracy,
        balanced_accuracy=balanced_accuracy(counts),
        global_gap=defined(pooled.gaps[0]),
        worst_client_gap=defined(np.fmax.reduce(local.gaps)),
        global_ratio=defined(pooled.ratios(counts.positive)[0]),
        worst_client_ratio=defined(np.fmin.reduce(local.ratios(counts.positive))),
        global_gap_bound=defined(pooled.gap_bounds[0]),
        selection_rate_ratio=selection_ratio(counts),
        group_client_information=float(sides.against_clients(summed=-1).information[0]),
        prediction_client_information=float(sides.against_clients(summed=-2).information[0]),
        interaction_information=parts.global_disparity - parts.local_disparity,
    )


def selection_ratio(counts: Counts) -> float | None:
    """The lowest group's rate of favourable predictions over the highest's, on all rows."""
    rates = sides_of(counts, DEFAULT_NOTION).pooled.adjusted.rates[0, 0, :, counts.positive]
    rates = rates[~np.isnan(rates)]
    return float(rates.min() / rates.max()) if len(rates) > 1 and rates.any() else None


def balanced_accuracy(counts: Counts) -> float | None:
    """A label that no row has is left out. Without labels, it is `None`."""
    if not counts.has_labels:
        return None
    confusion = counts.totals.einsum("zsyp->yp")
    rows = confusion.sum(1)
    rates = rates_of(confusion.map(np.diag), rows)[rows.has_rows]
    return float(rates.mean()) if len(rates) else None


def backwards_clients(counts: Counts) -> tuple[Name, ...]:
    """The clients whose scores, or predictions of two classes, clearly go against the labels.

    If all clients together show that, and none the opposite, it is all of them.
    """
    if len(counts.classes) > 2 or counts.noise is not None:
        return ()
    # Cochran and Armitage's test for trend, summed over a client's groups.
    known = counts.with_unit_weights().known
    cells = known.array
    rows, positives = cells.sum(axis=2), cells[:, :, counts.positive if counts.ordered else 1]
    shares = ratio(rows, rows.sum(axis=-1, keepdims=True), undefined=0.0)
    centred = np.arange(counts.signals) - (shares @ np.arange(counts.signals))[..., None]
    rate = ratio(positives.sum(axis=-1), rows.sum(axis=-1), undefined=0.0)[..., None]
    trends = (positives * centred).sum(axis=(0, 2))
    variances = (rate * (1 - rate) * rows * centred**2).sum(axis=(0, 2))
    variances *= np.fmax(known.totals.einsum("zsyp->s").design_effect, 1)

    def falls(trend: Any, variance: Any) -> Any:
        return trend < -_STANDARD_ERRORS * np.sqrt(variance) - 1e-6

    if falls(trends.sum(), variances.sum()) and not falls(-trends, variances).any():
        return counts.clients
    return tuple(compress(counts.clients, falls(trends, variances)))


def selection_rates(tables: Cells, positive: int) -> Floats:
    """The share of favourable predictions in each `[label, prediction]` table."""
    predictions = tables.sum(-2)
    return rates_of(predictions[..., positive], predictions.sum(-1))
