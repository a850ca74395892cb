"""What whoever deploys a rule must be told."""

import numpy as np

from fl_fair.analysis.information import Floats, ratio
from fl_fair.analysis.postprocessing.score_counts import ScoreCounts
from fl_fair.settings.budget import Budget

# A decision counts as random if its likeliest outcome has a lower chance than this.
_CERTAIN = 0.999
_SMALL_CELL = 30
_STANDARD_ERRORS = 4
# A rule barely beats a constant if it avoids less than this share of the constant's errors.
_LEAST_GAIN = 0.1

NEW_ROWS = (
    "The budgets hold on the fitting rows. On new rows, a rule fitted at its budget is over it "
    "about half the time overall, and most of the time locally. To leave room, fit it to a tighter "
    "budget than you must meet."
)


def random_share(counts: ScoreCounts, chances: Floats) -> float:
    return float(
        counts.array.sum(axis=2)[chances.max(axis=-1) < _CERTAIN].sum() / counts.array.sum()
    )


def is_constant(counts: ScoreCounts, chances: Floats) -> bool:
    rows = counts.array.sum(axis=2)[..., None]
    sums = [table.sum(axis=(0, 2), keepdims=True) for table in (rows * chances, rows)]
    spread = rows * np.abs(chances - ratio(*sums, undefined=0.0))
    return bool(spread.sum() < 1e-5 * min(counts.rows, 10_000))


def constant_note(*, by_budget: bool) -> str:
    effect = "each client decides alike for everybody, whatever the score."
    if by_budget:
        return (
            f"Within this budget, nothing is more accurate than a constant prediction: {effect} "
            "Loosen the budget to make use of the model."
        )
    return (
        f"The rule is a constant prediction: {effect} The budget is not the cause: the model "
        "is no more accurate than that on the fitting rows."
    )


def lottery_note(share: float, budget: Budget) -> str | None:
    """A caution if most decisions are random."""
    if share <= 0.5:
        return None
    other = ", or let the rule use the group" if budget.group_blind else ""
    return (
        f"This rule is a lottery: it is mostly random, with {share:.1%} of its decisions drawn by "
        f"chance. Before you deploy it, loosen the budget{other}."
    )


def weakness_note(counts: ScoreCounts, chances: Floats) -> str | None:
    """A caution if the rule is hardly more accurate than the commonest label."""
    labels = counts.array.sum(axis=(0, 1, 3))
    constant = labels.max() / labels.sum()
    accuracy = np.einsum("zsyw,zswy->", counts.array, chances) / labels.sum()
    if accuracy - constant >= _LEAST_GAIN * (1 - constant):
        return None
    verb = "barely beats" if accuracy > constant else "does not beat"
    return (
        f"The rule {verb} a constant: it is right for {accuracy:.1%} of the fitting rows, and "
        f"deciding {counts.classes[labels.argmax()]!r} for everybody is right for {constant:.1%}."
    )


def direction_note(counts: ScoreCounts) -> str | None:
    """A caution if the scores clearly fall with the favourable label."""
    if counts.edges is None:
        return None
    # Cochran and Armitage's test for trend, summed over the pairs of a group and a client.
    rows, positives = counts.array.sum(axis=2), counts.array[:, :, counts.positive]
    shares = ratio(rows, rows.sum(axis=-1, keepdims=True), undefined=0.0)
    centred = np.arange(counts.signals) - (shares @ np.arange(counts.signals))[..., None]
    rate = ratio(positives.sum(axis=-1), rows.sum(axis=-1), undefined=0.0)[..., None]
    variance = (rate * (1 - rate) * rows * centred**2).sum()
    if (positives * centred).sum() >= -_STANDARD_ERRORS * np.sqrt(variance) - 1e-6:
        return None
    return (
        f"Higher scores go with fewer labels {counts.pos_label!r}, but a rule takes a high score "
        "to stand for that class. Check pos_label, or reverse the scores."
    )


def group_note(budget: Budget, scores_use_group: bool | None) -> str:
    if not budget.group_blind:
        return (
            "The rule uses each person's group at decision time: two people with the same score "
            "can get different decisions. Check that this is allowed where it is deployed."
        )
    start = "The rule is the same for every group"
    if scores_use_group is None:
        return f"{start}. Decisions still use the group if it is among the model's inputs."
    if scores_use_group:
        return (
            f"{start}, but the group is among the model's inputs, so decisions still use it. "
            "Set data.use_sensitive=false to leave it out."
        )
    return f"{start}, and the model's inputs leave the group out, so decisions do not use it."


def random_note(share: float) -> str:
    if not share:
        return "None of the decisions on the fitting rows is random."
    shown = f"{share:.1%}" if share >= 0.001 else "Under 0.1%"
    return f"{shown} of the decisions on the fitting rows are drawn at random."


def cell_notes(counts: ScoreCounts, budget: Budget) -> list[str]:
    rows = counts.array.sum(axis=(2, 3))
    of_all = f"of the {rows.size:,} pairs of a client and a group"
    sentences = []
    if empty := np.count_nonzero(rows == 0):
        source = "the client's rule, or the" if budget.group_blind else "their group's"
        sentences.append(
            f"There were no fitting rows for {empty:,} {of_all}. They get {source} average rule "
            "over the other clients, for which no budget is promised."
        )
    if small := np.count_nonzero((rows > 0) & (rows < _SMALL_CELL)):
        sentences.append(
            f"There were fewer than {_SMALL_CELL} fitting rows for {small:,} {of_all}. "
            "On new rows, the gaps at those clients can be well above a local budget."
        )
    return sentences
