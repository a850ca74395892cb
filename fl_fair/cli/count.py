"""`fl-fair count`: one site's rows to a counts file that can be sent instead of them."""

import math
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from dataclasses import replace
from typing import Any

from fl_fair.cli.arguments import (
    add_audit_only_arguments,
    add_column_arguments,
    add_reading_arguments,
    bands_in,
    check_output_file,
    file_path,
    grouping_in,
    meanings_in,
    new_parser,
    number,
    read_files,
    read_options,
    values_in,
)
from fl_fair.core.errors import InputError, warn
from fl_fair.core.text import printable
from fl_fair.core.validation import Count, validate
from fl_fair.tables.formats import READABLE

SMALL_CELL = 10
_NOT_PRIVATE = {
    "weight": "the noise hides one row, and not a weight of any size",
    "min_cell_size": "whether a file is written would show an exact count",
    "exact": "the counts are either exact or noisy",
    "drop_small": "which groups are left out would show exact counts",
    "allow_overlap": "a person who is counted twice has half the protection",
}


def main(arguments: list[str]) -> int:
    given = _parser().parse_intermixed_args(arguments)
    _check(given)

    from fl_fair.counts.files.counts_file import cell_records, is_counts_file, write_counts_file
    from fl_fair.counts.files.lines import DROPPED, counted
    from fl_fair.counts.files.pooling import one_site
    from fl_fair.counts.files.small_groups import without_small_groups

    for path in given.files:
        if is_counts_file(path):
            raise InputError(f"{path} is not a file of rows. Give counts files to `fl-fair audit`.")
    if given.epsilon is not None:
        return _count_privately(given)
    header, lines = one_site(read_files(given, name=given.name, whole=False))
    header = replace(header, lists_dropped=given.count_unknown)
    if not given.exact:
        lines = without_small_groups(lines, header.sensitive, drop=given.drop_small)
    written = cells = cell_records(counted(lines))
    if given.count_unknown:
        written = cells + cell_records(lines[lines["fate"] == DROPPED])
    if given.min_cell_size and (small := _small(written, given.min_cell_size)):
        raise InputError(
            f"Nothing was written: {small}. Merge small groups, give fewer --sensitive columns, "
            "--bins or periods, leave out --label, or give --no-count-unknown."
        )
    write_counts_file(given.output, header, lines, overwrite=given.overwrite)
    if not given.min_cell_size and (small := _small(written, SMALL_CELL)):
        warn(
            f"Small cells can identify a person: {small}. Read the file before you send it, or "
            "set --min-cell-size."
        )
    rows = sum(cell["rows"] for cell in cells)
    others = lines["rows"].sum() - rows
    dropped = f" ({others:,} more dropped)" if others else ""
    clients = {cell["client"] for cell in cells}
    whose = f"the site {clients.pop()!r}" if len(clients) == 1 else f"{len(clients):,} sites"
    size = f"{rows:,} rows{dropped} in {len(cells):,} cells"
    print(printable(f"Wrote {given.output}: {size}, as {whose}."))
    return 0


def _count_privately(given: Namespace) -> int:
    from fl_fair.counts.files.counts_file import write_counts_file
    from fl_fair.counts.files.inputs import Inputs
    from fl_fair.counts.files.lines import counted
    from fl_fair.counts.files.pooling import one_site
    from fl_fair.counts.files.private import count_privately, declared_names
    from fl_fair.counts.laplace import laplace_variance

    lists: dict[str, list[str]] = {}
    for text in given.declare:
        column, names = values_in("--declare", text)
        lists.setdefault(column, []).extend(names)
    columns, bands = meanings_in(given), bands_in(given)
    header, lines = count_privately(
        given.files,
        columns,
        read_options(given),
        declared=declared_names(lists, columns, bands, merge=given.merge_spellings, per=given.per),
        epsilon=given.epsilon,
        bands=bands,
        grouping=grouping_in(given),
        name=given.name,
        per=given.per,
    )
    # It checks the options against the declared classes.
    one_site(Inputs({given.output: header}, lines.assign(file=str(given.output))))
    header = replace(header, lists_dropped=given.count_unknown)
    write_counts_file(given.output, header, lines, overwrite=given.overwrite)
    unit = "row" if given.person is None else "person, of whose rows one was drawn at random"
    size, spread = len(counted(lines)), math.sqrt(laplace_variance(given.epsilon))
    print(
        printable(
            f"Wrote {given.output}: {size:,} cells, each with noise of about ±{spread:.2g} rows."
        ),
        f"This spends epsilon {given.epsilon:g} for each {unit}. Counting the same rows again "
        "spends as much again, so send only one file of them, and do not pick among several.",
        sep="\n",
    )
    return 0


