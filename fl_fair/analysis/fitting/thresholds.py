"""Rounds a rule that draws lots to one that does not, within the same budget.

Each choice of the program gets one option: a threshold for each group at each client or, with more
than two classes, a decision for each prediction. That is an integer program, which is searched in
two stages. Each client first lists its plain rules near the random one that suit its local budget.
Then one is picked for each client, to keep the budgets that they share. Both stages are the same
beam search, which tries everything on a small table, and costs in step with the clients.

A small client hardly counts in the accuracy, so rounding could turn all its people down. Unless
plain thresholds are insisted on, a client that has none near its random rule keeps that rule.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fl_fair.analysis import information
from fl_fair.analysis.solving import integer, repair
from fl_fair.analysis.solving.problem import Problem, Scope, blocks
from fl_fair.analysis.solving.program import Choices, build
from fl_fair.analysis.solving.solve import Solution
from fl_fair.core.arrays import Floats, ratio
from fl_fair.core.budget import Budget
from fl_fair.core.notions import NotionName
from fl_fair.core.progress import working

Picks = NDArray[np.intp]

# The accuracy that a unit of excess costs. A beam keeps the best states at each of these prices,
# since one that is a little over the budget may lead to the best one within it.
_PRICES = np.array([1e9, *np.geomspace(0.01, 10, 7)])
# About how many numbers one search over all clients may handle, and the narrowest beam.
_WORK, _NARROWEST = 1_000_000, 16
# From what loss of accuracy, and up to how many options, an integer solver has a try too.
_SMALL_LOSS, _MOST_OPTIONS = 1e-3, 30_000
_MOST_PASSES = 8
# How many options of each choice are tried alone, on top of a client's best rule.
_NEIGHBOURS = 5
_ROUNDING = 1e-12
# By what share of the rarer decision a volume is missed: at most this if the scores are fine
# enough, and at most that if they are coarse.
_CLOSE, _FARTHEST = 0.01, 0.05
# What it costs in accuracy to miss the volume by a row, and by a row more than is close.
_NEAR_MISS, _FAR_MISS = 0.1, 3.0
# The accuracy that it is worth to be close at all.
_BEING_CLOSE = 0.001
# Rounding may decide otherwise for this share of a client's rarer decisions, or for so many rows.
_NEAR, _FEW_ROWS = 0.25, 3
# Stands for a client's random rule among the options. It is taken only where nothing else will do.
_RANDOM, _RANDOM_COST = -1, 1.0


def without_lots(problem: Problem, budget: Budget, best: Solution, reach: Floats | None) -> Floats:
    """A rule of zeros and ones within the budget, near the `best`.

    A client keeps its lots if it cannot stay within its `reach`. Without that, none does, and the
    rule is at worst a constant.
    """
    search = _Search(problem, budget, best, reach)
    with working("finding thresholds", len(problem.clients)) as work:
        lists = []
        for client in range(len(problem.clients)):
            lists.append(search.candidates(client, best.rule[:, client]))
            work.done += 1
        picks = search.combine(lists)
    options = np.array([own.options[pick] for own, pick in zip(lists, picks, strict=True)])
    choices = search.choices
    plain = choices.rule(np.eye(choices.gain.shape[-1])[options])
    random = options[:, 0] == _RANDOM
    plain[:, random] = best.rule[:, random]

    def merit(rule: Floats) -> float:
        return -loss(problem, best, rule) - float(search.off_volume(problem.volume_of(rule)))

    small = -merit(plain) < _SMALL_LOSS and not random.any()
    if budget.unit == "bits" or small or search.distinct.sum() > _MOST_OPTIONS:
        return plain
    # A small group may allow only rates that the others must all move to. A beam can miss that.
    program = build(problem, [budget])
    for leeway in dict.fromkeys((search.leeway, volume_leeway(problem, best))):
        if (x := integer.solve(program, search.gain, search.distinct, leeway)) is not None:
            other = choices.rule(x)
            near = reach is None or (distances(problem, best.rule, other) <= reach).all()
            if near and repair.share_within_limits(problem, budget, problem.joint(other)) == 1:
                return other if random.any() else max(plain, other, key=merit)
    return plain


def reach_of(problem: Problem, best: Floats, rows: int) -> Floats:
    """For each client, the share of all rows that rounding may decide unlike the `best` rule."""
    decisions = problem.joint(best).sum(axis=(0, 2))
    rarer = decisions.sum(axis=1) - decisions.max(axis=1)
    return np.maximum(_NEAR * rarer, _FEW_ROWS / rows)


def distances(problem: Problem, best: Floats, rule: Floats) -> Floats:
    """For each client, the share of all rows that two rules decide differently."""
    return np.einsum("zsyw,zswk->s", problem.mass, np.abs(rule - best)) / 2


def loss(problem: Problem, best: Solution, rule: Floats) -> float:
    """How much less accurate than the `best` a rule is, net of any difference in their volumes."""
    more = problem.volume_of(rule) - problem.volume_of(best.rule)
    return best.accuracy - problem.accuracy(rule) + best.volume_price * more


def close_to_volume(problem: Problem) -> float:
    """The share of the rows that is 1% of the rarer decision."""
    return np.inf if problem.volume is None else _CLOSE * min(problem.volume, 1 - problem.volume)


def volume_leeway(problem: Problem, best: Solution) -> float:
    """By what share of the rows plain thresholds may miss the volume.

    That is more than close where the `best` rule has to split a large bin.
    """
    close = close_to_volume(problem)
    split = problem.mass.sum(axis=2)[best.rule.max(axis=-1) < 0.999]
    return float(np.clip(split.max(initial=0), close, close * _FARTHEST / _CLOSE))


@dataclass(frozen=True, eq=False)
class _Candidates:
    """A client's plain rules, after its random one or else after a constant for each class.

    `options` is by `[rule, choice]`. A row of `sums` has the rule's accuracy, its part in the mean
    local disparity, and its table by `[group, label, decision]`. Its `worth` is its accuracy, less
    the rows that it decides unlike the random rule, which has the global budget right.
    """

    options: Picks
    sums: Floats
    worth: Floats


class _Search:
    def __init__(
        self, problem: Problem, budget: Budget, best: Solution, reach: Floats | None
    ) -> None:
        self.problem, self.budget, self.reach = problem, budget, reach
        self.volume_price = best.volume_price
        self.choices = Choices(problem, group_blind=budget.group_blind)
        # At its price, volume is worth nothing, so no rule gains by missing it.
        self.gain = self.choices.gain - best.volume_price * self.choices.volumes()
        self.leeway = close_to_volume(problem)
        groups, clients, self.classes, _ = problem.mass.shape
        self.shape = (groups, self.classes, self.classes)
        (scope, _, local), (_, _, overall) = problem.limits(budget)
        # A mean of zero bits is zero at each client.
        pooled = scope == "mean" and local[0] > 0
        self.mean = local[0] if pooled else np.inf
        self.overall = overall[0]
        self.own = np.full(clients, np.inf if pooled else local)
        compared = information.by_client(problem.mass, budget.local_notion, problem.positive)
        self.weights = compared.sum(axis=(1, 2, 3))
        # An option that moves no row is the same as the one before.
        moves = np.diff(self.choices.confusion, axis=4, prepend=-1.0).any(axis=(2, 5))
        by_group = np.einsum("zsjv,zg->sgjv", moves, self.choices.follows)
        self.distinct = by_group.reshape(self.choices.gain.shape) > 0
        self.work = _WORK / (clients * np.prod(self.shape))

    def off_volume(self, volumes: Floats | float) -> Floats:
        """What it costs to have these volumes."""
        if self.problem.volume is None:
            return np.zeros_like(volumes)
        miss = np.abs(volumes - self.problem.volume)
        far = np.where(miss > self.leeway, _BEING_CLOSE + _FAR_MISS * (miss - self.leeway), 0)
        return _NEAR_MISS * miss + far

    def candidates(self, client: int, rule: Floats) -> _Candidates:
        """The client's plain rules that keep its own limit, and differ least from `rule`."""
        gain = self.gain[client]
        tables, unlike, steps = self._steps(client, rule)
        worth = gain - unlike
        distinct = self.distinct[client]
        options = [np.flatnonzero(row) for row in distinct]
        values = np.concatenate([worth[..., None], steps], axis=-1)

        def excess(states: Floats) -> Floats:
            over = self._own_excess(client, states[:, 1:])
            if np.isfinite(self.mean):
                return self._part(states[:, 1:]) / (2 * np.sqrt(self.mean)) + _PRICES[0] * over
            return over

        width = max(int(self.work / distinct.sum()), _NARROWEST)
        prices = _PRICES if np.isfinite(self.mean) else _PRICES[:1]
        order = np.argsort(-self._group_mass(client), kind="stable")
        found = [self._constants()]
        # Large groups first stay near `rule`. Small ones first find the few rates that they allow.
        turns = [order]
        if np.prod(distinct.sum(axis=1), dtype=np.float64) > width:
            turns.append(order[::-1])
        for turn in turns:
            choices = np.arange(len(gain)).reshape(len(order), -1)[turn].ravel()
            moves = [values[choice, options[choice]] for choice in choices]
            picks = _beam(np.zeros(values.shape[-1]), moves, _first, excess, prices, width)
            chosen = [
                options[choice][column] for choice, column in zip(choices, picks.T, strict=True)
            ]
            found.append(np.transpose(chosen)[:, np.argsort(choices)])
        # The beam holds the cheapest changes, but the global budget may need one in any group.
        for choice, own in enumerate(options):
            nearest = own[np.argsort(-worth[choice, own], kind="stable")[:_NEIGHBOURS]]
            found.append(np.tile(found[1][0], (len(nearest), 1)))
            found[-1][:, choice] = nearest
        rules = np.concatenate(found)
        rules = rules[np.sort(np.unique(rules, axis=0, return_index=True)[1])]
        every = np.arange(len(gain))
        joints = tables[every, rules].sum(axis=1)
        sums = np.column_stack([gain[every, rules].sum(axis=1), self._part(joints), joints])
        kept = self._own_excess(client, joints) == 0
        worths = worth[every, rules].sum(axis=1)
        if self.reach is None:
            return _Candidates(rules[kept], sums[kept], worths[kept])
        kept &= unlike[every, rules].sum(axis=1) <= self.reach[client]
        random = self._random_sums(client, rule)
        return _Candidates(
            np.vstack([np.full(len(gain), _RANDOM), rules[kept]]),
            np.vstack([random, sums[kept]]),
            np.r_[random[0], worths[kept]],
        )

    def _random_sums(self, client: int, rule: Floats) -> Floats:
        joint = self.problem.mass[:, client] @ rule
        accuracy = np.einsum("zyw,zwy->", self.problem.scored[:, client], rule)
        gain = accuracy - self.volume_price * joint[..., self.problem.positive].sum()
        return np.r_[gain - _RANDOM_COST, self._part(joint.reshape(1, -1)), joint.ravel()]

    def combine(self, lists: Sequence[_Candidates]) -> Picks:
        """The most accurate pick from each client's list that keeps the shared budgets."""

        def excess(states: Floats) -> Floats:
            used = self._unfairness(states[:, 2:], self.budget.global_notion)
            # Accuracy goes with the root of bits as it does with a gap.
            power = 0.5 if self.budget.unit == "bits" else 1
            overall = used**power - (self.overall + _ROUNDING) ** power
            local = states[:, 1].clip(0) ** power - (self.mean + _ROUNDING) ** power
            return overall.clip(0) + local.clip(0) + self._gap_excess("global", 0, states[:, 2:])

        def worth(states: Floats) -> Floats:
            decisions = states[:, 2:].reshape(len(states), -1, self.classes)
            return states[:, 0] - self.off_volume(decisions[..., self.problem.positive].sum(axis=1))

        def state_of(picks: Picks) -> Floats:
            return np.sum([own.sums[at] for own, at in zip(lists, picks, strict=True)], axis=0)

        def merit(picks: Picks) -> float:
            states = state_of(picks)[None]
            return float((worth(states) - _PRICES[0] * excess(states))[0])

        sizes = np.array([len(own.sums) for own in lists])
        width = max(int(self.work / sizes.mean()), _NARROWEST)
        # The small clients come last, for the fine tuning.
        order = np.argsort(-self.choices.mass.sum(axis=1), kind="stable")

        def improved(picks: Picks) -> Picks:
            for _ in range(_MOST_PASSES):
                moves = [lists[at].sums - lists[at].sums[picks[at]] for at in order]
                ways = _beam(state_of(picks), moves, worth, excess, _PRICES, width)
                best = ways[0][np.argsort(order)]
                if merit(best) <= merit(picks) + 1e-6:
                    return max(picks, best, key=merit)
                picks = best
            return picks

        def at_price(price: float) -> Picks:
            return np.array([(own.worth - price * own.sums[:, 1]).argmax() for own in lists])

        # The search starts at the least price of local disparity that keeps its mean in bounds.
        prices = np.geomspace(1e-3, 1e6, 1024)
        least = bisect_left(prices, True, key=lambda at: state_of(at_price(at))[1] <= self.mean)
        picks = improved(at_price(prices[min(least, len(prices) - 1)]))
        # The random rules keep the budgets, and so does a constant.
        commonest = self.problem.scored.sum(axis=(0, 1, 3)).argmax()
        safe = np.full(len(lists), commonest if self.reach is None else 0)
        return picks if merit(picks) > merit(safe) else improved(safe)

    def _steps(self, client: int, rule: Floats) -> tuple[Floats, Floats, Floats]:
        """By `[choice, option]`: its table, the rows that it decides unlike `rule`, and its step.

        A step adds to the table so far. There, a group's choices that are still open count as
        `rule` makes them, and a group without any choice made is left out.
        """
        choices, mass = self.choices, self.problem.mass[:, client]
        tables = np.einsum("zyjvk,zg->gjvzyk", choices.confusion[:, client], choices.follows)
        own = choices.decisions.sum(axis=-1)[:, 0]  # The signals of each choice.
        random = np.einsum("zyw,zwk,jw,zg->gjzyk", mass, rule, own, choices.follows)[:, :, None]
        steps = tables - random
        steps[:, 0] += random.sum(axis=1)
        unlike = np.einsum("zw,zwk,zg->gwk", mass.sum(axis=1), 1 - rule, choices.follows)
        apart = np.tensordot(unlike, choices.decisions, ([1, 2], [2, 3]))
        lead = choices.gain.shape[1:]
        return tables.reshape(*lead, -1), apart.reshape(lead), steps.reshape(*lead, -1)

    def _group_mass(self, client: int) -> Floats:
        return self.problem.mass[:, client].sum(axis=(1, 2)) @ self.choices.follows

    def _constants(self) -> Picks:
        """For each class, the options that give it to everybody."""
        options = self.choices.decisions.sum(axis=2).argmax(axis=1).T
        return np.tile(options, self.choices.follows.shape[1])

    def _tables(self, joints: Floats) -> Floats:
        """Flat tables side by side, as if each were a client."""
        return joints.clip(0).reshape(-1, *self.shape).swapaxes(0, 1)

    def _unfairness(self, joints: Floats, notion: NotionName) -> Floats:
        return repair.unfairness(
            self._tables(joints), notion, self.problem.positive, self.budget.unit
        )

    def _part(self, joints: Floats) -> Floats:
        """What a client's table adds to the mean local disparity, if that is limited."""
        if not np.isfinite(self.mean):
            return np.zeros(len(joints))
        return ratio(self._bits(joints), self.weights.sum(), undefined=0.0)

    def _own_excess(self, client: int, joints: Floats) -> Floats:
        over = (self._own(client, joints) - self.own[client] - _ROUNDING).clip(0)
        return over + self._gap_excess("each", client, joints)

    def _gap_excess(self, scope: Scope, block: int, joints: Floats) -> Floats:
        """How far these tables of one block are beyond the problem's own limits on gaps."""
        over = np.zeros(len(joints))
        for limit in self.problem.gap_limits:
            if limit.scope == scope and limit.gaps[block]:
                tables = blocks(self._tables(joints), "each", limit.notion, self.problem.positive)
                over += (limit.measure(tables, block) - limit.gaps[block] - _ROUNDING).clip(0)
        return over

    def _own(self, client: int, joints: Floats) -> Floats:
        """What the client's own limit is compared with. Groups that join later only add to it."""
        if not np.isfinite(self.own[client]):
            return np.zeros(len(joints))
        if self.budget.unit == "bits":
            return ratio(self._bits(joints), self.weights[client], undefined=0.0)
        return self._unfairness(joints, self.budget.local_notion)

    def _bits(self, joints: Floats) -> Floats:
        notion, positive = self.budget.local_notion, self.problem.positive
        tables = information.by_client(self._tables(joints), notion, positive)
        return information.information_mass(tables).sum(axis=1)


