"""Counts as a list of named cells.

A site may have seen one group or one class, which no `Counts` can hold. So sites' counts are kept
as *cells* until all are in: a data frame with a row for each combination of names that occurs.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fl_fair.core.arrays import Table
from fl_fair.core.limits import check_size
from fl_fair.core.names import Name
from fl_fair.counts.bins import Bins
from fl_fair.counts.laplace import laplace_variance
from fl_fair.counts.noise import CellNoise
from fl_fair.counts.table import Counts

# Stand in for predictions made from scores: a site may not have seen both classes' names.
HIGH, LOW = "high score", "low score"
# Stands in for a name that a row lacks.
UNKNOWN = ""
MAX_ROWS = 10**12
# Every other column holds names: client, group_0, group_1, ..., period, label, prediction, bin.
AMOUNTS = ("rows", "weight")
# A private site's cells have one more amount, named with its epsilon: their draws of noise. So the
# noise adds up wherever the cells do.
_DRAWS = "draws at "
_LEAST_SIGNAL = 5  # standard deviations of the noise


@dataclass(frozen=True, kw_only=True, eq=False)
class Tally:
    """The counts of one file.

    Attributes:
        cells: A row for each combination of names that occurs, with the amounts counted in it.
            Only the label and the period can be `UNKNOWN`.
        sensitive: The names of the sensitive columns.
        threshold: If set, each prediction is `HIGH` (a score at least this) or `LOW`.
        score_for: The class that a high score predicts, if the site named it.
        positive: The favourable class, if the site named it.
        unfavourable: If the site named no favourable class, any column whose name suggests that it
            is not the class 1.
        bins: If set, each cell has the place of its score among these bins.
        unknown: Cells of the dropped rows, with `UNKNOWN` for each name that they lack, and 0 for
            a weight. A counts file may hold only some of them, and it is `None` if it holds none.
        squared_weights: The sum of each row's weight squared, if that is known.
        epsilon: If set, the cells hold privacy noise, and the dropped rows are not known.
    """

    cells: pd.DataFrame
    sensitive: tuple[str, ...]
    threshold: float | None = None
    score_for: str | None = None
    positive: str | None = None
    unfavourable: str | None = None
    dropped_rows: int = 0
    bins: Bins | None = None
    unknown: pd.DataFrame | None = None
    squared_weights: float | None = None
    epsilon: float | None = None

    def changed(self, change: Callable[[pd.DataFrame], pd.DataFrame]) -> "Tally":
        """The tally after a change to the names of all its cells, which may merge some."""
        unknown = None if self.unknown is None else merge_cells([change(self.unknown)])
        return replace(self, cells=merge_cells([change(self.cells)]), unknown=unknown)

    def renamed(self, role: str, names: Mapping[Any, str]) -> "Tally":
        """The tally with new names in one column. Those that are not listed stay."""
        return self.changed(
            lambda cells: cells.assign(**{role: [names.get(name, name) for name in cells[role]]})
        )

    def alone(self, column: str) -> "Tally":
        """The rows by one sensitive column, with those that lack only another column's value."""
        roles = group_columns(len(self.sensitive))
        own = roles.pop(self.sensitive.index(column))

        def narrowed(cells: pd.DataFrame) -> pd.DataFrame:
            return cells.drop(columns=roles).rename(columns={own: "group_0"})

        tally = replace(self.changed(narrowed), sensitive=(column,))
        if self.unknown is None:
            return tally
        dropped = narrowed(self.unknown)
        needed = ["client", "group_0", "prediction"]
        regained = (dropped[needed] != UNKNOWN).all(axis="columns")
        if "weight" in dropped:
            regained &= dropped["weight"] > 0
        return replace(
            tally,
            cells=merge_cells([tally.cells, dropped[regained]]),
            dropped_rows=self.dropped_rows - int(dropped["rows"][regained].sum()),
            unknown=merge_cells([dropped[~regained]]),
        )


def group_columns(number: int) -> list[str]:
    """The columns of the cells that stand for so many sensitive columns."""
    return [f"group_{place}" for place in range(number)]


def draws_column(epsilon: float) -> str:
    return f"{_DRAWS}{epsilon!r}"


