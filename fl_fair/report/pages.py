"""Writes the report of a run or an audit, and its figures as files."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from fl_fair.analysis.auditing.findings import Findings
from fl_fair.analysis.bound import problem_of, score_problem
from fl_fair.analysis.frontier import at_volume, model_volume
from fl_fair.core.errors import InputError, SolverError, warn
from fl_fair.core.storage import write_page
from fl_fair.report import formats
from fl_fair.report.figures import clients, decomposition, rounds, tradeoff
from fl_fair.report.figures.measures import survey_figures
from fl_fair.report.figures.opening import rates_figure
from fl_fair.report.figures.scores import score_figures
from fl_fair.report.html import render
from fl_fair.report.outline import Row, Screen, Section, TextTable
from fl_fair.report.style import inline_svg, save_figure
from fl_fair.report.subject import Subject
from fl_fair.report.suppression import subject_to_publish
from fl_fair.report.tradeoff import Tradeoff, find_tradeoff, is_quick
from fl_fair.report.words.cautions import TOO_LARGE_FOR_FRONTIER, frontier_failed, without_frontier
from fl_fair.report.words.picture import picture
from fl_fair.report.words.screen import first_picture, first_screen, leading
from fl_fair.report.words.sections import FULL, sections
from fl_fair.runs import layout
from fl_fair.runs.reading import RunFiles, kept_counts


def write_run_report(run: RunFiles) -> Path:
    """Write `report.html` into the directory of a run, finished or not."""
    path = run.path / layout.REPORT
    draw_report(subject_to_publish(run)).write(path)
    return path


@dataclass(frozen=True)
class Report:
    """An outline with its figures drawn, ready to be written as a page or as files."""

    subject: Subject
    screen: Screen
    sections: Sequence[Section] = ()
    figures: dict[str, Figure] = field(default_factory=dict)

    def write(self, path: Path) -> None:
        page = render(
            "report.html",
            screen=self.screen,
            sections=self.sections,
            figures=self.figures,
            svg=inline_svg,
            settings=_grouped(self.subject.settings),
            files=_files_table(self.subject),
        )
        write_page(path, page)

    def save_figures(self, folder: Path, kind: str) -> list[Path]:
        return [save_figure(f, folder / f"{name}.{kind}") for name, f in self.figures.items()]


def draw_report(subject: Subject) -> Report:
    """Draw each figure that the subject has the numbers for."""
    if (audit := subject.audit) is None:
        return Report(subject, first_screen(subject))
    scores = subject.survey.scores if subject.survey else None
    figures = survey_figures(subject.survey) if subject.survey else {}
    if scores is not None:
        figures |= score_figures(scores)
    elif first := first_picture(subject, audit):
        figures["rates"] = rates_figure(leading(subject, audit)[0], first)
    figures["decomposition"] = decomposition.decomposition_figure({"": audit})
    if subject.before is not None:
        stages = {"before": subject.before, "after": audit}
        figures["before_and_after"] = decomposition.decomposition_figure(stages)
    if subject.run is not None:
        by_round = subject.run.rounds
        figures["disparity_by_round"] = rounds.disparity_rounds_figure(
            by_round, None if subject.across else audit, subject.kept_round
        )
        if audit.accuracy is not None:
            figures["accuracy_by_round"] = rounds.accuracy_rounds_figure(
                by_round, subject.kept_round
            )
    if len(audit.clients) > 1:
        figures["worst_clients"] = clients.worst_clients_figure(audit)
    if len(audit.clients) > 1 and scores is None and (drawn := picture(audit)):
        figures["client_rates"] = clients.client_rates_figure(audit, drawn)
    compared = [client for client in audit.clients if client.gap is not None]
    if len(compared) > clients.MOST_NAMED and audit.rows is not None:
        figures["all_clients"] = clients.all_clients_figure(audit)

    found = _tradeoff(audit, subject.run)
    if isinstance(found, Tradeoff):
        figures["frontier_curves"] = tradeoff.curves_figure(found)
        if found.surface is not None:
            figures["frontier_surface"] = tradeoff.map_figure(found)
    return Report(subject, first_screen(subject), sections(subject, FULL, found), figures)


def _tradeoff(audit: Findings, run: RunFiles | None) -> Tradeoff | str:
    """The frontier, or why there is none."""
    if reason := without_frontier(audit):
        return reason
    counts, budget = audit.labelled, audit.budget
    assert counts is not None
    problem, models = problem_of(counts, "derived"), {"This model": counts}
    if run is not None and run.postprocessing is not None:
        problem = score_problem(run.postprocessing.score_counts)
        models = {"Before": kept_counts(run), "After": counts}
    if audit.goal is not None and not audit.goal.is_plain_accuracy:
        problem = at_volume(problem, audit.goal.volume or model_volume(counts))
    if not is_quick(problem, budget):
        return TOO_LARGE_FOR_FRONTIER
    try:
        return find_tradeoff(problem, budget, models, one_client=audit.one_client)
    except (SolverError, InputError) as error:
        reason = frontier_failed(error)
        warn(reason)
        return reason


def _files_table(subject: Subject) -> TextTable:
    """The audited files, with the checksums by which anybody can tell that they have the same."""
    # Guessing the few rows that are left out would be a way to match a checksum.
    hidden = subject.audit is None or subject.audit.hidden_below > 0
    rows = []
    for name, count in subject.files:
        checksum = ""
        if (path := Path(name)).is_file() and not hidden:
            with path.open("rb") as file:
                checksum = hashlib.file_digest(file, "sha256").hexdigest()
        rows.append(Row(name, [formats.whole(count), checksum]))
    return TextTable(["File", "Rows", "SHA-256"], rows).without_empty_columns()


def _grouped(settings: Mapping[str, Any]) -> dict[str, list[tuple[str, str]]]:
    """The settings by their top-level key, with the single values first."""
    groups = {"general": {k: v for k, v in settings.items() if not isinstance(v, Mapping)}}
    groups |= {key: dict(value) for key, value in settings.items() if isinstance(value, Mapping)}
    return {key: list(_flat(values)) for key, values in groups.items() if values}


def _flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        if isinstance(value, Mapping) and 0 < len(value) <= 20:
            yield from _flat(value, f"{prefix}{key}.")
        elif key != "_target_" or value is not None:
            yield f"{prefix}{key}", _setting(value)


def _setting(value: Any) -> str:
    if isinstance(value, Mapping):
        value = [f"{key}: {_setting(item)}" for key, item in value.items()]
    if isinstance(value, list | tuple):
        more = [f"and {len(value) - 20:,} more"] if len(value) > 20 else []
        return ", ".join([*map(_setting, value[:20]), *more]) or "none"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)
