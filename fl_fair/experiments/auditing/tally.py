"""Counts one file of predictions, a chunk at a time."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fl_fair.analysis.cells import group_columns, merge_cells
from fl_fair.data.reading import ReadOptions, is_missing, merge_key, name_rows
from fl_fair.data.reading.files import read_chunks
from fl_fair.data.reading.table import Table
from fl_fair.errors import InputError
from fl_fair.experiments.auditing.classes import refuse_scores
from fl_fair.runs.counts_file import HIGH, LOW, Tally
from fl_fair.settings.size_limits import check_size

_CELLS_BEFORE_MERGING = 200_000


@dataclass(frozen=True, kw_only=True)
class Columns:
    """What the columns of a file of predictions mean. The fields are the command line's options."""

    sensitive: tuple[str, ...]
    label: str | None = None
    prediction: str | None = None
    score: str | None = None
    threshold: float | None = None
    score_for: str | None = None
    positive: str | None = None
    client: str | None = None
    weight: str | None = None
    drop_missing: bool = False

    def __post_init__(self) -> None:
        if not self.sensitive:
            raise InputError("Name the column that holds the groups with --sensitive.")
        if (self.prediction is None) == (self.score is None):
            raise InputError("Give either --prediction, or --score with --threshold.")
        if any(name is not None and not name.strip() for name in (self.positive, self.score_for)):
            raise InputError("--positive and --score-for must name a class, and not be empty.")
        if self.score is None and (self.threshold, self.score_for) != (None, None):
            raise InputError("--threshold and --score-for go with --score, not with --prediction.")
        if self.score is not None and (self.threshold is None or not math.isfinite(self.threshold)):
            raise InputError("--score needs --threshold, a finite number such as 0.5.")

    def of_names(self) -> dict[str, str]:
        """The file's column for each column of the cells that is read as names."""
        groups = dict(zip(group_columns(len(self.sensitive)), self.sensitive, strict=True))
        roles = {"client": self.client, **groups, "label": self.label}
        roles["prediction"] = self.prediction
        return {role: column for role, column in roles.items() if column is not None}


def tally_file(
    path: Path, columns: Columns, options: ReadOptions, *, name: str
) -> tuple[Tally, list[str]]:
    """The file's cells, spelled as in the file, and the reader's notes.

    Args:
        name: The client's name, if no column gives it.
    """
    readers = {role: _Names(role, column, options) for role, column in columns.of_names().items()}
    numeric = [column for column in (columns.score, columns.weight) if column is not None]
    required = [*columns.of_names().values(), *numeric]
    parts: list[pd.DataFrame] = []
    gaps = _Gaps()
    for table in read_chunks(path, required=required, columns=(), options=options):
        sensitive = tuple(map(table.find, columns.sensitive))
        if len(set(sensitive)) < len(sensitive):
            raise InputError(f"--sensitive names a column twice: {', '.join(columns.sensitive)}.")
        decision = columns.prediction or columns.score
        if columns.label and decision and table.find(columns.label) == table.find(decision):
            raise InputError(
                f"{columns.label!r} cannot be both the label and what the model gave. To audit "
                "the outcomes themselves, give it as --prediction and leave out --label."
            )
        parts.append(merge_cells([_complete_rows(table, columns, readers, gaps)]))
        if sum(map(len, parts[1:])) > max(len(parts[0]), _CELLS_BEFORE_MERGING):
            parts = [merge_cells(parts)]
            groups = parts[0][group_columns(len(sensitive))].drop_duplicates()
            check_size(groups=len(groups.map(merge_key).drop_duplicates()))
    cells = merge_cells(parts) if len(parts) > 1 else parts[0]
    if gaps.rows and (not columns.drop_missing or cells.empty):
        way_out = "Fill them in, or give --drop-missing." if len(cells) else "No row is complete."
        raise InputError(f"{path}: values are missing in {gaps}. {way_out}")
    if gaps.rows:
        table.source.note(f"dropped {gaps.rows:,} of its rows, for values missing in {gaps}.")
    if columns.score is not None and cells["prediction"].nunique() == 1:
        side = "at least" if cells["prediction"][0] == HIGH else "below"
        table.source.note(f"every score is {side} {columns.threshold:g}. Is that the right scale?")
    tally = Tally(
        cells=cells if columns.client is not None else cells.assign(client=name),
        sensitive=sensitive,
        threshold=columns.threshold,
        score_for=columns.score_for,
        positive=columns.positive,
        dropped_rows=gaps.rows,
    )
    return tally, table.source.notes


