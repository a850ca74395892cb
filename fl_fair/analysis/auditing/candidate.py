"""A second model against the present one, on the same people and at the same volume.

Both decide the same rows, so only the rows on which they disagree make their difference uncertain.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import ndtri

from fl_fair.analysis.auditing.breakdown import FEW_ROWS
from fl_fair.analysis.auditing.concerns import Concern
from fl_fair.analysis.auditing.findings import Findings
from fl_fair.analysis.auditing.impact import SMALL_SHARE
from fl_fair.analysis.auditing.labels import with_labels
from fl_fair.analysis.rates import LEVEL
from fl_fair.core.arrays import Floats, Table, plain_values, ratio
from fl_fair.core.errors import InputError
from fl_fair.core.names import Name
from fl_fair.core.notions import NOTIONS, NotionName
from fl_fair.counts.bins import Bins
from fl_fair.counts.cells import Cells
from fl_fair.counts.table import Counts

# A candidate is as good if it loses at most this share of the present model's lead over a lottery.
TOLERANCE = 0.05
# Volumes are the same if they differ by at most this share of the rarer decision.
_SAME_VOLUME = 0.05
_MOST_GROUPS = 20
# In standard errors: which way the candidate's scores run must be this clear.
_CLEAR = 4


@dataclass(frozen=True)
class Pair:
    """A figure of both models, and the candidate's `change` in it with a paired 95% interval."""

    present: float
    candidate: float
    change: float
    low: float
    high: float


@dataclass(frozen=True)
class GroupPair:
    """One group's selection rate, which is `None` where privacy noise hides its rows.

    It `falls_behind` if the candidate lowers that to below everybody's, both beyond chance.
    """

    name: Name
    rows: int | None
    rate: Pair | None
    falls_behind: bool


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """How the second model compares.

    Attributes:
        cutoff: For scores, the edge of a bin at which they come nearest to the present volume.
        high_is_favourable: Which way they run, as the present decisions or the labels show.
        lots: The share of the rows whose decision is drawn by lot to meet that volume exactly.
        volume: The share of favourable decisions. For predictions, it may differ.
        gap: The largest gap between two of the `compared` groups, under the audit's notion.
        compared: The largest groups that have 30 rows and 2% of all, and those that the present
            model clearly treats differently. Any other small one's noise would hide every change.
        behind: The group at the low end of the present model's largest gap.
        fairer: `None` unless the gap grows beyond chance, or else shrinks and that group gains on
            the others. A gap also shrinks if two better-off groups only trade places.
        owed_to_lots: Whether the lots alone made it look fairer, less fair or less accurate. A
            lottery is fair and inaccurate, so each such finding must also hold if the rows in the
            bin of the cut-off keep their present decisions.
        accuracy: `None` unless the labels speak for the rows of both decisions.
        tolerance: The accuracy that it may lose and still be as good.
        quality: What the interval of that change shows.
        audit: The candidate's own, at its `cutoff`.
    """

    cutoff: float | None
    high_is_favourable: bool | None
    lots: float
    volume: Pair
    same_volume: bool
    gap: Pair | None
    compared: tuple[Name, ...]
    behind: Name | None
    fairer: bool | None
    owed_to_lots: bool
    accuracy: Pair | None
    tolerance: float | None
    quality: Literal["better", "as_good", "worse", "unproven"] | None
    groups: tuple[GroupPair, ...]
    audit: Findings


class _Rates(NamedTuple):
    """Both models' rates, by `[model, ...]`, and their covariances, by `[model, model, ...]`."""

    values: Floats
    covariances: Floats

    def pair(self, at: int | tuple[()] = (), tail: float = LEVEL / 2) -> Pair:
        (present, candidate), ((own, both), (_, other)) = self.values.T[at], self.covariances.T[at]
        change, margin = candidate - present, -ndtri(tail) * np.sqrt(own + other - 2 * both)
        figures = present.clip(0, 1), candidate.clip(0, 1), change, change - margin, change + margin
        return Pair(*map(float, figures))


