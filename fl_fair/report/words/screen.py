"""The first screen of an audit or a run."""

from collections.abc import Iterator
from dataclasses import replace

from fl_fair.analysis.audit import Audit
from fl_fair.core.notions import NOTIONS
from fl_fair.counts.people import COUNTED_APART
from fl_fair.report.formats import counted
from fl_fair.report.outline import Block, Paragraph, Points, Screen
from fl_fair.report.subject import Subject
from fl_fair.report.words import (
    action,
    budgets,
    candidate,
    controls,
    measures,
    origin,
    scores,
    summed,
    verdict,
)
from fl_fair.report.words.assurance import certified
from fl_fair.report.words.phrases import capital, roughly
from fl_fair.report.words.picture import Picture, picture, text_picture
from fl_fair.report.words.who import who
from fl_fair.runs.summary import summary_of

_ALERTING = ("doubt", "dealt", "unlearnt", "seeded_noise", "suppressed", "thin_strata", "proxy")


def first_screen(subject: Subject) -> Screen:
    audit, survey = subject.audit, subject.survey
    flags = audit.flags if audit else ()
    warnings = [*origin.run_alerts(subject.run)] if subject.run else []
    warnings += [*subject.alerts, *(flag.message for flag in flags if flag.kind in _ALERTING)]
    said = {*_ALERTING, "noise"}
    if audit and audit.one_client:
        said.add("small_clients")  # The caution about small groups says the same.
    if subject.across:
        said.update(summed.UNSAID)
    if survey and survey.scores:
        said.add("no_labels")  # Its bands have none, and it has no error rates.
    cautions = [flag.message for flag in flags if flag.kind not in said]
    cautions += origin.dropped(subject.dropped_rows)
    by_person = subject.settings.get("data", {}).get("person") is not None
    if by_person and audit and (subject.across or not audit.one_client):
        cautions.append(COUNTED_APART)
    screen = Screen(
        title=f"{subject.kind} {subject.title}",
        outcome=subject.outcome,
        verdict=verdict.without_figures(subject.outcome_without_figures),
        source=origin.source(subject.settings["input"]) if subject.files else "",
        warnings=warnings,
        cautions=[*cautions, *(note for note in subject.notes if note not in warnings)],
    )
    if audit is None:
        return screen
    scope = "after post-processing" if subject.before else ""
    spent = [origin.privacy_spent(subject.spent, by_person=by_person)] if subject.spent else []
    screen = replace(
        screen,
        verdict=verdict.survey_verdict(survey) if survey else verdict.verdict(audit, scope),
        facts=_facts(audit, subject.row_noun),
        privacy=[*spent, *(flag.message for flag in flags if flag.kind == "noise")],
    )
    if survey and survey.scores:
        hidden = survey.outcome != survey.outcome_as_shown
        return replace(
            screen,
            who_title="How the groups differ",
            who=[*scores.who(audit, survey.scores)],
            bars=scores.text_picture(survey.scores),
            terms=[*scores.terms(audit, survey.scores)],
            action=[action.SEE_ALL_ROWS]
            if hidden
            else [*scores.action(survey.outcome, survey.scores)],
        )
    lead, drawn = leading(subject, audit)[0], first_picture(subject, audit)
    screen = replace(
        screen,
        who=_who(subject, audit),
        bars=text_picture(lead, drawn) if drawn else (),
        terms=[*budgets.budget_in_words(lead), budgets.meaning(audit.counts, subject.column)],
    )
    if survey and survey.against:
        findings = [screen.who[0], *candidate.comparison(audit, survey.against)]
        return replace(screen, who=findings, action=[candidate.action(audit, survey.against)])
    steps, method = _action(subject, audit), subject.run and summary_of(subject.run).method
    urgent = [*subject.rule_lead, *certified(method.certificate if method else None)]
    screen = replace(screen, urgent=urgent, action=steps, advice=subject.advice)
    return _across_sites(screen, subject, audit, scope) if subject.across else screen


def _across_sites(screen: Screen, subject: Subject, pooled: Audit, scope: str) -> Screen:
    """The screen of the pooled table, with what the sums say of the sites."""
    across, (rows, _, *facts) = subject.across[-1], screen.facts
    effect = [action.effect(subject.before, pooled)] if subject.before else []
    return replace(
        screen,
        verdict=summed.summed_verdict(across, pooled, scope),
        facts=[rows, counted(across.sites_summed, "site"), *facts],
        who=[*screen.who, *summed.findings(across)],
        action=[*effect, *summed.summed_action(across, pooled)],
        privacy=[summed.PRIVACY],
    )


def present_model(subject: Subject, audit: Audit) -> Iterator[Block]:
    """What leaves the first screen to make room for a candidate."""
    yield Points([*_who(subject, audit)[1:], *_action(subject, audit)])
    if subject.advice:
        yield Paragraph(subject.advice.sentence)
        yield Paragraph(subject.advice.command, "command")


def first_picture(subject: Subject, audit: Audit) -> Picture | None:
    if subject.survey and subject.survey.against:
        return candidate.picture(audit, subject.survey.against)
    lead, part = leading(subject, audit)
    return controls.picture(lead, part) if lead.counts.controls else picture(lead, part)


def leading(subject: Subject, audit: Audit) -> tuple[Audit, str]:
    """The audit that the first screen shows, and which part of the rows it is of, if any."""
    if subject.survey and (worst := subject.survey.worst[2]).outcome in ("over", "concern"):
        return worst, verdict.worst_part(subject.survey)
    return audit, ""


def _facts(audit: Audit, row_noun: str) -> list[str]:
    counts = audit.counts
    noun = f"weighted {row_noun}" if counts.weighted else row_noun
    return [
        "weighted rows" if counts.rows is None else roughly(counts, counted(counts.rows, noun)),
        counted(len(counts.clients), audit.site),
        counted(len(counts.groups), "group"),
        NOTIONS[audit.notion].words,
    ]


def _who(subject: Subject, audit: Audit) -> list[str]:
    lead, part = leading(subject, audit)
    first, *more = who(lead)
    if part:
        first = f"{capital(part)}: {first}"
        more.append(f"All rows together: {next(who(audit))}")
    return [first, *more, *(measures.highlights(subject.survey) if subject.survey else ())]


def _action(subject: Subject, audit: Audit) -> list[str]:
    """What to do and what it costs, or with a rule already in place, what that did."""
    survey, part = subject.survey, leading(subject, audit)[1]
    if survey and survey.outcome != survey.worst[2].outcome:
        if survey.outcome == survey.outcome_as_shown:
            return ["Do not call the model fair yet. Find the values that those rows lack."]
        return [action.SEE_ALL_ROWS]
    if survey and audit.outcome in ("within", "unproven"):
        if part:
            return [
                f"Do not call the model fair. Find out why the rates differ {part}. To price a "
                "fix, audit that part by itself."
            ]
        return list(action.action(survey.worst[2]))
    if subject.is_one_of_many:
        return summed.own_action(audit)
    if subject.before is None:
        return list(action.action(audit))
    effect = action.effect(subject.before, audit)
    if audit.outcome == "over" and not audit.rule_flaw:
        return [effect]
    return [effect, *action.action(audit)]
