"""Reads the files of an audit, and gives each value one spelling over all of them."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from fl_fair.core.bands import suggest_bands
from fl_fair.core.errors import InputError, warn, without_warnings
from fl_fair.core.names import listed
from fl_fair.counts.files import overlap, site_checks
from fl_fair.counts.files.counts_file import is_counts_file, read_counts_file
from fl_fair.counts.files.first_reading import with_chosen_bins
from fl_fair.counts.files.groups import Grouping, refuse_two_codes, unknown_groups
from fl_fair.counts.files.histograms import Histograms
from fl_fair.counts.files.lines import (
    COUNTED,
    DROPPED,
    UNKNOWN,
    Header,
    counted,
    key_columns,
    merged,
    names_in,
    regainable,
    renamed,
    shows_through_noise,
    with_fate,
)
from fl_fair.counts.files.meanings import Bands, Meanings
from fl_fair.counts.files.people import LINE, People, with_people_layers
from fl_fair.counts.files.reading import read_lines
from fl_fair.counts.people import COUNTED_APART
from fl_fair.tables.formats import parquet_parts
from fl_fair.tables.paths import client_names, refuse_copies
from fl_fair.tables.periods import in_order, widened
from fl_fair.tables.source import ReadOptions
from fl_fair.tables.spelling import MISSING_MARKERS, merge_key, unify

_NO_GROUPING = Grouping()
_FEWEST_WITHOUT_SITE = 30


@dataclass
class Inputs:
    """Files that were read and found fit to add up, with one spelling for each value.

    Attributes:
        lines: Those of all files, with the `file` that each is from.
        doubts: The notes that could reverse every finding.
        histograms: The scores of files that have no bins.
        suppressed: Whether small groups were taken out, which must then leave no trace.
    """

    files: dict[Path, Header] = field(default_factory=dict)
    lines: pd.DataFrame = field(default_factory=pd.DataFrame)
    merged_spellings: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    histograms: Histograms | None = None
    suppressed: bool = False
    merges_spellings: bool = True

    @property
    def sensitive(self) -> tuple[str, ...]:
        return next(iter(self.files.values())).sensitive

    @property
    def controls(self) -> tuple[str, ...]:
        return next(iter(self.files.values())).controls

    @property
    def keys(self) -> dict[str, str]:
        return next(iter(self.files.values())).keys

    @property
    def counted(self) -> pd.DataFrame:
        return counted(self.lines)

    @property
    def dropped_rows(self) -> int | None:
        """It is `None` if a file is private, and so does not say."""
        if any(header.epsilon for header in self.files.values()):
            return None
        return int(self.lines["rows"].sum() - self.counted["rows"].sum())

    def lacking(self, *columns: str) -> int | None:
        """The rows that were dropped and lack the value of any of these sensitive columns.

        It is `None` if a file has dropped rows and does not say which lack a group.
        """
        if not all(header.lists_dropped for header in self.files.values()):
            return None
        roles = [f"group_{self.sensitive.index(column)}" for column in columns]
        dropped = self.lines[self.lines["fate"] == DROPPED]
        return max(int(dropped["rows"][(dropped[roles] == UNKNOWN).any(axis="columns")].sum()), 0)

    def all_have(self, column: str) -> bool:
        """Whether every file was counted with this column, such as the period."""
        return all(column in header.columns for header in self.files.values())

    def by_file(self) -> dict[Path, pd.DataFrame]:
        """Each file's counted lines."""
        lines = self.counted
        parts = dict(iter(lines.groupby("file", sort=False)))
        return {path: parts.get(str(path), lines[:0]) for path in self.files}

    def classes(self) -> dict[Path, frozenset[str]]:
        """The classes that occur among each file's labels and predictions."""
        classes = {}
        for path, lines in self.by_file().items():
            scored = self.files[path].scored
            predicted = set() if scored else names_in(lines, "prediction")
            classes[path] = frozenset(names_in(lines, "label") | predicted)
        return classes

    def alone(self, column: str) -> "Inputs":
        """What reading the files by this one of the sensitive columns would have given."""
        others = list(key_columns(self.sensitive))
        own = others.pop(self.sensitive.index(column))
        lines = self.lines.drop(columns=others).rename(columns={own: "group_0"})
        inputs = replace(
            self,
            files={path: replace(each, sensitive=(column,)) for path, each in self.files.items()},
            lines=merged(with_fate(lines, regainable(lines), COUNTED)),
            merged_spellings=[],
            notes=[],
            doubts=[],
        )
        with without_warnings():
            _respell(inputs)
        return inputs

    def values(self, role: str) -> set[str]:
        """The names in one column of the counted lines."""
        return names_in(self.counted, role)

    def note(self, message: str, *, doubt: bool = False) -> None:
        self.notes.append(message)
        if doubt:
            self.doubts.append(message)
        warn(message)

    def to_dict(self) -> dict[str, Any]:
        everyone = self.lines.groupby("file")["rows"].sum()
        files = []
        for path, lines in self.by_file().items():
            header, rows = self.files[path], int(lines["rows"].sum())
            dropped = None if header.epsilon else int(everyone.get(str(path), 0)) - rows
            entry = {"path": str(path), "rows": max(rows, 0), "dropped_rows": dropped}
            private = {"epsilon": header.epsilon} if header.epsilon else {}
            files.append(entry | {"threshold": header.threshold} | private)
        unknown = {column: self.lacking(column) for column in self.sensitive}
        return {
            "files": files,
            "sensitive": list(self.sensitive),
            "unknown_rows": None if None in unknown.values() else unknown,
            "merged_spellings": self.merged_spellings,
            "notes": self.notes,
        }


