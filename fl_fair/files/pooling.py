"""Adds up the files that were read: into one site's tally, or the counts of an audit."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fl_fair.core.bins import Bins
from fl_fair.core.counts import Counts
from fl_fair.core.errors import FlFairWarning, InputError
from fl_fair.core.limits import MAX_CELLS
from fl_fair.core.names import listed
from fl_fair.core.score_counts import ScoreCounts
from fl_fair.files import classes as naming
from fl_fair.files import sites
from fl_fair.files.cells import (
    HIGH,
    LOW,
    Tally,
    counts_of,
    group_columns,
    groups_of,
    merge_cells,
    places_of,
)
from fl_fair.files.classes import evident_positive
from fl_fair.files.inputs import Inputs
from fl_fair.files.periods import in_order
from fl_fair.files.scores import MAX_SCORE_CELLS
from fl_fair.files.spelling import unify


def one_site(inputs: Inputs) -> Tally:
    """What a site sends. It may hold one group or one class, since other sites can add more."""
    first = next(iter(inputs.tallies.values()))
    cells = merge_cells([tally.cells for tally in inputs.tallies.values()])
    unknown = merge_cells([t.unknown for t in inputs.tallies.values() if t.unknown is not None])
    site = replace(first, cells=cells, dropped_rows=inputs.dropped_rows, unknown=unknown)
    classes = sorted(sites.class_names(site))
    if len(classes) > 2:
        _check_classes(inputs, classes)
    # Among more than two classes, the named one may be seen only at other sites.
    if len(classes) == 2:
        for option, wanted in (("--positive", site.positive), ("--score-for", site.score_for)):
            if wanted is not None:
                naming.find_class(option, wanted, classes)
    _note_direction(inputs)
    return site


def pool(inputs: Inputs, *, positive: str | None = None, needs_positive: bool = False) -> Counts:
    """The counts of all rows.

    Args:
        positive: The favourable class, in any spelling. It overrides the sites' choice.
        needs_positive: Whether to refuse to guess it, since the figures depend on it.
    """
    tallies = list(inputs.tallies.values())
    groups = group_columns(len(inputs.sensitive))
    sensitive = [_ordered(inputs.values(role)) for role in groups]
    if all(len(names) == 1 for names in sensitive):
        raise InputError(
            f"There is only one group, {listed(names[0] for names in sensitive)} in "
            f"{listed(inputs.sensitive)}, and fairness compares at least two. Check "
            "--sensitive, or add the other sites' files."
        )
    positive = sites.agreed_positive(inputs.tallies) if positive is None else positive
    seen = sorted(frozenset().union(*map(sites.class_names, tallies)))
    _check_classes(inputs, seen)
    named = [name for name in (positive, *(tally.score_for for tally in tallies)) if name]
    classes = sorted(naming.complete(_ordered(set(seen)), named), key=_class_order)
    chosen = (
        evident_positive(classes)
        if positive is None
        else naming.find_class("--positive", positive, classes)
    )
    _note_direction(inputs)
    highs = _high_classes(inputs, classes, chosen)
    if len(homes := {high: path for path, high in highs.items()}) > 1:
        found = ", and ".join(f"{high!r} in {path}" for high, path in homes.items())
        inputs.note(f"A high score predicts {found}. Do the sites' scores really differ so?")
    cells = merge_cells(_decided(inputs, classes, highs), without=["period", "bin"])
    if chosen is None:
        which = f"Which of {listed(classes)} is the favourable class? Give --positive."
        if needs_positive:
            raise InputError(which)
        chosen = classes[-1]
        inputs.note(f"{which} Rates and their ratios are those of {chosen!r}.")
    clients = _ordered(inputs.values("client"))
    counts = counts_of(
        cells,
        groups=groups_of(cells, sensitive),
        clients=clients,
        classes=classes,
        pos_label=chosen,
    )
    if len(classes) == 2 and counts.accuracy is not None and counts.accuracy < 0.4:
        scored = any(tally.threshold is not None for tally in tallies)
        hint = "Does a high score mean the other class (--score-for)?" if scored else ""
        inputs.note(
            f"Only {counts.accuracy:.0%} of the predictions are right. "
            f"{hint or 'Are the two classes swapped?'}"
        )
    return counts


def by_period(inputs: Inputs, counts: Counts) -> dict[str, Counts]:
    """The pooled `counts` split by period, from first to last, each along the same axes.

    It is empty unless every file has periods. A period without rows is left out.
    """
    if any("period" not in tally.cells for tally in inputs.tallies.values()):
        return {}
    classes, positive = list(map(str, counts.classes)), str(counts.pos_label)
    parts = _decided(inputs, classes, _high_classes(inputs, classes, positive))
    periods = dict(iter(merge_cells(parts, without=["bin"]).groupby("period")))
    _check_cells(len(periods) * counts.array.size, "periods", "Give --per quarter or --per year.")
    axes = {axis: getattr(counts, axis) for axis in ("groups", "clients", "classes", "pos_label")}
    return {
        period: counts_of(periods[period], **axes)
        for period in in_order(list(map(str, periods)))
        if "weight" not in periods[period] or periods[period]["weight"].any()
    }


def each_alone(inputs: Inputs, counts: Counts) -> dict[str, tuple[Inputs, Counts]]:
    """For each sensitive column, the files as if read by it alone, and their pooled counts.

    A row that lacks only another column's value counts here, though not in the intersection.
    """
    if len(inputs.sensitive) > 1 and inputs.unknown_rows is None:
        inputs.note(
            "Rows that a site dropped for one sensitive column are missing from the others too. "
            "To keep them, count with --count-unknown."
        )
    result = {}
    for column in inputs.sensitive:
        alone = inputs.alone(column)
        if len(groups := alone.values("group_0")) == 1:
            inputs.note(f"The column {column!r} has only {listed(groups)}, so nothing to compare.")
            continue
        # Pooling the intersection has given the same warnings.
        with warnings.catch_warnings(action="ignore", category=FlFairWarning):
            result[column] = alone, pool(alone, positive=str(counts.pos_label))
    return result


def score_counts(inputs: Inputs, counts: Counts) -> ScoreCounts | None:
    """The rows of the pooled `counts` by bins of their score, from which a fix can be priced.

    It is `None` with weights, without labels or scores, and where the table would be too large.
    """
    bins = sites.shared_bins(inputs.tallies)
    if bins is None and inputs.by_score is None:
        return None
    size = len(counts.groups) * len(counts.clients) * len(bins or ())
    if counts.weighted or not counts.has_labels or size > MAX_SCORE_CELLS:
        return None
    if len(directions := turned(inputs, counts)) > 1:
        return None
    if inputs.by_score is not None:
        return inputs.by_score.binned(counts, high_is_positive=not directions.pop())
    return None if bins is None else in_bins(inputs, counts, bins, turn=directions.pop())


def turned(inputs: Inputs, counts: Counts) -> set[bool]:
    """Whether a high score speaks against the favourable class. Files may differ in this."""
    highs = _high_classes(inputs, list(map(str, counts.classes)), str(counts.pos_label))
    return {high != counts.pos_label for high in highs.values()}


def in_bins(inputs: Inputs, counts: Counts, bins: Bins, *, turn: bool) -> ScoreCounts:
    """The labelled rows of the pooled `counts` in the bins that all files share.

    If `turn` is set, the edges are those of the score with its sign turned. Weights are scaled to
    add up to the number of rows.
    """
    shape = (*counts.array.shape[:3], len(bins))
    _check_cells(math.prod(shape), "bins", "Give fewer --bins.")
    array = np.zeros(shape, dtype=np.float64 if counts.weighted else np.int64)
    for tally in inputs.tallies.values():
        cells, own = tally.cells, np.array((tally.bins or bins).starts)
        places = *places_of(cells, counts), bins.codes(own)[cells["bin"].to_numpy(int)]
        np.add.at(array, places, cells["weight" if counts.weighted else "rows"].to_numpy())
    if counts.weighted:
        array = array * ((counts.rows or 1) / array.sum())
    return ScoreCounts(
        groups=counts.groups,
        clients=counts.clients,
        classes=counts.classes,
        pos_label=counts.pos_label,
        edges=bins.rule_edges(turned=turn),
        array=array[..., ::-1].copy() if turn else array,
        weighted=counts.weighted,
    )


def _check_cells(cells: int, cause: str, way_out: str) -> None:
    if cells > MAX_CELLS:
        raise InputError(
            f"The {cause} make {cells:,} cells, and the limit is {MAX_CELLS:,}. {way_out}"
        )


def _ordered(names: set[str]) -> tuple[str, ...]:
    return unify(names, merge=False).names


def _class_order(name: str) -> tuple[float, str]:
    key = naming.class_key(name)
    return (int(key), name) if key.removeprefix("-").isdecimal() else (float("inf"), key)


def _check_classes(inputs: Inputs, classes: Sequence[str]) -> None:
    tallies = inputs.tallies.values()
    if len(classes) > 2 and any(tally.threshold is not None for tally in tallies):
        raise InputError(
            f"A threshold decides between two classes, but there are {listed(classes)}. "
            "Give --prediction instead, or mark a value as missing with --missing."
        )
    labels, predictions = inputs.values("label"), inputs.values("prediction")
    if labels and all(tally.threshold is None for tally in tallies):
        naming.check_agreement(labels, predictions, inputs.note)


def _decided(inputs: Inputs, classes: Sequence[str], highs: dict[Path, str]) -> list[pd.DataFrame]:
    """Each file's cells, with the classes that its high and low scores stand for."""
    parts = []
    for path, tally in inputs.tallies.items():
        cells = tally.cells
        if path in highs:
            (low,) = set(classes) - {highs[path]}
            cells = cells.assign(prediction=cells["prediction"].map({HIGH: highs[path], LOW: low}))
        parts.append(cells)
    return parts


def _high_classes(inputs: Inputs, classes: Sequence[str], positive: str | None) -> dict[Path, str]:
    """The class that a high score predicts, in each file that was counted from scores."""
    scored = {path: tally for path, tally in inputs.tallies.items() if tally.threshold is not None}
    return {path: _high_class(tally, classes, positive) for path, tally in scored.items()}


def _high_class(tally: Tally, classes: Sequence[str], positive: str | None) -> str:
    # An audit's own --positive must not turn round what a site counted with the default.
    high = tally.score_for or tally.positive or evident_positive(classes) or positive
    if high is None:
        raise InputError(
            f"Which of {listed(classes)} does a high score predict? Give it as "
            "--positive, or as --score-for if it is not the favourable class."
        )
    return naming.find_class("--score-for", high, classes)


def _note_direction(inputs: Inputs) -> None:
    """A score is nearly always the chance of 1, also where 0 is the favourable class."""
    for tally in inputs.tallies.values():
        assumed = tally.positive if tally.threshold is not None and not tally.score_for else None
        if assumed and naming.class_key(assumed) in ("0", "-1"):
            inputs.note(
                f"A high score is taken to predict the positive class, {assumed!r}. If it is the "
                "chance of the other class, read the rows again with --score-for 1."
            )
            return
