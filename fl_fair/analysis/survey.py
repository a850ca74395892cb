"""An audit of files with all its breakdowns: by score, by period, and by each sensitive column."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from fl_fair.analysis.audit import Audit, as_plain, audit_within
from fl_fair.analysis.auditing.calibration import Calibration, calibrate
from fl_fair.analysis.auditing.candidate import Candidate, compare_models
from fl_fair.analysis.auditing.changes import Change, find_changes
from fl_fair.analysis.auditing.comparisons import flagged_clients
from fl_fair.analysis.auditing.distribution import Distribution, find_distribution, in_bands
from fl_fair.analysis.auditing.findings import OUTCOMES, Findings, Outcome
from fl_fair.analysis.auditing.impact import find_reference, matching_groups
from fl_fair.analysis.auditing.labels import rows_for, with_labels
from fl_fair.analysis.contingency import sides_of
from fl_fair.analysis.decomposition import PARTS, TOTALS
from fl_fair.analysis.rates import LEVEL
from fl_fair.core.budget import Budget
from fl_fair.core.errors import InputError
from fl_fair.core.goal import Goal
from fl_fair.core.names import Name, listed
from fl_fair.core.notions import NOTIONS, NotionName
from fl_fair.core.progress import working
from fl_fair.counts.files import binning, pooling
from fl_fair.counts.files.inputs import Inputs
from fl_fair.counts.table import Counts

# What the JSON holds of an audit of bands, whose classes are no decisions; and of a lesser audit.
_KEYS = ("rows", *TOTALS, *PARTS, "intervals", "checks")
_BAND_KEYS = (*_KEYS, "global_p_value", "local_p_value", "budget", "flags", "driving_clients")
_PART_KEYS: tuple[str, ...] = ("outcome", "verdict", *_KEYS, "accuracy", "impact", "global_gap")
_PART_KEYS += ("worst_client_gap", "global_ratio", "worst_client_ratio")


@dataclass(frozen=True, kw_only=True)
class Survey:
    """The audit of the groups that some sensitive `columns` make together.

    Attributes:
        unknown_rows: The rows that were left out since their group is unknown, or `None` if the
            files do not say.
        calibration: `None` without scores and labels.
        periods: The audit of each period, from first to last, without prices of fixes.
        unjudged: The periods that have rows, but none to compare.
        each: If that was asked for, the survey of each column alone.
        scores: For a score without a threshold. The `audit` is then that of its bands.
        against: How a second model compares.
        outcome_with_hidden: If small groups are hidden from the figures, the outcome on all rows.
    """

    columns: tuple[str, ...]
    audit: Audit
    unknown_rows: int | None
    calibration: Calibration | None = None
    periods: dict[str, Audit] = field(default_factory=dict)
    changes: tuple[Change, ...] = ()
    scores: Distribution | None = None
    against: Candidate | None = None
    unjudged: tuple[str, ...] = ()
    each: dict[str, "Survey"] = field(default_factory=dict)
    outcome_with_hidden: Outcome | None = None

    @property
    def title(self) -> str:
        return " / ".join(self.columns)

    def audits(self) -> Iterator[tuple["Survey", str | None, Audit]]:
        """Every audit, with its survey and its period. The columns alone come first."""
        for each in (*self.each.values(), self):
            yield each, None, each.audit
            yield from ((each, period, audit) for period, audit in each.periods.items())

    @property
    def worst(self) -> tuple["Survey", str | None, Audit]:
        """One of `audits` with the worst outcome: the whole, a column, or the widest period."""

        def rank(entry: tuple["Survey", str | None, Audit]) -> tuple[float, ...]:
            part, period, audit = entry
            gap = 0 if period is None else audit.global_gap or 0
            return OUTCOMES.index(audit.outcome), period is not None, part is not self, -gap

        return min(self.audits(), key=rank)

    @property
    def outcome(self) -> Outcome:
        """The worst outcome of the whole, of any period and of any column."""
        return self.outcome_with_hidden or self.outcome_as_shown

    @property
    def outcome_as_shown(self) -> Outcome:
        """`within` speaks for every period."""
        worst = self.worst[2].outcome
        if self.scores is not None:
            worst = self.audit.outcome_as_shown
            return "concern" if self.scores.is_concern and worst != "over" else worst
        return "unproven" if worst == "within" and self.unjudged else worst

    def to_dict(self) -> dict[str, Any]:
        """The audit's own keys, led by the worst outcome, and those of the breakdowns."""
        from fl_fair.report.words.verdict import survey_verdict

        whole = self.audit.to_dict() if self.scores is None else _some(self.audit, _BAND_KEYS)
        if self.scores is not None:
            whole["scores"] = as_plain(self.scores) | {"bands": self.audit.counts.classes}
        if (against := self.against) is not None:
            facts = {key: value for key, value in vars(against).items() if key != "audit"}
            whole["against"] = as_plain(facts) | {"audit": _some(against.audit, _PART_KEYS)}
        return whole | {
            "outcome": self.outcome,
            "verdict": survey_verdict(self),
            "worst_outcome": self.outcome,
            "pooled_outcome": self.outcome if self.scores else self.audit.outcome,
            "unknown_rows": self.unknown_rows,
            "calibration": as_plain(self.calibration),
            "periods": {key: _some(audit, _PART_KEYS) for key, audit in self.periods.items()},
            "changes": as_plain(self.changes),
            "each": {column: alone.to_dict() for column, alone in self.each.items()},
        }