def read_inputs(
    paths: Sequence[Path],
    columns: Meanings | None = None,
    *,
    options: ReadOptions | None = None,
    name: str | None = None,
    mixed_thresholds: bool = False,
    bands: Bands | None = None,
    bin_scores: bool = False,
    bin_periods: bool = False,
    per: str | None = None,
    grouping: Grouping = _NO_GROUPING,
    allow_overlap: bool = False,
    whole: bool = True,
    needs_site: bool = False,
) -> Inputs:
    """Read counts files, and files of predictions if `columns` says what theirs mean.

    Args:
        name: The one client that all rows belong to. By default, each file is named after itself.
        bin_scores: Whether to keep what `binning.score_counts` needs, where the files allow it.
        bin_periods: Whether to keep that by period, so that a period's rows can be taken out.
        per: "month", "quarter" or "year". By default, dates give months and labels stay.
        allow_overlap: Whether to accept files that seem to hold the same people.
        whole: Whether these are all the files of an audit. A site that counts its own leaves it to
            the audit to say which values are groups.
        needs_site: Whether rows without a site are of no use, as for a rule.
    """
    options, bands = options or ReadOptions(), bands or {}
    if not allow_overlap:
        refuse_copies(paths)
    inputs = Inputs(merges_spellings=options.merge_spellings)
    of_rows = [path for path in paths if not is_counts_file(path)]
    names = client_names(of_rows)
    if bin_scores and columns is not None and len(of_rows) == len(paths):
        columns = with_chosen_bins(paths, columns, options)
        if columns.threshold is not None and columns.is_plain and not columns.score_bins():
            inputs.histograms = Histograms(columns.threshold, by_period=bin_periods)
    parts, people = [], People()
    for path in paths:
        if path not in names or columns is None:
            header, lines = read_counts_file(path)
        else:
            header, lines, notes = read_lines(
                path,
                columns,
                options,
                name=name or names[path],
                bands=bands,
                histograms=inputs.histograms,
                people=people,
                declared={},
            )
            inputs.notes += notes
            if columns.count is not None and not allow_overlap:
                overlap.refuse_sums(path, lines)
        if whole:
            lines = _without_unknown_groups(inputs, path, header, lines, grouping, options.missing)
        if path not in names:
            lines = site_checks.banded(path, header, lines, bands, options)
        first = next(iter(inputs.files.items()), (path, header))
        lines = site_checks.aligned(path, header, lines, first, mixed=mixed_thresholds)
        parts.append(lines.assign(file=str(path)))
        inputs.files[path] = replace(
            header, sensitive=first[1].sensitive, controls=first[1].controls
        )
    if any(LINE in part or "clustered" in part for part in parts):
        parts = list(map(with_people_layers, parts))
    # Privacy noise leaves one row of each person at each site, so the same holds with it.
    mailed = [path for path in paths if path not in names and inputs.files[path].by_person]
    if mailed and len(paths) > 1:
        inputs.note(COUNTED_APART)
    inputs.lines = merged(*parts)
    site_checks.shared_bins(inputs.files)
    if whole and columns is not None and columns.weight is not None and columns.count is None:
        _refuse_counts_as_weights(inputs, columns.weight)
    _drop_mere_noise(inputs)
    if not allow_overlap and len(paths) > 1:
        overlap.refuse_twins(inputs.by_file(), inputs.note)
    if whole and not needs_site:
        _regain_rows_without_site(inputs)
    _respell(inputs, grouping)
    if options.merge_spellings:
        _note_lookalikes(inputs)
    _note_markers(inputs)
    by_file = inputs.by_file()
    site_checks.check_bands(by_file, inputs.keys)
    _note_numbers(inputs)
    shards = of_rows if name or (columns and columns.client is not None) else []
    if len(of_rows) > 1 and not shards and of_rows[1] in parquet_parts(of_rows[0].parent):
        inputs.note(
            f"The files in {of_rows[0].parent} are parts of one table, and each counts as a "
            "site. To read them as one, name that folder."
        )
    site_checks.check_clients(by_file, shards=shards, note=inputs.note)
    if not allow_overlap and columns is not None and columns.count is None and len(of_rows) > 1:
        # The first reading has given the same warnings.
        with without_warnings():
            overlap.refuse_shared_rows(of_rows, columns.required(), options)
    _check_periods(inputs, per)
    if LINE in inputs.lines:
        inputs.lines = people.allow_for(inputs.lines)
    site_checks.check_codes(inputs.classes(), as_written=not options.merge_spellings)
    if whole:
        refuse_two_codes(inputs.counted, inputs.sensitive, grouping)
    return inputs


