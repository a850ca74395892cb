"""Reads the files of an audit, and gives each value one spelling over all of them."""

import math
import shlex
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from fl_fair.core.bands import suggest_bands
from fl_fair.core.errors import FlFairWarning, InputError
from fl_fair.core.names import listed
from fl_fair.counts.files import overlap, site_checks
from fl_fair.counts.files.cells import (
    UNKNOWN,
    Tally,
    group_columns,
    merge_cells,
    names_in,
    shows_through_noise,
)
from fl_fair.counts.files.counts_file import is_counts_file, read_counts_file
from fl_fair.counts.files.groups import Grouping, refuse_two_codes, unknown_groups, without_groups
from fl_fair.counts.files.score_tally import ScoreTally
from fl_fair.counts.files.tally import Bands, Meanings, tally_file
from fl_fair.tables.formats import parquet_parts
from fl_fair.tables.paths import client_names, refuse_copies
from fl_fair.tables.periods import in_order, widened
from fl_fair.tables.source import ReadOptions
from fl_fair.tables.spelling import MISSING_MARKERS, merge_key, unify

_NO_GROUPING = Grouping()
_FEWEST_WITHOUT_SITE = 30


@dataclass
class Inputs:
    """Files that were read and found fit to add up, with one spelling for each value."""

    tallies: dict[Path, Tally] = field(default_factory=dict)
    merged_spellings: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # the notes that could reverse every finding
    by_score: ScoreTally | None = None
    # The column of `by_score` that the tallies are by, if they are by one of several alone.
    only: str | None = None
    merges_spellings: bool = True

    @property
    def sensitive(self) -> tuple[str, ...]:
        return next(iter(self.tallies.values())).sensitive

    @property
    def dropped_rows(self) -> int | None:
        """It is `None` if a file is private, and so does not say."""
        if any(tally.epsilon for tally in self.tallies.values()):
            return None
        return sum(tally.dropped_rows for tally in self.tallies.values())

    @property
    def squared_weights(self) -> float | None:
        """Where a file does not say, each of its rows is taken to have its cell's mean weight."""
        if any("weight" not in tally.cells for tally in self.tallies.values()):
            return None
        return sum(
            tally.squared_weights or float((tally.cells["weight"] ** 2 / tally.cells["rows"]).sum())
            for tally in self.tallies.values()
        )

    @property
    def design_effect(self) -> float:
        """How many weighted rows say as much as one plain row, by Kish's formula."""
        if not (squares := self.squared_weights):
            return 1.0
        cells = pd.concat([tally.cells for tally in self.tallies.values()])
        effect = cells["rows"].sum() * squares / cells["weight"].sum() ** 2
        return float(effect) if 1 < effect < math.inf else 1.0

    @property
    def unknown_rows(self) -> dict[str, int] | None:
        """For each sensitive column, the rows that were dropped since they lack its value.

        It is `None` if a file has dropped rows and does not say which lack a group.
        """
        parts = [tally.unknown for tally in self.tallies.values() if tally.unknown is not None]
        if len(parts) < len(self.tallies):
            return None
        roles = zip(self.sensitive, group_columns(len(self.sensitive)), strict=True)
        return {
            column: sum(int(part["rows"][part[role] == UNKNOWN].sum()) for part in parts)
            for column, role in roles
        }

    @property
    def rows_of_unknown_group(self) -> int | None:
        """The rows that lack the value of any sensitive column, or `None` as in `unknown_rows`."""
        parts = [tally.unknown for tally in self.tallies.values() if tally.unknown is not None]
        known = len(parts) == len(self.tallies)
        groups = group_columns(len(self.sensitive))
        lacking = (part["rows"][(part[groups] == UNKNOWN).any(axis="columns")] for part in parts)
        return max(sum(int(rows.sum()) for rows in lacking), 0) if known else None

    def alone(self, column: str) -> "Inputs":
        """What reading the files by this one of the sensitive columns would have given."""
        tallies = {path: tally.alone(column) for path, tally in self.tallies.items()}
        inputs = Inputs(tallies, merges_spellings=self.merges_spellings)
        with warnings.catch_warnings(action="ignore", category=FlFairWarning):
            _respell(inputs)
        if inputs.dropped_rows == self.dropped_rows:  # The narrow bins hold no dropped row.
            inputs.by_score, inputs.only = self.by_score, f"group_{self.sensitive.index(column)}"
        return inputs

    def values(self, role: str) -> set[str]:
        """The names in one column of the cells, over all files."""
        return set().union(*(names_in(tally.cells, role) for tally in self.tallies.values()))

    def note(self, message: str, *, doubt: bool = False) -> None:
        self.notes.append(message)
        if doubt:
            self.doubts.append(message)
        warnings.warn(message, FlFairWarning, stacklevel=2)

    def to_dict(self) -> dict[str, Any]:
        files = [
            {
                "path": str(path),
                "rows": max(int(tally.cells["rows"].sum()), 0),
                "dropped_rows": None if tally.epsilon else tally.dropped_rows,
                "threshold": tally.threshold,
                **({"epsilon": tally.epsilon} if tally.epsilon else {}),
            }
            for path, tally in self.tallies.items()
        ]
        return {
            "files": files,
            "sensitive": list(self.sensitive),
            "unknown_rows": self.unknown_rows,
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
    plain = columns and columns.weight is None and len(of_rows) == len(paths)
    if bin_scores and plain and columns and columns.threshold is not None and columns.bins is None:
        inputs.by_score = ScoreTally(columns.threshold, by_period=bin_periods)
    for path in paths:
        if path not in names or columns is None:
            tally = read_counts_file(path)
        else:
            tally, notes = tally_file(
                path,
                columns,
                options,
                name=name or names[path],
                bands=bands,
                by_score=inputs.by_score,
                declared={},
            )
            inputs.notes += notes
            if columns.count is not None and not allow_overlap:
                overlap.refuse_sums(path, tally)
        if whole:
            tally = _without_unknown_groups(inputs, path, tally, grouping, options.missing)
        if path not in names:
            tally = site_checks.banded(path, tally, bands, options)
        inputs.tallies[path] = tally
    inputs.tallies = site_checks.aligned(inputs.tallies, mixed_thresholds=mixed_thresholds)
    if whole and columns is not None and columns.weight is not None and columns.count is None:
        _refuse_counts_as_weights(inputs, columns.weight)
    _drop_mere_noise(inputs)
    if not allow_overlap:
        overlap.refuse_twins(inputs.tallies, inputs.note)
    if whole and not needs_site:
        _regain_rows_without_site(inputs)
    _respell(inputs, grouping)
    if options.merge_spellings:
        _note_lookalikes(inputs)
    _note_markers(inputs)
    site_checks.check_bands(inputs.tallies)
    _note_numbers(inputs)
    shards = of_rows if name or (columns and columns.client is not None) else []
    if len(of_rows) > 1 and not shards and of_rows[1] in parquet_parts(of_rows[0].parent):
        inputs.note(
            f"The files in {of_rows[0].parent} are parts of one table, and each counts as a "
            "site. To read them as one, name that folder."
        )
    site_checks.check_clients(inputs.tallies, shards=shards, note=inputs.note)
    if not allow_overlap and columns is not None and columns.count is None and len(of_rows) > 1:
        # The first reading has given the same warnings.
        with warnings.catch_warnings(action="ignore", category=FlFairWarning):
            overlap.refuse_shared_rows(of_rows, columns.required(), options)
    _check_periods(inputs, per)
    site_checks.check_codes(inputs.tallies, inputs.note)
    if whole:
        refuse_two_codes(inputs.tallies.values(), grouping)
    return inputs


def _without_unknown_groups(
    inputs: Inputs, path: Path, tally: Tally, grouping: Grouping, missing: Sequence[str]
) -> Tally:
    unknown = unknown_groups(path, tally, grouping, missing)
    for column, names in unknown.items():
        inputs.note(
            f"{path}: left out the rows with {listed(names)} in {column!r}, since their group is "
            "unknown. To compare such a value as a group, give it with --as-group."
        )
    return without_groups(tally, unknown)


def _refuse_counts_as_weights(inputs: Inputs, column: str) -> None:
    """As weights, counts would give a verdict on a handful of people, with no regard to chance."""
    cells = pd.concat([tally.cells for tally in inputs.tallies.values()])
    weights = cells["weight"]
    if (cells["rows"] == 1).all() and (weights % 1 == 0).all() and (weights > 1).any():
        raise InputError(
            f"There is one line for each group and decision, and {column!r} holds whole numbers. "
            f"That is a table of counts: give --count {shlex.quote(column)} in place of --weight."
        )


def _regain_rows_without_site(inputs: Inputs) -> None:
    """Rows that lack only their site count as one of their own, if they are enough to judge."""
    for path, tally in inputs.tallies.items():
        if (dropped := tally.unknown) is None or tally.epsilon:
            continue
        needed = [*group_columns(len(tally.sensitive)), "prediction"]
        usable = (dropped["client"] == UNKNOWN) & (dropped[needed] != UNKNOWN).all(axis="columns")
        if "weight" in dropped:
            usable &= dropped["weight"] > 0
        if (rows := int(dropped["rows"][usable].sum())) >= _FEWEST_WITHOUT_SITE:
            name = f"(no site in {path.name})"
            inputs.tallies[path] = replace(
                tally,
                cells=merge_cells([tally.cells, dropped[usable].assign(client=name)]),
                unknown=dropped[~usable],
                dropped_rows=tally.dropped_rows - rows,
            )
            inputs.by_score = None  # It holds no dropped row.
            inputs.note(f"{path}: the {rows:,} rows that lack only a site count as {name!r}.")


def _drop_mere_noise(inputs: Inputs) -> None:
    """A private file has cells for rows that lack a value, whether or not there are any."""
    private = {path: tally for path, tally in inputs.tallies.items() if tally.epsilon}
    dropped = [tally.unknown for tally in private.values() if tally.unknown is not None]
    if dropped and not shows_through_noise(pd.concat(dropped)):
        private = {path: replace(tally, unknown=None) for path, tally in private.items()}
    spare = {path: t.cells["label"] == UNKNOWN for path, t in private.items() if "label" in t.cells}
    # A site that was counted without labels has no other cells.
    spare = {path: mask for path, mask in spare.items() if not mask.all()}
    cells = [private[path].cells[mask] for path, mask in spare.items()]
    if cells and not shows_through_noise(pd.concat(cells)):
        for path, mask in spare.items():
            private[path] = replace(private[path], cells=private[path].cells[~mask])
    inputs.tallies |= private


def _respell(inputs: Inputs, grouping: Grouping = _NO_GROUPING) -> None:
    """Give each value one name over all files. Labels and predictions share theirs."""
    merges = grouping.merges(inputs.sensitive)
    subjects = zip(group_columns(len(inputs.sensitive)), inputs.sensitive, strict=True)
    renames: dict[str, dict[str, str]] = {}
    for role, subject in (("client", "clients"), *subjects, ("classes", "classes")):
        label = role == "classes"
        tallies = inputs.tallies.values()
        texts = (
            set().union(*map(site_checks.class_names, tallies)) if label else inputs.values(role)
        )
        spellings = unify(texts, label=label, merge=inputs.merges_spellings)
        names = {text: spellings.names[code] for text, code in spellings.codes.items()}
        if moves := merges.get(role):
            dropped = (names_in(t.unknown, role) for t in tallies if t.unknown is not None)
            names |= {t: moves[k] for t in texts.union(*dropped) if (k := merge_key(t)) in moves}
        renames[role] = {text: name for text, name in names.items() if text != name}
        inputs.merged_spellings += [
            {"of": subject, "name": name, "spellings": same}
            for name, same in spellings.merged.items()
        ]
        if spellings.merged:
            where = f"the column {subject!r}" if role.startswith("group") else f"the {subject}"
            inputs.note(
                f"Merged spellings in {where}: {spellings.describe()}. "
                "Give --no-merge-spellings to keep them apart."
            )
    classes = renames.pop("classes")
    if inputs.by_score is not None:
        for role, moves in (renames | {"label": classes}).items():
            inputs.by_score.rename(role, moves)
    for path, tally in inputs.tallies.items():
        columns = renames | dict.fromkeys(site_checks.class_roles(tally), classes)
        for role, moves in columns.items():
            if moves:
                inputs.tallies[path] = inputs.tallies[path].renamed(role, moves)


def _check_periods(inputs: Inputs, per: str | None) -> None:
    """Bring all files' periods to one length."""
    dated = {path: tally for path, tally in inputs.tallies.items() if "period" in tally.cells}
    if per is not None and not dated:
        raise InputError(f"--per {per} needs --period COLUMN, or counts files that have periods.")
    if per is not None:
        for path, tally in dated.items():
            own = names_in(pd.concat([tally.cells, tally.unknown]), "period")
            wider = {period: widened(period, per) for period in own}
            inputs.tallies[path] = tally.renamed("period", wider)
            if inputs.by_score is not None:
                inputs.by_score.rename("period", wider)
    in_order(inputs.values("period"))


def _note_lookalikes(inputs: Inputs) -> None:
    """Groups may be codes, so 1 and yes are not merged there as labels are. Say so."""
    for role, column in zip(group_columns(len(inputs.sensitive)), inputs.sensitive, strict=True):
        for same in unify(inputs.values(role), label=True).merged.values():
            inputs.note(
                f"In the column {column!r}, {listed(same)} count as separate groups. If they are "
                "one, write them alike."
            )


def _note_numbers(inputs: Inputs) -> None:
    for role, column in zip(group_columns(len(inputs.sensitive)), inputs.sensitive, strict=True):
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
