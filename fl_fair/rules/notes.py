"""What whoever deploys a rule must know about it, in plain sentences."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from fl_fair.analysis.bound import score_problem
from fl_fair.analysis.fitting.changes import Changes, moves_sentences, overall_sentences
from fl_fair.analysis.fitting.search import PLAIN_PRICE, Found, is_constant, random_share
from fl_fair.core.arrays import Floats, ratio
from fl_fair.core.budget import Budget
from fl_fair.core.goal import Goal
from fl_fair.core.names import brief, named
from fl_fair.counts.noise import CellNoise
from fl_fair.counts.scores import ScoreCounts

Caller = Literal["command", "python", "run"]

# How each caller asks for lots, for a volume, and for costs.
_OPTIONS: dict[Caller, tuple[str, str, str]] = {
    "command": ("--no-deterministic", "--objective volume", "--cost-ratio"),
    "python": ("deterministic=False", "volume=", "cost_ratio="),
    "run": ("postprocess.deterministic=false", "postprocess.volume=", "postprocess.cost_ratio="),
}
_SMALL_CELL = 30
_STANDARD_ERRORS = 4
# A rule barely beats a constant if it avoids less than this share of the constant's errors.
_LEAST_GAIN = 0.1
# The accuracy that a guarantee or plain thresholds, once asked for, may cost without a warning.
_HIGH_PRICE = 0.02

NEW_ROWS = (
    "The rule has no margin for new people, so its budgets hold only on the fitting rows. On new "
    "rows it is over them about half the time overall, and most of the time locally."
)
GUARANTEE_TERMS = (
    "The guarantee needs one row for each person, drawn independently, and rows that the model was "
    "not trained on. It ends if the population or the model changes. Any batch of new rows adds "
    "sampling noise of its own, so its figures can still be over a budget."
)


def flaw_note(counts: ScoreCounts, budget: Budget, goal: Goal, found: Found, caller: Caller) -> str:
    """Why the rule is of no use, and the ways out."""
    lots, volume, costs = _OPTIONS[caller]
    ways = ["loosen the budgets"]
    if budget.group_blind:
        ways += ["let the rule use the group", "train with strategy=budget"]
    if found.flaw == "lottery":
        problem = (
            "The rule is mostly a lottery, with "
            f"{random_share(counts, found.chances):.1%} of its decisions drawn by chance."
        )
        if counts.edges is None and len(counts.classes) > 2:
            ways.insert(0, "give BudgetClassifier the probabilities of all classes")
        elif counts.edges is None:
            ways.insert(0, "fit it on the model's scores in place of its predicted classes")
    else:
        problem = _constant_note(counts, found.chances)
        # Without the group, a volume or other costs would only turn the constant into a lottery.
        if goal.cost_ratio is not None and not budget.group_blind:
            ways.insert(0, f"give {volume} in place of {costs}")
        elif not goal.holds_volume and not budget.group_blind:
            ways[:0] = [f"keep a volume with {volume}", f"weigh the errors with {costs}"]
        if goal.deterministic is True:
            problem += f" {coarseness_note(counts, budget)}"
    note = f"{problem} To get a rule that is of use, {', '.join(ways[:-1])}"
    note += f", or {ways[-1]}." if len(ways) > 1 else f"{ways[-1]}."
    if goal.deterministic is not False and caller != "run":
        note += f" To allow lots and take whatever rule is best, give {lots}."
    return note


def _constant_note(counts: ScoreCounts, chances: Floats) -> str:
    if is_constant(counts, chances):
        return "The rule is a constant: each client decides alike for everybody."
    decisions = (counts.mass @ chances).sum(axis=(0, 2))
    others = decisions.sum() - decisions.max(axis=1).sum()
    return (
        f"The rule is nearly a constant: all but {others:,.0f} of the {counts.rows:,} fitting rows "
        "get their client's usual decision."
    )


def cautions(counts: ScoreCounts, budget: Budget, goal: Goal, found: Found) -> Iterator[str | None]:
    yield direction_note(counts)
    if goal.is_plain_accuracy and not found.flaw:
        yield weakness_note(counts.labelled, found.chances)
    asked = goal.deterministic is True or goal.confidence not in (None, "auto")
    if asked and found.price > _HIGH_PRICE and not found.flaw:
        yield price_note(goal, found)
        if goal.deterministic is True:
            yield coarseness_note(counts, budget)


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
    """The cause, if the scores clearly fall with the favourable label."""
    if not counts.ordered:
        return None
    # Cochran and Armitage's test for trend, summed over the pairs of a group and a client.
    cells = counts.labelled.array
    rows, positives = cells.sum(axis=2), cells[:, :, counts.positive]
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


def lots_note(counts: ScoreCounts, goal: Goal, found: Found) -> Iterator[str]:
    """That lots remain, unless they were asked for."""
    share = random_share(counts, found.chances)
    if share and goal.deterministic == "auto" and not found.flaw:
        cause = f"would cost over {100 * PLAIN_PRICE:g} points of accuracy"
        if found.problem.volume is not None:
            cause += ", miss the volume"
        if len(counts.clients) > 1 or found.problem.volume is not None:
            cause += " or change too many decisions in one place"
        yield f"{random_note(share)} The best plain thresholds that were found {cause}."


def random_note(share: float) -> str:
    if not share:
        return "No decision on the fitting rows is random."
    shown = f"{share:.1%}" if share >= 0.001 else "Under 0.1%"
    return f"{shown} of the decisions on the fitting rows are drawn by lot."


def strays_note(found: Found) -> Iterator[str]:
    if found.strays:
        yield (
            f"At {named('client', found.strays)}, plain thresholds decide far otherwise than the "
            "best rule would. Check the rates there, or do not insist on plain thresholds."
        )


def shift_note(
    budget: Budget, goal: Goal, changes: Changes | None, caller: Caller
) -> Iterator[str]:
    """That a rule for the model's own costs halves or doubles the rarer decision."""
    if changes is None or not goal.implied:
        return
    before, after = changes.before, changes.after
    if 2 * before > changes.rows:
        before, after = changes.rows - before, changes.rows - after
    if not before / 2 <= after <= 2 * before:
        way = "set postprocess.objective=volume" if caller == "run" else 'set objective="volume"'
        if budget.group_blind:
            way = "let the rule use the group"
        yield (
            f"To keep the budgets, the rule gives the decision {brief(changes.favourable)} to "
            f"{changes.after:,} of the fitting rows, where the model gives it to "
            f"{changes.before:,}. To keep that number, loosen the budgets or {way}."
        )


