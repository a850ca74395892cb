"""Decides new rows by a rule, for `apply`, `predict` and `BudgetClassifier` alike."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fl_fair.core.arrays import Floats
from fl_fair.core.errors import InputError, warn
from fl_fair.core.names import Name, display, listed, parts_of, suggest
from fl_fair.core.seeds import derive_seed
from fl_fair.counts.scores import signals_of
from fl_fair.rules.rule import Rule, draw
from fl_fair.rules.scale import Scales
from fl_fair.tables.spelling import merge_key

Names = Sequence[Name | None]
Seed = int | Literal["auto"] | None

UNKNOWN_CHOICES = ("error", "average")
# The ways out that `apply` and `predict` both name.
AVERAGE = "Or give --unknown average for the mean rule of the known ones."
NAME_CLIENT = "Name one with --client or --client-column."
# Fewer rows than this may be sent again and again, so that one set of draws would decide them all.
BATCH_ROWS = 100
_FEW_ROWS = 10


class Advice(NamedTuple):
    """The ways out of an unknown group, an unknown client and scores on another scale."""

    group: str
    client: str
    scale: str = ""


class Piece(NamedTuple):
    """Rows that lack only their lots.

    Attributes:
        scores: Each row's one score, if it has one.
        chances: By `[row, decision]`.
        inputs: What the lots depend on, beside the seed.
    """

    scores: Floats | None
    chances: Floats
    inputs: tuple[NDArray[Any], ...]


def spelling_of(name: Name, *, label: bool = False) -> Name:
    """What two spellings of a name have in common."""
    return tuple(merge_key(display(part), label=label) for part in parts_of(name))


class Strangers:
    """The names that are not among the `known` ones, in all rows so far."""

    def __init__(self, kind: str, known: Sequence[Name], spelling: Callable[[Name], Name]) -> None:
        self.kind, self._known, self._spelling = kind, known, spelling
        self.names: dict[Name | None, None] = {}
        self._unknown = self._rows = 0

    def places(self, names: Names) -> NDArray[np.intp]:
        """As `places_among`."""
        places = places_among(self._known, names, self._spelling)
        self.names |= dict.fromkeys(compress(names, places < 0))
        self._unknown += int(np.count_nonzero(places < 0))
        self._rows += len(names)
        return places

    def describe(self) -> tuple[str, str]:
        """Which names have no place, and what the rule knows instead."""
        shown = ["(none given)" if name is None else name for name in self.names]
        problem = (
            f"The rule does not know the {self.kind} of {self._unknown:,} of {self._rows:,} rows: "
            f"{listed(shown, quoted=None not in self.names)}."
        )
        hint = suggest(next(iter(self.names)), list(map(display, self._known)))
        return problem, f"{hint} It knows {listed(self._known)}."


class Decider:
    """A rule for the rows of one call, which may come in pieces. No chance holds before `check`.

    Args:
        average: Whether an unknown client or group gets the mean rule of the known ones.
        any_scale: Whether to decide scores that seem to be on another scale than the fitted ones.
        spelling: Gives what two spellings of one name have in common.
    """

    def __init__(
        self,
        *,
        rule: Rule,
        advice: Advice,
        average: bool = False,
        any_scale: bool = False,
        spelling: Callable[[Name], Name] = spelling_of,
    ) -> None:
        self._rule, self._advice, self._average = rule, advice, average
        self._scale = None if any_scale else Scales.of(rule)
        self._groups = Strangers("group", rule.groups, spelling)
        self._clients = Strangers("client", rule.clients, spelling)

    def chances(self, scores: NDArray[Any], groups: Names | None, clients: Names | None) -> Floats:
        """Each row's chance of each decision. `scores` are as `signals_of` takes them.

        A group-blind rule needs no `groups`, and one that is the same at all clients no `clients`.
        """
        rule, unnamed = self._rule, [None] * len(scores)
        at_group = at_client = np.zeros(len(scores), dtype=np.intp)
        if not rule.budget.group_blind:
            at_group = self._groups.places(groups or unnamed)
        if clients is not None or rule.differs_by_client:
            at_client = self._clients.places(clients or unnamed)
        if self._scale:
            self._scale.add(scores, at_client)
        signals = signals_of(scores, rule.bins, classes=len(rule.classes))
        return rule.chances_for(at_group, at_client, signals)

    def check(self) -> None:
        """Judge the scale and the names of all rows together."""
        says = self._advice
        if self._scale:
            self._scale.check(says.scale)
        for strangers, advice in ((self._groups, says.group), (self._clients, says.client)):
            if strangers.names:
                problem, hint = strangers.describe()
                if not self._average:
                    raise InputError(f"{problem}{hint} {advice}")
                remedy = f"the average over its {strangers.kind}s, with no promise of fairness"
                warn(f"{problem} They get {remedy}.")


def places_among(
    known: Sequence[Name], names: Names, spelling: Callable[[Name], Name]
) -> NDArray[np.intp]:
    """Each name's place in `known`, or -1.

    A name matches itself, or else the one that reads the same, as 3 does "3", or else the only one
    of which it is a spelling.
    """
    exact = {name: place for place, name in enumerate(known)}
    by_text = {display(name): place for name, place in exact.items()}
    by_spelling: dict[Name, int] = {}
    for name, place in exact.items():
        by_spelling[spelling(name)] = -1 if spelling(name) in by_spelling else place

    def place_of(name: Name | None) -> int:
        if name is None:
            return -1
        return exact.get(name, by_text.get(display(name), by_spelling.get(spelling(name), -1)))

    found = {name: place_of(name) for name in dict.fromkeys(names)}
    return np.array([found[name] for name in names], dtype=np.intp)


class Lots:
    """The luck of one call's rows, which a seed and the inputs of all its pieces fix together.

    Equal calls then get equal draws, so `auto` seeds only a batch. Nothing is kept between calls,
    since forked workers and freshly loaded rules would all start alike.
    """

    def __init__(self) -> None:
        self.rows, self._drawn = 0, False
        self._hashes: dict[int, Any] = defaultdict(hashlib.sha256)

    def add(self, chances: Floats, *inputs: NDArray[Any]) -> None:
        self.rows += len(chances)
        self._drawn |= bool((chances.max(axis=1) < 1).any())
        for place, array in enumerate(inputs):
            self._hashes[place].update(array.tobytes())

    def generator(self, seed: Seed) -> np.random.Generator:
        """What `draw` takes, for one piece after another."""
        if seed == "auto":
            seed = 0 if self.rows >= BATCH_ROWS else None
        if seed is None:
            return np.random.default_rng()
        if self.rows < _FEW_ROWS and self._drawn:
            warn(
                "With a given seed, equal rows that are decided one or a few at a time all get the "
                "same random draw, which can undo the rule's fairness. Leave the seed out, or "
                "decide all rows at once."
            )
        digests = (each.hexdigest() for each in self._hashes.values())
        return np.random.default_rng(derive_seed(seed, "decisions", *digests))


def decide(chances: Floats, seed: Seed, *inputs: NDArray[Any]) -> NDArray[np.int64]:
    """Decisions for a call whose rows are in one piece."""
    lots = Lots()
    lots.add(chances, *inputs)
    return draw(chances, lots.generator(seed))
