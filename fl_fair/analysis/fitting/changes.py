"""What a rule changes for the people that it was fitted on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fl_fair.analysis.fitting.objective import has_labels
from fl_fair.core.arrays import Floats
from fl_fair.core.names import Name, brief
from fl_fair.counts.scores import ScoreCounts

_MOST_NAMED = 4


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


def changes_of(counts: ScoreCounts, present: Floats, chances: Floats) -> Changes:
    rows, at = counts.mass.sum(axis=2), counts.positive
    shift = rows[..., None] * (chances - present)
    gain, lose = ((sign * shift[..., at]).clip(0).sum(axis=-1) for sign in (1, -1))

    def moves(names: Sequence[Name], axis: int) -> tuple[Moves, ...]:
        return tuple(map(Moves, names, _people(gain.sum(axis)), _people(lose.sum(axis))))

    labelled = counts.labelled.array
    labels = labelled.sum(axis=(0, 1, 3))
    right = (np.einsum("zsyw,zswy->y", labelled, rule) for rule in (present, chances))
    cases = map(Cases, counts.classes, _people(labels), *map(_people, right))
    gained, lost = round(gain.sum()), round(lose.sum())
    before = round((rows * present[..., at]).sum())
    return Changes(
        rows=counts.rows,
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


def overall_sentences(changes: Changes) -> Iterator[str]:
    """How many decisions change and in which direction, and what becomes of the true cases."""
    good = brief(changes.favourable)
    yield (
        f"It changes {changes.changed:,} of {changes.rows:,} decisions: {changes.gain:,} people "
        f"gain the favourable decision {good}, and {changes.lose:,} lose it, so {changes.after:,} "
        f"get it where {changes.before:,} do now."
    )
    if 0 < len(changes.cases) <= _MOST_NAMED:
        each = (
            f"{case.after:,} of the {case.rows:,} true cases of {brief(case.label)} "
            f"(now {case.before:,})"
            for case in sorted(changes.cases, key=lambda case: case.rows)
        )
        yield f"It catches {', and '.join(each)}."


def moves_sentences(changes: Changes, site: str) -> Iterator[str]:
    """Where most people gain and lose. `site` is the word for a client."""
    if groups := _most_moved(changes.groups, "in group"):
        yield f"By group, {groups}."
    if len(changes.clients) > 1 and (sites := _most_moved(changes.clients, f"at {site}")):
        yield f"By {site}, {sites}."


def _most_moved(moves: Sequence[Moves], place: str) -> str:
    moved = sorted((m for m in moves if m.gain or m.lose), key=lambda m: -(m.gain + m.lose))
    parts = []
    for each in moved[:_MOST_NAMED]:
        amounts = ((each.gain, "gain"), (each.lose, "lose"))
        told = " and ".join(f"{people:,} {verb}" for people, verb in amounts if people)
        parts.append(f"{told} {place} {brief(each.name)}")
    if rest := moved[_MOST_NAMED:]:
        gain, lose = sum(each.gain for each in rest), sum(each.lose for each in rest)
        parts.append(f"{gain:,} gain and {lose:,} lose elsewhere")
    return "; ".join(parts)
