"""Each group's rate along the periods, and along the scores."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fl_fair.analysis.auditing.calibration import Calibration
from fl_fair.analysis.auditing.error_rates import Rate
from fl_fair.analysis.auditing.findings import Findings
from fl_fair.analysis.auditing.impact import find_impact
from fl_fair.analysis.survey import Survey
from fl_fair.core.limits import FEWEST_PEOPLE
from fl_fair.core.names import Name, brief
from fl_fair.report.palette import INK, MARKERS, SERIES, VERMILION
from fl_fair.report.style import (
    add_heading,
    legend_label,
    literal,
    new_panel,
    styled,
    tick_number,
    tick_percent,
)
from fl_fair.report.words.measures import rows_in
from fl_fair.report.words.phrases import rate_name

MOST_LINES = 4
_MOST_TICKS = 6

# A figure with its lower and upper limit, any of which may be unknown.
Point = tuple[float | None, float | None, float | None]


def survey_figures(survey: Survey) -> dict[str, Figure]:
    """The figures of the survey, and of each column, whose names end in its position from 1."""
    figures = {}
    for number, part in enumerate((survey, *survey.each.values())):
        end = f"_{number}" if number else ""
        if part.calibration is not None:
            figures[f"calibration{end}"] = calibration_figure(part.calibration)
        if len(part.periods) > 1:
            figures[f"rates_by_period{end}"] = period_rates_figure(part)
            figures[f"gap_by_period{end}"] = period_gap_figure(part)
    return figures


@styled
def calibration_figure(calibration: Calibration) -> Figure:
    """For the largest groups, how often the outcome comes true in each band of scores."""
    largest = sorted(calibration.groups, key=lambda each: -rows_in(each.bands))[:MOST_LINES]
    series = {each.group: _points(each.bands) for each in largest}
    figure, axes = new_panel(3.6, bottom=1.15)
    legend = _draw_rates(axes, series)
    labels = [*(f"<{edge:.3g}" for edge in calibration.edges), "higher"]
    axes.set_xticks(range(len(labels)), labels, rotation=35 * (len("".join(labels)) > 40))
    axes.set_xlabel("Band of scores")
    outcome = literal(brief(calibration.outcome), longest=14)
    add_heading(figure, f"Share with the true outcome “{outcome}”", legend, columns=2)
    return figure


def _points(bands: Sequence[Rate]) -> list[Point]:
    """A band of a few people would show their outcomes, and so would the total less the others."""
    rows = np.array([band.rows or 0 for band in bands])
    hidden = rows < FEWEST_PEOPLE
    if 0 < rows[hidden].sum() < FEWEST_PEOPLE:
        hidden[np.where(hidden, np.inf, rows).argmin()] = True
    return [
        (None, None, None) if hide else (band.rate, band.low, band.high)
        for band, hide in zip(bands, hidden, strict=True)
    ]


@styled
def period_rates_figure(survey: Survey) -> Figure:
    """The selection rates of the groups of any change, and of the largest ones."""
    counts = survey.audit.counts
    changed = [name for each in survey.changes for name in (each.group, each.reference)]
    largest = sorted(survey.audit.groups, key=lambda each: -(each.rows or 0))
    names = [*dict.fromkeys([*changed, *(each.name for each in largest)])][:MOST_LINES]
    found = [_overall_rates(audit) for audit in survey.periods.values()]
    series = {name: [rates.get(name, (None,) * 3) for rates in found] for name in names}
    figure, axes = new_panel(3.3, bottom=0.8)
    legend = _draw_rates(axes, series)
    _label_periods(axes, survey)
    title = f"Share {rate_name(counts, counts.pos_label)}"
    add_heading(figure, literal(title, longest=44), legend, columns=2)
    return figure


@styled
def period_gap_figure(survey: Survey) -> Figure:
    """The largest gap between two groups in each period, with a mark at each change."""
    points: list[Point] = []
    for audit in survey.periods.values():
        limits = audit.intervals.get("global_gap")
        low, high = (limits.low, limits.high) if limits else (None, None)
        points.append((audit.global_gap, low, high))
    figure, axes = new_panel(3.3, bottom=0.8)
    legend = {"Measured": _draw_series(axes, points, 0, INK, "o")}
    for change in survey.changes:
        at = list(survey.periods).index(change.period) - 0.5 * change.lasting
        legend["Change beyond noise"] = axes.axvline(at, color=VERMILION, ls="--", lw=1.2)
    axes.set_ylim(0, min(max(axes.get_ylim()[1], 0.01), 1))
    axes.yaxis.set_major_formatter(lambda gap, _: tick_number(100 * gap))
    axes.grid(axis="y")
    _label_periods(axes, survey)
    add_heading(figure, "Largest gap between groups (points)", legend, columns=2)
    return figure


def _overall_rates(audit: Findings) -> dict[Name, Point]:
    rows = find_impact(audit.counts, None, sites=False)
    return {row.group: (row.rate, row.rate_low, row.rate_high) for row in rows}


def _draw_rates(axes: Axes, series: Mapping[Name, Sequence[Point]]) -> dict[str, Artist]:
    legend: dict[str, Artist] = {}
    for at, (name, points) in enumerate(series.items()):
        shift = 0.1 * (at - (len(series) - 1) / 2)
        legend[legend_label(name, at)] = _draw_series(axes, points, shift, SERIES[at], MARKERS[at])
    high = axes.get_ylim()[1]
    axes.set_ylim(0, min(max(high, 0.01), 1))
    axes.yaxis.set_major_formatter(tick_percent)
    axes.grid(axis="y")
    return legend


def _draw_series(
    axes: Axes, points: Sequence[Point], shift: float, colour: str, marker: str
) -> Artist:
    values, low, high = np.array(points, dtype=float).T
    places = np.arange(len(values)) + shift
    axes.vlines(places, low, high, color=colour, lw=1, alpha=0.5)
    return axes.plot(places, values, marker=marker, color=colour, ms=4, lw=1.4, clip_on=False)[0]


def _label_periods(axes: Axes, survey: Survey) -> None:
    names = list(survey.periods)
    ticks = range(0, len(names), -(-len(names) // _MOST_TICKS))
    axes.set_xticks(ticks, [literal(names[at], longest=10) for at in ticks])
    axes.set_xlim(-0.5, len(names) - 0.5)
