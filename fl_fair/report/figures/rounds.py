"""Disparity and accuracy over the rounds of a run. Partial rounds are shaded."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from fl_fair.analysis.auditing.budget_checks import Side
from fl_fair.analysis.auditing.findings import Findings
from fl_fair.report.figures.decomposition import budget_in_bits
from fl_fair.report.formats import STACKS
from fl_fair.report.palette import COLOURS, INK, MUTED, PURPLE, RULE, SKY, VERMILION
from fl_fair.report.style import (
    add_heading,
    limit_accuracy,
    new_figure,
    new_panel,
    styled,
    tick_number,
)

if TYPE_CHECKING:
    import pandas as pd

_HEIGHT = 3.5
_MOST_BARS = 30
_Legend = dict[str, Artist]
_BOUNDS = {
    "ceiling_accuracy": ("Ceiling within budget", MUTED, (0, (1, 1.6)), "^"),
    "derived_accuracy_at_own_disparity": ("Best rule at own disparity", SKY, (0, (4, 2)), "D"),
    "derived_accuracy": ("Best rule within budget", VERMILION, (0, (4, 2)), "s"),
}


@styled
def run_figure(
    rounds: "pd.DataFrame", audit: Findings | None, kept: int | None, title: str
) -> Figure:
    """The accuracy and both totals side by side. Counts without labels get no accuracy."""
    figure = new_figure(9.4, _HEIGHT, fit=False)
    scored, sides = bool(rounds["accuracy"].notna().any()), _sides(audit)
    margins = {"left": 0.07, "right": 0.985, "top": 0.83, "bottom": 0.97 / _HEIGHT, "wspace": 0.26}
    panels = list(figure.subplots(1, scored + len(sides), squeeze=False, gridspec_kw=margins).flat)
    legend: _Legend = {}
    if scored:
        axes = panels.pop(0)
        legend = _draw_accuracy(axes, rounds) | _draw_rounds(axes, rounds, kept)
        limit_accuracy(axes)
        _name(axes, "Accuracy")
    if len(panels) > 1:
        panels[1].sharey(panels[0])
    legend |= _draw_totals(panels, rounds, audit, kept)
    for axes, side in zip(panels, sides, strict=True):
        _name(axes, f"{side.capitalize()} disparity (bits)" if sides[1:] else "Disparity (bits)")
    add_heading(figure, title, legend, columns=5 if len(legend) > 7 else 7)
    return figure


@styled
def disparity_rounds_figure(
    rounds: "pd.DataFrame", audit: Findings | None, kept: int | None = None
) -> Figure:
    """Both totals in each round, as stacks of their parts. The audit gives the budgets."""
    figure, sides = new_figure(4.6, _HEIGHT, fit=False), _sides(audit)
    margins = {"left": 0.145, "right": 0.957, "top": 0.85, "bottom": 1.08 / _HEIGHT, "wspace": 0.1}
    panels = figure.subplots(1, len(sides), sharey=True, squeeze=False, gridspec_kw=margins)[0]
    legend = _draw_totals(panels, rounds, audit, kept)
    if sides[1:]:
        for axes, side in zip(panels, sides, strict=True):
            _name(axes, side.capitalize())
        panels[1].tick_params(axis="y", length=0)
    add_heading(figure, "Disparity by round (bits)", legend)
    return figure


@styled
def accuracy_rounds_figure(rounds: "pd.DataFrame", kept: int | None = None) -> Figure:
    """The model's accuracy in each round, beside the three bounds."""
    figure, axes = new_panel(_HEIGHT, top=0.15 * _HEIGHT, bottom=1.08)
    size = _marker_size(rounds)
    legend = _draw_accuracy(axes, rounds)
    bounds = {key: style for key, style in _BOUNDS.items() if rounds[key].notna().any()}
    for key, (label, colour, dashes, marker) in bounds.items():
        # Often equal to the model's accuracy, so it has to show from behind that line.
        width = 1.8 if key.endswith("own_disparity") else 1
        (legend[label],) = axes.plot(
            rounds["round"],
            rounds[key].to_numpy(float),
            color=colour,
            ls=dashes,
            marker=marker,
            ms=size * width,
            lw=1.4 * width,
        )
    _draw_rounds(axes, rounds, kept)
    limit_accuracy(axes)
    _name(axes, "The three bounds are in-sample" if bounds else "")
    add_heading(figure, "Accuracy by round", legend, columns=2)
    return figure


