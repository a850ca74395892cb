"""A run in the terminal: a line a round, a progress bar, and the closing summary."""

import sys
from types import TracebackType
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from fl_fair.report.formats import coverage
from fl_fair.report.subject import subject_of_run
from fl_fair.report.terminal import print_brief
from fl_fair.runs import layout
from fl_fair.runs.reading import Run
from fl_fair.runs.round import Round
from fl_fair.settings.text import printable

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
    """The lines go to standard output, and the bar to standard error if that is a terminal."""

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

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def show(self, result: Round) -> None:
        if not self._started:
            print(_HEADER)
            self._started = True
        print(round_line(result.to_dict()), flush=True)
        self._bar.update(self._task, completed=result.number)


def round_line(row: dict[str, Any]) -> str:
    cells = [f"{row['round']:>5}", _cell(row["accuracy"], ".2%", 8)]
    cells += [_cell(row[key], ".4f") for key in _BITS] + [_cell(row[key], ".2%") for key in _BOUNDS]
    if row["partial"]:
        cells.append(f" partial: covers {coverage(row['coverage'])} of the rows")
    return " ".join(cells)


def _cell(value: float | None, style: str, width: int = 7) -> str:
    return ("-" if value is None else format(value, style)).rjust(width)


def print_closing_summary(run: Run) -> None:
    print_brief(subject_of_run(run))
    report = run.path / layout.REPORT
    print(f"\nSaved in {printable(str(run.path))}")
    if report.is_file():
        print(f"Report:  {printable(str(report))}")
