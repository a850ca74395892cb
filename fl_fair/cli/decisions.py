"""The options of the commands that decide rows, and the CSV that `predict` and `apply` write."""

import csv
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Iterator, Sequence
from io import StringIO
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from fl_fair.cli.arguments import add_reading_arguments, check_output_file, file_path
from fl_fair.core.errors import InputError, RunError
from fl_fair.core.names import Name, display
from fl_fair.core.storage import write_atomically
from fl_fair.core.text import printable, spreadsheet_text
from fl_fair.core.validation import Whole, validate
from fl_fair.tables.formats import READABLE

if TYPE_CHECKING:
    from fl_fair.rules.decider import Lots, Piece
    from fl_fair.rules.rule import Rule
    from fl_fair.tables.table import FileTable

_OWN_COLUMNS = ("row", "prediction", "score", "positive_chance")


def add_decision_arguments(parser: ArgumentParser) -> None:
    add, path = parser.add_argument, file_path
    add("file", type=path, metavar="FILE", help=f"{READABLE}; it needs no labels")
    add("-o", "--output", type=path, metavar="OUT.csv", help="the decisions (default: stdout)")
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
    pieces: Iterable[tuple["FileTable", "Piece"]],
    *,
    classes: Sequence[Name],
    score_text: Callable[[float], str],
    source: str,
) -> None:
    """Draw the lots, and write a line for each row of the `pieces`.

    The lots depend on all rows, and an error in the last one must leave no output. So the pieces
    wait in a file without a name, which is beside the output since /tmp is often held in memory.
    """
    import numpy as np
    import pyarrow as pa

    from fl_fair.rules.rule import draw

    names = np.array([_cell(display(name)) for name in classes], dtype=object)

    def texts(waiting: IO[bytes], luck: np.random.Generator) -> Iterator[str]:
        waiting.seek(0)
        for number, batch in enumerate(pa.ipc.open_stream(waiting)):
            columns: dict[str, Iterable[Any]] = {"row": batch["row"].to_numpy().tolist()}
            for name in given.keep:
                cells = np.array([*map(_cell, batch[name].dictionary.to_pylist())], dtype=object)
                columns[_cell(name)] = cells[batch[name].indices.to_numpy()]
            chances = batch["prediction"].flatten().to_numpy().reshape(len(batch), -1)
            columns["prediction"] = names[draw(chances, luck)]
            if "score" in batch.schema.names:
                columns["score"] = map(score_text, batch["score"].to_numpy().tolist())
            if rule:
                columns["positive_chance"] = map(
                    "{:.6g}".format, chances[:, rule.positive].tolist()
                )
            writer = csv.writer(text := StringIO(), lineterminator="\n")
            if number == 0:
                writer.writerow(columns)
            writer.writerows(zip(*columns.values(), strict=True))
            yield text.getvalue()

    folder = given.output.resolve().parent if given.output else tempfile.gettempdir()
    try:
        with tempfile.TemporaryFile(dir=folder) as waiting:
            lots = _set_aside(pieces, given.keep, waiting)
            lines = texts(waiting, lots.generator("auto" if given.seed is None else given.seed))
            for note in _notes(rule, lots.rows, given.seed) if rule else ():
                print(printable(note), file=sys.stderr)
            if given.output is None:
                for text in lines:
                    sys.stdout.write(text)
                return
            write_atomically(given.output, lines, overwrite=given.overwrite)
    except InputError:  # A missing file is an OSError too.
        raise
    except OSError as error:
        place = given.output or f"in {folder}, which TMPDIR can change"
        raise RunError(f"Cannot write {place}: {error.strerror or error}.") from error
    print(printable(f"Wrote {given.output}: {lots.rows:,} rows, decided by the {source}."))


def _set_aside(
    pieces: Iterable[tuple["FileTable", "Piece"]], keep: Sequence[str], file: IO[bytes]
) -> "Lots":
    """Store the output's columns, with each row's chances in place of its prediction."""
    import pyarrow as pa

    from fl_fair.rules.decider import Lots

    lots, stream = Lots(), None
    for table, (scores, chances, inputs) in pieces:
        lots.add(chances, *inputs)
        columns = {"row": table.row_numbers, **{name: table.array(name) for name in keep}}
        columns["prediction"] = pa.FixedSizeListArray.from_arrays(chances.ravel(), chances.shape[1])
        batch = pa.record_batch(columns if scores is None else columns | {"score": scores})
        stream = stream or pa.ipc.new_stream(file, batch.schema)
        stream.write_batch(batch)
    return lots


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
