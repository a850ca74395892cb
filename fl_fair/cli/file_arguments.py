"""The arguments that say how to read files of predictions."""

from argparse import ArgumentParser, Namespace
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

from fl_fair.errors import InputError

if TYPE_CHECKING:
    from fl_fair.data.reading import ReadOptions
    from fl_fair.experiments.auditing.tally import Columns


def file_path(text: str) -> Path:
    return Path(text).expanduser()


def number(text: str) -> float:
    """A number with either decimal mark."""
    return float(text.replace(",", "."))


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
        help="bands for a numeric sensitive column, such as age=26,60; may be repeated",
    )
    add("--prediction", metavar="COLUMN", help="the predicted class")
    add("--score", metavar="COLUMN", help="a score, in place of --prediction")
    add(
        "--threshold",
        type=number,
        metavar="NUMBER",
        help="a score of at least this predicts the positive class",
    )
    add("--score-for", metavar="CLASS", help="what a high score predicts, if not --positive")
    add("--label", metavar="COLUMN", help="the true class; without it, statistical parity only")
    add("--positive", metavar="CLASS", help="the favourable class (default: 1, TRUE or yes)")
    add("--client", metavar="COLUMN", help="the site; without it, each file is one client")
    add("--weight", metavar="COLUMN", help="each row's weight")
    add("--drop-missing", action="store_true", help="leave out, and count, rows that lack a value")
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
    add("--encoding", metavar="NAME", help="if not UTF-8, UTF-16 or Windows-1252")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    add("--skip-footer", type=int, metavar="ROWS", help="rows at the bottom that are not data")


def columns_of(given: Namespace) -> "Columns":
    from fl_fair.experiments.auditing.tally import Columns

    values = {field.name: getattr(given, field.name) for field in fields(Columns)}
    return Columns(sensitive=tuple(values.pop("sensitive") or ()), **values)


def bands_of(given: Namespace) -> dict[str, tuple[float, ...]]:
    from fl_fair.data.reading import column_key
    from fl_fair.data.reading.bands import checked_edges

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


def column_options_in(given: Namespace) -> list[str]:
    """The options that were given and apply only to files of rows."""
    from fl_fair.experiments.auditing.tally import Columns

    names = [*(field.name for field in fields(Columns) if field.name != "positive"), "missing"]
    values = {f"--{name.replace('_', '-')}": getattr(given, name) for name in names}
    return [option for option, value in values.items() if value or isinstance(value, float)]


def read_options_of(given: Namespace) -> "ReadOptions":
    from fl_fair.data.reading import ReadOptions

    return ReadOptions(
        merge_spellings=given.merge_spellings,
        missing=tuple(given.missing),
        decimal=given.decimal,
        encoding=given.encoding,
        sheet=given.sheet,
        skip_footer=given.skip_footer,
    )
