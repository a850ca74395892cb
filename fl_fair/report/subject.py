"""What a report is about: an audit or a run, with all that a reader must know to trust it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fl_fair.analysis.audit import Audit
from fl_fair.core.budget import Budget
from fl_fair.core.counts import Counts
from fl_fair.core.errors import InputError, SolverError
from fl_fair.core.names import named
from fl_fair.core.notions import NOTIONS
from fl_fair.report.formats import Summary, counted, coverage, name
from fl_fair.runs import layout
from fl_fair.runs.reading import Run
from fl_fair.runs.recorder import RoundAnalysis

_NEEDED = ("diagnosis", "budget", "intervals", "checks", "fixes", "flags", "groups", "clients")
_ROW_NOUNS = {"test": "test row", "validation": "validation row"}
_ENDINGS = {
    "failed": "This run failed",
    "interrupted": "This run was interrupted",
    "running": "This run has not finished: it is still going, or was killed,",
}


@dataclass(frozen=True, kw_only=True)
class Subject:
    """Attributes:
    summary, counts: Of the delivered model; `None` if there is nothing to show.
    before: The summary of the trained model, if a rule was put on top of it.
    alerts: What changes the meaning of every figure, so it stands beside the verdict.
    notes: What was done to the input.
    """

    kind: str
    title: str
    settings: dict[str, Any]
    summary: Summary | None = None
    counts: Counts | None = None
    before: Summary | None = None
    run: Run | None = None
    row_noun: str = "row"
    alerts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def verdict(self) -> str:
        if self.summary is None:
            return "There are no figures to report."
        verdict: str = self.summary["verdict"]
        if self.before is None:
            return verdict
        return verdict.replace(": ", ": after post-processing, ", 1)

    @property
    def facts(self) -> list[str]:
        if self.summary is None or self.counts is None:
            return []
        rows = self.counts.rows
        weighted = "weighted " * self.counts.weighted
        return [
            "weighted rows" if rows is None else counted(rows, weighted + self.row_noun),
            counted(len(self.counts.clients), "client"),
            counted(len(self.counts.groups), "group"),
            NOTIONS[self.summary["notion"]].words,
        ]

    @property
    def cautions(self) -> list[str]:
        flags = self.summary["flags"] if self.summary else []
        return [*(flag["message"] for flag in flags), *self.notes]


def subject_of_audit(
    audit: Audit, read: Mapping[str, Any] | None = None, options: Mapping[str, Any] | None = None
) -> Subject:
    """`read` describes the files, as `Inputs.to_dict` does, and `options` how they were read."""
    summary, read = audit.to_dict(), read or {"files": [], "notes": [], "sensitive": []}
    paths = [file["path"] for file in read["files"]]
    given = {"files": paths, **(options or {}), "sensitive": read["sensitive"]}
    return Subject(
        kind="Audit",
        title=Path(paths[0]).name if len(paths) == 1 else counted(len(paths), "file") * bool(paths),
        settings={
            "input": {key: value for key, value in given.items() if value not in (None, [])},
            "notion": audit.notion,
            "positive_class": name(audit.counts.pos_label),
            "seed": audit.seed,
            "budget": summary["budget"],
        },
        summary=summary,
        counts=audit.counts,
        notes=[*_dropped(sum(file["dropped_rows"] for file in read["files"])), *read["notes"]],
    )


def subject_of_run(run: Run) -> Subject:
    """A finished run's audit is in its summary. Any other's is made from its counts."""
    subject = Subject(
        kind="Run",
        title=run.path.resolve().name,
        settings=run.config | {"versions": run.summary.get("versions", {})},
        run=run,
        row_noun=_ROW_NOUNS.get(run.config.get("evaluate_on", ""), "row"),
        alerts=list(run_alerts(run)),
        notes=[*_dropped(run.summary.get("dropped_rows", 0)), *run.summary.get("notes", [])],
    )
    if not run.counts:
        return subject
    for stored in filter(None, (run.summary, run.summary.get("postprocessed"))):
        if "verdict" in stored and (lacking := [key for key in _NEEDED if key not in stored]):
            raise InputError(f"{run.path / layout.SUMMARY} is damaged: it lacks {lacking[0]}.")
    stages = [(run.summary, run.counts[-1])]
    if "postprocessed" in run.summary and run.postprocessing is not None:
        stages.append((run.summary["postprocessed"], run.postprocessing.counts))
    analysis = None if all("outcome" in stored for stored, _ in stages) else analysis_of(run)
    try:
        *before, summary = [_audited(stored, counts, analysis) for stored, counts in stages]
    except (InputError, SolverError) as error:
        problem = f"The last round cannot be audited. {error}"
        return replace(subject, alerts=[*subject.alerts, problem])
    return replace(subject, summary=summary, counts=stages[-1][1], before=next(iter(before), None))


def _audited(stored: Summary, counts: Counts, analysis: RoundAnalysis | None) -> Summary:
    """An unfinished run has no audit, and a stored audit without an outcome may be too calm."""
    return stored if analysis is None else stored | analysis.conclude(counts)


def analysis_of(run: Run) -> RoundAnalysis:
    """The notion, budget and family that the run was analysed with."""
    try:
        limits = dict(run.config["bound"])
        family, notion, seed = limits.pop("family"), run.config["notion"], run.config["seed"]
        return RoundAnalysis(notion=notion, budget=Budget(**limits), family=family, seed=seed)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{run.path / layout.CONFIG} is damaged: its bound, notion or seed cannot be read "
            f"({error})."
        ) from error


def run_alerts(run: Run) -> Iterator[str]:
    """What changes the meaning of all of a run's figures."""
    done, summary = len(run.counts), run.summary
    if run.status != "completed":
        planned = f" of {run.config['rounds']}" if "rounds" in run.config else ""
        when = f"after round {done}{planned}" if done else "before its first round ended"
        basis = f" The figures are those of round {done}." * bool(done)
        cause = f" The cause: {summary['error']}" if summary.get("error") else ""
        yield f"{_ENDINGS.get(run.status, 'This run ended')} {when}.{basis}{cause}"
    if not done:
        return
    stages = {"The last round": summary, "The test of the rule": summary.get("postprocessed", {})}
    for stage, result in stages.items():
        if missing := result.get("clients_missing"):
            yield (
                f"{stage} is partial: it covers {coverage(result['coverage'])} of the rows, "
                f"without {named('client', [name(client) for client in missing])}."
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


def _dropped(rows: int) -> list[str]:
    return [f"Rows dropped for missing values: {rows:,}."] if rows else []
