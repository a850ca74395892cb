"""A problem as a convex program, in the one form that the solvers and the certificate share.

The unknown `x[client, choice, option]` is a distribution over the options of each choice. A choice
is a group and a signal with the classes as options or, for ordered signals, a group with the
thresholds as options. A group-blind rule makes each choice once for all groups. Accuracy, and the
rates `a[slice, class, group]` that a budget limits, are linear in `x`.

A program holds a batch of budgets that differ only in their numbers.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from fl_fair.analysis.information import slices
from fl_fair.analysis.solving.problem import Problem, Scope
from fl_fair.core.arrays import Floats, ratio, total
from fl_fair.core.budget import Budget
from fl_fair.core.notions import NOTIONS, NotionName

# Its slices are the rows of a confusion matrix, which the family `hull` constrains.
_BY_LABEL: NotionName = "equalized_odds"


@dataclass(frozen=True, eq=False)
class Side:
    """A limit on how far the groups' rates lie apart, within each of some blocks.

    Attributes:
        scope: `global` has one block of all rows. `mean` and `each` have a block for each client,
            and limit their weighted mean or each of them.
        features: The rates that an option gives, `[client, choice, option, rate]`.
        weights: The groups' shares, `[block, slice, 1, group]`; 0 where nothing is compared.
        limits: `[budget, block]` for `each` and `[budget, 1]` otherwise.
        kind: What the `limits` are. For `information` they are nats. A `penalty` is no limit, but
            the accuracy that one nat is worth. For a `gap` or a `ratio`, see `band`.
    """

    scope: Scope
    features: Floats
    weights: Floats
    limits: Floats
    kind: Literal["gap", "ratio", "information", "penalty"]

    @property
    def is_linear(self) -> bool:
        return self.kind in ("gap", "ratio")

    @property
    def band(self) -> tuple[Floats, Floats]:
        """A coefficient and a margin for each limit.

        The groups' rates lie from `coefficient · level` to `level + margin`, around a level that
        each slice and class chooses for itself.
        """
        none = np.zeros_like(self.limits)
        return (1 - self.limits, none) if self.kind == "ratio" else (1 - none, self.limits)

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """The shape of the rates: `[block, slice, class, group]`."""
        blocks, slice_count, _, groups = self.weights.shape
        return blocks, slice_count, self.features.shape[-1] // (slice_count * groups), groups


@dataclass(frozen=True, eq=False)
class Hull:
    """Some pooled rates of the rule must equal a mixture of given `points`.

    They are its confusion matrices, with the garblings of the model as points, or its volume,
    with a single point.
    """

    features: Floats
    points: Floats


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
        right = np.tensordot(problem.scored, self.decisions, ([2, 3], [3, 2]))
        self.gain = self._by_client(right)
        by_signal = self._by_client(total(problem.mass, 2)[..., None])
        self.mass = by_signal.reshape(*self.gain.shape[:2], -1).sum(axis=-1)

    def rule(self, x: Floats) -> Floats:
        choices, options, signals, classes = self.decisions.shape
        own = x.reshape(-1, choices * options) @ self.decisions.reshape(choices * options, -1)
        own = np.moveaxis(own.reshape(len(x), -1, signals, classes), 1, 0)
        return np.broadcast_to(own, (len(self.follows), *own.shape[1:])).copy()

    def volumes(self) -> Floats:
        """The share of all rows to which each option gives the favourable class."""
        return self._by_client(total(self.confusion[..., self.problem.positive], 2))

    def sizes(self, notion: NotionName, *, pooled: bool) -> Floats:
        """The mass of each `[block, slice, group]`."""
        sizes = total(slices(self.problem.mass, notion, self.problem.positive), 3)
        by_client = sizes.transpose(2, 0, 1)
        return by_client.sum(axis=0, keepdims=True) if pooled else by_client

    def features(self, notion: NotionName, sizes: Floats) -> Floats:
        """Each option's part in the rates of the cells whose `sizes` are not zero."""
        flat = self.confusion.reshape(*self.confusion.shape[:3], -1)
        sliced = slices(flat, notion, self.problem.positive)
        rates = ratio(sliced, sizes.transpose(1, 2, 0)[..., None], undefined=0.0)
        rates = rates.reshape(*rates.shape[:3], *self.confusion.shape[3:])
        spread = np.einsum("tzsjvk,zg->sgjvtkz", rates, self.follows)
        return spread.reshape(*self.gain.shape, -1)

    def _by_client(self, array: Floats) -> Floats:
        """`[group, client, choice, option]` as `[client, choice, option]`."""
        if self.follows.shape[1] == 1:
            return total(array, 0)
        return array.swapaxes(0, 1).reshape(array.shape[1], -1, array.shape[-1])


@dataclass(frozen=True, eq=False)
class Program:
    """Maximise `gain · x`. The local sides come first."""

    choices: Choices
    sides: list[Side]
    hull: Hull | None
    size: int

    @property
    def layout(self) -> tuple[object, ...]:
        """Programs of different tables can share a batch if this is the same."""
        sides = [(side.scope, side.kind, side.shape, side.limits.any()) for side in self.sides]
        return (self.choices.gain.shape, self.hull is None, *sides)


