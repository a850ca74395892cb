"""Reads a score's column ahead of the rest, where each row's bin must be known as it is read."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fl_fair.core.errors import without_warnings
from fl_fair.counts.bins import MAX_BINS, Bins
from fl_fair.counts.files.classes import class_key
from fl_fair.counts.files.histograms import FEWEST_BINS, MAX_SCORE_CELLS, MOST_BINS, Histograms
from fl_fair.counts.files.meanings import Meanings
from fl_fair.tables.reader import read_chunks
from fl_fair.tables.source import ReadOptions
from fl_fair.tables.spelling import is_missing

# One histogram alone has room for finer bins than one for each group and client.
_NARROW_BINS = 100_000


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
    with without_warnings():
        if columns.against is not None and _holds_classes(paths, column, options):
            return columns
        histograms, clients = Histograms(0.0, narrow_bins=_NARROW_BINS), set(map(str, paths))
        everyone = histograms.numbers([column])
        for path in paths:
            needed = [column, *filter(None, [columns.client])]
            for table in read_chunks(path, required=needed, columns=(), options=options):
                if columns.client is not None:
                    clients.update(table.cells(columns.client)[1])
                scores = table.numbers(column)
                scores = scores[~np.isnan(scores)]
                histograms.add(everyone, scores, np.ones(len(scores), dtype=np.int64))
    most = min(max(MAX_SCORE_CELLS // len(clients), FEWEST_BINS), MAX_BINS)
    if columns.control:  # Each stratum takes as much room as a client.
        most = min(most, 2 * MOST_BINS)
    near = columns.threshold if columns.against is None else None
    if near is not None:  # These are for a rule, whose thresholds will lie near today's.
        most = min(most // 2, MOST_BINS) - 1
    return replace(columns, chosen_bins=Bins(histograms.edges(most, near=near)))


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
