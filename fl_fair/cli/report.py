"""`fl-fair report`: rebuild a run's report, and save its figures."""

from argparse import ArgumentParser

from fl_fair.cli.arguments import (
    add_figure_arguments,
    add_suppression_argument,
    check_outputs,
    file_path,
    new_parser,
    write_outputs,
)
from fl_fair.core.validation import Whole, validate
from fl_fair.runs import layout


def main(arguments: list[str]) -> int:
    given = _parser().parse_args(arguments)
    if (least := given.suppress_below) is not None:
        validate("--suppress-below", least, Whole)

    from fl_fair.report.suppression import subject_to_publish
    from fl_fair.runs.reading import read_run

    run = read_run(given.run)
    page = given.output or run.path / layout.REPORT
    check_outputs(page, given)
    for path in write_outputs(subject_to_publish(run, least), page, given):
        print(path)
    return 0


def _parser() -> ArgumentParser:
    parser = new_parser("report", "Rebuild the HTML report of a run, finished or not.")
    add = parser.add_argument
    add("run", type=file_path, metavar="RUN", help="a run directory")
    add(
        "-o", "--output", type=file_path, metavar="FILE", help="the page (default: RUN/report.html)"
    )
    add_figure_arguments(parser)
    add_suppression_argument(parser)
    return parser
