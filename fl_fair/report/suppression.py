"""Leaves small groups out of the counts, before anything is worked out from them.

A *cell* here is one group at one client, and in one period if there are periods. Blanking its
figures would not do, since totals give them back by subtraction. Without its rows, no figure
depends on its outcomes. Only the cell's size decides, so that the choice gives none of them away.
"""

import json
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fl_fair.analysis.auditing.breakdown import Flag
from fl_fair.core.arrays import Table
from fl_fair.core.counts import Counts
from fl_fair.core.errors import InputError
from fl_fair.core.names import Name
from fl_fair.core.score_counts import ScoreCounts
from fl_fair.files.cells import group_columns
from fl_fair.report.formats import counted
from fl_fair.report.subject import Subject, analysis_of, subject_of_run
from fl_fair.runs import layout
from fl_fair.runs.reading import RunFiles
from fl_fair.runs.summary import counts_by_stage

if TYPE_CHECKING:
    from fl_fair.files.inputs import Inputs

Cell = tuple[Name, Name]  # a group and a client


def inputs_without_small(inputs: "Inputs", least: int | None) -> tuple["Inputs", tuple[Flag, ...]]:
    """The files without their cells of fewer than `least` rows, and the flag that says so."""
    if least is None:
        return inputs, ()
    keys = ["client", *group_columns(len(inputs.sensitive))]
    by_period = all("period" in tally.cells for tally in inputs.tallies.values())
    keys += ["period"] * by_period
    # Rows that lack one sensitive value count in the audits of the other columns alone.
    parts = [part for t in inputs.tallies.values() for part in (t.cells, t.unknown)]
    sizes = pd.concat(parts).groupby(keys)["rows"].sum()  # Several files may share a client.
    small = sizes.index[sizes < least]

    def large(cells: pd.DataFrame) -> pd.DataFrame:
        return cells[~pd.MultiIndex.from_frame(cells[keys]).isin(small)]

    if len(small):
        tallies = {path: tally.changed(large) for path, tally in inputs.tallies.items()}
        # The bins for pricing a fix were chosen by all rows' scores, so they must go too.
        inputs = replace(inputs, tallies=tallies, by_score=None)
        left = pd.concat(tally.cells for tally in tallies.values())
        _check_left(len(left.drop_duplicates(group_columns(len(inputs.sensitive)))), least)
    return inputs, (_flag(len(small), least, " in a period" * by_period),)


def subject_without_small(run: RunFiles, least: int) -> Subject:
    """A run's report, made afresh from its counts without their small cells."""
    if not run.counts:
        return subject_of_run(run)
    after, analysis = run.postprocessing, analysis_of(run)
    # Privacy noise gives a cell another size in each round. What the audit hides, all rounds must.
    hidden = set().union(*(_small(table, least) for table in counts_by_stage(run)))
    flag = _flag(len(hidden.union(*(_small(table, least) for table in run.counts))), least)
    if flag.kind != "suppressed":
        return _marked(subject_of_run(run), flag)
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
    safe = RunFiles(run.path, run.config, summary, counts, rounds.to_csv(index=False), after)
    return _marked(subject_of_run(safe), flag)


def _marked(subject: Subject, flag: Flag) -> Subject:
    audit = subject.audit
    return replace(subject, audit=audit and replace(audit, flags=(flag, *audit.flags)))


def _flag(cells: int, least: int, when: str = "") -> Flag:
    """The kind `suppressed` keeps an audit's outcome from being `within`."""
    small = f"fewer than {least:,} people at a client{when}"
    caveat = "This is no formal guarantee of privacy."
    if not cells:
        return Flag("none_suppressed", f"No group has {small}, so nothing is hidden. {caveat}")
    # The exact number of rows would give a single cell's size away.
    return Flag(
        "suppressed",
        f"Where a group has {small}, they are left out of every figure, the totals too. That is so "
        f"in {counted(cells, 'case')}, of at most {cells * (least - 1):,} people in all, and "
        f"nothing here says how they are treated. {caveat}",
    )


def _check_left(groups: int, least: int) -> None:
    if groups < 2:
        raise InputError(
            f"With --suppress-below {least}, fewer than two groups are left to compare. Lower it, "
            "or merge clients, periods or groups."
        )


def _small(table: Counts | ScoreCounts, least: int) -> set[Cell]:
    """The cells with too few rows. With privacy noise, their noisy size decides."""
    plain = table.row_counts if isinstance(table, Counts) else None
    if isinstance(table, Counts) and table.rows is None:
        raise InputError("--suppress-below needs numbers of rows, and these counts are weights.")
    rows = np.asarray(table.array if plain is None else plain)
    small = (rows.sum(axis=(2, 3)) < least) & rows.any(axis=(2, 3))
    return {(table.groups[z], table.clients[s]) for z, s in np.argwhere(small)}


def _kept(table: Counts | ScoreCounts, least: int, hidden: set[Cell]) -> NDArray[np.bool_]:
    """Which `[group, client]` cells are neither small nor hidden elsewhere."""
    gone = hidden | _small(table, least)
    return np.array([[(z, s) not in gone for s in table.clients] for z in table.groups])


def _counts_without(counts: Counts, least: int, hidden: set[Cell]) -> Counts:
    kept = _kept(counts, least, hidden) & np.asarray(counts.array).any(axis=(2, 3))
    groups, clients = np.flatnonzero(kept.any(axis=1)), np.flatnonzero(kept.any(axis=0))
    _check_left(len(groups), least)

    def cut(cells: Table) -> Table:
        return (np.asarray(cells) * kept[..., None, None])[np.ix_(groups, clients)]

    return Counts(
        cut(counts.array),
        groups=[counts.groups[z] for z in groups],
        clients=[counts.clients[s] for s in clients],
        classes=counts.classes,
        pos_label=counts.pos_label,
        row_counts=None if counts.row_counts is None else cut(counts.row_counts),
        noise=counts.noise and counts.noise.map(cut),
    )


def _scores_without(scores: ScoreCounts, least: int, hidden: set[Cell]) -> ScoreCounts:
    kept = _kept(scores, least, hidden)[..., None, None]
    noise = scores.noise and scores.noise.map(lambda draws: draws * kept)
    return replace(scores, array=np.asarray(scores.array) * kept, noise=noise)
