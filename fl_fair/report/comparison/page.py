"""A comparison's page, with figures of the parts of disparity and of accuracy against it."""

import math
from collections.abc import Mapping, Sequence
from itertools import chain, cycle
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from fl_fair.analysis.decomposition import PARTS, TOTALS
from fl_fair.core.errors import InputError
from fl_fair.report.comparison.table import (
    PAPER_COLUMNS,
    by_scenario,
    caption,
    comparison_grid,
    difference_caption,
    difference_grid,
    in_percent,
    marks_text,
    option_text,
    paired_rows,
    scenario_text,
    shared_marks_text,
    title,
    unmarked_name,
)
from fl_fair.report.html import render
from fl_fair.report.palette import COLOURS, INK, MARKERS, MUTED, SERIES
from fl_fair.report.style import inline_svg, literal, new_figure, styled
from fl_fair.report.words.phrases import capital
from fl_fair.runs.comparison import Comparison, SeedGroup
from fl_fair.runs.method_names import PLAIN
from fl_fair.runs.summary import is_number

MOST_SERIES = 24
_WIDTH = 6.75  # inches: both columns of a paper, so that the letters keep their size there
_DESCRIPTIONS = {
    "decomposition": "Unique, redundant and masked disparity for each setting",
    "tradeoff": "Accuracy against global disparity, and against local disparity",
    "differences": "Each row's difference from the baseline, with its interval",
}


class _Name(NamedTuple):
    """What a series or a row is called. Any part may be empty."""

    method: str
    marks: str
    settings: tuple[str, ...]


def comparison_page(
    comparison: Comparison,
    columns: Sequence[str],
    figures: Mapping[str, Figure],
    against: str | None,
) -> str:
    """The page as HTML. `figures` are from `comparison_figures`, drawn against that setting."""
    first = comparison.rows[0]
    shared = {
        key: first.shown(key)
        for key, value in first.settings.items()
        if value is not None
        and all(row.settings.get(key, value) == value for row in comparison.rows)
        and key not in comparison.varying
    }
    return render(
        "comparison/page.html",
        comparison=comparison,
        runs=sum(len(row.runs) for row in comparison.rows),
        grid=comparison_grid(comparison, columns),
        caption=caption(comparison, columns),
        differences=comparison.baseline and difference_grid(comparison, columns),
        difference_caption=difference_caption(comparison, columns),
        figures={name: inline_svg(figure, _DESCRIPTIONS[name]) for name, figure in figures.items()},
        against=against,
        shared=shared,
    )


def swept_setting(comparison: Comparison, wanted: str | None = None) -> str | None:
    """The setting for the horizontal axis: by default, the numeric one with the most values."""
    rows = comparison.rows
    numeric = [
        key
        for key in comparison.varying
        if all(is_number(row.settings.get(key, 0)) for row in rows)
    ]
    if wanted is None:
        # One that merely comes with a choice, such as each partition's own alpha, draws no line.
        swept = [
            key
            for key in numeric
            if len(_series(comparison, key)) < len(rows)
            and (len(rows) > MOST_SERIES or all(key in row.settings for row in rows))
        ]
        return min(swept, key=lambda key: len(_series(comparison, key)), default=None)
    if wanted not in numeric:
        raise InputError(
            f"--against takes a number that varies; got {wanted!r}. "
            f"Here that is: {', '.join(numeric) or 'none'}."
        )
    return wanted


@styled
def comparison_figures(
    comparison: Comparison, against: str | None, columns: Sequence[str] = PAPER_COLUMNS
) -> dict[str, Figure]:
    """The figures by name, or no figure if there are too many settings to tell apart."""
    series = _series(comparison, against)
    if len(series) > MOST_SERIES:
        return {}
    figures = {
        "decomposition": _panels(series, against) if against else _bars(series),
        "tradeoff": _tradeoff(comparison, against),
    }
    if comparison.baseline:
        figures["differences"] = _differences(comparison, columns)
    if note := shared_marks_text(comparison):
        for figure in figures.values():
            figure.supxlabel(fill(note, 120), size=7.5, color=MUTED)
    return figures


@styled
def draw_lines(axes: Axes, positions: Sequence[float], rows: Sequence[SeedGroup]) -> None:
    """The parts and the totals, with a standard deviation either way."""
    for key in TOTALS:
        means = _means(rows, key)[0]
        axes.plot(positions, means, "--", color=COLOURS[key], linewidth=1, label=title(key))
    for key, marker in zip(PARTS, MARKERS, strict=False):
        axes.errorbar(
            positions,
            *_means(rows, key),
            color=COLOURS[key],
            marker=marker,
            elinewidth=1,
            label=key,
        )
    axes.grid(axis="y")


