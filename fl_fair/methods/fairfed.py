"""FairFed (Ezzeldin et al. 2023): a client whose gap is far from the global one counts for less.

Δ_k is the distance between client k's signed gap and the global one. Where the client has no gap,
it is the distance between the accuracies. From w_k = n_k / n, each round sets

    w_k ← max(0, w_k − β·(Δ_k − mean Δ))

and averages with the normalised w. With several gaps (more groups, classes or slices), Δ_k is the
largest of their distances.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fl_fair.analysis.information import slices
from fl_fair.core.arrays import ratio
from fl_fair.core.names import Name
from fl_fair.core.notions import NotionName
from fl_fair.core.validation import NonNegative, checked
from fl_fair.counts.table import Counts
from fl_fair.training.method import Method


class FairFed(Method):
    @checked("strategy")
    def __init__(self, *, beta: NonNegative, notion: NotionName) -> None:
        self.beta, self.notion = beta, notion
        self.weights: dict[Name, float] = {}
        self.first_rows = 0  # n, which a client that is first heard later is measured against

    def observe(self, counts: Counts, reports: Mapping[Name, Any]) -> None:
        counts = Counts(counts.totals.floored, clients=counts.clients, pos_label=counts.positive)
        rows = counts.array.sum(axis=(0, 2, 3))
        self.first_rows = self.first_rows or int(rows.sum())
        distances = gap_distances(counts, self.notion)
        steps = self.beta * (distances - np.nanmean(distances))
        for client, size, step in zip(counts.clients, rows, steps, strict=True):
            if size:
                before = self.weights.get(client, size / self.first_rows)
                self.weights[client] = max(0.0, float(before - step))

    def weigh(
        self, rows: Mapping[Name, float], reports: Mapping[Name, Any]
    ) -> Mapping[Name, float]:
        if not self.weights:
            return rows
        weights = {name: self.weights.get(name, rows[name] / self.first_rows) for name in rows}
        # A sample may hold only clients of weight 0. Their rows then decide, as in FedAvg.
        return weights if any(weights.values()) else rows


def gap_distances(counts: Counts, notion: NotionName) -> NDArray[np.float64]:
    """Δ_k for each client, or NaN if none of its rows has a group."""
    tables = slices(counts.array, notion, counts.positive)  # [slice, group, client, prediction]
    pooled = tables.sum(axis=2, keepdims=True)
    shifts = ratio(tables, tables.sum(-1, keepdims=True)) - ratio(
        pooled, pooled.sum(-1, keepdims=True)
    )
    # For two groups, the difference of their shifts is the difference of the two signed gaps.
    spreads = np.fmax.reduce(shifts, axis=1) - np.fmin.reduce(shifts, axis=1)
    comparable = np.count_nonzero(tables.sum(-1), axis=1) > 1
    distances = np.fmax.reduce(np.where(comparable[..., None], spreads, np.nan), axis=(0, 2))
    right, rows = np.einsum("zsyy->s", counts.array), counts.array.sum(axis=(0, 2, 3))
    accuracy_distances = np.abs(ratio(right, rows) - right.sum() / rows.sum())
    return np.where(np.isnan(distances), accuracy_distances, distances)


build = FairFed
