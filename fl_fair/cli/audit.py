"""`fl-fair audit`: the audit of files of predictions, or of sites' counts files."""

import json
import sys
import warnings
from argparse import SUPPRESS, ArgumentParser, Namespace
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from fl_fair.cli.arguments import (
    add_column_arguments,
    add_figure_arguments,
    add_notion_arguments,
    add_reading_arguments,
    check_outputs,
    column_options_in,
    file_path,
    new_parser,
    number,
    read_files,
    write_outputs,
)
from fl_fair.core.budget import DEFAULT_BUDGET, UNITS, Budget
from fl_fair.core.checks import check_whole
from fl_fair.core.errors import FlFairWarning, InputError, MissingFileError
from fl_fair.core.notions import DEFAULT_NOTION, NOTIONS
from fl_fair.files.formats import READABLE, parquet_parts

if TYPE_CHECKING:
    from fl_fair.files.inputs import Inputs


def main(arguments: list[str]) -> int:
    given = _parser().parse_intermixed_args(arguments)
    budget = _budget(given)
    check_whole("--seed", given.seed, least=0)
    check_outputs(given.report, given)
    notions = [NOTIONS[name] for name in (given.notion, budget.global_notion, budget.local_notion)]
    directed = any(notion.needs_positive for notion in notions)

    from fl_fair.analysis.audit import audit_within
    from fl_fair.files.pooling import pool, score_counts
    from fl_fair.report.subject import subject_of_audit
    from fl_fair.report.terminal import print_audit

    inputs = _read(given)
    counts = pool(inputs, positive=given.positive, needs_positive=directed)
    if not counts.has_labels and (others := [each.name for each in notions if each.needs_labels]):
        raise InputError(f"{others[0]} needs the true classes. Give --label, at each site too.")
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


def _budget(given: Namespace) -> Budget:
    defaults: dict[str, Any] = dict.fromkeys(("global_budget", "local_budget"), DEFAULT_BUDGET)
    defaults |= dict.fromkeys(("global_notion", "local_notion"), given.notion)
    chosen = {f.name: getattr(given, f.name) for f in fields(Budget) if f.name in given}
    budget = Budget(**defaults | chosen)
    for side in ("global", "local") if budget.unit == "gap" else ():
        if f"{side}_budget" not in chosen:
            raise InputError(
                f"The default budgets are meant in bits. With --unit gap, give --{side}-budget "
                "too, such as 0.05 for 5 percentage points, or none."
            )
    return budget


def _read(given: Namespace) -> "Inputs":
    from fl_fair.files.counts_file import is_counts_file

    # Before the columns, which a mistyped counts file does not need.
    for path in given.files:
        if not path.exists():
            raise MissingFileError(f"There is no file {path}.")
        if path.is_dir() and not parquet_parts(path):
            raise InputError(
                f"{path} is a folder, and not one Parquet table. Name its files, or for a run use "
                "`fl-fair report`."
            )
    only_counts = all(map(is_counts_file, given.files))
    if only_counts and (unused := column_options_in(given)):
        warnings.warn(
            f"Ignored {', '.join(unused)}: counts files are used as they were counted.",
            FlFairWarning,
            stacklevel=1,
        )
    mixed = given.mixed_thresholds
    return read_files(given, only_counts=only_counts, mixed_thresholds=mixed, bin_scores=True)


def budget(text: str) -> float | None:
    """A limit, or `None` for no limit. argparse shows this function's name in its errors."""
    return None if text.lower() in ("none", "null") else number(text)


def _parser() -> ArgumentParser:
    parser = new_parser(
        "audit", "Measure and explain the global and local disparity of predictions."
    )
    add = parser.add_argument
    add(
        "files",
        nargs="+",
        type=file_path,
        metavar="FILE",
        help=f"{READABLE} with a row a person, or files from `fl-fair count`",
    )
    add("--json", action="store_true", help="print the result as JSON")
    add("--report", type=file_path, metavar="FILE", help="write an HTML report")
    add_figure_arguments(parser)
    add("--seed", type=int, default=0, help="for noise floors, p-values and intervals (default: 0)")
    add("--mixed-thresholds", action="store_true", help="accept sites whose thresholds differ")
    add("--reference", metavar="GROUP", help="for impact ratios (default: the best-off group)")
    add_column_arguments(parser)

    add = parser.add_argument_group("fairness", argument_default=SUPPRESS).add_argument
    add_notion_arguments(add, DEFAULT_NOTION)
    for side in ("global", "local"):
        add(
            f"--{side}-budget",
            type=budget,
            metavar="LIMIT",
            help=f"on {side} disparity, or none (default: 0.001)",
        )
    add("--unit", choices=UNITS, help="of the budgets (default: bits)")
    add("--worst-client", action="store_true", help="hold every client to the local budget")
    add("--group-blind", action="store_true", help="price only fixes that do not use the group")
    add_reading_arguments(parser)
    return parser
