"""The frontier as a surface over both budgets, with its three parts (the paper's Figure 3)."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fl_fair.analysis.decomposition import PARTS
from fl_fair.report.palette import COLOURS, INK, MUTED
from fl_fair.report.style import new_figure, styled
from fl_fair.settings.budget import Unit

if TYPE_CHECKING:
    import pandas as pd


@styled
def draw_surface(
    axes: Axes,
    frontier: "pd.DataFrame",
    column: str = "accuracy",
    *,
    unit: Unit = "bits",
    most: float | None = None,
) -> None:
    """One column of `fl_fair.frontier` over the two budgets, as labelled contours.

    Args:
        most: For a part, the top of its colour scale, so that panels can share one.
    """
    finite = frontier[np.isfinite(frontier["global_budget"] + frontier["local_budget"])]
    grid = finite.pivot_table(column, "local_budget", "global_budget")
    values = grid.to_numpy()
    low, high = (values.min() if column == "accuracy" else 0), max(values.max(), most or 0)
    levels = np.array(MaxNLocator(7).tick_values(low, max(high, low + 1e-3)))
    colours = LinearSegmentedColormap.from_list("", ["white", to_rgb(COLOURS.get(column, MUTED))])
    axes.contourf(grid.columns, grid.index, values, levels, cmap=colours, alpha=0.6)
    lines = axes.contour(grid.columns, grid.index, values, levels, colors=INK, linewidths=0.5)
    axes.clabel(lines, fmt=lambda v: f"{v:.1%}" if column == "accuracy" else f"{v:g}")
    axes.set(xlabel=f"Global budget ({unit})", ylabel=f"Local budget ({unit})")
    axes.set_title("Best accuracy" if column == "accuracy" else f"{column.capitalize()} (bits)")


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
def surface_figure(frontier: "pd.DataFrame", *, unit: Unit = "bits") -> Figure:
    figure = new_figure(9.4, 7.4)
    draw_surface_and_parts(list(figure.subplots(2, 2).flat), frontier, unit=unit)
    return figure
