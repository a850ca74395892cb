"""The model's present decisions, and the problem that a goal makes of a table of score counts."""

from dataclasses import replace

import numpy as np

from fl_fair.analysis.bound import score_problem
from fl_fair.analysis.shrinkage import label_rates
from fl_fair.analysis.solving.problem import Problem
from fl_fair.core.arrays import Floats, ratio
from fl_fair.core.budget import Budget
from fl_fair.core.errors import InputError
from fl_fair.core.goal import Goal
from fl_fair.core.notions import NOTIONS
from fl_fair.counts.scores import two_classes
from fl_fair.counts.table import Counts

# The labelled rows stand for all if their scores' distribution is nowhere further off than this.
_ALIKE = 0.1


def present_rule(counts: Counts, decided: Counts | None) -> Floats | None:
    """The model's own decisions as a rule, if they are known. `decided` are its counts."""
    shape = (len(counts.groups), len(counts.clients), counts.signals)
    if not counts.ordered:
        return np.eye(len(counts.classes))[np.broadcast_to(counts.predictions, shape)]
    if (bins := counts.bins) is not None and bins.threshold is not None:
        accepted = (bins.starts >= bins.threshold) != bins.low_is_favourable
        return two_classes(np.broadcast_to(accepted, shape).astype(np.float64), counts.positive)
    if decided is None:
        return None
    # Each group at each client has its highest scores accepted, as many as the model accepted.
    decisions = np.asarray(decided.array).sum(axis=2).clip(0)
    rate = ratio(decisions[..., counts.positive], decisions.sum(axis=-1), undefined=0.0)
    rows = counts.mass.sum(axis=2)
    wanted = (rate * rows.sum(axis=-1))[..., None]
    higher = rows.sum(axis=-1, keepdims=True) - rows.cumsum(axis=-1)
    chance = np.where(rows > 0, ratio(wanted - higher, rows), wanted > higher + 1e-6)
    return two_classes(chance.clip(0, 1).round(9), counts.positive)


def has_labels(counts: Counts) -> bool:
    """Whether the labelled rows speak for all. They do not if only the accepted have a label."""
    cells, known = np.asarray(counts.array), np.asarray(counts.known.array)
    labelled, everyone = (table.sum(axis=(0, 1, 2)) for table in (known, cells))
    if np.array_equal(labelled, everyone):
        return True
    if np.count_nonzero(known.sum(axis=(0, 1, 3)) > 0) < 2:
        return False
    apart = labelled.cumsum() / labelled.sum() - everyone.cumsum() / everyone.sum()
    # Where few are refused, that they all lack a label hardly moves the distribution.
    expected = everyone * labelled.sum() / everyone.sum()
    return bool(np.abs(apart).max() < _ALIKE and not ((labelled == 0) & (expected > 20)).any())


def usable_rows(counts: Counts, budget: Budget, goal: Goal) -> Counts:
    """The rows that the budget and the goal can use, or an error that says which labels lack."""
    notions = (NOTIONS[budget.global_notion], NOTIONS[budget.local_notion])
    needy = [notion.words for notion in notions if notion.needs_labels]
    if has_labels(counts):
        return counts.known if needy else counts
    cause = "these rows have none"
    if counts.known.array.any():
        cause = "the rows that have one do not stand for all, as where only the accepted do"
    if needy:
        raise InputError(
            f"A rule for {needy[0]} needs true labels, and {cause}. Statistical parity needs none."
        )
    if not goal.holds_volume:
        raise InputError(
            f"A rule for accuracy or for costs needs true labels, and {cause}. One that keeps a "
            "volume needs none."
        )
    return counts


def problem_for(counts: Counts, goal: Goal, volume: float | None) -> Problem:
    """The limits hold on the rows as counted, and the goal is aimed at the labels to expect."""
    rows = counts.mass.sum(axis=2, keepdims=True)
    expected = rows * (label_rates(counts.known) if has_labels(counts) else _by_rank(counts))
    worth = np.ones(len(counts.classes))
    if goal.objective == "balanced_accuracy":
        worth = ratio(1, counts.known.array.sum(axis=(0, 1, 3)), undefined=0.0)
    if goal.class_weights is not None:
        worth = worth * goal.class_weights
    if goal.cost_ratio is not None:
        worth[counts.positive] *= goal.cost_ratio
    return replace(score_problem(counts), objective=expected * worth[:, None], volume=volume)


def _by_rank(counts: Counts) -> Floats:
    """Stand-ins for the labels' rates by `[label, signal]`, which trust the model's order."""
    if not counts.ordered:
        return np.eye(len(counts.classes))[:, counts.predictions]
    rows = counts.mass.sum(axis=(0, 1, 2))
    return two_classes((rows.cumsum() - rows / 2) / rows.sum(), counts.positive).T
