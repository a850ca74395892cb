"""Our runs beside the paper's tables, and whether they come as close as they should."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fl_fair.analysis.decomposition import PARTS, TOTALS, decompose
from fl_fair.analysis.information import client_disparities
from fl_fair.counts.table import Counts
from fl_fair.paper.experiments import (
    CLIENTS,
    DISPARITIES,
    GROUP_MIX,
    PREDICTION_MIX,
    SCENARIOS,
    TABLES,
    Entry,
    PublishedTable,
)
from fl_fair.paper.page import Check, Section
from fl_fair.report.comparison.table import Grid, number_text, spread_text, title
from fl_fair.runs.comparison import Comparison, SeedGroup, Spread

_CLOSE = 0.01  # bits
_TITLES = {
    GROUP_MIX: "I(Z;S)",
    PREDICTION_MIX: "I(Ŷ;S)",
    **{key: key.replace("_", " ") for key in CLIENTS},
}


@dataclass(frozen=True)
class Pair:
    """One of our rows, with the paper's entry for it if there is one."""

    label: str
    row: SeedGroup
    entry: Entry | None

    def ours(self, key: str) -> Spread | None:
        if key not in CLIENTS:
            return self.row.figure(key)
        if self.row.settings["postprocess"] != "none":
            return None
        pick = np.nanmin if key == CLIENTS[0] else np.nanmax
        tables = [run.counts[-1] for run in self.row.runs]
        each = [client_disparities(t.array, "statistical_parity", t.positive) for t in tables]
        return Spread.of([float(pick(clients)) for clients in each])

    @property
    def paper(self) -> Mapping[str, float]:
        return self.entry.figures if self.entry else {}

    def difference(self, key: str) -> float | None:
        ours = self.ours(key)
        return ours.mean - self.paper[key] if ours and key in self.paper else None


def paired(table: PublishedTable, comparison: Comparison) -> list[Pair]:
    """Each of our rows, with the table's entry that has the same settings."""
    pairs = []
    for row in comparison.rows:
        entry = next((e for e in table.entries if e.settings.items() <= row.settings.items()), None)
        known = entry.settings if entry else {}
        others = [f"{key}={row.shown(key)}" for key in comparison.varying if key not in known]
        pairs.append(Pair(", ".join([entry.label, *others] if entry else others), row, entry))
    return pairs


def means(row: SeedGroup) -> dict[str, float]:
    """Both totals and the three parts, each as its mean over seeds."""
    return {key: spread.mean for key in DISPARITIES if (spread := row.figure(key))}


def dominant(figures: Mapping[str, float]) -> str:
    """The name of the largest part, or "no part" if every part rounds to zero."""
    largest = max(PARTS, key=lambda part: figures[part])
    return largest if round(figures[largest], 4) else "no part"


def parts_text(figures: Mapping[str, float]) -> str:
    return ", ".join(f"{part} {figures[part]:z.4f}" for part in PARTS)


def table_section(name: str, comparison: Comparison) -> Section:
    """One of the paper's tables, with our rows and their differences under the paper's own."""
    table = TABLES[name]
    pairs = paired(table, comparison)
    checks = list(_checks(table, pairs))
    if name == "table1":
        checks += _regularizer_checks(pairs)
    header = ["", "", *(_TITLES.get(key, title(key)) for key in table.columns)]
    lines = [line for pair in pairs for line in _lines(pair, table.columns)]
    return Section(name=name, title=table.title, grid=Grid(header, lines, labels=2), checks=checks)