class _Names:
    """Reads one column of names, and remembers what it has seen in earlier chunks."""

    def __init__(self, role: str, column: str, options: ReadOptions) -> None:
        self.column, self._role, self._options = column, role, options
        self._missing: dict[str, bool] = {}
        self.values: set[str] = set()

    def read(self, table: Table, labels: Iterable[str]) -> pd.Categorical:
        codes, texts = table.cells(self.column)
        label = self._role in ("label", "prediction")
        new = [text for text in texts if text not in self._missing]
        if self._role == "prediction":
            refuse_scores(new, labels, where=f"{table.source.path}, column {self.column!r}")
        for text in new:
            self._missing[text] = is_missing(text, self._options.missing, label=label)
            if not self._missing[text]:
                merge = self._options.merge_spellings
                self.values.add(merge_key(text, label=label) if merge else text)
        kind = "classes" if label else "clients" if self._role == "client" else "groups"
        try:
            check_size(**{kind: len(self.values)})
        except InputError as error:
            place = f"{table.source.path}, column {self.column!r}, to row {table.row_numbers[-1]}"
            raise InputError(f"{place}: {error}") from None
        missing = np.array([self._missing[text] for text in texts])
        categories = pd.Index(texts, dtype=object)
        return pd.Categorical.from_codes(np.where(missing[codes], -1, codes), categories)


@dataclass
class _Gaps:
    """The rows with missing values: how many, and for each column its first ones and its total."""

    rows: int = 0
    columns: dict[str, tuple[list[int], int]] = field(default_factory=dict)

    def add(self, table: Table, missing: dict[str, NDArray[np.bool_]]) -> NDArray[np.bool_]:
        for column, mask in missing.items():
            if len(numbers := table.row_numbers[mask]):
                first, total = self.columns.get(column, ([], 0))
                self.columns[column] = [*first, *numbers[:5].tolist()][:5], total + len(numbers)
        incomplete = np.logical_or.reduce(list(missing.values()))
        self.rows += int(incomplete.sum())
        return incomplete

    def __str__(self) -> str:
        return " and in ".join(
            f"the column {column!r} ({name_rows(*rows)})" for column, rows in self.columns.items()
        )


def _complete_rows(
    table: Table, columns: Columns, readers: dict[str, _Names], gaps: _Gaps
) -> pd.DataFrame:
    """The chunk's rows that lack no value, each as a cell of its own."""
    labels = readers["label"].values if "label" in readers else set()
    rows: dict[str, Any] = {role: reader.read(table, labels) for role, reader in readers.items()}
    missing = {reader.column: rows[role].isna() for role, reader in readers.items()}
    if columns.score is not None and columns.threshold is not None:
        scores = table.numbers(columns.score)
        missing[columns.score] = np.isnan(scores)
        high = (scores >= columns.threshold).astype(np.int8)
        rows["prediction"] = pd.Categorical.from_codes(high, pd.Index([LOW, HIGH]))
    rows["rows"] = 1
    if columns.weight is not None:
        rows["weight"] = weights = table.numbers(columns.weight)
        missing[columns.weight] = np.isnan(weights)
        if len(negative := table.row_numbers[weights < 0]):
            raise InputError(
                f"{table.source.path}: the weight {columns.weight!r} is negative in "
                f"{name_rows(negative.tolist())}. Weights must be at least 0."
            )
    return pd.DataFrame(rows)[~gaps.add(table, missing)]
