"""Tightens a budget until it holds in the population that the fitting rows were drawn from.

The global and the local budget each get half of the risk, also if only one is set, which leaves
room for the approximations. A budget shares its half evenly among all that it compares.
"""

from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, chdtri, chndtrinc, xlogy

from fl_fair.analysis.bound import score_problem
from fl_fair.analysis.rates import design_effect
from fl_fair.analysis.solving.problem import Scope, blocks
from fl_fair.analysis.solving.repair import usage
from fl_fair.core.arrays import Floats, ratio, total
from fl_fair.core.budget import Budget, Unit, slack
from fl_fair.core.errors import InputError
from fl_fair.core.goal import DEFAULT_CONFIDENCE
from fl_fair.core.names import Name
from fl_fair.core.notions import NOTIONS, NotionName
from fl_fair.counts.cells import Cells
from fl_fair.counts.table import Counts

# Gives the chances of the best rule on some counts, within a budget.
Fit = Callable[[Counts, Budget], Floats]

# The margins depend on the rule's rates. Each refit leaves this share of its limits unused, so
# that the new rule keeps its own margins too.
_SPARE = (0.01, 0.03, 0.1, 0.2, 0.4, 0.6, 0.8, 0.9)
# Advice leaves this share of a limit beyond the margin, since other rates need other margins.
_LEEWAY = 0.15
# It asks for so many times the rows where the fit flatters itself by an amount not yet known.
_LABEL_LEEWAY = 2.5
# The confidences that a rule may be said to have reached, if the rows cannot carry the default.
_CONFIDENCES = (DEFAULT_CONFIDENCE, 0.9, 0.85, 0.8, 0.75, 0.7, 0.6, 0.5)
# The share of a limit, as a gap, that is then left to the rule. More margin would add little
# confidence, and cost plain thresholds. Where no confidence is in reach, it would only fit noise.
_LEFT, _LEFT_WITHOUT_CONFIDENCE = 0.2, 0.5


@dataclass(frozen=True)
class Remedies:
    """What would carry a confidence that the rows cannot: more `rows`, or looser `limits`.

    `rows` is `None` if no likely number would do. `limits` has "global" or "local" for each budget
    that falls short, and is empty unless all of those can be carried.
    """

    rows: float | None
    limits: dict[str, float]
    unit: Unit


@dataclass(frozen=True)
class Thinnest:
    """The rows that a limit lacks most. Their `label` and `client` are `None` if any will do."""

    group: Name
    label: Name | None
    client: Name | None
    rows: float
    effective_rows: float
    unit: Unit


@dataclass(frozen=True)
class Shortfall:
    """The confidence that the "global" and the "local" budget have `reached`, or 0 if under half.

    A limit of zero has no `remedies`.
    """

    reached: dict[str, float]
    remedies: Remedies | None = None
    thinnest: Thinnest | None = None


class TooFewRowsError(InputError):
    """The rows cannot carry the confidence that was asked for."""

    def __init__(self, problem: str, remedies: Remedies, thinnest: Thinnest | None) -> None:
        super().__init__(problem)
        self.remedies, self.thinnest = remedies, thinnest


@dataclass(frozen=True, eq=False)
class Margin:
    """A rule's `chances`, and the tighter `budget` that it was fitted to.

    `confidence` is the share of samples in which such a rule keeps the budgets in the population,
    or `None` if not even half can be shown. `shortfall` is why it is less than was aimed at: the
    rows are too few, the rule is "group_blind" at several clients, or any margin would leave it
    "useless".
    """

    chances: Floats
    budget: Budget
    confidence: float | None
    shortfall: Shortfall | Literal["group_blind", "useless"] | None = None


def keeps_margin(counts: Counts, budget: Budget, confidence: float, chances: Floats) -> bool:
    """Whether a rule that was not fitted on these rows keeps the budget with this confidence."""
    joint = _decided(counts, chances)
    sides = _sides(counts, budget, confidence)
    return all(map(_Side.keeps, sides, [joint] * 2, _usage(counts, budget, joint.count)))


def certify(counts: Counts, budget: Budget, confidence: float) -> tuple[bool, Remedies | None]:
    """`keeps_margin` for a model's own decisions, with remedies if the rows are too few."""
    same = np.eye(len(counts.classes))
    joint = _decided(counts, same)
    short = [
        side for side in _sides(counts, budget, confidence) if (side.allowed(joint) <= 0).any()
    ]
    if short:
        return False, _remedies(short, joint)
    return keeps_margin(counts, budget, confidence, same), None