def compare_models(
    table: Counts,
    bins: Bins | None,
    notion: NotionName,
    audit: Callable[[Counts], Findings],
    concerns: Sequence[Concern] = (),
) -> Candidate:
    """The table's last axis has the candidate's classes, or else the `bins` of its score.

    The `concerns` are those about the present model.
    """
    if table.controls:
        raise InputError("These counts have both controls and a second model. Count them again.")
    if NOTIONS[notion].by_prediction:
        raise InputError(f"--against compares decisions, and so cannot go with {notion}.")
    good, everybody = table.positive, table.cells.einsum("zsypa->zypa")
    cells, labelled = everybody.sum(1), None
    if with_labels(table) is not None:
        labelled = everybody[:, : len(table.classes)]
    if not cells.sum().has_rows:
        raise InputError("The privacy noise hides the rows, so the models cannot be compared.")
    high = cutoff = None
    chances = decided = (np.arange(2) == good).astype(float)
    rises = _high_is_favourable(cells.sum(0), labelled, good)
    if bins is None and rises == (good == 0):
        raise InputError(
            "The predictions of --against are mostly the opposite of the present ones. Write both "
            "models' classes in one code."
        )
    if bins is not None:
        if (high := rises) is None:
            raise InputError(
                "The scores of --against go clearly with neither the present decisions nor any "
                "labels, so it is not known which way they run. Check the column, or give that "
                "model's predictions."
            )
        chances, decided, cutoff = _at_same_volume(cells.sum(0).count, bins, good, high=high)
    # What each model gives the rows of a cell, by [model, prediction, against].
    present = (np.arange(2) == good)[:, None]
    selects = np.array(np.broadcast_arrays(present, chances), dtype=float)
    keeps = np.array([selects[0], _keeping_decisions(chances, cells.sum(0).count, good)])

    volume = _rates(cells.sum(0), selects).pair()
    rarer = min(volume.present, 1 - volume.present)
    slices = cells[None]
    if labelled is not None and NOTIONS[notion].needs_labels:
        slices = labelled.swapaxes(0, 1)[NOTIONS[notion].slice_labels(2, good)]
    named = {name for c in concerns if c.client is None for name in (c.group, c.other_group)}
    compared = _largest(slices.sum((2, 3)), [table.groups.index(name) for name in named])
    gap = behind = fairer = None
    owed_to_lots = False
    if len(compared) > 1:
        gap, at, fairer = _fairness(slices[:, compared], selects)
        behind = table.groups[compared[at]]
        if fairer is not None and fairer != _fairness(slices[:, compared], keeps)[2]:
            fairer, owed_to_lots = None, True
    accuracy = tolerance = quality = None
    if labelled is not None:
        accuracy, tolerance = _accuracy(labelled.sum(0), selects, good)
        quality = _quality(accuracy, tolerance)
        if quality == "worse" and _quality(*_accuracy(labelled.sum(0), keeps, good)) != quality:
            quality, owed_to_lots = "unproven", True
    drawn = cells.count.sum(axis=(0, 1))[chances % 1 > 0].sum() / cells.count.sum()
    classes = np.eye(2, dtype=np.int64)[np.where(decided, good, 1 - good)]
    own = table.without("against").replace(cells=table.cells.sum(3).map(lambda t: t @ classes))
    return Candidate(
        cutoff=cutoff,
        high_is_favourable=high,
        lots=max(float(drawn), 0),
        volume=volume,
        same_volume=abs(volume.change) <= _SAME_VOLUME * rarer,
        gap=gap,
        compared=tuple(table.groups[at] for at in compared),
        behind=behind,
        fairer=fairer,
        owed_to_lots=owed_to_lots,
        accuracy=accuracy,
        tolerance=tolerance,
        quality=quality,
        groups=_groups(table.groups, cells, selects, volume.candidate),
        audit=audit(own),
    )


