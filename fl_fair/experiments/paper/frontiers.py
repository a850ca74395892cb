"""Figure 3: the best accuracy within each pair of budgets, and what the paper says of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fl_fair.analysis.decomposition import PARTS
from fl_fair.analysis.frontier import frontier
from fl_fair.experiments.paper.figures import EXPECTED_PART
from fl_fair.experiments.paper.published import SCENARIOS
from fl_fair.experiments.paper.tables import dominant, parts_text
from fl_fair.report.comparison.grid import Grid
from fl_fair.report.paper.figures import surfaces
from fl_fair.report.paper.section import Check, Section
from fl_fair.runs.comparison import Comparison, Row
from fl_fair.settings.budget import Family

if TYPE_CHECKING:
    import pandas as pd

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
        figures={name: surfaces(rows) for name, rows in drawn.items() if rows},
    )


def _surface(row: Row, family: Family, size: int) -> _Surface:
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
