"""Runs, audits and frontiers as the output of a notebook's cell."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from fl_fair.analysis.audit import Audit
from fl_fair.core.budget import Family, Unit
from fl_fair.core.errors import InputError
from fl_fair.report import formats
from fl_fair.report.figures.decomposition import decomposition_figure
from fl_fair.report.figures.frontier import line_figure, surface_figure
from fl_fair.report.figures.opening import rates_figure
from fl_fair.report.figures.rounds import run_figure
from fl_fair.report.html import render
from fl_fair.report.outline import (
    Figures,
    Paragraph,
    Row,
    TextTable,
)
from fl_fair.report.style import svg_image, tick_number
from fl_fair.report.subject import Subject, subject_of_audit, subject_of_run
from fl_fair.report.words.phrases import FAMILIES
from fl_fair.report.words.picture import picture
from fl_fair.report.words.screen import first_screen
from fl_fair.report.words.sections import BRIEF, sections
from fl_fair.runs.reading import RunFiles

if TYPE_CHECKING:
    import pandas as pd


def plot_run(run: RunFiles) -> Figure:
    if not run.counts:
        raise InputError(
            f"The run in {run.path} has no complete round to plot; its status is {run.status}."
        )
    return _rounds_figure(run, subject_of_run(run))


def run_html(run: RunFiles) -> str:
    subject = subject_of_run(run)
    return _card(subject, {"rounds": _rounds_figure(run, subject)} if run.counts else {})


def audit_html(audit: Audit) -> str:
    figures = {} if audit.one_client else {"decomposition": decomposition_figure({"": audit})}
    return _card(subject_of_audit(audit), figures)


def frontier_html(frontier: "pd.DataFrame", family: Family, unit: Unit) -> str:
    """A surface if both budgets vary, lines if one does, and the table in any case."""
    budgets = ["global_budget", "local_budget"]
    finite = frontier[budgets].replace(np.inf, np.nan).nunique()
    figures = {}
    if finite.min() > 1:
        figures["frontier"] = surface_figure(frontier, unit=unit)
    elif finite.max() > 1:
        varying, fixed = sorted(budgets, key=lambda key: -finite[key])
        figures["frontier"] = line_figure(frontier, varying, fixed, unit=unit)
    rows = []
    for overall, local, accuracy, upper, *disparities in frontier.to_numpy().tolist():
        limits = ["none" if limit == np.inf else tick_number(limit) for limit in (overall, local)]
        cells = [limits[1], formats.percent(accuracy), formats.percent(upper)]
        cells += [formats.bits(None if np.isnan(value) else value) for value in disparities]
        rows.append(Row(limits[0], cells))
    units = [f" ({unit})"] * 2 + [""] * 2 + [" (bits)"] * 5
    headings = [
        key.replace("_", " ").capitalize() + end
        for key, end in zip(frontier.columns, units, strict=True)
    ]
    lead = f"The best accuracy that {FAMILIES[family]} can reach within the budgets, in-sample."
    blocks = [
        Paragraph(lead, "lead"),
        Figures({"frontier": "The best accuracy within the budgets"}),
        TextTable(headings, rows).without_empty_columns(),
    ]
    return render("notebook.html", blocks=blocks, figures=figures, svg=svg_image)


def _rounds_figure(run: RunFiles, subject: Subject) -> Figure:
    title = f"Each round, on the {subject.row_noun}s" if subject.row_noun != "row" else "Each round"
    if run.postprocessing is not None:
        title += ", before post-processing"
    return run_figure(
        run.rounds, None if subject.across else subject.audit, subject.kept_round, title
    )


def _card(subject: Subject, figures: dict[str, Figure]) -> str:
    if subject.audit and (drawn := picture(subject.audit)):
        figures["rates"] = rates_figure(subject.audit, drawn)
    outline = {"screen": first_screen(subject), "sections": sections(subject, BRIEF)}
    return render("notebook.html", **outline, figures=figures, svg=svg_image)
