"""`fl-fair audit`: the audit of files of predictions, or of sites' counts files."""

import json
import shlex
import sys
from argparse import ArgumentParser, Namespace
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from fl_fair.cli.arguments import (
    add_audit_only_arguments,
    add_figure_arguments,
    add_reading_arguments,
    add_suppression_argument,
    check_folder,
    check_outputs,
    file_path,
    new_parser,
    write_outputs,
)
from fl_fair.cli.fairness import add_budget_arguments, add_input_arguments, budget_in, pooled, read
from fl_fair.cli.goal import add_goal_arguments, goal_in
from fl_fair.core.budget import Budget
from fl_fair.core.errors import InputError, without_warnings
from fl_fair.core.limits import FEWEST_PEOPLE
from fl_fair.core.notions import DEFAULT_NOTION, ENFORCEABLE
from fl_fair.core.text import printable
from fl_fair.core.validation import Whole, validate

if TYPE_CHECKING:
    from fl_fair.counts.files.inputs import Inputs
    from fl_fair.report.subject import Subject
    from fl_fair.runs.summary import Advice


def main(arguments: list[str]) -> int:
    given = _parser().parse_intermixed_args(arguments)
    budget = budget_in(given)
    goal_in(given)  # A slip in it should not wait for the files.
    validate("--seed", given.seed, Whole)
    check_outputs(given.report, given)
    if given.score is not None and given.threshold is None:
        _check_without_threshold(given, budget)
    if given.suppress_below is not None:
        validate("--suppress-below", given.suppress_below, Whole)

    from fl_fair.report.impact_file import check_impact_path, write_impact
    from fl_fair.report.suppression import inputs_without_small
    from fl_fair.report.terminal import print_audit

    if given.csv is not None:
        check_folder(given.csv.parent)
        check_impact_path(given.csv)
    inputs = read(given)
    least = _fewest_people(inputs, given)
    # Before the audit of all rows adds its notes, which may quote their figures.
    safe = inputs_without_small(inputs, least)
    if safe is not None and inputs.histograms is not None and given.period is not None:
        with _quiet(True):  # Scores by period take much room, so they are counted only for this.
            safe = inputs_without_small(read(given, bin_periods=True), least)
    # The terminal and the JSON are for whoever holds the files, so they hide nothing unasked.
    hide_all = safe is not None and given.suppress_below is not None
    with _quiet(hide_all):
        whole = _subject(inputs, given, budget)
        whole = replace(whole, advice=_advice(whole, inputs, given, arguments))
    published = whole
    if safe is not None:
        with _quiet(not hide_all):
            published = _without_small(whole, safe, given, budget, least)
        published = replace(published, advice=_advice(published, inputs, given, arguments))

    subject, files = (published, safe) if safe and hide_all else (whole, inputs)
    if given.json:
        # In ASCII, so that it stays valid whatever the encoding of a pipe.
        print(json.dumps(_as_dict(subject, files), indent=2, allow_nan=False))
    else:
        print_audit(subject)
    if given.csv is not None:
        write_impact(published, given.csv)
        print(f"Wrote {printable(str(given.csv))}", file=sys.stderr)
    for path in write_outputs(published, given.report, given):
        print(f"Wrote {path}", file=sys.stderr)
    if subject is not published:
        print(
            f"The files hide groups of fewer than {least} people, so their figures may differ from "
            "these. --suppress-below 0 shows all.",
            file=sys.stderr,
        )
    return 0 if given.fail_on is None else _status(subject, given.fail_on)


def _check_without_threshold(given: Namespace, budget: Budget) -> None:
    notions = {given.notion, budget.global_notion, budget.local_notion} - {DEFAULT_NOTION}
    asked = [*notions, *(f"--{key}" for key in ("each", "period", "csv") if vars(given)[key])]
    if budget.unit != "bits":
        asked.append(f"--unit {budget.unit}")
    if asked:
        raise InputError(
            f"{asked[0]} is about decisions, so the score needs a --threshold. Without it, an "
            "audit compares the whole distributions."
        )


def _fewest_people(inputs: "Inputs", given: Namespace) -> int:
    """Unasked, only files to publish hide small groups, unless privacy noise covers them."""
    if given.suppress_below is not None:
        return given.suppress_below
    private = all(header.epsilon for header in inputs.files.values())
    return FEWEST_PEOPLE if (given.report or given.csv or given.figures) and not private else 0


def _quiet(wanted: bool) -> AbstractContextManager[object]:
    """Of the two audits, only the one that is printed gives warnings."""
    return without_warnings() if wanted else nullcontext()


def _subject(
    inputs: "Inputs", given: Namespace, budget: Budget, hidden_below: int = 0
) -> "Subject":
    from fl_fair.analysis.survey import survey, survey_of_scores
    from fl_fair.counts.files.counts_file import is_counts_file
    from fl_fair.report.subject import subject_of_audit
    from fl_fair.report.words.phrases import site_noun

    options = {key: vars(given)[key] for key in ("seed", "reference")}
    options |= {"site": site_noun(given.client), "hidden_below": hidden_below}
    if all(header.lacks_threshold for header in inputs.files.values()):
        _check_without_threshold(given, budget)
        found = survey_of_scores(inputs, budget, positive=given.positive, **options)
    else:
        options |= {"notion": given.notion, "goal": goal_in(given), "each": given.each}
        found = survey(inputs, pooled(inputs, given, budget), budget, **options)
    columns = ("label", "prediction", "score", "threshold", "client", "weight", "period")
    others = ("person", "count", "control", "bands", "positive", "score_for", "reference")
    used = {key: vars(given)[key] for key in (*columns, *others, "against")}
    if all(map(is_counts_file, given.files)):  # They do not hold their columns' names.
        used |= dict.fromkeys(("label", "prediction", "score", "against"))
    subject = subject_of_audit(found.audit, inputs.to_dict(), used)
    if found.scores:  # Its classes are bands of values, which the user never named.
        del subject.settings["positive_class"]
    return replace(subject, survey=found)


