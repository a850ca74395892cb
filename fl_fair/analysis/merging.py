"""Tables of counts merged by name."""

from collections.abc import Sequence

import numpy as np

from fl_fair.analysis.counts import Counts
from fl_fair.errors import InputError
from fl_fair.settings.names import Name
from fl_fair.settings.size_limits import check_size


def merge_counts(tables: Sequence[Counts]) -> Counts:
    """The counts of the pooled rows. Names keep the order in which they first appear."""
    if not tables:
        raise InputError("There are no counts to merge.")
    first = tables[0]
    for table in tables:
        for differ, cause in (
            (table.has_labels != first.has_labels, "only some have labels"),
            (table.weighted != first.weighted, "only some are weighted"),
            (table.pos_label != first.pos_label, "they differ in pos_label"),
        ):
            if differ:
                raise InputError(f"The counts cannot be merged: {cause}. Count all in one way.")
    groups, clients, classes = (
        _places([getattr(table, axis) for table in tables])
        for axis in ("groups", "clients", "classes")
    )
    check_size(groups=len(groups), clients=len(clients), classes=len(classes))
    array = np.zeros(
        (len(groups), len(clients), len(classes) if first.has_labels else 1, len(classes))
    )
    rows = np.zeros_like(array) if all(t.row_counts is not None for t in tables) else None
    for table in tables:
        predictions = [classes[name] for name in table.classes]
        cells = np.ix_(
            [groups[name] for name in table.groups],
            [clients[name] for name in table.clients],
            predictions if first.has_labels else [0],
            predictions,
        )
        array[cells] += table.array
        if rows is not None and table.row_counts is not None:
            rows[cells] += table.row_counts
    return Counts(
        array,
        groups=groups,
        clients=clients,
        classes=classes,
        pos_label=first.pos_label,
        row_counts=rows,
    )


def _places(lists: Sequence[Sequence[Name]]) -> dict[Name, int]:
    names = dict.fromkeys(name for names in lists for name in names)
    return {name: place for place, name in enumerate(names)}
