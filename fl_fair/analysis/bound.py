"""The best accuracy that a fairness budget allows (the AGLFOP of Hamman and Dutta, 2024)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fl_fair.analysis.solving.problem import Problem
from fl_fair.analysis.solving.solve import solve
from fl_fair.core.arrays import Floats
from fl_fair.core.budget import Budget, Family, Unit, budget_of, plain_budget
from fl_fair.core.errors import InputError
from fl_fair.core.notions import DEFAULT_NOTION, NotionName
from fl_fair.core.validation import validate
from fl_fair.counts.table import Counts, check_counts


@dataclass(frozen=True, eq=False)
class Bound:
    """What `bound` returns. The optimum lies from `accuracy` to `upper_bound`, at most 1e-5 apart.

    Attributes:
        accuracy: The share of right decisions that `rule` reaches within the budget.
        upper_bound: A proven limit: nothing in the family does better within the budget.
        family: The family of rules that was searched.
        budget: The limits and their options, as attributes named like the arguments of `bound`.
            A limit of `None` was not set.
        joint: The shares of the rows by `[group, client, label, decision]` under `rule`.
        rule: The chance of each decision, by `[group, client, signal, decision]`. The signal is
            the model's prediction for the family `derived`, and the true label otherwise.

    Example:
        >>> import fl_fair as ff
        >>> women, men = [[50, 0], [0, 0]], [[0, 0], [0, 50]]  # Only men are accepted.
        >>> counts = ff.Counts([[women], [men]])
        >>> best = ff.bound(counts, global_budget=0.2, unit="gap")
        >>> round(best.accuracy, 4), round(best.upper_bound, 4), best.rule.shape
        (0.6, 0.6, (2, 1, 2, 2))
    """

    accuracy: float
    upper_bound: float
    family: Family
    budget: Budget = field(repr=False)
    joint: Floats = field(repr=False)
    rule: Floats = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Return plain data that JSON can hold, with the budget's options among the keys."""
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
    """Find the best accuracy on these rows within a global and a local budget.

    Args:
        counts: The table, which must have true labels.
        global_budget: The most disparity over all clients together. 0 asks for exact fairness, and
            `None` sets no limit.
        local_budget: The most disparity within clients, with the same meaning of 0 and `None`. A
            mapping gives each client its own limit, and a client that it leaves out has none.
        family: The rules to choose from. `any` is a ceiling for every model. `derived` is the best
            rule applied to this model's predictions, in sample. `hull` is `any` with each group's
            pooled confusion matrix held to a garbling of the model's.
        global_notion: The notion that the global budget limits: `statistical_parity`,
            `equalized_odds` or `equal_opportunity`.
        local_notion: The notion that the local budget limits.
        unit: With `bits`, a budget limits mutual information. With `gap`, it limits the difference
            between two groups' rates (0.05 is 5 points). With `ratio`, it is the least that the
            lowest group's rate of the favourable class may be, as a share of the highest group's:
            0.8 is the four-fifths rule, and here 1 is exact fairness and 0 no limit. A local gap
            or ratio holds at every client.
        worst_client: Whether every client is held to the local budget, not their weighted mean.
        group_blind: Whether the rule must be the same for every group.

    Returns:
        A `Bound`, with the best `accuracy`, its proven `upper_bound` and a `rule` that reaches it.

    Raises:
        InputError: If the counts hold privacy noise, since nothing can then be proven of the rows.
        SolverError: If no solver's answer passes the checks.

    Example:
        Client A accepts only women and client B only men, so the pooled rows look fair.

        >>> import fl_fair as ff
        >>> y, sex, site = [1, 0, 0, 1] * 50, ["f", "m"] * 100, ["A", "A", "B", "B"] * 50
        >>> counts = ff.Counts.from_predictions(y, y, sensitive_features=sex, clients=site)
        >>> round(ff.bound(counts, global_budget=0).accuracy, 4)
        1.0
        >>> round(ff.bound(counts, local_budget=0).accuracy, 4)
        0.5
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
    """The problem to solve for a family, which decides what the rule may look at."""
    check_counts(counts)
    validate("family", family, Family)
    if not counts.has_labels:
        raise InputError("A bound on accuracy needs the true labels, and these counts have none.")
    if counts.controls:
        raise InputError(
            "Bounds and rules are about the raw rates, and these counts have controls. For that "
            'other question, give counts.without("control").'
        )
    _refuse_noise(counts)
    # A power of two scales without rounding, so equal labels give equal problems, to the bit.
    table = np.ldexp(counts.array.astype(np.float64), -math.frexp(counts.array.max())[1])
    by_label = table.sum(axis=3, keepdims=True) * np.eye(len(counts.classes))
    return Problem(
        mass=table if family == "derived" else by_label,
        clients=counts.clients,
        positive=counts.positive,
        model=table.sum(axis=1) if family == "hull" else None,
    )


def merge_alike(problem: Problem) -> Problem:
    """A family's problem with one client for each distinct table. Small clients share theirs.

    Unless a budget names clients, the best accuracy stays: the mean of such clients' rules is as
    accurate as they are, and by convexity as fair.
    """
    tables, first, copies = np.unique(problem.mass, axis=1, return_index=True, return_counts=True)
    if len(first) == len(problem.clients):
        return problem
    clients = tuple(problem.clients[at] for at in first)
    return replace(problem, mass=tables * copies[:, None, None], clients=clients)


def has_bounds(counts: Counts) -> bool:
    """Whether bounds on accuracy can be given, so that `problem_of` takes these counts."""
    return counts.has_labels and counts.noise is None and not counts.controls


def _refuse_noise(counts: Counts) -> None:
    if counts.noise is not None:
        raise InputError(
            "These counts hold privacy noise, so bounds on accuracy and the frontier are withheld: "
            "the best rule would profit from the noise, and pay for evening it out."
        )


def score_problem(counts: Counts) -> Problem:
    """The rules that post-processing chooses from."""
    _refuse_noise(counts)
    return Problem(
        mass=counts.mass, clients=counts.clients, positive=counts.positive, ordered=counts.ordered
    )
