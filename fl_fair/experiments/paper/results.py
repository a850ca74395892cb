"""Turns the finished runs into the page's sections."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from fl_fair.errors import InputError
from fl_fair.experiments.paper import figures, frontiers, tables
from fl_fair.experiments.paper.planning import EXPERIMENTS
from fl_fair.report.paper.section import Section
from fl_fair.runs.comparison import compare


def section(name: str, runs: Mapping[str, Sequence[Path]], *, quick: bool) -> Section:
    """`runs` are each config's directories. With any unsound, no result is shown."""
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
            return frontiers.figure3_section(*sets, size=4 if quick else 12)
        case "figure4":
            return figures.figure4_section(*sets)
        case "figure5":
            return figures.figure5_section(*sets)
        case "figure6":
            return figures.figure6_section(*sets)
    return tables.table_section(name, *sets)
