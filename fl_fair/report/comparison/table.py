"""The table of a comparison, for a terminal, Markdown, LaTeX or CSV. A cell always stays text."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from io import StringIO

from rich.cells import cell_len

from fl_fair.analysis.decomposition import PARTS, TOTALS
from fl_fair.core.errors import InputError
from fl_fair.core.names import listed, suggest
from fl_fair.core.text import printable, spreadsheet_text
from fl_fair.report.words.phrases import capital
from fl_fair.runs.comparison import MARKS, Comparison, Difference, SeedGroup, Spread
from fl_fair.runs.method_names import PLAIN, averages_plainly
from fl_fair.runs.summary import SCORE_FIGURES, is_number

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
_COLUMN_WIDTH = r"\edef\flwidth{\ifdim\linewidth<3.25in \the\linewidth\else3.25in\fi}"
_OVER_BUDGET = "†"
_EVALUATED_ON = {"validation": "on validation rows, ", "all": "on the rows that were trained on, "}
_SHORT = {"learning_rate": "lr", "beta": "β"}
# Each mark's letter in LaTeX, and what it says of a run.
_MARKS = {
    "personal": ("p", "clients decide with models of their own"),
    "shortfall": ("s", "the method says that it fell short of its aim"),
    "lottery": ("l", "some decisions are drawn by lot"),
    "unlearnt": ("u", "the model is still improving, or barely beats a constant"),
    "constant": ("c", "nearly everybody gets the same decision"),
    "uses_group": ("g", "a decision needs the person's group"),
}


def caption(comparison: Comparison, columns: Sequence[str], *, letters: bool = False) -> str:
    """What the numbers and the marks mean, and how the settings were picked if they were."""
    rows, criterion = comparison.rows, comparison.picked_by
    sizes = {len(row.runs) for row in rows}
    seeds = f"{min(sizes)} seeds" if len(sizes) == 1 else "seeds"
    kept = any("kept_round" in run.summary for row in rows for run in row.runs)
    first, *others = {row.shown("evaluate_on") for row in rows}
    where = "on test rows, " if criterion else "" if others else _EVALUATED_ON.get(first, "")
    text = (
        f"{'One seed' if sizes == {1} else f'Mean ± standard deviation over {seeds}'}, {where}"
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
    sentences = [text, _constants_text(comparison), _rounds_text(rows), _ungrouped_text(rows)]
    sentences.append(shared_marks_text(comparison))
    for mark, (letter, meaning) in _MARKS.items():
        if any(mark in comparison.own_marks(row) for row in rows):
            sentences.append(f"[{letter if letters else mark}] {meaning.capitalize()}.")
    if set(SCORE_FIGURES) & set(columns) and any(row.runs[0].postprocessing for row in rows):
        sentences.append("AUC and loss are the model's, before any post-processing.")
    if any(row.figure(key) is None for row in rows for key in columns):
        sentences.append("A figure with a dash is not recorded, or is undefined for some seed.")
    return " ".join(filter(None, sentences))


def shared_marks_text(comparison: Comparison) -> str:
    meanings = [_MARKS[mark][1] for mark in comparison.shared_marks]
    return f"In every run, {', and '.join(meanings)}." if meanings else ""


def _constants_text(comparison: Comparison) -> str:
    """The settings that differ only between methods. Said once, they keep the rows' names short."""
    methods: dict[str, list[str]] = {}
    for row in sorted(comparison.rows, key=_method_order):
        if text := option_text(row, comparison.constants(row)):
            methods.setdefault(text, []).append(row.method)
    return " ".join(f"{', '.join(dict.fromkeys(own))}: {text}." for text, own in methods.items())


