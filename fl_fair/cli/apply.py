"""`fl-fair apply`: a rule's decisions for a file of scores, as CSV in the same order."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING

from fl_fair.cli.arguments import file_path, format_options, new_parser
from fl_fair.cli.decisions import (
    add_decision_arguments,
    add_rule_columns,
    check_decision_arguments,
    write_decisions,
)
from fl_fair.core.names import listed

if TYPE_CHECKING:
    from fl_fair.rules.decider import Piece
    from fl_fair.rules.rule import Rule
    from fl_fair.tables.table import FileTable


def main(arguments: list[str]) -> int:
    given = _parser().parse_intermixed_args(arguments)
    check_decision_arguments(given, [given.rule, given.file])

    from fl_fair.rules.rule import load_rule

    rule = load_rule(given.rule)
    write_decisions(
        given,
        rule,
        _pieces(given, rule),
        classes=rule.classes,
        # With all their digits, since a score on any scale must stay on its side of an edge.
        score_text=lambda score: repr(score).removesuffix(".0"),
        source="rule",
    )
    return 0


def _pieces(given: Namespace, rule: "Rule") -> Iterator[tuple["FileTable", "Piece"]]:
    from fl_fair.rules import file_rows
    from fl_fair.rules.decider import AVERAGE, NAME_CLIENT, Advice, Decider, Piece
    from fl_fair.rules.rule import warn_of_stored
    from fl_fair.tables.numbers import number_evidence
    from fl_fair.tables.reader import read_pieces
    from fl_fair.tables.source import ReadOptions

    signal = file_rows.signal_column_for(rule, given.score, given.prediction)
    sensitive = file_rows.group_columns_for(rule, given.sensitive)
    used = [signal, *sensitive, *filter(None, [given.client_column])]
    tables = read_pieces(
        given.file,
        required=[*used, *given.keep],
        columns=(),
        options=ReadOptions(missing=tuple(given.missing), **format_options(given)),
        # A group or a client may be a number too, which is put in its band.
        evidence=[(column, number_evidence) for column in used],
    )
    warn_of_stored(rule)
    decider = Decider(
        rule=rule,
        advice=Advice(
            group=f"Correct {listed(sensitive)}. {AVERAGE}",
            client=f"{NAME_CLIENT} {AVERAGE}",
            scale="--any-scale",
        ),
        average=given.unknown == "average",
        any_scale=given.any_scale,
    )
    for table, values in file_rows.scores_in(tables, signal, rule):
        clients = None if given.client is None else [given.client] * len(table)
        if given.client_column is not None:
            clients = file_rows.names_in(table, given.client_column, rule.clients)
        chances = decider.chances(values, file_rows.groups_in(table, sensitive, rule), clients)
        yield table, Piece(None if rule.bins is None else values, chances, (values, chances))
    decider.check()


def _parser() -> ArgumentParser:
    parser = new_parser(
        "apply",
        "Decide each row of a file of scores by a rule from `fl-fair fix`. The result is CSV, with "
        "the rows in their order.",
        "rule.json new.csv --score risk --sensitive sex --client north -o decisions.csv",
    )
    add = parser.add_argument
    add("rule", type=file_path, metavar="RULE.json", help="a rule, or one site's part of it")
    add_rule_columns(
        add, add_signal=parser.add_mutually_exclusive_group(required=True).add_argument
    )
    add("--any-scale", action="store_true", help="decide scores that seem to be on another scale")
    add_decision_arguments(parser)
    return parser
