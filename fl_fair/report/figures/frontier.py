"""The frontier as a surface over both budgets, with its three parts (the paper's Figure 3)."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from matplotlib.tri import Triangulation
from numpy.typing import ArrayLike

from fl_fair.analysis.decomposition import PARTS
from fl_fair.core.arrays import Floats
from fl_fair.core.budget import Unit, slack
from fl_fair.report.formats import bits, percent
from fl_fair.report.palette import COLOURS, INK, MUTED
from fl_fair.report.style import (
    add_heading,
    limit_accuracy,
    new_figure,
    new_panel,
    styled,
    tick_number,
    tick_percent,
)

if TYPE_CHECKING:
    import pandas as pd

_SLATE = "#5f7d9c"


def position(budgets: ArrayLike, unit: Unit) -> Floats:
    """Where budgets lie on an axis, which starts at exact fairness.

    Bits grow as the square of a gap, so they get a root scale.
    """
    values: Floats = slack(np.asarray(budgets, dtype=float), unit)
    return np.sqrt(values) if unit == "bits" else values


def label_budgets(axis: Axis, title: str, least: float, most: float, unit: Unit) -> None:
    """Round budgets as ticks, for values placed by `position`."""
    if unit != "bits":
        gap = unit == "gap"
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(lambda at, _: tick_number(100 * at if gap else round(1 - at, 9)))
        axis.set_label_text(f"{title} ({'gap in points' if gap else 'least ratio of rates'})")
        return
    room, ticks = 0.13 * (most**0.5 - least**0.5), [least]
    for tick in (digit * 10.0**power for power in range(-9, 2) for digit in (1, 2, 5)):
        needed = room * max(1, len(tick_number(tick)) / 5)
        if tick <= most and tick**0.5 - ticks[-1] ** 0.5 >= needed:
            ticks.append(tick)
    axis.set_ticks(position(ticks, unit), [tick_number(tick) for tick in ticks])
    axis.set_label_text(f"{title} (bits, root scale)")


@styled
def draw_surface(
    axes: Axes,
    frontier: "pd.DataFrame",
    column: str = "accuracy",
    *,
    unit: Unit = "bits",
    most: float | None = None,
    marks: Sequence[ArrayLike] = (),
) -> None:
    """One column of `fl_fair.frontier` as labelled contours. Place marks with `position`.

    Args:
        most: For a part, the value of the deepest colour, so that panels can share one.
        marks: The positions at which marks will be drawn, which labels keep clear of.
    """
    finite = frontier[np.isfinite(frontier["global_budget"] + frontier["local_budget"])]
    grid = finite.pivot_table(column, "local_budget", "global_budget")
    values, accuracy = grid.to_numpy().ravel(), column == "accuracy"
    # A part that is negligible beside another gets no crowd of contours of its own.
    low, narrowest = (values.min(), 0.005) if accuracy else (0.0, max(0.001, (most or 0) / 4))
    locator = MaxNLocator(8, steps=[1, 2, 5, 10])
    levels = np.array(locator.tick_values(low, max(values.max(), low + narrowest)))
    depths = (levels[:-1] - levels[0]) / (max(levels[-2], most or 0) - levels[0])
    hue = _SLATE if accuracy else COLOURS.get(column, MUTED)
    shades = LinearSegmentedColormap.from_list("", ["white", hue])(0.05 + 0.65 * depths)
    mesh = _mesh(position(grid.columns, unit), position(grid.index, unit))
    # Solver noise on a plateau at a round value must not draw a contour.
    values = np.clip(values.round(6) + 1e-9, levels[0] + 1e-9, levels[-1] - 1e-9)
    axes.tricontourf(mesh, values, levels, colors=shades)
    axes.set(xlim=(mesh.x.min(), mesh.x.max()), ylim=(mesh.y.min(), mesh.y.max()))
    taken = [axes.transLimits.transform(mark) for mark in marks]
    shown = tick_percent if accuracy else tick_number
    if len(crossed := levels[(levels > values.min() + 1e-6) & (levels < values.max())]):
        lines = axes.tricontour(mesh, values, crossed, colors=INK, linewidths=0.5)
        for level, segments in zip(crossed, lines.allsegs, strict=True):
            _label_contour(axes, shown(level), segments, taken)
    if not axes.texts:  # There is no contour, or only one in a corner.
        ends = dict.fromkeys(map(percent if accuracy else bits, (values.min(), values.max())))
        flat = " to ".join(ends) + " throughout"
        height = next(y for y in (0.5, 0.7, 0.3) if all(abs(y - at[1]) > 0.07 for at in taken))
        axes.text(0.5, height, flat, transform=axes.transAxes, ha="center", color=MUTED)
    label_budgets(axes.xaxis, "Global budget", grid.columns.min(), grid.columns.max(), unit)
    label_budgets(axes.yaxis, "Local budget", grid.index.min(), grid.index.max(), unit)
    axes.set_title("Best accuracy" if accuracy else f"{column.capitalize()} (bits)", y=1)


@styled
def draw_surface_and_parts(
    axes: Sequence[Axes], frontier: "pd.DataFrame", *, unit: Unit = "bits"
) -> None:
    """Into four axes: the accuracy, and the optimum's three parts on one scale of colour."""
    most = float(frontier[list(PARTS)].max().max())
    draw_surface(axes[0], frontier, unit=unit)
    for panel, part in zip(axes[1:], PARTS, strict=True):
        draw_surface(panel, frontier, part, unit=unit, most=most)


