"""`fl-fair audit`: the audit of files of predictions, or of sites' counts files."""

import json
import sys
from argparse import ArgumentParser
from typing import Any

from fl_fair.cli.arguments import (
    add_figure_arguments,
    add_reading_arguments,
    check_outputs,
    file_path,
    new_parser,
    write_outputs,
)
from fl_fair.cli.fairness import add_budget_arguments, add_input_arguments, budget_in, read_pooled
from fl_fair.core.checks import check_whole


def main(arguments: list[str]) -> int:
    given = _parser().parse_intermixed_args(arguments)
    budget = budget_in(given)
    check_whole("--seed", given.seed, least=0)
    check_outputs(given.report, given)

    from fl_fair.analysis.audit import audit_within
    from fl_fair.files.pooling import score_counts
    from fl_fair.report.subject import subject_of_audit
    from fl_fair.report.terminal import print_audit

    inputs, counts = read_pooled(given, budget)
    scores = score_counts(inputs, counts)
    result = audit_within(
        counts,
        budget,
        notion=given.notion,
        seed=given.seed,
        scores=scores,
        reference=given.reference,
    )
    columns = ("label", "prediction", "score", "threshold", "client", "weight")
    subject = subject_of_audit(result, inputs.to_dict(), {key: vars(given)[key] for key in columns})
    if given.json:
        read: dict[str, Any] = {"dropped_rows": inputs.dropped_rows, "input": inputs.to_dict()}
        # In ASCII, so that it stays valid whatever the encoding of a pipe.
        print(json.dumps(result.to_dict() | read, indent=2, allow_nan=False))
    else:
        print_audit(subject)
    for path in write_outputs(subject, given.report, given):
        print(f"Wrote {path}", file=sys.stderr)
    return 0


def _parser() -> ArgumentParser:
    parser = new_parser(
        "audit", "Measure and explain the global and local disparity of predictions."
    )
    add = parser.add_argument
    add_input_arguments(parser)
    add("--json", action="store_true", help="print the result as JSON")
    add("--report", type=file_path, metavar="FILE", help="write an HTML report")
    add_figure_arguments(parser)
    add("--seed", type=int, default=0, help="for noise floors, p-values and intervals (default: 0)")
    add("--reference", metavar="GROUP", help="for impact ratios (default: the best-off group)")

    add_budget_arguments(parser)
    add_reading_arguments(parser)
    return parser
