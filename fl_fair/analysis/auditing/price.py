"""What an audit says of a fix: whether it is of use, and what it costs in people and accuracy."""

import math
from collections.abc import Iterator

from fl_fair.analysis.auditing.findings import Findings
from fl_fair.analysis.auditing.fixes import Fix
from fl_fair.analysis.fitting.changes import moves_sentences, overall_sentences
from fl_fair.analysis.fitting.search import FLAWS
from fl_fair.core.goal import DEFAULT_CONFIDENCE

# Less than this does not show in a percentage with one decimal.
VISIBLE = 0.0005
_SOLVED_TO = 1e-6  # so that an accuracy of 0.8999999 does not read as 89.9%


def priced_fix(findings: Findings) -> Fix | None:
    """The fix for all budgets, if it was priced and answers the outcome.

    Only under the default budgets does a fix end a concern that the budgets let through.
    """
    fix = findings.fixes[-1] if findings.fixes else None
    needed = findings.outcome == "over" or (
        findings.outcome == "concern" and findings.budget.is_default
    )
    return fix if needed and fix and fix.failure is None else None


def recommendation(findings: Findings, fix: Fix) -> Iterator[str]:
    """What to do, for the fix that `priced_fix` gave."""
    if fix.flaw is not None:
        yield _no_fix(findings, fix, FLAWS[fix.flaw])
        return
    text = "Adjust the model's decisions with a rule"
    if fix.volume is not None:
        text += f" that gives {fix.volume:.1%} of the people the favourable decision"
    sentences = [f"{text}."]
    if fix.changes is not None:
        sentences += overall_sentences(fix.changes)
    yield " ".join([*sentences, *_accuracy(findings, fix)])
    if fix.changes is not None and (moves := list(moves_sentences(fix.changes, findings.site))):
        yield " ".join(moves)
    if (fix.confidence or 0) < DEFAULT_CONFIDENCE:
        yield (
            f"The rule leaves a margin, but these rows cannot show with {DEFAULT_CONFIDENCE:.0%} "
            "confidence that it holds on new people."
        )
    if findings.budget.group_blind:
        yield (
            "The fix is alike for all groups, and decides partly at random. Training anew with "
            "fl-fair's strategy=budget needs neither the group nor chance in a decision."
        )
    else:
        yield "The fix decides by each person's group, which some laws forbid."


def _no_fix(findings: Findings, fix: Fix, what: str) -> str:
    if findings.budget.group_blind:
        way = "Let the rule use the group, or train anew with fl-fair's strategy=budget."
    elif is_upper_limit(findings):
        way = "A far better rule can usually be made from the model's scores."
        if findings.counts.weighted:
            way += " With weights, an audit uses them only if it has --bins."
    elif fix.volume is None:
        way = "Keep today's share of favourable decisions, loosen the budgets, or train anew."
    else:
        way = "Loosen the budgets, or train anew with fl-fair's strategy=budget."
    return f"No rule is recommended, since the best one within the budgets is {what}. {way}"


def is_upper_limit(findings: Findings) -> bool:
    """Whether the fixes were priced without scores, which would make them cheaper."""
    return not findings.fixes[0].from_scores


def _accuracy(findings: Findings, fix: Fix) -> Iterator[str]:
    now, after = findings.accuracy, fix.accuracy
    if after is None or now is None:
        if fix.in_sample_accuracy is not None:
            yield f"Accuracy would be {fix.in_sample_accuracy:.1%} at best, which is optimistic."
    elif abs(now - after) < VISIBLE:
        yield f"Accuracy would stay at about {now:.1%}."
    else:
        yield f"Accuracy would go from {now:.1%} to {about(findings, after)}."
    if is_upper_limit(findings):
        yield (
            "This rule sees only the decisions, and changes them by lot. One that uses the model's "
            "scores usually costs far less."
        )


def about(findings: Findings, accuracy: float) -> str:
    """The accuracy of a fix, in words."""
    if is_upper_limit(findings):
        return f"no less than {math.floor(1000 * (accuracy + _SOLVED_TO)) / 1000:.1%}"
    return f"about {accuracy:.1%}"
