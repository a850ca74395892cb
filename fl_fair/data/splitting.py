"""A client's own division into training, validation and test rows."""

import numpy as np

from fl_fair.data.rows import ClientRows, Rows
from fl_fair.settings.seeds import generator
from fl_fair.settings.split import Split


def split_rows(
    name: str, rows: Rows, split: Split, *, seed: int, evaluate_on: str, dropped_rows: int
) -> ClientRows:
    """Shares are rounded, but one row is always kept to train on, and the next to test on."""
    if evaluate_on == "all":
        return ClientRows(name, rows, rows, rows, dropped_rows)
    size = len(rows)
    test = min(max(round(size * split.test), 1), size - 1)
    held_out = min(test + round(size * split.validation), size - 1)
    order = generator(seed, "split", name).permutation(rows.index)
    parts = order[held_out:], order[test:held_out], order[:test]
    train, validation, testing = (Rows(rows.dataset, np.sort(part)) for part in parts)
    if evaluate_on == "validation":
        # The test rows are left out altogether, and nothing is fitted on the rows that judge it.
        validation, testing = Rows(rows.dataset, order[:0]), validation
    return ClientRows(name, train, validation, testing, dropped_rows)
