"""Hides small groups by changing the counts, before any figure is worked out from them.

A *cell* here is one group at one client, and in one period and one stratum, if any. Blanking
its figures would not do, since totals give them back by subtraction. So a group's small cells are
pooled over the clients, then over the periods, and what is still small is left out. Every figure
then comes from a table without a small cell. Only sizes decide, so the choice gives no outcome
away. The outcome's one word is put back from the audit of all rows.
"""

import json
from dataclasses import replace
from itertools import compress, product
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fl_fair.analysis.auditing.findings import Outcome
from fl_fair.analysis.survey import Survey
from fl_fair.core.arrays import Table
from fl_fair.core.errors import InputError
from fl_fair.core.limits import FEWEST_PEOPLE
from fl_fair.core.names import Name
from fl_fair.counts.files.lines import (
    COUNTED,
    DROPPED,
    UNKNOWN,
    UNLISTED,
    merged,
    people_in,
    with_fate,
)
from fl_fair.counts.files.small_groups import few_labels
from fl_fair.counts.people import COUNTED_APART
from fl_fair.counts.table import Counts
from fl_fair.report.subject import Subject, analysis_of, subject_of_run
from fl_fair.report.words.cautions import HIDDEN_INPUT_NOTES, HIDDEN_RULE_NOTES, hiding
from fl_fair.runs import layout
from fl_fair.runs.reading import RunFiles
from fl_fair.runs.summary import counts_by_stage, is_summed

if TYPE_CHECKING:
    from fl_fair.counts.files.inputs import Inputs

POOLED = "(small groups pooled)"  # the client that holds them

Cell = tuple[Name, ...]  # a group, a client and any stratum


def inputs_without_small(inputs: "Inputs", least: int) -> "Inputs | None":
    """The files without a cell of fewer than `least` rows, or `None` if they have none."""
    if least <= 0:
        return None
    # The rate of the dropped rows is that of those with a decision.
    lines = inputs.lines.assign(decided=inputs.lines["prediction"] != UNKNOWN)
    names = ["client", *inputs.keys, "fate", "decided"]
    pools = {"client": POOLED} if len(inputs.values("client")) > 1 else {}
    if inputs.all_have("period"):
        names.append("period")
        pools["period"] = UNKNOWN

    def small() -> pd.Series:
        """Several files may share a client, so a cell's size is the sum over all of them."""
        sizes = lines.assign(rows=people_in(lines)).groupby(names)["rows"].transform("sum")
        return (sizes < least) & (lines["fate"] != UNLISTED)

    moved = (small() & lines["decided"]).any()
    for role, pool in pools.items():
        homes = np.where(lines["fate"] == COUNTED, pool, UNKNOWN)
        lines[role] = lines[role].mask(small(), homes)
    gone = small()
    lines = with_fate(lines, gone & (lines["fate"] == DROPPED), UNLISTED)
    # Of a private file, not even their number is known.
    private = lines["file"].isin([str(path) for path, each in inputs.files.items() if each.epsilon])
    lines = lines[~gone | ((lines["fate"] == UNLISTED) & ~private)]
    exposed = few_labels(lines, names, least)
    # Rows that lack one sensitive column keep their label, and count for the other columns.
    shown = exposed & ((lines["fate"] == COUNTED) | (len(inputs.sensitive) > 1))
    if not moved and not shown.any():
        return None
    if exposed.any():
        lines = lines.assign(label=lines["label"].mask(exposed, UNKNOWN))
    histograms = inputs.histograms
    if histograms and (inputs.controls or ("period" in names and not histograms.by_period)):
        histograms = None
    # A note can tell on a hidden row, as one on its spelling of a decision does.
    notes = [note if note == COUNTED_APART else HIDDEN_INPUT_NOTES for note in inputs.notes]
    return replace(
        inputs,
        lines=merged(lines, without=["decided"]),
        histograms=histograms,
        suppressed=True,
        merged_spellings=[],
        notes=list(dict.fromkeys(notes)),
        doubts=[],
    )


def with_outcomes_of(whole: Survey, shown: Survey) -> Survey:
    """The survey without small cells, with each outcome as it is on all rows."""
    periods = {
        period: replace(audit, outcome_with_hidden=whole.periods[period].outcome)
        for period, audit in shown.periods.items()
        if period in whole.periods
    }
    return replace(
        shown,
        audit=replace(shown.audit, outcome_with_hidden=whole.audit.outcome),
        periods=periods,
        each={key: with_outcomes_of(whole.each[key], part) for key, part in shown.each.items()},
        unknown_rows=whole.unknown_rows,
        outcome_with_hidden=whole.outcome,
    )