def _rounds_text(rows: Sequence[SeedGroup]) -> str:
    """`rounds=auto` stops FedAvg at its best and no other method, which no setting shows."""
    rounds: dict[str, set[int]] = {}
    for row in sorted(rows, key=_method_order):
        if row.shown("rounds") == "auto":
            rounds.setdefault(row.method, set()).update(len(run.counts) for run in row.runs)
    spans = {method: _span(own) for method, own in rounds.items()}
    methods = {span: [m for m in spans if spans[m] == span] for span in spans.values()}
    if len(methods) < 2:
        return ""
    parts = "; ".join(f"{span} for {', '.join(own)}" for span, own in methods.items())
    return f"The number of rounds was not fixed: {parts}."


def _ungrouped_text(rows: Sequence[SeedGroup]) -> str:
    stored = (run.summary.get("rows_without_group", {}) for row in rows for run in row.runs)
    numbers = {own.get("test", 0) for own in stored}
    return f"Each run leaves out {_span(numbers)} rows without a group." if any(numbers) else ""


def _span(numbers: set[int]) -> str:
    return " to ".join(f"{number:,}" for number in sorted({min(numbers), max(numbers)}))


def difference_caption(comparison: Comparison, columns: Sequence[str]) -> str:
    text = f"Mean difference from {comparison.baseline}, paired by seed, with its 95% t-interval."
    found = (row.difference(key) for row in paired_rows(comparison) for key in columns)
    if not all(each and each.interval for each in found):
        text += " An interval needs two seeds that both have, with unequal differences."
    return text


def row_name(comparison: Comparison, row: SeedGroup) -> str:
    """Such as `FairFed, β=1 [personal]`."""
    return f"{unmarked_name(comparison, row)} {marks_text(comparison, row)}".rstrip()


def unmarked_name(comparison: Comparison, row: SeedGroup) -> str:
    return ", ".join(filter(None, (row.method, option_text(row, comparison.options(row)))))


def marks_text(comparison: Comparison, row: SeedGroup) -> str:
    marks = comparison.own_marks(row)
    return f"[{', '.join(marks)}]" if marks else ""


def with_baseline(comparison: Comparison, name: str) -> Comparison:
    """Give each row the one of that name in its scenario. Where it is plain, a method will do."""
    rows: dict[int, SeedGroup] = {}
    found, wanted = [], name.casefold()
    for scenario in by_scenario(comparison).values():
        named = [(row_name(comparison, row), row) for row in scenario]
        matches = [(own, row) for own, row in named if own.casefold() == wanted] or [
            (own, row)
            for own, row in named
            if wanted in (row.method.casefold(), unmarked_name(comparison, row).casefold())
        ]
        if len(matches) > 1:
            choices = " or ".join(repr(own) for own, _ in matches)
            raise InputError(f"--baseline {name!r} fits several rows. Give {choices}, or --pick.")
        for own, baseline in matches:
            found.append(own)
            rows |= {id(r): replace(r, baseline=baseline) for r in scenario if r is not baseline}
    if not found:
        names = dict.fromkeys(row_name(comparison, row) for row in comparison.rows)
        raise InputError(f"No row is called {name!r}. Choose from: {'; '.join(names)}.")
    notes = list(comparison.notes)
    if len(found) < len(by_scenario(comparison)):
        notes.append(f"Some scenarios have no row {name!r}, and so no differences.")
    if not rows:
        differ = (
            f" The rows differ in {listed(comparison.scenario)}." if comparison.scenario else ""
        )
        raise InputError(
            f"No other row has the scenario of {name!r}, so none can be paired.{differ}"
        )
    return replace(
        comparison,
        rows=[rows.get(id(row), row) for row in comparison.rows],
        notes=notes,
        baseline=found[0] if len(set(found)) == 1 else name,
    )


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
    figures = (each for row in comparison.rows for each in row.figures)
    known = list(dict.fromkeys([*(key for each in figures for key in each), *SCORE_FIGURES]))
    for key in columns:
        if key not in known:
            raise InputError(
                f"No run has a figure {key!r}.{suggest(key, known)} "
                f"Choose from: {', '.join(known)}."
            )


