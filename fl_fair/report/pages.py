"""Writes the report of a run."""

from pathlib import Path

from fl_fair.report.html import render
from fl_fair.runs import layout
from fl_fair.runs.atomic import write_atomically
from fl_fair.runs.reading import Run


def write_run_report(run: Run) -> Path:
    path = run.path / layout.REPORT
    write_atomically(path, render("report.html", verdict=run.summary.get("verdict", run.status)))
    return path
