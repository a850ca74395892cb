"""The best rule for a goal within a budget, with its margin and if possible without lots."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import compress
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fl_fair.analysis.fitting import margin, thresholds
from fl_fair.analysis.fitting.margin import Margin
from fl_fair.analysis.fitting.minorities import with_gap_limits, with_room
from fl_fair.analysis.fitting.objective import has_labels, problem_for
from fl_fair.analysis.fitting.tidying import finish, likeliest
from fl_fair.analysis.solving import repair
from fl_fair.analysis.solving.problem import Problem
from fl_fair.analysis.solving.solve import Solution, solve
from fl_fair.core.arrays import Floats, ratio
from fl_fair.core.budget import Budget
from fl_fair.core.errors import InputError, SolverError
from fl_fair.core.goal import DEFAULT_CONFIDENCE, Goal
from fl_fair.core.names import Name
from fl_fair.counts.table import Counts

Flaw = Literal["constant", "lottery", "coarse"]

# The accuracy that plain thresholds may cost, unless they were asked for.
PLAIN_PRICE = 0.005
# A decision counts as random if its likeliest outcome has a lower chance than this.
_CERTAIN = 0.999
# A rule is nearly a constant if it tells people apart less than this share as much as it should,
# or less than that share as much as the model whose operating point it is to keep.
_LEAST_VARIETY, _LEAST_OF_MODEL = 0.1, 0.25
# Each refit limits the gaps that the last one left. The second hardly ever leaves any.
_MOST_REFITS = 8


@dataclass(frozen=True, kw_only=True, eq=False)
class Found:
    """The outcome of a search.

    Attributes:
        problem: What was solved, with the volume if one was kept.
        margin: The rule's chances, and the confidence that it reaches.
        price: The accuracy that the margin and doing without lots cost.
        is_limited: Whether the budget has any limit.
        has_labels: Whether the labels were used, or only the order of the scores.
        unchanged: Whether the rule is the model's own decisions.
        strays: The clients at which plain thresholds, once insisted on, halve or double a decision.
        flaw: Why nobody should deploy it, if that is so.
    """

    problem: Problem
    margin: Margin
    price: float
    is_limited: bool
    has_labels: bool
    unchanged: bool
    strays: tuple[Name, ...]
    flaw: Flaw | None

    @property
    def chances(self) -> Floats:
        return self.margin.chances


def find_rule(counts: Counts, budget: Budget, goal: Goal, present: Floats | None) -> Found:
    """`counts` are exact, and `present` are the model's own decisions if they are known."""
    search = _Search(counts, budget, goal, present)
    problem, limited = search.problem_of(counts), search.is_limited
    if not limited and goal.confidence not in (None, "auto"):
        raise InputError("A confidence needs a budget to guarantee, and no limit is set.")
    confidence = DEFAULT_CONFIDENCE if goal.confidence == "auto" else goal.confidence
    best = search.fit(counts, budget, lots=True)
    if confidence is None or not limited:
        found = Margin(search.fit(counts, budget), budget, None)
    elif best is present and margin.keeps_margin(counts, budget, confidence, best):
        found = Margin(best, budget, confidence)
    elif goal.confidence == "auto":
        found = search.with_most_margin(best)
    else:
        found = margin.fit_with_margin(counts, budget, confidence, search.fit, best)
    strays = search.strays(found) if goal.deterministic is True else ()
    return Found(
        problem=problem,
        margin=found,
        price=search.price(found.chances),
        is_limited=limited,
        has_labels=has_labels(counts),
        unchanged=found.chances is present,
        strays=strays,
        flaw=search.flaw(found.chances) or ("coarse" if strays else None),
    )


