"""What a report is about: an audit or a run, with all that a reader must know to trust it."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fl_fair.analysis.audit import Audit
from fl_fair.analysis.auditing.findings import Findings, Outcome
from fl_fair.analysis.survey import Survey
from fl_fair.core.budget import Budget, plain_budget
from fl_fair.core.errors import InputError, SolverError
from fl_fair.core.names import display, listed, named
from fl_fair.core.notions import NOTIONS
from fl_fair.data.encoding import Encoding
from fl_fair.report import measures
from fl_fair.report.formats import counted, coverage
from fl_fair.report.words import action, budgets, verdict
from fl_fair.report.words.who import who
from fl_fair.runs import layout
from fl_fair.runs.reading import RunFiles, read_file
from fl_fair.runs.recorder import RoundAnalysis, dropped_from_evaluation
from fl_fair.runs.summary import (
    AboutMethod,
    Advice,
    Spent,
    Stage,
    Summary,
    counts_by_stage,
    stored_audits,
    summary_of,
)

_ROW_NOUNS = {"test": "test row", "validation": "validation row"}
_ALERTING = ("doubt", "seeded_noise", "suppressed")
_ENDINGS = {
    "failed": "This run failed",
    "interrupted": "This run was interrupted",
    "running": "This run has not finished: it is still going, or was killed,",
}


@dataclass(frozen=True, kw_only=True)
class Subject:
    """All that a page or the terminal shows, apart from the figures.

    Attributes:
        kind: "Audit" or "Run".
        audit: The audit of the delivered model, or `None` if there is nothing to show.
        before: The audit of the trained model, if a rule was put on top of it.
        rule_notes: What else a user of that rule should know.
        row_noun: What to call a row that was counted, such as "test row".
        alerts: What changes the meaning of every figure, so it stands beside the verdict.
        notes: What was done to the input.
        kept_round: The round whose model the run delivers, if it was picked as the best.
        sent: A sentence on what the clients of the run's method sent, if they sent anything more.
        source: What was audited and when, in a sentence.
        files: The path and the rows of each file that was audited.
        advice: The step to take next, and the command or the overrides for it.
        rule_lead: What to say first of that rule: any lots, and what holds on new people.
        spent: The privacy that a private run spent.
        survey: For an audit of files, its calibration, periods and single columns.
        column: The column whose value is taken as favourable, if that is known.
        outcome_without_figures: The outcome, if hiding small groups leaves nothing to show.
    """

    kind: str
    title: str
    settings: dict[str, Any]
    audit: Audit | None = None
    before: Audit | None = None
    rule_notes: Sequence[str] = ()
    run: RunFiles | None = None
    row_noun: str = "row"
    alerts: Sequence[str] = ()
    notes: Sequence[str] = ()
    kept_round: int | None = None
    sent: Sequence[str] = ()
    source: str = ""
    files: Sequence[tuple[str, int]] = ()
    advice: Advice | None = None
    rule_lead: Sequence[str] = ()
    spent: Spent | None = None
    survey: Survey | None = None
    column: str | None = None
    outcome_without_figures: Outcome | None = None

    @property
    def verdict(self) -> str:
        if self.audit is None:
            return verdict.without_figures(self.outcome_without_figures)
        if self.survey:
            return verdict.survey_verdict(self.survey)
        return verdict.verdict(self.audit, "after post-processing" if self.before else "")

    @property
    def outcome(self) -> str:
        """The outcome that the verdict begins with."""
        if (judged := self.survey or self.audit) is None:
            return self.outcome_without_figures or ""
        return judged.outcome

    @property
    def lead(self) -> tuple[Findings, str]:
        """The audit that the first screen shows, and which part of the rows it is of, if any."""
        assert self.audit is not None
        if self.survey and (worst := self.survey.worst[2]).outcome in ("over", "concern"):
            return worst, verdict.worst_part(self.survey)
        return self.audit, ""

    @property
    def who(self) -> list[str]:
        """Who is worse off, and where."""
        if self.audit is None:
            return []
        lead, part = self.lead
        first, *more = who(lead)
        if part:
            first = f"{part[0].upper()}{part[1:]}: {first}"
            more.append(f"All rows together: {next(who(self.audit))}")
        return [first, *more, *(measures.highlights(self.survey) if self.survey else ())]

    @property
    def terms(self) -> list[str]:
        """The budgets in words, and the value that is taken as favourable."""
        if self.audit is None:
            return []
        limits = budgets.budget_in_words(self.lead[0])
        return [*limits, budgets.meaning(self.audit.counts, self.column)]

    @property
    def action(self) -> list[str]:
        """What to do and what it costs, or with a rule already in place, what that did."""
        if self.audit is None:
            return []
        if self.survey and self.survey.outcome != self.survey.worst[2].outcome:
            if self.survey.outcome == self.survey.outcome_as_shown:
                return ["Do not call the model fair yet. Find the values that those rows lack."]
            return [action.SEE_ALL_ROWS]
        if self.survey and self.audit.outcome in ("within", "unproven"):
            if self.lead[1]:
                return [
                    f"Do not call the model fair. Find out why the rates differ {self.lead[1]}. "
                    "To price a fix, audit that part by itself."
                ]
            if verdict.worst_part(self.survey):
                return list(action.action(self.survey.worst[2]))
        if self.before is None:
            return list(action.action(self.audit))
        effect = action.effect(self.before, self.audit)
        if self.audit.outcome == "over" and not self.audit.rule_flaw:
            return [effect]
        return [effect, *action.action(self.audit)]

    @property
    def facts(self) -> list[str]:
        """The size of the table, and the notion that is measured."""
        if self.audit is None:
            return []
        counts = self.audit.counts
        noun = f"weighted {self.row_noun}" if counts.weighted else self.row_noun
        sites = self.audit.site if len(counts.clients) == 1 else self.audit.sites
        about = "about " if counts.noise is not None else ""
        return [
            "weighted rows" if counts.rows is None else about + counted(counts.rows, noun),
            f"{len(counts.clients):,} {sites}",
            counted(len(counts.groups), "group"),
            NOTIONS[self.audit.notion].words,
        ]

    @property
    def warnings(self) -> list[str]:
        """The alerts, and the audit's flags that must stand beside the verdict too."""
        return [*self.alerts, *self._flags(lambda kind: kind in _ALERTING)]

    @property
    def privacy(self) -> list[str]:
        """What a private run spent, and what privacy noise cost in precision."""
        spent = [] if self.spent is None else [_spent(self.spent)]
        return [*spent, *self._flags(lambda kind: kind == "noise")]

    @property
    def cautions(self) -> list[str]:
        said = {*_ALERTING, "noise"}
        if self.audit and self.audit.one_client:
            said.add("small_clients")  # The caution about small groups says the same.
        notes = [note for note in self.notes if note not in self.warnings]
        return [*self._flags(lambda kind: kind not in said), *notes]

    def _flags(self, wanted: Callable[[str], bool]) -> list[str]:
        return (
            [flag.message for flag in self.audit.flags if wanted(flag.kind)] if self.audit else []
        )


