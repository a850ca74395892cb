"""Counts one file of predictions, a chunk at a time."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fl_fair.core.bands import band_codes, band_names, suggest_bands
from fl_fair.core.bins import Bins
from fl_fair.core.errors import InputError
from fl_fair.core.limits import check_size
from fl_fair.core.names import listed
from fl_fair.files.cells import HIGH, LOW, UNKNOWN, Tally, group_columns, merge_cells
from fl_fair.files.classes import refuse_scores
from fl_fair.files.header import column_key
from fl_fair.files.periods import Periods
from fl_fair.files.reader import read_chunks
from fl_fair.files.scores import ScoreTally
from fl_fair.files.source import ReadOptions, name_rows
from fl_fair.files.spelling import is_missing, merge_key
from fl_fair.files.table import FileTable

_CELLS_BEFORE_MERGING = 200_000

# The edges of the bands of each sensitive column that has some.
Bands = Mapping[str, Sequence[float]]
# For private counts, the names that each column of the cells may have.
Declared = Mapping[str, tuple[str, ...]]


@dataclass(frozen=True, kw_only=True)
class Meanings:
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
    period: str | None = None
    date_order: str | None = None
    bins: int | tuple[float, ...] | None = None
    score_range: Sequence[float] | None = None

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
        if self.bins is not None and self.score is None:
            raise InputError("--bins counts by score, so give --score and not --prediction.")
        if self.score_range is not None and self.bins is None:
            raise InputError("--score-range is the range of the bins, so give --bins too.")
        if self.date_order is not None and self.period is None:
            raise InputError("--date-order goes with --period.")
        self.score_bins()

    def score_bins(self) -> Bins | None:
        """The bins that the options declare, with the threshold among their edges."""
        if self.bins is None or self.threshold is None:
            return None
        return Bins.declared(self.bins, self.score_range).cut_at(self.threshold)

    def of_names(self) -> dict[str, str]:
        """The file's column for each column of the cells that is read as names."""
        groups = dict(zip(group_columns(len(self.sensitive)), self.sensitive, strict=True))
        roles = {"client": self.client, **groups, "label": self.label}
        roles["prediction"] = self.prediction
        return {role: column for role, column in roles.items() if column is not None}


def bands_by_role(bands: Bands, sensitive: Sequence[str]) -> dict[str, Sequence[float]]:
    """The edges for each column of the cells that is put in bands."""
    roles = group_columns(len(sensitive))
    exact = dict(zip(sensitive, roles, strict=True))
    alike = dict(zip(map(column_key, sensitive), roles, strict=True))
    result = {}
    for column, edges in bands.items():
        if (role := exact.get(column) or alike.get(column_key(column))) is None:
            raise InputError(
                f"--bands names {column!r}, but the sensitive columns are {listed(sensitive)}."
            )
        result[role] = edges
    return result


def tally_file(
    path: Path,
    columns: Meanings,
    options: ReadOptions,
    *,
    name: str,
    bands: Bands,
    by_score: ScoreTally | None,
    declared: Declared,
) -> tuple[Tally, list[str]]:
    """The file's cells, spelled as in the file, and the reader's notes.

    Args:
        name: The client's name, if no column gives it.
        by_score: Where to count the rows by their score too.
        declared: Any other name counts as missing, so that no message shows it.
    """
    edges = bands_by_role(bands, columns.sensitive)
    readers = {
        role: _Names(role, column, options, edges.get(role), declared.get(role))
        for role, column in columns.of_names().items()
    }
    periods = None if columns.period is None else Periods(columns.period, columns.date_order)
    others = (columns.score, columns.weight, columns.period)
    required = [*columns.of_names().values(), *(name for name in others if name is not None)]
    parts: list[pd.DataFrame] = []
    unknown: list[pd.DataFrame] = []
    gaps, unlabelled = _Gaps(), _Gaps()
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
        rows, missing = _rows(table, columns, readers, periods)
        incomplete = gaps.add(table, missing)
        if columns.label is not None:
            unlabelled.add(table, {columns.label: rows["label"].isna().to_numpy() & ~incomplete})
            rows["label"] = _with_unknown(rows["label"])
        if incomplete.any():
            unknown = [merge_cells([*unknown, _dropped(rows[incomplete])])]
            rows = rows[~incomplete]
        if columns.score is not None:
            scores = rows.pop("score").to_numpy()
            if by_score is not None:
                constants = {
                    role: pd.Categorical.from_codes(np.zeros(len(rows), np.int8), pd.Index([text]))
                    for role, text in (("client", name), ("label", UNKNOWN))
                    if role not in rows
                }
                by_score.add(rows.assign(**constants), scores)
        parts.append(merge_cells([rows]))
        if sum(map(len, parts[1:])) > max(len(parts[0]), _CELLS_BEFORE_MERGING):
            parts = [merge_cells(parts)]
            groups = parts[0][group_columns(len(sensitive))].drop_duplicates()
            check_size(groups=len(groups.map(merge_key).drop_duplicates()))
    cells = merge_cells(parts) if len(parts) > 1 else parts[0]
    lacking = "missing or not declared" if declared else "missing"
    if gaps.rows and (not columns.drop_missing or cells.empty):
        way_out = "Fill them in, or give --drop-missing." if len(cells) else "No row is complete."
        way_out += " Does --declare list every value, with commas between?" * bool(declared)
        raise InputError(f"{path}: values are {lacking} in {gaps}. {way_out}")
    if gaps.rows:
        table.source.note(f"dropped {gaps.rows:,} of its rows, for values {lacking} in {gaps}.")
    if unlabelled.rows:
        table.source.note(
            f"labels are missing in {unlabelled}. These rows count in the selection rates."
        )
    if columns.score is not None and cells["prediction"].nunique() == 1:
        side = "at least" if cells["prediction"][0] == HIGH else "below"
        table.source.note(f"every score is {side} {columns.threshold:g}. Is that the right scale?")
    tally = Tally(
        cells=cells,
        sensitive=sensitive,
        threshold=columns.threshold,
        score_for=columns.score_for,
        positive=columns.positive,
        dropped_rows=gaps.rows,
        bins=columns.score_bins(),
        unknown=unknown[0] if unknown else cells[:0],
    )
    if columns.client is None:
        tally = tally.changed(lambda cells: cells.assign(client=name))
    if periods is not None:
        tally = tally.renamed("period", periods.settled(path))
    return tally, table.source.notes


