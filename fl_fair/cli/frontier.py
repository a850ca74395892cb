"""`fl-fair frontier`: the accuracy that each pair of budgets allows, as a figure and a CSV."""

from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction, Namespace
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from fl_fair.cli.arguments import (
    FIGURE_FORMATS,
    add_group_arguments,
    add_notion_arguments,
    add_suppression_argument,
    check_folder,
    file_path,
    grouping_in,
    new_parser,
    number,
)
from fl_fair.core.budget import UNITS, Budget
from fl_fair.core.errors import InputError, MissingFileError, warn
from fl_fair.core.limits import FEWEST_PEOPLE
from fl_fair.core.notions import NOTIONS
from fl_fair.core.storage import make_folder, write_atomically
from fl_fair.core.text import printable
from fl_fair.core.validation import Count, validate

if TYPE_CHECKING:
    from fl_fair.analysis.solving.problem import Problem
    from fl_fair.counts.table import Counts

_OPTIONS = ("family", "global_notion", "local_notion", "unit", "worst_client", "group_blind")
_FAMILIES = {
    "any": "Ceiling for any model",
    "hull": "Ceiling within this model's confusion matrices",
    "derived": "Best rule on this model's predictions",
    "scores": "Best rule on this model's scores",
}
_LARGEST_SIZE = 100
_NO_SCORES = "--family scores needs a finished run with postprocess=budget."


def main(arguments: list[str]) -> int:
    given = _parser().parse_intermixed_args(arguments)
    validate("--size", given.size, Annotated[Count, Field(ge=2, le=_LARGEST_SIZE)])
    for side in ("global", "local"):
        if (axis := getattr(given, f"{side}_budgets")) and len(set(axis)) < 2:
            raise InputError(f"A surface needs at least two different --{side}-budgets.")
    first = given.sources[0]
    figure = given.output or (first if first.is_dir() else Path()) / "frontier.png"
    table = _checked_table_path(figure)

    from fl_fair.analysis.frontier import at_volume, frontier_of, model_volume
    from fl_fair.report.figures.frontier import surface_figure
    from fl_fair.report.style import save_figure

    problem, counts, options = _read_run(given) if first.is_dir() else _read_counts(given)
    # A rule on a model keeps that model's operating point. A ceiling for any model has none.
    usual = "volume" if options["family"] in ("derived", "scores") else "accuracy"
    options["volume"] = given.volume
    if given.volume is None and (given.objective or usual) == "volume":
        options["volume"] = model_volume(counts)
    problem = at_volume(problem, options["volume"])
    axes = {key: getattr(given, key) for key in ("global_budgets", "local_budgets", "size")}
    surface = frontier_of(problem, Budget(**{key: options[key] for key in _OPTIONS[1:]}), **axes)
    make_folder(figure.parent)
    rows = surface.assign(**options, format_version=1)
    write_atomically(table, rows.to_csv(index=False, lineterminator="\n"))
    save_figure(surface_figure(surface, unit=options["unit"], title=_title(options)), figure)
    low, high = surface["accuracy"].agg(["min", "max"])
    print(f"{_title(options)}: from {low:.2%} to {high:.2%}.")
    print(printable(str(figure)), printable(str(table)), sep="\n")
    return 0


def _checked_table_path(figure: Path) -> Path:
    if figure.suffix.lower()[1:] not in FIGURE_FORMATS:
        raise InputError(f"-o names the figure, and must end in .png, .svg or .pdf; got {figure}.")
    check_folder(figure.parent)
    table = figure.with_suffix(".csv")
    # The user did not name this file, so it may be their data.
    if table.is_file():
        with table.open("rb") as file:
            if not file.read(100).startswith(b"global_budget,local_budget,"):
                raise InputError(f"{table} exists, and is not a frontier. Choose another -o.")
    return table


def _read_run(given: Namespace) -> tuple["Problem", "Counts", dict[str, Any]]:
    from fl_fair.analysis.bound import problem_of, score_problem
    from fl_fair.report.subject import analysis_of
    from fl_fair.report.suppression import fewest_people, has_small_cells, run_without_small
    from fl_fair.report.tradeoff import common_limit
    from fl_fair.report.words.cautions import hiding
    from fl_fair.report.words.origin import run_alerts
    from fl_fair.runs.reading import kept_counts, read_run
    from fl_fair.runs.summary import is_summed

    if len(given.sources) > 1 or given.positive is not None:
        raise InputError("A run directory comes alone, with no other source and no --positive.")
    run = read_run(given.sources[0])
    if not run.counts:
        raise InputError(f"{run.path} has no complete round, so there are no counts to use.")
    if is_summed(run):
        raise InputError(
            "A frontier over both budgets needs each site's table, which federation.secure=all has "
            "hidden. The run's report has that of the global budget."
        )
    for alert in run_alerts(run):
        warn(alert)
    if has_small_cells(run, least := fewest_people(run, given.suppress_below)):
        run = run_without_small(run, least)
        warn(hiding(least, "client"))
    analysis = analysis_of(run)
    own: dict[str, Any] = asdict(common_limit(analysis.budget)) | {"family": analysis.family}
    # As in the run's own ceiling: a blind model can still use proxies.
    own["group_blind"] &= getattr(given, "family", analysis.family) in ("derived", "scores")
    options = _options(given, own)
    if options["family"] != "scores":
        return problem_of(kept_counts(run), options["family"]), kept_counts(run), options
    if run.postprocessing is None:
        raise InputError(_NO_SCORES)
    return score_problem(run.postprocessing.score_counts), kept_counts(run), options


