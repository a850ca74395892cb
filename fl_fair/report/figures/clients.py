"""The worst clients by name, and all clients by size."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter
from rich.cells import cell_len

from fl_fair.analysis.auditing.findings import Findings
from fl_fair.report.palette import COLOURS, FAINT, INK, MARKERS, MUTED, RULE, SERIES, SKY
from fl_fair.report.style import (
    add_heading,
    literal,
    name_labels,
    new_panel,
    styled,
    tick_number,
    tick_percent,
)
from fl_fair.report.words.picture import Picture

MOST_NAMED = 15
_MOST_GROUPS = 6
_KINDS = {
    True: ("Beyond noise", COLOURS["local_disparity"]),
    False: ("Within noise", FAINT),
    None: ("Weighted, so not tested", COLOURS["local_disparity"]),
}


@styled
def worst_clients_figure(audit: Findings) -> Figure:
    """A bar for the disparity at each of the worst clients, with its noise floor."""
    clients = audit.clients[:MOST_NAMED]
    figure, axes = _panel_of_clients(audit)
    legend: dict[str, Artist] = {}
    for place, client in enumerate(clients):
        if client.gap is None or client.disparity is None:
            axes.text(0, place, "  nothing to compare", va="center", color=MUTED, size=8)
            continue
        label, colour = _KINDS[client.significant]
        axes.barh(place, client.disparity, 0.62, color=colour)
        legend[label] = Patch(color=colour)
    floors = np.array([None if c.gap is None else c.noise_floor for c in clients], float)
    if not np.isnan(floors).all():
        legend["Noise floor"] = axes.plot(
            floors, range(len(clients)), "|", color=INK, ms=11, mew=1.4, clip_on=False
        )[0]
    axes.set(xlabel="Disparity (bits)", xlim=(0, max(axes.get_xlim()[1], 1e-4)))
    axes.xaxis.set_major_formatter(tick_number)
    count = len(audit.clients)
    title = (
        f"The {len(clients)} worst of {count:,} {audit.sites}"
        if count > len(clients)
        else f"Disparity at each {audit.site}"
    )
    add_heading(figure, title, legend)
    return figure


@styled
def client_rates_figure(audit: Findings, picture: Picture) -> Figure:
    """The picture's rate by group at the worst clients, or with many groups, the extremes."""
    clients = audit.clients[:MOST_NAMED]
    figure, axes = _panel_of_clients(audit)
    found = [picture.lead.shares_at(audit.counts, client.name) for client in clients]
    rates = np.array(
        [[there[g].rate if g in there else np.nan for g in audit.counts.groups] for there in found]
    )
    low, high, places = np.fmin.reduce(rates, 1), np.fmax.reduce(rates, 1), np.arange(len(clients))
    axes.hlines(places, low, high, color=RULE, lw=3.5)
    names = name_labels("Group", [group.name for group in audit.groups], 14)
    series = dict(zip(names, rates.T, strict=True))
    if len(names) > _MOST_GROUPS or len(series) < len(names):
        axes.plot(rates.ravel(), places.repeat(len(names)), "o", color=FAINT, ms=3)
        series = {"Lowest group": low, "Highest group": high}
    colours = (SKY, INK) if len(series) == 2 else SERIES
    legend: dict[str, Artist] = {
        # The space keeps matplotlib from hiding a name that starts with an underscore.
        f" {label}": axes.plot(values, places, marker, color=colour, ms=5.5, clip_on=False)[0]
        for (label, values), colour, marker in zip(series.items(), colours, MARKERS, strict=False)
    }
    axes.set(
        xlabel=literal(picture.title, longest=50),
        xlim=(0, min(max(axes.get_xlim()[1], 0.01), 1)),
    )
    axes.xaxis.set_major_formatter(tick_percent)
    add_heading(figure, "The rate of each group", legend)
    return figure


@styled
def all_clients_figure(audit: Findings) -> Figure:
    """A funnel plot: small clients show large disparities by chance alone."""
    figure, axes = new_panel(3.1, width=9.4, left=0.7, bottom=0.75)
    clients = [client for client in audit.clients if client.gap is not None]
    rows, disparities, floors = np.array(
        [[c.rows, c.disparity, c.noise_floor] for c in clients], float
    ).T
    legend: dict[str, Artist] = {}
    many = len(clients) > 200
    for kind in (False, True, None):
        if (chosen := np.array([client.significant is kind for client in clients])).any():
            label, colour = _KINDS[kind]
            axes.plot(
                rows[chosen],
                disparities[chosen],
                "o",
                color=colour,
                ms=3.5 if many and not kind else 5.5,
                mew=0,
                alpha=0.8,
                clip_on=False,
                rasterized=len(clients) > 2000,
            )
            legend[f"{label} ({chosen.sum():,})"] = Line2D([], [], color=colour, marker="o", ls="")
    if not np.isnan(floors).all():
        bands = np.array_split(np.argsort(rows, kind="stable"), min(10, len(rows) // 4 or 1))
        typical = np.array([[np.median(rows[band]), floors[band].mean()] for band in bands])
        legend["Mean noise floor"] = axes.plot(*typical.T, color=INK, lw=1.2, ls=":")[0]
    if rows.max() > 8 * rows.min():
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(
            LogLocator(subs=(1, 2, 5) if rows.max() < 1e3 * rows.min() else (1,))
        )
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_major_formatter(tick_number)
    axes.set(xlabel=f"Rows at the {audit.site}", ylabel="Disparity (bits)", ylim=(0, None))
    axes.grid(axis="y")
    add_heading(
        figure, f"All {len(clients):,} {audit.sites} with groups to compare, by size", legend
    )
    return figure


def _panel_of_clients(audit: Findings) -> tuple[Figure, Axes]:
    worst = [client.name for client in audit.clients[:MOST_NAMED]]
    names = name_labels(audit.site.capitalize(), worst, 22)
    left = min(0.2 + 0.075 * max(map(cell_len, names)), 2.2)
    bottom = 0.95 if 3 < len(audit.groups) <= _MOST_GROUPS else 0.76
    figure, axes = new_panel(0.55 + bottom + 0.21 * max(len(names), 3), left=left, bottom=bottom)
    axes.set_yticks(range(len(names)), names, color=INK)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0, pad=6)
    axes.xaxis.set_major_locator(MaxNLocator(5 if left < 1.2 else 4, steps=[1, 2, 5, 10]))
    axes.grid(axis="x")
    return figure, axes
