"""Which two groups a summary compares, where, and by which rate.

The audit has already decided where a difference is beyond noise. Of the pairs there, this picks the
one with the most evidence, since the largest gap tends to be that of the smallest group. Where a
budget on rates is exceeded, it picks among the pairs that exceed it.
"""

from dataclasses import dataclass

import numpy as np

from fl_fair.analysis.auditing.breakdown import FEW_ROWS
from fl_fair.analysis.auditing.budget_checks import Side, excess_over
from fl_fair.analysis.auditing.concerns import Concern, far_apart
from fl_fair.analysis.auditing.findings import Findings
from fl_fair.analysis.auditing.labels import event
from fl_fair.analysis.rates import rates_of
from fl_fair.analysis.standardisation import standardised
from fl_fair.core.arrays import Floats, Table, ratio
from fl_fair.core.names import Name
from fl_fair.core.notions import NOTIONS
from fl_fair.counts.cells import Cells
from fl_fair.counts.table import Counts

# In standard errors: a difference this clear can stand for its place.
_CLEAR = 3
_MOST_CANDIDATES = 50


@dataclass(frozen=True)
class Share:
    """One group's rate, with the `rows` behind it and their `count`, where those are known."""

    group: Name
    rate: float
    rows: int | None
    count: int | None

    @property
    def few(self) -> bool:
        return self.rows is not None and self.rows < FEW_ROWS


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Two groups' rates of `prediction`, at a `client` and among a `label`, or `None` for all.

    If `swapped`, as in predictive parity, `prediction` is a true class and `label` a prediction.
    """

    client: Name | None
    label: Name | None
    prediction: Name
    worse: Share
    better: Share
    concern: Concern | None = None
    swapped: bool = False

    def shares_at(self, counts: Counts, client: Name | None) -> dict[Name, Share]:
        """The same rate for every group, at any place and in any table."""
        return shares(counts, client, self.label, self.prediction, self.swapped)

    @property
    def few(self) -> bool:
        """Whether either rate rests on a handful of rows."""
        return self.worse.few or self.better.few

    @property
    def people(self) -> int | None:
        """How many decisions would change if the worse-off group had the other's rate."""
        if self.swapped or self.worse.count is None or self.worse.rows is None:
            return None
        return round(abs(self.worse.rate - self.better.rate) * self.worse.rows)


def shares(
    counts: Counts, client: Name | None, label: Name | None, prediction: Name, swapped: bool = False
) -> dict[Name, Share]:
    """The rate of each group that has rows there."""
    rates, rows = _rates(counts, client, label, swapped)
    rates, known = rates[:, counts.classes.index(prediction)], counts.rows is not None
    return {
        group: Share(
            group,
            float(rates[z]),
            int(rows[z]) if known else None,
            None if counts.weighted or counts.controls else round(float(rates[z] * rows[z])),
        )
        for z, group in enumerate(counts.groups)
        if not np.isnan(rates[z])
    }


def flagged_clients(findings: Findings) -> list[Name]:
    """The clients at which groups differ beyond noise, the gravest first."""
    concerned = [concern.client for concern in findings.concerns if concern.client is not None]
    if findings.one_client:
        return concerned
    over = findings.checks["local"].clients_over if "local" in findings.checks else ()
    return [*dict.fromkeys([*concerned, *over, *findings.driving_clients])]


def comparisons(findings: Findings) -> list[Comparison]:
    """The overall comparison and one client's, where they are beyond noise. The first leads."""
    over = [side for side, check in findings.checks.items() if check.status == "exceeded"]
    alone = findings.one_client
    found = []
    real = findings.is_real("global_disparity") or "global" in over or (alone and over)
    if findings.counts.controls and findings.intervals:
        # Bits also count gaps that run in opposite directions, and can miss a slight one in all.
        real = findings.is_real("global_gap")
    if real or any(concern.client is None for concern in findings.concerns):
        found.append(compare(findings, None))
    local = [compare(findings, name) for name in flagged_clients(findings)[:20]]
    found += sorted(filter(None, local), key=lambda each: (not each.concern, each.few))[:1]

    def rank(each: Comparison) -> tuple[bool, ...]:
        if findings.outcome_as_shown == "concern":
            return (each.concern is None, each.few)
        return (each.few, _side(each.client) not in over)

    return sorted(filter(None, found), key=rank)