def _spent(spent: Spent) -> str:
    budget = f"ε = {spent.epsilon:.3g} at δ = {spent.delta:.3g}"
    if spent.seeded:
        return f"This run is not private, since its noise came from a seed. It simulates {budget}."
    return (
        f"No client spent more than {budget}, for any one row and over all that it sent. Another "
        "run on the same rows spends again."
    )


def subject_of_audit(
    audit: Audit, read: Mapping[str, Any] | None = None, options: Mapping[str, Any] | None = None
) -> Subject:
    """An audit of files. `read` is their `Inputs.to_dict()`, and `options` the columns used."""
    read = read or {"files": [], "notes": [], "sensitive": []}
    paths = [file["path"] for file in read["files"]]
    given = {"files": paths, **(options or {}), "sensitive": read["sensitive"]}
    return Subject(
        kind="Audit",
        title=Path(paths[0]).name if len(paths) == 1 else counted(len(paths), "file") * bool(paths),
        settings={
            "input": {key: value for key, value in given.items() if value not in (None, [])},
            "notion": audit.notion,
            "positive_class": display(audit.counts.pos_label),
            "seed": audit.seed,
            "budget": plain_budget(audit.budget),
        },
        audit=audit,
        column=given.get("prediction") or given.get("label"),
        source=_source(paths, given) if paths else "",
        files=[(file["path"], file["rows"]) for file in read["files"]],
        notes=[*_dropped(sum(file["dropped_rows"] or 0 for file in read["files"])), *read["notes"]],
    )


