"""The fixes in plain words: what each would cost and leave."""

from collections.abc import Iterator

from fl_fair.analysis.auditing.budget_checks import Side, notion_of
from fl_fair.analysis.auditing.findings import Findings
from fl_fair.analysis.auditing.fixes import Fix, constant_accuracy
from fl_fair.analysis.auditing.flags import has_flag
from fl_fair.analysis.auditing.wording import amount

_TARGETS = {"global": "the global budget", "local": "the local budget", "both": "both budgets"}
# Less than this does not show in a percentage with one decimal.
_VISIBLE = 0.0005
FROM_DECISIONS = (
    "That is the most that a fix should cost, since it is priced from the decisions alone. A fix "
    "that uses the model's scores usually costs far less."
)


def one_budget(findings: Findings) -> bool:
    """Whether the two budgets are the same limit on the same figure, as at a single client."""
    terms = [(check.notion, check.limit) for check in findings.checks.values()]
    return has_flag(findings.flags, "one_client") and len(terms) == 2 and terms[0] == terms[1]


def remedies(findings: Findings) -> Iterator[str]:
    for fix in findings.fixes[-1:] if one_budget(findings) else findings.fixes:
        if fix.target == "both" or findings.checks[fix.target].status != "undefined":
            yield _fix(findings, fix)
    free, own = findings.unconstrained_accuracy, findings.accuracy
    if free is not None and own is not None and free - own >= 2 * _VISIBLE:
        yield (
            f"Costs are counted from {free:.1%}, which adjusted decisions reach with no budget; "
            f"the model as it is reaches {own:.1%}."
        )
    if any(fix.in_sample_accuracy is not None for fix in findings.fixes):
        by = "alike for all groups" if findings.budget.group_blind else "by each person's group"
        what = "thresholds on the scores" if findings.fixes[0].from_scores else "decisions"
        how = f"These fixes adjust the model's {what} at each client, {by} and partly at random."
        if any(fix.accuracy is not None for fix in findings.fixes):
            how += " Their accuracy is cross-fitted; what they leave is in-sample."
        yield how
        if _is_upper_limit(findings):
            yield FROM_DECISIONS


def _is_upper_limit(findings: Findings) -> bool:
    """With more than two classes, post-processing looks at no scores either."""
    return len(findings.counts.classes) == 2 and not findings.fixes[0].from_scores


def _fix(findings: Findings, fix: Fix) -> str:
    alone = " alone" if len(findings.fixes) > 1 and fix.target != "both" else ""
    subject = f"Meeting {'the budget' if one_budget(findings) else _TARGETS[fix.target]}{alone}"
    if fix.in_sample_accuracy is None:
        return f"{subject} could not be priced. {fix.failure}"
    if fix.accuracy is None or fix.cost is None:
        price = f"allows an in-sample accuracy of {fix.in_sample_accuracy:.1%}, which is optimistic"
    else:
        remains = f"{fix.accuracy:.1%} remains"
        if fix.accuracy - constant_accuracy(findings.counts) < _VISIBLE:
            remains += ", no more than always predicting the commonest label gives"
        if fix.cost < _VISIBLE:
            price = f"would cost no measurable accuracy (about {remains})"
        else:
            about = "at most about" if _is_upper_limit(findings) else "about"
            price = f"would cost {about} {amount(fix.cost, 'gap')} of accuracy ({remains})"
    if fix.target == "both":
        return f"{subject} {price}."
    other: Side = "local" if fix.target == "global" else "global"
    return f"{subject} {price}{_left(findings, fix, other)}."


def _left(findings: Findings, fix: Fix, side: Side) -> str:
    """What is left on the other side, in the unit and under the notion of its budget."""
    gap = fix.global_gap if side == "global" else fix.worst_client_gap
    if gap is None:  # No two groups can be compared.
        return ""
    if side in findings.checks and fix.meets_all_budgets:
        return f", and would meet the {side} budget too"
    notion = notion_of(findings.budget, side)
    under = "" if notion == findings.notion else f" in {notion.replace('_', ' ')}"
    bits = getattr(fix, f"{side}_disparity")
    ceiling = getattr(findings, f"{side}_noise_ceiling")
    if ceiling is not None and not under and bits <= ceiling:
        return f", and leave no more {side} disparity than noise can show"
    if findings.budget.unit == "gap":
        place = "overall" if side == "global" else "at the worst client"
        return f", and leave a gap{under} of {amount(gap, 'gap')} {place}"
    return f", and leave {amount(bits)} of {side} disparity{under}"