def usual_columns(comparison: Comparison, form: str) -> Sequence[str]:
    """The three parts are left out where the table would be too wide."""
    narrow = form == "latex" or (comparison.baseline and form != "csv")
    return PAPER_COLUMNS if narrow else COLUMNS


def comparison_text(comparison: Comparison, columns: Sequence[str], form: str) -> str:
    """Each table with its caption below it, where `form` is "text" or "markdown"."""
    escape = _markdown if form == "markdown" else printable
    parts = [(comparison_grid(comparison, columns), caption(comparison, columns))]
    if comparison.baseline:
        parts.append(
            (difference_grid(comparison, columns), difference_caption(comparison, columns))
        )
    return "\n".join(f"{getattr(grid, form)()}\n{escape(text)}\n" for grid, text in parts)


def comparison_grid(comparison: Comparison, columns: Sequence[str] = COLUMNS) -> Grid:
    """A row for each scenario, method and setting. FedAvg by itself is not worth a column."""
    plain = all(row.method == PLAIN for row in comparison.rows)
    if plain and not (comparison.picked_by or comparison.baseline):
        return settings_grid(comparison, columns)
    rows = [row for scenario in by_scenario(comparison).values() for row in scenario]
    return _grid(_method_labels(comparison, rows), "seeds", columns, _figure_cells(rows, columns))


def difference_grid(comparison: Comparison, columns: Sequence[str]) -> Grid:
    rows = paired_rows(comparison)
    cells = [
        [
            str(len(row.paired_seeds)),
            *(" ".join(difference_text(key, row.difference(key))).rstrip() for key in columns),
        ]
        for row in rows
    ]
    return _grid(_method_labels(comparison, rows), "pairs", columns, cells)


def paired_rows(comparison: Comparison) -> list[SeedGroup]:
    return [row for rows in by_scenario(comparison).values() for row in rows if row.baseline]


def _method_labels(comparison: Comparison, rows: Sequence[SeedGroup]) -> dict[str, list[str]]:
    labels = {key: [row.shown(key) for row in rows] for key in comparison.scenario}
    labels["method"] = [_method_text(row) for row in rows]
    settings = [option_text(row, comparison.options(row)) for row in rows]
    if any(settings):
        labels["setting"] = settings
    return labels | _marks_column(comparison, rows)


def _method_text(row: SeedGroup) -> str:
    return row.method + _OVER_BUDGET if row.over_budget else row.method


def _marks_column(comparison: Comparison, rows: Sequence[SeedGroup]) -> dict[str, list[str]]:
    marks = [", ".join(m + _in_seeds(row, m) for m in comparison.own_marks(row)) for row in rows]
    return {"marks": marks} if any(marks) else {}


def _in_seeds(row: SeedGroup, mark: str) -> str:
    marked, seeds = row.marks[mark], len(row.runs)
    return f" in {marked} of {seeds}" if marked < seeds else ""


def _figure_cells(rows: Sequence[SeedGroup], columns: Sequence[str]) -> list[list[str]]:
    return [
        [str(len(row.runs)), *(spread_text(key, row.figure(key)) for key in columns)]
        for row in rows
    ]


def _grid(
    labels: dict[str, list[str]], counted: str, columns: Sequence[str], cells: list[list[str]]
) -> Grid:
    """Columns of labels, and then each row's `cells`: how many are `counted`, and its figures."""
    rows = [[*(each[at] or "–" for each in labels.values()), *own] for at, own in enumerate(cells)]
    return Grid([*labels, counted, *map(title, columns)], rows, labels=len(labels))


def by_scenario(comparison: Comparison) -> dict[str, list[SeedGroup]]:
    """The rows of each scenario, with those of one method together and FedAvg's first."""
    found: dict[str, list[SeedGroup]] = {
        scenario_text(row, comparison.scenario): [] for row in comparison.rows
    }
    for row in sorted(comparison.rows, key=_method_order):
        found[scenario_text(row, comparison.scenario)].append(row)
    return found


