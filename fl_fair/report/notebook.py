"""Runs, audits and frontiers as the output of a notebook's cell."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from fl_fair.analysis.audit import Audit
from fl_fair.core.budget import Family, Unit
from fl_fair.core.errors import InputError
from fl_fair.report import formats, tables
from fl_fair.report.figures.clients import MOST_NAMED
from fl_fair.report.figures.decomposition import decomposition_figure
from fl_fair.report.figures.frontier import line_figure, surface_figure
from fl_fair.report.figures.opening import rates_figure
from fl_fair.report.figures.rounds import run_figure
from fl_fair.report.html import render
from fl_fair.report.picture import picture
from fl_fair.report.style import svg_image, tick_number
from fl_fair.report.subject import Subject, subject_of_audit, subject_of_run
from fl_fair.report.words import explanation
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
    if not run.counts:
        return _card(subject, None)
    return _card(subject, svg_image(_rounds_figure(run, subject), "The figures of each round"))


def audit_html(audit: Audit) -> str:
    if audit.one_client:
        return _card(subject_of_audit(audit), None)
    figure = svg_image(decomposition_figure({"": audit}), "Both disparities, split into parts")
    return _card(subject_of_audit(audit), figure)


def frontier_html(frontier: "pd.DataFrame", family: Family, unit: Unit) -> str:
    """A surface if both budgets vary, lines if one does, and the table in any case."""
    budgets = ["global_budget", "local_budget"]
    finite = frontier[budgets].replace(np.inf, np.nan).nunique()
    figure = None
    if finite.min() > 1:
        figure = surface_figure(frontier, unit=unit)
    elif finite.max() > 1:
        figure = line_figure(frontier, *sorted(budgets, key=lambda key: -finite[key]), unit=unit)
    rows = []
    for overall, local, accuracy, upper, *disparities in frontier.to_numpy().tolist():
        limits = ["none" if limit == np.inf else tick_number(limit) for limit in (overall, local)]
        cells = [limits[1], formats.percent(accuracy), formats.percent(upper)]
        cells += [formats.bits(None if np.isnan(value) else value) for value in disparities]
        rows.append(tables.Row(limits[0], cells))
    units = [f" ({unit})"] * 2 + [""] * 2 + [" (bits)"] * 5
    headings = [
        key.replace("_", " ").capitalize() + end
        for key, end in zip(frontier.columns, units, strict=True)
    ]
    return render(
        "notebook.html",
        family=family,
        grid=tables.TextTable(headings, rows).without_empty_columns(),
        figure=figure and svg_image(figure, "The best accuracy within the budgets"),
    )


def _rounds_figure(run: RunFiles, subject: Subject) -> Figure:
    title = f"Each round, on the {subject.row_noun}s" if subject.row_noun != "row" else "Each round"
    if run.postprocessing is not None:
        title += ", before post-processing"
    return run_figure(run.rounds, subject.audit, subject.kept_round, title)


def _card(subject: Subject, figure: str | None) -> str:
    audit = subject.audit
    drawn = audit and picture(audit)
    return render(
        "notebook.html",
        subject=subject,
        audit=audit,
        figure=figure,
        figures={"rates": rates_figure(audit, drawn)} if audit and drawn else {},
        svg=svg_image,
        explanation=explanation,
        formats=formats,
        tables=tables,
        most_named=MOST_NAMED,
    )
