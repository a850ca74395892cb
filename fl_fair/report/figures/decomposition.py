"""Both totals as stacks of their parts, against their noise floors and budgets."""

from collections.abc import Mapping

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from fl_fair.analysis.auditing.budget_checks import Side
from fl_fair.analysis.auditing.findings import Findings
from fl_fair.analysis.decomposition import PARTS
from fl_fair.report.formats import SIDES, STACKS, bits, is_defined, within_noise
from fl_fair.report.palette import COLOURS, INK, MUTED, VERMILION
from fl_fair.report.style import add_heading, new_panel, styled, tick_number


@styled
def decomposition_figure(stages: Mapping[str, Findings]) -> Figure:
    """Two bars for each stage, such as before and after. A single stage needs no name."""
    bars = [(stage, audit, side) for side in SIDES for stage, audit in stages.items()]
    figure, axes = new_panel(1.75 + 0.56 * len(bars), left=0.62, bottom=0.9)
    labels = [f"{side.capitalize()}\n{stage}".strip() for stage, _, side in bars]
    axes.set_yticks(range(len(bars)), labels, color=INK)
    widest = max(
        max(total, floor or 0, limit or 0)
        for total, floor, limit in (_marks(audit, side) for _, audit, side in bars)
    )
    axes.set(
        xlim=(0, max(widest, 1e-4) * 1.24),
        ylim=(len(bars) - 0.35, -0.45),
        xlabel="Disparity (bits)",
    )
    for place, (_, audit, side) in enumerate(bars):
        _draw_total(axes, place, audit, side)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(tick_number)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")

    legend: dict[str, Artist] = {part.capitalize(): Patch(color=COLOURS[part]) for part in PARTS}
    if any(
        within_noise(s, part) and getattr(s, part) > widest / 100
        for _, s, _ in bars
        for part in PARTS
    ):
        legend["Part within noise"] = Patch(
            facecolor="white", edgecolor=MUTED, hatch="/////", linewidth=0.7
        )
    if any(budget_in_bits(audit, side) is not None for _, audit, side in bars):
        legend["Budget"] = Line2D([], [], color=VERMILION, marker="|", ms=10, mew=1.8, ls="")
    add_heading(figure, "Disparity and its parts", legend, columns=3 if len(legend) > 4 else 4)
    return figure


def budget_in_bits(audit: Findings, side: Side) -> float | None:
    """The budget, if what it limits is this side's total."""
    check = audit.checks.get(side)
    if check and (check.client, check.unit, check.notion) == (None, "bits", audit.notion):
        return check.limit
    return None


def _marks(audit: Findings, side: Side) -> tuple[float, float | None, float | None]:
    """One side's total, its noise floor and its budget."""
    if side == "global":
        return audit.global_disparity, audit.global_noise_floor, budget_in_bits(audit, side)
    return audit.local_disparity, audit.local_noise_floor, budget_in_bits(audit, side)


def _draw_total(axes: Axes, place: int, audit: Findings, side: Side) -> None:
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

    if not is_defined(audit, side):
        label("no two groups can be compared", 0, place, MUTED, 8.5)
        return
    start = 0.0
    for part in STACKS[side]:
        size = getattr(audit, part)
        bar = axes.barh(place, size, 0.42, start, color=COLOURS[part])[0]
        if within_noise(audit, part) and size > axes.get_xlim()[1] / 200:
            bar.set(facecolor="white", edgecolor=COLOURS[part], hatch="/////", linewidth=0.7)
        start += size
    total, floor, limit = _marks(audit, side)
    if limit is not None:
        halo = [("white", 3.6)] if total > limit + 0.05 * axes.get_xlim()[1] else []
        for colour, width in (*halo, (VERMILION, 1.8)):
            axes.plot([limit] * 2, [place - 0.28, place + 0.24], color=colour, lw=width)
    # The label steps past a budget that would strike through it.
    crowded = limit is not None and 0 < limit - total < 0.18 * axes.get_xlim()[1]
    label(bits(total), limit if crowded and limit else total, place, INK, 9.5)
    if floor is not None:
        axes.barh(place + 0.36, floor, 0.13, color=COLOURS["noise"])
        label(
            "noise floor" if floor > total / 2 else f"noise floor {bits(floor)}",
            floor,
            place + 0.36,
            MUTED,
            8,
        )
