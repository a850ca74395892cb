"""What whoever deploys a rule must know about it, in plain sentences."""

from collections.abc import Iterator

import numpy as np

from fl_fair.analysis.bound import score_problem
from fl_fair.analysis.fitting.changes import Changes
from fl_fair.analysis.fitting.margin import Shortfall, TooFewRowsError
from fl_fair.analysis.fitting.search import PLAIN_PRICE, Found, is_constant, random_share
from fl_fair.analysis.measures import backwards_clients
from fl_fair.core.arrays import Floats, ratio
from fl_fair.core.budget import Budget
from fl_fair.core.goal import Goal
from fl_fair.core.names import Name, brief, named
from fl_fair.counts.noise import CellNoise
from fl_fair.counts.table import Counts
from fl_fair.report.words.changes import moves_sentences, overall_sentences
from fl_fair.report.words.margin import remedies_text, shortfall_sentences, thinnest_text
from fl_fair.rules.fitted import Caller, Fitted
from fl_fair.rules.rule import Notes

# How each caller asks for lots, for a volume, and for costs.
_OPTIONS: dict[Caller, tuple[str, str, str]] = {
    "command": ("--no-deterministic", "--objective volume", "--cost-ratio"),
    "python": ("deterministic=False", "volume=", "cost_ratio="),
    "run": ("postprocess.deterministic=false", "postprocess.volume=", "postprocess.cost_ratio="),
}
_SMALL_CELL = 30
# A rule barely beats a constant if it avoids less than this share of the constant's errors.
_LEAST_GAIN = 0.1
# The accuracy that a guarantee or plain thresholds, once asked for, may cost without a warning.
_HIGH_PRICE = 0.02

NEW_ROWS = (
    "The rule has no margin for new people, so its budgets hold only on the fitting rows. On new "
    "rows it is over them about half the time overall, and most of the time locally."
)
_GUARANTEE_TERMS = (
    "The guarantee needs {people}, and rows that the model was not trained on. It ends if the "
    "population or the model changes. Any batch of new rows adds sampling noise of its own, so its "
    "figures can still be over a budget."
)


def notes_on(fit: Fitted, *, naming: bool = True) -> Notes:
    """All that is said of a rule. Without `naming`, it holds no client's name or figures."""
    counts, budget, goal, found = fit.counts, fit.budget, fit.goal, fit.found
    promise = _guarantee(counts, fit.confidence, naming=naming) if fit.confidence else None
    cautions = [*filter(None, _cautions(fit, naming=naming))]
    lead = [
        *_lots(counts, goal, found),
        *_shift(budget, goal, fit.changes, fit.caller),
        *_unchanged(goal, found),
        *_margin(found, promise, fit.doubt, naming=naming),
    ]
    share = random_share(counts, found.chances)
    rest = [
        *_changes(fit, naming=naming),
        _group(budget, fit.scores_use_group) if not found.unchanged else None,
        _random(share) if not share or goal.deterministic is False else None,
        _noise(fit.noise) if fit.noise else None,
        _terms(counts) if promise else None,
        _price(goal, found),
        *_thin_cells(counts, budget, guaranteed=bool(promise)),
    ]
    warning = " ".join(cautions) or None
    notes = [warning, *lead, *(note for note in rest if note not in cautions)]
    if not naming:
        notes.append("This is one client's part of the rule. Its notes are of the whole rule.")
    return Notes(tuple(filter(None, notes)), warning, tuple(lead), promise)


def too_few_rows(error: TooFewRowsError) -> str:
    """Why there is no rule, and the ways out."""
    text = f"{error} {remedies_text(error.remedies)}"
    return f"{text} {thinnest_text(error.thinnest)}" if error.thinnest else text


def _flaw(fit: Fitted, *, naming: bool) -> str:
    """Why the rule is of no use, and the ways out."""
    counts, budget, goal, found, caller = fit.counts, fit.budget, fit.goal, fit.found, fit.caller
    lots, volume, costs = _OPTIONS[caller]
    ways = ["loosen the budgets"]
    if budget.group_blind:
        ways += ["let the rule use the group", "train with strategy=budget"]
    if found.flaw == "lottery":
        problem = (
            "The rule is mostly a lottery, with "
            f"{random_share(counts, found.chances):.1%} of its decisions drawn by chance."
        )
        if counts.bins is None and len(counts.classes) > 2:
            ways.insert(0, "give BudgetClassifier the probabilities of all classes")
        elif counts.bins is None:
            ways.insert(0, "fit it on the model's scores in place of its predicted classes")
    elif found.flaw == "coarse":
        where = named("client", found.strays) if naming else "some clients"
        problem = f"At {where}, plain thresholds halve or double how many get a decision."
        problem += f" {_coarseness(counts, budget)}" if naming else ""
        ways[:0] = ["do not insist on plain thresholds", "use finer scores"]
    else:
        problem = _constant(counts, found.chances)
        # Without the group, a volume or other costs would only turn the constant into a lottery.
        if goal.cost_ratio is not None and not budget.group_blind:
            ways.insert(0, f"give {volume} in place of {costs}")
        elif not goal.holds_volume and not budget.group_blind:
            ways[:0] = [f"keep a volume with {volume}", f"weigh the errors with {costs}"]
        if goal.deterministic is True and naming:
            problem += f" {_coarseness(counts, budget)}"
    note = f"{problem} To get a rule that is of use, {', '.join(ways[:-1])}"
    note += f", or {ways[-1]}." if len(ways) > 1 else f"{ways[-1]}."
    if goal.deterministic is not False and caller != "run":
        note += f" To allow lots and take whatever rule is best, give {lots}."
    return note


