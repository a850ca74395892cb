"""The results of the paper's experiments, as text and as a page with its figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from matplotlib.figure import Figure

from fl_fair.core.storage import write_page
from fl_fair.core.text import printable
from fl_fair.report.comparison.table import Grid
from fl_fair.report.html import render
from fl_fair.report.palette import VERMILION
from fl_fair.report.style import inline_svg, save_figure, styled


@dataclass(frozen=True)
class Check:
    """A claim of the paper, whether our runs meet it, and our figures for it."""

    claim: str
    met: bool
    evidence: str


@dataclass(frozen=True, kw_only=True)
class Section:
    """What is shown for one table or figure of the paper."""

    name: str
    title: str
    grid: Grid | None = None
    checks: Sequence[Check] = ()
    figures: Mapping[str, Figure] = field(default_factory=dict)
    problems: Sequence[str] = ()  # why there is no result


@dataclass(frozen=True, kw_only=True)
class Reproduction:
    """All the sections. With `quick`, the runs were only a trial, so no check is judged."""

    sections: Sequence[Section]
    quick: bool
    changes: Sequence[str]  # what the user changed in the experiments

    def verdict(self, check: Check) -> str:
        return "not judged" if self.quick else "met" if check.met else "missed"

    def headline(self) -> str:
        if self.quick:
            return "Quick mode: one round and one seed, so these are not the paper's results"
        checks = [check for section in self.sections for check in section.checks]
        broken = [section.name for section in self.sections if section.problems]
        text = f"{sum(check.met for check in checks)} of {len(checks)} checks are met"
        text += ", with changed settings" if self.changes else ""
        return text + (f"; there is no result for {', '.join(broken)}" if broken else "")

    def text(self, form: str) -> str:
        """The tables and checks in one of the formats text, markdown and latex."""
        heading = {"text": "", "markdown": "### ", "latex": "% "}[form]
        blocks = []
        for section in self.sections:
            blocks.append(f"{heading}{section.title}\n")
            if section.grid:
                blocks.append(getattr(section.grid, form)())
            lines = [[self.verdict(each), each.claim, each.evidence] for each in section.checks]
            lines += [["no result", "A run cannot be used", each] for each in section.problems]
            if form == "markdown":
                blocks.append(Grid(["", "Check", "Ours"], lines, labels=3).markdown())
            else:
                listed = (f"{verdict:<10} {claim}: {ours}" for verdict, claim, ours in lines)
                blocks.append("".join(f"{heading}{printable(line)}\n" for line in listed))
        return "\n".join([*blocks, f"{heading}{self.headline()}.\n"])

    def write(self, folder: Path) -> Path:
        """Write the page and each figure into `folder`, and return the page's path."""
        drawn = {}
        for section in self.sections:
            for name, figure in section.figures.items():
                if self.quick:
                    _mark_as_quick(figure)
                drawn[name] = inline_svg(figure, section.title)
                # The margins are found now, and finding them is most of the time to draw.
                figure.set_layout_engine("none")
                for kind in ("png", "pdf"):
                    save_figure(figure, folder / f"{name}.{kind}")
        path = folder / "paper.html"
        write_page(path, render("paper.html", "fl_fair.paper", reproduction=self, drawn=drawn))
        return path


@styled
def _mark_as_quick(figure: Figure) -> None:
    """A figure's file may be passed on without the page that says it is only a trial."""
    figure.supxlabel("Quick mode: not the paper's settings", color=VERMILION, size=9)
