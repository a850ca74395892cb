"""An audit that compares like with like: the raw and the adjusted rates, and the strata."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fl_fair.analysis.auditing.comparisons import Comparison, Share, compare, comparisons, shares
from fl_fair.analysis.auditing.concerns import Concern, strata_as_clients
from fl_fair.analysis.auditing.controls import compared_shares, explained_share
from fl_fair.analysis.auditing.findings import Findings
from fl_fair.analysis.auditing.labels import rows_for
from fl_fair.core.names import Name, brief, display, listed, named, parts_of
from fl_fair.counts.table import Counts
from fl_fair.report.formats import UNDEFINED, amount, percent, rate, whole
from fl_fair.report.outline import Badge, Block, Paragraph, Row, TextTable
from fl_fair.report.words.phrases import among, capital, compared_rate, group, rate_name
from fl_fair.report.words.picture import Picture, picture_title

_MOST_BARS, _MOST_GROUPS, _MOST_STRATA = 4, 4, 50
# Less than this does not show in a percentage with one decimal.
_VISIBLE = 0.0005


def names(counts: Counts) -> str:
    return listed([f"“{brief(name)}”" for name in counts.controls], quoted=False)


def scope(counts: Counts) -> str:
    """Who is compared, or nothing without controls."""
    return f"among people with the same {names(counts)}" if counts.controls else ""


def where(counts: Counts, stratum: Name) -> str:
    values = parts_of(stratum)
    if len(values) != len(counts.controls):
        return f"in the stratum “{brief(stratum)}”"
    parts = (f"“{brief(c)}” is {brief(v)}" for c, v in zip(counts.controls, values, strict=True))
    return f"where {' and '.join(parts)}"


def leading_pair(findings: Findings) -> Comparison | None:
    """The two groups that differ within the strata or, if none do, those of the raw gap."""
    if overall := [each for each in comparisons(findings) if each.client is None]:
        return overall[0]
    raw = replace(findings, counts=findings.counts.without("control"), concerns=())
    return compare(raw, None)


def raw_and_adjusted(findings: Findings) -> str:
    """Both pairs of rates, and how much of the gap the controls account for."""
    counts = findings.counts
    if (lead := leading_pair(findings)) is None:
        return ""
    pair = lead.worse.group, lead.better.group
    raw, adjusted = (lead.shares_at(table, None) for table in (counts.without("control"), counts))
    start = "" if lead.label is None else f"{among(counts, lead.label, lead.swapped)}, "
    text = (
        f"In the raw figures, {start}{rate(raw[pair[0]].rate)} of {group(pair[0])} are "
        f"{compared_rate(counts, lead)}, against {rate(raw[pair[1]].rate)} of {group(pair[1])}."
    )
    if not set(pair) <= set(adjusted):
        return f"{text} They cannot be compared {scope(counts)}."
    text += (
        f" Adjusted as if the groups were alike in {names(counts)}, they are "
        f"{rate(adjusted[pair[0]].rate)} and {rate(adjusted[pair[1]].rate)}."
    )
    before, after = (rates[pair[1]].rate - rates[pair[0]].rate for rates in (raw, adjusted))
    if abs(before) < _VISIBLE:
        return text
    size, real = amount(abs(before), "gap"), findings.is_real("global_gap")
    return f"{text} {accounted_for(findings, before, after, size, real=real)}"


def accounted_for(findings: Findings, raw: float, adjusted: float, size: str, *, real: bool) -> str:
    """How much of a raw gap of that `size` the controls take off. The rest may be `real`."""
    share, gap = explained_share(raw, adjusted) or 0, f"the raw gap of {size}"
    account = "control accounts" if len(findings.counts.controls) == 1 else "controls account"
    if "thin_strata" in findings.cautions:
        gap += ", though that leaves out many rows"
    if share <= 0:
        return f"So the {account} for none of {gap}."
    if share < 1:
        return f"So the {account} for {share:.0%} of {gap}."
    turned = " The gap turns round." if real else ""
    return f"So the {account} for all of {gap}.{turned}"


def picture(findings: Findings, part: str) -> Picture | None:
    """The raw and the adjusted rates of the leading pair, and of the largest other groups."""
    counts = findings.counts
    if (lead := leading_pair(findings)) is None:
        return None
    raw, adjusted = (lead.shares_at(table, None) for table in (counts.without("control"), counts))
    pair = lead.worse.group, lead.better.group
    shown = sorted(raw, key=lambda name: (name not in pair, -(raw[name].rows or 0)))[:_MOST_BARS]
    shown.sort(key=lambda name: raw[name].rate)
    places: dict[Name | None, list[Share]] = {"raw": [raw[name] for name in shown]}
    if bars := [adjusted[name] for name in shown if name in adjusted]:
        places[None] = bars
    titles: dict[Name | None, str] = {"raw": "Raw", None: f"Adjusted for {names(counts)}"}
    real = any(each.client is None for each in comparisons(findings))
    return Picture(picture_title(counts, lead, part), places, titles, lead, real=real)


def in_stratum(findings: Findings, concern: Concern) -> str:
    """A concern in one stratum, as a clause."""
    counts, swapped = findings.counts, concern.by_prediction
    label, shown = concern.label, concern.prediction
    if swapped and label is not None:
        label, shown = shown, label
    assert concern.client is not None
    slice_ = "" if label is None else f"{among(counts, label, swapped)}, "
    return (
        f"{where(counts, concern.client)}, {slice_}{rate(concern.rate)} of {group(concern.group)} "
        f"are {rate_name(counts, shown, label, swapped)}, against {rate(concern.other_rate)} of "
        f"{group(concern.other_group)}"
    )


def strata(findings: Findings) -> Iterator[str]:
    """What the adjusted rates do not show, since they are averages."""
    if concerns := findings.stratum_concerns:
        text = f"{capital(in_stratum(findings, concerns[0]))}, which is beyond chance."
        if len(concerns) > 1:
            text += f" Groups are far apart in {len(concerns):,} strata in all."
        yield text
    elif findings.is_real("global_disparity") and not findings.is_real("global_gap"):
        yield "Groups do differ within the strata, but in no clear direction."


def caution(findings: Findings, kind: str, groups: tuple[Name, ...]) -> str:
    counts = findings.counts
    if kind == "proxy":
        verb = "gives" if len(counts.controls) == 1 else "give"
        return (
            f"{names(counts)} nearly {verb} away who is in {named('group', groups)}. A control "
            "that stands in for the group hides a disparity, so read the raw rates too."
        )
    compared = compared_shares(rows_for(counts, findings.notion), findings.notion)
    least = int(np.nanargmin(compared))
    seen = "" if counts.noise is None else ", as far as the privacy noise shows"
    return (
        f"The strata are too thin: only {compared[least]:.0%} of {group(counts.groups[least])} "
        f"share their {names(counts)} with enough people of another group{seen}. The others are in "
        "no comparison."
    )


def action(findings: Findings) -> str | None:
    """What to do, where the controls change it."""
    counts = findings.counts
    if findings.outcome in ("over", "concern"):
        return (
            f"Find out why the rates differ {scope(counts)}. No rule is recommended: fl-fair's "
            "rules even out the raw rates, which is another question."
        )
    if findings.outcome == "within":
        return (
            f"Nothing needs fixing, if it is legitimate to decide by {names(counts)}. Check that "
            "no bias went into those values."
        )
    if "thin_strata" in findings.cautions:
        return "Do not call the model fair yet. Give fewer controls, or put numbers in wider bands."
    if "proxy" in findings.cautions:
        return (
            f"Do not call the model fair on this alone: deciding by {names(counts)} is nearly "
            "deciding by the group. Show that it is needed, and audit without that control too."
        )
    return None


def section(findings: Findings, most: int) -> Iterator[Block]:
    if (found := findings.adjusted) is None:
        return
    counts = findings.counts
    yield Paragraph(
        f"People with the same {names(counts)} make one of {found.strata:,} strata. An adjusted "
        "rate weighs a group’s rate in each stratum by that stratum’s share of everybody. The "
        "outcome, the disparities, the gaps and the impact ratios are those within the strata. "
        "Accuracy, error rates and calibration are raw.",
        "lead",
    )
    rows = [
        Row(
            display(name),
            [percent(each[name]) for each in (found.raw_rates, found.rates, found.compared)],
        )
        for name in sorted(counts.groups, key=lambda name: found.rates[name] or 0)
    ]
    verb = rate_name(counts, counts.pos_label)
    yield TextTable(["Group", f"{capital(verb)}, raw", "Adjusted", "Rows compared"], rows).cut(most)
    table = _strata_table(findings, most)
    which = (
        "each stratum" if len(table.rows) >= found.strata else f"{len(table.rows)} of the strata"
    )
    yield Paragraph(f"Share {verb} in {which}, with the rows behind it", "heading")
    yield table


def _strata_table(findings: Findings, most: int) -> TextTable:
    """The largest groups' rates in the strata of concern, and then in the largest."""
    table = strata_as_clients(findings.counts)
    sizes = table.totals.einsum("zwyp->zw").sizes
    groups = [table.groups[at] for at in np.argsort(-sizes.sum(axis=1))[:_MOST_GROUPS]]
    concerns = [each.client for each in findings.stratum_concerns if each.client is not None]
    largest = [table.clients[at] for at in np.argsort(-sizes.sum(axis=0), kind="stable")]
    rows = []
    for stratum in [*dict.fromkeys([*concerns, *largest])][: min(most, _MOST_STRATA)]:
        there = shares(table, stratum, None, table.pos_label)
        cells = [
            f"{percent(there[name].rate)} of {whole(there[name].rows)}"
            if name in there
            else UNDEFINED
            for name in groups
        ]
        rows.append(
            Row(
                display(stratum), cells, (Badge("far apart", "bad"),) if stratum in concerns else ()
            )
        )
    title = " / ".join(findings.counts.controls)
    return TextTable([title, *map(display, groups)], rows)
