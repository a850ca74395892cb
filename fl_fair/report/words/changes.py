"""Who gains and who loses by a rule, for an audit's fix and for a fitted rule alike."""

from collections.abc import Iterator, Sequence

from fl_fair.analysis.fitting.changes import Changes, Moves
from fl_fair.core.names import brief

_MOST_NAMED = 4


def overall_sentences(changes: Changes) -> Iterator[str]:
    """How many decisions change and in which direction, and what becomes of the true cases."""
    good = brief(changes.favourable)
    yield (
        f"It changes {changes.changed:,} of {changes.rows:,} decisions: {changes.gain:,} "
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