def _high_is_favourable(cells: Cells, labelled: Cells | None, good: int) -> bool | None:
    """By whether the favourable decisions, or failing that the labels, have the higher scores."""
    tables = [cells] if labelled is None else [cells, labelled.einsum("zypa->ya")]
    for table in tables:
        everybody, sizes = table.count.sum(axis=0), table.count.sum(axis=1, keepdims=True)
        ranks = everybody.cumsum() - everybody / 2
        means = ratio(table.count @ ranks, sizes[:, 0])
        slopes = ratio(ranks - everybody @ ranks / everybody.sum(), sizes)
        error = np.sqrt((_uncertainty(table) * slopes**2).sum())
        if abs(lead := means[good] - means[1 - good]) > _CLEAR * error:
            return bool(lead > 0)
    return None


def _at_same_volume(
    cells: Table, bins: Bins, good: int, *, high: bool
) -> tuple[Floats, Floats, float | None]:
    """Each bin's chance of the favourable decision; and the same without lots, with its cut-off."""
    step = -1 if high else 1  # The bins are taken from the favourable end.
    rows, volume = cells.sum(axis=0)[::step], cells[good].sum()
    reached = rows.cumsum()
    last = min(int(np.searchsorted(np.maximum.accumulate(reached), volume)), len(rows) - 1)
    chances = (np.arange(len(rows)) < last).astype(float)
    chances[last] = np.clip(1 - ratio(reached[last] - volume, rows[last], undefined=0), 0, 1)
    taken = int(np.clip(last + (chances[last] >= 0.5), 1, len(rows) - 1))
    decided = (np.arange(len(rows)) < taken).astype(float)
    return chances[::step], decided[::step], bins.edges[::step][taken - 1]


def _keeping_decisions(chances: Floats, cells: Table, good: int) -> Floats:
    """The `chances` by `[prediction, bin]`, if a bin's places go first to those who have one."""
    rows = cells.clip(0)
    places, found = chances * rows.sum(axis=0), np.empty(rows.shape)
    found[good] = ratio(places, rows[good], undefined=0)
    found[1 - good] = ratio(places - rows[good], rows[1 - good], undefined=0)
    return np.where(chances % 1 > 0, found.clip(0, 1), chances)


def _uncertainty(cells: Cells) -> Floats:
    return cells.sampling_variance.clip(0) + cells.noise_variance


def _rates(cells: Cells, gives: Floats) -> _Rates:
    """The mean of what each model `gives`, by `[model, a, b]`, over `[..., a, b]` cells."""
    sizes = cells.sum((-2, -1))
    size = np.where(sizes.has_rows, sizes.count, np.nan)
    values = np.einsum("...ab,mab->m...", cells.count, gives) / size
    apart = np.expand_dims(gives, tuple(range(1, values.ndim))) - values[..., None, None]
    squares = np.einsum("...ab,m...ab,n...ab->mn...", _uncertainty(cells), apart, apart)
    # Half a row in each of the four kinds, as in Agresti and Min (2005), so that models which never
    # disagreed on these rows are not taken to be the same.
    kinds = np.array([[0, 0, 1, 1], [0, 1, 0, 1]]).reshape(2, 4, *[1] * (values.ndim - 1))
    apart = kinds - values[:, None]
    squares += np.einsum("mk...,nk...->mn...", apart, apart) * sizes.design_effect**2 / 2
    return _Rates(values, squares / size**2)


def _largest(sizes: Cells, named: Collection[int]) -> list[int]:
    """The groups to compare, from their sizes by `[slice, group]`."""
    rows = sizes.sizes.sum(axis=0)
    enough = (sizes.has_rows & (sizes.sizes >= FEW_ROWS)).all(axis=0)
    enough &= rows >= min(SMALL_SHARE * rows.sum(), np.sort(rows)[-2])
    order = np.argsort(-rows, kind="stable")
    clear = [at for at in named if sizes.has_rows[:, at].all()]
    return sorted({*order[enough[order]][:_MOST_GROUPS].tolist(), *clear})


