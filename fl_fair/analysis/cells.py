"""Counts as a list of named cells.

A site may have seen one group or one class, which no `Counts` can hold. So sites' counts are kept
as *cells* until all are in: a data frame with a row for each combination of names that occurs.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from fl_fair.analysis.counts import Counts
from fl_fair.settings.size_limits import check_size

# Every other column of the cells holds names: client, group_0, group_1, ..., label, prediction.
AMOUNTS = ("rows", "weight")


def group_columns(number: int) -> list[str]:
    """The columns of the cells that stand for so many sensitive columns."""
    return [f"group_{place}" for place in range(number)]


def merge_cells(parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Add up the cells that have the same names."""
    cells = pd.concat(parts, ignore_index=True)
    names = [column for column in cells.columns if column not in AMOUNTS]
    merged = cells.groupby(names, observed=True, sort=False, as_index=False).sum()
    return merged.astype(dict.fromkeys(names, object))


def places_of(cells: pd.DataFrame, counts: Counts) -> tuple[np.ndarray, ...]:
    """Each cell's group, client and label, as places along the axes of a table that has them."""
    groups = [group if isinstance(group, tuple) else (group,) for group in counts.groups]
    named = cells[group_columns(len(groups[0]))].itertuples(index=False, name=None)
    axes = (groups, named), (counts.clients, cells["client"]), (counts.classes, cells["label"])
    return tuple(_places(axis, names) for axis, names in axes)


def _places(axis: Iterable[object], names: Iterable[object]) -> np.ndarray:
    places = {name: place for place, name in enumerate(axis)}
    return np.array([places[name] for name in names])


def counts_of(
    cells: pd.DataFrame,
    *,
    sensitive: Sequence[Sequence[str]],
    clients: Sequence[str],
    classes: Sequence[str],
    pos_label: str,
) -> Counts:
    """Merged cells as a table, in the order of the given names. `sensitive` has each column's."""

    def codes(column: str, names: Sequence[str]) -> np.ndarray:
        return pd.Index(list(names), dtype=object).get_indexer(pd.Index(cells[column]))

    columns = zip(group_columns(len(sensitive)), sensitive, strict=True)
    combinations = np.column_stack([codes(column, names) for column, names in columns])
    seen, group = np.unique(combinations, axis=0, return_inverse=True)
    groups = [
        tuple(names[code] for names, code in zip(sensitive, row, strict=True)) for row in seen
    ]
    check_size(groups=len(groups), clients=len(clients), classes=len(classes))

    labelled = "label" in cells
    label = codes("label", classes) if labelled else 0
    places = group.ravel(), codes("client", clients), label, codes("prediction", classes)

    def table(amount: str) -> np.ndarray:
        array = np.zeros((len(groups), len(clients), len(classes) if labelled else 1, len(classes)))
        array[places] = cells[amount].to_numpy()
        return array

    weighted = "weight" in cells
    return Counts(
        table("weight" if weighted else "rows"),
        groups=groups if len(sensitive) > 1 else [name for (name,) in groups],
        clients=clients,
        classes=classes,
        pos_label=pos_label,
        row_counts=table("rows") if weighted else None,
    )
