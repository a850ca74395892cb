"""Disparity and accuracy over the rounds of a run. Partial rounds are shaded."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from fl_fair.analysis.auditing.findings import Findings
from fl_fair.report.figures.decomposition import budget_in_bits
from fl_fair.report.formats import STACKS
from fl_fair.report.palette import COLOURS, INK, MUTED, RULE, SKY, VERMILION
from fl_fair.report.style import add_heading, new_figure, new_panel, styled, tick_percent

if TYPE_CHECKING:
    import pandas as pd

_HEIGHT = 3.5
_MOST_BARS = 30
_BOUNDS = {
    "ceiling_accuracy": ("Ceiling within budget", MUTED, (0, (1, 1.6)), "^"),
    "derived_accuracy_at_own_disparity": ("Best rule at own disparity", SKY, (0, (4, 2)), "D"),
    "derived_accuracy": ("Best rule within budget", VERMILION, (0, (4, 2)), "s"),
}


@styled
def disparity_rounds_figure(rounds: "pd.DataFrame", audit: Findings) -> Figure:
    """Both totals in each round, as stacks of their parts. The audit gives the budgets."""
    figure = new_figure(4.6, _HEIGHT, fit=False)
    margins = {"left": 0.145, "right": 0.957, "top": 0.85, "bottom": 0.97 / _HEIGHT, "wspace": 0.1}
    panels = figure.subplots(1, 2, sharey=True, gridspec_kw=margins)
    parts: dict[str, Artist] = {}
    lines: dict[str, Artist] = {}
    numbers = rounds["round"].to_numpy()
    for axes, (side, stack) in zip(panels, STACKS.items(), strict=True):
        below = np.zeros(len(rounds))
        for part in stack:
            values = rounds[part].to_numpy(float)
            if len(rounds) <= _MOST_BARS:
                axes.bar(numbers, values, 0.76, below, color=COLOURS[part])
            else:
                axes.fill_between(numbers, below, below + values, color=COLOURS[part], lw=0)
            below = below + values
            parts[part.capitalize()] = Patch(color=COLOURS[part])
        floors = rounds[f"{side}_noise_floor"].to_numpy(float)
        if not np.isnan(floors).all():
            edges = np.append(numbers - 0.5, numbers[-1] + 0.5)
            lines["Noise floor"] = axes.stairs(
                floors, edges, baseline=None, color=INK, lw=1.2, ls=":"
            )
        if (limit := budget_in_bits(audit, side)) is not None:
            lines["Budget"] = axes.axhline(limit, color=VERMILION, lw=1.2)
        lines |= _draw_rounds(axes, rounds)
        axes.set_title(side.capitalize(), size=9, weight="normal", y=1, pad=4)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    panels[0].set_ylim(0, max(1.08 * panels[0].get_ylim()[1], 1e-4))
    panels[0].yaxis.set_major_formatter("{x:g}")
    panels[1].tick_params(axis="y", length=0)
    add_heading(figure, "Disparity by round (bits)", parts | lines)
    return figure


@styled
def accuracy_rounds_figure(rounds: "pd.DataFrame") -> Figure:
    """The model's accuracy in each round, beside the three bounds."""
    figure, axes = new_panel(_HEIGHT, top=0.15 * _HEIGHT, bottom=0.97)
    size = 3.5 if len(rounds) <= _MOST_BARS else 0
    legend: dict[str, Artist] = {
        "Model": axes.plot(rounds["round"], rounds["accuracy"], "o-", color=INK, ms=size, zorder=3)[
            0
        ]
    }
    for key, (label, colour, dashes, marker) in _BOUNDS.items():
        values = rounds[key].to_numpy(float)
        # Often equal to the model's accuracy, so it has to show from behind that line.
        width = 1.8 if key.endswith("own_disparity") else 1
        legend[label] = axes.plot(
            rounds["round"],
            values,
            color=colour,
            ls=dashes,
            marker=marker,
            ms=size * width,
            lw=1.4 * width,
        )[0]
    _draw_rounds(axes, rounds)
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(tick_percent)
    axes.set_title("The three bounds are in-sample", size=9, weight="normal", y=1, pad=4)
    add_heading(figure, "Accuracy by round", legend, columns=2)
    return figure


def _draw_rounds(axes: Axes, rounds: "pd.DataFrame") -> dict[str, Artist]:
    axes.set(xlabel="Round", xlim=(rounds["round"].min() - 0.6, rounds["round"].max() + 0.6))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.grid(axis="y")
    spans = [(number - 0.5, 1) for number in rounds["round"][rounds["partial"]]]
    if not spans:
        return {}
    axes.broken_barh(
        spans, (0, 1), transform=axes.get_xaxis_transform(), color=RULE, lw=0, zorder=0
    )
    return {"Partial round": Patch(color=RULE)}