def _some(audit: Findings, keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: as_plain(getattr(audit, key)) for key in keys}


def survey_of_scores(
    inputs: Inputs,
    budget: Budget,
    *,
    positive: str | None = None,
    seed: int = 0,
    reference: str | None = None,
    hidden_below: int = 0,
    site: str = "site",
) -> Survey:
    """Audit a score or an amount that has no threshold. The bands and the means share the level."""
    scores = pooling.pool_scores(inputs, positive)
    named = None if reference is None else find_reference(reference, scores.counts)
    audit = audit_within(in_bands(scores), budget, seed=seed, site=site, level=LEVEL / 2)
    # One client's raw means would answer another question than the controls ask.
    worst = None if inputs.controls else next(iter(flagged_clients(audit)), None)
    found = find_distribution(scores, named, worst, LEVEL / 2)
    largest = max(found.groups, key=lambda each: each.rows or 0)
    if largest.auc_high is not None and largest.auc_high < 0.5:
        raise InputError(
            f"A high score is taken to predict {scores.outcome!r}, but it clearly goes with the "
            "other class. Name the class that it predicts with --score-for, at each site too."
        )
    if "period" in inputs.lines:
        inputs.note("Without a threshold, all periods are audited together.")
    return Survey(
        columns=inputs.sensitive,
        audit=replace(audit, hidden_below=hidden_below),
        unknown_rows=inputs.lacking(*inputs.sensitive),
        scores=found,
    )


