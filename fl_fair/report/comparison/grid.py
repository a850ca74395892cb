"""A table of text, written for a terminal, Markdown or LaTeX. In each, a cell stays text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from rich.cells import cell_len

from fl_fair.settings.text import printable

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # A row that starts with one of these would be read as an argument of the \\ before it.
    **{character: f"{{{character}}}" for character in "[]*"},
    **{character: f"${character}$" for character in "<>|"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    "–": "--",
    "−": "$-$",
    "α": r"$\alpha$",
    "λ": r"$\lambda$",
    "Ŷ": r"$\hat{Y}$",
}


@dataclass(frozen=True)
class Grid:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int  # how many columns come before the numbers

    def text(self) -> str:
        header, *rows = self._aligned([list(map(printable, row)) for row in self._all()])
        rule = ["-" * cell_len(cell) for cell in header]
        return "".join("  ".join(row).rstrip() + "\n" for row in (header, rule, *rows))

    def markdown(self) -> str:
        header, *rows = self._aligned([list(map(_markdown, row)) for row in self._all()])
        rule = [
            "-" * max(cell_len(cell) - 1, 2) + ("-" if column < self.labels else ":")
            for column, cell in enumerate(header)
        ]
        return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))

    def latex(self) -> str:
        """A `tabular` for the booktabs package."""
        cells = self._aligned([list(map(_latex, row)) for row in self._all()])
        header, *rows = (" & ".join(row) + r" \\" for row in cells)
        columns = "l" * self.labels + "r" * (len(self.header) - self.labels)
        body = [r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
        return "\n".join([rf"\begin{{tabular}}{{{columns}}}", *body, r"\end{tabular}", ""])

    def _all(self) -> list[Sequence[str]]:
        return [self.header, *self.rows]

    def _aligned(self, rows: list[list[str]]) -> list[list[str]]:
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

        def padded(column: int, cell: str) -> str:
            space = " " * (widths[column] - cell_len(cell))
            return cell + space if column < self.labels else space + cell

        return [[padded(*cell) for cell in enumerate(row)] for row in rows]


def _markdown(text: str) -> str:
    # An underscore inside a word starts no emphasis.
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


def _latex(text: str) -> str:
    return printable(text).translate(str.maketrans(_LATEX))