class _Search:
    def __init__(self, counts: Counts, budget: Budget, goal: Goal, present: Floats | None) -> None:
        self.counts, self.budget, self.goal = counts, budget, goal
        self.volume = _volume(counts, goal, present)
        self.problem_of = cache(partial(problem_for, goal=goal, volume=self.volume))
        sides = self.problem_of(counts).limits(budget)
        self.is_limited = any(np.isfinite(limits).any() for *_, limits in sides)
        stays = goal.keeps_model and present is not None and not random_share(counts, present)
        self.present = present if stays else None
        self._known: dict[object, tuple[Problem, Solution]] = {}

    def fit(self, counts: Counts, budget: Budget, *, lots: bool = False) -> Floats:
        """The best rule for these rows, or some of them, within a budget that may be tightened."""
        if counts is self.counts and self.present is not None and self._is_fair(budget):
            return self.present
        problem, best = self._best(counts, budget)
        if lots or self.goal.deterministic is False:
            return best.rule
        for _ in range(_MOST_REFITS):
            chances = self._plain(counts, problem, budget, best)
            if (tighter := self._tighter(counts, problem, chances)) is None:
                break
            problem, best = tighter, self._solved(counts, tighter, budget)
        return chances

    def with_most_margin(self, best: Floats) -> Margin:
        """The default confidence, or else as much margin as leaves a rule that is of use."""
        counts, budget = self.counts, self.budget
        with suppress(InputError, SolverError):
            found = margin.fit_with_margin(counts, budget, DEFAULT_CONFIDENCE, self.fit, best)
            if not self.flaw(found.chances):
                return found
        with suppress(SolverError):
            found = margin.fit_with_most_margin(counts, budget, self.fit, best)
            if not self.flaw(found.chances) or self.flaw(best):
                return found
        return Margin(self.fit(counts, budget), budget, None, "useless")

    def price(self, chances: Floats) -> float:
        """Against the best rule with lots, and without a margin."""
        if chances is self.present:
            return 0.0
        problem, best = self._best(self.counts, self.budget)
        return thresholds.loss(problem, best, chances)

    def strays(self, found: Margin) -> tuple[Name, ...]:
        counts = self.counts
        if found.chances is self.present or len(counts.clients) == 1:
            return ()
        problem, best = self._best(counts, found.budget)
        reach = thresholds.reach_of(problem, best.rule, counts.size)
        fewer, more = np.sort(
            [problem.joint(rule).sum(axis=(0, 2)) for rule in (best.rule, found.chances)], axis=0
        )
        far = (more - fewer > np.maximum(fewer, reach[:, None])).any(axis=1)
        return tuple(compress(counts.clients, far))

    def flaw(self, chances: Floats) -> Flaw | None:
        counts = self.counts
        wanted = [] if self.volume is None else [2 * self.volume * (1 - self.volume)]
        if has_labels(counts):
            labels = counts.known.array.sum(axis=(0, 3))
            alike = ratio((labels**2).sum(axis=1), labels.sum(axis=1), undefined=0.0)
            wanted.append(1 - alike.sum() / labels.sum())
        if random_share(counts, chances) > 0.5:
            return "lottery"
        least = _LEAST_VARIETY * min(wanted)
        if self.present is not None:
            least = max(least, _LEAST_OF_MODEL * variety(counts, self.present))
        if is_constant(counts, chances) or variety(counts, chances) < least:
            return "constant"
        return None

    def _is_fair(self, budget: Budget) -> bool:
        """Whether the model's own decisions keep the budget, and leave no concern."""
        assert self.present is not None
        problem = self.problem_of(self.counts)
        if repair.share_within_limits(problem, budget, problem.joint(self.present)) < 1:
            return False
        joint = self.counts.mass @ self.present
        return with_gap_limits(problem, self.budget, joint, margin=False) is None

    def _best(self, counts: Counts, budget: Budget) -> tuple[Problem, Solution]:
        """The best rule with lots, and the problem with the limits on gaps that it took."""
        key = counts, repr(budget)
        if key not in self._known:
            problem = self.problem_of(counts)
            for _ in range(_MOST_REFITS):
                self._known[key] = problem, self._solved(counts, problem, budget)
                if (tighter := self._tighter(counts, problem, self._known[key][1].rule)) is None:
                    break
                problem = tighter
        return self._known[key]

    def _tighter(self, counts: Counts, problem: Problem, chances: Floats) -> Problem | None:
        with_margin = self.goal.confidence is not None
        return with_gap_limits(problem, self.budget, counts.mass @ chances, margin=with_margin)

    def _plain(self, counts: Counts, problem: Problem, budget: Budget, best: Solution) -> Floats:
        """Plain thresholds, or the `best` rule if they are too dear and were not asked for."""
        insisted = self.goal.deterministic is True
        reach = None if insisted else thresholds.reach_of(problem, best.rule, counts.size)

        def rounded(within: Problem) -> Floats:
            rule = best.rule
            if draws_lots(counts, rule).any():
                rule = thresholds.without_lots(within, budget, best, reach)
            # Finishing again settles the bins that have no rows.
            plain, rule = ~draws_lots(counts, rule), finish(counts, within, budget, rule)
            rule[:, plain] = likeliest(rule[:, plain])
            return rule

        def miss(rule: Floats) -> float:
            return abs(problem.volume_of(rule) - problem.volume_of(best.rule))

        def is_good(rule: Floats, leeway: float) -> bool:
            cheap = thresholds.loss(problem, best, rule) <= PLAIN_PRICE
            sound = counts is not self.counts or self.flaw(rule) is None
            return miss(rule) <= max(leeway, 1 / counts.size) and cheap and sound

        rule = rounded(problem)
        close = thresholds.close_to_volume(problem)
        if problem.gap_limits and (draws_lots(counts, rule).any() or not is_good(rule, close)):
            rule = rounded(with_room(problem, margin=self.goal.confidence is not None))
        good = is_good(rule, thresholds.volume_leeway(problem, best))
        return rule if good or insisted else best.rule

    def _solved(self, counts: Counts, problem: Problem, budget: Budget) -> Solution:
        # Among predicted classes, a tie could leave disparity that buys no accuracy. That takes a
        # second solve, which a trial on half of the rows and the start of a margin can do without.
        is_start = budget is self.budget and self.is_limited and self.goal.confidence is not None
        break_ties = counts.bins is None and counts is self.counts and not is_start
        best = solve(problem, budget, least_disparity=break_ties)
        return replace(best, rule=finish(counts, problem, budget, best.rule))


