"""The headline: the outcome, and its cause."""

from fl_fair.analysis.auditing.adjusted import adjust_for_sites
from fl_fair.analysis.auditing.budget_checks import Side
from fl_fair.analysis.auditing.comparisons import Comparison, comparisons, shares
from fl_fair.analysis.auditing.concerns import Behind
from fl_fair.analysis.auditing.findings import Findings, Outcome
from fl_fair.analysis.survey import Survey
from fl_fair.core.budget import slack
from fl_fair.core.names import brief, listed, named
from fl_fair.core.notions import NOTIONS
from fl_fair.report.formats import SIDES, rate
from fl_fair.report.words import candidate, controls, scores
from fl_fair.report.words.phrases import (
    FLAWS,
    MODEL_FLAWS,
    among,
    compared_rate,
    group,
    place,
    rate_name,
)


def verdict(findings: Findings, scope: str = "") -> str:
    """The outcome and its cause. `scope` says which rows or model, as in "in 2024-03"."""
    if findings.outcome != findings.outcome_as_shown:
        return _hidden(findings.outcome)
    if findings.outcome == "concern" and not findings.concerns:
        clauses = [scope, f"{controls.in_stratum(findings, findings.stratum_concerns[0])}."]
    else:
        clauses = [scope, controls.scope(findings.counts), _cause(findings)]
    cause = ", ".join(filter(None, clauses))
    return f"{findings.outcome.capitalize()}: {cause}"


def survey_verdict(survey: Survey) -> str:
    if survey.scores is None:
        text = _of_the_worst(survey)
        return f"{text} {candidate.headline(survey.against)}" if survey.against else text
    if survey.outcome != survey.outcome_as_shown:
        return _hidden(survey.outcome)
    clauses = [controls.scope(survey.audit.counts), scores.cause(survey.audit, survey.scores)]
    return f"{survey.outcome.capitalize()}: {', '.join(filter(None, clauses))}"


def _of_the_worst(survey: Survey) -> str:
    """The headline of the audit with the worst outcome."""
    part, period, worst = survey.worst
    if survey.outcome_as_shown != survey.outcome and worst.outcome != survey.outcome:
        return _hidden(survey.outcome)
    if worst.outcome != survey.outcome:
        periods = listed(survey.unjudged, quoted=False, most=3)
        return f"Unproven: no row of {periods} can be compared, so that time was not judged."
    text = verdict(worst, worst_part(survey))
    if worst is survey.audit:
        return text
    alike = [key for key, audit in part.periods.items() if audit.outcome == worst.outcome]
    if period is not None and (others := [key for key in alike if key != period]):
        text += f" The outcome is the same in {listed(others, quoted=False, most=3)}."
    whole = "Over all periods" if part is survey else f"By {brief(survey.title)}"
    return f"{text} {whole} together, it is “{survey.audit.outcome}”."


def worst_part(survey: Survey) -> str:
    """Which rows have the worst outcome, as in "in 2024-03". It is empty if that is all."""
    part, period, _ = survey.worst
    words = [] if part is survey else [f"by {brief(part.title)} alone"]
    return " ".join(words if period is None else [*words, f"in {period}"])


def without_figures(outcome: Outcome | None) -> str:
    if outcome is None:
        return "There are no figures to report."
    return (
        f"{outcome.capitalize()}: that is the outcome on all rows. There are no figures, since too "
        "little is left once small groups are hidden."
    )


def _hidden(outcome: Outcome) -> str:
    """The figures that may be shown do not account for the outcome."""
    return (
        f"{outcome.capitalize()}: that is the outcome on all rows. It rests in part on small "
        "groups, which this report hides."
    )


def _cause(findings: Findings) -> str:
    if findings.rule_flaw:
        return f"the decisions are {FLAWS[findings.rule_flaw]}, and so of no use."
    if findings.outcome == "within":
        return f"the model meets {_budgets(findings, list(findings.checks))}, allowing for noise."
    if findings.outcome == "unproven":
        return _why_unproven(findings)
    found = comparisons(findings)
    cause = _over(findings, found) if findings.outcome == "over" else _concern(findings, found[0])
    if found and found[0].client is None:
        adjusted = adjust_for_sites(findings)
        if adjusted and adjusted.between == "all":
            cause += f" That gap lies between the {findings.sites}."
    return cause