def _read_counts(given: Namespace) -> tuple["Problem", "Counts", dict[str, Any]]:
    from fl_fair.analysis.bound import problem_of
    from fl_fair.counts.files.counts_file import is_counts_file
    from fl_fair.counts.files.inputs import read_inputs
    from fl_fair.counts.files.pooling import pool
    from fl_fair.report.suppression import inputs_without_small
    from fl_fair.report.words.cautions import hiding
    from fl_fair.tables.source import ReadOptions

    for path in given.sources:
        if not path.exists():
            raise MissingFileError(f"There is no run directory or counts file {path}.")
        if not is_counts_file(path):
            raise InputError(
                f"{path} is not a counts file. Give one run directory, or files that "
                "`fl-fair count` has written."
            )
    options = _options(given, asdict(Budget()) | {"family": "any"})
    if options["family"] == "scores":
        raise InputError(_NO_SCORES)
    directed = options["unit"] == "ratio" or any(
        NOTIONS[options[f"{side}_notion"]].needs_positive for side in ("global", "local")
    )
    inputs = read_inputs(
        given.sources,
        options=ReadOptions(merge_spellings=given.merge_spellings),
        mixed_thresholds=given.mixed_thresholds,
        grouping=grouping_in(given),
        allow_overlap=given.allow_overlap,
    )
    least = FEWEST_PEOPLE if given.suppress_below is None else given.suppress_below
    if (safe := inputs_without_small(inputs, least)) is not None:
        inputs = safe
        warn(hiding(least, "site"))
    counts = pool(inputs, positive=given.positive, needs_positive=directed)
    return problem_of(counts, options["family"]), counts, options


def _options(given: Namespace, defaults: dict[str, Any]) -> dict[str, Any]:
    if "notion" in given:
        defaults = defaults | dict.fromkeys(("global_notion", "local_notion"), given.notion)
    return {key: getattr(given, key, defaults[key]) for key in _OPTIONS}


def _title(options: dict[str, Any]) -> str:
    overall, local = (NOTIONS[options[f"{side}_notion"]].words for side in ("global", "local"))
    details = ["in-sample", overall if overall == local else f"global {overall}, local {local}"]
    if options["worst_client"]:
        details.append("local budget at every client")
    if options["group_blind"]:
        details.append("group-blind rules only")
    if options["volume"] is not None:
        details.append(f"{options['volume']:.1%} selected")
    return f"{_FAMILIES[options['family']]} ({', '.join(details)})"


def _parser() -> ArgumentParser:
    parser = new_parser(
        "frontier", "Write the best accuracy at each pair of budgets, as a figure and a CSV."
    )
    add = parser.add_argument
    add(
        "sources",
        nargs="+",
        type=file_path,
        metavar="RUN_OR_COUNTS",
        help="a run directory, or files from `fl-fair count`",
    )
    add(
        "-o",
        "--output",
        type=file_path,
        metavar="FILE",
        help="a .png, .svg or .pdf; the CSV goes beside it (default: frontier.png, in RUN or here)",
    )
    add("--size", type=int, default=10, help="the number of budgets on each axis (default: 10)")
    for side in ("global", "local"):
        add(
            f"--{side}-budgets",
            nargs="+",
            type=number,
            metavar="LIMIT",
            help="the grid (default: from exact fairness to where it stops costing accuracy)",
        )
    add(
        "--objective",
        choices=("volume", "accuracy"),
        help="volume keeps the model's share of favourable decisions (default for its rules)",
    )
    add("--volume", type=number, metavar="SHARE", help="another share of favourable decisions")
    add("--positive", metavar="CLASS", help="the favourable class, for counts files")
    add("--mixed-thresholds", action="store_true", help="accept sites whose thresholds differ")
    add_group_arguments(add)
    add_suppression_argument(parser)

    group = "fairness (by default a run's own settings, or those of fl_fair.bound)"
    add = parser.add_argument_group(group, argument_default=SUPPRESS).add_argument
    add(
        "--family",
        choices=_FAMILIES,
        help="any model, or rules on this one's predictions (derived) or scores",
    )
    add_notion_arguments(add)
    add("--unit", choices=UNITS, help="of the budgets; a ratio of 0.8 is the four-fifths rule")
    add("--worst-client", action=BooleanOptionalAction, help="the local budget at every client")
    add("--group-blind", action=BooleanOptionalAction, help="only rules that ignore the group")
    return parser
