"""The reproduction as a page with its figures' files, and as text."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fl_fair.report.comparison.grid import Grid
from fl_fair.report.html import render
from fl_fair.report.paper.figures import mark_as_quick
from fl_fair.report.paper.section import Check, Section
from fl_fair.report.style import inline_svg, save_figure
from fl_fair.runs.atomic import write_atomically
from fl_fair.settings.text import printable


@dataclass(frozen=True, kw_only=True)
class Reproduction:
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
        """`form` is a method of `Grid`: text, markdown or latex."""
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
        drawn = {}
        for section in self.sections:
            for name, figure in section.figures.items():
                if self.quick:
                    mark_as_quick(figure)
                drawn[name] = inline_svg(figure, section.title)
                # The margins are found now, and finding them is most of the time to draw.
                figure.set_layout_engine("none")
                for kind in ("png", "pdf"):
                    save_figure(figure, folder / f"{name}.{kind}")
        path = folder / "paper.html"
        write_atomically(path, render("paper/page.html", reproduction=self, drawn=drawn))
        return path
