"""What to do about the outcome, and what a fix costs in people and in accuracy."""

import math
from collections.abc import Iterator

from fl_fair.analysis.auditing.adjusted import adjust_for_sites
from fl_fair.analysis.auditing.budget_checks import Side, notion_of
from fl_fair.analysis.auditing.comparisons import (
    Comparison,
    comparisons,
)
from fl_fair.analysis.auditing.findings import Findings
from fl_fair.analysis.auditing.fixes import Fix
from fl_fair.core.goal import DEFAULT_CONFIDENCE
from fl_fair.core.names import named
from fl_fair.core.notions import NOTIONS
from fl_fair.report.formats import amount
from fl_fair.report.words import controls
from fl_fair.report.words.changes import moves_sentences, overall_sentences
from fl_fair.report.words.phrases import (
    FLAWS,
    capital,
    group,
    place,
)

SEE_ALL_ROWS = "To see what the outcome rests on, make a private report with --suppress-below 0."
SET_A_BUDGET = "Set a fairness budget, so that the model can be held to it."

# Less than this does not show in a percentage with one decimal.
_VISIBLE = 0.0005
_SOLVED_TO = 1e-6  # so that an accuracy of 0.8999999 does not read as 89.9%


def action(findings: Findings) -> Iterator[str]:
    """What to do about the outcome, and what that would cost."""
    if findings.outcome != findings.outcome_as_shown:
        yield SEE_ALL_ROWS
        return
    if findings.rule_flaw:
        yield "Do not deploy the rule."
        return
    if findings.counts.controls and (step := controls.action(findings)):
        yield step
        return
    found = comparisons(findings)
    if findings.outcome in ("over", "concern") and found and found[0].few:
        yield "The finding rests on few people, so confirm it on more if you can."
    if findings.outcome in ("over", "concern"):
        fix = _priced_fix(findings)
        adjusted = adjust_for_sites(findings) if found and found[0].client is None else None
        if adjusted and adjusted.between == "all":
            yield (
                f"First find out why the groups are spread so differently over the "
                f"{findings.sites}, and why the {findings.sites} differ in their rates. Treating "
                f"the groups alike within each {findings.site} would not close the pooled gap."
            )
        elif fix is None or fix.flaw:
            yield _task(findings, found)
        if fix is not None:
            yield from _recommendation(findings, fix)
    elif findings.outcome == "within":
        yield "Nothing needs fixing. Check again when the model or the people it serves change."
    elif findings.model_flaw == "improving":
        yield "Do not call the model fair yet. Train it to the end, and check that one."
    elif findings.model_flaw or "constant_model" in findings.cautions:
        yield "Train a model that tells people apart, and check that one."
    elif "backwards" in findings.cautions:
        yield "Check which class each prediction and each label stands for, and audit again."
    elif not findings.checks:
        yield SET_A_BUDGET
    else:
        yield f"Do not call the model fair yet. {_to_settle(findings)}"


def _task(findings: Findings, found: list[Comparison]) -> str:
    """What is left to do where no rule is recommended."""
    task = "Find out why the rates differ, and if nothing justifies it, adjust the decisions."
    rows = findings.counts.rows
    if found and (people := found[0].people) and rows and not found[0].few:
        task += (
            f" Closing the gap for {group(found[0].worse.group)} changes about {people:,} of the "
            f"{rows:,} decisions, so it costs at most "
            f"{amount(math.ceil(1000 * people / rows) / 1000, 'gap')} of accuracy."
        )
    return task


def _to_settle(findings: Findings) -> str:
    if findings.clients_missing:
        return f"Check it again with every {findings.site}."
    if findings.local_is_dealt:
        return "Give the held-out rows by client, or set bound.local_budget=null."
    if findings.groups_missing:
        return "Check it again with labels for every group."
    if findings.left_out and findings.left_out.could_overturn:
        return "Find the missing values of the rows that were left out, and check it again."
    if "weighted" in findings.cautions:
        return "Count the rows again with their weights, and audit those counts."
    if all(check.proven for check in findings.checks.values()) or findings.rows_to_settle:
        return "Check it again on more people."
    return "Judge it by the ranges of the figures, or choose a budget that these rows can settle."


def before_fix_command(findings: Findings, *, lacks_bins: bool, has_rows: bool) -> str:
    if not lacks_bins:
        return "To fit the fix, which each site then uses with fl-fair apply, run:"
    bins = "--bins 32, and --score-range unless the scores run from 0 to 1"
    if has_rows:
        return f"A fix needs score bins. Add {bins}, to:"
    again = "again, which spends its epsilon again," if "noise" in findings.cautions else "again"
    return f"A fix needs score bins. Count each site's rows {again} with {bins}, and run:"


