"""Bins for a score that `Histograms` cannot keep, chosen in a first reading of its column."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fl_fair.core.arrays import Floats
from fl_fair.core.errors import FlFairWarning
from fl_fair.counts.bins import MAX_BINS, Bins
from fl_fair.counts.files.classes import class_key
from fl_fair.counts.files.histograms import FEWEST_BINS, MAX_SCORE_CELLS, MOST_BINS
from fl_fair.counts.files.meanings import Meanings
from fl_fair.counts.scores import edges_for
from fl_fair.tables.reader import read_chunks
from fl_fair.tables.source import ReadOptions
from fl_fair.tables.spelling import is_missing

_MOST_VALUES = 100_000


def with_chosen_bins(paths: Sequence[Path], columns: Meanings, options: ReadOptions) -> Meanings:
    """The `columns` with bins, unless they declare some.

    They are for a second model's score, or for a score without a threshold or without plain rows.
    """
    column = columns.against
    if column is None and (columns.lacks_threshold or not columns.is_plain):
        column = columns.score
    if column is None or columns.bins is not None:
        return columns
    # The second reading gives the same warnings.
    with warnings.catch_warnings(action="ignore", category=FlFairWarning):
        if columns.against is not None and _holds_classes(paths, column, options):
            return columns
        values: Floats = np.empty(0)
        rows: Floats = np.empty(0)
        clients = set(map(str, paths))
        for path in paths:
            needed = [column, *filter(None, [columns.client])]
            for table in read_chunks(path, required=needed, columns=(), options=options):
                if columns.client is not None:
                    clients.update(table.cells(columns.client)[1])
                scores = table.numbers(column)
                scores = scores[~np.isnan(scores)]
                values, at = np.unique(np.r_[values, scores], return_inverse=True)
                rows = np.bincount(at, np.r_[rows, np.ones(len(scores))]).astype(float)
                while len(values) > _MOST_VALUES:  # Neighbours merge, which moves no quantile far.
                    starts = np.arange(0, len(values), 2)
                    values, rows = values[starts], np.add.reduceat(rows, starts)
    most = min(max(MAX_SCORE_CELLS // len(clients), FEWEST_BINS), MAX_BINS)
    if columns.control:  # Each stratum takes as much room as a client.
        most = min(most, 2 * MOST_BINS)
    volume = None
    if columns.against is None and columns.threshold is not None and len(values):
        # These are for a rule, whose thresholds will lie near today's.
        most = min(most // 2, MOST_BINS) - 1
        volume = rows[values >= columns.threshold].sum() / rows.sum()
    edges = edges_for(values, bins=most, weights=rows, volume=volume) if len(values) > 1 else ()
    return replace(columns, chosen_bins=Bins(edges))


def _holds_classes(paths: Sequence[Path], column: str, options: ReadOptions) -> bool:
    """Whether the column has at most two values, or is of words."""
    seen: set[str] = set()
    for path in paths:
        for table in read_chunks(path, required=[column], columns=(), options=options):
            for text in table.cells(column)[1]:
                if not is_missing(text, options.missing, label=True):
                    seen.add(class_key(text))
                if len(seen) > 2:
                    return not any(map(str.isdigit, "".join(seen)))
    return True
