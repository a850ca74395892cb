"""Try solvers in turn until each budget has a checked rule and a proof that it is the best."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from fl_fair.analysis.information import global_disparity, local_disparity
from fl_fair.analysis.solving import conic, interior, repair
from fl_fair.analysis.solving.certificate import upper_bound
from fl_fair.analysis.solving.problem import Problem
from fl_fair.analysis.solving.program import (
    Candidate,
    Choices,
    Program,
    batch_key,
    build,
    footprint,
)
from fl_fair.core.arrays import Floats
from fl_fair.core.budget import Budget
from fl_fair.core.errors import SolverError
from fl_fair.core.progress import working

# The distance from accuracy to upper bound at which a solver stops, at which no other is tried,
# and beyond which there is no answer.
AIM, GOOD, ACCEPTABLE = 1e-7, 1e-6, 1e-5
# A rule that beats the proven bound by more is within a budget of 0 only by rounding, as when the
# clients' mixes of groups are all but equal. The search then goes on for a tighter bound.
_BEYOND = 1e-9
# The accuracy to give for a nat less of disparity, when ties are broken.
_PENALTIES = (1e-4, 1e-6)
# The numbers in a batch's largest array. Beyond the processor's cache, batching gains nothing.
_BATCH = 500_000
# The most numbers in one program. Solving takes about 35 bytes for each.
_LARGEST = 100_000_000
# A program that nobody asked for by name holds so few numbers, or so few for each cell.
_QUICK, _MOST_PER_CELL = 3_000_000, 500


@dataclass(frozen=True, eq=False)
class Solution:
    """A rule `[group, client, signal, prediction]` within the budget, and its joint.

    `volume_price` is the accuracy that a little more volume would add, for each share of the rows.
    """

    accuracy: float
    upper_bound: float
    joint: Floats
    rule: Floats
    volume_price: float = 0.0


def solve(problem: Problem, budget: Budget, *, least_disparity: bool = False) -> Solution:
    """The most accurate rule within the budget.

    With `least_disparity`, a second solve picks, among equally accurate rules, the one with the
    least disparity in the totals that the budget leaves open.
    """
    return solve_each(problem, [budget], least_disparity=least_disparity)[0]


def solve_each(
    problem: Problem, budgets: Sequence[Budget], *, least_disparity: bool = False
) -> list[Solution]:
    """`solve` for each budget, with like budgets solved together as one array."""
    batches: dict[object, list[int]] = defaultdict(list)
    for position, budget in enumerate(budgets):
        batches[batch_key(problem, budget)].append(position)
    solutions: dict[int, Solution] = {}
    chunks = []
    for positions in batches.values():
        size = _batch_size(problem, budgets[positions[0]])
        chunks += [positions[start : start + size] for start in range(0, len(positions), size)]
    with working("finding best rules", len(budgets)) as work:
        for chunk in chunks:
            searches = _start(problem, [budgets[position] for position in chunk])
            _close_gaps(problem, searches)
            if least_disparity:
                _break_ties(problem, searches)
            solutions |= {at: search.solution() for at, search in zip(chunk, searches, strict=True)}
            work.done = len(solutions)
    return [solutions[position] for position in range(len(budgets))]


def solve_tables(problems: Sequence[Problem], budget: Budget) -> list[Solution]:
    """`solve` for each of several tables of one shape, solved together as one array."""
    size = _batch_size(problems[0], budget)
    searches = [search for problem in problems for search in _start(problem, [budget])]
    for start in range(0, len(searches), size):
        batches: dict[object, list[tuple[Program, Search]]] = defaultdict(list)
        for search in searches[start : start + size]:
            if search.gap > AIM:
                program = build(search.problem, [budget])
                batches[program.layout].append((program, search))
        for batch in batches.values():
            _first_attempt(batch)
    for search in searches:
        _close_gaps(search.problem, [search])
    return [search.solution() for search in searches]


def excess_load(problem: Problem, budget: Budget) -> str | None:
    """Why solving would cost far more than the table's size suggests; `None` if it would not.

    The rule reads sizes and no clock, so that a table gets the same results on every machine.
    """
    numbers = footprint(problem, budget)
    most = min(max(_QUICK, _MOST_PER_CELL * problem.mass.size), _LARGEST)
    if numbers <= most:
        return None
    groups, clients, classes, _ = problem.mass.shape
    cause = (
        f"With {groups:,} groups, {clients:,} clients and {classes:,} classes, the best rule needs "
        f"arrays of {numbers:,} numbers, and the limit for this table is {most:,}."
    )
    if numbers > _LARGEST:
        return f"{cause} Merge small groups, clients or classes."
    return f"{cause} Merge small groups or classes, or call fl_fair.bound and wait for it."


class Search:
    """The best checked rule and the lowest proven bound so far, for one budget."""

    def __init__(self, problem: Problem, budget: Budget, choices: Choices) -> None:
        self.problem, self.budget = problem, budget
        self.upper_bound = float(choices.gain.max(axis=-1).sum())
        self.rule = repair.constant_rule(problem)
        self.accuracy = self.problem.accuracy(self.rule)
        self.unknowns = choices.gain.size
        self.tried: list[str] = []
        self.volume_price = 0.0
        self.beyond: Floats | None = None

    @property
    def gap(self) -> float:
        return self.upper_bound - self.accuracy

    def consider(self, rule: Floats | None) -> None:
        """Keep the rule if, once within the budget, it is the best so far."""
        # By a margin, so that rounding does not displace an exact rule such as a constant.
        if (checked := self.checked(rule, least=self.accuracy + 1e-10)) is not None:
            self.keep(checked)
        if self.gap < -_BEYOND:
            self.beyond = self.rule
            self.keep(repair.constant_rule(self.problem))

    def settle(self) -> None:
        """If the solver only ever beat its bound, mix that rule with a constant down to it."""
        if self.beyond is None or self.gap <= AIM:
            return
        constant = repair.constant_rule(self.problem)
        least, most = self.problem.accuracy(constant), self.problem.accuracy(self.beyond)
        share = (self.upper_bound - AIM - least) / (most - least)
        self.consider(share * self.beyond + (1 - share) * constant)

    def checked(self, rule: Floats | None, *, least: float) -> Floats | None:
        """The rule brought within the budget, if its accuracy is then above `least`."""
        if rule is None or not self.problem.accuracy(rule) > least:
            return None
        rule = repair.within_budget(self.problem, self.budget, rule)
        return rule if rule is not None and self.problem.accuracy(rule) > least else None

    def keep(self, rule: Floats) -> None:
        self.rule, self.accuracy = rule, self.problem.accuracy(rule)

    def disparity(self, rule: Floats) -> float:
        """Global plus local, in bits."""
        joint, positive = self.problem.joint(rule), self.problem.positive
        overall = global_disparity(joint, self.budget.global_notion, positive)
        return float(
            np.nansum([overall, local_disparity(joint, self.budget.local_notion, positive)])
        )

    def solution(self) -> Solution:
        if not -GOOD <= self.gap <= ACCEPTABLE:
            raise SolverError(
                f"No solver proved the best accuracy to within {ACCEPTABLE:g}; it lies from "
                f"{self.accuracy:.6f} to {self.upper_bound:.6f}. Tried: {'; '.join(self.tried)}. "
                "A slightly larger budget, or merging the smallest clients or groups, may help."
                + ("" if conic.SOLVERS else " So may another solver: `pip install cvxpy`.")
            )
        problem = self.problem
        rule = repair.fill_empty_cells(problem, self.rule, group_blind=self.budget.group_blind)
        rule = repair.without_rounding(problem, rule)
        accuracy = min(self.accuracy, 1.0)
        proven = min(max(self.upper_bound, accuracy), 1.0)
        return Solution(accuracy, proven, problem.joint(rule), rule, self.volume_price)


def _first_attempt(batch: list[tuple[Program, Search]]) -> None:
    def offer(index: int, candidate: Candidate) -> bool:
        program, search = batch[index]
        return _judge(program, [search], 0, candidate)

    programs = [program for program, _ in batch]
    interior.solve_together(programs, offer, pace=interior.Pace(), precision=AIM)


def _batch_size(problem: Problem, budget: Budget) -> int:
    numbers = footprint(problem, budget)
    if numbers > _LARGEST:
        groups, clients, classes, _ = problem.mass.shape
        raise SolverError(
            f"The bound for {groups:,} groups, {clients:,} clients and {classes:,} classes needs "
            f"arrays of {numbers:,} numbers, and the limit is {_LARGEST:,}. No solver was tried. "
            "Merge small groups, clients or classes."
        )
    return max(1, _BATCH // numbers)


def _start(problem: Problem, budgets: list[Budget]) -> list[Search]:
    choices = Choices(problem, group_blind=budgets[0].group_blind)
    searches = [Search(problem, budget, choices) for budget in budgets]
    if problem.model is None:
        # These two are exact where they are best: no limit at all, and the signal as it is.
        plain = [choices.rule(repair.best_options(choices.gain))]
        if not problem.ordered and plain[0].shape[-2] == plain[0].shape[-1]:
            plain.append(np.broadcast_to(np.eye(plain[0].shape[-1]), plain[0].shape).copy())
        for search in searches:
            for rule in plain:
                search.consider(rule)
    return searches


def _close_gaps(problem: Problem, searches: list[Search]) -> None:
    enough = AIM
    for name, attempt in ATTEMPTS.items():
        if name.startswith("cvxpy") and searches[0].unknowns > conic.MOST_UNKNOWNS:
            continue
        if name.startswith("cvxpy") and searches[0].unknowns > conic.QUICK_UNKNOWNS:
            enough = ACCEPTABLE  # One more digit is not worth minutes.
        if unsolved := [search for search in searches if search.gap > enough]:
            program = build(problem, [search.budget for search in unsolved])
            attempt(program, partial(_judge, program, unsolved))
            for search in unsolved:
                search.settle()
                search.tried.append(f"{name}, which left {search.gap:.1e}")
        enough = GOOD


def _judge(program: Program, searches: list[Search], index: int, candidate: Candidate) -> bool:
    search = searches[index]
    if (proven := upper_bound(program, index, candidate)) < search.upper_bound:
        search.upper_bound = proven
        if search.problem.volume is not None and candidate.hull_prices is not None:
            search.volume_price = candidate.hull_prices.item()
    search.consider(repair.rule_in_family(program, candidate))
    if search.gap > AIM:
        search.consider(repair.rule_in_family(program, repair.without_traces(candidate)))
    return search.gap <= AIM


def _break_ties(problem: Problem, searches: list[Search]) -> None:
    """Solve again with a faint price on disparity, and keep what loses next to no accuracy."""
    for penalty in _PENALTIES:
        program = build(problem, [search.budget for search in searches], penalty=penalty)
        if not any(side.kind == "penalty" for side in program.sides):
            return
        searches = _with_penalty(program, searches)
        if not searches:
            return


def _with_penalty(program: Program, searches: list[Search]) -> list[Search]:
    """Returns the searches whose rule stays as it was."""
    left = dict(enumerate(searches))

    def offer(index: int, candidate: Candidate) -> bool:
        search = searches[index]
        least = min(search.accuracy, search.upper_bound - GOOD)
        rule = search.checked(repair.rule_in_family(program, candidate), least=least)
        if rule is None:
            return False
        # An optimum that was unique stays as it is, since it may be exact.
        if search.disparity(rule) < search.disparity(search.rule) - 1e-6:
            search.keep(rule)
        del left[index]
        return True

    interior.solve(program, offer, pace=interior.Pace(), precision=1e-10)
    return list(left.values())


def _through_cvxpy(program: Program, offer: interior.Offer, *, solver: str) -> None:
    for index in range(program.size):
        if (candidate := conic.solve(program, index, solver)) is not None:
            with np.errstate(all="ignore"):
                offer(index, candidate)


_CAUTIOUS = interior.Pace(reach=0.7, least_centring=0.3, steps=250, ridge=5e-16)
ATTEMPTS: dict[str, Callable[[Program, interior.Offer], None]] = {
    "interior point": partial(interior.solve, pace=interior.Pace(), precision=AIM),
    "interior point with short steps": partial(interior.solve, pace=_CAUTIOUS, precision=GOOD),
    **{f"cvxpy with {name}": partial(_through_cvxpy, solver=name) for name in conic.SOLVERS},
}
