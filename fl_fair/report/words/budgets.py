"""What a model is judged by: the budgets in words, and the favourable outcome."""

from collections.abc import Iterator, Mapping

import numpy as np

from fl_fair.analysis.auditing.budget_checks import Side
from fl_fair.analysis.auditing.comparisons import compare
from fl_fair.analysis.auditing.findings import Findings
from fl_fair.analysis.auditing.labels import rows_for
from fl_fair.analysis.information import information_mass, slices
from fl_fair.core.arrays import Table, total
from fl_fair.core.budget import DEFAULT_BUDGET
from fl_fair.core.names import brief
from fl_fair.core.notions import NOTIONS
from fl_fair.counts.table import Counts
from fl_fair.report.formats import amount, rate
from fl_fair.report.words.phrases import group, rate_name
from fl_fair.tables.spelling import evident_positive

_STEPS = 2000


def budget_in_words(findings: Findings, *, gaps: bool = True) -> Iterator[str]:
    """Each budget's value, whether it is the default, and with `gaps` the one that it means."""
    checks, alone = findings.checks, findings.one_client
    if not checks:
        yield "No fairness budget is set."
        return
    terms = {(check.notion, check.limit) for check in checks.values()}
    own_limits = isinstance(findings.budget.local_budget, Mapping) and not alone
    if len(checks) == 2 and len(terms) == 1 and not own_limits:
        text = f"The fairness budget is {_limit(findings, 'global')}"
        if not alone:
            text += f", both {_where(findings, 'global')} and {_where(findings, 'local')}"
        yield f"{text}.{_gap(findings, 'global') if gaps else ''}"
        return
    for side in checks:
        if side == "local" and own_limits:
            yield f"The local budget gives each {findings.site} a limit of its own."
        else:
            where = "" if alone else f", {_where(findings, side)}"
            gap = _gap(findings, side) if gaps else ""
            yield f"The {side} budget is {_limit(findings, side)}{where}.{gap}"


def meaning(counts: Counts, column: str | None = None) -> str:
    """The favourable value, with its `column`. Who is worse off turns on it, so readers see it."""
    where = f" in the column “{brief(column)}”" if column else ""
    text = f"The value “{brief(counts.pos_label)}”{where} is taken as the favourable outcome."
    if len(counts.classes) > 2:
        return f"{text} Getting any class less often counts as being worse off."
    if not evident_positive(counts.classes):
        return text
    good, bad = counts.pos_label, counts.classes[1 - counts.positive]
    return (
        f"{text} It is called “{rate_name(counts, good)}” here, and “{brief(bad)}” is called "
        f"“{rate_name(counts, bad)}”."
    )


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
    if check.unit == "gap" or lead is None or findings.counts.controls:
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
