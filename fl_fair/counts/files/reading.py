"""Reads one file of predictions into lines, a chunk at a time."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fl_fair.core.arrays import Floats
from fl_fair.core.bands import band_codes, band_names, suggest_bands, unknown_code
from fl_fair.core.errors import InputError
from fl_fair.core.limits import check_size
from fl_fair.counts.bins import Bins
from fl_fair.counts.files.classes import refuse_scores
from fl_fair.counts.files.histograms import Histograms
from fl_fair.counts.files.lines import (
    COUNTED,
    DROPPED,
    HIGH,
    LOW,
    MAX_ROWS,
    SCORE_SUMS,
    SCORED,
    UNKNOWN,
    Header,
    columns_of,
    counted,
    key_columns,
    merged,
    name_columns,
    renamed,
)
from fl_fair.counts.files.meanings import Bands, Declared, Meanings, by_role
from fl_fair.counts.files.people import LINE, People, read_persons
from fl_fair.tables.periods import Periods
from fl_fair.tables.reader import TOTALS, read_chunks
from fl_fair.tables.source import InputFile, ReadOptions, name_rows
from fl_fair.tables.spelling import is_missing, merge_key
from fl_fair.tables.table import FileTable

_LINES_BEFORE_MERGING = 200_000
_KINDS = {"client": "clients", "group": "groups", "control": "strata"}
_LARGEST = 1e100  # An audit refuses far smaller scores, and their squares must not overflow.
_ENOUGH_SCORES = 20  # to tell a site's scale


def refuse_unknown_code(path: Path, column: str, numbers: Floats, edges: Sequence[float]) -> None:
    """Ask about a number that would put people of an unknown group into a band."""
    if code := unknown_code(numbers, edges):
        raise InputError(
            f"{path}: does {code} in the column {column!r} mean that it is unknown? If so, give "
            f"--missing={code} --drop-missing. If not, give it a band of its own."
        )


def read_lines(
    path: Path,
    columns: Meanings,
    options: ReadOptions,
    *,
    name: str,
    bands: Bands,
    histograms: Histograms | None,
    people: People,
    declared: Declared,
) -> tuple[Header, pd.DataFrame, list[str]]:
    """The file's header, its lines as it spells them, and the reader's notes.

    Args:
        name: The client's name, if no column gives it.
        histograms, people: Where to keep the rows' scores, and whose rows they are.
        declared: Any other name counts as missing, so that no message shows it.
    """
    if columns.lacks_threshold and columns.score_bins() is None:
        raise InputError(
            "Give the --threshold that people are decided by. To count a score or an amount "
            "without one, give the same --bins at every site, such as --bins 50 --score-range "
            "0 200000."
        )
    edges = by_role("--bands", bands, columns.keys())
    readers = {
        role: _Names(role, column, options, edges.get(role), declared.get(role))
        for role, column in columns.of_names().items()
    }
    periods = None if columns.period is None else Periods(columns.period, columns.date_order)
    parts: list[pd.DataFrame] = []
    scales: list[pd.DataFrame] = []
    gaps, partial_rows = _Gaps(), {"label": _Gaps(), "period": _Gaps()}
    for table in read_chunks(path, required=columns.required(), columns=(), options=options):
        columns.check_distinct(table)
        sensitive = tuple(map(table.find, columns.sensitive))
        controls = tuple(map(table.find, columns.control or ()))
        if columns.count is not None:
            table = table.take(_row_counts(table, columns) > 0)
        rows, missing = _rows(table, columns, readers, periods)
        persons = None
        if columns.person is not None:
            persons = _persons(table, columns, rows, missing)
        incomplete = gaps.add(table, missing, rows["rows"])
        for role in partial_rows.keys() & rows.keys():
            lacking = {getattr(columns, role): rows[role].isna().to_numpy() & ~incomplete}
            partial_rows[role].add(table, lacking, rows["rows"])
        for role in name_columns(rows):
            if role != "score":
                rows[role] = _with_unknown(rows[role])
        rows["fate"] = pd.Categorical.from_codes(
            incomplete.view(np.int8), pd.Index([COUNTED, DROPPED])
        )
        scores = rows.pop("score").to_numpy() if "score" in rows else None
        if scores is not None and columns.bins is None and not options.private:
            scales.append(_scales(rows, scores, ~incomplete, name))
        names = name_columns(rows)
        alike = rows.groupby(names, observed=True, sort=False, as_index=False)
        lines = alike.sum().astype(dict.fromkeys(names, object))
        if columns.client is None:
            lines["client"] = name
        if scores is not None and histograms is not None:
            numbers = _histogram_numbers(lines, histograms, path)
            lines["histogram"] = numbers
            of_rows, known = numbers[alike.ngroup().to_numpy()], ~np.isnan(scores)
            histograms.add(of_rows[known], scores[known], rows["rows"].to_numpy()[known])
        if persons is not None:
            lines[LINE] = people.add(persons, rows, alike.ngroup().to_numpy().astype(np.intp))
        parts.append(lines)
        if sum(map(len, parts[1:])) > max(len(parts[0]), _LINES_BEFORE_MERGING):
            parts = [merged(*parts)]
            groups = counted(parts[0])[list(key_columns(sensitive))].drop_duplicates()
            check_size(groups=len(groups.map(merge_key).drop_duplicates()))
            strata = counted(parts[0])[columns_of(parts[0], "control")].drop_duplicates()
            check_size(strata=len(strata.map(merge_key).drop_duplicates()) if controls else 1)
    lines = merged(*parts)
    if not options.private:
        if scales and columns.threshold is not None:
            _check_scales(path, columns.threshold, pd.concat(scales).groupby(level=0).sum())
        _check_rows(table.source, columns, counted(lines), gaps, partial_rows)
    if periods is not None:
        lines = renamed(lines, "period", periods.settled(path))
    header = Header(
        sensitive=sensitive,
        controls=controls,
        columns=frozenset(lines.columns),
        by_person=columns.person is not None,
        threshold=columns.threshold,
        score_for=columns.score_for,
        positive=columns.positive,
        unfavourable=columns.unfavourable(),
        bins=columns.score_bins(),
        against_bins=columns.against_bins(),
    )
    return header, lines, table.source.notes


def _histogram_numbers(
    lines: pd.DataFrame, histograms: Histograms, path: Path
) -> NDArray[np.int64]:
    keys = lines[["client", *lines.filter(regex="^(group_|label)"), "fate"]]
    if histograms.by_period:
        keys = keys.assign(period=lines["period"])
    # Each file has its own reading of dates, and its own name for rows without a site.
    own = (lines["fate"] == DROPPED) | histograms.by_period
    keys = keys.assign(file=np.where(own, str(path), ""))
    return histograms.numbers(list(keys.itertuples(index=False, name=None)))


def _persons(
    table: FileTable, columns: Meanings, rows: pd.DataFrame, missing: dict[str, NDArray[np.bool_]]
) -> NDArray[np.uint64]:
    """Each row's person. A row without one is added to the `missing`, and loses its group."""
    column, options = str(columns.person), table.source.options
    if table.find(column) in map(table.find, columns.of_names().values()):
        raise InputError(f"--person must name a column of IDs, and {column!r} has another role.")
    persons, lacking = read_persons(table, column, options.missing)
    if not options.private:  # There, such rows are one person's, of whose rows one is counted.
        missing[column] = lacking
        persons[lacking] = table.row_numbers[lacking]
        for role in key_columns(columns.sensitive):
            rows[role] = rows[role].mask(lacking)
    return persons


