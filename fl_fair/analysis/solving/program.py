"""A problem as a convex program, in the one form that the solvers and the certificate share.

The unknown `x[client, choice, option]` is a distribution over the options of each choice. A choice
is a group and a signal with the classes as options or, for ordered signals, a group with the
thresholds as options. A group-blind rule makes each choice once for all groups. Accuracy, and the
rates `a[slice, class, group]` that a budget limits, are linear in `x`.

A program holds a batch of budgets that differ only in their numbers.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fl_fair.analysis.information import Floats, ratio, slices, total
from fl_fair.analysis.solving.problem import Problem
from fl_fair.settings.budget import Budget, Notion

Scope = Literal["global", "mean", "each"]


@dataclass(frozen=True, eq=False)
class Side:
    """A limit on how far the groups' rates lie apart, within each of some blocks.

    Attributes:
        scope: `global` has one block of all rows. `mean` and `each` have a block for each client,
            and limit their weighted mean or each of them.
        features: The rates that an option gives, `[client, choice, option, rate]`.
        weights: The groups' shares, `[block, slice, 1, group]`; 0 where nothing is compared.
        limits: `[budget, block]` for `each` and `[budget, 1]` otherwise; gaps, or nats.
        kind: A `penalty` is no limit: its `limits` are the accuracy to give for a nat less.
    """

    scope: Scope
    features: Floats
    weights: Floats
    limits: Floats
    kind: Literal["gap", "information", "penalty"]

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """The shape of the rates: `[block, slice, class, group]`."""
        blocks, slice_count, _, groups = self.weights.shape
        return blocks, slice_count, self.features.shape[-1] // (slice_count * groups), groups


@dataclass(frozen=True, eq=False)
class Hull:
    """The rule's pooled confusion matrices must equal those of a garbling of the model."""

    features: Floats
    garbling_features: Floats


@dataclass(frozen=True, eq=False)
class Candidate:
    """A solver's word for one budget. Nothing in it is trusted.

    `prices` holds each side's multipliers of its rates, and `multipliers` those of its limits.
    """

    x: Floats
    prices: Sequence[Floats]
    multipliers: Sequence[Floats | None]
    garbling: Floats | None = None
    hull_prices: Floats | None = None


class Choices:
    """The map between `x` and a rule."""

    def __init__(self, problem: Problem, *, group_blind: bool) -> None:
        groups, _, classes, signals = problem.mass.shape
        self.problem = problem
        # Which group's choices each group follows.
        self.follows = np.ones((groups, 1)) if group_blind else np.eye(groups)
        # The chance of each class, by [choice, option, signal, class].
        if problem.ordered:
            accepts = np.arange(signals) >= np.arange(signals + 1)[:, None]
            sides = [~accepts, accepts] if problem.positive else [accepts, ~accepts]
            self.decisions = np.stack(sides, axis=-1)[None].astype(np.float64)
        else:
            self.decisions = np.einsum("jw,vk->jvwk", np.eye(signals), np.eye(classes))
        # [group, client, label, choice, option, class]
        self.confusion = np.tensordot(problem.mass, self.decisions, ([3], [2]))
        self.gain = self._by_client(np.einsum("zsyjvy,zg->sgjv", self.confusion, self.follows))
        self.mass = (
            self._by_client(
                np.einsum("zsw,zg->sgw", total(problem.mass, 2), self.follows)[..., None]
            )
            .reshape(*self.gain.shape[:2], -1)
            .sum(axis=-1)
        )

    def rule(self, x: Floats) -> Floats:
        choices, options, signals, classes = self.decisions.shape
        own = x.reshape(-1, choices * options) @ self.decisions.reshape(choices * options, -1)
        own = np.moveaxis(own.reshape(len(x), -1, signals, classes), 1, 0)
        return np.broadcast_to(own, (len(self.follows), *own.shape[1:])).copy()

    def sizes(self, notion: Notion, *, pooled: bool) -> Floats:
        """The mass of each `[block, slice, group]`."""
        sizes = total(slices(self.problem.mass, notion, self.problem.positive), 3)
        by_client = sizes.transpose(2, 0, 1)
        return by_client.sum(axis=0, keepdims=True) if pooled else by_client

    def features(self, notion: Notion, sizes: Floats) -> Floats:
        """Each option's part in the rates of the cells whose `sizes` are not zero."""
        flat = self.confusion.reshape(*self.confusion.shape[:3], -1)
        sliced = slices(flat, notion, self.problem.positive)
        rates = ratio(sliced, sizes.transpose(1, 2, 0)[..., None], undefined=0.0)
        rates = rates.reshape(*rates.shape[:3], *self.confusion.shape[3:])
        spread = np.einsum("tzsjvk,zg->sgjvtkz", rates, self.follows)
        return spread.reshape(*self.gain.shape, -1)

    @staticmethod
    def _by_client(array: Floats) -> Floats:
        return array.reshape(len(array), -1, array.shape[-1])


