"""An audit or a run in the terminal. Users' text is never read as markup."""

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
from fl_fair.analysis.auditing.diagnosis import FROM_DECISIONS
from fl_fair.analysis.decomposition import PARTS
from fl_fair.core.text import printable
from fl_fair.report import tables
from fl_fair.report.formats import coverage, paragraphs
from fl_fair.report.palette import COLOURS, SKY, VERMILION
from fl_fair.report.subject import Subject, subject_of_run
from fl_fair.report.tables import Badge, TextTable
from fl_fair.runs import layout
from fl_fair.runs.reading import RunFiles
from fl_fair.runs.recorder import Round
from fl_fair.runs.summary import StoredAudit

_MOST_GROUPS = 12
_MOST_CLIENTS = 8
_WIDEST = 100
_TONES = {"good": SKY, "bad": VERMILION, "plain": "dim"}


def print_audit(subject: Subject) -> None:
    """Print the verdict, the figures, the groups, the worst clients and the diagnosis."""
    with _view() as view:
        view.opening(subject)
        if (audit := subject.audit) is not None:
            groups = tables.groups_table(audit)
            view.table(TextTable(groups.headings, groups.rows[:_MOST_GROUPS]), len(groups.rows))
            if (count := len(audit.clients)) > 1:
                view.table(tables.clients_table(audit, _MOST_CLIENTS, brief=True), count)
            view.sentences("-", paragraphs(audit.diagnosis))
        view.sentences("!", subject.cautions)


def print_closing_summary(run: RunFiles) -> None:
    """Print a run's verdict and figures, the sentences that add to them, and where it was saved."""
    subject = subject_of_run(run)
    print()
    with _view() as view:
        view.opening(subject)
        if (audit := subject.audit) is not None:
            remedy = subject.rule_notes if subject.before else _remedy(audit)
            overrides = [sentence for sentence in audit.diagnosis[-1:] if "try next:" in sentence]
            view.sentences("-", [*remedy, *overrides, *subject.sent])
        view.sentences("!", subject.cautions)
    print(f"\nSaved in {printable(str(run.path))}")
    if (report := run.path / layout.REPORT).is_file():
        print(f"Report:  {printable(str(report))}")


def _remedy(audit: Audit | StoredAudit) -> list[str]:
    """What the fix for all budgets would leave, if the model is over one and it was priced."""
    if audit.outcome != "over" or not audit.fixes or (fix := audit.fixes[-1]).cost is None:
        return []
    target = "both budgets" if fix.target == "both" else f"the {fix.target} budget"
    limit = FROM_DECISIONS in audit.diagnosis
    return [
        f"Adjusting the model's decisions to meet {target} would leave {'at least ' * limit}about "
        f"{fix.accuracy:.1%} accuracy.",
        *[FROM_DECISIONS] * limit,
    ]


class _View:
    def __init__(self) -> None:
        self.console = Console(markup=False, emoji=False, highlight=False)
        self.console.width = min(self.console.width, _WIDEST) if sys.stdout.isatty() else _WIDEST

    def opening(self, subject: Subject) -> None:
        self._paragraph("", subject.verdict, "bold")
        self._paragraph("", ", ".join(subject.facts), "dim")
        self.sentences("!", subject.alerts)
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
        drawn.add_column(table.headings[0], max_width=40, overflow="fold")
        for heading in table.headings[1:]:
            drawn.add_column(heading, justify="right", overflow="fold")
        if has_badges := any(row.badges for row in table.rows):
            drawn.add_column(overflow="fold")
        for row in table.rows:
            title = Text(printable(row.title))
            if row.key in PARTS:
                title = Text(f"  {row.title}", COLOURS[row.key])
            drawn.add_row(title, *row.cells, *[_badges(row.badges)] * has_badges)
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
        if sys.stdout.isatty():  # In a pipe, a sentence stays on one line, for grep.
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
        text = text.replace("–", "-").encode(encoding, "backslashreplace").decode(encoding)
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