def fit_with_margin(
    counts: Counts, budget: Budget, confidence: float, fit: Fit, start: Floats
) -> Margin:
    """The best rule that keeps the budget in the population, for `confidence` of all samples.

    `start` is the best rule without a margin, from whose rates the first margins are taken. If the
    rows cannot carry the confidence, a `TooFewRowsError` holds what would.
    """
    local, overall = _sides(counts, budget, confidence)
    several = len(counts.clients) > 1
    if budget.group_blind and several:
        # With thresholds of its own, each client would even out the groups by the luck of its
        # sample, and no estimate of that luck has proved safe.
        return _tightened(counts, budget, confidence, _for_all_clients(fit), start)
    if several and overall.fits_luck and not local.is_limited:
        # One rule for all clients fits less luck. This second try uses the half of the risk that
        # no local budget needs.
        with suppress(InputError):
            return _tightened(counts, budget, confidence, fit, start)
        fit = _for_all_clients(fit)
    return _tightened(counts, budget, confidence, fit, start)


def fit_with_most_margin(counts: Counts, budget: Budget, fit: Fit, start: Floats) -> Margin:
    """`fit_with_margin` for rows that cannot carry the default confidence."""
    found = _tightened(counts, budget, DEFAULT_CONFIDENCE, fit, start, strict=False)
    if budget.group_blind and len(counts.clients) > 1:
        return replace(found, confidence=None, shortfall="group_blind")
    return found


def _for_all_clients(fit: Fit) -> Fit:
    """A fit of one rule for all clients. It aims at their pooled rows, under the tightest limit."""

    def shared(counts: Counts, budget: Budget) -> Floats:
        least = min(limits.min() for *_, limits in score_problem(counts).limits(budget))
        limit = float(slack(least, budget.unit)) if np.isfinite(least) else None
        pooled = counts.map(lambda cells: cells.sum(axis=1, keepdims=True), client=[0])
        chances = fit(pooled, replace(budget, global_budget=limit, local_budget=None))
        return chances.repeat(len(counts.clients), axis=1)

    return shared


def _sides(counts: Counts, budget: Budget, confidence: float) -> list["_Side"]:
    return [
        _Side(counts, scope, notion, budget.unit, limits, (1 - confidence) / 2, budget.group_blind)
        for scope, notion, limits in score_problem(counts).limits(budget)
    ]


def _tightened(
    counts: Counts,
    budget: Budget,
    confidence: float,
    fit: Fit,
    chances: Floats,
    *,
    strict: bool = True,
) -> Margin:
    sides, joint = _sides(counts, budget, confidence), _decided(counts, chances)
    halves = deal(counts, np.random.default_rng(0)) if any(side.fits_luck for side in sides) else []
    aim = _Side.allowed if strict else _Side.attainable
    tight = allowed = [aim(side, joint) for side in sides]
    for spare in _SPARE:
        if strict and any((limits <= 0).any() for limits in allowed):
            raise _too_few(sides, joint, confidence)
        tight = [
            np.minimum(old, new * (1 - spare)) for old, new in zip(tight, allowed, strict=True)
        ]
        local, overall = map(_Side.as_option, sides, tight)
        budget = replace(budget, global_budget=overall, local_budget=local)
        chances = fit(counts, budget)
        joint = _decided(counts, chances)
        used = _usage(counts, budget, joint.count)
        if halves:
            expected = _usage(counts, budget, _on_new_rows(joint.count, halves, budget, fit))
            sides = list(map(_Side.flattered, sides, used, expected))
        if all(map(_Side.keeps, sides, [joint] * 2, used)):
            return Margin(chances, budget, confidence)
        allowed = [aim(side, joint) for side in sides]
        within = zip(used, allowed, strict=True)
        if not strict and all((figures <= limits + 1e-6).all() for figures, limits in within):
            break
    if strict:
        raise InputError("No rule kept its margin for new rows. Loosen the budget, or add rows.")
    reached = list(map(_Side.reached, sides, [joint] * 2, used))
    return Margin(chances, budget, min(reached) or None, _shortfall(sides, joint, reached))