def examples_section() -> Section:
    """The paper's three worked examples, which need no training."""
    # Each example's counts of (group, client, prediction), and the paper's three parts.
    examples = {
        "Example 1": ({(z, s, z): 5 for z in (0, 1) for s in (0, 1)}, (1, 0, 0)),
        "Example 2": (
            {(z, s, s): 9 if z == s else 1 for z in (0, 1) for s in (0, 1)},
            (0, 0.53, 0),
        ),
        "Example 3": ({(z, s, z ^ s): 5 for z in (0, 1) for s in (0, 1)}, (0, 0, 1)),
    }
    lines, largest = [], 0.0
    for label, (cells, (unique, redundant, masked)) in examples.items():
        array = np.zeros((2, 2, 2, 2), dtype=int)
        for (group, client, prediction), count in cells.items():
            array[group, client, prediction, prediction] = count
        found = decompose(Counts(array)).to_dict()
        ours = np.array([found[key] for key in DISPARITIES])
        paper = np.array([unique + masked, unique + redundant, unique, redundant, masked])
        lines += [
            [label, "paper", *(f"{value:.2f}" for value in paper)],
            ["", "ours", *(f"{value:z.4f}" for value in ours)],
            ["", "difference", *(f"{value:+z.4f}" for value in ours - paper)],
        ]
        largest = max(largest, float(abs(ours - paper).max()))
    evidence = f"the largest difference is {largest:.4f}"
    return Section(
        name="examples",
        title="The three canonical examples",
        grid=Grid(["", "", *map(title, DISPARITIES)], lines, labels=2),
        checks=[Check("Each figure agrees to the paper's two decimals", largest < 0.005, evidence)],
    )


def _lines(pair: Pair, columns: Sequence[str]) -> list[list[str]]:
    def signed(key: str) -> str:
        if (value := pair.difference(key)) is None:
            return "–"
        return text if (text := number_text(key, value)).startswith("-") else f"+{text}"

    ours = [spread_text(key, pair.ours(key)) for key in columns]
    if pair.entry is None:
        return [[pair.label, "ours", *ours]]
    paper = [number_text(key, pair.paper[key]) if key in pair.paper else "–" for key in columns]
    return [
        [pair.label, "paper", *paper],
        ["", "ours", *ours],
        ["", "difference", *map(signed, columns)],
    ]


def _checks(table: PublishedTable, pairs: Sequence[Pair]) -> Iterator[Check]:
    entries = [pair.entry for pair in pairs]
    if absent := [entry.label for entry in table.entries if entry not in entries]:
        yield Check("Every row of the table was run", False, f"not {', '.join(absent)}")
    matched = [pair for pair in pairs if pair.entry]
    close = [pair for pair in pairs if pair.entry and pair.entry.close]
    if table.group_mix_within and matched:
        yield _within("I(Z;S)", matched, [GROUP_MIX], table.group_mix_within)
    if close:
        where = "" if close == matched else f" ({'; '.join(pair.label for pair in close)})"
        yield _within(f"Each disparity{where}", close, DISPARITIES, _CLOSE)
    for pair in matched:
        if pair not in close:
            part, ours = dominant(pair.paper), means(pair.row)
            yield Check(f"{pair.label}: {part} dominates", dominant(ours) == part, parts_text(ours))


def _within(what: str, pairs: Sequence[Pair], keys: Sequence[str], limit: float) -> Check:
    differences = {
        f"{_TITLES.get(key, title(key))} at {pair.label}": difference
        for pair in pairs
        for key in keys
        if (difference := pair.difference(key)) is not None
    }
    ranked = sorted(differences, key=lambda place: -abs(differences[place]))
    beyond = [place for place in ranked if abs(differences[place]) > limit]
    lead = f"{len(beyond)} of {len(ranked)} are not:" if beyond else "at worst"
    listed = "; ".join(f"{place} ({differences[place]:+z.4f})" for place in beyond or ranked[:1])
    claim = f"{what} is within {limit} bits"
    return Check(claim, len(ranked) == len(pairs) * len(keys) and not beyond, f"{lead} {listed}")


def _regularizer_checks(pairs: Sequence[Pair]) -> Iterator[Check]:
    """Table 1's caption: the regulariser helps in Scenario 1, and does harm in the others."""
    by_label = {pair.label: pair for pair in pairs}
    for scenario in SCENARIOS.values():
        before, after = by_label.get(scenario), by_label.get(f"{scenario} + fairness")
        if before and after:
            start, end = means(before.row), means(after.row)
            rises = {key: after.paper[key] > before.paper[key] for key in TOTALS}
            said = (f"{'raises' if rises[key] else 'lowers'} {title(key)}" for key in TOTALS)
            yield Check(
                f"{scenario}: the regulariser {' and '.join(said)} disparity",
                all((end[key] > start[key]) == rises[key] for key in TOTALS),
                ", ".join(f"{title(key)} {start[key]:.4f} to {end[key]:.4f}" for key in TOTALS),
            )