def _without_unknown_groups(
    inputs: Inputs,
    path: Path,
    header: Header,
    lines: pd.DataFrame,
    grouping: Grouping,
    missing: Sequence[str],
) -> pd.DataFrame:
    for role, column in key_columns(header.sensitive).items():
        if names := unknown_groups(path, column, names_in(lines, role), grouping, missing):
            inputs.note(
                f"{path}: left out the rows with {listed(names)} in {column!r}, since their group "
                "is unknown. To compare such a value as a group, give it with --as-group."
            )
            lines = with_fate(lines, lines[role].isin(names), DROPPED)
            lines = renamed(lines, role, dict.fromkeys(names, UNKNOWN))
    return lines


def _refuse_counts_as_weights(inputs: Inputs, column: str) -> None:
    """As weights, counts would give a verdict on a handful of people, with no regard to chance."""
    lines = merged(inputs.counted, without=["bin", "against", LINE])
    weights = lines["weight"]
    if (lines["rows"] == 1).all() and (weights % 1 == 0).all() and (weights > 1).any():
        raise InputError(
            f"There is one line for each group and decision, and {column!r} holds whole numbers. "
            f"That is a table of counts: give --count {shlex.quote(column)} in place of --weight."
        )


def _regain_rows_without_site(inputs: Inputs) -> None:
    """Rows that lack only their site count as one of their own, if they are enough to judge."""
    lines = inputs.lines
    if not (siteless := (lines["fate"] == DROPPED) & (lines["client"] == UNKNOWN)).any():
        return
    usable = siteless & regainable(lines.assign(client=lines["file"]))
    for path, rows in lines[usable].groupby("file", sort=False)["rows"].sum().items():
        if rows >= _FEWEST_WITHOUT_SITE:
            name, own = f"(no site in {Path(str(path)).name})", usable & (lines["file"] == path)
            lines = with_fate(lines.assign(client=lines["client"].mask(own, name)), own, COUNTED)
            inputs.note(f"{path}: the {rows:,} rows that lack only a site count as {name!r}.")
    inputs.lines = lines


