"""`fl-fair predict`: a run's decisions for the rows of a file, as CSV in the same order."""

import csv
import re
import sys
import warnings
from argparse import ArgumentParser, Namespace
from io import StringIO
from typing import TYPE_CHECKING, Any

from fl_fair.cli.arguments import (
    add_reading_arguments,
    check_output_file,
    file_path,
    format_options,
    new_parser,
)
from fl_fair.core.checks import check_whole
from fl_fair.core.errors import FlFairWarning, InputError
from fl_fair.core.names import display
from fl_fair.core.storage import write_atomically
from fl_fair.core.text import printable, spreadsheet_text
from fl_fair.files.formats import READABLE

if TYPE_CHECKING:
    from fl_fair.files.source import ReadOptions
    from fl_fair.rules.rule import Rule

_OWN_COLUMNS = ("row", "prediction", "score", "positive_chance")


def main(arguments: list[str]) -> int:
    given = _parser().parse_intermixed_args(arguments)
    _check(given)

    from fl_fair.data.new_rows import read_new_rows
    from fl_fair.experiments.prediction import Predictor

    predictor = Predictor(given.run, use_rule=given.rule, trust=given.trust_code)
    encoding = predictor.encoding
    # Options that were not given stay as they were for the run's own files.
    read_as = format_options(given) | {"missing": (*encoding.conventions.missing, *given.missing)}
    rows = read_new_rows(given.file, encoding, client=given.client_column, read_as=read_as)
    inputs = [c.name for c in encoding.numeric] + [c.name for c in encoding.categorical]
    kept = _kept_columns(given, inputs, encoding.conventions.read_options(**read_as))
    result = predictor.predict(
        rows, client=given.client, average=given.unknown == "average", seed=given.seed
    )
    classes = [_cell(display(name)) for name in encoding.classes]
    columns = {"row": rows.row_numbers.tolist(), **kept}
    columns["prediction"] = [classes[at] for at in result.decisions.tolist()]
    for name, values in (("score", result.scores), ("positive_chance", result.chances)):
        if values is not None:
            columns[name] = [f"{value:.6g}" for value in values.tolist()]
    text = StringIO()
    csv.writer(text, lineterminator="\n").writerows([columns, *zip(*columns.values(), strict=True)])
    for note in _notes(predictor.rule, len(rows), given.seed) if predictor.rule else ():
        print(printable(note), file=sys.stderr)
    if given.output is None:
        sys.stdout.write(text.getvalue())
    else:
        write_atomically(given.output, text.getvalue())
        source = "model and rule" if predictor.rule else "model alone"
        print(printable(f"Wrote {given.output}: {len(rows):,} rows, decided by the {source}."))
    return 0


def _notes(rule: "Rule", rows: int, seed: int | None) -> list[str]:
    from fl_fair.rules.fitting import NEW_ROWS
    from fl_fair.rules.rule import BATCH_ROWS

    warned = rule.warning or ""
    every = dict.fromkeys([*rule.notes, rule.guarantee or NEW_ROWS])
    notes = [note for note in every if note not in warned]
    if seed is None and rows < BATCH_ROWS and not rule.deterministic:
        notes.append(
            f"The file has under {BATCH_ROWS} rows, so its random decisions are drawn anew each "
            "time. Give --seed to repeat them."
        )
    return notes


def _parser() -> ArgumentParser:
    parser = new_parser(
        "predict",
        "Apply a run's encoding, model and rule to new rows. The result is CSV, with "
        "the rows in their order.",
    )
    add, path = parser.add_argument, file_path
    add("run", type=path, metavar="RUN", help="a run directory")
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
    add("--no-rule", dest="rule", action="store_false", help="use the model alone")
    add("--trust-code", action="store_true", help="import the model._target_ that the run names")
    add_reading_arguments(parser)
    return parser


def _check(given: Namespace) -> None:
    if given.seed is not None:
        check_whole("--seed", given.seed, least=0)
    for name in set(given.keep).intersection(_OWN_COLUMNS):
        raise InputError(f"Cannot --keep {name!r}: the output has a column of that name.")
    if (output := given.output) is None:
        return
    if output.suffix.lower() in (".xlsx", ".parquet", ".tsv", ".gz", ".json"):
        raise InputError(f"The output is CSV, so name it {output.with_suffix('.csv').name}.")
    check_output_file(given, [given.file], "the file to predict for")


def _kept_columns(given: Namespace, inputs: list[str], options: "ReadOptions") -> dict[str, Any]:
    from fl_fair.files.reader import read_table

    if not given.keep:
        return {}
    with warnings.catch_warnings():
        # The first reading of this file has given the same warnings.
        warnings.simplefilter("ignore", FlFairWarning)
        table = read_table(given.file, required=[*inputs, *given.keep], options=options)
    kept = {}
    for name in given.keep:
        codes, texts = table.cells(name)
        cells = list(map(_cell, texts))
        kept[_cell(name)] = [cells[code] for code in codes.tolist()]
    return kept


def _cell(text: str) -> str:
    """Text that neither a spreadsheet nor a terminal acts on. A plain number stays one."""
    return text if re.fullmatch(r"-[0-9.]+", text) else spreadsheet_text(printable(text))
