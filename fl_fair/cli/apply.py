"""`fl-fair apply`: a rule's decisions for a file of scores, as CSV in the same order."""

from argparse import ArgumentParser

from fl_fair.cli.arguments import file_path, format_options, new_parser
from fl_fair.cli.decisions import add_decision_arguments, check_decision_arguments, write_decisions
from fl_fair.core.errors import InputError


def main(arguments: list[str]) -> int:
    given = _parser().parse_intermixed_args(arguments)
    check_decision_arguments(given, [given.rule, given.file])

    from fl_fair.files.reader import read_table
    from fl_fair.files.source import ReadOptions
    from fl_fair.rules.deciding import file_chances, group_columns_for
    from fl_fair.rules.rule import DEFAULT_SEED, decide, load_rule, warn_of_stored

    rule = load_rule(given.rule)
    if rule.edges is not None and not rule.ordered:
        raise InputError(
            "This rule decides by the probabilities of all classes. Use `fl-fair predict` with its "
            "run, or BudgetClassifier.load."
        )
    wanted = "prediction" if rule.edges is None else "score"
    if (signal := vars(given)[wanted]) is None:
        raise InputError(
            f"This rule was fitted on {wanted}s, so name their column with --{wanted}."
        )
    sensitive = group_columns_for(rule, given.sensitive)
    required = [signal, *sensitive, *filter(None, [given.client_column]), *given.keep]
    options = ReadOptions(missing=tuple(given.missing), **format_options(given))
    table = read_table(given.file, required=required, columns=(), options=options)
    warn_of_stored(rule)
    chances, values = file_chances(
        rule,
        table,
        signal=signal,
        sensitive=sensitive,
        client=given.client,
        client_column=given.client_column,
        average=given.unknown == "average",
        any_scale=given.any_scale,
    )
    write_decisions(
        given,
        rule,
        rows=table.row_numbers,
        kept=table,
        classes=rule.classes,
        decisions=decide(
            chances, DEFAULT_SEED if given.seed is None else given.seed, values, chances
        ),
        # With all their digits, since a score on any scale must stay on its side of an edge.
        scores=None
        if rule.edges is None
        else [repr(v).removesuffix(".0") for v in values.tolist()],
        chances=chances[:, rule.positive],
        source="rule",
    )
    return 0


def _parser() -> ArgumentParser:
    parser = new_parser(
        "apply",
        "Decide each row of a file of scores by a rule from `fl-fair fix`. The result is CSV, with "
        "the rows in their order.",
        "rule.json new.csv --score risk --sensitive sex --client north -o decisions.csv",
    )
    add = parser.add_argument
    add("rule", type=file_path, metavar="RULE.json", help="a rule, or one site's part of it")
    either = parser.add_mutually_exclusive_group(required=True).add_argument
    either("--score", metavar="COLUMN", help="the model's score, on the scale that was counted")
    either("--prediction", metavar="COLUMN", help="its class, for a rule fitted without scores")
    add(
        "--sensitive",
        nargs="+",
        action="extend",
        metavar="COLUMN",
        help="the groups (default: the columns that the rule names)",
    )
    add("--any-scale", action="store_true", help="decide scores that seem to be on another scale")
    add_decision_arguments(parser)
    return parser
