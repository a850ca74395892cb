"""A score without a threshold: each group's spread, its impact ratio by cut-off, its ROC curve."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from rich.cells import cell_len

from fl_fair.analysis.auditing.concerns import FOUR_FIFTHS
from fl_fair.analysis.auditing.distribution import Distribution, GroupScores
from fl_fair.core.names import display
from fl_fair.report.palette import BLUE, FAINT, INK, MUTED, SERIES, VERMILION
from fl_fair.report.style import (
    add_heading,
    legend_label,
    literal,
    name_labels,
    new_panel,
    styled,
    tick_percent,
)
from fl_fair.report.words.scores import colours_of, shown_groups

_MOST_LINES = 4
_COLOURS = {"worse": VERMILION, "better": BLUE, None: FAINT}


def score_figures(scores: Distribution) -> dict[str, Figure]:
    if not (groups := shown_groups(scores)):
        return {}
    largest = sorted(groups, key=lambda each: -(each.rows or 0))[:_MOST_LINES]
    # Raw values could show the very group ahead that the headline calls worse off.
    adjusted = [each for each in groups if each.adjusted is not None]
    first = _adjusted_figure(scores, adjusted) if adjusted else _spread_figure(scores, groups)
    figures = {"rates": first, "cutoffs": _cutoff_figure(scores, largest)}
    if any(each.roc for each in largest):
        figures["roc"] = _roc_figure(largest)
    return figures


def _line_for_each(groups: list[GroupScores]) -> tuple[Figure, Axes]:
    names = name_labels("Group", [each.name for each in groups], 20)
    left = 0.2 + 0.072 * max(map(cell_len, names))
    figure, axes = new_panel(1.05 + 0.3 * len(groups), width=4.3, left=left, bottom=0.65)
    axes.use_sticky_edges = False
    axes.set_yticks(range(len(groups)), names)
    axes.set_ylim(len(groups) - 0.5, -0.5)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.xaxis.set_major_formatter("{x:,.10g}")
    axes.grid(axis="x")
    return figure, axes


@styled
def _adjusted_figure(scores: Distribution, groups: list[GroupScores]) -> Figure:
    figure, axes = _line_for_each(groups)
    base = next(each for each in scores.groups if each.is_reference)
    legend: dict[str, Artist] = {}
    axes.axvline(0, color=INK, lw=1)
    for at, each in enumerate(groups):
        raw, limits = (each.mean or 0) - (base.mean or 0), (each.adjusted_low, each.adjusted_high)
        legend["Raw"] = axes.plot(raw, at, "o", mfc="white", mec=MUTED, ms=6)[0]
        legend["Adjusted"] = axes.plot(each.adjusted or 0, at, "o", color=INK, ms=5)[0]
        legend["95% interval"] = axes.plot(np.array(limits), [at, at], color=INK, lw=1.5)[0]
    add_heading(figure, f"Mean less that of {literal(display(base.name), longest=26)}", legend)
    return figure


@styled
def _spread_figure(scores: Distribution, groups: list[GroupScores]) -> Figure:
    figure, axes = _line_for_each(groups)
    marked, legend = colours_of(scores), dict[str, Artist]()
    for at, each in enumerate(groups):
        least, low, median, high, most = each.quantiles or ()
        colour = _COLOURS[marked.get(each.name)]
        legend["Middle 80%"] = axes.plot([least, most], [at, at], color=MUTED, lw=1, zorder=1)[0]
        axes.barh(at, high - low, 0.55, left=low, color=colour, zorder=2)
        legend["Median"] = axes.plot(median, at, "|", color=INK, ms=12, mew=1.6)[0]
        legend["Mean"] = axes.plot(each.mean or 0, at, "o", mfc="white", mec=INK, ms=4.5)[0]
    add_heading(figure, "The middle half of each group's values", legend)
    return figure


@styled
def _cutoff_figure(scores: Distribution, groups: list[GroupScores]) -> Figure:
    figure, axes = new_panel(3.5, bottom=0.95)
    legend, marker = dict[str, Artist](), "o" if len(scores.cutoffs) < 20 else ""
    for at, each in enumerate(groups):
        ratios, low, high = np.array([each.ratios, each.ratios_low, each.ratios_high], dtype=float)
        axes.fill_between(scores.cutoffs, low, high, color=SERIES[at], alpha=0.15, lw=0)
        line = axes.plot(scores.cutoffs, ratios, color=SERIES[at], lw=1.5, marker=marker, ms=3)
        legend[legend_label(each.name, at)] = line[0]
    axes.axhline(FOUR_FIFTHS, color=MUTED, ls="--", lw=1)
    axes.set_ylim(0, min(max(axes.get_ylim()[1], 1.05), 3))
    axes.set_xlabel("Cut-off")
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.xaxis.set_major_formatter("{x:,.10g}")
    axes.grid(axis="y")
    add_heading(figure, "Impact ratio at each cut-off", legend, columns=2)
    return figure


@styled
def _roc_figure(groups: list[GroupScores]) -> Figure:
    figure, axes = new_panel(4.0, left=0.75, bottom=0.95)
    axes.plot([0, 1], [0, 1], color=FAINT, ls="--", lw=1)
    legend: dict[str, Artist] = {
        legend_label(each.name, at): axes.plot(*np.transpose(each.roc), color=SERIES[at], lw=1.5)[0]
        for at, each in enumerate(groups)
        if each.roc
    }
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="False positive rate", ylabel="True positive rate")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(tick_percent)
    axes.grid()
    add_heading(figure, "ROC curve", legend, columns=2)
    return figure
