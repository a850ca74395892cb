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
from fl_fair.runs.method_names import PLAIN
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
    "β": r"$\beta$",
    "†": r"$^\dagger$",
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
PAPER_COLUMNS = ("accuracy", *TOTALS)
# A column of a two-column paper, or the line's own width where that is less.
_SET_WIDTH = r"\edef\flwidth{\ifdim\linewidth<3.25in \the\linewidth\else3.25in\fi}"
_OVER_BUDGET = "†"
_SHORT = {"learning_rate": "lr", "beta": "β"}


def caption(comparison: Comparison) -> str:
    """What the table's numbers are, and how its settings were picked if they were."""
    rows, criterion = comparison.rows, comparison.picked_by
    sizes = {len(row.runs) for row in rows}
    seeds = f"{min(sizes)} seeds" if len(sizes) == 1 else "seeds"
    kept = any("kept_round" in run.summary for row in rows for run in row.runs)
    text = (
        f"{'One seed' if sizes == {1} else f'Mean ± standard deviation over {seeds}'}, "
        f"{'on test rows, ' if criterion else ''}"
        f"in the {'round that each run kept' if kept else 'last round'}. Disparities are in bits."
    )
    if criterion:
        measure = "balanced accuracy" if criterion == "balanced_accuracy" else "accuracy"
        text += f" Each method has its setting with the highest mean {measure} on validation rows"
        if criterion == "budget":
            text += f", among those within {_budget_text(rows)} there"
        text += "."
    if any(row.over_budget for row in rows):
        text += f" {_OVER_BUDGET} No setting is within the budget, and this one exceeds it least."
    return text


def _budget_text(rows: Sequence[SeedGroup]) -> str:
    def limits(row: SeedGroup) -> str:
        unit = {"gap": "as a gap", "ratio": "as a ratio"}.get(row.shown("bound.unit"), "bits")
        found = [
            f"{side} {row.shown(key)} {unit}"
            for side in ("global", "local")
            if is_number(row.settings.get(key := f"bound.{side}_budget"))
        ]
        return ", ".join(found) or "no limit"

    first, *others = set(map(limits, rows))
    return "its budget" if others else f"the budget ({first})"


def option_text(row: SeedGroup, keys: Sequence[str]) -> str:
    """These settings in brief, such as `β=0.1, hidden=[8]`. A section is named only if needed."""
    ends = [key.rpartition(".")[2] for key in keys]
    parts = []
    for key, end in zip(keys, ends, strict=True):
        name = _SHORT.get(end, end)
        if sum(other.endswith(f".{end}") for other in row.settings) > 1 and "." in key:
            name = name if key.startswith("training.") else f"{key.split('.')[0]}.{name}"
        parts.append(f"{name}={row.shown(key)}")
    return ", ".join(parts)


def scenario_text(row: SeedGroup, keys: Sequence[str]) -> str:
    return ", ".join(f"{key}={row.shown(key)}" for key in keys if key in row.settings)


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
    """A row for each scenario, method and setting. FedAvg by itself is not worth a column."""
    if not comparison.picked_by and all(row.method == PLAIN for row in comparison.rows):
        return settings_grid(comparison, columns)
    tuned = any(map(comparison.options, comparison.rows))
    labels = [*comparison.scenario, "method", *(["setting"] if tuned else [])]
    rows = [
        [
            *(row.shown(key) or "–" for key in comparison.scenario),
            row.method + _OVER_BUDGET if row.over_budget else row.method,
            *([option_text(row, comparison.options(row)) or "–"] if tuned else []),
            str(len(row.runs)),
            *(spread_text(key, row.figure(key)) for key in columns),
        ]
        for scenario in by_scenario(comparison).values()
        for row in scenario
    ]
    return Grid([*labels, "seeds", *map(title, columns)], rows, labels=len(labels))


def by_scenario(comparison: Comparison) -> dict[str, list[SeedGroup]]:
    """The rows of each scenario, with those of one method together and FedAvg's first."""
    found: dict[str, list[SeedGroup]] = {
        scenario_text(row, comparison.scenario): [] for row in comparison.rows
    }
    for row in sorted(comparison.rows, key=_method_order):
        found[scenario_text(row, comparison.scenario)].append(row)
    return found


def _method_order(row: SeedGroup) -> tuple[bool, str]:
    return row.method.split(" + ")[0] != PLAIN, row.method


