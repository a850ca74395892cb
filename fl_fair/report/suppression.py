"""Hides small groups by changing the counts, before any figure is worked out from them.

A *cell* here is one group at one client, and in one period if there are periods. Blanking its
figures would not do, since totals give them back by subtraction. So a group's small cells are
pooled over the clients, then over the periods, and what is still small is left out. Every figure
then comes from a table without a small cell. Only sizes decide, so the choice gives no outcome
away. The outcome's one word is put back from the audit of all rows.
"""

import json
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fl_fair.analysis.survey import Survey
from fl_fair.core.arrays import Table
from fl_fair.core.errors import InputError
from fl_fair.core.limits import FEWEST_PEOPLE
from fl_fair.core.names import Name
from fl_fair.counts.files.cells import UNKNOWN, group_columns, merge_cells
from fl_fair.counts.files.small_groups import few_labels
from fl_fair.counts.scores import ScoreCounts
from fl_fair.counts.table import Counts
from fl_fair.report.subject import Subject, analysis_of, subject_of_run
from fl_fair.report.words.cautions import hiding
from fl_fair.runs import layout
from fl_fair.runs.reading import RunFiles
from fl_fair.runs.summary import counts_by_stage

if TYPE_CHECKING:
    from fl_fair.counts.files.inputs import Inputs

POOLED = "(small groups pooled)"  # the client that holds them
_INPUT_NOTES = "The notes on the input are not shown, since they cover the small groups too."
_RULE_NOTES = (
    "The rule's notes rest in part on small groups, so they are not shown. Read them in rule.json "
    "before you deploy it."
)

Cell = tuple[Name, Name]  # a group and a client


def inputs_without_small(inputs: "Inputs", least: int) -> "Inputs | None":
    """The files without a cell of fewer than `least` rows, or `None` if they have none."""
    tallies = list(inputs.tallies.values())
    names = ["client", *group_columns(len(inputs.sensitive))]
    moves = {"client": POOLED} if len(inputs.values("client")) > 1 else {}
    if all("period" in tally.cells for tally in tallies):
        names.append("period")
        moves["period"] = UNKNOWN
    counted = [tally.cells for tally in tallies]
    dropped = [tally.cells[:0] if tally.unknown is None else tally.unknown for tally in tallies]
    # The rate of the dropped rows is that of those with a decision.
    dropped = [cells.assign(decided=cells["prediction"] != UNKNOWN) for cells in dropped]
    homes = _homes(counted, names, moves, least)
    others = _homes(dropped, [*names, "decided"], dict.fromkeys(moves, UNKNOWN), least)
    kept = [_moved(cells, homes) for cells in counted]
    # Rows that lack one sensitive column keep their label, and count for the other columns.
    left = [_moved(cells, others) for cells in dropped]
    exposed = [_few_labels(parts, names, least) for parts in (kept, left)]
    moved = homes["small"].any() or (others["small"] & others["decided"]).any()
    if not moved and exposed[0].empty and (exposed[1].empty or len(inputs.sensitive) == 1):
        return None
    changed = {}
    for (path, tally), cells, rest in zip(inputs.tallies.items(), kept, left, strict=True):
        unknown = merge_cells([_unlabelled(rest, exposed[1])], without=["decided"])
        changed[path] = replace(
            tally,
            cells=merge_cells([_unlabelled(cells, exposed[0])]),
            unknown=None if tally.unknown is None else unknown,
        )
    by_score = None
    if inputs.by_score is not None and set(names) <= set(inputs.by_score.cells):
        by_score = copy(inputs.by_score)
        by_score.keep(_unlabelled(_moved(by_score.cells, homes), exposed[0]))
    # A note can tell on a hidden row, as one on its spelling of a decision does.
    notes = [_INPUT_NOTES] if inputs.notes else []
    return replace(
        inputs, tallies=changed, by_score=by_score, merged_spellings=[], notes=notes, doubts=[]
    )


def _few_labels(parts: list[pd.DataFrame], names: list[str], least: int) -> pd.MultiIndex:
    """The names under which too few people have a label. They count as having none."""
    cells = pd.concat(parts, ignore_index=True)
    if "label" in cells:  # A site may have been counted without labels.
        cells["label"] = cells["label"].fillna(UNKNOWN)
    return _keys(cells[few_labels(cells, names, least) & (least > 0)], names)


def _unlabelled(cells: pd.DataFrame, keys: pd.MultiIndex) -> pd.DataFrame:
    if keys.empty or "label" not in cells:
        return cells
    exposed = _keys(cells, list(map(str, keys.names))).isin(keys)
    return cells.assign(label=cells["label"].mask(exposed, UNKNOWN))


