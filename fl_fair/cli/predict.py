"""`fl-fair predict`: a run's decisions for the rows of a file, as CSV in the same order."""

from argparse import ArgumentParser

from fl_fair.cli.arguments import file_path, format_options, new_parser
from fl_fair.cli.decisions import add_decision_arguments, check_decision_arguments, write_decisions


def main(arguments: list[str]) -> int:
    given = _parser().parse_intermixed_args(arguments)
    check_decision_arguments(given, [given.file])

    from fl_fair.data.new_rows import read_new_rows
    from fl_fair.experiments.prediction import Predictor

    predictor = Predictor(given.run, use_rule=given.rule, trust=given.trust_code)
    if not given.allow_flawed:
        predictor.refuse_flawed()
    encoding = predictor.encoding
    # Options that were not given stay as they were for the run's own files.
    read_as = format_options(given) | {"missing": (*encoding.conventions.missing, *given.missing)}
    rows = read_new_rows(
        given.file, encoding, client=given.client_column, keep=given.keep, read_as=read_as
    )
    pieces = predictor.pieces(
        rows,
        client=given.client,
        average=given.unknown == "average",
        shared=given.shared_model,
        unfinished=given.unfinished,
    )
    write_decisions(
        given,
        predictor.rule,
        ((rows.table, piece) for rows, piece in pieces if rows.table),
        classes=encoding.classes,
        score_text="{:.6g}".format,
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
    add(
        "--allow-flawed",
        action="store_true",
        help="accept a model that has not learnt, or missed its budget",
    )
    add("--trust-code", action="store_true", help="import the model._target_ that the run names")
    return parser
