"""The table of a comparison, for a terminal, Markdown, LaTeX or CSV. A cell always stays text."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from io import StringIO

from rich.cells import cell_len

from fl_fair.analysis.decomposition import PARTS, TOTALS
from fl_fair.core.checks import suggest
from fl_fair.core.errors import InputError
from fl_fair.core.text import printable, spreadsheet_text
from fl_fair.runs.comparison import Comparison, SeedGroup, Spread
from fl_fair.runs.summary import delivered_figures, is_number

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
    """A table of text, which each public method writes in the format of its name."""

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


COLUMNS = ("accuracy", *TOTALS, *PARTS)
CAPTION = "Mean ± standard deviation over seeds, in the last round. Disparities are in bits."


def check_columns(comparison: Comparison, columns: Sequence[str]) -> None:
    """Refuse a column that names no figure of any run."""
    runs = [run for row in comparison.rows for run in row.runs]
    known = list(dict.fromkeys(key for run in runs for key in delivered_figures(run)))
    for key in columns:
        if key not in known:
            raise InputError(
                f"No run has a figure {key!r}.{suggest(key, known)} "
                f"Choose from: {', '.join(known)}."
            )


def comparison_grid(comparison: Comparison, columns: Sequence[str] = COLUMNS) -> Grid:
    """A row for each setting, with each figure's mean and deviation over seeds."""
    rows = [
        [
            *(row.shown(key) or "–" for key in comparison.varying),
            str(len(row.runs)),
            *(spread_text(key, row.figure(key)) for key in columns),
        ]
        for row in comparison.rows
    ]
    header = [*comparison.varying, "seeds", *map(title, columns)]
    return Grid(header, rows, labels=len(comparison.varying))


def comparison_csv(comparison: Comparison, columns: Sequence[str] = COLUMNS) -> str:
    """The table in full precision. A figure that is undefined is left empty."""
    text = StringIO()
    writer = csv.writer(text, lineterminator="\n")
    figures = (f"{key}_{statistic}" for key in columns for statistic in ("mean", "std"))
    writer.writerow(map(_csv_text, [*comparison.varying, "seeds", *figures]))
    for row in comparison.rows:
        cells: list[object] = [_csv_setting(row, key) for key in comparison.varying]
        cells.append(len(row.runs))
        for spread in map(row.figure, columns):
            cells += (spread.mean, spread.deviation) if spread else (None, None)
        writer.writerow(cells)
    return text.getvalue()


def title(key: str) -> str:
    """The heading of a figure's column."""
    return f"{key} (%)" if key.endswith("accuracy") else key.removesuffix("_disparity")


def number_text(key: str, value: float) -> str:
    """An accuracy in percent, or any other figure to four decimals."""
    return f"{100 * value:z.2f}" if key.endswith("accuracy") else f"{value:z.4f}"


def spread_text(key: str, spread: Spread | None) -> str:
    if spread is None:
        return "–"
    mean = number_text(key, spread.mean)
    return mean if spread.deviation is None else f"{mean} ± {number_text(key, spread.deviation)}"


def _csv_setting(row: SeedGroup, key: str) -> str:
    return row.shown(key) if is_number(row.settings.get(key)) else _csv_text(row.shown(key))


def _csv_text(text: str) -> str:
    return spreadsheet_text(printable(text))