def comparison_latex(comparison: Comparison, columns: Sequence[str] = PAPER_COLUMNS) -> str:
    """A table as wide as a paper's column, with its caption as a note. It needs only booktabs.

    Figures that would leave no room for the labels get a plain, wide table instead.
    """
    titles = (
        title(key).capitalize() + (" (bits)" if key in (*TOTALS, *PARTS) else "") for key in columns
    )
    headings = [re.split("[_ ]", text) for text in titles]
    cells = {
        id(row): [spread_text(key, row.figure(key)).partition(" ± ") for key in columns]
        for row in comparison.rows
    }
    # In ems, with a little to spare in Computer Modern, which is wider than Times.
    numbers = sum(
        0.6
        + max(
            0.54 * max(map(len, words)),
            *(
                0.5 * len(mean) - 0.2 + 0.4 * len(spread) + 0.55 * bool(sign)
                for mean, sign, spread in own
            ),
        )
        for words, *own in zip(headings, *cells.values(), strict=True)
    )
    if numbers > 22:
        return f"% {caption(comparison)}\n{comparison_grid(comparison, columns).latex()}"

    def across(text: str) -> str:
        spec = r"@{}p{\flwidth}@{}"
        return rf"\multicolumn{{{len(columns) + 1}}}{{{spec}}}{{\raggedright {text}}} \\"

    def line(row: SeedGroup) -> str:
        uneven = any(len(other.runs) != len(row.runs) for other in comparison.rows)
        parts = (
            row.method + _OVER_BUDGET if row.over_budget else row.method,
            option_text(row, comparison.options(row)),
            f"seeds: {len(row.runs)}" if uneven else "",
        )
        figures = (
            _latex(mean) + (rf"{{\tiny$\pm${spread}}}" if sign else "")
            for mean, sign, spread in cells[id(row)]
        )
        label = _breakable(", ".join(filter(None, parts)))
        return " & ".join([rf"\raggedright\hangindent1em {label}", *figures]) + r" \\"

    stacked = (r"\shortstack[r]{" + r"\\".join(map(_latex, words)) + "}" for words in headings)
    lines = [
        r"{\footnotesize\setlength{\tabcolsep}{0.3em}" + _SET_WIDTH + "%",
        rf"\begin{{tabular}}{{@{{}}p{{\dimexpr\flwidth-{numbers:.1f}em\relax}}"
        + "r" * len(columns)
        + "@{}}",
        r"\toprule",
        " & ".join(["Method", *stacked]) + r" \\",
    ]
    for scenario, rows in by_scenario(comparison).items():
        heading = [across(rf"\itshape {_breakable(scenario)}")] if scenario else []
        lines += [r"\midrule", *heading, *map(line, rows)]
    note = across(rf"\scriptsize {_latex(caption(comparison))}\par")
    return "\n".join([*lines, r"\bottomrule", note, r"\end{tabular}}", ""])


def _breakable(text: str) -> str:
    """LaTeX for text whose long words, such as paths, may be broken between any two letters."""
    words = printable(text).split(" ")
    return " ".join(
        (r"\penalty99{}" if len(word) > 16 else "").join(map(_latex, word)) for word in words
    )


def settings_grid(comparison: Comparison, columns: Sequence[str] = COLUMNS) -> Grid:
    """A column for each setting that varies, with each figure's mean and deviation over seeds."""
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
    """The table in full precision. An undefined figure or an unused setting is left empty."""
    text = StringIO()
    writer = csv.writer(text, lineterminator="\n")
    figures = (f"{key}_{statistic}" for key in columns for statistic in ("mean", "std"))
    # Programs read these columns by position too, so whatever else a row needs comes last.
    further = [key for key in comparison.varying if key not in comparison.written]
    flags = ["over_budget"] if comparison.picked_by == "budget" else []
    header = [*comparison.written, "seeds", *figures, "method", *further, *flags]
    writer.writerow(map(_csv_text, header))
    for row in comparison.rows:
        cells: list[object] = [_csv_setting(row, key) for key in comparison.written]
        cells.append(len(row.runs))
        for spread in map(row.figure, columns):
            cells += (spread.mean, spread.deviation) if spread else (None, None)
        cells += [_csv_text(row.method), *(_csv_setting(row, key) for key in further)]
        writer.writerow(cells + [row.over_budget] * len(flags))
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
