"""Decides new rows by a rule, for `apply`, `predict` and `BudgetClassifier` alike."""

import hashlib
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fl_fair.core.arrays import Floats
from fl_fair.core.errors import FlFairWarning, InputError
from fl_fair.core.names import Name, display, listed, suggest
from fl_fair.core.seeds import derive_seed
from fl_fair.counts.scores import signals_of
from fl_fair.rules.rule import Rule, draw
from fl_fair.rules.scale import check_scale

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


@dataclass(frozen=True, kw_only=True)
class Decider:
    """A rule, with what its caller allows.

    Attributes:
        average: Whether an unknown client or group gets the mean rule of the known ones.
        any_scale: Whether to decide scores that seem to be on another scale than the fitted ones.
        spelling: Gives what two spellings of one name have in common.
    """

    rule: Rule
    advice: Advice
    average: bool = False
    any_scale: bool = False
    spelling: Callable[[Name], Name] = display

    def chances(self, scores: NDArray[Any], groups: Names | None, clients: Names | None) -> Floats:
        """Each row's chance of each decision. `scores` are as `signals_of` takes them.

        A group-blind rule needs no `groups`, and the rule of one client no `clients`.
        """
        rule, unnamed = self.rule, [None] * len(scores)
        if not self.any_scale:
            check_scale(rule, scores, self.advice.scale)
        at_group = at_client = np.zeros(len(scores), dtype=np.intp)
        if not rule.budget.group_blind:
            at_group = self._places("group", groups or unnamed, rule.groups, self.advice.group)
        if clients is not None or len(rule.clients) > 1:
            at_client = self._places("client", clients or unnamed, rule.clients, self.advice.client)
        signals = signals_of(scores, rule.bins, classes=len(rule.classes))
        return rule.chances_for(at_group, at_client, signals)

    def _places(self, kind: str, names: Names, known: Sequence[Name], advice: str) -> NDArray[Any]:
        places = places_among(known, names, self.spelling)
        if (places < 0).any():
            problem, hint = unknown_names(kind, names, places, known)
            if not self.average:
                raise InputError(f"{problem}{hint} {advice}")
            remedy = f"They get the average over its {kind}s, with no promise of fairness."
            warnings.warn(f"{problem} {remedy}", FlFairWarning, stacklevel=3)
        return places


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


def unknown_names(
    kind: str, names: Names, places: NDArray[np.intp], known: Sequence[Name]
) -> tuple[str, str]:
    """Which `names` have no place, and what the rule knows instead."""
    strangers = list(dict.fromkeys(compress(names, places < 0)))
    shown = ["(none given)" if name is None else name for name in strangers]
    problem = (
        f"The rule does not know the {kind} of {np.count_nonzero(places < 0):,} of "
        f"{len(names):,} rows: {listed(shown, quoted=None not in strangers)}."
    )
    return problem, f"{suggest(strangers[0], list(map(display, known)))} It knows {listed(known)}."


def decide(chances: Floats, seed: Seed, *inputs: NDArray[Any]) -> NDArray[np.int64]:
    """Decisions for one call's rows, which `seed` and `inputs` fix together.

    Equal calls then get equal draws, so `auto` seeds only a batch. Nothing is kept between calls,
    since forked workers and freshly loaded rules would all start alike.
    """
    if seed == "auto":
        seed = 0 if len(chances) >= BATCH_ROWS else None
    if seed is None:
        return draw(chances, None)
    if len(chances) < _FEW_ROWS and (chances.max(axis=1) < 1).any():
        warnings.warn(
            "With a given seed, equal rows that are decided one or a few at a time all get the "
            "same random draw, which can undo the rule's fairness. Leave the seed out, or decide "
            "all rows at once.",
            FlFairWarning,
            stacklevel=3,
        )
    digests = (hashlib.sha256(array.tobytes()).hexdigest() for array in inputs)
    return draw(chances, derive_seed(seed, "decisions", *digests))