def _shortfall(sides: list["_Side"], joint: Cells, reached: list[float]) -> Shortfall:
    pairs = list(zip(sides, reached, strict=True))
    limited = {_name(side): share for side, share in pairs if side.is_limited}
    if any((side.limits == 0).any() for side in sides):
        return Shortfall(limited)
    short = [side for side, share in pairs if share < DEFAULT_CONFIDENCE]
    return Shortfall(limited, _remedies(short, joint), _thinnest(short[0], joint))


def _usage(counts: Counts, budget: Budget, joint: Floats) -> tuple[Floats, Floats]:
    overall, local = usage(score_problem(counts), budget, joint)
    return local, np.array([overall])


def _decided(counts: Counts, chances: Floats) -> Cells:
    """The rows by `[group, client, label, decision]` under a rule, with their variance."""
    variance = counts.replace(cells=Cells(_variance(counts.cells))).mass
    return Cells(counts.mass @ chances, squares=variance @ chances)


def _variance(cells: Cells) -> Floats:
    """Weights of which no more is known are taken as rows."""
    return cells.sampling_variance if cells.is_sample else cells.count


def deal(counts: Counts, rng: np.random.Generator) -> list[Counts]:
    """The rows dealt into two halves, or nothing if one would be empty."""
    cells, variance = counts.cells.count, _variance(counts.cells)
    # What is dealt is effective rows, of which a cell need not have a whole number.
    whole = np.ceil(ratio(cells**2.0, variance, undefined=0).round(6)).astype(np.int64)
    first = ratio(rng.binomial(whole, 0.5), whole, undefined=0)
    halves = [Cells(cells * share, squares=variance * share) for share in (first, 1 - first)]
    if not all(half.count.any() for half in halves):
        return []
    return [counts.replace(cells=half) for half in halves]


def _on_new_rows(joint: Floats, halves: list[Counts], budget: Budget, fit: Fit) -> Floats:
    """The table to expect of new rows, if a fit can pick what happens to suit its sample.

    A rule is fitted on each half of the rows, and the rates are moved as far as those rules' move
    on the other half. The halves' own luck cancels, and what is left is that of half as many rows,
    which errs to safety.
    """
    one, other = halves
    moved = (joint + (other.mass - one.mass) @ (fit(one, budget) - fit(other, budget))).clip(0)
    return ratio(moved * total(joint, -1)[..., None], total(moved, -1)[..., None], undefined=0.0)