def _scales(rows: pd.DataFrame, scores: Floats, kept: NDArray[np.bool_], name: str) -> pd.DataFrame:
    """By site, how many of the scores are negative, chances below 1, and above 1."""
    sites = rows["client"].array if "client" in rows else None
    names = [name] if sites is None else sites.categories
    codes = np.zeros(len(rows), np.intp) if sites is None else sites.codes.astype(np.intp)
    kinds = (scores >= 0).astype(np.intp) + (scores > 1)
    table = np.bincount((3 * codes + kinds)[kept], minlength=3 * len(names)).reshape(-1, 3)
    return pd.DataFrame(table, index=list(names), columns=["negative", "chance", "large"])


def _check_scales(path: Path, threshold: float, scales: pd.DataFrame) -> None:
    """Refuse percentages at a threshold for chances, and the reverse, at any one site."""
    for site, (negative, chances, large) in scales.iterrows():
        if negative or chances + large < _ENOUGH_SCORES:
            continue
        if 0 < threshold < 1 and large > 4 * chances:
            found = "are nearly all above 1"
        elif threshold > 1 and not large:
            found = "all lie from 0 to 1"
        else:
            continue
        raise InputError(
            f"{path}: the scores of {site!r} {found}, so they seem to be on another scale than the "
            f"threshold {threshold:g}. Convert them or, if they are right, state their range with "
            "--bins and --score-range."
        )


