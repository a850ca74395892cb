"""`fl-fair fix`: a rule that keeps a model within a budget, from counts files or from rows."""

import json
import sys
from argparse import ArgumentParser

from fl_fair.cli.arguments import (
    add_reading_arguments,
    check_folder,
    check_output_file,
    file_path,
    new_parser,
)
from fl_fair.cli.fairness import add_budget_arguments, add_input_arguments, budget_in, read_pooled
from fl_fair.cli.goal import add_goal_arguments, goal_in
from fl_fair.core.errors import InputError
from fl_fair.core.names import display
from fl_fair.core.notions import NOTIONS
from fl_fair.core.text import printable


def main(arguments: list[str]) -> int:
    given = _parser().parse_intermixed_args(arguments)
    budget = budget_in(given)
    for notion in (budget.global_notion, budget.local_notion):
        NOTIONS[notion].check_enforceable()
    goal = goal_in(given)
    check_output_file(given, given.files, "one of the files to fit the rule on")

    from fl_fair.analysis.audit import as_plain
    from fl_fair.analysis.auditing.effects import effects
    from fl_fair.counts.files.binning import fitting_counts
    from fl_fair.report.terminal import print_blocks
    from fl_fair.report.words.fix import outline
    from fl_fair.rules.fitting import fit_rule
    from fl_fair.rules.parts import check_parts_folder, part_paths, write_rule

    if given.site_rules is not None:
        check_folder(given.site_rules)
        check_parts_folder(given.site_rules, given.output, overwrite=given.overwrite)
    inputs, counts = read_pooled(given, budget)
    parts = {}
    if given.site_rules is not None:
        parts = part_paths(given.site_rules, counts.clients)
    scores = fitting_counts(inputs, counts)
    if scores is None and not (counts.has_labels or counts.labelled):
        raise InputError(
            "With neither labels nor scores, nothing says whose decision should change. Give "
            "--score with --threshold, or --label, at each site too."
        )
    scores = scores or counts.with_unit_weights()
    rule, changes = fit_rule(
        scores,
        budget,
        goal,
        decided=counts,
        caller="command",
        sensitive_columns=inputs.sensitive,
    )
    found = effects(counts, rule.expected(scores), budget)
    write_rule(rule, given.output, given.site_rules, parts, overwrite=given.overwrite)
    if given.json:
        files = [{"client": name, "file": str(path)} for name, path in parts.items()]
        plain = found | {"changes": as_plain(changes), "rule": rule.about()}
        plain |= {"input": inputs.to_dict(), "site_rules": files}
        print(json.dumps(plain, indent=2, allow_nan=False))
    else:
        print_blocks(*outline(found, changes, counts, rule))
    for name, path in parts.items():
        print(printable(f"Wrote {path}, the part of {display(name)!r}."), file=sys.stderr)
    print(printable(f"Wrote {given.output}. Use `fl-fair apply`."), file=sys.stderr)
    return 0


def _parser() -> ArgumentParser:
    parser = new_parser(
        "fix",
        "Fit a decision rule that keeps any model's scores within a fairness budget, at today's "
        "share of favourable decisions. Each site then decides with `fl-fair apply`.",
        "north.json south.json --unit ratio --global-budget 0.9 --local-budget 0.8 -o rule.json",
    )
    add, path = parser.add_argument, file_path
    add_input_arguments(parser)
    add("-o", "--output", required=True, type=path, metavar="RULE.json", help="the file to write")
    add("--site-rules", type=path, metavar="DIR", help="also write each site's own part there")
    add("--overwrite", action="store_true", help="replace the outputs if they exist")
    add("--json", action="store_true", help="print the figures before and after as JSON")
    add_goal_arguments(parser, fitting=True)
    add_budget_arguments(parser)
    add_reading_arguments(parser)
    return parser
