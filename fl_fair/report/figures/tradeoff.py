"""The frontier of one model, with the model's place on it."""

from collections.abc import Mapping

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fl_fair.report.figures.frontier import draw_surface, label_budgets, position
from fl_fair.report.palette import COLOURS, INK, SKY, VERMILION
from fl_fair.report.style import add_heading, limit_accuracy, new_panel, styled
from fl_fair.report.tradeoff import Tradeoff

_CURVES = {
    "only": ("Best rule", SKY, "-", 3.2),
    "both": ("Both", SKY, "-", 3.2),
    "global": ("Global only", COLOURS["global_disparity"], (0, (4, 2)), 1.3),
    "local": ("Local only", COLOURS["local_disparity"], (0, (1, 1.2)), 1.9),
}


@styled
def curves_figure(tradeoff: Tradeoff) -> Figure:
    """The best accuracy against one budget. A model stands at the tightest that it meets."""
    alone = tradeoff.surface is None
    figure, axes = new_panel(3.4, width=9.4, bottom=0.75) if alone else new_panel(3.8, bottom=0.97)
    unit, legend = tradeoff.budget.unit, {}
    for key, curve in tradeoff.curves.items():
        label, colour, dashes, width = _CURVES[key]
        x = position(tradeoff.budgets, unit)
        legend[label] = axes.plot(x, curve, color=colour, ls=dashes, lw=width)[0]
    marks = {
        p.name: (position([p.overall, p.local], unit).max(), p.accuracy) for p in tradeoff.places
    }
    handles: dict[str, Artist] = {**legend, **_draw_models(axes, marks)}
    overall, local = tradeoff.limits
    lines = [("Global budget", overall, "-"), ("Local budget", local, "--")]
    for label, limit, style in [("Budget", overall, "-")] if overall == local else lines:
        if limit is not None:
            at = float(position(limit, unit))
            handles[label] = axes.axvline(at, color=VERMILION, lw=1.2, ls=style)
    most = tradeoff.budgets[-1]
    label_budgets(axes.xaxis, "Budget", 0, most, unit)
    axes.set(xlim=(0, position(most, unit)))
    limit_accuracy(axes)
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.grid(axis="y")
    add_heading(
        figure, "Best accuracy within a budget (in-sample)", handles, columns=7 if alone else 4
    )
    return figure


@styled
def map_figure(tradeoff: Tradeoff) -> Figure:
    """The best accuracy over both budgets."""
    assert tradeoff.surface is not None
    figure, axes = new_panel(3.8, left=0.78, bottom=0.97)
    unit = tradeoff.budget.unit
    marks = {p.name: tuple(position([p.overall, p.local], unit)) for p in tradeoff.places}
    draw_surface(axes, tradeoff.surface, unit=unit, marks=list(marks.values()))
    axes.set_title("")
    axes.autoscale(False)
    legend = _draw_models(axes, marks)
    if tradeoff.limits != (None, None):
        x, y = (np.inf if at is None else float(position(at, unit)) for at in tradeoff.limits)
        x, y = np.minimum([x, y], 2 * axes.get_xlim()[1])
        legend["Within budget"] = axes.fill(
            [0, x, x, 0], [0, 0, y, y], facecolor=(VERMILION, 0.12), edgecolor=VERMILION, lw=1.2
        )[0]
    add_heading(figure, "Best accuracy over both budgets (in-sample)", legend)
    return figure


def _draw_models(axes: Axes, marks: Mapping[str, tuple[object, ...]]) -> dict[str, Artist]:
    """The delivered model comes last, and is filled."""
    fills = [*["white"] * (len(marks) - 1), COLOURS["model"]]
    return {
        name: axes.plot(
            *np.array(mark, float), "o", ms=8, mfc=fill, mec=INK, mew=1.1, zorder=5, clip_on=False
        )[0]
        for (name, mark), fill in zip(marks.items(), fills, strict=True)
    }
