"""A decision rule: the chance of each decision for a group, a client and a signal."""

import hashlib
import warnings
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fl_fair.analysis.counts import Counts
from fl_fair.analysis.information import Floats
from fl_fair.analysis.limits import plain_budget
from fl_fair.analysis.postprocessing.notes import lottery_note
from fl_fair.analysis.postprocessing.score_counts import Axes, ScoreCounts
from fl_fair.errors import FlFairWarning, InputError
from fl_fair.settings.budget import Budget
from fl_fair.settings.names import Name
from fl_fair.settings.seeds import derive_seed

# Fewer rows than this may be sent again and again, so that one set of draws would decide them all.
BATCH_ROWS = 100
_FEW_ROWS = 10


class _DefaultSeed(int):
    """A seed that nobody chose. It keeps its type through copies and pickles."""


DEFAULT_SEED: int = _DefaultSeed(0)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Rule(Axes):
    """A fitted rule.

    Attributes:
        chances: By `[group, client, signal, decision]`.
        rows: The rows that it was fitted on, by `[group, client]`.
        uses_group: False only if the rule is group-blind and the scores are known to be so too.
        random_share: The share of the fitting rows whose decision is drawn at random.
        constant: On the fitting rows, no client's decision depends on the score or the group.
        notes: Plain sentences for whoever deploys it.
        warning: The first of the notes, as far as they speak against deploying it.
        sensitive_columns: The columns that the groups were made of, if they had names.
    """

    chances: Floats
    rows: NDArray[np.int64]
    budget: Budget
    uses_group: bool
    random_share: float
    constant: bool
    notes: tuple[str, ...]
    warning: str | None = None
    sensitive_columns: tuple[Name, ...] | None = None

    def chances_for(
        self, groups: NDArray[Any], clients: NDArray[Any], signals: NDArray[Any]
    ) -> Floats:
        """`[row, decision]`, for positions along the axes. -1 takes the mean over that axis."""
        chances, weights = self.chances, self.rows[..., None, None] + 1e-9
        for axis, positions in enumerate((groups, clients)):
            if (positions < 0).any():
                behind = weights.sum(axis, keepdims=True)
                mean = (chances * weights).sum(axis, keepdims=True) / behind
                chances = np.concatenate([chances, mean], axis)
                weights = np.concatenate([weights, behind], axis)
        return chances[groups, clients, signals]

    def expected(self, counts: ScoreCounts) -> Counts:
        """The decisions to expect on these rows, as weighted counts."""
        if counts.axes() != self.axes():
            raise InputError("These counts have other groups, clients, classes or bins.")
        names = {key: value for key, value in self.axes().items() if key != "edges"}
        return Counts(counts.array @ self.chances, **names)

    def about(self) -> dict[str, Any]:
        """What the summary of a run says of its rule."""
        return {
            "uses_group": self.uses_group,
            "random_share": self.random_share,
            "constant": self.constant,
            "notes": list(self.notes),
        }

    def to_dict(self) -> dict[str, Any]:
        """What a rule file holds, but for its format."""
        cells = [
            {"client": client, "group": group, "rows": int(self.rows[z, s])}
            | self._describe(self.chances[z, s])
            for (s, client), (z, group) in product(enumerate(self.clients), enumerate(self.groups))
        ]
        optional = {"warning": self.warning, "sensitive_columns": self.sensitive_columns}
        return {
            **self.about(),
            **{key: value for key, value in optional.items() if value},
            "budget": plain_budget(self.budget),
            **self.axes(),
            "cells": cells,
        }

    def _describe(self, chances: Floats) -> dict[str, Any]:
        if self.edges is None:
            return {"chances": chances.tolist()}
        chance = chances[:, self.positive].tolist()
        rises = np.flatnonzero(np.diff(chance))
        steps = [{"above": self.edges[at], "chance": chance[at + 1]} for at in rises]
        return {"chance": chance[0], "steps": steps}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Rule) and self.to_dict() == other.to_dict()

    def __repr__(self) -> str:
        return (
            f"Rule(groups={len(self.groups)}, clients={len(self.clients)}, "
            f"uses_group={self.uses_group}, random_share={self.random_share:.3g})"
        )


def warn_of_stored(rule: Rule) -> None:
    """Repeat the warning of the fit. A file without one may still hold a mostly random rule."""
    if message := rule.warning or lottery_note(rule.random_share, rule.budget):
        warnings.warn(message, FlFairWarning, stacklevel=3)


def decide(chances: Floats, seed: int | None, *inputs: NDArray[Any]) -> NDArray[np.int64]:
    """Decisions for one call's rows, which `seed` and `inputs` fix together.

    Equal calls then get equal draws, so the default seed holds only for a batch. Nothing is kept
    between calls, since forked workers and freshly loaded rules would all start alike.
    """
    if seed is None or (isinstance(seed, _DefaultSeed) and len(chances) < BATCH_ROWS):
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
    return draw(chances, derive_seed(int(seed), "decisions", *digests))


def draw(chances: Floats, seed: int | None) -> NDArray[np.int64]:
    """A decision for each row of `[row, decision]`."""
    cumulative = chances.cumsum(axis=1)
    luck = np.random.default_rng(seed).random((len(chances), 1)) * cumulative[:, -1:]
    return (luck >= cumulative[:, :-1]).sum(axis=1)


def two_classes(chance: Floats, positive: int) -> Floats:
    """Add a last axis for both classes to the chances of the positive one."""
    return np.stack([1 - chance, chance] if positive else [chance, 1 - chance], axis=-1)
