"""Fits the most accurate rule within a budget, and says what whoever deploys it must know."""

import warnings
from dataclasses import replace
from functools import cache

import numpy as np

from fl_fair.analysis.bound import score_problem
from fl_fair.analysis.shrinkage import shrunk_counts, without_noise
from fl_fair.analysis.solving import repair
from fl_fair.analysis.solving.problem import Problem
from fl_fair.analysis.solving.solve import solve
from fl_fair.core.arrays import Floats, ratio
from fl_fair.core.budget import Budget, check_confidence
from fl_fair.core.cell_noise import CellNoise
from fl_fair.core.checks import check_flag
from fl_fair.core.errors import FlFairWarning, InputError, SolverError
from fl_fair.core.names import Name, brief
from fl_fair.core.score_counts import ScoreCounts, two_classes
from fl_fair.rules import guarantee
from fl_fair.rules.rule import Rule, likeliest, lottery_note
from fl_fair.rules.thresholds import without_lots


def fit_rule(
    counts: ScoreCounts,
    budget: Budget,
    *,
    confidence: float | None = None,
    deterministic: bool = False,
    scores_use_group: bool | None = None,
    sensitive_columns: tuple[Name, ...] | None = None,
) -> Rule:
    """Fit the most accurate rule within the budget, or raise an `InputError` that says why not.

    Args:
        confidence: The share of samples for which the budgets must hold in the population that the
            rows were drawn from. With `None`, they hold on these rows.
        deterministic: Whether the rule must decide without drawing lots.
        scores_use_group: Whether the model has the group among its inputs, if that is known.
    """
    check_confidence("confidence", confidence)
    check_flag("deterministic", deterministic)
    if confidence is not None:
        guarantee.check_rows(counts, budget)
    noise, counts = counts.noise, without_noise(counts)
    problem_for = cache(_problem)

    def fit(counts: ScoreCounts, budget: Budget, plain: bool = deterministic) -> Floats:
        problem = problem_for(counts)
        chances = finish(problem, budget, solve(problem, budget).rule)
        if plain:
            # Finishing again settles the bins that have no rows.
            chances = likeliest(finish(problem, budget, without_lots(problem, budget, chances)))
        return chances

    problem, promise = problem_for(counts), None
    chances = best = fit(counts, budget, plain=False)
    if confidence is not None:
        chances = guarantee.fit_with_margin(counts, budget, confidence, fit, best)
        promise = guarantee.statement(counts, confidence)
    elif deterministic:
        chances = fit(counts, budget)
    constant = is_constant(counts, chances)
    if constant and deterministic and not is_constant(counts, best):
        raise InputError(
            "No rule without random decisions was found that keeps the budgets and beats a "
            f"constant. {coarseness_note(counts, budget)}"
        )
    random_share = _random_share(counts, chances)
    if constant:
        free = solve(problem, Budget(group_blind=budget.group_blind)).rule
        weakness: str | None = constant_note(by_budget=not is_constant(counts, free))
    else:
        weakness = weakness_note(counts, chances)
    lost = problem.accuracy(best) - problem.accuracy(chances)
    price = price_note(lost, margin=confidence is not None, plain=deterministic)
    found = [direction_note(counts), lottery_note(random_share, budget), weakness]
    if lost > _HIGH_PRICE:
        found += [price, coarseness_note(counts, budget) if deterministic else None]
    cautions = [sentence for sentence in found if sentence]
    if cautions:
        warnings.warn(" ".join(cautions), FlFairWarning, stacklevel=3)
    sentences = [
        *cautions,
        group_note(budget, scores_use_group),
        "No decision is random." if deterministic else random_note(random_share),
        noise and noise_note(noise),
        *([promise, GUARANTEE_TERMS] if promise else [NEW_ROWS]),
        price,
        *cell_notes(counts, budget, guaranteed=bool(promise)),
    ]
    return Rule(
        **counts.axes(),
        chances=chances,
        rows=np.ceil(counts.array.sum(axis=(2, 3)).round(6)).astype(np.int64),
        budget=budget,
        uses_group=not budget.group_blind or scores_use_group is not False,
        random_share=random_share,
        constant=constant,
        notes=tuple(dict.fromkeys(sentence for sentence in sentences if sentence)),
        warning=" ".join(cautions) or None,
        sensitive_columns=sensitive_columns,
        confidence=None if confidence is None else float(confidence),
        guarantee=promise,
        deterministic=deterministic,
    )


def _problem(counts: ScoreCounts) -> Problem:
    return replace(score_problem(counts), objective=shrunk_counts(counts))


# What tidying may add to a disparity or a gap. The promise is 1e-6.
_TOLERANCE = 2e-7


def finish(problem: Problem, budget: Budget, chances: Floats) -> Floats:
    """Clear the solver's noise as far as the budget allows, and decide where there were no rows."""
    local, overall = (limits for _, _, limits in problem.limits(budget))
    # A ratio of tiny rates may need every digit.
    for noise, digits in (*((10.0**-power, 9) for power in range(3, 8)), (0, 9), (0, 20)):
        tidy = np.where(chances < noise, 0, chances)
        tidy /= tidy.sum(axis=-1, keepdims=True)
        if problem.ordered:
            chance = _fill_bins(problem, tidy[..., problem.positive], budget.group_blind)
            tidy = two_classes(chance.round(digits), problem.positive)
        else:
            tidy = repair.fill_empty_cells(problem, tidy, group_blind=budget.group_blind)
            tidy = tidy.round(digits)
        used = repair.usage(problem, budget, problem.joint(tidy))
        if used[0] <= overall[0] + _TOLERANCE and (used[1] <= local + _TOLERANCE).all():
            return tidy
    raise SolverError("The fitted rule is over its budget. Try a slightly different budget.")


