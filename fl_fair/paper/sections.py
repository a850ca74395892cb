"""Turns each experiment's runs into its section: our Figures 3 to 6, and the claims to check."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fl_fair.analysis.decomposition import PARTS
from fl_fair.analysis.frontier import frontier
from fl_fair.core.budget import Family
from fl_fair.core.errors import InputError
from fl_fair.paper import EXPERIMENTS, tables
from fl_fair.paper.experiments import SCENARIOS, TABLES
from fl_fair.paper.page import Check, Section
from fl_fair.paper.tables import dominant, means, paired, parts_text
from fl_fair.report.comparison.page import add_legend, draw_bars, draw_lines
from fl_fair.report.comparison.table import Grid, settings_grid
from fl_fair.report.figures.frontier import draw_surface_and_parts
from fl_fair.report.palette import COLOURS, MARKERS, MUTED
from fl_fair.report.style import literal, new_figure, styled
from fl_fair.runs.comparison import Comparison, SeedGroup, compare

if TYPE_CHECKING:
    import pandas as pd


def section(name: str, runs: Mapping[str, Sequence[Path]], *, quick: bool) -> Section:
    """One experiment's section, from each config's run directories.

    If any of them cannot be used, the section says why and shows no result.
    """
    try:
        sets = [compare(runs[config]) for config in EXPERIMENTS[name]]
    except InputError as error:
        return Section(name=name, title=name, problems=str(error).split("\n"))
    if left_out := [each for comparison in sets for each in comparison.left_out]:
        problems = [f"{each.path}: {each.reason}" for each in left_out]
        return Section(name=name, title=name, problems=problems)
    match name:
        case "examples":
            return tables.examples_section()
        case "figure3":
            return figure3_section(*sets, size=4 if quick else 12)
        case "figure4":
            return figure4_section(*sets)
        case "figure5":
            return figure5_section(*sets)
        case "figure6":
            return figure6_section(*sets)
    return tables.table_section(name, *sets)


EXPECTED_PART = dict(zip(SCENARIOS, PARTS, strict=True))
_EVEN = 0.33  # the share of women in Adult
_ALPHA, _LEVEL = "partition.alpha", "partition.level"


@dataclass(frozen=True, kw_only=True)
class _Curve:
    """Our rows along one setting, with the paper's figures for each."""

    setting: str
    positions: Sequence[float]
    rows: Sequence[SeedGroup]
    paper: Sequence[Mapping[str, float]]  # empty where the paper has no such row


def figure4_section(table1: Comparison, table2: Comparison, table3: Comparison) -> Section:
    scenarios = [row for row in table1.rows if row.settings["regularizer"] == "none"]
    by_alpha, by_level = _curve("table2", table2, _ALPHA), _curve("table3", table3, _LEVEL)
    figure = _three_panel_figure(_labels(scenarios), scenarios, by_alpha, by_level)
    return Section(
        name="figure4",
        title="Figure 4: scenarios, heterogeneity and synergy",
        checks=[
            *_scenario_checks(scenarios),
            *_heterogeneity_checks(by_alpha),
            *(_rising(key, by_level.rows) for key in ("masked", "local_disparity")),
        ],
        figures={"figure4": figure},
    )


def figure5_section(comparison: Comparison) -> Section:
    rows = comparison.rows
    return Section(
        name="figure5",
        title="Figure 5: the scenarios with five clients",
        grid=settings_grid(comparison),
        checks=list(_scenario_checks(rows)),
        figures={"figure5": _bar_figure(_labels(rows), rows)},
    )


def figure6_section(table4: Comparison) -> Section:
    curve = _curve("table4", table4, _ALPHA)
    checks = []
    for alpha, row in zip(curve.positions, curve.rows, strict=True):
        ours = means(row)
        present = [part for part in PARTS if ours[part] >= 0.001]
        claim, expected = ("only unique", PARTS[:1]) if alpha == _EVEN else ("each part", PARTS)
        claim = f"α = {alpha}: {claim} reaches 0.001 bits"
        checks.append(Check(claim, present == list(expected), parts_text(ours)))
    return Section(
        name="figure6",
        title="Figure 6: ten clients, nearly alike",
        checks=checks,
        figures={"figure6": _line_figure(curve)},
    )