@dataclass(frozen=True, eq=False)
class _Side:
    """The local or the global budget, with one of `Problem.limits` for each block of rows.

    `flattery` is how much better each block looks on the fitting rows than new rows should, as a
    gap or as the root of bits.
    """

    counts: Counts
    scope: Scope
    notion: NotionName
    unit: Unit
    limits: Floats
    risk: float
    group_blind: bool
    flattery: Floats | float = 0.0

    @property
    def is_limited(self) -> bool:
        return bool(np.isfinite(self.limits).any())

    @property
    def fits_luck(self) -> bool:
        """Whether a rule can meet the limit by the luck of the labels, groups or classes."""
        many_classes = len(self.counts.classes) > 2
        free = NOTIONS[self.notion].needs_labels or self.group_blind or many_classes
        return self.is_limited and free

    @property
    def power(self) -> int:
        return 2 if self.unit == "bits" else 1

    def flattered(self, used: Floats, expected: Floats) -> "_Side":
        root = 1 / self.power
        return replace(self, flattery=(expected**root - used**root).clip(0))

    def allowed(self, joint: Cells, *, times: float = 1) -> Floats:
        """The most that the fitting rows may show; 0 if even exact fairness would not do.

        With `times`, it is what so many times the rows could show.
        """
        tables, seen = self.blocks(joint)
        limited = np.isfinite(self.limits) & (seen.sum(axis=-1) > 1).any(axis=-1)
        allowed = np.full(len(limited), np.inf)
        if limited.any():
            given = tables[limited], seen[limited], self.limits[limited]
            within = self._bits if self.unit == "bits" else self._rates
            allowed[limited] = within(*given, self.risk / limited.sum(), times).clip(0)
        return (allowed ** (1 / self.power) - self.flattery / np.sqrt(times)).clip(0) ** self.power

    def attainable(self, joint: Cells) -> Floats:
        """What is `allowed`, but always leaving the rule some room."""
        least, more = (left**self.power * self.limits for left in (_LEFT, _LEFT_WITHOUT_CONFIDENCE))
        in_reach = self.at(_CONFIDENCES[-1]).allowed(joint) >= least
        return np.maximum(self.allowed(joint), np.where(in_reach, least, more))

    def at(self, confidence: float) -> "_Side":
        return replace(self, risk=(1 - confidence) / 2)

    def keeps(self, joint: Cells, used: Floats) -> bool:
        allowed = self.allowed(joint)
        return bool(((used <= allowed) & (allowed > 0)).all())

    def reached(self, joint: Cells, used: Floats) -> float:
        """The highest confidence with which the rule keeps this budget, or 0."""
        return next((share for share in _CONFIDENCES if self.at(share).keeps(joint, used)), 0)

    def blocks(self, joint: Cells) -> tuple[Cells, NDArray[np.bool_]]:
        """The rows by `[block, slice, group, decision]`, and which groups each slice compares.

        A group with any rows in a block is compared in all slices, since the population may have
        rows where the sample has none.
        """
        positive = self.counts.positive
        tables = joint.map(lambda table: blocks(table, self.scope, self.notion, positive))
        rows = joint.count.sum(axis=(2, 3)).T
        if self.scope == "global":
            rows = rows.sum(axis=0, keepdims=True)
        seen = np.broadcast_to(rows[:, None] > 0, tables.shape[:3])
        if self.scope == "mean":
            tables = tables.map(lambda table: table.reshape(1, -1, *table.shape[2:]))
        return tables, seen.reshape(tables.shape[:3])

    def _bits(self, cells: Cells, seen: Any, limits: Floats, risk: float, times: float) -> Floats:
        """With n rows, 2n times the true nats are about noncentral χ² around the fitted ones."""
        tables = cells.count
        freedom = (seen.sum(axis=-1) - 1).clip(0).sum(axis=-1) * (tables.shape[-1] - 1)
        rates = ratio(tables, tables.sum(axis=-1, keepdims=True), undefined=0.0)
        pooled = tables.sum(axis=2, keepdims=True)
        lift = ratio(rates * pooled.sum(axis=-1, keepdims=True), pooled, undefined=0.0)
        terms = xlogy(lift > 0, lift)
        nats = np.einsum("blzk,blzk->b", tables, terms)
        squares = np.einsum("blzk,blzk->b", cells.sampling_variance, terms**2)
        # χ² takes the variance of the rows' terms to be twice their mean. Skewed rates have more.
        spread = np.maximum(squares / (2 * nats + 1e-6), _joint_effect(cells))
        scale = 2 * np.log(2) * times * tables.sum(axis=(1, 2, 3)) / spread
        enough = scale * limits > chdtri(freedom, risk)
        # Beyond this, the margin is a share of the limit that no longer matters.
        scale = np.minimum(scale, ratio(1e7, limits))
        centre = chndtrinc(scale * limits, freedom, 1 - risk)
        return np.where(enough, ratio(centre, scale), 0)

    def _rates(self, cells: Cells, seen: Any, limits: Floats, risk: float, times: float) -> Floats:
        """A block's margin is that of its least certain pair of groups.

        A pair's margin joins the two rates' Clopper-Pearson limits in quadrature (Newcombe's way).
        """
        tables = cells.count
        sizes, pooled = tables.sum(axis=-1, keepdims=True), tables.sum(axis=2, keepdims=True)
        # A slice without rows counts as half a row, which says next to nothing of its rate.
        usual = ratio(pooled, pooled.sum(axis=-1, keepdims=True), undefined=0.5)
        rates = np.where(sizes > 0, ratio(tables, sizes), usual).clip(0, 1)
        if self.unit == "ratio" or rates.shape[-1] == 2:
            rates = rates[..., [self.counts.positive]]
        groups = seen.sum(axis=-1)
        pairs = (groups * (groups - 1)).sum(axis=-1) * rates.shape[-1]
        rows, tail = (
            np.maximum(sizes / _effects(cells)[..., None], 0.5) * times,
            (risk / pairs)[:, None, None, None],
        )
        down, up = (
            (share - betaincinv(share * rows + 1e-9, (1 - share) * rows + 1, tail))
            * seen[..., None]
            for share in (rates, 1 - rates)
        )
        if self.unit == "ratio":
            up = up * (1 - limits)[:, None, None, None]
        margins = np.hypot(down[:, :, :, None], up[:, :, None])
        margins = margins[:, :, ~np.eye(seen.shape[-1], dtype=bool)].max(axis=2)
        if self.unit == "ratio":
            margins = ratio(margins, (rates * seen[..., None]).max(axis=2), undefined=np.inf)
        return limits - margins.max(axis=(1, 2))

    def as_option(self, limits: Floats) -> Any:
        """Limits of this side as a `Budget` holds them."""
        own = [float(slack(limit, self.unit)) if limit < np.inf else None for limit in limits]
        return dict(zip(self.counts.clients, own, strict=True)) if self.scope == "each" else own[0]