@styled
def draw_bars(axes: Axes, labels: Sequence[str], rows: Sequence[SeedGroup]) -> None:
    """For each row, its global total above its local one, each split into its two parts."""
    places = np.arange(len(rows))
    unique = _means(rows, "unique")[0]
    for total, part, shift in zip(TOTALS, PARTS[1:], (-0.19, 0.19), strict=True):
        first = "unique" if shift < 0 else None
        axes.barh(places + shift, unique, 0.34, color=COLOURS["unique"], label=first)
        axes.barh(
            places + shift, _means(rows, part)[0], 0.34, unique, color=COLOURS[part], label=part
        )
        ends, deviations = _means(rows, total)
        axes.errorbar(ends, places + shift, xerr=deviations, fmt="none", color=INK, elinewidth=1)
        for end, place in zip(ends + deviations, places + shift, strict=True):
            axes.text(end, place, f"  {title(total)}", va="center", size=7.5, color=MUTED)
    axes.set_yticks(places, labels)
    axes.set(xlabel="Disparity (bits)", ylim=(len(rows) - 0.5, -0.5))
    axes.set_xlim(0, 1.15 * axes.get_xlim()[1])
    axes.grid(axis="x")


@styled
def add_legend(figure: Figure, axes: Axes, columns: int = 6) -> None:
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=columns)


def _series(
    comparison: Comparison, against: str | None, *, whole_methods: bool = False
) -> dict[_Name, list[SeedGroup]]:
    """The rows that differ only in `against`, or with `whole_methods` in any of a method's options.

    Each series is under its method and the values of the other settings.
    """
    named = any(row.method != PLAIN for row in comparison.rows)
    # A picked setting may change along a line.
    whole_methods |= bool(comparison.picked_by and against)
    series: dict[_Name, list[SeedGroup]] = {}
    for row in chain(*by_scenario(comparison).values()):
        options = [key for key in comparison.options(row) if key != against and not whole_methods]
        scenario = (scenario_text(row, [key]) for key in comparison.scenario if key != against)
        settings = tuple(filter(None, (option_text(row, options), *scenario)))
        name = _Name(row.method if named else "", marks_text(comparison, row), settings)
        series.setdefault(name, []).append(row)
    if against:
        for rows in series.values():
            rows.sort(key=lambda row: row.settings.get(against, 0))
    return series


def _strokes(
    rows: Sequence[SeedGroup], keys: Sequence[str], against: str | None
) -> list[list[SeedGroup]]:
    """A curve's rows as lines along one number: `against`, or else the one with the most values."""
    numeric = [key for key in keys if all(is_number(row.settings.get(key)) for row in rows)]
    if not numeric:
        return [[row] for row in rows]
    along = max(numeric, key=lambda key: (key == against, len({row.shown(key) for row in rows})))
    strokes: dict[tuple[str, ...], list[SeedGroup]] = {}
    for row in sorted(rows, key=lambda row: row.settings[along]):
        strokes.setdefault(tuple(row.shown(key) for key in keys if key != along), []).append(row)
    return list(strokes.values())


def _label(name: _Name, width: int) -> str:
    # A name may be cut, but never its marks.
    method = f"{literal(name.method, longest=width)} {name.marks}".strip()
    settings = [literal(each, longest=width) for each in name.settings]
    text = ", ".join(filter(None, [method, *settings])) or "all runs"
    return fill(text, width, break_long_words=False, break_on_hyphens=False, max_lines=4)


def _means(rows: Sequence[SeedGroup], key: str) -> tuple[np.ndarray, np.ndarray]:
    spreads = [row.figure(key) for row in rows]
    pairs = [(each.mean, each.deviation or 0) if each else (np.nan, 0) for each in spreads]
    means, deviations = np.transpose(pairs)
    return means, deviations


