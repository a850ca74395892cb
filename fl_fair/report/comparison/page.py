"""A comparison's page, with figures of the parts of disparity and of accuracy against it."""

import math
from collections.abc import Mapping, Sequence
from itertools import cycle
from textwrap import fill

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from fl_fair.analysis.decomposition import PARTS, TOTALS
from fl_fair.core.errors import InputError
from fl_fair.report.comparison.table import CAPTION, comparison_grid, title
from fl_fair.report.html import render
from fl_fair.report.palette import COLOURS, INK, MARKERS, MUTED, SERIES
from fl_fair.report.style import inline_svg, literal, new_figure, styled
from fl_fair.runs.comparison import FIGURES_OF, Comparison, SeedGroup
from fl_fair.runs.summary import is_number

MOST_SERIES = 24
_DESCRIPTIONS = {
    "decomposition": "Unique, redundant and masked disparity for each setting",
    "tradeoff": "Accuracy against global disparity, and against local disparity",
}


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
        caption=CAPTION,
        figures={name: inline_svg(figure, _DESCRIPTIONS[name]) for name, figure in figures.items()},
        against=against,
        shared=shared,
    )


def swept_setting(comparison: Comparison, wanted: str | None = None) -> str | None:
    """The setting for the horizontal axis: by default, the numeric one with the most values."""
    numeric = [
        key
        for key in comparison.varying
        if all(is_number(row.settings.get(key)) for row in comparison.rows)
    ]
    if wanted is None:
        # One that merely comes with a choice, such as each partition's own alpha, draws no line.
        swept = [key for key in numeric if len(_series(comparison, key)) < len(comparison.rows)]
        return min(swept, key=lambda key: len(_series(comparison, key)), default=None)
    if wanted not in numeric:
        raise InputError(
            f"--against takes a number that varies and that every run has; got {wanted!r}. "
            f"Here that is: {', '.join(numeric) or 'none'}."
        )
    return wanted


def comparison_figures(comparison: Comparison, against: str | None) -> dict[str, Figure]:
    """The two figures by name, or no figure if there are too many settings to tell apart."""
    series = _series(comparison, against)
    if len(series) > MOST_SERIES:
        return {}
    return {
        "decomposition": _panels(series, against) if against else _bars(series),
        "tradeoff": _tradeoff(series, against),
    }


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


def _series(comparison: Comparison, against: str | None) -> dict[tuple[str, ...], list[SeedGroup]]:
    """The rows that differ only in `against`, under the values of the other settings."""
    series: dict[tuple[str, ...], list[SeedGroup]] = {}
    for row in comparison.rows:
        others = (key for key in comparison.varying if key != against and key in row.settings)
        name = tuple(
            row.shown(key) if key == FIGURES_OF else f"{key}={row.shown(key)}" for key in others
        )
        series.setdefault(name, []).append(row)
    if against:
        for rows in series.values():
            rows.sort(key=lambda row: row.settings[against])
    return series


def _label(name: tuple[str, ...], width: int) -> str:
    text = ", ".join(literal(part, longest=width) for part in name) or "all runs"
    return fill(text, width, break_long_words=False, break_on_hyphens=False, max_lines=4)


def _means(rows: Sequence[SeedGroup], key: str) -> tuple[np.ndarray, np.ndarray]:
    spreads = [row.figure(key) for row in rows]
    pairs = [(each.mean, each.deviation or 0) if each else (np.nan, 0) for each in spreads]
    means, deviations = np.transpose(pairs)
    return means, deviations


@styled
def _panels(series: dict[tuple[str, ...], list[SeedGroup]], against: str) -> Figure:
    across = min(len(series), 2 if len(series) == 4 else 3)
    down = math.ceil(len(series) / across)
    figure = new_figure(9.4 if across > 1 else 6.4, 0.6 + 2.8 * down)
    panels = list(figure.subplots(down, across, sharey=True, squeeze=False).flat)
    for axes, (name, rows) in zip(panels, series.items(), strict=False):
        positions = [row.settings[against] for row in rows]
        draw_lines(axes, positions, rows)
        if min(positions) > 0 and max(positions) >= 50 * min(positions):
            axes.set_xscale("log")
        axes.set_xlabel(literal(against, longest=40))
        axes.set_title(_label(name, 40) if name else "", size=8.5)
    for axes in panels[::across]:
        axes.set_ylabel("Disparity (bits)")
    for axes in panels[len(series) :]:
        axes.remove()
    add_legend(figure, panels[0])
    return figure


@styled
def _bars(series: dict[tuple[str, ...], list[SeedGroup]]) -> Figure:
    labels = [_label(name, 60) for name, rows in series.items() for _ in rows]
    figure = new_figure(9.4, 1.1 + 0.55 * len(labels))
    draw_bars(axes := figure.subplots(), labels, [row for rows in series.values() for row in rows])
    add_legend(figure, axes)
    return figure


@styled
def _tradeoff(series: dict[tuple[str, ...], list[SeedGroup]], against: str | None) -> Figure:
    figure = new_figure(9.4, 3.5 + 0.12 * len(series))
    panels = figure.subplots(1, 2, sharey=True)
    few = sum(map(len, series.values())) <= 16
    for axes, total in zip(panels, TOTALS, strict=True):
        for (name, rows), colour, marker in zip(series.items(), cycle(SERIES), cycle(MARKERS)):
            (x, x_spread), (y, y_spread) = _means(rows, total), _means(rows, "accuracy")
            axes.plot(x, y, color=colour, marker=marker, linewidth=1, label=_label(name, 70))
            axes.errorbar(x, y, y_spread, x_spread, "none", color=colour, alpha=0.35, elinewidth=1)
            if against and few:
                for row, point in zip(rows, zip(x, y, strict=True), strict=True):
                    text = row.shown(against)
                    axes.annotate(text, point, (4, 4), textcoords="offset points", size=7.5)
        axes.set_xlabel(f"{title(total).capitalize()} disparity (bits)")
        axes.locator_params(axis="x", nbins=6)
        axes.grid()
    panels[0].set_ylabel("Accuracy")
    panels[0].yaxis.set_major_formatter(PercentFormatter(1))
    if len(series) > 1:
        add_legend(figure, panels[0], columns=2)
    return figure