def _drop_mere_noise(inputs: Inputs) -> None:
    """A private file has cells for rows that lack a value, whether or not there are any."""
    private = {path: header for path, header in inputs.files.items() if header.epsilon}
    lines = inputs.lines
    own = lines["file"].isin(list(map(str, private)))
    if (dropped := own & (lines["fate"] == DROPPED)).any() and not shows_through_noise(
        lines[dropped]
    ):
        inputs.files |= {path: replace(each, lists_dropped=False) for path, each in private.items()}
        lines = lines[~dropped]
    # A site that was counted without labels has no other cells.
    if labelled := [str(path) for path, header in private.items() if "label" in header.columns]:
        spare = (
            lines["file"].isin(labelled) & (lines["fate"] == COUNTED) & (lines["label"] == UNKNOWN)
        )
        if not shows_through_noise(lines[spare]):
            lines = lines[~spare]
    inputs.lines = lines


def _respell(inputs: Inputs, grouping: Grouping = _NO_GROUPING) -> None:
    """Give each value one name over all files. Labels and predictions share theirs."""
    merges = grouping.merges(inputs.keys)
    for role, subject in (("client", "clients"), *inputs.keys.items(), ("classes", "classes")):
        label = role == "classes"
        texts = set().union(*inputs.classes().values()) if label else inputs.values(role)
        spellings = unify(texts, label=label, merge=inputs.merges_spellings)
        names = {text: spellings.names[code] for text, code in spellings.codes.items()}
        if moves := merges.get(role):
            seen = names_in(inputs.lines, role)
            names |= {text: moves[key] for text in seen if (key := merge_key(text)) in moves}
        changed = {text: name for text, name in names.items() if text != name}
        columns = ["label", "prediction"] if label else [role]
        for column in columns:
            if column in inputs.lines:
                inputs.lines = renamed(inputs.lines, column, changed)
        inputs.merged_spellings += [
            {"of": subject, "name": name, "spellings": same}
            for name, same in spellings.merged.items()
        ]
        if spellings.merged:
            where = f"the column {subject!r}" if role in inputs.keys else f"the {subject}"
            inputs.note(
                f"Merged spellings in {where}: {spellings.describe()}. "
                "Give --no-merge-spellings to keep them apart."
            )


def _check_periods(inputs: Inputs, per: str | None) -> None:
    """Bring all files' periods to one length."""
    if per is not None:
        if "period" not in inputs.lines:
            raise InputError(
                f"--per {per} needs --period COLUMN, or counts files that have periods."
            )
        wider = {period: widened(period, per) for period in names_in(inputs.lines, "period")}
        inputs.lines = renamed(inputs.lines, "period", wider)
    in_order(inputs.values("period"))


def _note_lookalikes(inputs: Inputs) -> None:
    """Groups may be codes, so 1 and yes are not merged there as labels are. Say so."""
    for role, column in key_columns(inputs.sensitive).items():
        for same in unify(inputs.values(role), label=True).merged.values():
            inputs.note(
                f"In the column {column!r}, {listed(same)} count as separate groups. If they are "
                "one, write them alike."
            )


def _note_numbers(inputs: Inputs) -> None:
    for role, column in key_columns(inputs.sensitive).items():
        if advice := suggest_bands(column, inputs.values(role)):
            inputs.note(advice)


def _note_markers(inputs: Inputs) -> None:
    """Say where a value that often means "missing" is counted as a name."""
    for role, kind in (("client", "a site"), ("label", "a class")):
        for name in sorted(inputs.values(role)):
            if merge_key(name) in MISSING_MARKERS:
                inputs.note(
                    f"{name!r} counts as {kind}. If it marks a missing value, give "
                    f"--missing {name!r}."
                )
