"""The arguments that several commands share: columns, notions, and files to read and write."""

import csv
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Callable, Iterable
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fl_fair.core.errors import InputError
from fl_fair.core.notions import NOTIONS
from fl_fair.core.storage import check_page, make_folder
from fl_fair.core.text import printable

if TYPE_CHECKING:
    from fl_fair.counts.files.groups import Grouping
    from fl_fair.counts.files.inputs import Inputs
    from fl_fair.counts.files.meanings import Meanings
    from fl_fair.report.subject import Subject
    from fl_fair.tables.source import ReadOptions


def new_parser(command: str, description: str, example: str = "") -> ArgumentParser:
    """A command's parser. It takes no abbreviated option, so a new option cannot break a script."""
    epilog = f"example: fl-fair {command} {example}" if example else None
    return ArgumentParser(f"fl-fair {command}", None, description, epilog, allow_abbrev=False)


def file_path(text: str) -> Path:
    return Path(text).expanduser()


def number(text: str) -> float:
    """A number with either decimal mark."""
    return float(text.replace(",", "."))


def bins(text: str) -> int | tuple[float, ...]:
    """A number of bins, or their limits. argparse shows this function's name in its errors."""
    return tuple(map(float, text.strip("[]").split(","))) if "," in text else int(text)


def add_column_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("columns").add_argument
    add(
        "--sensitive",
        nargs="+",
        action="extend",
        metavar="COLUMN",
        help="the groups; with several columns, each combination is a group",
    )
    add(
        "--bands",
        action="append",
        default=[],
        metavar="COLUMN=EDGES",
        help="bands for a numeric sensitive column or control, such as age=26,60; may be repeated",
    )
    add_group_arguments(add)
    add("--prediction", metavar="COLUMN", help="the predicted class")
    add("--score", metavar="COLUMN", help="a score or an amount, in place of --prediction")
    add(
        "--threshold",
        type=number,
        metavar="NUMBER",
        help="a score of at least this predicts the positive class",
    )
    add("--score-for", metavar="CLASS", help="what a high score predicts, if not --positive")
    add(
        "--bins",
        type=bins,
        metavar="NUMBER",
        help="also count in so many equal bins of the score, or give their limits: 300,580,670,850",
    )
    add(
        "--score-range",
        type=number,
        nargs=2,
        metavar=("LOW", "HIGH"),
        help="the scores that the bins cover (default: 0 1)",
    )
    add("--label", metavar="COLUMN", help="the true class; without it, statistical parity only")
    add(
        "--positive",
        metavar="CLASS",
        help="the favourable class (default: 1, TRUE or yes); for an amount, high or low",
    )
    add("--client", metavar="COLUMN", help="the site; without it, each file is one site")
    add("--weight", metavar="COLUMN", help="each row's weight")
    add("--count", metavar="COLUMN", help="in a table of counts, the rows that a line stands for")
    add("--person", metavar="COLUMN", help="an ID that is the same in all of one person's rows")
    add("--period", metavar="COLUMN", help="each row's date, or a period such as 2024-Q1")
    add("--per", choices=("month", "quarter", "year"), help="a period's length (default: month)")
    add(
        "--date-order",
        choices=("day-first", "month-first", "year-first"),
        help="for dates like 03/04/2024 or 24-03-04",
    )
    add("--drop-missing", action="store_true", help="leave out, and count, rows that lack a value")


def add_audit_only_arguments(parser: ArgumentParser) -> None:
    """The columns that `audit` and `count` take, and `fix` does not."""
    parser.add_argument(
        "--control",
        nargs="+",
        action="extend",
        metavar="COLUMN",
        help="a legitimate factor, such as a grade; groups are compared among people alike in it",
    )
    parser.add_argument(
        "--against", metavar="COLUMN", help="a second model's predictions or scores, to compare"
    )


def add_group_arguments(add: Callable[..., object]) -> None:
    """Add the answers to the questions that merging files can raise. `add` adds one argument."""
    add(
        "--merge",
        action="append",
        default=[],
        metavar="COLUMN=VALUES",
        help="count values as one group, named like the first, such as sex=F,W; may be repeated",
    )
    add(
        "--as-group",
        action="append",
        default=[],
        metavar="VALUE",
        help="a value that is a group of its own, such as NA or Unknown; may be repeated",
    )
    add("--allow-overlap", action="store_true", help="accept files that seem to share people")
    add(
        "--no-merge-spellings",
        dest="merge_spellings",
        action="store_false",
        help="keep apart values such as Female and female, or 1 and yes",
    )


def add_reading_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("reading files").add_argument
    add(
        "--missing",
        action="append",
        default=[],
        metavar="VALUE",
        help="a value that means missing, such as NA; may be repeated",
    )
    add("--decimal", choices=(".", ","), metavar="MARK", help="'.' or ',', for numbers like 1,234")
    add("--encoding", metavar="NAME", help="if not UTF-8 or UTF-16, such as cp1252")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    add("--skip-footer", type=int, metavar="ROWS", help="rows at the bottom that are not data")


def add_notion_arguments(add: Callable[..., object], default: str = SUPPRESS) -> None:
    """Add --notion, and an option for each side that overrides it. `add` adds one argument."""
    choices = ", ".join(NOTIONS)
    if default != SUPPRESS:
        choices += f" (default: {default})"
    add("--notion", choices=NOTIONS, default=default, metavar="NOTION", help=choices)
    for side in ("global", "local"):
        add(
            f"--{side}-notion",
            choices=NOTIONS,
            metavar="NOTION",
            help=f"the {side} budget's, if not --notion",
        )


