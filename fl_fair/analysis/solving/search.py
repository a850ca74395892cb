"""The best checked rule and the lowest proven bound so far, and the answer that they give."""

from dataclasses import dataclass

import numpy as np

from fl_fair.analysis.information import global_disparity, local_disparity
from fl_fair.analysis.solving import repair
from fl_fair.analysis.solving.problem import Problem
from fl_fair.analysis.solving.program import Choices
from fl_fair.core.arrays import Floats
from fl_fair.core.budget import Budget
from fl_fair.core.errors import SolverError

# The distance from accuracy to upper bound at which a solver stops, at which no other is tried,
# and beyond which there is no answer.
AIM, GOOD, ACCEPTABLE = 1e-7, 1e-6, 1e-5


@dataclass(frozen=True, eq=False)
class Solution:
    """A rule `[group, client, signal, prediction]` within the budget, and its joint."""

    accuracy: float
    upper_bound: float
    joint: Floats
    rule: Floats


class Search:
    """Where the solvers stand with one budget."""

    def __init__(self, problem: Problem, budget: Budget, choices: Choices) -> None:
        self.problem, self.budget = problem, budget
        self.upper_bound = float(choices.gain.max(axis=-1).sum())
        self.rule = repair.constant_rule(problem)
        self.accuracy = self.problem.accuracy(self.rule)
        self.unknowns = choices.gain.size
        self.tried: list[str] = []

    @property
    def gap(self) -> float:
        return self.upper_bound - self.accuracy

    def consider(self, rule: Floats | None) -> None:
        """Keep the rule if, once within the budget, it is the best so far."""
        # By a margin, so that rounding does not displace an exact rule such as a constant.
        if (checked := self.checked(rule, least=self.accuracy + 1e-10)) is not None:
            self.keep(checked)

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
            )
        problem = self.problem
        rule = repair.fill_empty_cells(problem, self.rule, group_blind=self.budget.group_blind)
        rule = repair.without_rounding(problem, rule)
        accuracy = min(self.accuracy, 1.0)
        return Solution(
            accuracy, min(max(self.upper_bound, accuracy), 1.0), problem.joint(rule), rule
        )