def _source(paths: Sequence[str], given: Mapping[str, Any]) -> str:
    files = listed([Path(path).name for path in paths], quoted=False, most=3)
    what = "the counted predictions"
    if given.get("prediction"):
        what = f"the predictions in “{given['prediction']}”"
    elif given.get("score"):
        what = f"the scores in “{given['score']}” at a threshold of {given.get('threshold'):g}"
    if given.get("label"):
        what += f", against the true outcomes in “{given['label']}”"
    what += ", by " + " and ".join(f"“{column}”" for column in given["sensitive"])
    if given.get("client"):
        what += f", with each “{given['client']}” as a site"
    now = datetime.now(UTC)
    return f"Audited on {now.day} {now:%B %Y at %H:%M} UTC, from {files}: {what}."


def subject_of_run(run: RunFiles) -> Subject:
    """A finished run's audit is in its summary. Any other's is made from its counts."""
    summary = summary_of(run)
    subject = Subject(
        kind="Run",
        title=run.path.resolve().name,
        settings=run.config | {"versions": summary.versions},
        rule_notes=summary.postprocessed.rule.notes if summary.postprocessed else (),
        run=run,
        row_noun=_ROW_NOUNS.get(run.config.get("evaluate_on", ""), "row"),
        alerts=list(run_alerts(run)),
        notes=[*_dropped(summary.dropped_rows), *summary.notes],
        kept_round=summary.kept_round,
        sent=_sent(summary.method),
        spent=summary.privacy,
        column=_label_column(run.config),
    )
    if not run.counts:
        return subject
    stages: list[Stage] = [summary, *filter(None, [summary.postprocessed])]
    audits = stored = stored_audits(run)
    if audits is None:
        how = analysis_of(run)
        dropped = dropped_from_evaluation(summary.dropped_rows, run.config)
        try:
            audits = [
                how.audit(counts, missing=stage.clients_missing, dropped=dropped)
                for counts, stage in zip(counts_by_stage(run), stages, strict=False)
            ]
        except (InputError, SolverError) as error:
            problem = f"The last round cannot be audited. {error}"
            return replace(subject, alerts=[*subject.alerts, problem])
    lead: list[str] = []
    if run.postprocessing:
        rule = run.postprocessing.rule
        lead = list(filter(None, [rule.flaw and rule.warning, *(rule.lead or [rule.guarantee])]))
    return replace(
        subject,
        audit=audits[-1],
        before=audits[0] if len(audits) > 1 else None,
        advice=stages[-1].advice if stored else None,
        rule_lead=lead,
        rule_notes=[note for note in subject.rule_notes if note not in lead],
    )


def _label_column(config: Mapping[str, Any]) -> str | None:
    label = config.get("data", {}).get("label")
    return label if isinstance(label, str) else None