def meanings_in(given: Namespace) -> "Meanings":
    from fl_fair.counts.files.meanings import Meanings

    values = {
        field.name: getattr(given, field.name) for field in fields(Meanings) if field.name in given
    }
    return Meanings(sensitive=tuple(values.pop("sensitive") or ()), **values)


def bands_in(given: Namespace) -> dict[str, tuple[float, ...]]:
    """The edges that --bands gives for each column."""
    from fl_fair.core.bands import checked_edges
    from fl_fair.tables.header import column_key

    bands: dict[str, tuple[float, ...]] = {}
    for text in given.bands:
        column, _, edges = text.rpartition("=")
        try:
            numbers = [float(edge) for edge in edges.strip("[]").split(",")]
        except ValueError:
            numbers = []
        if not column or not numbers:
            raise InputError(
                f"--bands needs a column and its edges, as in age=26,60; got {text!r}."
            )
        if column_key(column) in map(column_key, bands):
            raise InputError(f"--bands names {column!r} twice. Give all its edges at once.")
        bands[column] = checked_edges(f"--bands {column}", numbers)
    return bands


def values_in(option: str, text: str) -> tuple[str, list[str]]:
    """The column and the values of COLUMN=A,B, where a value with a comma is quoted as in CSV."""
    column, _, values = text.partition("=")
    names = [name.strip() for name in next(csv.reader([values], skipinitialspace=True), [])]
    if not (names and all(names)):
        raise InputError(f"{option} needs a column and its values, as in sex=F,W; got {text!r}.")
    return column, names


def grouping_in(given: Namespace) -> "Grouping":
    from fl_fair.counts.files.groups import Grouping

    merge: dict[str, dict[str, str]] = {}
    for text in given.merge:
        column, names = values_in("--merge", text)
        moves = merge.setdefault(column, {})
        if len(names) < 2 or any(moves.get(name, names[0]) != names[0] for name in names):
            raise InputError(
                f"--merge needs two or more values, each of which joins one group; got {text!r}."
            )
        moves |= dict.fromkeys(names, names[0])
    return Grouping(merge, given.as_group)


def format_options(given: Namespace) -> dict[str, Any]:
    """The options that say how a file is laid out, for those that were given."""
    keys = ("decimal", "encoding", "sheet", "skip_footer")
    return {key: vars(given)[key] for key in keys if vars(given)[key] is not None}


def read_options(given: Namespace) -> "ReadOptions":
    from fl_fair.tables.source import ReadOptions

    return ReadOptions(
        merge_spellings=given.merge_spellings, missing=tuple(given.missing), **format_options(given)
    )


def read_files(given: Namespace, *, only_counts: bool = False, **more: Any) -> "Inputs":
    """Read the command's files as its options say. `more` goes to `read_inputs`."""
    from fl_fair.counts.files.inputs import read_inputs

    return read_inputs(
        given.files,
        None if only_counts else meanings_in(given),
        options=read_options(given),
        bands=bands_in(given),
        per=given.per,
        grouping=grouping_in(given),
        allow_overlap=given.allow_overlap,
        **more,
    )


FIGURE_FORMATS = ("png", "svg", "pdf")


def add_figure_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--figures", type=file_path, metavar="DIR", help="save each figure of the report there")
    add("--format", choices=FIGURE_FORMATS, help="of the figures (default: png)")


def add_suppression_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--suppress-below",
        type=int,
        metavar="N",
        help="hide groups of fewer people at a site (default: 5 in the page, CSV and figures); "
        "0 shows all",
    )


def check_outputs(page: Path | None, given: Namespace) -> None:
    """Refuse a bad place for the page or the figures, before any work is done.

    A page must end in .html, which also keeps a slip from overwriting a file of data.
    """
    if page is not None and (page.suffix.lower() not in (".html", ".htm") or page.is_dir()):
        raise InputError(f"A report is a file whose name ends in .html; got {page}.")
    if page is not None:
        check_page(page)
    if given.format and given.figures is None:
        raise InputError("--format is that of the figures, so give --figures DIR too.")
    for folder in filter(None, (page and page.parent, given.figures)):
        check_folder(folder)


def check_output_file(given: Namespace, inputs: Iterable[Path], role: str) -> None:
    """Refuse an --output that cannot be written, or that would replace a file unasked.

    It never replaces one of the `inputs`, which the error describes as `role`.
    """
    output = given.output
    if output.is_dir() or not output.parent.is_dir():
        raise InputError(f"Cannot write {output}: name a file in a folder that exists.")
    if output.exists() and any(path.exists() and path.samefile(output) for path in inputs):
        raise InputError(f"{output} is {role}. Name another output.")
    if output.exists() and not given.overwrite:
        raise InputError(f"{output} exists. Name another output, or give --overwrite.")


def check_folder(folder: Path) -> None:
    """Refuse a folder that cannot be made because a file is in its way."""
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"Cannot write into {folder}: {nearest} is a file, not a folder.")


def write_outputs(subject: "Subject", page: Path | None, given: Namespace) -> list[str]:
    """Write what was asked for, and return the files' names, ready to print."""
    if page is None and given.figures is None:
        return []
    from fl_fair.report.pages import draw_report

    report, written = draw_report(subject), []
    if page is not None:
        make_folder(page.parent)
        report.write(page)
        written.append(page)
    if given.figures is not None:
        make_folder(given.figures)
        written += report.save_figures(given.figures, given.format or FIGURE_FORMATS[0])
    return [printable(str(path)) for path in written]
