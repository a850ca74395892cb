"""Fits a rule to a goal within a budget, and refuses one that nobody should deploy."""

from dataclasses import replace

import numpy as np

from fl_fair.analysis.fitting.changes import Changes, changes_of
from fl_fair.analysis.fitting.margin import TooFewRowsError
from fl_fair.analysis.fitting.objective import present_rule, usable_rows
from fl_fair.analysis.fitting.search import find_rule, is_constant, random_share
from fl_fair.analysis.measures import backwards_clients
from fl_fair.analysis.shrinkage import without_noise
from fl_fair.core.budget import Budget
from fl_fair.core.errors import InputError, warn
from fl_fair.core.goal import Goal
from fl_fair.core.names import Name
from fl_fair.counts.table import Counts
from fl_fair.report.words.rule import backwards, notes_on, too_few_rows
from fl_fair.rules.fitted import Caller, Fitted
from fl_fair.rules.rule import Rule
from fl_fair.rules.scale import share_like_chances


def fit_rule(
    counts: Counts,
    budget: Budget,
    goal: Goal,
    *,
    decided: Counts | None = None,
    caller: Caller = "python",
    doubt: str | None = None,
    scores_use_group: bool | None = None,
    sensitive_columns: tuple[Name, ...] | None = None,
) -> tuple[Rule, Changes | None]:
    """The rule, and what it changes if the model's own decisions are known.

    A constant or a lottery is an `InputError`, unless the goal allows lots or the `caller` is a
    run, which may be one point of a sweep. So are scores that run backwards, except in a run.

    Args:
        decided: The counts of the model's own decisions, for bins without a `threshold`.
        doubt: Why the margin is no guarantee, if the caller knows a reason.
        scores_use_group: Whether the model has the group among its inputs, if that is known.
    """
    if caller != "run" and counts.ordered and (turned := backwards_clients(counts)):
        raise InputError(backwards(counts, turned, caller))
    doubt = _doubt(counts, goal) or doubt
    noise, counts = counts.noise, usable_rows(without_noise(counts), budget, goal)
    present = present_rule(counts, decided)
    try:
        found = find_rule(counts, budget, goal, present)
    except TooFewRowsError as error:
        raise InputError(too_few_rows(error)) from None
    chances, share = found.chances, random_share(counts, found.chances)
    changes = None if present is None else changes_of(counts, present, chances)
    fit = Fitted(
        counts=counts,
        noise=noise,
        budget=budget,
        goal=goal,
        found=found,
        changes=changes,
        caller=caller,
        doubt=doubt,
        scores_use_group=scores_use_group,
    )
    said = notes_on(fit)
    if found.flaw and goal.deterministic is not False and caller != "run":
        raise InputError(said.warning)
    if said.warning:
        warn(said.warning)
    rows = counts.mass.sum(axis=2)
    rule = Rule(
        groups=counts.groups,
        clients=counts.clients,
        classes=counts.classes,
        pos_label=counts.pos_label,
        bins=replace(counts.bins, threshold=None) if counts.bins else None,
        chances=chances,
        rows=np.ceil(rows.sum(axis=2).round(6)).astype(np.int64),
        budget=budget,
        goal=replace(goal, class_weights=None, implied=False),
        uses_group=not budget.group_blind or scores_use_group is not False,
        random_share=share,
        constant=is_constant(counts, chances),
        **said._asdict(),
        for_parts=notes_on(fit, naming=False),
        flaw=found.flaw,
        sensitive_columns=sensitive_columns,
        confidence=fit.confidence,
        deterministic=goal.deterministic is not False and not (chances % 1).any(),
        like_chances=share_like_chances(counts),
    )
    return rule, changes


def _doubt(counts: Counts, goal: Goal) -> str | None:
    """Why these counts can carry no guarantee. It is an error if one was asked for."""
    if counts.noise is not None:
        cause = "the counts hold privacy noise"
        remedy = "Leave out the confidence, for a margin without a guarantee."
    elif not counts.cells.is_sample:
        cause = "sums of weights hide how many people were drawn"
        remedy = "Count the rows again with their weights, or leave out the confidence."
    else:
        return None
    if goal.confidence not in (None, "auto"):
        raise InputError(f"A guarantee is withheld, since {cause}. {remedy}")
    return cause
