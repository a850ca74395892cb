"""An audit's findings in plain words: the headline, and what explains it once the opening is read.

Nothing that is within the noise is named as a finding.
"""

from collections.abc import Iterator

from fl_fair.analysis.auditing import opening, price
from fl_fair.analysis.auditing.adjusted import adjust_for_sites
from fl_fair.analysis.auditing.breakdown import has_flag
from fl_fair.analysis.auditing.budget_checks import Side, notion_of
from fl_fair.analysis.auditing.comparisons import Comparison, comparisons, shares
from fl_fair.analysis.auditing.concerns import Behind
from fl_fair.analysis.auditing.findings import Findings, Outcome
from fl_fair.analysis.auditing.fixes import Fix
from fl_fair.analysis.auditing.wording import among, amount, group, named_sites, rate, rate_name
from fl_fair.analysis.decomposition import PARTS
from fl_fair.analysis.fitting.search import FLAWS
from fl_fair.core.budget import slack
from fl_fair.core.names import brief, named
from fl_fair.core.notions import NOTIONS

_SIDES: tuple[Side, ...] = ("global", "local")
_MEANINGS = {
    "unique": "it shows both overall and within {sites}",
    "redundant": "it shows overall, and the group mixes of the {sites} could account for it",
    "masked": "it shows within {sites}, and the overall figures hide it",
}


def verdict(findings: Findings) -> str:
    """The headline: the outcome, a colon, and its cause."""
    if findings.outcome != findings.outcome_as_shown:
        return hidden_verdict(findings.outcome)
    if findings.rule_flaw:
        flaw = FLAWS[findings.rule_flaw]
        return f"{findings.outcome.capitalize()}: the decisions are {flaw}, and so of no use."
    checks, found = findings.checks, comparisons(findings)
    match findings.outcome:
        case "over":
            sides = [side for side in checks if checks[side].status == "exceeded"]
            cause = f"the model exceeds {_budgets(findings, sides)}"
            if findings.counts.weighted:
                cause += " as measured with weights"
            if found and not (lead := found[0]).few:
                at = "" if lead.client is None else f" at {findings.site} {brief(lead.client)}"
                how = "worse off" if _harm_is_known(findings, lead) else "treated differently"
                cause += f", and {group(lead.worse.group)} is {how}{at}"
            cause += "."
        case "concern":
            cause = _concern(findings, found[0])
        case "unproven":
            cause = _why_unproven(findings)
        case "within":
            cause = f"the model meets {_budgets(findings, list(checks))}, allowing for noise."
    if findings.outcome in ("over", "concern") and found and found[0].client is None:
        adjusted = adjust_for_sites(findings)
        if adjusted and adjusted.between == "all":
            cause += f" That gap lies between the {findings.sites}."
    return f"{findings.outcome.capitalize()}: {cause}"


def hidden_verdict(outcome: Outcome) -> str:
    """The headline if the figures that may be shown do not account for the outcome."""
    return (
        f"{outcome.capitalize()}: that is the outcome on all rows. It rests in part on small "
        "groups, which this report hides."
    )


def _harm_is_known(findings: Findings, lead: Comparison) -> bool:
    """Whether it is sure which of the two groups is the worse off."""
    counts = findings.counts
    clear = len(counts.classes) == 2 or (lead.prediction == counts.pos_label and not lead.swapped)
    return clear and not has_flag(findings.flags, "doubt")


def diagnosis(findings: Findings) -> tuple[str, ...]:
    """Who is worse off, what explains it, and what to do."""
    steps = (opening.who, explanation, remedies, opening.action)
    return tuple(sentence for step in steps for sentence in step(findings))


def explanation(findings: Findings) -> Iterator[str]:
    """What the table of figures does not say: the kind of disparity, and where it lies."""
    if not has_flag(findings.flags, "one_client"):
        yield from _parts(findings)
        yield from _clients(findings)
    yield from _beyond_the_budget(findings)


def _budgets(findings: Findings, sides: list[Side]) -> str:
    if one_budget(findings):
        return "the fairness budget"
    return "both fairness budgets" if len(sides) == 2 else f"the {sides[0]} fairness budget"


def _why_unproven(findings: Findings) -> str:
    checks = findings.checks
    if has_flag(findings.flags, "constant_model"):
        return "the model treats the groups alike only by predicting one class for everybody."
    if findings.clients_missing:
        missing = named_sites(findings.site, findings.clients_missing)
        return f"the figures lack {missing}, so they do not speak for everybody."
    if findings.groups_missing:
        missing = named("group", findings.groups_missing)
        return f"no row of {missing} has a label, so the figures do not speak for everybody."
    if (left := findings.left_out) and left.could_overturn:
        how = "are treated differently from the others, and " if not left.undecided else ""
        return f"the rows that were left out {how}could overturn the result."
    if not checks:
        real = any(findings.is_real(f"{side}_disparity") for side in _SIDES)
        if findings.counts.weighted:
            return "no budget is set, and with weights a disparity cannot be told from noise."
        shown = "more" if real else "no more"
        return f"no budget is set, and the groups differ by {shown} than chance explains."
    if undefined := [side for side in checks if checks[side].status == "undefined"]:
        budgets = _budgets(findings, undefined)
        return f"the model cannot be judged against {budgets}, as no two groups can be compared."
    sides = [side for side in checks if not checks[side].proven]
    if findings.behind and not sides:
        return _behind(findings, findings.behind)
    problem = f"cannot show that the model meets {_budgets(findings, sides)}."
    if findings.counts.weighted:
        return f"weighted rows {problem} Audit without the weights to learn how many rows would."
    problem = f"these rows {problem}"
    if over := [side for side in sides if checks[side].status == "unclear"]:
        budgets = _budgets(findings, over)
        problem = f"the model is over {budgets}, but by no more than noise could explain."
    if (needed := opening.rows_to_settle(findings)) is None:
        if not any(checks[side].limit == slack(0, findings.budget.unit) for side in sides):
            return problem
        cause = "asks for equal rates" if findings.budget.unit == "ratio" else "is zero"
        return f"{problem} No number of rows can prove that it is met, as the budget {cause}."
    if any(findings.is_real(f"{side}_disparity") for side in sides):
        return f"{problem} At this disparity, about {needed:,} rows would settle it."
    return f"{problem} If the model is fair, about {needed:,} rows would show it."


