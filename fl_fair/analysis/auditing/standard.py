"""What the first screen says of the standards: the impact ratio, and the budget in words."""

from collections.abc import Iterator, Mapping

import numpy as np

from fl_fair.analysis.auditing.breakdown import FEW_ROWS, has_flag
from fl_fair.analysis.auditing.budget_checks import Side
from fl_fair.analysis.auditing.comparisons import Comparison, compare
from fl_fair.analysis.auditing.findings import Findings
from fl_fair.analysis.auditing.impact import Impact, find_impact
from fl_fair.analysis.auditing.labels import rows_for
from fl_fair.analysis.auditing.wording import amount, group, rate, rate_name, ratio_range
from fl_fair.analysis.information import information_mass, slices
from fl_fair.core.arrays import Table, total
from fl_fair.core.budget import DEFAULT_BUDGET
from fl_fair.core.names import Name, brief
from fl_fair.core.notions import NOTIONS

_STEPS = 2000


def impact_ratio(findings: Findings, lead: Comparison | None) -> Iterator[str]:
    """The lowest impact ratio over all clients, and also at the client of the `lead`."""
    counts, client = findings.counts, lead.client if lead else None
    overall = find_impact(counts, findings.reference, sites=False)
    if (lowest := _lowest(overall, None)) is None:
        return
    text = f"The impact ratio of {group(lowest.group)} to {group(lowest.reference)} is "
    text += _ratio(lowest)
    best = next(row for row in overall if row.group == lowest.reference)
    if lead is not None and (lead.worse.rate, lead.better.rate) != (lowest.rate, best.rate):
        verb = rate_name(counts, counts.pos_label)
        text += f", as {rate(lowest.rate)} against {rate(best.rate)} are {verb}"
    text += "."
    if client is not None and (there := _lowest(findings.impact, client)):
        whose = "" if there.group == lowest.group else f" for {group(there.group)}"
        text += f" At {findings.site} {brief(client)}, it is {_ratio(there)}{whose}."
    yield f"{text} The four-fifths rule asks for 0.80."


def _lowest(impact: tuple[Impact, ...], client: Name | None) -> Impact | None:
    """A group with a handful of rows is taken only if there is no other."""
    rows = [
        row
        for row in impact
        if row.client == client and row.ratio is not None and row.group != row.reference
    ]
    large = [row for row in rows if row.rows is None or row.rows >= FEW_ROWS]
    return min(large or rows, key=lambda row: row.rate, default=None)


def _ratio(row: Impact) -> str:
    text = amount(row.ratio or 0, "ratio")
    if row.ratio_low is None or row.ratio_high is None:
        return text
    return f"{text} (95% interval: {ratio_range(row.ratio_low, row.ratio_high)})"


def budget_in_words(findings: Findings) -> Iterator[str]:
    """Each budget's value, whether it is the default, and the gap that it means here."""
    checks, alone = findings.checks, has_flag(findings.flags, "one_client")
    if not checks:
        yield "No fairness budget is set."
        return
    terms = {(check.notion, check.limit) for check in checks.values()}
    own_limits = isinstance(findings.budget.local_budget, Mapping) and not alone
    if len(checks) == 2 and len(terms) == 1 and not own_limits:
        text = f"The fairness budget is {_limit(findings, 'global')}"
        if not alone:
            text += f", both {_where(findings, 'global')} and {_where(findings, 'local')}"
        yield f"{text}.{_gap(findings, 'global')}"
        return
    for side in checks:
        if side == "local" and own_limits:
            yield f"The local budget gives each {findings.site} a limit of its own."
        else:
            where = "" if alone else f", {_where(findings, side)}"
            yield f"The {side} budget is {_limit(findings, side)}{where}.{_gap(findings, side)}"


def _where(findings: Findings, side: Side) -> str:
    if side == "global":
        return f"over all {findings.sites} together"
    if findings.budget.unit == "bits" and not findings.budget.worst_client:
        return "on average within them" if len(findings.checks) == 2 else f"within {findings.sites}"
    return f"at every {findings.site}"


def _limit(findings: Findings, side: Side) -> str:
    check = findings.checks[side]
    start = {
        "bits": "a disparity of at most",
        "gap": "a gap of at most",
        "ratio": "a ratio of at least",
    }
    value = f"{check.limit:g}" if check.unit == "ratio" else amount(check.limit, check.unit)
    notion = "" if check.notion == findings.notion else f" in {NOTIONS[check.notion].words}"
    default = check.unit == "bits" and check.limit == DEFAULT_BUDGET
    return f"{start[check.unit]} {value}{notion} ({'the' if default else 'not the'} default)"


def _gap(findings: Findings, side: Side) -> str:
    check, lead = findings.checks[side], compare(findings, None)
    if check.unit == "gap" or lead is None:
        return ""
    counts = rows_for(findings.counts, check.notion)
    tables = total(slices(np.asarray(counts.array), check.notion, counts.positive), 2).clip(0)
    worse, better = (counts.groups.index(share.group) for share in (lead.worse, lead.better))
    table = tables[total(tables, 2)[:, [worse, better]].min(axis=1).argmax()]
    if not table[worse].any() or not table[better].any():
        return ""
    if check.unit == "ratio":
        best = max(table[at, counts.positive] / table[at].sum() for at in (worse, better))
        gap = amount((1 - check.limit) * best, "gap")
        return f" Against the higher rate here, {rate(best)}, that allows a gap of {gap}."
    others = group(lead.better.group) if np.count_nonzero(total(table, 1)) == 2 else "the others"
    allowed = _gap_within(check.limit * tables.sum(), table, worse, counts.positive)
    if allowed is None:
        return f" That is too loose to limit how far {group(lead.worse.group)} falls behind."
    return (
        f" For these groups, that lets {group(lead.worse.group)} fall about "
        f"{amount(allowed, 'gap')} behind {others}."
    )


def _gap_within(mass: float, table: Table, worse: int, positive: int) -> float | None:
    """How far one group of a `[group, prediction]` table can fall behind the rest.

    The overall rate stays, and rows times bits reach `mass`. It is `None` if no gap has that much.
    """
    sizes = np.array([table[worse].sum(), table.sum() - table[worse].sum()])
    mean, (own, rest) = table[:, positive].sum() / table.sum(), sizes / sizes.sum()
    gaps = np.linspace(0, min(mean / rest, (1 - mean) / own), _STEPS)
    rates = (mean + np.outer(gaps, [-rest, own])).clip(0, 1)
    masses = information_mass(np.stack([rates, 1 - rates], axis=2) * sizes[:, None])
    return float(np.interp(mass, masses, gaps)) if masses[-1] > mass else None