def _fairness(slices: Cells, selects: Floats) -> tuple[Pair, int, bool | None]:
    """The gap, the place of the group that is `behind`, and whether the candidate is `fairer`."""
    rates = _rates(slices, selects)
    gap, (at, gains) = _gap(rates), _behind(rates, slices.count.sum(axis=(2, 3)))
    return gap, at, gap.high < 0 if gap.low > 0 or (gap.high < 0 and gains) else None


def _gap(rates: _Rates) -> Pair:
    """The largest gap of each model, from rates by `[slice, group]`.

    Which gap is a model's largest is itself uncertain, and the one that looks so tends to shrink on
    its own. So the candidate's gaps are each held against all of the present ones.
    """
    slices, groups = rates.values.shape[1:]
    pairs = np.array([*permutations(range(groups), 2)])
    signs = np.kron(np.eye(slices), np.eye(groups)[pairs[:, 0]] - np.eye(groups)[pairs[:, 1]])
    present, candidate = rates.values.reshape(2, -1) @ signs.T
    (own, both), (_, other) = rates.covariances.reshape(2, 2, -1)
    # By [the candidate's gap, the present one].
    changes = candidate[:, None] - present
    variances = (signs**2 @ other)[:, None] + signs**2 @ own - 2 * (signs * both) @ signs.T
    margins = -ndtri(LEVEL / 2 / len(signs)) * np.sqrt(variances)
    low, high = (changes - margins).max(axis=0).min(), (changes + margins).min(axis=1).max()
    figures = present.max(), candidate.max(), candidate.max() - present.max(), low, high
    return Pair(*map(float, figures))


def _behind(rates: _Rates, sizes: Table) -> tuple[int, bool]:
    """The place of the group that is furthest behind, and whether it gains on the others."""
    part = np.ptp(rates.values[0], axis=1).argmax()
    at = int(rates.values[0, part].argmin())
    signs = -sizes[part] / (sizes[part].sum() - sizes[part, at])
    signs[at] = 1
    lead = _Rates(rates.values[:, part] @ signs, rates.covariances[:, :, part] @ signs**2)
    return at, lead.pair().low > 0


def _accuracy(cells: Cells, selects: Floats, good: int) -> tuple[Pair, float]:
    """From `[label, prediction, against]` cells. It comes with its tolerance."""
    deserved = (np.arange(2) == good)[:, None, None]
    right = np.where(deserved, selects[:, None], 1 - selects[:, None]).reshape(2, 4, -1)
    accuracy = _rates(cells.map(lambda table: table.reshape(4, -1)), right).pair()
    confusion = cells.count.sum(axis=2) / cells.count.sum()
    lottery = confusion.sum(axis=0) @ confusion.sum(axis=1)
    return accuracy, TOLERANCE * max(accuracy.present - float(lottery), 0)


def _quality(accuracy: Pair, tolerance: float) -> Literal["better", "as_good", "worse", "unproven"]:
    if accuracy.low > 0:
        return "better"
    if accuracy.low >= -tolerance:
        return "as_good"
    return "worse" if accuracy.high < 0 else "unproven"


def _groups(
    names: tuple[Name, ...], cells: Cells, selects: Floats, volume: float
) -> tuple[GroupPair, ...]:
    rates, sizes = _rates(cells, selects), cells.sum((1, 2))
    tail = LEVEL / len(names)
    below = rates.values[1] - ndtri(tail) * np.sqrt(rates.covariances[1, 1]) < volume
    found = []
    for at, (name, rows) in enumerate(zip(names, plain_values(sizes.shown_rows), strict=True)):
        falls = bool(below[at] and rates.pair(at, tail).high < 0)
        found.append(GroupPair(name, rows, rates.pair(at) if sizes.has_rows[at] else None, falls))
    return tuple(found)