def _method_order(row: SeedGroup) -> tuple[bool, str]:
    return not averages_plainly(row.settings), row.method


def comparison_latex(comparison: Comparison, columns: Sequence[str] = PAPER_COLUMNS) -> str:
    """A table as wide as a paper's column, with its caption as a note. It needs only booktabs.

    Figures that would leave no room for the labels get a wider table.
    """
    titles = (
        capital(title(key)) + (" (bits)" if key in (*TOTALS, *PARTS) else "") for key in columns
    )
    headings = [re.split("[_ ]", text) for text in titles]
    cells = {
        id(row): [_spread_parts(key, row.figure(key)) for key in columns] for row in comparison.rows
    }
    paired = {
        id(row): [difference_text(key, row.difference(key)) for key in columns]
        for row in paired_rows(comparison)
    }
    # In ems, with a little to spare in Computer Modern, which is wider than Times.
    numbers = 0.0
    for at, words in enumerate(headings):
        widths = [0.54 * max(map(len, words))]
        for mean, spread in (own[at] for own in cells.values()):
            widths.append(0.5 * len(mean) - 0.2 + 0.4 * len(spread) + 0.55 * bool(spread))
        widths += [0.37 * len(own[at][1]) for own in paired.values()]
        numbers += 0.6 + max(widths)
    width = _COLUMN_WIDTH if numbers <= 22 else rf"\def\flwidth{{{numbers + 13:.1f}em}}"

    def across(text: str) -> str:
        spec = r"@{}p{\flwidth}@{}"
        return rf"\multicolumn{{{len(columns) + 1}}}{{{spec}}}{{\raggedright {text}}} \\"

    def line(row: SeedGroup) -> str:
        uneven = any(len(other.runs) != len(row.runs) for other in comparison.rows)
        parts = (
            _method_text(row),
            option_text(row, comparison.options(row)),
            f"seeds: {len(row.runs)}" if uneven else "",
        )
        figures = (
            _latex(mean) + (rf"{{\tiny$\pm${spread}}}" if spread else "")
            for mean, spread in cells[id(row)]
        )
        label = _breakable(", ".join(filter(None, parts)))
        if letters := [_MARKS[m][0] + _in_seeds(row, m) for m in comparison.own_marks(row)]:
            label += f" [{','.join(letters)}]"
        lines = [[rf"\raggedright\hangindent1em {label}", *figures]]
        if row.baseline:
            means, intervals = zip(*paired[id(row)], strict=True)
            lines.append(
                [r"\quad\scriptsize $\Delta$", *(rf"\scriptsize {_latex(t)}" for t in means)]
            )
            lines.append(["", *(rf"\tiny {_latex(text)}" for text in intervals)])
        return "\n".join(" & ".join(each) + r" \\" for each in lines)

    stacked = (r"\shortstack[r]{" + r"\\".join(map(_latex, words)) + "}" for words in headings)
    lines = [
        r"{\footnotesize\setlength{\tabcolsep}{0.3em}" + width + "%",
        rf"\begin{{tabular}}{{@{{}}p{{\dimexpr\flwidth-{numbers:.1f}em\relax}}"
        + "r" * len(columns)
        + "@{}}",
        r"\toprule",
        " & ".join(["Method", *stacked]) + r" \\",
    ]
    for scenario, rows in by_scenario(comparison).items():
        heading = [across(rf"\itshape {_breakable(scenario)}")] if scenario else []
        lines += [r"\midrule", *heading, *map(line, rows)]
    text = _latex(caption(comparison, columns, letters=True))
    if comparison.baseline:
        text += rf" $\Delta$: {_latex(difference_caption(comparison, columns))}"
    note = across(rf"\scriptsize {text}\par")
    return "\n".join([*lines, r"\bottomrule", note, r"\end{tabular}}", ""])


