"""`fl-fair fix`: the most accurate rule within a budget, from sites' counts files or from rows."""

import json
import re
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from fl_fair.cli.arguments import (
    add_reading_arguments,
    check_folder,
    check_output_file,
    file_path,
    new_parser,
    number,
)
from fl_fair.cli.fairness import add_budget_arguments, add_input_arguments, budget_in, read_pooled
from fl_fair.core.budget import check_confidence
from fl_fair.core.errors import InputError
from fl_fair.core.names import display
from fl_fair.core.notions import NOTIONS
from fl_fair.core.storage import make_folder, write_atomically
from fl_fair.core.text import printable

if TYPE_CHECKING:
    from fl_fair.core.counts import Counts


def main(arguments: list[str]) -> int:
    given = _parser().parse_intermixed_args(arguments)
    budget = budget_in(given)
    for notion in (budget.global_notion, budget.local_notion):
        NOTIONS[notion].check_enforceable()
    check_confidence("--confidence", given.confidence)
    check_output_file(given, given.files, "one of the files to fit the rule on")
    if given.site_rules is not None:
        check_folder(given.site_rules)

    from fl_fair.files.binning import fitting_counts
    from fl_fair.report.fix import effects, print_effects
    from fl_fair.rules.fitting import direction_note, fit_rule
    from fl_fair.rules.rule import rule_text

    inputs, counts = read_pooled(given, budget)
    parts = _site_paths(given, counts)
    scores, scale = fitting_counts(inputs, counts)
    if scores.noise is None and direction_note(scores):
        meant = counts.classes[1 - counts.positive if scale.low_is_favourable else counts.positive]
        raise InputError(
            f"A high score is taken to predict {meant!r}, but it clearly goes with the other "
            "class. Name the class that it predicts with --score-for, at each site too."
        )
    rule = fit_rule(
        scores,
        budget,
        confidence=given.confidence,
        deterministic=given.deterministic,
        sensitive_columns=inputs.sensitive,
    )
    rule = replace(rule, scale=scale)
    files = {given.output: rule} | {path: rule.part(at) for at, path in enumerate(parts)}
    if parts:
        make_folder(given.site_rules)
    for path, each in files.items():
        write_atomically(path, rule_text(each))
    found = effects(counts, rule.expected(scores), budget)
    if given.json:
        plain = found | {"rule": rule.about(), "input": inputs.to_dict()}
        print(json.dumps(plain, indent=2, allow_nan=False))
    else:
        print_effects(found, counts, rule)
    sites = f", and each site's own part in {given.site_rules}" if parts else ""
    print(printable(f"Wrote {given.output}{sites}. Use `fl-fair apply`."), file=sys.stderr)
    return 0


def _site_paths(given: Namespace, counts: "Counts") -> list[Path]:
    """A file for each client, named after it as far as a file's name allows."""
    paths: dict[str, Path] = {}
    for client in counts.clients if given.site_rules is not None else ():
        stem = re.sub(r"[^\w-]+", "_", display(client)).strip("_-")[:50] or "site"
        name, copy = stem, 1
        while name.casefold() in paths:
            name = f"{stem}-{(copy := copy + 1)}"
        paths[name.casefold()] = path = given.site_rules / f"{name}.rule.json"
        if path.resolve() == given.output.resolve():
            raise InputError(f"{path} is for the part of {client!r}. Name another output.")
        if path.exists():
            own = Namespace(output=path, overwrite=given.overwrite)
            check_output_file(own, given.files, "one of the files to fit the rule on")
    return list(paths.values())


def _parser() -> ArgumentParser:
    parser = new_parser(
        "fix",
        "Fit the most accurate decision rule within a fairness budget, for any model's scores. "
        "Each site then decides with `fl-fair apply`.",
        "north.json south.json --unit ratio --global-budget 0.9 --local-budget 0.8 -o rule.json",
    )
    add, path = parser.add_argument, file_path
    add_input_arguments(parser)
    add("-o", "--output", required=True, type=path, metavar="RULE.json", help="the file to write")
    add("--site-rules", type=path, metavar="DIR", help="also write each site's own part there")
    add("--overwrite", action="store_true", help="replace the outputs if they exist")
    add("--json", action="store_true", help="print the figures before and after as JSON")
    add(
        "--confidence",
        type=number,
        metavar="SHARE",
        help="with 0.95, the budgets hold in the population for 95%% of samples",
    )
    add("--deterministic", action="store_true", help="plain thresholds, with no random decision")
    add_budget_arguments(parser)
    add_reading_arguments(parser)
    return parser