def subject_to_publish(run: RunFiles, least: int | None = None) -> Subject:
    """A run's report without its small cells. By default, that is for real sites only."""
    whole = subject_of_run(run)
    after, least = run.postprocessing, fewest_people(run, least)
    if whole.audit is None or not has_small_cells(run, least):
        return whole
    try:
        subject = subject_of_run(run_without_small(run, least))
    except InputError:  # Too little is left to compare.
        subject = replace(whole, audit=None, before=None, advice=None)
    if after is not None:
        # The rule's notes count who gains and loses among all its fitting rows.
        lead = [after.rule.guarantee] if after.rule.guarantee else []
        subject = replace(subject, rule_lead=[*lead, HIDDEN_RULE_NOTES], rule_notes=())
    if subject.audit is None:
        alerts = [*subject.alerts, hiding(least, whole.audit.site)]
        return replace(subject, alerts=alerts, outcome_without_figures=cast(Outcome, whole.outcome))
    audit = replace(subject.audit, hidden_below=least, outcome_with_hidden=whole.audit.outcome)
    audit = replace(audit, rule_flaw=whole.audit.rule_flaw, model_flaw=whole.audit.model_flaw)
    return replace(subject, audit=audit)


def fewest_people(run: RunFiles, asked: int | None) -> int:
    """The size under which a run's groups are hidden. Unasked, that is for real sites only."""
    if asked is not None:
        return asked
    return 0 if _nobody_to_protect(run) else FEWEST_PEOPLE


def has_small_cells(run: RunFiles, least: int) -> bool:
    tables: list[Counts] = [*run.counts]
    if run.postprocessing is not None:
        tables += [run.postprocessing.counts, run.postprocessing.score_counts]
    return least > 0 and any(_small(table, least) for table in tables)


def _nobody_to_protect(run: RunFiles) -> bool:
    """Whether one user holds all rows, or else privacy noise already covers every cell."""
    if run.config.get("runtime", {}).get("name") in ("inprocess", "ray"):
        return True
    return all(table.totals.noise_variance.all() for table in run.counts)


def run_without_small(run: RunFiles, least: int) -> RunFiles:
    """The run's tables without their small cells."""
    if is_summed(run):
        raise InputError("A small group cannot be taken out of sums over the sites.")
    # Privacy noise gives a cell another size in each round. What the audit hides, all rounds must.
    hidden = set().union(*(_small(table, least) for table in counts_by_stage(run)))
    after, analysis = run.postprocessing, analysis_of(run)
    counts = tuple(_counts_without(table, least, hidden) for table in run.counts)
    if after is not None:
        scores = _scores_without(after.score_counts, least, hidden)
        after = replace(
            after, counts=_counts_without(after.counts, least, hidden), score_counts=scores
        )
    # The validation rows' counts are not stored, so their figures are left out.
    rounds = pd.DataFrame([analysis.figures(table) for table in counts])
    rounds = rounds.join(run.rounds[["round", "partial", "coverage"]])
    rounds = rounds.join(run.rounds[list(layout.NAME_COLUMNS)].map(json.dumps))
    # Without its outcome, the stored audit is not used.
    summary = {key: value for key, value in run.summary.items() if key != "outcome"}
    return RunFiles(run.path, run.config, summary, counts, rounds.to_csv(index=False), after)


def _rows(table: Counts) -> Table:
    """The rows by `[group, client, 1, 1]` and any stratum, or else their weights."""
    cells = table.cells.sum((2, 3), keepdims=True)
    return cells.count if cells.rows is None else cells.rows


def _cells(table: Counts) -> list[Cell]:
    return list(product(table.groups, table.clients, table.axes.get("control", [""])))


def _small(table: Counts, least: int) -> set[Cell]:
    """The cells with too few rows. With privacy noise, their noisy size decides."""
    small = (_rows(table) < least) & table.cells.count.any(axis=(2, 3), keepdims=True)
    return set(compress(_cells(table), small.ravel())) if small.any() else set()


def _kept(table: Counts, least: int, hidden: set[Cell]) -> NDArray[np.bool_]:
    """Which of the `_rows` are neither small nor hidden elsewhere."""
    gone = hidden | _small(table, least)
    return np.reshape([cell not in gone for cell in _cells(table)], _rows(table).shape)


def _counts_without(counts: Counts, least: int, hidden: set[Cell]) -> Counts:
    kept = _kept(counts, least, hidden)
    enough = (_rows(counts) * ~kept).sum(axis=1, keepdims=True) >= least

    def pooled(cells: Any) -> Table:
        cells = np.asarray(cells)
        pool: Table = (cells * ~kept).sum(axis=1, keepdims=True) * enough
        return np.concatenate([cells * kept, pool], axis=1)

    filled = np.count_nonzero(pooled(counts.cells.count), axis=tuple(range(2, len(counts.axes))))
    groups, clients = np.flatnonzero(filled.any(axis=1)), np.flatnonzero(filled.any(axis=0))
    if len(groups) < 2:
        raise InputError("Fewer than two groups are left to compare.")

    return counts.map(
        lambda cells: pooled(cells)[np.ix_(groups, clients)],
        group=[counts.groups[z] for z in groups],
        client=[(*counts.clients, POOLED)[s] for s in clients],
    )


def _scores_without(scores: Counts, least: int, hidden: set[Cell]) -> Counts:
    kept = _kept(scores, least, hidden)
    return scores.map(lambda cells: cells * kept)