def _breakable(text: str) -> str:
    """LaTeX for text whose long words, such as paths, may be broken between any two letters."""
    words = printable(text).split(" ")
    return " ".join(
        (r"\penalty99{}" if len(word) > 16 else "").join(map(_latex, word)) for word in words
    )


def settings_grid(comparison: Comparison, columns: Sequence[str] = COLUMNS) -> Grid:
    """A column for each setting that varies, with each figure's mean and deviation over seeds."""
    rows = comparison.rows
    labels = {key: [row.shown(key) for row in rows] for key in comparison.varying}
    labels |= _marks_column(comparison, rows)
    return _grid(labels, "seeds", columns, _figure_cells(rows, columns))


def comparison_csv(comparison: Comparison, columns: Sequence[str] = COLUMNS) -> str:
    """The table in full precision. An undefined figure or an unused setting is left empty."""
    text = StringIO()
    writer = csv.writer(text, lineterminator="\n")
    figures = (f"{key}_{statistic}" for key in columns for statistic in ("mean", "std"))
    # Programs read these columns by position too, so whatever else a row needs comes last.
    further = [key for key in comparison.varying if key not in comparison.written]
    flags = ["over_budget"] if comparison.picked_by == "budget" else []
    header = [*comparison.written, "seeds", *figures, "method", *further, *flags, *MARKS]
    if comparison.baseline:
        parts = ("difference", "difference_low", "difference_high")
        header += ["baseline", "pairs", *(f"{key}_{part}" for key in columns for part in parts)]
    writer.writerow(map(_csv_text, header))
    for row in comparison.rows:
        cells: list[object] = [_csv_setting(row, key) for key in comparison.written]
        cells.append(len(row.runs))
        for spread in map(row.figure, columns):
            cells += (spread.mean, spread.deviation) if spread else (None, None)
        cells += [_csv_text(row.method), *(_csv_setting(row, key) for key in further)]
        cells += [*(row.over_budget for _ in flags), *(row.marks[mark] for mark in MARKS)]
        if row.baseline:
            cells += [_csv_text(row_name(comparison, row.baseline)), len(row.paired_seeds)]
            for each in map(row.difference, columns):
                cells += (each.mean, *(each.interval or (None, None))) if each else (None,) * 3
        writer.writerow(cells + [None] * (len(header) - len(cells)))
    return text.getvalue()


def title(key: str) -> str:
    """The heading of a figure's column."""
    if in_percent(key):
        return f"{key} (%)"
    return "AUC" if key == "auc" else key.removesuffix("_disparity")


def in_percent(key: str) -> bool:
    return key.endswith(("accuracy", "accuracy_spread"))


def number_text(key: str, value: float, sign: str = "") -> str:
    """An accuracy in percent, or any other figure to four decimals. `sign` may be "+"."""
    return f"{100 * value:{sign}z.2f}" if in_percent(key) else f"{value:{sign}z.4f}"


def difference_text(key: str, difference: Difference | None) -> tuple[str, str]:
    """The mean, and its interval if it has one."""
    if difference is None:
        return "–", ""
    limits = ", ".join(number_text(key, limit) for limit in difference.interval or ())
    texts = number_text(key, difference.mean, "+"), f"[{limits}]" if limits else ""
    return texts[0].replace("-", "−"), texts[1].replace("-", "−")


def spread_text(key: str, spread: Spread | None) -> str:
    mean, deviation = _spread_parts(key, spread)
    return f"{mean} ± {deviation}" if deviation else mean


def _spread_parts(key: str, spread: Spread | None) -> tuple[str, str]:
    """The mean, and its deviation if it has one."""
    if spread is None:
        return "–", ""
    deviation = "" if spread.deviation is None else number_text(key, spread.deviation)
    return number_text(key, spread.mean), deviation


def _csv_setting(row: SeedGroup, key: str) -> str:
    return row.shown(key) if is_number(row.settings.get(key)) else _csv_text(row.shown(key))


def _csv_text(text: str) -> str:
    return spreadsheet_text(printable(text))