def _without_small(
    whole: "Subject", safe: "Inputs", given: Namespace, budget: Budget, least: int
) -> "Subject":
    """The figures of the `safe` inputs, with the outcomes of the `whole`."""
    from fl_fair.report.suppression import with_outcomes_of
    from fl_fair.report.words.cautions import hiding

    assert whole.survey is not None
    try:
        shown = _subject(safe, given, budget, least) if safe.values("client") else None
    except InputError:  # All rows could be audited, so too little is left to compare.
        shown = None
    if shown is None:
        nothing: dict[str, Any] = dict.fromkeys(("audit", "survey", "advice"))
        outcome, alerts = whole.survey.outcome, [hiding(least, whole.survey.audit.site)]
        return replace(
            whole,
            **nothing,
            notes=(),
            dropped_rows=0,
            alerts=alerts,
            outcome_without_figures=outcome,
        )
    assert shown.survey is not None
    found = with_outcomes_of(whole.survey, shown.survey)
    return replace(shown, survey=found, audit=found.audit)


def _as_dict(subject: "Subject", inputs: "Inputs") -> dict[str, Any]:
    from fl_fair.report.words.verdict import without_figures

    if subject.survey is not None:
        plain = subject.survey.to_dict()
    else:
        plain = dict.fromkeys(("outcome", "worst_outcome"), subject.outcome)
        plain["verdict"] = without_figures(subject.outcome_without_figures)
    return {**plain, "dropped_rows": inputs.dropped_rows, "input": inputs.to_dict()}


def _advice(
    subject: "Subject", inputs: "Inputs", given: Namespace, arguments: list[str]
) -> "Advice | None":
    """The `fl-fair fix` command for the same files and options, if there is something to fix."""
    from fl_fair.analysis.auditing.concerns import closing_gap
    from fl_fair.report.words.action import before_fix_command
    from fl_fair.runs.summary import Advice

    # Figures that do not account for the outcome cannot say how to fix it.
    if (audit := subject.audit) is None or audit.outcome != audit.outcome_as_shown:
        return None
    if audit.counts.controls or (subject.survey and subject.survey.scores):
        return None
    notions = {audit.budget.global_notion, audit.budget.local_notion}
    if audit.outcome not in ("over", "concern") or not notions <= {*ENFORCEABLE}:
        return None
    scored = any(header.threshold is not None for header in inputs.files.values())
    if not (audit.labelled or scored) or (audit.fixes and audit.fixes[-1].flaw):
        return None
    # This parser takes out the options that are not to be passed on.
    dropped, budget = new_parser("audit", ""), []
    _add_own_arguments(dropped)
    if given.against is not None:  # The bins are those of the second model.
        dropped.add_argument("--bins")
        dropped.add_argument("--score-range", nargs=2)
    if audit.outcome == "concern" and not audit.budget.is_default:
        gap = closing_gap((each.rate, each.other_rate) for each in audit.concerns)
        budget = ["--unit", "gap", "--global-budget", gap, "--local-budget", gap]
        for option in budget[::2]:
            dropped.add_argument(option)
    files = list(map(str, given.files))
    rest = [
        word
        for word in dropped.parse_known_args(arguments)[1]
        if file_path(word) not in given.files
    ]
    lacks_bins = inputs.histograms is None and any(
        header.threshold is not None and header.bins is None for header in inputs.files.values()
    )
    sentence = before_fix_command(audit, lacks_bins=lacks_bins, has_rows=given.score is not None)
    if budget:
        sentence = f"Your budgets may let this concern stand, so the fix has others. {sentence}"
    command = ["fl-fair", "fix", *files, *rest, *budget, "-o", "rule.json"]
    return Advice(sentence, shlex.join(command))


def _status(subject: "Subject", fail_on: str) -> int:
    """3 if any audit has this outcome or a worse one, with a line that says which."""
    from fl_fair.analysis.auditing.findings import OUTCOMES

    if OUTCOMES.index(subject.outcome) > OUTCOMES.index(fail_on):
        return 0
    where = ""
    if subject.survey and subject.survey.worst[2].outcome == subject.outcome:
        part, period, _ = subject.survey.worst
        where = f" by {part.title}" + ("" if period is None else f" in {period}")
    message = f"fl-fair: --fail-on {fail_on}: the outcome{where} is {subject.outcome}."
    print(printable(message), file=sys.stderr)
    return 3


def _parser() -> ArgumentParser:
    parser = new_parser(
        "audit", "Measure and explain the global and local disparity of predictions."
    )
    add_input_arguments(parser)
    _add_own_arguments(parser)
    add_goal_arguments(parser)
    add_budget_arguments(parser)
    add_reading_arguments(parser)
    return parser


def _add_own_arguments(parser: ArgumentParser) -> None:
    """The options that `fix` does not share."""
    add = parser.add_argument
    add("--json", action="store_true", help="print the result as JSON")
    add("--report", type=file_path, metavar="FILE", help="write an HTML report")
    add_audit_only_arguments(parser)
    add_figure_arguments(parser)
    add_suppression_argument(parser)
    add("--seed", type=int, default=0, help="for noise floors, p-values and intervals (default: 0)")
    add("--reference", metavar="GROUP", help="for impact ratios (default: the best-off group)")
    add("--csv", type=file_path, metavar="FILE", help="write the selection rates and impact ratios")
    add("--each", action="store_true", help="also audit each sensitive column alone")
    add(
        "--fail-on",
        choices=("over", "concern", "unproven"),
        help="exit with 3 at this outcome or a worse one",
    )