def _first(states: Floats) -> Floats:
    return states[:, 0]


def _beam(
    start: Floats,
    moves: Sequence[Floats],
    worth: Callable[[Floats], Floats],
    excess: Callable[[Floats], Floats],
    prices: Floats,
    width: int,
) -> Picks:
    """The best ways to add one row of each of `moves` to `start`, as `[way, move]`.

    After each move, the best `width` states go on: in turn those of most `worth` at each of the
    `prices` of excess. The first way is the best at the first price.
    """
    states, trail = start[None], []
    for rows in moves:
        states = (states[:, None] + rows).reshape(-1, len(start))
        losses = prices[:, None] * excess(states) - worth(states)
        best = np.arange(len(states))[None]
        if len(states) > width:
            best = np.argpartition(losses, width - 1, axis=1)[:, :width]
        ranks = np.argsort(np.take_along_axis(losses, best, axis=1), axis=1, kind="stable")
        turns = np.take_along_axis(best, ranks, axis=1).T.ravel()
        kept = turns[np.sort(np.unique(turns, return_index=True)[1])][:width]
        states = states[kept]
        trail.append(np.divmod(kept, len(rows)))
    at, picks = np.arange(len(states)), []
    for parents, picked in reversed(trail):
        picks.append(picked[at])
        at = parents[at]
    return np.transpose(picks[::-1])