def _constant(counts: Counts, chances: Floats) -> str:
    if is_constant(counts, chances):
        return "The rule is a constant: each client decides alike for everybody."
    decisions = (counts.mass @ chances).sum(axis=(0, 2))
    others = decisions.sum() - decisions.max(axis=1).sum()
    return (
        f"The rule is nearly a constant: all but {others:,.0f} of the {counts.size:,} fitting rows "
        "get their client's usual decision."
    )


def _cautions(fit: Fitted, *, naming: bool) -> Iterator[str | None]:
    """What speaks against deploying the rule."""
    counts, goal, found = fit.counts, fit.goal, fit.found
    if found.flaw:
        yield _flaw(fit, naming=naming)
    if counts.ordered and backwards_clients(counts) == counts.clients:
        yield backwards(counts, counts.clients, fit.caller)
    if goal.is_plain_accuracy and not found.flaw:
        yield _weakness(counts.known, found.chances)
    asked = goal.deterministic is True or goal.confidence not in (None, "auto")
    if asked and found.price > _HIGH_PRICE and not found.flaw:
        yield _price(goal, found)
        if goal.deterministic is True and naming:
            yield _coarseness(counts, fit.budget)


def backwards(counts: Counts, clients: tuple[Name, ...], caller: Caller) -> str:
    """That the scores of these clients go against their labels."""
    turned = counts.bins is not None and counts.bins.low_is_favourable
    meant = counts.classes[1 - counts.positive if turned else counts.positive]
    found = f"Higher scores go with fewer labels {meant!r}"
    if clients != counts.clients:
        return (
            f"{found} at {named('client', clients)}, but a rule takes a high score to stand for "
            "that class everywhere. Check which way the scores and the labels run there. If both "
            "are right, the model does not work there, so leave those rows out."
        )
    way_out = "Check pos_label, or reverse the scores."
    if caller == "command":
        way_out = "Name the class that it predicts with --score-for, at each site too."
    return f"{found}, but a rule takes a high score to stand for that class. {way_out}"


def _weakness(counts: Counts, chances: Floats) -> str | None:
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


def _group(budget: Budget, scores_use_group: bool | None) -> str:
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


def _lots(counts: Counts, goal: Goal, found: Found) -> Iterator[str]:
    """That lots remain, unless they were asked for."""
    share = random_share(counts, found.chances)
    if share and goal.deterministic == "auto" and not found.flaw:
        cause = f"would cost over {100 * PLAIN_PRICE:g} points of accuracy"
        if found.problem.volume is not None:
            cause += ", miss the volume"
        if len(counts.clients) > 1 or found.problem.volume is not None:
            cause += " or change too many decisions in one place"
        yield f"{_random(share)} The best plain thresholds that were found {cause}."


def _random(share: float) -> str:
    if not share:
        return "No decision on the fitting rows is random."
    shown = f"{share:.1%}" if share >= 0.001 else "Under 0.1%"
    return f"{shown} of the decisions on the fitting rows are drawn by lot."


def _shift(budget: Budget, goal: Goal, changes: Changes | None, caller: Caller) -> Iterator[str]:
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


def _margin(found: Found, promise: str | None, doubt: str | None, *, naming: bool) -> Iterator[str]:
    """What holds on new people."""
    margin = found.margin
    yield from shortfall_sentences(margin, naming=naming)
    if promise:
        yield promise
    elif doubt and isinstance(margin.shortfall, Shortfall):  # which has named the confidence
        yield f"The margin is no guarantee, since {doubt}."
    elif margin.confidence:
        yield (
            f"The rule leaves the margin for {margin.confidence:.0%} confidence on new people. "
            f"That is no guarantee, since {doubt}."
        )
    elif not margin.shortfall and found.is_limited:
        yield NEW_ROWS


def _terms(counts: Counts) -> str:
    if counts.cells.clustered is None:
        return _GUARANTEE_TERMS.format(people="one row for each person, drawn independently")
    return _GUARANTEE_TERMS.format(people="people who were drawn independently")


def _guarantee(counts: Counts, confidence: float, *, naming: bool) -> str:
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
        f"that its {counts.size:,} fitting rows were drawn from."
    )
    if left_out and not naming:
        promise += " This leaves out any group that had no rows at its client."
    elif left_out:
        promise += f" This leaves out {', and '.join(left_out)}, which had no such rows."
    return promise


def _unchanged(goal: Goal, found: Found) -> Iterator[str]:
    if found.unchanged:
        margin = " with the margin" if goal.confidence is not None else ""
        yield f"The model already keeps its budgets{margin}, so the rule leaves it as it is."


def _changes(fit: Fitted, *, naming: bool) -> Iterator[str]:
    """What the rule does to the people that it was fitted on. The command has tables for that."""
    if fit.changes is not None and fit.changes.changed and fit.caller != "command":
        yield from overall_sentences(fit.changes)
        if naming:
            yield from moves_sentences(fit.changes, "client")


def _price(goal: Goal, found: Found) -> str | None:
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


def _coarseness(counts: Counts, budget: Budget) -> str:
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
    step = "predicted class" if counts.bins is None else "score bin"
    return (
        f"A rate moves by a whole {step} at a time, which is about {np.nanmax(steps):.1%} of the "
        f"{sizes[group, client if local else 0, 0]:,.0f} rows of group "
        f"{brief(counts.groups[group])}{place}."
    )


def _noise(noise: CellNoise) -> str:
    kind = "seeded noise, which is not private" if noise.seeded else "privacy noise"
    return (
        f"The counts held {kind}, so all that is said of the fitting rows is said of an estimate "
        "of them. On the real rows the rule can be over its budgets, above all at small clients."
    )


def _thin_cells(counts: Counts, budget: Budget, *, guaranteed: bool) -> list[str]:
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
