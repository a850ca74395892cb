"""An audit or a run in the terminal. Users' text is never read as markup."""

import io
import sys
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Table as RichTable
from rich.text import Text

from fl_fair.analysis.audit import Audit
from fl_fair.analysis.decomposition import PARTS
from fl_fair.analysis.survey import Survey
from fl_fair.core.text import printable
from fl_fair.report import measures, tables
from fl_fair.report.formats import coverage
from fl_fair.report.palette import COLOURS, SKY, VERMILION
from fl_fair.report.picture import text_picture
from fl_fair.report.subject import Subject, subject_of_audit, subject_of_run
from fl_fair.report.tables import Badge, TextTable
from fl_fair.report.words import action, explanation
from fl_fair.runs import layout
from fl_fair.runs.reading import RunFiles
from fl_fair.runs.recorder import Round

_MOST_GROUPS = 12
_MOST_CLIENTS = 8
_MOST_PERIODS = 24
_WIDEST = 100
_PLAIN = str.maketrans("–“”", '-""')
_TONES = {"good": SKY, "bad": VERMILION, "plain": "dim"}


def print_audit(subject: Subject) -> None:
    with _view() as view:
        view.audit(subject)


def audit_text(audit: Audit) -> str:
    """What `print_audit` prints, without colours."""
    view = _View(plain=True)
    with view.console.capture() as captured:
        view.audit(subject_of_audit(audit))
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def print_tables(
    title: str, figures: TextTable, shown: Iterable[TextTable], sentences: Iterable[str]
) -> None:
    """Print a title, all `figures`, the first rows of each other table, and some sentences."""
    with _view() as view:
        view.console.print(printable(title), style="bold", soft_wrap=True)
        view.table(figures)
        for table in shown:
            view.table(TextTable(table.headings, table.rows[:_MOST_GROUPS]))
            if (more := len(table.rows) - _MOST_GROUPS) > 0:
                view.console.print(f"and {more:,} more; --json lists them", style="dim")
        view.sentences("-", sentences)


def print_closing_summary(run: RunFiles) -> None:
    """Print a run's opening and figures, the sentences that add to them, and where it was saved."""
    subject = subject_of_run(run)
    print()
    with _view() as view:
        view.opening(subject)
        view.figures(subject)
        view.sentences("-", [*subject.rule_notes, *subject.sent])
        view.sentences("!", subject.cautions)
    print(f"\nSaved in {printable(str(run.path))}")
    if (report := run.path / layout.REPORT).is_file():
        print(f"Report:  {printable(str(report))}")


