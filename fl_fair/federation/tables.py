"""One client's counts as they travel, and many of them as one table."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fl_fair.core.errors import InputError
from fl_fair.core.limits import check_cells, check_size
from fl_fair.core.names import Name, as_name, in_other_codes, sort_key, warn_of_codes
from fl_fair.counts.bins import Bins, Scale
from fl_fair.counts.noise import CellNoise, joined_noise, read_cells, stored_cells
from fl_fair.counts.scores import ScoreCounts
from fl_fair.counts.table import Counts

# Far above any client's rows, and low enough that no sum of cells overflows.
_LARGEST_COUNT = 2**40

UNNAMED = ""
# Groups, classes, the positive class, and whether the labels are known.
TableAxes = tuple[tuple[Name, ...], tuple[Name, ...], Name | None, bool]


class Cells(NamedTuple):
    """Counts without names, and their privacy noise if they have any."""

    array: NDArray[np.int64]
    noise: CellNoise | None = None


class BinnedScores(NamedTuple):
    """A client's rows by `[group, label, bin]`, where a high score predicts the class `high`."""

    bins: Bins
    high: Name
    cells: Cells


@dataclass(frozen=True, kw_only=True)
class ClientTable:
    """Unlike `Counts`, it may be all zero: a tiny client can have no test rows."""

    client: Name
    groups: tuple[Name, ...]
    classes: tuple[Name, ...]
    pos_label: Name | None
    array: NDArray[np.int64]  # [group, label, prediction]
    noise: CellNoise | None = None
    scores: BinnedScores | None = None
    left_out: int | None = None  # from a private `counts_record`, with noise for its `epsilon`

    @property
    def rows(self) -> int:
        """With noise it is an estimate, and never 0, since no rows look like a few."""
        return max(int(self.array.sum()), 1 if self.noise else 0)

    @property
    def axes(self) -> TableAxes:
        return self.groups, self.classes, self.pos_label, self.array.shape[1] > 1

    @property
    def epsilon(self) -> float:
        """What its tables spend together, or 0 if they are exact."""
        noises = self.noise, self.scores and self.scores.cells.noise
        return sum(max(noise.epsilons) for noise in noises if noise)

    def to_json(self) -> str:
        names = {key: getattr(self, key) for key in ("client", "groups", "classes", "pos_label")}
        if self.scores is not None:
            bins, high, cells = self.scores
            names["scores"] = {**vars(bins), "score_for": high, **sent_cells(*cells)}
        if self.left_out is not None:
            names["left_out"] = self.left_out
        return json.dumps(names | sent_cells(self.array, self.noise), separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str, *, unnamed: Name = UNNAMED) -> "ClientTable":
        """Raises ValueError, TypeError or KeyError on a malformed table."""
        plain = json.loads(text)
        groups, classes = (tuple(map(as_name, plain[key])) for key in ("groups", "classes"))
        array, noise = received_cells(plain)
        size = len(classes)
        if array.shape not in ((len(groups), size, size), (len(groups), 1, size)) or size < 2:
            raise ValueError(
                f"its counts have the shape {list(array.shape)}, "
                f"for {len(groups)} groups and {size} classes"
            )
        if len(set(groups)) < len(groups) or len(set(classes)) < size:
            raise ValueError("its counts name a group or a class twice")
        scores = None
        if (binned := plain.get("scores")) is not None:
            bins = Bins(binned["low"], binned["high"], tuple(binned["edges"]))
            scores = BinnedScores(bins, as_name(binned["score_for"]), received_cells(binned))
            fits = array.shape[1:] == (2, 2) and scores.high in classes
            if not fits or scores.cells.array.shape != (len(groups), 2, len(bins)):
                raise ValueError("its counts by score bin do not fit its groups, classes and bins")
        return cls(
            scores=scores,
            left_out=int(plain["left_out"]) if noise and "left_out" in plain else None,
            client=unnamed if plain["client"] == UNNAMED else as_name(plain["client"]),
            groups=groups,
            classes=classes,
            pos_label=None if plain["pos_label"] is None else as_name(plain["pos_label"]),
            array=array,
            noise=noise,
        )


def sent_cells(array: NDArray[np.int64], noise: CellNoise | None) -> dict[str, Any]:
    """Noisy cells travel under another key, so that no older server takes them for exact."""
    return stored_cells(array, noise) if noise else {"array": array.tolist()}


def received_cells(plain: Mapping[str, Any]) -> Cells:
    cells, noise = read_cells(plain) if "noise" in plain else (plain["array"], None)
    array, least = np.array(cells), -_LARGEST_COUNT if noise else 0
    if array.dtype.kind != "i" or array.min() < least or array.max() > _LARGEST_COUNT:
        raise ValueError("its counts are negative, or are not whole numbers of rows")
    return Cells(array, noise)