def compare(findings: Findings, client: Name | None) -> Comparison | None:
    """The clearest comparison at one place, or `None` if no two groups have rows there."""
    counts = findings.counts
    concern = next((each for each in findings.concerns if each.client == client), None)
    label, column, swapped = _rate_to_compare(findings, client, concern)
    rates, rows = _rates(counts, client, label, swapped)
    (present,) = np.nonzero(~np.isnan(rates[:, column]))
    if len(present) < 2:
        return None
    order = present[np.argsort(_surplus(rates, rows)[present, column], kind="stable")]
    pair = (concern.group, concern.other_group) if concern else ()
    named = [counts.groups.index(name) for name in pair]
    chosen = np.unique([*order[:_MOST_CANDIDATES], *order[-_MOST_CANDIDATES:], *named])

    # Each matrix is by [worse, better].
    rates, rows = rates[chosen, column], rows[chosen]
    less, more, sizes = rates[:, None], rates[None], rows[:, None] + rows
    mean = (less * rows[:, None] + more * rows) / sizes
    error = np.sqrt(mean * (1 - mean) * sizes / (rows[:, None] * rows))
    evidence = ratio(more - less, error, undefined=0)
    allowed = (more >= less) & ~np.eye(len(chosen), dtype=bool)
    if concern:
        worse_off = {concern.group, *concern.also}
        allowed &= np.array([counts.groups[z] in worse_off for z in chosen])[:, None]
        allowed &= far_apart(less, more) | far_apart(1 - more, 1 - less)
    enough = (np.minimum(rows[:, None], rows) >= FEW_ROWS) & (evidence >= _CLEAR)
    asked = enough & np.array([counts.groups[z] == findings.reference for z in chosen])
    over = enough & _over_budget(findings, client, less, more)
    best = np.lexsort([key.ravel() for key in (evidence, asked, over, enough, allowed)])[-1]
    worse, better = divmod(best, len(chosen))

    prediction = _to_show(counts, None if swapped else label, column, rates[worse], rates[better])
    there = shares(counts, client, label, prediction, swapped)
    return Comparison(
        client=client,
        label=label,
        prediction=prediction,
        worse=there[counts.groups[chosen[worse]]],
        better=there[counts.groups[chosen[better]]],
        concern=concern,
        swapped=swapped,
    )


def _over_budget(findings: Findings, client: Name | None, less: Floats, more: Floats) -> Table:
    """The pairs of rates that break an exceeded budget on gaps or ratios. Bits blame no pair."""
    check = findings.checks.get(_side(client))
    if client is None and findings.one_client and not (check and check.status == "exceeded"):
        check = findings.checks.get("local")
    if check is None or check.status != "exceeded" or check.unit == "bits":
        return np.zeros_like(more - less, dtype=bool)
    measured = ratio(less, more, undefined=1) if check.unit == "ratio" else more - less
    return np.greater(excess_over(check.limit, measured, check.unit), 0)


def _side(client: Name | None) -> Side:
    return "global" if client is None else "local"


def _rate_to_compare(
    findings: Findings, client: Name | None, concern: Concern | None
) -> tuple[Name | None, int, bool]:
    """A slice, the position of a class of which it is worse to get less, and `swapped`."""
    counts = findings.counts
    if concern:
        swapped, pair = concern.by_prediction, (concern.label, concern.prediction)
        label, counted = pair[::-1] if swapped else pair
        column = counts.classes.index(counted)
    else:
        check = findings.checks.get(_side(client))
        notion = NOTIONS[check.notion if check and check.status == "exceeded" else findings.notion]
        labels = notion.slice_names(counts.classes, counts.positive)
        swapped = notion.by_prediction
        spread = [(_surplus(*_rates(counts, client, y, swapped)) ** 2).sum(axis=0) for y in labels]
        part, column = divmod(int(np.argmax(spread)), len(counts.classes))
        label = labels[part]
    if len(counts.classes) == 2:  # A prediction underrates the group with fewer bad outcomes.
        column = 1 - counts.positive if swapped else counts.positive
    return label, column, swapped


def _to_show(counts: Counts, label: Name | None, column: int, less: float, more: float) -> Name:
    """Of two classes, the event or the error, unless only the other's rates look far apart."""
    if len(counts.classes) > 2:
        return counts.classes[column]
    favourable, other = counts.classes[column], counts.classes[1 - column]
    apart = {favourable: far_apart(less, more), other: far_apart(1 - more, 1 - less)}
    usual = event(counts) if label is None else other if label == favourable else favourable
    return max(apart, key=lambda name: (bool(apart[name]), name == usual))


def _surplus(rates: Floats, rows: Floats) -> Floats:
    """How many standard errors each `[group, prediction]` rate lies above that of all groups."""
    mean = ratio(rows @ np.nan_to_num(rates), rows.sum(), undefined=0)
    above = np.nan_to_num(rates - mean) * np.sqrt(rows)[:, None]
    return ratio(above, np.sqrt(np.maximum(mean * (1 - mean), 0)), undefined=0)


def sliced(table: Cells, counts: Counts, label: Name | None, swapped: bool) -> Cells:
    """The rows of one slice, or all with `None`, by `[group, client, counted class]`."""
    table = table.swapaxes(2, 3) if swapped else table
    return table.sum(2) if label is None else table[:, :, counts.classes.index(label)]


def _rates(
    counts: Counts, client: Name | None, label: Name | None, swapped: bool
) -> tuple[Floats, Floats]:
    """The `[group, prediction]` rates at a place and in a slice, and the rows behind each group."""
    if label is not None and counts.labelled is not None:
        counts = counts.labelled
    cells = counts.by_stratum
    if client is not None:
        cells = cells[:, [counts.clients.index(client)]]
    cells = sliced(cells, counts, label, swapped).sum(1)
    cells = standardised(cells.einsum("zpw->wzp")) if cells.shape[2] > 1 else cells[..., 0]
    trials = cells.sum(1)
    return rates_of(cells, trials[:, None]), np.where(trials.has_rows, trials.sizes, 0.0)
