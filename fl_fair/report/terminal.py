"""An audit or a run in the terminal. Users' text is never read as markup."""

import io
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Table as RichTable
from rich.text import Text

from fl_fair.analysis.audit import Audit
from fl_fair.analysis.decomposition import PARTS
from fl_fair.core.text import printable
from fl_fair.report.formats import coverage
from fl_fair.report.outline import (
    Badge,
    Block,
    Figures,
    Paragraph,
    Points,
    Row,
    Screen,
    Section,
    TextTable,
    Tiles,
)
from fl_fair.report.palette import COLOURS, SKY, VERMILION
from fl_fair.report.subject import Subject, subject_of_audit, subject_of_run
from fl_fair.report.words.screen import first_screen
from fl_fair.report.words.sections import BRIEF, sections
from fl_fair.runs import layout
from fl_fair.runs.reading import RunFiles
from fl_fair.runs.recorder import Round

_OF_A_RUN = ("postprocessing", "decomposition", "rounds")
_WIDEST = 100
_PLAIN = str.maketrans("–“”’■", '-""\'#')
_TONES = {"good": SKY, "bad": VERMILION, "plain": "dim"}


def print_audit(subject: Subject) -> None:
    print_report(first_screen(subject), sections(subject, BRIEF))


def print_report(screen: Screen, rest: Iterable[Section]) -> None:
    with _view() as view:
        view.report(screen, rest)


def audit_text(audit: Audit) -> str:
    """What `print_audit` prints, without colours."""
    view, subject = _View(plain=True), subject_of_audit(audit)
    with view.console.capture() as captured:
        view.report(first_screen(subject), sections(subject, BRIEF))
    return _encodable(captured.get()).rstrip()


def print_blocks(title: str, blocks: Iterable[Block]) -> None:
    with _view() as view:
        view.console.print(printable(title), style="bold", soft_wrap=True)
        view.blocks(blocks)


def print_closing_summary(run: RunFiles) -> None:
    """Print a run's opening and figures, and where it was saved."""
    subject = subject_of_run(run)
    print()
    rest = [section for section in sections(subject, BRIEF) if section.name in _OF_A_RUN]
    print_report(first_screen(subject), rest)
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

    def report(self, screen: Screen, rest: Iterable[Section]) -> None:
        self._paragraph("", screen.verdict, "bold")
        for line in filter(None, [", ".join(screen.facts), screen.source]):
            self._paragraph("", line, "dim")
        self._sentences("!", screen.warnings)
        self._part(screen.who_title, screen.who)
        if screen.bars:
            self.console.print()
        for line in screen.bars:
            self.console.print(f"  {line}", soft_wrap=True)
        self._part(screen.terms_title, screen.terms)
        self._part(screen.action_title, [*screen.urgent, *screen.action])
        if screen.advice:
            self._paragraph("- ", screen.advice.sentence)
            self.blocks([Paragraph(screen.advice.command, "command")])
        self._part("Privacy", screen.privacy)
        for section in rest:
            if any(_printed(section.blocks)):
                self.blocks([Paragraph(section.title, "heading"), *section.blocks])
        self._sentences("!", screen.cautions)

    def blocks(self, blocks: Iterable[Block]) -> None:
        for block in _printed(blocks):
            if isinstance(block, TextTable):
                self._table(block)
            elif isinstance(block, Points):
                self._sentences("-", block.sentences)
            elif block.style == "command":  # It is not wrapped, so that it can be copied.
                self.console.print(f"    {printable(block.text)}", soft_wrap=True)
            else:
                self.console.print()
                self._paragraph("", block.text, "bold" if block.style == "heading" else "")

    def _part(self, title: str, sentences: Sequence[str]) -> None:
        if sentences:
            self.blocks([Paragraph(title, "heading")])
        for sentence in sentences:
            self._paragraph("- ", sentence)

    def _table(self, table: TextTable) -> None:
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
        if table.omitted:
            self._paragraph("", f"and {table.omitted:,} more; --json lists them", "dim")

    def _sentences(self, mark: str, sentences: Sequence[str]) -> None:
        if sentences:
            self.console.print()
        for sentence in sentences:
            self._paragraph(f"{mark} ", sentence)

    def _paragraph(self, mark: str, text: str, style: str = "") -> None:
        lines = [printable(text)]
        if self._wraps:  # In a pipe, a sentence stays on one line, for grep.
            lines = textwrap.wrap(lines[0], self.console.width - 2, break_on_hyphens=False)
        body = Text(f"\n{' ' * len(mark)}".join(lines), style)
        self.console.print(
            Text.assemble((mark, VERMILION if "!" in mark else "dim"), body), soft_wrap=True
        )


def _printed(blocks: Iterable[Block]) -> Iterator[Paragraph | Points | TextTable]:
    """The findings, without figures, folded tables, and what only helps to read a page."""
    for block in blocks:
        match block:
            case Figures(beside=beside):
                yield from _printed(beside)
            case Tiles(rows):
                lines = [
                    Row(row.title, [f"{row.cells[0]} {row.cells[1]}", row.cells[2]], row.badges)
                    for row in rows
                    if row.key
                ]
                yield TextTable(["", "Measured", ""], lines)
            case Paragraph(style="plain" | "alert" | "heading" | "command") | TextTable(folded=""):
                yield block
            case Points(sentences) if sentences:
                yield block


def _badges(badges: tuple[Badge, ...]) -> Text:
    return Text(", ").join(Text(badge.text, _TONES[badge.tone]) for badge in badges)


@contextmanager
def _view() -> Iterator[_View]:
    """A view that is printed at the end, in characters that standard output can encode."""
    view = _View()
    with view.console.capture() as captured:
        yield view
    print(_encodable(captured.get()), end="")


def _encodable(text: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    if not encoding.lower().startswith("utf"):
        text = text.translate(_PLAIN).encode(encoding, "backslashreplace").decode(encoding)
    return "\n".join(line.rstrip() for line in text.split("\n"))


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