def _parser() -> ArgumentParser:
    parser = new_parser(
        "count",
        "Count a site's predictions into a small file that `fl-fair audit` can merge "
        "with those of other sites. No row leaves the site.",
    )
    add, path = parser.add_argument, file_path
    add("files", nargs="+", type=path, metavar="FILE", help=READABLE)
    add("-o", "--output", required=True, type=path, metavar="COUNTS.json", help="the file to write")
    add("--overwrite", action="store_true", help="replace the output if it exists")
    add("--name", help="the site's name in the audit (default: the file's name)")
    add(
        "--min-cell-size",
        type=int,
        metavar="ROWS",
        help=f"write nothing if a cell has fewer rows (default: warn below {SMALL_CELL})",
    )
    add(
        "--count-unknown",
        action=BooleanOptionalAction,
        default=True,
        help="list the decisions of dropped rows, so that the audit can allow for them",
    )
    add = parser.add_argument_group("privacy").add_argument
    add("--drop-small", action="store_true", help="leave out groups of 1 to 4 people at a site")
    add("--exact", action="store_true", help="write such groups all the same")
    add("--epsilon", type=number, help="add noise for differential privacy; lower is more private")
    add(
        "--declare",
        action="append",
        default=[],
        metavar="COLUMN=VALUES",
        help="with --epsilon, all values that a column can have, such as sex=F,M; may be repeated",
    )
    add_column_arguments(parser)
    add_audit_only_arguments(parser)
    add_reading_arguments(parser)
    return parser


def _check(given: Namespace) -> None:
    if given.min_cell_size is not None:
        validate("--min-cell-size", given.min_cell_size, Count)
    if given.name is not None and (given.client is not None or not given.name.strip()):
        raise InputError("--name must not be empty, and goes only with files that lack --client.")
    if given.exact and given.drop_small:
        raise InputError("Give --exact to write small groups, or --drop-small to leave them out.")
    if given.drop_small and not given.count_unknown:
        raise InputError("--drop-small must list the rows that it drops. Omit --no-count-unknown.")
    if given.per is not None and given.period is None:
        raise InputError(f"--per {given.per} needs --period COLUMN.")
    if given.epsilon is None and given.declare:
        raise InputError("--declare goes with --epsilon. Without it, the counts are exact.")
    if given.epsilon is not None:
        from fl_fair.counts.laplace import check_epsilon

        check_epsilon(given.epsilon, "--epsilon")
        for option, cause in _NOT_PRIVATE.items():
            if vars(given)[option]:
                raise InputError(f"--epsilon cannot go with --{option.replace('_', '-')}: {cause}.")
    check_output_file(given, given.files, "one of the files to count")


def _small(cells: list[dict[str, Any]], least: int) -> str | None:
    """The cells with fewer rows than `least`, in words."""
    small = [cell for cell in cells if cell["rows"] < least]
    if not small:
        return None
    smallest = min(small, key=lambda cell: cell["rows"])
    keys = ("period", "label", "prediction", "bin", "against")
    names = (f"{key} {smallest[key]!r}" for key in keys if key in smallest)
    group = " / ".join(name or "unknown" for name in smallest["group"])
    return (
        f"{len(small):,} of {len(cells):,} cells {'has' if len(small) == 1 else 'have'} fewer than "
        f"{least} rows. The smallest has {smallest['rows']}: site {smallest['client']!r}, group "
        f"{group!r}, {', '.join(names)}"
    )
