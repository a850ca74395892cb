"""The arguments that say where a report and its figures go."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from fl_fair.cli.file_arguments import file_path
from fl_fair.errors import InputError
from fl_fair.runs.folders import make_folder
from fl_fair.settings.text import printable

if TYPE_CHECKING:
    from fl_fair.report.subject import Subject

FIGURE_FORMATS = ("png", "svg", "pdf")


def add_figure_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--figures", type=file_path, metavar="DIR", help="save each figure of the report there")
    add("--format", choices=FIGURE_FORMATS, help="of the figures (default: png)")


def check_outputs(page: Path | None, given: Namespace) -> None:
    """Called before the work. The suffix also keeps a slip from overwriting a file of data."""
    if page is not None and (page.suffix.lower() not in (".html", ".htm") or page.is_dir()):
        raise InputError(f"A report is a file whose name ends in .html; got {page}.")
    if given.format and given.figures is None:
        raise InputError("--format is that of the figures, so give --figures DIR too.")
    for folder in filter(None, (page and page.parent, given.figures)):
        check_folder(folder)


def check_folder(folder: Path) -> None:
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