def _curve(name: str, comparison: Comparison, key: str) -> _Curve:
    pairs = [pair for pair in paired(TABLES[name], comparison) if key in pair.row.settings]
    pairs.sort(key=lambda pair: pair.row.settings[key])
    return _Curve(
        setting=key,
        positions=[pair.row.settings[key] for pair in pairs],
        rows=[pair.row for pair in pairs],
        paper=[pair.paper for pair in pairs],
    )


def _labels(rows: Sequence[SeedGroup]) -> list[str]:
    return [SCENARIOS.get(row.settings["partition"], row.shown("partition")) for row in rows]


def _scenario_checks(rows: Sequence[SeedGroup]) -> Iterator[Check]:
    for label, row in zip(_labels(rows), rows, strict=True):
        if part := EXPECTED_PART.get(row.settings["partition"]):
            ours = means(row)
            yield Check(f"{label}: {part} dominates", dominant(ours) == part, parts_text(ours))


def _heterogeneity_checks(curve: _Curve) -> Iterator[Check]:
    if len(curve.rows) < 3:
        return
    ours = [means(row) for row in curve.rows]
    peak = max(range(len(ours)), key=lambda place: ours[place]["unique"])
    yield Check(
        "Unique is highest with α within 0.05 of 0.3",
        abs(curve.positions[peak] - 0.3) <= 0.05,
        f"{ours[peak]['unique']:.4f} at α = {curve.positions[peak]}",
    )
    yield Check(
        "At both ends of α, unique is lower than there, and redundant and masked are higher",
        all(
            (end[part] > ours[peak][part]) == (part != "unique")
            for end in (ours[0], ours[-1])
            for part in PARTS
        ),
        "; ".join(f"α = {curve.positions[end]}: {parts_text(ours[end])}" for end in (0, -1)),
    )


def _rising(key: str, rows: Sequence[SeedGroup]) -> Check:
    values = [means(row)[key] for row in rows]
    return Check(
        f"{key.replace('_', ' ').capitalize()} rises with each synergy level",
        len(values) > 1 and all(low < high for low, high in pairwise(values)),
        ", ".join(f"{value:.4f}" for value in values),
    )


_CEILING = 0.64  # the paper's, for Scenario 2 at zero budgets


@dataclass(frozen=True)
class _Surface:
    label: str
    scenario: str | None  # the partition, for the synthetic data
    as_described: bool
    points: "pd.DataFrame"

    def corner(self, *, global_free: bool, local_free: bool) -> dict[str, float]:
        """The optimum with each budget at zero, or at its axis's end, where it costs nothing."""
        order = ["global_budget", "local_budget"]
        first = self.points.sort_values(order, ascending=[not global_free, not local_free]).iloc[0]
        return {str(key): float(value) for key, value in first.items()}

    def accuracies(self) -> list[float]:
        """In percent: with no limit, with global disparity at zero, with local, and with both."""
        corners = ((True, True), (False, True), (True, False), (False, False))
        return [100 * self.corner(global_free=a, local_free=b)["accuracy"] for a, b in corners]

    @property
    def parts(self) -> dict[str, float]:
        return self.corner(global_free=True, local_free=True)