def _check_rows(
    source: InputFile,
    columns: Meanings,
    cells: pd.DataFrame,
    dropped: "_Gaps",
    partial_rows: Mapping[str, "_Gaps"],
) -> None:
    """Refuse or report the missing values, and what else only the whole file shows."""
    if dropped.rows and (not columns.drop_missing or cells.empty):
        way_out = "Fill them in, or give --drop-missing." if len(cells) else "No row is complete."
        raise InputError(f"{source.path}: values are missing in {dropped}. {way_out}")
    if not 0 < cells["rows"].to_numpy(float).sum() <= MAX_ROWS:
        raise InputError(f"{source.path}: the counts must add up to 1 to {MAX_ROWS:,} rows.")
    if (undated := partial_rows["period"]).rows and not columns.drop_missing:
        raise InputError(
            f"{source.path}: values are missing in {undated}. Fill them in, or give --drop-missing "
            "to count these rows in no period."
        )
    if dropped.rows:
        source.note(f"dropped {dropped.rows:,} of its rows, for values missing in {dropped}.")
    if undated.rows:
        source.note(f"values are missing in {undated}. These rows count, but in no period.")
    if (unlabelled := partial_rows["label"]).rows:
        source.note(f"labels are missing in {unlabelled}. These rows count in the selection rates.")
    if columns.threshold is not None and cells["prediction"].nunique() == 1:
        side = "at least" if cells["prediction"].iloc[0] == HIGH else "below"
        source.note(f"every score is {side} {columns.threshold:g}. Is that the right scale?")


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
            numbers = table.numbers(self.column)
            if not self._options.private:
                refuse_unknown_code(table.source.path, self.column, numbers, self._edges)
            bands = band_codes(numbers, self._edges)
            return pd.Categorical.from_codes(bands, pd.Index(band_names(self._edges), dtype=object))
        codes, texts = table.cells(self.column)
        label = self._role in ("label", "prediction", "against")
        if self._declared is not None:
            key = partial(merge_key, label=label) if self._options.merge_spellings else str
            known = {key(name): place for place, name in enumerate(self._declared)}
            places = np.array([known.get(key(text), -1) for text in texts], dtype=np.int64)
            return pd.Categorical.from_codes(places[codes], pd.Index(self._declared, dtype=object))
        new = [text for text in texts if text not in self._missing]
        if self._role == "prediction":
            refuse_scores(new, labels, where=f"{table.source.path}, column {self.column!r}")
        for text in new:
            self._missing[text] = is_missing(text, self._options.missing, label=label)
            if not self._missing[text]:
                merge = self._options.merge_spellings
                self.values.add(merge_key(text, label=label) if merge else text)
        if self._role == "against" and len(self.values) > 2:
            raise InputError(
                f"{table.source.path}, column {self.column!r} has more than two values. --against "
                "takes two classes, or scores. To count scores, give the same --bins at every site."
            )
        kind = "classes" if label else _KINDS[self._role.partition("_")[0]]
        try:
            check_size(**{kind: len(self.values)})
        except InputError as error:
            place = f"{table.source.path}, column {self.column!r}, to row {table.row_numbers[-1]}"
            advice = suggest_bands(self.column, self.values) if kind == "groups" else None
            raise InputError(f"{place}: {error} {advice or ''}".rstrip()) from None
        missing = np.array([self._missing[text] for text in texts], dtype=bool)
        categories = pd.Index(texts, dtype=object)
        return pd.Categorical.from_codes(np.where(missing[codes], -1, codes), categories)


@dataclass
class _Gaps:
    """The rows with missing values: how many, and for each column its first ones and its total."""

    rows: int = 0
    columns: dict[str, tuple[list[int], int]] = field(default_factory=dict)

    def add(
        self, table: FileTable, missing: dict[str, NDArray[np.bool_]], people: pd.Series
    ) -> NDArray[np.bool_]:
        for column, mask in missing.items():
            if len(numbers := table.row_numbers[mask]):
                first, total = self.columns.get(column, ([], 0))
                self.columns[column] = [*first, *numbers[:5].tolist()][:5], total + len(numbers)
        incomplete = np.logical_or.reduce(list(missing.values()))
        self.rows += int(people[incomplete].sum())
        return incomplete

    def __str__(self) -> str:
        return " and in ".join(
            f"the column {column!r} ({name_rows(*rows)})" for column, rows in self.columns.items()
        )