@dataclass(frozen=True, eq=False)
class Program:
    """Maximise `gain · x`. The local sides come first."""

    choices: Choices
    sides: list[Side]
    hull: Hull | None
    size: int


def batch_key(problem: Problem, budget: Budget) -> tuple[object, ...]:
    """Budgets with the same key can share a program."""
    kinds = [
        (scope, notion, np.isfinite(limits).tobytes(), _as_gap(budget, limits))
        for scope, notion, limits in _limits(problem, budget)
    ]
    return (*kinds, budget.unit, budget.group_blind)


def build(problem: Problem, budgets: Sequence[Budget], *, penalty: float = 0) -> Program:
    """The program of budgets with one `batch_key`.

    With a `penalty`, it also shuns each total that no budget in bits settles.
    """
    first = budgets[0]
    choices = Choices(problem, group_blind=first.group_blind)
    sides = []
    for per_budget in zip(*(_limits(problem, budget) for budget in budgets), strict=True):
        scope, notion, example = per_budget[0]
        limits = np.array([limits for _, _, limits in per_budget])
        limited = np.isfinite(example)
        settled = limited.all() and (not example.any() or (first.unit, scope) in _TOTALS)
        if penalty and not settled:
            whole: Scope = "global" if scope == "global" else "mean"
            features, weights = _compared(choices, whole, notion, np.ones(1, dtype=bool))
            prices = np.full((len(budgets), 1), penalty)
            sides.append(Side(whole, features, weights, prices, "penalty"))
        if limited.any():
            features, weights = _compared(choices, scope, notion, limited)
            # No gap is above 1, and no information above ln(classes): more changes nothing.
            if _as_gap(first, example):
                sides.append(Side(scope, features, weights, np.minimum(limits, 1), "gap"))
            else:
                nats = np.minimum(limits, problem.mass.shape[2]) * np.log(2)
                sides.append(Side(scope, features, weights, nats, "information"))
    hull = None if problem.model is None else _hull(choices)
    return Program(choices, [side for side in sides if side.weights.any()], hull, len(budgets))


_TOTALS = {("bits", "global"), ("bits", "mean")}


def _limits(problem: Problem, budget: Budget) -> list[tuple[Scope, Notion, Floats]]:
    def single(limit: object) -> Floats:
        return np.array([np.inf if limit is None else limit], dtype=np.float64)

    each = problem.local_limits(budget)
    return [
        ("mean", budget.local_notion, single(budget.local_budget))
        if each is None
        else ("each", budget.local_notion, each),
        ("global", budget.global_notion, single(budget.global_budget)),
    ]


def _as_gap(budget: Budget, limits: Floats) -> bool:
    """Zero bits leave a solver no interior, but they mean the same as a gap of zero."""
    return budget.unit == "gap" or not limits[np.isfinite(limits)].any()


def _compared(
    choices: Choices, scope: Scope, notion: Notion, limited: np.ndarray
) -> tuple[Floats, Floats]:
    """The features and weights of the cells that have another group to be compared with."""
    sizes = choices.sizes(notion, pooled=scope == "global")
    whole = sizes.sum(axis=(1, 2), keepdims=True) if scope == "each" else sizes.sum()
    several = np.count_nonzero(sizes, axis=-1, keepdims=True) > 1
    sizes = sizes * (several & limited[:, None, None])
    return choices.features(notion, sizes), ratio(sizes, whole, undefined=0.0)[:, :, None]


def _hull(choices: Choices) -> Hull:
    sizes = choices.sizes("equalized_odds", pooled=True)
    garblings = Choices(choices.problem.pooled(), group_blind=False)
    return Hull(
        choices.features("equalized_odds", sizes), garblings.features("equalized_odds", sizes)
    )