@styled
def _panels(series: dict[_Name, list[SeedGroup]], against: str) -> Figure:
    across = min(len(series), 2 if len(series) == 4 else 3)
    down = math.ceil(len(series) / across)
    figure = new_figure(_WIDTH, 0.6 + 2.1 * down)
    panels = list(figure.subplots(down, across, sharey=True, squeeze=False).flat)
    found = (row.settings for rows in series.values() for row in rows)
    everywhere = sorted({each[against] for each in found if against in each})
    for axes, (name, rows) in zip(panels, series.items(), strict=False):
        positions = [row.settings[against] for row in rows if against in row.settings]
        if not positions:  # It does not use the setting, so it is the same at every value.
            positions, rows = everywhere, rows[:1] * len(everywhere)
        draw_lines(axes, positions, rows)
        if min(positions) > 0 and max(positions) >= 50 * min(positions):
            axes.set_xscale("log")
        else:
            axes.locator_params(axis="x", nbins=4)
        axes.set_xlabel(literal(against, longest=40))
        axes.set_title(_label(name, 78 // across) if any(name) else "", size=8.5)
    for axes in panels[::across]:
        axes.set_ylabel("Disparity (bits)")
    for axes in panels[len(series) :]:
        axes.remove()
    add_legend(figure, panels[0])
    return figure


@styled
def _bars(series: dict[_Name, list[SeedGroup]]) -> Figure:
    labels = [_label(name, 40) for name, rows in series.items() for _ in rows]
    figure = new_figure(_WIDTH, 1.0 + 0.34 * len(labels))
    draw_bars(axes := figure.subplots(), labels, [row for rows in series.values() for row in rows])
    add_legend(figure, axes)
    return figure


def _differences(comparison: Comparison, columns: Sequence[str]) -> Figure:
    rows, across = paired_rows(comparison), min(len(columns), 3)
    down = math.ceil(len(columns) / across)
    figure = new_figure(_WIDTH, 0.5 + down * (0.7 + 0.3 * len(rows)))
    panels = list(figure.subplots(down, across, sharey=True, squeeze=False).flat)
    for axes, key in zip(panels, columns, strict=False):
        scale = 100 if in_percent(key) else 1
        axes.axvline(0, color=MUTED, linewidth=0.8)
        for place, row in enumerate(rows):
            if difference := row.difference(key):
                axes.plot(scale * difference.mean, place, "o", color=INK)
                limits = np.multiply(scale, difference.interval or ())
                axes.plot(limits, [place] * len(limits), color=INK, linewidth=1)
        unit = " (bits)" if key in (*TOTALS, *PARTS) else ""
        axes.set_xlabel(fill(capital(title(key)).replace("_", " ") + unit, 22))
        axes.locator_params(axis="x", nbins=3)
        axes.grid(axis="x")
    for axes in panels[len(columns) :]:
        axes.remove()
    labels = []
    for row in rows:
        scenario = (scenario_text(row, comparison.scenario),)
        name = _Name(unmarked_name(comparison, row), marks_text(comparison, row), scenario)
        labels.append(_label(name, 40))
    panels[0].set_yticks(range(len(rows)), labels)
    panels[0].set_ylim(len(rows) - 0.5, -0.5)
    figure.suptitle(
        fill(literal(difference_caption(comparison, columns), longest=220), 110), size=8.5
    )
    return figure


def _annotate(axes: Axes, marks: Sequence[tuple[str, tuple[float, float], str]]) -> None:
    """Write each point's setting below it, or else above it, unless both would cover another."""
    spans = np.ptp([axes.get_xlim(), axes.get_ylim()], axis=1)
    # Curves rise to the right, so these two corners are clear of a point's own line.
    corners: dict[tuple[int, int], list[tuple[float, float]]] = {(4, -8): [], (-3, 4): []}
    for text, point, colour in (mark for mark in marks if mark[0]):
        for shift, taken in corners.items():
            if all((abs(np.subtract(point, at)) > 0.06 * spans).any() for at in taken):
                taken.append(point)
                style: dict[str, Any] = {
                    "size": 7,
                    "color": colour,
                    "ha": "left" if shift[0] > 0 else "right",
                }
                style["bbox"] = {"facecolor": "white", "linewidth": 0, "pad": 0.3, "alpha": 0.8}
                label = literal(text, longest=24)
                axes.annotate(label, point, shift, textcoords="offset points", **style)
                break


@styled
def _tradeoff(comparison: Comparison, against: str | None) -> Figure:
    several = len({row.method for row in comparison.rows}) > 1
    series = _series(comparison, against, whole_methods=several)
    labels = [_label(name, 45) for name in series]
    across = 3 if max(map(len, labels)) <= 28 else 2
    figure = new_figure(_WIDTH, 2.8 + 0.2 * math.ceil(len(series) / across))
    panels = figure.subplots(1, 2, sharey=True)
    for axes, total in zip(panels, TOTALS, strict=True):
        marks = []
        styles = zip(series.values(), labels, cycle(SERIES), cycle(MARKERS))
        for rows, label, colour, marker in styles:
            keys = [key for key in comparison.varying if len({row.shown(key) for row in rows}) > 1]
            if comparison.picked_by:
                keys = [key for key in keys if key == against]
            for number, stroke in enumerate(_strokes(rows, keys, against)):
                (x, x_spread), (y, y_spread) = _means(stroke, total), _means(stroke, "accuracy")
                named = None if number else label
                axes.plot(x, y, color=colour, marker=marker, linewidth=1, label=named)
                axes.errorbar(
                    x, y, y_spread, x_spread, "none", color=colour, alpha=0.3, elinewidth=0.8
                )
                for row, point in zip(stroke, zip(x, y, strict=True), strict=True):
                    values = ", ".join(filter(None, map(row.shown, keys)))
                    # The first point of a line says which setting its numbers are.
                    says_which = row is stroke[0] and len(stroke) > 1
                    marks.append((option_text(row, keys) if says_which else values, point, colour))
        if len(marks) <= 16:
            _annotate(axes, marks)
        axes.set_xlabel(f"{title(total).capitalize()} disparity (bits)")
        axes.locator_params(axis="x", nbins=5)
        axes.grid()
    panels[0].set_ylabel("Accuracy")
    panels[0].yaxis.set_major_formatter(PercentFormatter(1))
    if len(series) > 1:
        add_legend(figure, panels[0], columns=across)
    return figure