@styled
def surface_figure(frontier: "pd.DataFrame", *, unit: Unit = "bits", title: str = "") -> Figure:
    """The accuracy, with the three parts if the frontier has them."""
    if frontier[list(PARTS)].isna().any(axis=None):
        figure = new_figure(5.6, 4.6)
        draw_surface(figure.subplots(), frontier, unit=unit)
    else:
        figure = new_figure(8.6, 7.4)
        panels = figure.subplots(2, 2, gridspec_kw={"wspace": 0.06, "hspace": 0.06})
        draw_surface_and_parts(list(panels.flat), frontier, unit=unit)
    if title:
        figure.suptitle(title, x=0.008, ha="left", size=9.5, color=MUTED)
    return figure


@styled
def line_figure(frontier: "pd.DataFrame", varied: str, held: str, *, unit: Unit) -> Figure:
    """The accuracy against the budget in the column `varied`, with a line for each `held` one."""
    figure, axes = new_panel(3.2, bottom=0.75)
    finite = frontier[np.isfinite(frontier[varied])].sort_values(varied)
    legend: dict[str, Artist] = {}
    for limit in finite[held].unique():
        rows = finite[finite[held] == limit]
        shown = "none" if limit == np.inf else tick_number(limit)
        (legend[f"{held.replace('_', ' ').capitalize()}: {shown}"],) = axes.plot(
            position(rows[varied], unit), rows["accuracy"], "o-"
        )
    title = varied.replace("_", " ").capitalize()
    label_budgets(axes.xaxis, title, finite[varied].min(), finite[varied].max(), unit)
    limit_accuracy(axes)
    axes.grid(axis="y")
    add_heading(figure, "Best accuracy within a budget (in-sample)", legend)
    return figure


def _label_contour(
    axes: Axes, text: str, segments: Sequence[Floats], taken: Sequence[Floats]
) -> None:
    """Level, at the free point nearest a guide line. `clabel` would tilt it around a corner."""
    to_share = axes.transLimits
    lines = [to_share.transform(segment) for segment in segments if len(segment) > 1]
    if not lines:
        return
    points = np.vstack([np.linspace(line[:-1], line[1:], 8).reshape(-1, 2) for line in lines])
    free = (np.abs(points - 0.5) < (0.45, 0.475)).all(axis=1)
    for place in (*taken, *(label.get_position() for label in axes.texts)):
        free &= (np.abs(points - place) > (0.13, 0.06)).any(axis=1)
    if free.any():
        x, y = min(
            points[free].tolist(), key=lambda point: abs(point[0] - 0.62) + abs(point[1] - 0.55) / 3
        )
        pad = {"boxstyle": "round,pad=0.18", "facecolor": "white", "linewidth": 0, "alpha": 0.9}
        axes.text(x, y, text, transform=axes.transAxes, size=8, ha="center", va="center", bbox=pad)


def _mesh(across: Floats, up: Floats) -> Triangulation:
    """Cells are cut along the rising diagonal, which is how the surface's ridge runs."""
    corners = np.arange(len(up) * len(across)).reshape(len(up), -1)
    first, last = corners[:-1, :-1].ravel(), corners[1:, 1:].ravel()
    triangles = np.hstack([[first, first + 1, last], [first, last, last - 1]]).T
    x, y = np.meshgrid(across, up)
    return Triangulation(x.ravel(), y.ravel(), triangles)