def _effects(tables: Cells) -> Floats:
    """The design effect of each `[block, slice, group]`, at the decision that has the largest."""
    sizes = tables.sum(-1)
    return np.max([design_effect(tables[..., k], sizes) for k in range(tables.shape[-1])], axis=0)


def _joint_effect(tables: Cells) -> Floats:
    """The design effect of each block's χ², in which the larger ones count more (Satterthwaite)."""
    sizes, effects = total(tables.count, -1), _effects(tables)
    freedom = (sizes > 0) * (1 - ratio(sizes, total(sizes, -1)[..., None], undefined=1))
    mean, square = ((freedom * effects**power).sum(axis=(1, 2)) for power in (1, 2))
    return ratio(square, mean, undefined=1)


def _too_few(sides: list[_Side], joint: Cells, confidence: float) -> TooFewRowsError:
    short = [side for side in sides if (side.allowed(joint) <= 0).any()]
    problem = (
        f"The {sides[0].counts.size:,} fitting rows are too few to guarantee the "
        f"{' and the '.join(map(_name, short))} budget with {100 * confidence:.10g}% confidence."
    )
    return TooFewRowsError(problem, _remedies(short, joint), _thinnest(short[0], joint))


def _remedies(short: list[_Side], joint: Cells) -> Remedies:
    """What rows or limits would carry the budgets that fall `short`."""
    counts = short[0].counts

    def carries(side: _Side, times: float = 1) -> bool:
        labelled = NOTIONS[side.notion].needs_labels
        room = side.allowed(joint, times=times / (_LABEL_LEEWAY if labelled else 1))
        return bool(((room > 0) & (room >= _LEEWAY**side.power * side.limits)).all())

    def least_limit(side: _Side) -> float | None:
        def with_limit(limit: float) -> _Side:
            return replace(side, limits=np.maximum(side.limits, limit))

        finest = 8 if side.unit == "bits" else 5
        steps = [n / 10**power for power in range(finest, 1, -1) for n in range(10, 100)]
        steps = [step for step in steps if step <= 0.5]  # A looser one would be no budget.
        at = bisect_left(steps, True, key=lambda limit: carries(with_limit(limit)))
        return None if at == len(steps) else float(slack(steps[at], side.unit))

    factors = np.geomspace(1, 1e3, 300).tolist()
    at = bisect_left(factors, True, key=lambda times: all(carries(side, times) for side in short))
    rows = None
    if at < len(factors):
        rows = float(f"{counts.size * factors[at] * 1.05:.2g}")  # so as not to round down
    limits = {_name(side): limit for side in short if (limit := least_limit(side)) is not None}
    return Remedies(rows, limits if len(limits) == len(short) else {}, short[0].unit)


def _name(side: _Side) -> str:
    return "global" if side.scope == "global" else "local"


def _thinnest(side: _Side, joint: Cells) -> Thinnest | None:
    """The rows that a limit lacks most, unless it is on a sum in which all rows count alike."""
    if side.unit == "bits" and side.scope != "each":
        return None
    tables, seen = side.blocks(joint)
    room = ratio(side.allowed(joint), np.minimum(side.limits, 1), undefined=0.0)
    failing = seen & (room == room.min())[:, None, None]
    sizes = total(tables.count, -1)
    effective = np.where(failing, sizes / _effects(tables), np.inf)
    block, part, group = at = np.unravel_index(effective.argmin(), sizes.shape)
    counts = side.counts
    several = side.scope == "each" and len(counts.clients) > 1
    return Thinnest(
        group=counts.groups[group],
        label=NOTIONS[side.notion].slice_names(counts.classes, counts.positive)[part],
        client=counts.clients[block] if several else None,
        rows=float(sizes[at]),
        effective_rows=float(effective[at]),
        unit=side.unit,
    )