def _rows(
    table: FileTable, columns: Meanings, readers: dict[str, _Names], periods: Periods | None
) -> tuple[pd.DataFrame, dict[str, NDArray[np.bool_]]]:
    """Each row as a line of its own, with any score, and where a needed column lacks its value."""
    labels = readers["label"].values if "label" in readers else set()
    rows: dict[str, Any] = {role: reader.read(table, labels) for role, reader in readers.items()}
    missing = {readers[role].column: rows[role].isna() for role in readers if role != "label"}
    if periods is not None:
        rows["period"] = periods.read(table)
    if columns.score is not None:
        bins = columns.score_bins()
        scores = _scores(table, columns.score, bins)
        unknown = np.isnan(scores)
        rows["score"], missing[columns.score] = scores, unknown
        if columns.threshold is None:
            rows["prediction"] = pd.Categorical.from_codes(
                np.where(unknown, -1, 0), pd.Index([SCORED])
            )
        else:
            high = np.where(unknown, -1, scores >= columns.threshold)
            rows["prediction"] = pd.Categorical.from_codes(high, pd.Index([LOW, HIGH]))
        if bins is not None:
            rows["bin"] = _binned(scores, bins)
    if columns.against is not None and (bins := columns.against_bins()) is not None:
        rows["against"] = _binned(_scores(table, columns.against, bins), bins)
        missing[columns.against] = rows["against"].isna()
    rows["rows"] = 1 if columns.count is None else _row_counts(table, columns)
    if columns.weight is not None:
        weights = table.numbers(columns.weight)
        with np.errstate(over="ignore"):
            rows["weight"], rows["squares"] = weights * rows["rows"], weights**2 * rows["rows"]
        missing[columns.weight] = np.isnan(weights)
        if len(negative := table.row_numbers[weights < 0]):
            raise InputError(
                f"{table.source.path}: the weight {columns.weight!r} is negative in "
                f"{name_rows(negative.tolist())}. Weights must be at least 0."
            )
    if columns.lacks_threshold and columns.bins is None:
        known = np.nan_to_num(rows["score"]).clip(-_LARGEST, _LARGEST)
        for power, column in enumerate(SCORE_SUMS, 1):
            rows[column] = np.nan_to_num(known**power * rows.get("weight", rows["rows"]))
    return pd.DataFrame(rows), missing


def _scores(table: FileTable, column: str, bins: Bins | None) -> Floats:
    """A score beyond its bins is an error or, where no row may cause one, missing."""
    scores = table.numbers(column)
    if bins is None or not (beyond := bins.beyond(scores)).any():
        return scores
    if table.source.options.private:
        return np.where(beyond, np.nan, scores)
    raise table.source.cell_error(
        column,
        int(table.row_numbers[beyond.argmax()]),
        f"{scores[beyond.argmax()]:.12g}",
        f"is beyond the range of the bins, {bins.scale}. Give the range that scores can have as "
        "--score-range LOW HIGH, the same at every site.",
    )


def _binned(scores: Floats, bins: Bins) -> "pd.Categorical[int]":
    places = np.where(np.isnan(scores), -1, bins.codes(scores))
    return pd.Categorical.from_codes(places, pd.RangeIndex(len(bins)))


def _row_counts(table: FileTable, columns: Meanings) -> NDArray[np.int64]:
    """How many rows each line of a table of counts stands for."""
    column = str(columns.count)
    numbers = table.numbers(column)
    whole = (numbers >= 0) & (numbers <= MAX_ROWS) & (numbers == np.floor(numbers))

    def refuse(name: str, wrong: NDArray[np.bool_], cause: str) -> None:
        if wrong.any():
            text = table.array(name)[int(wrong.argmax())].as_py()
            raise table.source.cell_error(name, int(table.row_numbers[wrong][0]), text, cause)

    # Under privacy too: to leave such a line out would let one person take many along.
    refuse(column, ~whole, f"is no count, which is a whole number from 0 to {MAX_ROWS}.")
    if table.source.options.decimal is None:
        codes, texts = table.cells(column)
        either = np.array(
            [bool(re.fullmatch(r"[1-9]\d{0,2}\.000", t.strip())) for t in texts], bool
        )
        cause = "may be a thousand times as many. Give the decimal mark with --decimal."
        refuse(column, either[codes], cause)
    for name in columns.of_names().values():
        codes, texts = table.cells(name)
        sums = [key == "all" or bool(TOTALS.fullmatch(key)) for key in map(merge_key, texts)]
        refuse(
            name,
            np.array(sums, dtype=bool)[codes],
            "marks a sum of other lines, whose people would count twice. Delete such lines, or "
            "rename the value if it is no sum.",
        )
    return numbers.astype(np.int64)


def _with_unknown(names: pd.Series) -> pd.Series:
    """A column of names with `UNKNOWN` where one is missing."""
    if not names.hasnans:
        return names
    if UNKNOWN not in names.cat.categories:
        names = names.cat.add_categories([UNKNOWN])
    return names.fillna(UNKNOWN)
