"""Both totals as stacks of their parts, against their noise floors and budgets."""

from collections.abc import Mapping

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from fl_fair.analysis.decomposition import PARTS
from fl_fair.report.formats import SIDES, STACKS, Summary, bits, is_defined, within_noise
from fl_fair.report.palette import COLOURS, INK, MUTED, VERMILION
from fl_fair.report.style import add_heading, new_panel, styled


@styled
def decomposition_figure(stages: Mapping[str, Summary]) -> Figure:
    """Two bars for each stage, such as before and after. A single stage needs no name."""
    bars = [(stage, summary, side) for side in SIDES for stage, summary in stages.items()]
    figure, axes = new_panel(1.75 + 0.56 * len(bars), left=0.62, bottom=0.9)
    labels = [f"{side.capitalize()}\n{stage}".strip() for stage, _, side in bars]
    axes.set_yticks(range(len(bars)), labels, color=INK)
    widest = max(
        max(s[f"{side}_disparity"], s[f"{side}_noise_floor"] or 0, budget_in_bits(s, side) or 0)
        for _, s, side in bars
    )
    axes.set(
        xlim=(0, max(widest, 1e-4) * 1.24),
        ylim=(len(bars) - 0.35, -0.45),
        xlabel="Disparity (bits)",
    )
    for place, (_, summary, side) in enumerate(bars):
        _draw_total(axes, place, summary, side)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")

    legend: dict[str, Artist] = {part.capitalize(): Patch(color=COLOURS[part]) for part in PARTS}
    if any(within_noise(s, part) and s[part] > widest / 100 for _, s, _ in bars for part in PARTS):
        legend["Part within noise"] = Patch(
            facecolor="white", edgecolor=MUTED, hatch="/////", linewidth=0.7
        )
    if any(budget_in_bits(summary, side) is not None for _, summary, side in bars):
        legend["Budget"] = Line2D([], [], color=VERMILION, marker="|", ms=10, mew=1.8, ls="")
    add_heading(figure, "Disparity and its parts", legend, columns=3 if len(legend) > 4 else 4)
    return figure


def budget_in_bits(summary: Summary, side: str) -> float | None:
    """The budget, if what it limits is this side's total."""
    check = summary["checks"].get(side)
    if not check or check["client"] is not None:
        return None
    return (
        check["limit"] if (check["unit"], check["notion"]) == ("bits", summary["notion"]) else None
    )


def _draw_total(axes: Axes, place: int, summary: Summary, side: str) -> None:
    def label(text: str, x: float, y: float, colour: str, size: float) -> None:
        axes.annotate(
            text,
            (x, y),
            (5, 0),
            textcoords="offset points",
            va="center_baseline",
            color=colour,
            size=size,
        )

    if not is_defined(summary, side):
        label("no two groups can be compared", 0, place, MUTED, 8.5)
        return
    start = 0.0
    for part in STACKS[side]:
        bar = axes.barh(place, summary[part], 0.42, start, color=COLOURS[part])[0]
        if within_noise(summary, part) and summary[part] > axes.get_xlim()[1] / 200:
            bar.set(facecolor="white", edgecolor=COLOURS[part], hatch="/////", linewidth=0.7)
        start += summary[part]
    total, limit = summary[f"{side}_disparity"], budget_in_bits(summary, side)
    if limit is not None:
        halo = [("white", 3.6)] if total > limit + 0.05 * axes.get_xlim()[1] else []
        for colour, width in (*halo, (VERMILION, 1.8)):
            axes.plot([limit] * 2, [place - 0.28, place + 0.24], color=colour, lw=width)
    # The label steps past a budget that would strike through it.
    crowded = limit is not None and 0 < limit - total < 0.18 * axes.get_xlim()[1]
    label(bits(total), limit if crowded and limit else total, place, INK, 9.5)
    if (floor := summary[f"{side}_noise_floor"]) is not None:
        axes.barh(place + 0.36, floor, 0.13, color=COLOURS["noise"])
        label(
            "noise floor" if floor > total / 2 else f"noise floor {bits(floor)}",
            floor,
            place + 0.36,
            MUTED,
            8,
        )
