"""What a rule changes for the people that it was fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fl_fair.analysis.fitting.objective import has_labels
from fl_fair.core.arrays import Floats
from fl_fair.core.names import Name
from fl_fair.counts.table import Counts


@dataclass(frozen=True)
class Moves:
    """So many people of a group or a client `gain` the favourable decision, or `lose` it."""

    name: Name
    gain: int
    lose: int


@dataclass(frozen=True)
class Cases:
    """Of the `rows` with a true `label`, so many are decided rightly `before` and `after`."""

    label: Name
    rows: int
    before: int
    after: int


@dataclass(frozen=True, kw_only=True)
class Changes:
    """The numbers of people to expect. With weights, a row counts by its weight over the mean.

    Attributes:
        favourable: The favourable class, which so many get `before` and `after`.
        changed: All whose decision changes. With two classes, it is those who `gain` the favourable
            decision and those who `lose` it.
        groups, clients: The same for each of them.
        cases: For each true class. It is empty unless the labels speak for all rows.
    """

    rows: int
    favourable: Name
    before: int
    after: int
    changed: int
    gain: int
    lose: int
    groups: tuple[Moves, ...]
    clients: tuple[Moves, ...]
    cases: tuple[Cases, ...]


def changes_of(counts: Counts, present: Floats, chances: Floats) -> Changes:
    rows, at = counts.mass.sum(axis=2), counts.positive
    shift = rows[..., None] * (chances - present)
    gain, lose = ((sign * shift[..., at]).clip(0).sum(axis=-1) for sign in (1, -1))

    def moves(names: Sequence[Name], axis: int) -> tuple[Moves, ...]:
        return tuple(map(Moves, names, _people(gain.sum(axis)), _people(lose.sum(axis))))

    labelled = counts.known.array
    labels = labelled.sum(axis=(0, 1, 3))
    right = (np.einsum("zsyw,zswy->y", labelled, rule) for rule in (present, chances))
    cases = map(Cases, counts.classes, _people(labels), *map(_people, right))
    gained, lost = round(gain.sum()), round(lose.sum())
    before = round((rows * present[..., at]).sum())
    return Changes(
        rows=counts.size,
        favourable=counts.pos_label,
        before=before,
        after=before + gained - lost,
        changed=gained + lost if len(counts.classes) == 2 else round(shift.clip(0).sum()),
        gain=gained,
        lose=lost,
        groups=moves(counts.groups, 1),
        clients=moves(counts.clients, 0),
        cases=tuple(cases) if has_labels(counts) else (),
    )


def _people(amounts: Floats) -> list[int]:
    return np.rint(amounts).astype(int).tolist()