class _View:
    def __init__(self, *, plain: bool = False) -> None:
        """A `plain` view is the same whatever standard output is."""
        file = io.StringIO() if plain else None
        self.console = Console(
            file=file, markup=False, emoji=False, highlight=False, force_jupyter=False
        )
        self._wraps = sys.stdout.isatty() and not plain
        self.console.width = min(self.console.width, _WIDEST) if self._wraps else _WIDEST
        self._unicode = self.console.encoding.startswith("utf")

    def audit(self, subject: Subject) -> None:
        self.opening(subject)
        if (audit := subject.audit) is not None:
            self.first_rows(tables.groups_table(audit))
            if subject.survey is not None:
                self.survey(subject.survey)
            self.figures(subject)
            if (count := len(audit.clients)) > 1:
                self.table(tables.clients_table(audit, _MOST_CLIENTS, brief=True), count)
            self.sentences("-", [*explanation.explanation(audit), *action.remedies(audit)])
        self.sentences("!", subject.cautions)

    def opening(self, subject: Subject) -> None:
        self._paragraph("", subject.verdict, "bold")
        self._paragraph("", ", ".join(subject.facts), "dim")
        if subject.source:
            self._paragraph("", subject.source, "dim")
        self.sentences("!", subject.warnings)
        if subject.audit is None:
            return
        self._part("Who is worse off", subject.who)
        self.console.print()
        lead, part = subject.lead
        for line in text_picture(lead, "■" if self._unicode else "#", part):
            self.console.print(f"  {line}", soft_wrap=True)
        self._part("What it is judged by", subject.terms)
        self._part("What to do", [*subject.rule_lead, *subject.action])
        if subject.advice:  # A command is not wrapped, so that it can be copied.
            self._paragraph("- ", subject.advice.sentence, "")
            self.console.print(f"    {printable(subject.advice.command)}", soft_wrap=True)
        if subject.privacy:
            self._part("Privacy", subject.privacy)

    def _part(self, title: str, sentences: Iterable[str]) -> None:
        self.console.print()
        self._paragraph("", title, "bold")
        for sentence in sentences:
            self._paragraph("- ", sentence, "")

    def survey(self, survey: Survey) -> None:
        audit = survey.audit
        self._part("Impact ratios", [measures.impact_meaning(audit, survey.unknown_rows)])
        self.first_rows(measures.impact_table(audit))
        if (sites := measures.sites_table(audit, _MOST_GROUPS)).rows:
            lines = sum(row.client is not None for row in audit.impact)
            self.table(TextTable(sites.headings, sites.rows[:_MOST_GROUPS]), lines)
        if audit.error_rates:
            self._part("What a prediction means", [])
            self.first_rows(measures.precision_table(audit))
        if survey.calibration is not None:
            self._part("Calibration", [measures.calibration_summary(survey.calibration)])
            self.first_rows(measures.calibration_table(survey.calibration))
        if survey.periods:
            self._part("Over time", measures.change_sentences(survey))
            periods = measures.audits_table("Period", survey.periods)
            self.table(
                TextTable(periods.headings, periods.rows[-_MOST_PERIODS:]), len(periods.rows)
            )
        for part in survey.each.values():
            meaning = measures.impact_meaning(part.audit, part.unknown_rows)
            changes = measures.change_sentences(part) if part.periods else []
            self._part(f"By {part.title} alone", [part.audit.verdict, *changes, meaning])
            self.first_rows(measures.impact_table(part.audit))
        if survey.each:
            self.table(measures.columns_table(survey))
        if survey.each or survey.periods:
            self._part(f"All rows, by {survey.title}", [])

    def first_rows(self, table: TextTable) -> None:
        self.table(TextTable(table.headings, table.rows[:_MOST_GROUPS]), len(table.rows))

    def figures(self, subject: Subject) -> None:
        if subject.audit is None:
            return
        if budgets := tables.budget_rows(subject.audit):
            self.table(TextTable(["", "Measured", "Budget"], budgets))
        self.table(tables.figures_table(subject.audit, subject.before))

    def table(self, table: TextTable, of: int = 0) -> None:
        drawn = RichTable(
            box=box.SIMPLE_HEAD,
            show_edge=False,
            padding=(0, 1, 0, 0),
            header_style="",
            border_style="dim",
        )
        # Wide enough not to break a name within a word.
        words = [len(word) for row in table.rows for word in row.title.split()]
        least = min(max(words, default=0), 20)
        drawn.add_column(table.headings[0], min_width=least, max_width=40, overflow="fold")
        for heading in table.headings[1:]:
            drawn.add_column(printable(heading), justify="right", overflow="fold")
        if has_badges := any(row.badges for row in table.rows):
            drawn.add_column(overflow="fold")
        for row in table.rows:
            title = Text(printable(row.title))
            if row.key in PARTS:
                title = Text(f"  {row.title}", COLOURS[row.key])
            drawn.add_row(title, *row.cells, *([_badges(row.badges)] if has_badges else []))
        self.console.print()
        self.console.print(drawn)
        if of > len(table.rows):
            more = f"and {of - len(table.rows):,} more; --report and --json list them"
            self._paragraph("", more, "dim")

    def sentences(self, mark: str, sentences: Iterable[str]) -> None:
        for position, sentence in enumerate(sentences):
            if not position:
                self.console.print()
            self._paragraph(f"{mark} ", sentence, "")

    def _paragraph(self, mark: str, text: str, style: str) -> None:
        lines = [printable(text)]
        if self._wraps:  # In a pipe, a sentence stays on one line, for grep.
            lines = textwrap.wrap(lines[0], self.console.width - 2, break_on_hyphens=False)
        body = Text(f"\n{' ' * len(mark)}".join(lines), style)
        self.console.print(
            Text.assemble((mark, VERMILION if "!" in mark else "dim"), body), soft_wrap=True
        )


def _badges(badges: tuple[Badge, ...]) -> Text:
    return Text(", ").join(Text(badge.text, _TONES[badge.tone]) for badge in badges)


@contextmanager
def _view() -> Iterator[_View]:
    """A view that is printed at the end, in characters that standard output can encode."""
    view = _View()
    with view.console.capture() as captured:
        yield view
    text, encoding = captured.get(), sys.stdout.encoding or "utf-8"
    if not encoding.lower().startswith("utf"):
        text = text.translate(_PLAIN).encode(encoding, "backslashreplace").decode(encoding)
    print("\n".join(line.rstrip() for line in text.split("\n")), end="")


_BITS = {
    "global_disparity": "global",
    "local_disparity": "local",
    "unique": "unique",
    "redundant": "redund.",
    "masked": "masked",
}
_BOUNDS = {
    "ceiling_accuracy": "ceiling",
    "derived_accuracy": "derived",
    "derived_accuracy_at_own_disparity": "at own",
}
_HEADER = (
    f"{'':15}{' disparity in bits ':-^39} {' best accuracy ':-^23}\n"
    f"round accuracy {' '.join(f'{title:>7}' for title in (*_BITS.values(), *_BOUNDS.values()))}"
)


class RoundProgress:
    """Prints a line for each round, and draws a bar on standard error if that is a terminal."""

    def __init__(self, rounds: int) -> None:
        console = Console(stderr=True)
        self._bar = Progress(
            "round",
            MofNCompleteColumn(),
            BarColumn(),
            TimeElapsedColumn(),
            console=console,
            transient=True,
            disable=not console.is_terminal,
            redirect_stdout=sys.stdout.isatty(),
        )
        self._task = self._bar.add_task("", total=rounds)
        self._started = False

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def show(self, result: Round) -> None:
        if not self._started:
            print(_HEADER)
            self._started = True
        print(_round_line(result.to_dict()), flush=True)
        self._bar.update(self._task, completed=result.number)


def _round_line(row: dict[str, Any]) -> str:
    cells = [f"{row['round']:>5}", _cell(row["accuracy"], ".2%", 8)]
    cells += [_cell(row[key], ".4f") for key in _BITS] + [_cell(row[key], ".2%") for key in _BOUNDS]
    if row["partial"]:
        cells.append(f" partial: covers {coverage(row['coverage'])} of the rows")
    return " ".join(cells)


def _cell(value: float | None, style: str, width: int = 7) -> str:
    return ("-" if value is None else format(value, style)).rjust(width)