def _fill_bins(problem: Problem, chance: Floats, group_blind: bool) -> Floats:
    """An empty bin gets the chance that its group has there at the other clients.

    It is held between the chances of the cell's own bins on either side, to keep the order.
    """
    from scipy.optimize import isotonic_regression

    mass = problem.mass.sum(axis=2)
    if group_blind:
        mass = np.broadcast_to(mass.sum(axis=0), mass.shape)
    every_bin = np.arange(mass.shape[-1])
    usual = np.empty((len(mass), 1, len(every_bin)))
    for group, own in enumerate(mass):
        # A group with no rows anywhere is treated as everyone is.
        weights, seen = (own, chance[group]) if own.any() else (mass, chance)
        rows, accepted = (a.reshape(-1, len(every_bin)).sum(0) for a in (weights, weights * seen))
        (bins,) = np.nonzero(rows)
        rising = isotonic_regression(ratio(accepted, rows)[bins], weights=rows[bins]).x
        # The nearest bin with rows, since a slope between two would add random decisions.
        usual[group] = rising[np.searchsorted((bins[:-1] + bins[1:]) / 2, every_bin)]
    least = np.maximum.accumulate(np.where(mass > 0, chance, 0), axis=-1)
    most = np.minimum.accumulate(np.where(mass > 0, chance, 1)[..., ::-1], axis=-1)[..., ::-1]
    return np.maximum.accumulate(np.clip(usual, least, most), axis=-1).clip(0, 1)


# A decision counts as random if its likeliest outcome has a lower chance than this.
_CERTAIN = 0.999
_SMALL_CELL = 30
_STANDARD_ERRORS = 4
# A rule barely beats a constant if it avoids less than this share of the constant's errors.
_LEAST_GAIN = 0.1
# The accuracy that a margin or plain thresholds may cost without a warning.
_HIGH_PRICE = 0.02

NEW_ROWS = (
    "The budgets hold on the fitting rows. On new rows, a rule fitted at its budget is over it "
    "about half the time overall, and most of the time locally. To leave room, fit it to a tighter "
    "budget than you must meet."
)
GUARANTEE_TERMS = (
    "The guarantee needs rows that were drawn independently, and that the model was not trained "
    "on. It ends if the population or the model changes. Any batch of new rows adds sampling noise "
    "of its own, so its figures can still be over a budget."
)


def _random_share(counts: ScoreCounts, chances: Floats) -> float:
    return float(
        counts.array.sum(axis=2)[chances.max(axis=-1) < _CERTAIN].sum() / counts.array.sum()
    )


def is_constant(counts: ScoreCounts, chances: Floats) -> bool:
    """Whether each client's decisions on these rows depend on neither the score nor the group."""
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


def price_note(lost: float, *, margin: bool, plain: bool) -> str | None:
    causes = ["the margin for new rows"] * margin + ["doing without random decisions"] * plain
    if not causes:
        return None
    points = 100 * max(lost, 0)
    return f"The price of {' and of '.join(causes)} is about {points:.2f} points of accuracy."


def coarseness_note(counts: ScoreCounts, budget: Budget) -> str:
    """Why plain thresholds do badly: the compared rate that moves in the largest steps."""
    advice = "Loosen the budgets, or allow random decisions."
    if budget.group_blind:
        return f"A rule that cannot see the group evens out the rates mostly by lot. {advice}"
    local = np.isfinite(score_problem(counts).limits(budget)[0][2]).any()
    rows = counts.array.sum(axis=2)
    sizes = rows.sum(axis=2 if local else (1, 2), keepdims=True)
    # The share of a group's rows that a typical row has beside it in its bin.
    steps = ratio((rows**2).sum(axis=2, keepdims=True), sizes * rows.sum(axis=2, keepdims=True))
    group, client, _ = np.unravel_index(np.nanargmax(steps), steps.shape)
    place = f" at client {brief(counts.clients[client])}" if local else ""
    step = "predicted class" if counts.edges is None else "score bin"
    return (
        f"A rate moves by a whole {step} at a time, which is about {np.nanmax(steps):.1%} of the "
        f"{sizes[group, client if local else 0, 0]:,.0f} rows of group "
        f"{brief(counts.groups[group])}{place}. {advice}"
    )


def noise_note(noise: CellNoise) -> str:
    kind = "seeded noise, which is not private" if noise.seeded else "privacy noise"
    return (
        f"The counts held {kind}, so all that is said of the fitting rows is said of an estimate "
        "of them. On the real rows the rule can be over its budgets, above all at small clients."
    )


def cell_notes(counts: ScoreCounts, budget: Budget, *, guaranteed: bool) -> list[str]:
    rows = counts.array.sum(axis=(2, 3))
    of_all = f"of the {rows.size:,} pairs of a client and a group"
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
            "On new rows, the gaps at those clients can be well above a local budget."
        )
    return sentences
