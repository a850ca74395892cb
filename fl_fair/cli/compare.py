"""`fl-fair compare`: one table, and one page, for the runs of a sweep."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fl_fair.cli.arguments import add_suppression_argument, new_parser
from fl_fair.core.errors import InputError, RunError, warn
from fl_fair.core.storage import write_page
from fl_fair.core.text import printable
from fl_fair.runs import layout

if TYPE_CHECKING:
    from fl_fair.runs.comparison import Comparison

_PAGE = "comparison.html"


def main(arguments: list[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)
    if options.report and (options.report.suffix != ".html" or not options.report.parent.is_dir()):
        raise InputError(
            f"--report must be an .html file in a folder that exists: {options.report}"
        )

    from fl_fair.report.comparison.page import swept_setting
    from fl_fair.report.comparison.table import check_columns, usual_columns, with_baseline
    from fl_fair.runs.comparison import compare
    from fl_fair.runs.picking import pick

    # Whether the budget matters to what is asked for, even where it did not shape the model.
    asked = (*options.columns, options.against or "")
    with_budget = any(key.startswith(("ceiling_", "derived_", "bound.")) for key in asked)
    comparison = compare(options.folders, with_budget=with_budget or bool(options.pick))
    if options.pick:
        comparison = pick(comparison, options.pick)
    if options.baseline:
        comparison = with_baseline(comparison, options.baseline)
    check_columns(comparison, options.columns)
    against = swept_setting(comparison, options.against)
    print_comparison(comparison, options.format, options.columns)
    options.columns = options.columns or usual_columns(comparison, "html")
    _write_files(comparison, against, options)
    return 0


def print_comparison(
    comparison: "Comparison", form: str = "text", columns: Sequence[str] = ()
) -> None:
    """Print the table, by default with the usual columns, and warn of runs that were left out."""
    from fl_fair.report.comparison import table

    columns = columns or table.usual_columns(comparison, form)
    if form == "csv":
        print(table.comparison_csv(comparison, columns), end="")
    elif form == "latex":
        print(table.comparison_latex(comparison, columns), end="")
    else:
        print(table.comparison_text(comparison, columns, form), end="")
    sys.stdout.flush()
    left_out = [f"Left out {each.path}: {each.reason}" for each in comparison.left_out]
    for message in (*left_out, *comparison.notes):
        warn(printable(message))


def _write_files(
    comparison: "Comparison", against: str | None, options: argparse.Namespace
) -> None:
    from fl_fair.report.comparison.page import MOST_SERIES, comparison_figures, comparison_page
    from fl_fair.report.style import save_figure
    from fl_fair.report.suppression import fewest_people, has_small_cells

    page, (folder, *others) = options.report, options.folders
    if page is None and not others and not (folder / layout.SUMMARY).exists():
        page = folder / _PAGE
    if not (page or options.figures):
        return
    for run in (run for row in comparison.rows for run in row.runs):
        if has_small_cells(run, least := fewest_people(run, options.suppress_below)):
            problem = (
                f"No page or figure is written, since {run.path} has groups of fewer than {least} "
                "people, whose outcomes could be subtracted. --suppress-below 0 writes them."
            )
            if options.report or options.figures:
                raise InputError(problem)
            warn(printable(problem))
            return
    figures = comparison_figures(comparison, against, options.columns)
    if options.figures:
        if not figures:
            raise InputError(f"A figure holds at most {MOST_SERIES} series. Compare fewer runs.")
        if not options.figures.parent.is_dir():
            raise InputError(f"There is no folder {options.figures.parent} for --figures.")
        for name, figure in figures.items():
            path = options.figures.with_stem(f"{options.figures.stem}-{name}")
            _announce(save_figure(figure, path))
    if page:
        try:
            write_page(page, comparison_page(comparison, options.columns, figures, against))
        except (InputError, RunError) as error:
            if options.report:
                raise
            warn(f"{error} Name another place with --report.")
        else:
            _announce(page)


def _announce(path: Path) -> None:
    print(f"Wrote {printable(str(path))}", file=sys.stderr)


def _parser() -> argparse.ArgumentParser:
    parser = new_parser(
        "compare",
        "Find what varies between runs, and give each figure's mean and spread.",
        example="outputs/sweep --format latex --figures plot.pdf",
    )
    add = parser.add_argument
    add("folders", nargs="+", type=Path, metavar="FOLDER", help="a sweep's folder, or a run's")
    add(
        "--format",
        choices=["text", "csv", "markdown", "latex"],
        default="text",
        help="of the table on standard output (default: text)",
    )
    add(
        "--columns",
        type=lambda text: text.split(","),
        default=(),
        metavar="KEY,...",
        help="figures of summary.json, auc, loss, worst_client_accuracy, worst_group_accuracy, "
        "client_accuracy_spread or group_accuracy_spread (default: accuracy and the disparities)",
    )
    add(
        "--baseline",
        metavar="NAME",
        help="add each row's difference from this one, such as FedAvg, paired by seed",
    )
    add(
        "--pick",
        nargs="?",
        const="budget",
        choices=["budget", "accuracy", "balanced_accuracy"],
        help="show each method only in the setting that does best on validation rows "
        "(by itself: budget, the most accurate within the runs' budgets)",
    )
    add("--against", metavar="SETTING", help="the numeric setting to plot against")
    add(
        "--report", type=Path, metavar="FILE", help=f"the page (default for one sweep: its {_PAGE})"
    )
    add(
        "--figures",
        type=Path,
        metavar="NAME.pdf",
        help="write each figure, as NAME-tradeoff.pdf and so on; or .png, or .svg",
    )
    add_suppression_argument(parser)
    return parser
