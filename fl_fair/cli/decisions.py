"""The options of the commands that decide rows, and the CSV that `predict` and `apply` write."""

import csv
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Sequence
from io import StringIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fl_fair.cli.arguments import add_reading_arguments, check_output_file, file_path
from fl_fair.core.errors import InputError
from fl_fair.core.names import Name, display
from fl_fair.core.storage import write_atomically
from fl_fair.core.text import printable, spreadsheet_text
from fl_fair.core.validation import Whole, validate
from fl_fair.tables.formats import READABLE

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from fl_fair.rules.rule import Rule
    from fl_fair.tables.table import FileTable

_OWN_COLUMNS = ("row", "prediction", "score", "positive_chance")


def add_decision_arguments(parser: ArgumentParser) -> None:
    add, path = parser.add_argument, file_path
    add("file", type=path, metavar="FILE", help=f"{READABLE}; it needs no labels")
    add("-o", "--output", type=path, metavar="OUT.csv", help="default: standard output")
    add("--overwrite", action="store_true", help="replace the output if it exists")
    either = parser.add_mutually_exclusive_group().add_argument
    either("--client", metavar="NAME", help="the client whose rule decides every row")
    either("--client-column", metavar="COLUMN", help="the column that names each row's client")
    add(
        "--unknown",
        choices=("error", "average"),
        default="error",
        help="for an unknown client or group: stop (default), or use the mean of the known ones",
    )
    add("--keep", action="append", default=[], metavar="COLUMN", help="copy a column, as an ID")
    add(
        "--seed",
        type=int,
        help="of the random decisions (default: 0, but new draws for a file of under 100 rows)",
    )
    add_reading_arguments(parser)


def add_rule_columns(add: Callable[..., object], *, add_signal: Callable[..., object]) -> None:
    """The columns that a rule reads. `add_signal` adds the two of which it takes one."""
    add_signal("--score", metavar="COLUMN", help="the model's score, on the scale that was counted")
    add_signal("--prediction", metavar="COLUMN", help="its class, for a rule fitted without scores")
    add(
        "--sensitive",
        nargs="+",
        action="extend",
        metavar="COLUMN",
        help="the groups (default: the columns that the rule names)",
    )


def check_decision_arguments(given: Namespace, inputs: Iterable[Path]) -> None:
    if given.seed is not None:
        validate("--seed", given.seed, Whole)
    for name in given.keep:
        if name in _OWN_COLUMNS:
            raise InputError(f"Cannot --keep {name!r}: the output has a column of that name.")
    if (output := given.output) is None:
        return
    if output.suffix.lower() in (".xlsx", ".parquet", ".tsv", ".gz", ".json"):
        raise InputError(f"The output is CSV, so name it {output.with_suffix('.csv').name}.")
    check_output_file(given, inputs, "the file to predict for, or its rule")


def write_decisions(
    given: Namespace,
    rule: "Rule | None",
    *,
    rows: "NDArray[Any]",
    kept: "FileTable | None",
    classes: Sequence[Name],
    decisions: "NDArray[Any]",
    scores: list[str] | None,
    chances: "NDArray[Any] | None",
    source: str,
) -> None:
    """Write a line for each of the file's `rows`. `kept` has the columns to copy."""
    columns: dict[str, list[Any]] = {"row": rows.tolist()}
    for name, (codes, texts) in ((name, kept.cells(name)) for name in given.keep if kept):
        cells = list(map(_cell, texts))
        columns[_cell(name)] = [cells[code] for code in codes.tolist()]
    names = [_cell(display(name)) for name in classes]
    columns["prediction"] = [names[at] for at in decisions.tolist()]
    if scores is not None:
        columns["score"] = scores
    if chances is not None:
        columns["positive_chance"] = [f"{value:.6g}" for value in chances.tolist()]
    text = StringIO()
    csv.writer(text, lineterminator="\n").writerows([columns, *zip(*columns.values(), strict=True)])
    if rule:
        for note in _notes(rule, len(rows), given.seed):
            print(printable(note), file=sys.stderr)
    if given.output is None:
        sys.stdout.write(text.getvalue())
    else:
        write_atomically(given.output, text.getvalue(), overwrite=given.overwrite)
        print(printable(f"Wrote {given.output}: {len(rows):,} rows, decided by the {source}."))


def _notes(rule: "Rule", rows: int, seed: int | None) -> list[str]:
    from fl_fair.rules.decider import BATCH_ROWS

    notes = rule.further_notes
    if seed is None and rows < BATCH_ROWS and not rule.deterministic:
        notes.append(
            f"The file has under {BATCH_ROWS} rows, so its random decisions are drawn anew each "
            "time. Give --seed to repeat them."
        )
    return notes


def _cell(text: str) -> str:
    """Text that neither a spreadsheet nor a terminal acts on."""
    return spreadsheet_text(printable(text))
