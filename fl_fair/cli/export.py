"""`fl-fair export`: a run as one ONNX file, or a rule as one SQL expression."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from fl_fair.cli.arguments import check_output_file, file_path, new_parser
from fl_fair.cli.decisions import add_rule_columns
from fl_fair.core.errors import InputError
from fl_fair.core.installation import require_extra, require_full
from fl_fair.core.storage import write_atomically
from fl_fair.core.text import printable

_FOR_RULES = ("score", "prediction", "sensitive", "any_scale")
_FOR_RUNS = ("no_rule", "shared_model", "unfinished", "allow_flawed", "trust_code")


def main(arguments: list[str]) -> int:
    given = _parser().parse_intermixed_args(arguments)
    if not given.source.exists():
        raise InputError(f"There is no run or rule file {given.source}.")
    if given.source.is_dir():
        _check(given, "A run", ".onnx", _FOR_RULES)
        _export_run(given)
    else:
        _check(given, "A rule", ".sql", _FOR_RUNS)
        _export_rule(given)
    return 0


def _check(given: Namespace, kind: str, suffix: str, refused: Sequence[str]) -> None:
    if given.output.suffix.lower() != suffix:
        raise InputError(
            "A run's directory is exported as ONNX, and a rule file as SQL. "
            f"So name the output {given.output.with_suffix(suffix).name}."
        )
    for option in refused:
        if vars(given)[option]:
            raise InputError(f"{kind} is exported without --{option.replace('_', '-')}.")
    check_output_file(given, [given.source], "what is to be exported")


def _export_run(given: Namespace) -> None:
    require_full("Exporting a run")
    require_extra("Exporting a run", "onnx", "onnx", "onnxscript")

    from fl_fair.experiments.prediction import Predictor
    from fl_fair.export.run import run_onnx

    predictor = Predictor(given.source, use_rule=not given.no_rule, trust=given.trust_code)
    predictor.check(shared=given.shared_model, unfinished=given.unfinished)
    if not given.allow_flawed:
        predictor.refuse_flawed()
    model = run_onnx(predictor, given.client, given.client_column, shared=given.shared_model)
    write_atomically(given.output, model.SerializeToString(), overwrite=given.overwrite)
    columns = [f"  {column.name}: {column.doc_string}" for column in model.graph.input]
    held = "encoding, model and rule" if predictor.rule else "encoding and model"
    _say(
        model.doc_string.splitlines(),
        [f"Wrote {given.output}, with the {held}. It takes these columns:", *columns],
    )


def _export_rule(given: Namespace) -> None:
    from fl_fair.export.decisions import rule_for
    from fl_fair.export.sql import rule_sql
    from fl_fair.rules import file_rows
    from fl_fair.rules.decider import spelling_of
    from fl_fair.rules.rule import load_rule, warn_of_stored
    from fl_fair.rules.scale import score_range

    whole = load_rule(given.source)
    signal = file_rows.signal_column_for(whole, given.score, given.prediction)
    sensitive = file_rows.group_columns_for(whole, given.sensitive)
    rule = rule_for(whole, given.client, given.client_column, spelling_of)
    limits = None if given.any_scale else score_range(rule)
    text = rule_sql(rule, signal, sensitive, given.client_column, limits)
    warn_of_stored(rule)
    write_atomically(given.output, text, overwrite=given.overwrite)
    undecided = "an unknown group or site, or a missing value"
    if limits:
        low, high = (round(limit, 5) + 0.0 for limit in limits)
        undecided += f", and for a score outside {low:g} to {high:g}"
    _say(
        rule.further_notes,
        [f"Wrote {given.output}. It gives the decision as text, and NULL for {undecided}."],
    )


def _say(notes: Sequence[str], lines: Sequence[str]) -> None:
    for note in notes:
        print(printable(note), file=sys.stderr)
    for line in lines:
        print(printable(line))


def _parser() -> ArgumentParser:
    parser = new_parser(
        "export",
        "Write a run's encoding, model and rule as one ONNX file, or a rule as one SQL expression.",
        "rule.json --score risk --client-column branch -o rule.sql",
    )
    add = parser.add_argument
    add("source", type=file_path, metavar="RUN|RULE.json", help="a run directory, or a rule file")
    add("-o", "--output", type=file_path, required=True, metavar="OUT", help="*.onnx or *.sql")
    add("--overwrite", action="store_true", help="replace the output if it exists")
    either = parser.add_mutually_exclusive_group().add_argument
    either("--client", metavar="NAME", help="export only what decides at this client")
    either("--client-column", metavar="COLUMN", help="the column that names each row's client")
    add = parser.add_argument_group("a rule").add_argument
    add_rule_columns(add, add_signal=add)
    add("--any-scale", action="store_true", help="also decide scores outside the rule's range")
    add = parser.add_argument_group("a run").add_argument
    add("--no-rule", action="store_true", help="export the model alone")
    add("--shared-model", action="store_true", help="use it in place of the personal models")
    add("--unfinished", action="store_true", help="accept the model of a run that has not ended")
    add(
        "--allow-flawed",
        action="store_true",
        help="accept a model that has not learnt, or missed its budget",
    )
    add("--trust-code", action="store_true", help="import the model._target_ that the run names")
    return parser