def _over(findings: Findings, found: list[Comparison]) -> str:
    sides = [side for side, check in findings.checks.items() if check.status == "exceeded"]
    cause = f"the model exceeds {_budgets(findings, sides)}"
    # Only the outcome is that of all rows, on which another budget may be the one exceeded.
    if findings.hidden_below and len(findings.checks) > 1 and not findings.one_budget:
        cause = f"with small groups hidden, {cause}"
    if "weighted" in findings.cautions:
        cause += " as measured with weights"
    if found and not (lead := found[0]).few:
        at = "" if lead.client is None else f" at {findings.site} {brief(lead.client)}"
        how = "worse off" if _harm_is_known(findings, lead) else "treated differently"
        cause += f", and {group(lead.worse.group)} is {how}{at}"
    return f"{cause}."


def _harm_is_known(findings: Findings, lead: Comparison) -> bool:
    """Whether it is sure which of the two groups is the worse off."""
    counts = findings.counts
    clear = len(counts.classes) == 2 or (lead.prediction == counts.pos_label and not lead.swapped)
    return clear and not findings.doubts and "backwards" not in findings.cautions


def _budgets(findings: Findings, sides: list[Side]) -> str:
    if findings.one_budget:
        return "the fairness budget"
    return "both fairness budgets" if len(sides) == 2 else f"the {sides[0]} fairness budget"


def _why_unproven(findings: Findings) -> str:
    checks = findings.checks
    if "constant_model" in findings.cautions:
        return "the model treats the groups alike only by predicting one class for everybody."
    if findings.model_flaw:
        return f"a low disparity says little, as the model {MODEL_FLAWS[findings.model_flaw]}."
    if turned := findings.cautions.get("backwards"):
        return f"the two classes may be swapped at {named(findings.site, turned)}."
    if findings.clients_missing:
        missing = named(findings.site, findings.clients_missing)
        return f"the figures lack {missing}, so they do not speak for everybody."
    if findings.groups_missing:
        missing = named("group", findings.groups_missing)
        return f"no row of {missing} has a label, so the figures do not speak for everybody."
    if findings.local_is_dealt:
        return "rows that name no client cannot show that the model meets the local budget."
    if "thin_strata" in findings.cautions:
        return "too few have somebody of another group to be compared with."
    if "proxy" in findings.cautions:
        return "a low disparity says little, as that is nearly the same as being in one group."
    if (left := findings.left_out) and left.could_overturn:
        how = "are treated differently from the others, and " if not left.undecided else ""
        return f"the rows that were left out {how}could overturn the result."
    if not checks:
        real = any(findings.is_real(f"{side}_disparity") for side in SIDES)
        if "weighted" in findings.cautions:
            return "no budget is set, and sums of weights cannot tell a disparity from noise."
        shown = "more" if real else "no more"
        return f"no budget is set, and the groups differ by {shown} than chance explains."
    if undefined := [side for side in checks if checks[side].status == "undefined"]:
        budgets = _budgets(findings, undefined)
        return f"the model cannot be judged against {budgets}, as no two groups can be compared."
    sides = [side for side in checks if not checks[side].proven]
    if findings.behind and not sides:
        return _behind(findings, findings.behind)
    problem = f"cannot show that the model meets {_budgets(findings, sides)}."
    if "weighted" in findings.cautions:
        return f"sums of weights alone {problem}"
    problem = f"these rows {problem}"
    if over := [side for side in sides if checks[side].status == "unclear"]:
        budgets = _budgets(findings, over)
        problem = f"the model is over {budgets}, but by no more than noise could explain."
    if (needed := findings.rows_to_settle) is None:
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
    where = place(findings, lead)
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
        f"{compared_rate(findings.counts, lead)}, against "
        f"{rate(lead.better.rate)} of {better}{basis}."
    )
