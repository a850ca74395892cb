"""The best accuracy that a fairness budget allows (the AGLFOP of Hamman and Dutta, 2024)."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fl_fair.analysis.solving.problem import Problem
from fl_fair.analysis.solving.solve import solve
from fl_fair.core.arrays import Floats
from fl_fair.core.budget import FAMILIES, Budget, Family, Unit, budget_of, plain_budget
from fl_fair.core.checks import check_choice
from fl_fair.core.counts import Counts, check_counts
from fl_fair.core.errors import InputError
from fl_fair.core.notions import DEFAULT_NOTION, NotionName
from fl_fair.core.score_counts import ScoreCounts


@dataclass(frozen=True, eq=False)
class Bound:
    """The optimum lies from `accuracy` to `upper_bound`, which are at most 1e-5 apart.

    Attributes:
        accuracy: Reached by `joint`, which is within the budget.
        upper_bound: Proven: nothing in the family does better within the budget.
        joint: A distribution shaped like the counts.
        rule: The chance of each decision, by `[group, client, signal, decision]`. The signal is
            the model's prediction for the family `derived`, and the true label otherwise.
    """

    accuracy: float
    upper_bound: float
    family: Family
    budget: Budget = field(repr=False)
    joint: Floats = field(repr=False)
    rule: Floats = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        return {
            "accuracy": self.accuracy,
            "upper_bound": self.upper_bound,
            "family": self.family,
            **plain_budget(self.budget),
            "joint": self.joint.tolist(),
            "rule": self.rule.tolist(),
        }

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Bound) and self.to_dict() == other.to_dict()


def bound(
    counts: Counts,
    *,
    global_budget: float | None = None,
    local_budget: float | Mapping[Any, float | None] | None = None,
    family: Family = "any",
    global_notion: NotionName = DEFAULT_NOTION,
    local_notion: NotionName = DEFAULT_NOTION,
    unit: Unit = "bits",
    worst_client: bool = False,
    group_blind: bool = False,
) -> Bound:
    """The best accuracy on these rows within a global and a local budget.

    Args:
        global_budget: The most global disparity; `None` for no limit.
        local_budget: The most local disparity, or a mapping from client to its own limit. A
            client that the mapping leaves out has no limit.
        family: `any` is a ceiling for every model. `derived` is the best rule applied to this
            model's predictions, in sample. `hull` is `any` with each group's pooled confusion
            matrix held to a garbling of the model's.
        global_notion, local_notion: The notion of fairness that each budget limits.
        unit: With `gap`, budgets are differences in rates, the local one at every client.
        worst_client: Hold every client to the local budget, not their weighted mean.
        group_blind: The rule is the same for every group.

    Raises:
        SolverError: If no solver's answer passes the checks.
    """
    budget = budget_of(
        global_budget=global_budget,
        local_budget=local_budget,
        global_notion=global_notion,
        local_notion=local_notion,
        unit=unit,
        worst_client=worst_client,
        group_blind=group_blind,
    )
    return bound_within(counts, budget, family)


def bound_within(
    counts: Counts, budget: Budget, family: Family = "any", *, least_disparity: bool = False
) -> Bound:
    """`bound` for a `Budget`. With `least_disparity`, ties are broken as in `frontier`."""
    best = solve(problem_of(counts, family), budget, least_disparity=least_disparity)
    best.joint.flags.writeable = best.rule.flags.writeable = False
    return Bound(best.accuracy, best.upper_bound, family, budget, best.joint, best.rule)


def problem_of(counts: Counts, family: Family) -> Problem:
    """The family as a choice of what the rule may look at."""
    check_counts(counts)
    check_choice("family", family, FAMILIES)
    if not counts.has_labels:
        raise InputError("A bound on accuracy needs the true labels, and these counts have none.")
    table = counts.array / counts.array.max()
    by_label = table.sum(axis=3, keepdims=True) * np.eye(len(counts.classes))
    return Problem(
        mass=table if family == "derived" else by_label,
        clients=counts.clients,
        positive=counts.positive,
        model=table.sum(axis=1) if family == "hull" else None,
    )


def score_problem(counts: ScoreCounts) -> Problem:
    """The rules that post-processing chooses from. With many classes, there are no score bins."""
    ordered = counts.edges is not None
    return Problem(
        mass=counts.array, clients=counts.clients, positive=counts.positive, ordered=ordered
    )