def _sides(audit: Findings | None) -> list[Side]:
    return ["global"] if audit and audit.one_client else list(STACKS)


def _name(axes: Axes, title: str) -> None:
    axes.set_title(title, size=9, weight="normal", y=1, pad=6)


def _marker_size(rounds: "pd.DataFrame") -> float:
    return 3.5 if len(rounds) <= _MOST_BARS else 0


def _draw_accuracy(axes: Axes, rounds: "pd.DataFrame") -> _Legend:
    size = _marker_size(rounds)
    (line,) = axes.plot(rounds["round"], rounds["accuracy"], "o-", color=INK, ms=size, zorder=3)
    return {"Model": line} | _draw_validation(axes, rounds, "accuracy")


def _draw_validation(axes: Axes, rounds: "pd.DataFrame", key: str) -> _Legend:
    if (values := rounds.get(f"validation_{key}")) is None:
        return {}
    size = _marker_size(rounds)
    (line,) = axes.plot(rounds["round"], values, "o--", color=MUTED, mfc="white", ms=size, lw=1.1)
    return {"Validation rows": line}


def _draw_totals(
    panels: Sequence[Axes], rounds: "pd.DataFrame", audit: Findings | None, kept: int | None
) -> _Legend:
    """Into axes that share their scale. A single panel has the total, which has no parts."""
    parts: _Legend = {}
    lines: _Legend = {}
    numbers, sides = rounds["round"].to_numpy(), _sides(audit)
    for axes, side in zip(panels, sides, strict=True):
        below = np.zeros(len(rounds))
        colours = {"global_disparity": SKY}
        if len(sides) > 1:
            colours = {part: COLOURS[part] for part in STACKS[side]}
        for part, colour in colours.items():
            values = rounds[part].to_numpy(float)
            if len(rounds) <= _MOST_BARS:
                axes.bar(numbers, values, 0.76, below, color=colour)
            else:
                axes.fill_between(numbers, below, below + values, color=colour, lw=0)
            below = below + values
            parts[part.removeprefix("global_").capitalize()] = Patch(color=colour)
        lines |= _draw_validation(axes, rounds, f"{side}_disparity")
        floors = rounds[f"{side}_noise_floor"].to_numpy(float)
        if not np.isnan(floors).all():
            edges = np.append(numbers - 0.5, numbers[-1] + 0.5)
            lines["Noise floor"] = axes.stairs(
                floors, edges, baseline=None, color=INK, lw=1.2, ls=":"
            )
        limited = [side] if sides[1:] else list(STACKS)
        limits = [budget_in_bits(audit, each) for each in limited] if audit else []
        if set_limits := [limit for limit in limits if limit is not None]:
            lines["Budget"] = axes.axhline(min(set_limits), color=VERMILION, lw=1.2)
        lines |= _draw_rounds(axes, rounds, kept)
        axes.yaxis.set_major_formatter(tick_number)
    panels[0].set_ylim(0, max(1.08 * panels[0].get_ylim()[1], 1e-4))
    return parts | lines


def _draw_rounds(axes: Axes, rounds: "pd.DataFrame", kept: int | None) -> _Legend:
    axes.set(xlabel="Round", xlim=(rounds["round"].min() - 0.6, rounds["round"].max() + 0.6))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.grid(axis="y")
    legend: _Legend = {}
    if kept is not None:
        legend["Kept round"] = axes.axvline(kept, color=PURPLE, lw=1.6, zorder=0.8)
    if spans := [(number - 0.5, 1) for number in rounds["round"][rounds["partial"]]]:
        axes.broken_barh(
            spans, (0, 1), transform=axes.get_xaxis_transform(), color=RULE, lw=0, zorder=0
        )
        legend["Partial round"] = Patch(color=RULE)
    return legend
