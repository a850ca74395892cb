"""What a report is about: an audit or a run, with all that a reader must know to trust it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fl_fair.analysis.audit import Audit
from fl_fair.analysis.auditing.findings import Outcome
from fl_fair.analysis.summed import Across
from fl_fair.analysis.survey import Survey
from fl_fair.core.budget import Budget, plain_budget
from fl_fair.core.errors import InputError, SolverError
from fl_fair.core.names import display
from fl_fair.report.formats import counted
from fl_fair.runs import layout
from fl_fair.runs.reading import RunFiles
from fl_fair.runs.recorder import RoundAnalysis, dropped_from_evaluation
from fl_fair.runs.summary import (
    Advice,
    Spent,
    Stage,
    counts_by_stage,
    is_summed,
    stored_across,
    stored_audits,
    summary_of,
)
from fl_fair.runs.summed import SummedAnalysis

_ROW_NOUNS = {"test": "test row", "validation": "validation row"}


@dataclass(frozen=True, kw_only=True)
class Subject:
    """All that a page or the terminal shows, apart from the figures.

    Attributes:
        kind: "Audit" or "Run".
        audit: The audit of the delivered model, or `None` if there is nothing to show.
        before: The audit of the trained model, if a rule was put on top of it.
        rule_notes: What else a user of that rule should know.
        row_noun: What to call a row that was counted, such as "test row".
        alerts: Why there are no figures, if there are none.
        notes: What was done to the input.
        kept_round: The round whose model the run delivers, if it was picked as the best.
        dropped_rows: Those that were left out for a missing value.
        files: The path and the rows of each file that was audited.
        advice: The step to take next, and the command or the overrides for it.
        rule_lead: What to say first of that rule: any lots, and what holds on new people.
        spent: The privacy that a private run spent.
        survey: For an audit of files, its calibration, periods and single columns.
        column: The column whose value is taken as favourable, if that is known.
        outcome_without_figures: The outcome, if hiding small groups leaves nothing to show.
        across: Under federation.secure=all, the figures across sites, before and with any rule.
            The audits are then those of the pooled table.
        is_one_of_many: Whether this is a site's own audit of a federation's model.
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
    dropped_rows: int = 0
    files: Sequence[tuple[str, int]] = ()
    advice: Advice | None = None
    rule_lead: Sequence[str] = ()
    spent: Spent | None = None
    survey: Survey | None = None
    column: str | None = None
    outcome_without_figures: Outcome | None = None
    across: Sequence[Across] = ()
    is_one_of_many: bool = False

    @property
    def outcome(self) -> str:
        """The outcome that the verdict begins with."""
        if (judged := self.survey or self.audit) is None:
            return self.outcome_without_figures or ""
        if self.across and self.audit:
            return self.across[-1].outcome_beside(self.audit)
        return judged.outcome


def subject_of_audit(
    audit: Audit, read: Mapping[str, Any] | None = None, options: Mapping[str, Any] | None = None
) -> Subject:
    """An audit of files. `read` is their `Inputs.to_dict()`, and `options` the columns used."""
    read = read or {"files": [], "notes": [], "sensitive": []}
    paths = [file["path"] for file in read["files"]]
    given = {"files": paths, **(options or {}), "sensitive": read["sensitive"]}
    return Subject(
        kind="Audit",
        title=Path(paths[0]).name
        if len(paths) == 1
        else counted(len(paths), "file")
        if paths
        else "",
        settings={
            "input": {key: value for key, value in given.items() if value not in (None, [])},
            "notion": audit.notion,
            "positive_class": display(audit.counts.pos_label),
            "seed": audit.seed,
            "budget": plain_budget(audit.budget),
        },
        audit=audit,
        column=given.get("prediction") or given.get("label"),
        files=[(file["path"], file["rows"]) for file in read["files"]],
        dropped_rows=sum(file["dropped_rows"] or 0 for file in read["files"]),
        notes=read["notes"],
    )


def subject_of_site(audit: Audit, config: Mapping[str, Any], stage: str) -> Subject:
    """A site's own audit of the run with this config. `stage` says whether a rule is applied."""
    return Subject(
        kind="Audit",
        title=display(audit.counts.clients[0]) + stage,
        is_one_of_many=True,
        settings=dict(config),
        audit=audit,
        row_noun=_ROW_NOUNS.get(config["evaluate_on"], "row"),
        column=_label_column(config),
    )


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
        dropped_rows=summary.dropped_rows,
        notes=summary.notes,
        kept_round=summary.kept_round,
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
                how.audit(
                    counts, missing=stage.clients_missing, dropped=dropped, dealt=summary.dealt
                )
                for counts, stage in zip(counts_by_stage(run), stages, strict=False)
            ]
        except (InputError, SolverError) as error:
            problem = f"The last round cannot be audited. {error}"
            return replace(subject, alerts=[problem])
        flaw = summary.model_flaw if run.status == "completed" else "improving"
        audits = [replace(audit, model_flaw=flaw) for audit in audits]
    lead: list[str] = []
    if run.postprocessing:
        rule = run.postprocessing.rule
        lead = list(filter(None, [rule.flaw and rule.warning, *(rule.lead or [rule.guarantee])]))
    return replace(
        subject,
        audit=audits[-1],
        across=stored_across(run),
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
        kind = SummedAnalysis if is_summed(run) else RoundAnalysis
        return kind(notion=notion, budget=Budget(**limits), family=family, seed=seed)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{run.path / layout.CONFIG} is damaged: its bound, notion or seed cannot be read "
            f"({error})."
        ) from error
