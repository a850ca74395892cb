"""What `audit` and `fix` share: files of rows or of counts, and the budget to hold them to."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

from fl_fair.cli.arguments import (
    add_column_arguments,
    add_notion_arguments,
    file_path,
    number,
    read_files,
)
from fl_fair.core.budget import DEFAULT_BUDGET, DOUBTFUL_BITS, UNITS, Budget
from fl_fair.core.errors import InputError, MissingFileError
from fl_fair.core.names import listed
from fl_fair.core.notions import DEFAULT_NOTION, NOTIONS
from fl_fair.tables.formats import READABLE, parquet_parts

if TYPE_CHECKING:
    from fl_fair.counts.files.inputs import Inputs
    from fl_fair.counts.files.lines import Header
    from fl_fair.counts.table import Counts

_EXAMPLES = {"gap": "0.05 for 5 percentage points", "ratio": "0.8 for the four-fifths rule"}


def add_input_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "files",
        nargs="+",
        type=file_path,
        metavar="FILE",
        help=f"{READABLE} with a row a person, or files from `fl-fair count`",
    )
    add("--mixed-thresholds", action="store_true", help="accept sites whose thresholds differ")
    add_column_arguments(parser)


def add_budget_arguments(parser: ArgumentParser) -> None:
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
    add("--group-blind", action="store_true", help="only fixes that do not use the group")


def budget_in(given: Namespace) -> Budget:
    chosen = {f.name: getattr(given, f.name) for f in fields(Budget) if f.name in given}
    notions: dict[str, Any] = dict.fromkeys(("global_notion", "local_notion"), given.notion)
    for side in ("global", "local"):
        limit = chosen.get(f"{side}_budget")
        if "unit" not in chosen and limit is not None and limit >= DOUBTFUL_BITS:
            raise InputError(
                f"--{side}-budget {limit:g} would be in bits, where it allows a gap of some 25 "
                "points or more. Give --unit gap for a difference of rates, --unit ratio for their "
                "ratio, or --unit bits."
            )
    budget = Budget(**notions | chosen)
    unset = [side for side in ("global", "local") if f"{side}_budget" not in chosen]
    if unset and budget.unit in _EXAMPLES:
        raise InputError(
            f"The default budgets are meant in bits. With --unit {budget.unit}, give "
            f"--{unset[0]}-budget too, such as {_EXAMPLES[budget.unit]}, or none."
        )
    defaults: dict[str, Any] = {f"{side}_budget": DEFAULT_BUDGET for side in unset}
    return replace(budget, **defaults)


def read_pooled(given: Namespace, budget: Budget) -> tuple["Inputs", "Counts"]:
    """The files, and the counts of all their rows, with what the budget's notions need."""
    if given.score is not None and given.threshold is None:
        raise InputError("--score needs --threshold, the score that people are decided by today.")
    inputs = read(given, needs_site=True)
    if inputs.controls:
        raise InputError(
            f"These files have the controls {listed(inputs.controls)}, which a rule cannot allow "
            "for. It would even out the raw rates, also between people who differ in them. If that "
            "is what you want, count again without --control."
        )
    return inputs, pooled(inputs, given, budget)


def pooled(inputs: "Inputs", given: Namespace, budget: Budget) -> "Counts":
    from fl_fair.counts.files.pooling import pool

    notions = [NOTIONS[name] for name in (given.notion, budget.global_notion, budget.local_notion)]
    directed = budget.needs_positive or NOTIONS[given.notion].needs_positive
    counts = pool(inputs, positive=given.positive, needs_positive=directed)
    unlabelled = not counts.has_labels and counts.labelled is None
    if unlabelled and (others := [each.name for each in notions if each.needs_labels]):
        raise InputError(f"{others[0]} needs the true classes. Give --label, at each site too.")
    return counts


def read(given: Namespace, *, bin_periods: bool = False, needs_site: bool = False) -> "Inputs":
    from fl_fair.counts.files.counts_file import is_counts_file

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
    inputs = read_files(
        given,
        only_counts=only_counts,
        mixed_thresholds=given.mixed_thresholds,
        bin_scores=True,
        bin_periods=bin_periods,
        needs_site=needs_site,
    )
    for path, classes in inputs.classes().items():
        if only_counts and (option := _contradicted(given, inputs.files[path], classes)):
            raise InputError(
                f"{path} was not counted with {option}, and a counts file cannot be counted anew. "
                "Leave the option out, or count the rows again with it."
            )
    return inputs


def _contradicted(given: Namespace, header: "Header", classes: frozenset[str]) -> str | None:
    """Any option for files of rows that says something else than this counts file does."""
    from fl_fair.counts.bins import Bins
    from fl_fair.counts.files.classes import class_key
    from fl_fair.tables.header import column_key
    from fl_fair.tables.spelling import is_missing

    counted_in = header.against_bins or header.bins

    def has_bins(bins: object) -> bool:
        own = Bins.declared(bins, given.score_range)
        if counted_in is not None and counted_in.threshold is not None:
            own = own.cut_at(counted_in.threshold)
        return counted_in == own

    high = header.score_for or header.positive or "1"
    agrees: dict[str, Callable[[Any], bool]] = {
        "sensitive": lambda own: {*map(column_key, own)} == {*map(column_key, header.sensitive)},
        "control": lambda own: {*map(column_key, own)} == {*map(column_key, header.controls)},
        "prediction": lambda _: not header.scored,
        "score": lambda _: header.scored,
        "threshold": lambda own: own == header.threshold,
        "score_for": lambda own: header.scored and class_key(own) == class_key(high),
        "bins": has_bins,
        "score_range": lambda own: counted_in is not None and tuple(own) == counted_in.limits,
        "against": lambda _: "against" in header.columns,
        "label": lambda _: "label" in header.columns,
        "weight": lambda _: "weight" in header.columns,
        "person": lambda _: header.by_person,
        "period": lambda _: "period" in header.columns,
        "missing": lambda own: not any(is_missing(value, own) for value in classes),
    }
    for name, test in agrees.items():
        if (own := getattr(given, name, None)) is not None and not test(own):
            shown = " ".join(map(str, own)) if isinstance(own, list) else own
            return f"--{name.replace('_', '-')} {shown}"
    return None


def budget(text: str) -> float | None:
    """A limit, or `None` for no limit. argparse shows this function's name in its errors."""
    return None if text.lower() in ("none", "null") else number(text)