def figure3_section(synthetic: Comparison, adult: Comparison, *, size: int) -> Section:
    found = [_surface(row, "any", size) for row in synthetic.rows]
    found += [_surface(row, "hull", size) for row in adult.rows]
    found.sort(key=lambda surface: not surface.as_described)
    header = ["", "no limit (%)", "global 0 (%)", "local 0 (%)", "both 0 (%)", *PARTS]
    lines = [
        [
            surface.label,
            *(f"{accuracy:.1f}" for accuracy in surface.accuracies()),
            *(f"{surface.parts[part]:z.4f}" for part in PARTS),
        ]
        for surface in found
    ]
    drawn = {
        name: [(each.label, each.points) for each in found if each.as_described == described]
        for name, described in (("figure3", True), ("figure3_group_from_label", False))
    }
    return Section(
        name="figure3",
        title="Figure 3: the best accuracy within two budgets",
        grid=Grid(header, lines, labels=1),
        checks=[check for surface in found for check in _checks(surface)],
        figures={name: _surface_figure(rows) for name, rows in drawn.items() if rows},
    )


def _surface(row: SeedGroup, family: Family, size: int) -> _Surface:
    # A surface is of one table, so it is that of the lowest seed.
    points = frontier(row.runs[0].counts[-1], family=family, size=size)
    if family == "hull":
        return _Surface("Adult, convex hull", None, True, points)
    partition, described = row.settings["partition"], row.shown("data.group_from") != "label"
    label = SCENARIOS.get(partition, partition) + ("" if described else ", group from label")
    return _Surface(label, partition, described, points)


def _checks(surface: _Surface) -> Iterator[Check]:
    label, parts = surface.label, surface.parts
    if surface.scenario is None:
        claim = f"{label}: masked dominates, and redundant is at least a tenth of it"
        met = dominant(parts) == "masked" and parts["redundant"] >= parts["masked"] / 10
        yield Check(claim, met, parts_text(parts))
    if surface.scenario not in EXPECTED_PART:
        return
    part = EXPECTED_PART[surface.scenario]
    free, no_global, no_local, neither = surface.accuracies()
    overall, local = free - no_global, free - no_local
    claim, met = {
        "unique": ("the two budgets cost the same, to a point", abs(overall - local) <= 1),
        "redundant": ("the global budget costs at least twice the local", overall >= 2 * local),
        "masked": ("the local budget costs at least twice the global", local >= 2 * overall),
    }[part]
    yield Check(
        f"{label}: {part} dominates, and {claim}",
        met and dominant(parts) == part,
        f"{dominant(parts)} is largest; a zero budget costs {overall:z.1f} points if global, "
        f"and {local:z.1f} if local",
    )
    if part == "redundant":
        claim = f"{label}: the ceiling at zero budgets is {_CEILING:.0%}, to a point"
        yield Check(claim, abs(neither - 100 * _CEILING) <= 1, f"{neither:.1f}%")


@styled
def _surface_figure(rows: Sequence[tuple[str, "pd.DataFrame"]]) -> Figure:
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
def _three_panel_figure(
    labels: Sequence[str], scenarios: Sequence[SeedGroup], by_alpha: _Curve, by_level: _Curve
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
def _bar_figure(labels: Sequence[str], rows: Sequence[SeedGroup]) -> Figure:
    figure = new_figure(6.4, 1.1 + 0.55 * len(rows))
    draw_bars(axes := figure.subplots(), list(map(literal, labels)), rows)
    add_legend(figure, axes)
    return figure


@styled
def _line_figure(curve: _Curve) -> Figure:
    figure = new_figure(6.4, 3.2)
    _draw_curve(axes := figure.subplots(), curve)
    add_legend(figure, axes)
    return figure


def _draw_curve(axes: Axes, curve: _Curve) -> None:
    if curve.rows:
        draw_lines(axes, curve.positions, curve.rows)
    for part, marker in zip(PARTS, MARKERS, strict=False):
        values = [figures.get(part, float("nan")) for figures in curve.paper]
        axes.plot(curve.positions, values, marker, ms=8, mfc="none", mew=0.8, color=COLOURS[part])
    axes.plot([], [], "o", ms=8, mfc="none", mew=0.8, color=MUTED, label="the paper's")
    axes.set(xlabel=curve.setting, ylabel="Disparity (bits)")