def survey(
    inputs: Inputs,
    counts: Counts,
    budget: Budget,
    *,
    notion: NotionName,
    goal: Goal,
    seed: int = 0,
    reference: str | None = None,
    each: bool = False,
    hidden_below: int = 0,
    site: str = "site",
) -> Survey:
    """Audit the pooled `counts` of the `inputs`, and with `each`, every sensitive column alone.

    The inputs lack groups of under `hidden_below` people. `site` names a client.
    """
    of_inputs: dict[str, Any] = {"doubts": tuple(inputs.doubts), "hidden_below": hidden_below}
    alone = pooling.each_alone(inputs, counts) if each and len(inputs.sensitive) > 1 else {}
    tables = {column: own for column, (_, own) in alone.items()}
    references = _references(reference, inputs.sensitive, counts, tables)
    undated = [str(path) for path, each in inputs.files.items() if "period" not in each.columns]
    if 0 < len(undated) < len(inputs.files):
        inputs.note(
            f"There are no figures by period, since there are no periods in {listed(undated)}. "
            "Count every site with --period."
        )
    notions = {notion, budget.global_notion, budget.local_notion}

    sources = [(inputs, counts), *alone.values()]
    periods_of = [_comparable_periods(files, own, notions, inputs) for files, own in sources]
    # The whole is judged as it would be alone. All its parts together get half its false alarms.
    part_level = LEVEL / 2 / max(len(alone) + sum(map(len, periods_of)), 1)
    audit_of = partial(audit_within, budget=budget, notion=notion, seed=seed, site=site)

    def one(at: int, named: Name | None, level: float) -> Survey:
        (files, own), by_period = sources[at], periods_of[at]
        scores = binning.score_counts(files, own)
        audit = audit_of(own, goal=goal, scores=scores, reference=named, level=level)
        periods = {}
        with working("auditing periods", len(by_period)) as work:
            for period, part in by_period.items():
                found = audit_of(part, level=part_level)
                periods[period] = replace(found, reference=named, **of_inputs)
                work.done += 1
        compared = {period: rows_for(part, notion) for period, part in by_period.items()}
        calibration = None
        if scores and audit.labelled:
            calibration = calibrate(scores.known)
        return Survey(
            columns=files.sensitive,
            audit=replace(audit, **of_inputs),
            unknown_rows=files.lacking(*files.sensitive),
            calibration=calibration,
            periods=periods,
            unjudged=tuple(pooling.unjudged_periods(files, periods)),
            changes=find_changes(compared, notion, named, LEVEL / (1 + len(alone))),
        )

    parts = {key: one(at, references.get(key), part_level) for at, key in enumerate(alone, 1)}
    whole, against = one(0, references.get(None), LEVEL), None
    if "against" in inputs.lines:
        bins = next(iter(inputs.files.values())).against_bins
        table = pooling.with_second_model(inputs, counts)
        against = compare_models(table, bins, notion, audit_of, whole.audit.concerns)
    return replace(whole, each=parts, against=against)


def _references(
    wanted: str | None, columns: tuple[str, ...], counts: Counts, alone: dict[str, Counts]
) -> dict[str | None, Name]:
    """By column, and under `None` for the intersection, whose parts then serve the columns."""
    if wanted is None:
        return {}
    homes = [column for column, own in alone.items() if matching_groups(wanted, own.groups)]
    if len(homes) > 1:
        raise InputError(
            f"The reference {wanted!r} is a group of {listed(homes)}. Name a group of all columns "
            f"together, such as {listed(counts.groups[:1])}."
        )
    if homes:
        return {homes[0]: find_reference(wanted, alone[homes[0]])}
    whole = find_reference(wanted, counts)
    parts = dict(zip(columns, whole, strict=True)) if isinstance(whole, tuple) else {}
    return {None: whole} | {key: find_reference(parts[key], own) for key, own in alone.items()}


def _comparable_periods(
    files: Inputs, counts: Counts, notions: set[NotionName], notes: Inputs
) -> dict[str, Counts]:
    """The periods in which the notions have rows to compare. The others get a note."""
    periods = pooling.by_period(files, counts)
    kept = {
        period: part
        for period, part in periods.items()
        if all(_has_rows_to_compare(part, notion) for notion in notions)
    }
    if left := [period for period in periods if period not in kept]:
        shown = "" if counts.noise is None else " that show through the privacy noise"
        message = (
            f"There are no rows to compare in {listed(left)}{shown}, so no figures for that time."
        )
        if message not in notes.notes:
            notes.note(message)
    return kept


def _has_rows_to_compare(counts: Counts, name: NotionName) -> bool:
    notion, rows = NOTIONS[name], counts
    if notion.needs_labels:
        if (labelled := with_labels(counts)) is None:
            return False
        rows = labelled
    return bool(sides_of(rows, name).pooled.cells.sum().has_rows)