def merge_cells(parts: Sequence[pd.DataFrame], *, without: Iterable[str] = ()) -> pd.DataFrame:
    """Add up the cells that have the same names, apart from those in the columns `without`."""
    cells = pd.concat(parts, ignore_index=True).drop(columns=list(without), errors="ignore")
    names = [column for column in cells.columns if not column.startswith((*AMOUNTS, _DRAWS))]
    merged = cells.groupby(names, observed=True, sort=False, as_index=False).sum()
    return merged.astype(dict.fromkeys(names, object))


def names_in(cells: pd.DataFrame, role: str) -> set[str]:
    """The names that occur in one column of the cells."""
    return set(cells[role].unique()) - {UNKNOWN} if role in cells else set()


def shows_through_noise(cells: pd.DataFrame) -> bool:
    """Whether the cells hold any rows, beyond what their privacy noise could make up."""
    variance = sum(
        cells[column].sum() * laplace_variance(float(column.removeprefix(_DRAWS)))
        for column in cells.columns
        if column.startswith(_DRAWS)
    )
    return bool(cells["rows"].sum() > _LEAST_SIGNAL * variance**0.5)


def groups_of(cells: pd.DataFrame, sensitive: Sequence[Sequence[str]]) -> list[Name]:
    """The groups that occur, in the order of each sensitive column's names."""
    columns = zip(group_columns(len(sensitive)), sensitive, strict=True)
    seen = np.unique(np.column_stack([_places(names, cells[c]) for c, names in columns]), axis=0)
    groups = [tuple(names[at] for names, at in zip(sensitive, row, strict=True)) for row in seen]
    return [group if len(group) > 1 else group[0] for group in groups]


def places_of(cells: pd.DataFrame, counts: Counts) -> tuple[np.ndarray, ...]:
    """Each cell's group, client and label, as places along the axes of a table that has them.

    A cell without a label has the place after the last class.
    """
    labels = cells["label"] if "label" in cells else pd.Series(UNKNOWN, cells.index)
    return (
        _group_places(counts.groups, cells),
        _places(counts.clients, cells["client"]),
        _places([*counts.classes, UNKNOWN], labels),
    )


def counts_of(
    cells: pd.DataFrame,
    *,
    groups: Sequence[Name],
    clients: Sequence[Name],
    classes: Sequence[Name],
    pos_label: Name,
) -> Counts:
    """Merged cells as a table, in the order of the given names."""
    check_size(groups=len(groups), clients=len(clients), classes=len(classes))
    labelled = None
    if "label" in cells and not (known := cells["label"] != UNKNOWN).all():
        if cells["weight" if "weight" in cells else "rows"][known].sum() > 0:
            labelled = counts_of(
                cells[known], groups=groups, clients=clients, classes=classes, pos_label=pos_label
            )
        cells = merge_cells([cells], without=["label"])
    places = (
        _group_places(groups, cells),
        _places(clients, cells["client"]),
        _places(classes, cells["label"]) if "label" in cells else 0,
        _places(classes, cells["prediction"]),
    )
    shape = len(groups), len(clients), len(classes) if "label" in cells else 1, len(classes)
    rows, weights, noise = tables_of(cells, places, shape)
    return Counts(
        rows if weights is None else weights,
        groups=groups,
        clients=clients,
        classes=classes,
        pos_label=pos_label,
        row_counts=None if weights is None else rows,
        noise=noise,
        labelled=labelled,
    )


def tables_of(
    cells: pd.DataFrame, places: tuple[Any, ...], shape: tuple[int, ...]
) -> tuple[Table, Table | None, CellNoise | None]:
    """The rows of merged cells at their `places` in a table, and any weights and noise."""

    def table(amount: str) -> Table:
        array = np.zeros(shape, dtype=np.float64 if amount == "weight" else np.int64)
        array[places] = cells[amount].to_numpy()
        return array

    draws = {float(c.removeprefix(_DRAWS)): table(c) for c in cells.columns if c.startswith(_DRAWS)}
    noise = {epsilon: array for epsilon, array in draws.items() if array.any()}
    weights = table("weight") if "weight" in cells else None
    return table("rows"), weights, CellNoise(noise) if noise else None


def _places(axis: Sequence[Name], names: pd.Series) -> np.ndarray:
    return pd.Index(list(axis), dtype=object).get_indexer(pd.Index(names))


def _group_places(groups: Sequence[Name], cells: pd.DataFrame) -> np.ndarray:
    axis = [group if isinstance(group, tuple) else (group,) for group in groups]
    named = pd.MultiIndex.from_frame(cells[group_columns(len(axis[0]))])
    return pd.MultiIndex.from_tuples(axis).get_indexer(named)
