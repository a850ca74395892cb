"""Our versions of the paper's Figures 3 to 6."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fl_fair.analysis.decomposition import PARTS
from fl_fair.report.comparison.figures import add_legend, draw_bars, draw_lines
from fl_fair.report.figures.frontier import draw_surface_and_parts
from fl_fair.report.palette import COLOURS, MARKERS, MUTED, VERMILION
from fl_fair.report.style import literal, new_figure, styled
from fl_fair.runs.comparison import SeedGroup

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True)
class Curve:
    setting: str
    positions: Sequence[float]
    rows: Sequence[SeedGroup]
    paper: Sequence[Mapping[str, float]]  # empty where the paper has no such row


@styled
def surfaces(rows: Sequence[tuple[str, "pd.DataFrame"]]) -> Figure:
    figure = new_figure(10.4, 2.6 * len(rows))
    strips = figure.subfigures(len(rows), 1, squeeze=False).flat
    for strip, (label, points) in zip(strips, rows, strict=True):
        panels = strip.subplots(1, 4, sharey=True)
        draw_surface_and_parts(panels, points)
        strip.suptitle(literal(label), x=0.003, ha="left", weight="bold", size=11)
        for axes in panels:
            axes.set_title(axes.get_title("left"), weight="normal", size=9)
            axes.tick_params(labelsize=7)
            axes.label_outer()
    return figure


@styled
def three_panels(
    labels: Sequence[str], scenarios: Sequence[SeedGroup], by_alpha: Curve, by_level: Curve
) -> Figure:
    figure = new_figure(9.4, 3.4)
    left, middle, right = figure.subplots(1, 3)
    draw_bars(left, list(map(literal, labels)), scenarios)
    left.set_title("Scenarios")
    for axes, curve, title in ((middle, by_alpha, "Heterogeneity"), (right, by_level, "Synergy")):
        _draw_curve(axes, curve)
        axes.set_title(title)
    add_legend(figure, middle)
    return figure


@styled
def bars(labels: Sequence[str], rows: Sequence[SeedGroup]) -> Figure:
    figure = new_figure(6.4, 1.1 + 0.55 * len(rows))
    draw_bars(axes := figure.subplots(), list(map(literal, labels)), rows)
    add_legend(figure, axes)
    return figure


@styled
def lines(curve: Curve) -> Figure:
    figure = new_figure(6.4, 3.2)
    _draw_curve(axes := figure.subplots(), curve)
    add_legend(figure, axes)
    return figure


@styled
def mark_as_quick(figure: Figure) -> None:
    """A figure's file travels without the page that says so."""
    figure.supxlabel("Quick mode: not the paper's settings", color=VERMILION, size=9)


def _draw_curve(axes: Axes, curve: Curve) -> None:
    if curve.rows:
        draw_lines(axes, curve.positions, curve.rows)
    for part, marker in zip(PARTS, MARKERS, strict=False):
        values = [figures.get(part, float("nan")) for figures in curve.paper]
        axes.plot(curve.positions, values, marker, ms=8, mfc="none", mew=0.8, color=COLOURS[part])
    axes.plot([], [], "o", ms=8, mfc="none", mew=0.8, color=MUTED, label="the paper's")
    axes.set(xlabel=curve.setting, ylabel="Disparity (bits)")
