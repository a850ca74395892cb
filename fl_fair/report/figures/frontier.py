"""The frontier as a surface over both budgets, with its three parts (the paper's Figure 3)."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from matplotlib.tri import Triangulation
from numpy.typing import ArrayLike

from fl_fair.analysis.decomposition import PARTS
from fl_fair.analysis.information import Floats
from fl_fair.report.formats import bits
from fl_fair.report.palette import COLOURS, INK, MUTED
from fl_fair.report.style import new_figure, styled
from fl_fair.settings.budget import Unit

if TYPE_CHECKING:
    import pandas as pd

_SLATE = "#5f7d9c"


def position(budgets: ArrayLike, unit: Unit) -> Floats:
    """Where budgets lie on an axis. Bits grow with the square of a gap, so theirs is a root scale."""
    values = np.asarray(budgets, dtype=float)
    return np.sqrt(values) if unit == "bits" else values


def label_budgets(axis: Axis, title: str, least: float, most: float, unit: Unit) -> None:
    """Round budgets as ticks, for values placed by `position`."""
    if unit == "gap":
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(lambda value, _: f"{100 * value:g}")
        axis.set_label_text(f"{title} (gap in points)")
        return
    room, ticks = 0.15 * (most**0.5 - least**0.5), [least]
    for tick in (digit * 10.0**power for power in range(-9, 2) for digit in (1, 2, 5)):
        if tick <= most and tick**0.5 - ticks[-1] ** 0.5 >= room * (0.9 if len(ticks) == 1 else 1):
            ticks.append(tick)
    axis.set_ticks(position(ticks, unit), [f"{tick:g}" for tick in ticks])
    axis.set_label_text(f"{title} (bits, root scale)")


@styled
def draw_surface(
    axes: Axes,
    frontier: "pd.DataFrame",
    column: str = "accuracy",
    *,
    unit: Unit = "bits",
    most: float | None = None,
) -> None:
    """One column of `fl_fair.frontier` as labelled contours. Place marks with `position`.

    Args:
        most: For a part, the top of its colour scale, so that panels can share one.
    """
    finite = frontier[np.isfinite(frontier["global_budget"] + frontier["local_budget"])]
    grid = finite.pivot_table(column, "local_budget", "global_budget")
    values, accuracy = grid.to_numpy().ravel(), column == "accuracy"
    low, high = (values.min() if accuracy else 0.0), max(values.max(), most or 0)
    locator = MaxNLocator(7, steps=[1, 2, 5, 10])
    levels = np.array(locator.tick_values(low, max(high, low + (0.005 if accuracy else 0.0005))))
    hue = _SLATE if accuracy else COLOURS.get(column, MUTED)
    shades = LinearSegmentedColormap.from_list("", ["white", hue])(
        np.linspace(0.05, 0.7, len(levels) - 1)
    )
    mesh = _mesh(position(grid.columns, unit), position(grid.index, unit))
    # Solver noise on a plateau at a round value must not draw a contour.
    values = np.clip(values.round(6) + 1e-9, levels[0] + 1e-9, levels[-1] - 1e-9)
    axes.tricontourf(mesh, values, levels, colors=shades)
    shown = (lambda v: f"{100 * v:g}%") if accuracy else (lambda v: f"{v:g}")
    if len(crossed := levels[(levels > values.min() + 1e-6) & (levels < values.max())]):
        lines = axes.tricontour(mesh, values, crossed, colors=INK, linewidths=0.5)
        axes.clabel(lines, fmt=shown, fontsize=8)
    else:
        top = f"{values.max():.1%}" if accuracy else bits(values.max()).lstrip("<")
        flat = f"{'about' if accuracy else 'at most'} {top} throughout"
        axes.text(0.5, 0.5, flat, transform=axes.transAxes, ha="center", color=MUTED)
    label_budgets(axes.xaxis, "Global budget", grid.columns.min(), grid.columns.max(), unit)
    label_budgets(axes.yaxis, "Local budget", grid.index.min(), grid.index.max(), unit)
    axes.set_title("Best accuracy" if accuracy else f"{column.capitalize()} (bits)", y=1)


@styled
def draw_surface_and_parts(
    axes: Sequence[Axes], frontier: "pd.DataFrame", *, unit: Unit = "bits"
) -> None:
    """Into four axes: the accuracy, and the optimum's three parts on one scale."""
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


def _mesh(across: Floats, up: Floats) -> Triangulation:
    """Cells are cut along the rising diagonal, which is how the surface's ridge runs."""
    corners = np.arange(len(up) * len(across)).reshape(len(up), -1)
    first, last = corners[:-1, :-1].ravel(), corners[1:, 1:].ravel()
    triangles = np.hstack([[first, first + 1, last], [first, last, last - 1]]).T
    x, y = np.meshgrid(across, up)
    return Triangulation(x.ravel(), y.ravel(), triangles)