def margin_notes(found: Found, promise: str | None, doubt: str | None) -> Iterator[str]:
    """What holds on new people."""
    margin = found.margin
    yield from margin.shortfall
    if promise:
        yield promise
    elif margin.confidence:
        yield (
            f"The rule leaves the margin for {margin.confidence:.0%} confidence on new people. "
            f"That is no guarantee, since {doubt}."
        )
    elif not margin.shortfall and found.is_limited:
        yield NEW_ROWS


def guarantee(counts: ScoreCounts, confidence: float) -> str:
    """What is guaranteed, and for whom it is not."""
    rows = counts.mass.sum(axis=(2, 3))
    heard = rows.sum(axis=0) > 0
    absent = [name for name, known in zip(counts.clients, heard, strict=True) if not known]
    left_out = [named("client", absent)] if absent else []
    if len(empty := np.argwhere((rows == 0) & heard)):
        group, client = empty[0]
        pair = f"group {brief(counts.groups[group])} at client {brief(counts.clients[client])}"
        left_out.append(pair if len(empty) == 1 else f"{len(empty):,} pairs such as {pair}")
    promise = (
        f"With {100 * confidence:.10g}% confidence, the rule keeps its budgets in the population "
        f"that its {counts.rows:,} fitting rows were drawn from."
    )
    if left_out:
        promise += f" This leaves out {', and '.join(left_out)}, which had no such rows."
    return promise


def unchanged_note(goal: Goal, found: Found) -> Iterator[str]:
    if found.unchanged:
        margin = " with the margin" if goal.confidence is not None else ""
        yield f"The model already keeps its budgets{margin}, so the rule leaves it as it is."


def change_notes(changes: Changes | None) -> Iterator[str]:
    """What the rule does to the people that it was fitted on."""
    if changes is not None and changes.changed:
        yield from overall_sentences(changes)
        yield from moves_sentences(changes, "client")


def price_note(goal: Goal, found: Found) -> str | None:
    causes = []
    if goal.confidence is not None and found.is_limited:
        causes.append("the margin for new people")
    if goal.deterministic is not False and not (found.chances % 1).any():
        causes.append("doing without lots")
    if not causes or found.unchanged or not found.has_labels:
        return None
    measure = "accuracy" if goal.holds_volume or goal.is_plain_accuracy else "weighted accuracy"
    points = f"about {100 * found.price:.2f}" if found.price >= 1e-4 else "under 0.01"
    return f"The price of {' and of '.join(causes)} is {points} points of {measure}."


def coarseness_note(counts: ScoreCounts, budget: Budget) -> str:
    """Why plain thresholds do badly: the compared rate that moves in the largest steps."""
    if budget.group_blind:
        return "A rule that cannot see the group evens out the rates mostly by lot."
    local = np.isfinite(score_problem(counts).limits(budget)[0][2]).any()
    local &= len(counts.clients) > 1
    rows = counts.mass.sum(axis=2)
    sizes = rows.sum(axis=2 if local else (1, 2), keepdims=True)
    # The share of a group's rows that a typical row has beside it in its bin.
    steps = ratio((rows**2).sum(axis=2, keepdims=True), sizes * rows.sum(axis=2, keepdims=True))
    group, client, _ = np.unravel_index(np.nanargmax(steps), steps.shape)
    place = f" at client {brief(counts.clients[client])}" if local else ""
    step = "predicted class" if counts.edges is None else "score bin"
    return (
        f"A rate moves by a whole {step} at a time, which is about {np.nanmax(steps):.1%} of the "
        f"{sizes[group, client if local else 0, 0]:,.0f} rows of group "
        f"{brief(counts.groups[group])}{place}."
    )


def noise_note(noise: CellNoise) -> str:
    kind = "seeded noise, which is not private" if noise.seeded else "privacy noise"
    return (
        f"The counts held {kind}, so all that is said of the fitting rows is said of an estimate "
        "of them. On the real rows the rule can be over its budgets, above all at small clients."
    )


def cell_notes(counts: ScoreCounts, budget: Budget, *, guaranteed: bool) -> list[str]:
    rows = counts.mass.sum(axis=(2, 3))
    cells = "groups" if len(counts.clients) == 1 else "pairs of a client and a group"
    of_all = f"of the {rows.size:,} {cells}"
    sentences = []
    if empty := np.count_nonzero(rows == 0):
        source = "the client's rule, or the" if budget.group_blind else "their group's"
        sentences.append(
            f"There were no fitting rows for {empty:,} {of_all}. They get {source} average rule "
            "over the other clients, for which no budget is promised."
        )
    if not guaranteed and (small := np.count_nonzero((rows > 0) & (rows < _SMALL_CELL))):
        sentences.append(
            f"There were fewer than {_SMALL_CELL} fitting rows for {small:,} {of_all}. "
            "On new rows, their rates can be far from the others'."
        )
    return sentences