def effect(before: Findings, after: Findings) -> str:
    """What a rule did to the accuracy, and to the gap that stood out without it."""
    text = "A decision rule is already in place."
    if before.accuracy is not None and after.accuracy is not None:
        text += f" It took accuracy from {before.accuracy:.1%} to {after.accuracy:.1%}."
    for lead in comparisons(before)[:1]:
        pair = (lead.worse.group, lead.better.group)
        known = lead.client is None or lead.client in after.counts.clients
        now = lead.shares_at(after.counts, lead.client) if known else {}
        if not lead.few and set(pair) <= set(now):
            gaps = (lead.worse.rate - lead.better.rate, now[pair[0]].rate - now[pair[1]].rate)
            change = (
                f"{place(before, lead)}the gap between {named('group', pair)} went from "
                f"{amount(abs(gaps[0]), 'gap')} to {amount(abs(gaps[1]), 'gap')}."
            )
            text += f" {capital(change)}"
    return text


def _priced_fix(findings: Findings) -> Fix | None:
    """The fix for all budgets, if it was priced and answers the outcome.

    Only under the default budgets does a fix end a concern that the budgets let through.
    """
    fix = findings.fixes[-1] if findings.fixes else None
    needed = findings.outcome == "over" or (
        findings.outcome == "concern" and findings.budget.is_default
    )
    return fix if needed and fix and fix.failure is None else None


def _recommendation(findings: Findings, fix: Fix) -> Iterator[str]:
    """What to do, for the fix that `_priced_fix` gave."""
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
    elif _is_upper_limit(findings):
        way = "A far better rule can usually be made from the model's scores."
    elif fix.volume is None:
        way = "Keep today's share of favourable decisions, loosen the budgets, or train anew."
    else:
        way = "Loosen the budgets, or train anew with fl-fair's strategy=budget."
    return f"No rule is recommended, since the best one within the budgets is {what}. {way}"


def _is_upper_limit(findings: Findings) -> bool:
    """Whether the fixes were priced without scores, which would make them cheaper."""
    return not findings.fixes[0].from_scores


def _accuracy(findings: Findings, fix: Fix) -> Iterator[str]:
    now, after = findings.accuracy, fix.accuracy
    if after is None or now is None:
        if fix.in_sample_accuracy is not None:
            yield f"Accuracy would be {fix.in_sample_accuracy:.1%} at best, which is optimistic."
    elif abs(now - after) < _VISIBLE:
        yield f"Accuracy would stay at about {now:.1%}."
    else:
        yield f"Accuracy would go from {now:.1%} to {_about(findings, after)}."
    if _is_upper_limit(findings):
        yield (
            "This rule sees only the decisions, and changes them by lot. One that uses the model's "
            "scores usually costs far less."
        )


def _about(findings: Findings, accuracy: float) -> str:
    """The accuracy of a fix, in words."""
    if _is_upper_limit(findings):
        return f"no less than {math.floor(1000 * (accuracy + _SOLVED_TO)) / 1000:.1%}"
    return f"about {accuracy:.1%}"


def remedies(findings: Findings) -> Iterator[str]:
    """What a fix for one of two budgets would cost and leave. The opening prices that for both."""
    if findings.outcome != "over":
        return
    if failure := next((fix.failure for fix in findings.fixes if fix.failure), None):
        yield f"A fix could not be priced. {failure}"
    if not findings.one_budget:
        for fix in findings.fixes:
            if fix.target == "both" or fix.accuracy is None or fix.flaw:
                continue
            if findings.checks[fix.target].status == "exceeded":
                other: Side = "local" if fix.target == "global" else "global"
                yield (
                    f"Meeting the {fix.target} budget alone would give an accuracy of "
                    f"{_about(findings, fix.accuracy)}{_left(findings, fix, other)}."
                )
    free, own = findings.unconstrained_accuracy, findings.accuracy
    if free is not None and own is not None and free - own >= 2 * _VISIBLE:
        yield (
            f"With no budget, adjusted decisions would reach {free:.1%}; the model as it is "
            f"reaches {own:.1%}."
        )


def _left(findings: Findings, fix: Fix, side: Side) -> str:
    """What is left on the other side, in the unit and under the notion of its budget."""
    gap = fix.global_gap if side == "global" else fix.worst_client_gap
    if gap is None:  # No two groups can be compared.
        return ""
    if side in findings.checks and fix.meets_all_budgets:
        return f", and would meet the {side} budget too"
    notion = notion_of(findings.budget, side)
    under = "" if notion == findings.notion else f" in {NOTIONS[notion].words}"
    bits = getattr(fix, f"{side}_disparity")
    ceiling = getattr(findings, f"{side}_noise_ceiling")
    if ceiling is not None and not under and bits <= ceiling:
        return f", and leave no more {side} disparity than noise can show"
    if (unit := findings.budget.unit) != "bits":
        place = "overall" if side == "global" else f"at the worst {findings.site}"
        ratio = fix.global_ratio if side == "global" else fix.worst_client_ratio
        left = gap if unit == "gap" else ratio
        return (
            "" if left is None else f", and leave a {unit}{under} of {amount(left, unit)} {place}"
        )
    return f", and leave {amount(bits)} of {side} disparity{under}"