def _volume(counts: Counts, goal: Goal, present: Floats | None) -> float | None:
    if goal.volume is not None:
        return float(goal.volume)
    if not goal.holds_volume:
        return None
    if present is None:
        raise InputError(
            "Today's share of favourable decisions is not known here, so give it as the volume."
        )
    volume = float((counts.mass @ present)[..., counts.positive].sum() / counts.mass.sum())
    if not 1e-9 < volume < 1 - 1e-9:
        whom = "everybody" if volume > 0.5 else "nobody"
        raise InputError(
            f"The model decides {counts.pos_label!r} for {whom}, so a rule that keeps that share "
            "is a constant. Check the threshold, or give another volume."
        )
    return volume


def draws_lots(counts: Counts, chances: Floats) -> NDArray[np.bool_]:
    """For each client, whether any of its rows gets a chance other than 0 and 1."""
    return np.any((chances % 1).any(axis=-1) & counts.mass.any(axis=2), axis=(0, 2))


def random_share(counts: Counts, chances: Floats) -> float:
    """The share of the rows whose decision is drawn by lot."""
    rows = counts.mass.sum(axis=2)
    return float(rows[chances.max(axis=-1) < _CERTAIN].sum() / rows.sum())


def variety(counts: Counts, chances: Floats) -> float:
    """How often two people of one client are decided differently for their score or group."""
    rows = counts.mass.sum(axis=2)[..., None]
    sums = [table.sum(axis=(0, 2), keepdims=True) for table in (rows * chances, rows)]
    return float((rows * np.abs(chances - ratio(*sums, undefined=0.0))).sum() / rows.sum() / 2)


def is_constant(counts: Counts, chances: Floats) -> bool:
    """Whether each client's decisions on these rows depend on neither the score nor the group."""
    return variety(counts, chances) * counts.size < 1e-5 * min(counts.size, 10_000)