def analysis_of(run: RunFiles) -> RoundAnalysis:
    """The notion, budget and family that the run was analysed with."""
    try:
        limits = dict(run.config["bound"])
        limits.pop("confidence", None)  # It is for fitting a rule, and no part of the budget.
        family, notion, seed = limits.pop("family"), run.config["notion"], run.config["seed"]
        return RoundAnalysis(notion=notion, budget=Budget(**limits), family=family, seed=seed)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{run.path / layout.CONFIG} is damaged: its bound, notion or seed cannot be read "
            f"({error})."
        ) from error


def run_alerts(run: RunFiles) -> Iterator[str]:
    """What changes the meaning of all of a run's figures."""
    done, summary = len(run.counts), summary_of(run)
    if run.status != "completed":
        planned = f" of {run.config['rounds']}" if "rounds" in run.config else ""
        when = f"after round {done}{planned}" if done else "before its first round ended"
        basis = f" The figures are those of round {done}." if done else ""
        cause = f" The cause: {summary.error}" if summary.error else ""
        yield f"{_ENDINGS.get(run.status, 'This run ended')} {when}.{basis}{cause}"
    if not done:
        return
    if _uses_group(run):
        yield (
            "The group is an input of the model, so people who differ only in it can get different "
            "decisions. To leave it out, set data.use_sensitive=false."
        )
    if summary.method and summary.method.shortfall:
        yield ("Before the rule: " if summary.postprocessed else "") + summary.method.shortfall
    yield from _choice_of_round(run, summary)
    shown = "The kept round" if summary.kept_round else "The last round"
    stages = {shown: summary, "The test of the rule": summary.postprocessed}
    for stage, result in stages.items():
        if result and result.clients_missing:
            yield (
                f"{stage} is partial: it covers {coverage(result.coverage)} of the rows, "
                f"without {named('client', map(display, result.clients_missing))}."
            )
    if run.config.get("evaluate_on") == "all":
        yield (
            "Every figure is in-sample: with evaluate_on=all, the model is judged on the rows that "
            "it was trained on, so its accuracy is optimistic."
        )
    if run.config.get("evaluate_on") == "validation":
        yield (
            "The figures are those of the validation rows, which are for picking settings. "
            "Report those of a run with evaluate_on=test."
        )
    if epochs := run.config.get("training", {}).get("finetune_epochs"):
        yield (
            "The figures are those of personalised models, not of the shared one: each client "
            f"fine-tuned it on its own training rows for {counted(epochs, 'epoch')}."
        )
    if summary.method and summary.method.personal:
        yield (
            "The figures are those of personal models, not of the shared one: the method "
            f"{summary.method.name} gives each client its own."
        )


def _uses_group(run: RunFiles) -> bool:
    """Whether a user's own table gives the model its sensitive columns."""
    path = run.path / layout.ENCODING
    if run.config.get("data", {}).get("name") != "table" or not path.exists():
        return False
    return bool(Encoding.from_dict(read_file(path, json.loads)).uses_group)


def _choice_of_round(run: RunFiles, summary: Summary) -> Iterator[str]:
    done, settings = len(run.counts), run.config.get("training", {})
    criterion = f"on the validation rows (training.select_by={settings.get('select_by')})"
    if summary.stopped_early:
        last = (
            "" if summary.kept_round else " The figures are those of that round, not of the best."
        )
        yield (
            f"Training stopped early, after round {done} of {run.config.get('rounds')}, since it "
            f"had stopped improving {criterion}.{last}"
        )
    if summary.kept_round:
        if settings.get("keep") == "last" and summary.method:
            criterion = "by the method's own measure on the training rows"
        yield (
            f"The figures are those of round {summary.kept_round} of {done}, which was kept as "
            f"the best {criterion}."
        )


def _sent(method: AboutMethod | None) -> list[str]:
    if method is None or not method.sent:
        return []
    return [f"For the method {method.name}, clients also sent: {'; '.join(method.sent)}."]


def _dropped(rows: int) -> list[str]:
    return [f"Rows dropped for missing values: {rows:,}."] if rows else []
