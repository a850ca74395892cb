"""Figures 4 to 6, and whether ours show what the paper says of its own."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from fl_fair.analysis.decomposition import PARTS
from fl_fair.experiments.paper.published import SCENARIOS, TABLES
from fl_fair.experiments.paper.tables import dominant, means, paired, parts_text
from fl_fair.report.comparison.table import comparison_grid
from fl_fair.report.paper import figures
from fl_fair.report.paper.section import Check, Section
from fl_fair.runs.comparison import Comparison, Row

EXPECTED_PART = dict(zip(SCENARIOS, PARTS, strict=True))
_EVEN = 0.33  # the share of women in Adult
_ALPHA, _LEVEL = "partition.alpha", "partition.level"


def figure4_section(table1: Comparison, table2: Comparison, table3: Comparison) -> Section:
    scenarios = [row for row in table1.rows if row.settings["regularizer"] == "none"]
    by_alpha, by_level = _curve("table2", table2, _ALPHA), _curve("table3", table3, _LEVEL)
    figure = figures.three_panels(_labels(scenarios), scenarios, by_alpha, by_level)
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
        grid=comparison_grid(comparison),
        checks=list(_scenario_checks(rows)),
        figures={"figure5": figures.bars(_labels(rows), rows)},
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
        figures={"figure6": figures.lines(curve)},
    )


def _curve(name: str, comparison: Comparison, key: str) -> figures.Curve:
    pairs = [pair for pair in paired(TABLES[name], comparison) if key in pair.row.settings]
    pairs.sort(key=lambda pair: pair.row.settings[key])
    return figures.Curve(
        setting=key,
        positions=[pair.row.settings[key] for pair in pairs],
        rows=[pair.row for pair in pairs],
        paper=[pair.paper for pair in pairs],
    )


def _labels(rows: Sequence[Row]) -> list[str]:
    return [SCENARIOS.get(row.settings["partition"], row.shown("partition")) for row in rows]


def _scenario_checks(rows: Sequence[Row]) -> Iterator[Check]:
    for label, row in zip(_labels(rows), rows, strict=True):
        if part := EXPECTED_PART.get(row.settings["partition"]):
            ours = means(row)
            yield Check(f"{label}: {part} dominates", dominant(ours) == part, parts_text(ours))


def _heterogeneity_checks(curve: figures.Curve) -> Iterator[Check]:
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


def _rising(key: str, rows: Sequence[Row]) -> Check:
    values = [means(row)[key] for row in rows]
    return Check(
        f"{key.replace('_', ' ').capitalize()} rises with each synergy level",
        len(values) > 1 and all(low < high for low, high in pairwise(values)),
        ", ".join(f"{value:.4f}" for value in values),
    )