def _behind(findings: Findings, behind: Behind) -> str:
    counts, swapped = findings.counts, NOTIONS[findings.notion].by_prediction
    there = shares(counts, None, behind.among, counts.pos_label, swapped)
    where = "" if behind.among is None else f"{among(counts, behind.among, swapped)}, "
    return (
        f"{where}{rate(there[behind.group].rate)} of {group(behind.group)} are "
        f"{rate_name(counts, counts.pos_label, behind.among, swapped)}, against "
        f"{rate(there[behind.other_group].rate)} of {group(behind.other_group)}. These rows "
        "cannot tell whether that is chance."
    )


def _concern(findings: Findings, lead: Comparison) -> str:
    """The place, the groups and their rates. A rate of a handful of rows is not quoted."""
    worse, better = group(lead.worse.group), group(lead.better.group)
    where = opening.place(findings, lead)
    if lead.few:
        rows = min(lead.worse.rows or 0, lead.better.rows or 0)
        how = "worse off than" if _harm_is_known(findings, lead) else "treated differently from"
        return (
            f"{where}{worse} is {how} {better} by more than chance explains, "
            f"though one of them has only {rows} {'person' if rows == 1 else 'people'} here."
        )
    basis = ", with the weights" if findings.counts.weighted else ""
    return (
        f"{where}{rate(lead.worse.rate)} of {worse} are "
        f"{lead.rate_name(findings.counts)}, against "
        f"{rate(lead.better.rate)} of {better}{basis}."
    )


def _beyond_the_budget(findings: Findings) -> Iterator[str]:
    """Differences that a budget which is met lets through."""
    in_bits = findings.checks and findings.budget.unit == "bits"
    if findings.outcome_as_shown == "concern" and in_bits:
        lead = comparisons(findings)[0]
        yield (
            "A budget in bits can miss such a difference, since a rare outcome, a minority or one "
            f"{findings.site} among many weighs little in it. A budget on the gap catches it if it "
            f"is under {amount(abs(lead.worse.rate - lead.better.rate), 'gap')}."
        )


def _parts(findings: Findings) -> Iterator[str]:
    unsplit = [
        side
        for side, own in zip(_SIDES, ("redundant", "masked"), strict=True)
        if findings.is_real(f"{side}_disparity") and not any(map(findings.is_real, ("unique", own)))
    ]
    if unsplit:
        yield (
            f"The {' and '.join(unsplit)} disparity is beyond noise, but these rows cannot say how "
            "it splits: any one of its parts could be zero."
        )
    if (dominant := findings.dominant_part) is None:
        return
    others = [part for part in PARTS if part != dominant]
    certain = findings.intervals[dominant].low > max(findings.intervals[p].high for p in others)
    subject = "The largest part" if certain else "The clearest part"
    real = " and ".join(filter(findings.is_real, others))
    also = f" There is also {real} disparity." if real else ""
    meaning = _MEANINGS[dominant].format(sites=findings.sites)
    yield f"{subject} is {dominant} disparity: {meaning}.{also}"


def _clients(findings: Findings) -> Iterator[str]:
    check = findings.checks.get("local")
    if check and check.clients_over:
        yield f"The local budget is exceeded at {named_sites(findings.site, check.clients_over)}."
    share = sum(client.share or 0 for client in findings.clients if client.significant)
    if findings.driving_clients and share < 0.5 and findings.is_real("local_disparity"):
        yield (
            f"The {findings.sites} that stand out hold only {share:.0%} of the local disparity, so "
            "it is not down to them alone."
        )
    if findings.unusual_clients:
        clients = named_sites(findings.site, findings.unusual_clients)
        yield f"Both the group mix and the predictions differ from the rest at {clients}."


def one_budget(findings: Findings) -> bool:
    """Whether the two budgets are the same limit on the same figure, as at a single client."""
    terms = [(check.notion, check.limit) for check in findings.checks.values()]
    return has_flag(findings.flags, "one_client") and len(terms) == 2 and terms[0] == terms[1]


def remedies(findings: Findings) -> Iterator[str]:
    """What a fix for one of two budgets would cost and leave. The opening prices that for both."""
    if findings.outcome != "over":
        return
    if failure := next((fix.failure for fix in findings.fixes if fix.failure), None):
        yield f"A fix could not be priced. {failure}"
    if not one_budget(findings):
        for fix in findings.fixes:
            if fix.target == "both" or fix.accuracy is None or fix.flaw:
                continue
            if findings.checks[fix.target].status == "exceeded":
                other: Side = "local" if fix.target == "global" else "global"
                yield (
                    f"Meeting the {fix.target} budget alone would give an accuracy of "
                    f"{price.about(findings, fix.accuracy)}{_left(findings, fix, other)}."
                )
    free, own = findings.unconstrained_accuracy, findings.accuracy
    if free is not None and own is not None and free - own >= 2 * price.VISIBLE:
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