def batch_key(problem: Problem, budget: Budget) -> tuple[object, ...]:
    """Budgets with the same key can share a program."""
    kinds = [
        (scope, notion, np.isfinite(limits).tobytes(), (limits > 0).tobytes())
        for scope, notion, limits in problem.limits(budget)
    ]
    return (*kinds, budget.unit, budget.group_blind)


def footprint(problem: Problem, budget: Budget) -> int:
    """About how many numbers the largest arrays of one budget's program hold."""
    groups, clients, classes, signals = problem.mass.shape
    options = signals + 1 if problem.ordered else signals * classes
    notions = [notion for _, notion, limits in problem.limits(budget) if np.isfinite(limits).any()]
    notions += [limit.notion for limit in problem.gap_limits]
    if problem.model is not None:
        notions.append(_BY_LABEL)
    parts = sum(len(NOTIONS[name].slice_labels(classes, problem.positive)) for name in notions)
    rates = groups * classes * parts
    return clients * (groups * options * (rates + classes**2) + rates**2) + (signals * classes) ** 2


def build(problem: Problem, budgets: Sequence[Budget], *, penalty: float = 0) -> Program:
    """The program of budgets with one `batch_key`.

    A `penalty` breaks ties between equally accurate rules. It puts a small price on the global
    or the mean local disparity, wherever no budget in bits limits that very figure.
    """
    bits, classes = budgets[0].unit == "bits", problem.mass.shape[2]
    choices = Choices(problem, group_blind=budgets[0].group_blind)
    sides = []
    for per_budget in zip(*(problem.limits(budget) for budget in budgets), strict=True):
        scope, notion, example = per_budget[0]
        limits = np.array([limits for _, _, limits in per_budget])
        limited = np.isfinite(example)
        if penalty and example.any() and not (bits and scope != "each" and limited.all()):
            whole: Scope = "global" if scope == "global" else "mean"
            compared = _compared(choices, whole, notion, np.ones(1, dtype=bool))
            sides.append(Side(whole, *compared, np.full((len(budgets), 1), penalty), "penalty"))
        # Zero bits leave a solver no interior, but they mean the same as a gap of zero.
        in_bits = limited & (example > 0) & bits
        # No gap is above 1, and no information above the number of classes.
        if (as_gap := limited & ~in_bits).any():
            gaps = np.minimum(limits, 1) * as_gap
            side = Side(scope, *_compared(choices, scope, notion, as_gap), gaps, "gap")
            if budgets[0].unit == "ratio":
                side = _of_classes(replace(side, kind="ratio"), [problem.positive])
            elif classes == 2 or not gaps.any():
                # Rates sum to 1, so here the other classes' limits imply the first one's.
                side = _of_classes(side, [*range(1, classes)])
            sides.append(side)
        if in_bits.any():
            nats = np.where(in_bits, np.minimum(limits, classes), 1) * np.log(2)
            compared = _compared(choices, scope, notion, in_bits)
            sides.append(Side(scope, *compared, nats, "information"))
    for limit in problem.gap_limits:
        compared = _compared(choices, limit.scope, limit.notion, limit.gaps > 0, limit.groups)
        side = Side(limit.scope, *compared, np.tile(limit.gaps, (len(budgets), 1)), "gap")
        if classes == 2:
            side = _of_classes(side, [1])
        sides.insert(len(sides) if limit.scope == "global" else 0, side)
    sides = [side for side in sides if side.weights.any()]
    return Program(choices, sides, _hull(choices), len(budgets))


def _compared(
    choices: Choices,
    scope: Scope,
    notion: NotionName,
    limited: np.ndarray,
    groups: np.ndarray | bool = True,
) -> tuple[Floats, Floats]:
    """The features and weights of the cells that have another group to be compared with."""
    sizes = choices.sizes(notion, pooled=scope == "global") * groups
    whole = sizes.sum(axis=(1, 2), keepdims=True) if scope == "each" else sizes.sum()
    several = np.count_nonzero(sizes, axis=-1, keepdims=True) > 1
    sizes = sizes * (several & limited[:, None, None])
    return choices.features(notion, sizes), ratio(sizes, whole, undefined=0.0)[:, :, None]


def _of_classes(side: Side, classes: list[int]) -> Side:
    lead = side.features.shape[:-1]
    kept = side.features.reshape(*lead, *side.shape[1:])[..., classes, :]
    return replace(side, features=kept.reshape(*lead, -1))


def _hull(choices: Choices) -> Hull | None:
    if (volume := choices.problem.volume) is not None:
        return Hull(choices.volumes()[..., None], np.full((1, 1, 1, 1), volume))
    if choices.problem.model is None:
        return None
    sizes = choices.sizes(_BY_LABEL, pooled=True)
    garblings = Choices(choices.problem.pooled(), group_blind=False)
    return Hull(choices.features(_BY_LABEL, sizes), garblings.features(_BY_LABEL, sizes))