def _homes(
    parts: list[pd.DataFrame], names: list[str], moves: Mapping[str, str], least: int
) -> pd.DataFrame:
    """By each cell's names: its new ones, whether it is `small`, and whether it is `kept`.

    Several files may share a client, so a cell's size is the sum over all `parts`.
    """
    sizes = pd.concat(parts).groupby(names)["rows"].sum()
    homes = sizes.index.to_frame(index=False).assign(rows=sizes.to_numpy())

    def small() -> pd.Series:
        return homes.groupby(names)["rows"].transform("sum") < least

    homes["small"] = small() & (least > 0)  # Privacy noise can make a size negative.
    for role, name in moves.items():
        homes.loc[small(), role] = name
    return homes.assign(kept=~small()).set_axis(_keys(sizes.reset_index(), names))


def _moved(cells: pd.DataFrame, homes: pd.DataFrame) -> pd.DataFrame:
    """The cells that have a home, under its names."""
    names, kept = list(map(str, homes.index.names)), homes[homes["kept"]]
    places = kept.index.get_indexer(_keys(cells, names))
    found = kept.iloc[places[places >= 0]]
    return cells[places >= 0].assign(**{name: found[name].to_numpy() for name in names})


def _keys(cells: pd.DataFrame, names: list[str]) -> pd.MultiIndex:
    return pd.MultiIndex.from_frame(cells[names].astype(object))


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
        subject = replace(subject, rule_lead=[*lead, _RULE_NOTES], rule_notes=())
    if subject.audit is None:
        alerts = [*subject.alerts, hiding(least, whole.audit.site)]
        return replace(subject, alerts=alerts, outcome_without_figures=whole.audit.outcome)
    audit = replace(subject.audit, hidden_below=least, outcome_with_hidden=whole.audit.outcome)
    audit = replace(audit, rule_flaw=whole.audit.rule_flaw)
    return replace(subject, audit=audit)


def fewest_people(run: RunFiles, asked: int | None) -> int:
    """The size under which a run's groups are hidden. Unasked, that is for real sites only."""
    if asked is not None:
        return asked
    return 0 if _nobody_to_protect(run) else FEWEST_PEOPLE


def has_small_cells(run: RunFiles, least: int) -> bool:
    tables: list[Counts | ScoreCounts] = [*run.counts]
    if run.postprocessing is not None:
        tables += [run.postprocessing.counts, run.postprocessing.score_counts]
    return least > 0 and any(_small(table, least) for table in tables)


def _nobody_to_protect(run: RunFiles) -> bool:
    """Whether one user holds all rows, or else privacy noise already covers every cell."""
    if run.config.get("runtime", {}).get("name") in ("inprocess", "ray"):
        return True
    return all(table.noise is not None and table.noise.variance.all() for table in run.counts)


def run_without_small(run: RunFiles, least: int) -> RunFiles:
    """The run's tables without their small cells."""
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


def _rows(table: Counts | ScoreCounts) -> Table:
    """The rows by `[group, client, ...]`. Weights stand in for rows that are not known."""
    plain = table.row_counts if isinstance(table, Counts) else None
    return np.asarray(table.array if plain is None else plain)


def _small(table: Counts | ScoreCounts, least: int) -> set[Cell]:
    """The cells with too few rows. With privacy noise, their noisy size decides."""
    rows = _rows(table)
    small = (rows.sum(axis=(2, 3)) < least) & rows.any(axis=(2, 3))
    return {(table.groups[z], table.clients[s]) for z, s in np.argwhere(small)}


def _kept(table: Counts | ScoreCounts, least: int, hidden: set[Cell]) -> NDArray[np.bool_]:
    """Which `[group, client]` cells are neither small nor hidden elsewhere."""
    gone = hidden | _small(table, least)
    return np.array([[(z, s) not in gone for s in table.clients] for z in table.groups])


def _counts_without(counts: Counts, least: int, hidden: set[Cell]) -> Counts:
    kept = _kept(counts, least, hidden)[..., None, None]
    enough = (_rows(counts) * ~kept).sum(axis=(1, 2, 3), keepdims=True) >= least

    def pooled(cells: Any) -> Table:
        cells = np.asarray(cells)
        pool: Table = (cells * ~kept).sum(axis=1, keepdims=True) * enough
        return np.concatenate([cells * kept, pool], axis=1)

    filled = np.count_nonzero(pooled(counts.array), axis=(2, 3))
    groups, clients = np.flatnonzero(filled.any(axis=1)), np.flatnonzero(filled.any(axis=0))
    if len(groups) < 2:
        raise InputError("Fewer than two groups are left to compare.")

    def cut(cells: Any) -> Table:
        return pooled(cells)[np.ix_(groups, clients)]

    return Counts(
        cut(counts.array),
        groups=[counts.groups[z] for z in groups],
        clients=[(*counts.clients, POOLED)[s] for s in clients],
        classes=counts.classes,
        pos_label=counts.pos_label,
        row_counts=None if counts.row_counts is None else cut(counts.row_counts),
        noise=counts.noise and counts.noise.map(cut),
    )


def _scores_without(scores: ScoreCounts, least: int, hidden: set[Cell]) -> ScoreCounts:
    kept = _kept(scores, least, hidden)[..., None, None]
    noise = scores.noise and scores.noise.map(lambda draws: draws * kept)
    return replace(scores, array=np.asarray(scores.array) * kept, noise=noise)