class _Names:
    """Reads one column of names, and remembers what it has seen in earlier chunks."""

    def __init__(
        self,
        role: str,
        column: str,
        options: ReadOptions,
        edges: Sequence[float] | None,
        declared: tuple[str, ...] | None,
    ) -> None:
        self.column, self._role, self._options, self._edges = column, role, options, edges
        self._declared = declared
        self._missing: dict[str, bool] = {}
        self.values: set[str] = set()

    def read(self, table: FileTable, labels: Iterable[str]) -> pd.Categorical:
        if self._edges is not None:
            bands = band_codes(table.numbers(self.column), self._edges)
            return pd.Categorical.from_codes(bands, pd.Index(band_names(self._edges), dtype=object))
        codes, texts = table.cells(self.column)
        label = self._role in ("label", "prediction")
        if self._declared is not None:
            key = partial(merge_key, label=label) if self._options.merge_spellings else str
            known = {key(name): place for place, name in enumerate(self._declared)}
            places = np.array([known.get(key(text), -1) for text in texts])
            return pd.Categorical.from_codes(places[codes], pd.Index(self._declared, dtype=object))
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
            advice = suggest_bands(self.column, self.values) if kind == "groups" else None
            raise InputError(f"{place}: {error} {advice or ''}".rstrip()) from None
        missing = np.array([self._missing[text] for text in texts])
        categories = pd.Index(texts, dtype=object)
        return pd.Categorical.from_codes(np.where(missing[codes], -1, codes), categories)


@dataclass
class _Gaps:
    """The rows with missing values: how many, and for each column its first ones and its total."""

    rows: int = 0
    columns: dict[str, tuple[list[int], int]] = field(default_factory=dict)

    def add(self, table: FileTable, missing: dict[str, NDArray[np.bool_]]) -> NDArray[np.bool_]:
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


def _rows(
    table: FileTable, columns: Meanings, readers: dict[str, _Names], periods: Periods | None
) -> tuple[pd.DataFrame, dict[str, NDArray[np.bool_]]]:
    """Each row as a cell of its own, with any score, and where a needed column lacks its value."""
    labels = readers["label"].values if "label" in readers else set()
    rows: dict[str, Any] = {role: reader.read(table, labels) for role, reader in readers.items()}
    missing = {readers[role].column: rows[role].isna() for role in readers if role != "label"}
    if periods is not None:
        rows["period"] = periods.read(table)
        missing[periods.column] = rows["period"].isna()
    if columns.score is not None and columns.threshold is not None:
        rows["score"] = scores = table.numbers(columns.score)
        missing[columns.score] = np.isnan(scores)
        high = np.where(np.isnan(scores), -1, scores >= columns.threshold)
        rows["prediction"] = pd.Categorical.from_codes(high, pd.Index([LOW, HIGH]))
        if (bins := columns.score_bins()) is not None:
            if (beyond := np.flatnonzero(bins.beyond(scores))).size:
                raise table.source.cell_error(
                    columns.score,
                    int(table.row_numbers[beyond[0]]),
                    f"{scores[beyond[0]]:.12g}",
                    f"is beyond the range of the bins, {bins.scale}. Give the range that scores "
                    "can have as --score-range LOW HIGH, the same at every site.",
                )
            places = np.where(np.isnan(scores), -1, bins.codes(scores))
            rows["bin"] = pd.Categorical.from_codes(places, pd.RangeIndex(len(bins)))
    rows["rows"] = 1
    if columns.weight is not None:
        rows["weight"] = weights = table.numbers(columns.weight)
        missing[columns.weight] = np.isnan(weights)
        if len(negative := table.row_numbers[weights < 0]):
            raise InputError(
                f"{table.source.path}: the weight {columns.weight!r} is negative in "
                f"{name_rows(negative.tolist())}. Weights must be at least 0."
            )
    return pd.DataFrame(rows), missing


def _with_unknown(names: pd.Series) -> pd.Series:
    """A column of names with `UNKNOWN` where one is missing."""
    if UNKNOWN not in names.cat.categories:
        names = names.cat.add_categories([UNKNOWN])
    return names.fillna(UNKNOWN)


def _dropped(rows: pd.DataFrame) -> pd.DataFrame:
    """The cells of rows that lack a value."""
    names = rows.select_dtypes("category")
    return rows.drop(columns="score", errors="ignore").assign(
        **{role: _with_unknown(names[role]) for role in names.columns}
    )
