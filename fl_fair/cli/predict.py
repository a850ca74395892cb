"""`fl-fair predict`: a run's decisions for the rows of a file, as CSV in the same order."""

import warnings
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from fl_fair.cli.arguments import (
    file_path,
    format_options,
    new_parser,
)
from fl_fair.cli.decisions import add_decision_arguments, check_decision_arguments, write_decisions
from fl_fair.core.errors import FlFairWarning

if TYPE_CHECKING:
    from fl_fair.tables.source import ReadOptions
    from fl_fair.tables.table import FileTable


def main(arguments: list[str]) -> int:
    given = _parser().parse_intermixed_args(arguments)
    check_decision_arguments(given, [given.file])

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
        rows,
        client=given.client,
        average=given.unknown == "average",
        seed=given.seed,
        shared=given.shared_model,
        unfinished=given.unfinished,
    )
    write_decisions(
        given,
        predictor.rule,
        rows=rows.row_numbers,
        kept=kept,
        classes=encoding.classes,
        decisions=result.decisions,
        scores=None if result.scores is None else [f"{s:.6g}" for s in result.scores.tolist()],
        chances=result.chances,
        source="model and rule" if predictor.rule else "model alone",
    )
    return 0


def _parser() -> ArgumentParser:
    parser = new_parser(
        "predict",
        "Apply a run's encoding, model and rule to new rows. The result is CSV, with "
        "the rows in their order.",
    )
    add, path = parser.add_argument, file_path
    add("run", type=path, metavar="RUN", help="a run directory")
    add_decision_arguments(parser)
    add("--no-rule", dest="rule", action="store_false", help="use the model alone")
    add("--shared-model", action="store_true", help="use it in place of the personal models")
    add("--unfinished", action="store_true", help="accept the model of a run that has not ended")
    add("--trust-code", action="store_true", help="import the model._target_ that the run names")
    return parser


def _kept_columns(
    given: Namespace, inputs: list[str], options: "ReadOptions"
) -> "FileTable | None":
    from fl_fair.tables.reader import read_table

    if not given.keep:
        return None
    with warnings.catch_warnings():
        # The first reading of this file has given the same warnings.
        warnings.simplefilter("ignore", FlFairWarning)
        return read_table(given.file, required=[*inputs, *given.keep], options=options)