def combine(tables: Sequence[ClientTable]) -> Counts:
    """The clients' tables side by side, with groups and classes matched by name."""
    first, given = tables[0], tables
    if any(table.axes != first.axes for table in tables):
        if len({table.axes[2:] for table in tables}) > 1:
            raise InputError(
                "The clients' counts differ in pos_label, or only some have labels. "
                "Call counts_record in the same way at every client."
            )
        groups = _union(table.groups for table in tables)
        classes = _union(table.classes for table in tables)
        check_size(groups=len(groups), clients=len(tables), classes=len(classes))
        tables = [_widen(table, groups, classes) for table in tables]
        first = tables[0]
    stack, shapes = partial(np.stack, axis=1), (table.array.shape for table in tables)
    counts = Counts(
        stack([table.array for table in tables]),
        groups=first.groups,
        clients=[table.client for table in tables],
        classes=first.classes,
        pos_label=first.pos_label,
        noise=joined_noise([table.noise for table in tables], shapes, stack),
    )
    if counts.noise is None and (sides := _other_codes(given, counts)):
        warn_of_codes(sides, stacklevel=2)
    return counts


def combine_scores(
    tables: Sequence[ClientTable], counts: Counts
) -> tuple[ScoreCounts, Scale] | None:
    """The rows of `counts` by score bin, and the scores' scale, if every client sent them."""
    sent = {table.client: table.scores for table in tables if table.scores is not None}
    kinds = {(scores.bins, scores.high): client for client, scores in sent.items()}
    if len(kinds) > 1 or (kinds and len(counts.classes) > 2):
        found = (f"{client!r} has {bins} for {high!r}" for (bins, high), client in kinds.items())
        raise InputError(
            f"The clients differ in their score bins, edges or classes: {'; '.join([*found][:3])}. "
            "Call counts_record with the same bins and score_for at every client."
        )
    if len(sent) < len(tables):
        return None
    ((bins, high),) = kinds
    turn = high != counts.pos_label
    check_cells(counts.array.size // 2 * len(bins), "bins", "Give fewer bins.")
    groups = {name: place for place, name in enumerate(counts.groups)}
    by_client = {table.client: table for table in tables}

    def join(parts: list[NDArray[Any]]) -> NDArray[np.int64]:
        array = np.zeros((*counts.array.shape[:3], len(bins)), dtype=np.int64)
        for at, (client, part) in enumerate(zip(counts.clients, parts, strict=True)):
            own = by_client[client]
            labels = [own.classes.index(name) for name in counts.classes]
            array[[groups[name] for name in own.groups], at] = part[:, labels, :: -1 if turn else 1]
        return array

    arrays, noises = zip(*(sent[client].cells for client in counts.clients), strict=True)
    scores = ScoreCounts(
        groups=counts.groups,
        clients=counts.clients,
        classes=counts.classes,
        pos_label=counts.pos_label,
        edges=bins.rule_edges(turned=turn),
        array=join(list(arrays)),
        noise=joined_noise(noises, (array.shape for array in arrays), join),
    )
    return scores, Scale(turn, (bins.low, bins.high))


def _other_codes(tables: Sequence[ClientTable], counts: Counts) -> dict[str, Sequence[Name]]:
    """Two sets of classes that look like different codes, by where they were found."""
    if len(counts.classes) == 2:
        return {}
    holders: dict[tuple[Name, ...], Name] = {}
    for table in tables:
        holders.setdefault(table.classes, table.client)
    if counts.has_labels:
        labels, predictions = _used(counts.array, counts.classes)
        if in_other_codes(labels, predictions):
            return {"the clients' labels": labels, "their predictions": predictions}
        # A small client can look odd by chance, but not in a class that all lack on one side.
        one_sided = set(labels) ^ set(predictions)
        if one_sided and len(holders) > 1:
            for table in tables:
                own, predicted = _used(table.array, table.classes)
                if one_sided & {*own, *predicted} and in_other_codes(own, predicted):
                    return {
                        f"the labels of client {table.client!r}": own,
                        "its predictions": predicted,
                    }
    widest = max(holders, key=len)
    if len(widest) < len(counts.classes):
        for classes, client in holders.items():
            # Codes that start alike, as 0 and 1 beside 0 and 2, are clients with different classes.
            if classes[0] != widest[0] and in_other_codes(widest, classes):
                where = "the counts of client {!r}".format
                return {where(holders[widest]): widest, where(client): classes}
    return {}


def _used(array: NDArray[Any], classes: tuple[Name, ...]) -> tuple[list[Name], list[Name]]:
    """The classes that occur as labels, and those that occur as predictions."""
    confusion = array.reshape(-1, *array.shape[-2:]).sum(axis=0)
    labels, predictions = (np.flatnonzero(confusion.sum(axis)) for axis in (1, 0))
    return [classes[at] for at in labels], [classes[at] for at in predictions]


def _union(lists: Iterable[tuple[Name, ...]]) -> tuple[Name, ...]:
    return tuple(sorted({name for names in lists for name in names}, key=sort_key))


def _widen(table: ClientTable, groups: tuple[Name, ...], classes: tuple[Name, ...]) -> ClientTable:
    predictions = [classes.index(name) for name in table.classes]
    labelled = table.array.shape[1] > 1
    shape = (len(groups), len(classes) if labelled else 1, len(classes))
    rows = [groups.index(name) for name in table.groups]

    def padded(cells: NDArray[Any]) -> NDArray[Any]:
        wide = np.zeros(shape, dtype=cells.dtype)
        wide[np.ix_(rows, predictions if labelled else [0], predictions)] = cells
        return wide

    noise = table.noise and table.noise.map(padded)
    return replace(table, groups=groups, classes=classes, array=padded(table.array), noise=noise)
