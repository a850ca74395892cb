"""Who is worse off, and where. It speaks in rates and numbers of people, never in bits."""

from collections.abc import Iterator

from fl_fair.analysis.auditing.adjusted import adjust_for_sites
from fl_fair.analysis.auditing.breakdown import FEW_ROWS
from fl_fair.analysis.auditing.comparisons import (
    Comparison,
    Share,
    compare,
    comparisons,
    flagged_clients,
    shares,
)
from fl_fair.analysis.auditing.error_rates import closer_by_prediction
from fl_fair.analysis.auditing.findings import Findings
from fl_fair.analysis.auditing.impact import Impact, find_impact
from fl_fair.analysis.auditing.labels import event
from fl_fair.core.budget import FOUR_FIFTHS
from fl_fair.core.names import Name, brief, listed, named
from fl_fair.counts.table import Counts
from fl_fair.report.formats import amount, rate, ratio_range
from fl_fair.report.words import controls
from fl_fair.report.words.phrases import (
    among,
    capital,
    compared_rate,
    group,
    place,
    rate_name,
    tally,
)


def who(findings: Findings) -> Iterator[str]:
    """A few short paragraphs on who is worse off, and where."""
    found = comparisons(findings)
    if findings.counts.controls:
        yield from _like_with_like(findings, found)
    elif not found:
        yield from _nobody(findings)
    else:
        lead = found[0]
        yield _rates(findings, lead) + _people(findings, lead) + _why_a_concern(findings, lead)
    for each in found[:1]:
        yield from _other_groups(findings.counts, each, small_only=False)
    yield from _impact_ratio(findings, found[0] if found else None)
    yield from _adjusted(findings)
    if found and not findings.counts.controls and (labelled := findings.labelled):
        yield from _errors(labelled, found[0])
        if found[0].client is None and not found[0].swapped:
            yield from _other_side(labelled, found[0].worse.group, found[0].better.group)
    for each in found[1:]:
        yield _rates(findings, each)
        yield from _other_groups(findings.counts, each, small_only=True)
    if found and findings.outcome == findings.outcome_as_shown == "within":
        yield "That is more than chance explains, but within the budget."
    if not findings.one_client and (where := " ".join(_where(findings, found))):
        yield where
    yield from _left_out(findings)


def _like_with_like(findings: Findings, found: list[Comparison]) -> Iterator[str]:
    text = controls.raw_and_adjusted(findings) or "No two groups have rows to compare."
    gap = findings.intervals.get("global_gap")
    if gap is not None and all(each.client is not None for each in found):
        text += (
            f" Chance could explain what is left, though it may be up to {amount(gap.high, 'gap')}."
        )
    yield text
    yield from controls.strata(findings)
    if found and found[0].client is not None:
        yield _rates(findings, found[0])


def _impact_ratio(findings: Findings, lead: Comparison | None) -> Iterator[str]:
    """The lowest impact ratio over all clients, and also at the client of the `lead`."""
    counts, client = findings.counts, lead.client if lead else None
    overall = find_impact(counts, findings.reference, sites=False)
    if (lowest := _lowest(overall, None)) is None:
        return
    kind = "adjusted impact" if counts.controls else "impact"
    text = f"The {kind} ratio of {group(lowest.group)} to {group(lowest.reference)} is "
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


def _adjusted(findings: Findings) -> Iterator[str]:
    if (found := adjust_for_sites(findings)) is None:
        return
    sites, verb = findings.sites, rate_name(findings.counts, found.prediction, found.label)
    if found.by_prediction and found.label is not None:
        verb = rate_name(findings.counts, found.label, swapped=True)
    both = (
        "" if found.clients == len(findings.clients) else f" the {found.clients:,} that have both"
    )
    one, other = (f"{rate(each.adjusted_rate)} of {group(each.group)}" for each in found.groups)
    pooled = " and ".join(rate(each.rate) for each in found.groups)
    text = (
        f"The {sites} differ in their mix of groups. Adjusted as if the groups were spread alike "
        f"over{both or ' them'}, {one} and {other} are {verb}, against {pooled} pooled."
    )
    if found.between == "all":
        text += f" So the pooled gap lies between the {sites}."
    elif found.between == "part":
        text += f" So part of the pooled gap lies between the {sites}."
    yield text


def _left_out(findings: Findings) -> Iterator[str]:
    if (left := findings.left_out) is None:
        return
    sentences, verb = [], rate_name(findings.counts, findings.counts.pos_label)
    if left.rate is not None:
        sentences.append(
            f"Of the rows that were left out for a missing value, {rate(left.rate)} are {verb} "
            f"({left.selected:,} of {left.rows:,}), against {rate(left.others_rate)} of the others."
        )
    if left.undecided:
        sentences.append(f"Rows left out with no decision to show: {left.undecided:,}.")
    if left.ratio_low is not None and left.ratio_high is not None:
        sentences.append(
            "With them, depending on their groups, the lowest group's rate over the highest's "
            f"could be from {ratio_range(left.ratio_low, left.ratio_high)}."
        )
    yield " ".join(sentences)


def _rates(findings: Findings, each: Comparison) -> str:
    counts, worse, better = findings.counts, each.worse, each.better
    noun = " person" if worse.rows == 1 else " people"
    if "people" in findings.cautions:  # who have several rows each
        noun = " row" if worse.rows == 1 else " rows"
    text = (
        f"{place(findings, each)}{rate(worse.rate)} of {group(worse.group)} are "
        f"{compared_rate(counts, each)}{_behind(counts, worse, noun)}, "
        f"against {rate(better.rate)} of {group(better.group)}{_behind(counts, better)}."
    )
    if each.few:
        text += " On so few people, the rates are rough."
    return capital(text)


def _behind(counts: Counts, share: Share, noun: str = "") -> str:
    return f" ({text}{noun})" if (text := tally(counts, share)) else ""


def _why_a_concern(findings: Findings, lead: Comparison) -> str:
    """The impact ratio does not show a concern about another outcome than the favourable one."""
    low, high = sorted((lead.worse.rate, lead.better.rate))
    other = lead.prediction != findings.counts.pos_label
    if other and findings.outcome_as_shown == "concern" and low < FOUR_FIFTHS * high:
        return (
            " The lower of these rates is under four fifths of the higher, which is a concern "
            "whatever the impact ratio."
        )
    return ""


def _people(findings: Findings, each: Comparison) -> str:
    if each.swapped and len(findings.counts.classes) == 2:
        return f" So that prediction underrates {group(each.worse.group)}."
    if each.few or not each.people:
        return ""
    more = "more" if each.worse.rate < each.better.rate else "fewer"
    return (
        f" At that rate, about {each.people:,} {more} of {group(each.worse.group)} would be "
        f"{compared_rate(findings.counts, each)}."
    )


def _errors(counts: Counts, lead: Comparison) -> Iterator[str]:
    """The same two groups' rates of the error that harms a person."""
    shown = lead.label == counts.pos_label and not lead.swapped
    if len(counts.classes) > 2 or shown:
        return
    label, wrong = counts.pos_label, counts.classes[1 - counts.positive]
    there = shares(counts, lead.client, label, wrong)
    worse, better = there.get(lead.worse.group), there.get(lead.better.group)
    if worse and better and not worse.few and not better.few and (worse.rate or better.rate):
        start = among(counts, label)
        start = f"Yet {start}" if worse.rate < better.rate else capital(start)
        yield (
            f"{start}, {rate(worse.rate)} of "
            f"{group(worse.group)} are {rate_name(counts, wrong, label)}{_behind(counts, worse)}, "
            f"against {rate(better.rate)} of {group(better.group)}."
        )


def _other_side(counts: Counts, one: Name, other: Name) -> Iterator[str]:
    if found := closer_by_prediction(counts, one, other):
        (precisions, bases), counted = found, event(counts)
        yield (
            f"Seen from the other side, the groups are much closer: of those who are "
            f"{rate_name(counts, counted)}, {rate(precisions[0])} of {group(one)} and "
            f"{rate(precisions[1])} of {group(other)} have the true outcome "
            f"“{brief(counted)}”. As that outcome's own rate differs ({rate(bases[0])} against "
            f"{rate(bases[1])}), a model cannot in general make both this and its errors equal."
        )


def _other_groups(counts: Counts, each: Comparison, *, small_only: bool) -> Iterator[str]:
    """The concern's other groups. Small ones are named apart, so that none is lost in a list."""
    if each.concern is None:
        return
    there = each.shares_at(counts, each.client)
    names = (each.concern.group, *each.concern.also)
    others = [there[name] for name in names if name != each.worse.group and name in there]
    others.sort(key=lambda share: -abs(share.rate - each.better.rate) * (share.rows or 1))
    sentences, than = [], ""
    if each.concern.other_group != each.better.group:
        than = f" than {group(each.concern.other_group)}"
    if not small_only and (large := [share.group for share in others if not share.few]):
        groups = listed(large, quoted=False)
        sentences.append(f"Also worse off{than}, by more than chance explains: {groups}.")
    if small := [share for share in others if share.few]:
        groups = named("group", [share.group for share in small])
        behind = _behind(counts, small[0]) if len(small) == 1 else ""
        sentences.append(f"Though few, the people of {groups} are clearly worse off too{behind}.")
    if sentences:
        yield " ".join(sentences)


def _where(findings: Findings, found: list[Comparison]) -> Iterator[str]:
    shown, site, sites = [each.client for each in found], findings.site, findings.sites
    clients, check = flagged_clients(findings), findings.checks.get("local")
    if len(clients) == len(findings.clients):
        yield f"Groups differ at every {site}."
    elif set(clients) - set(shown):
        names = listed(sorted(clients, key=lambda name: name not in shown), quoted=False)
        yield (
            f"In all, groups differ at {len(clients):,} of {len(findings.clients):,} {sites}: "
            f"{names}."
        )
    if findings.opposite_gaps and findings.is_real("masked"):
        extent = "partly " if None in shown else ""
        yield f"The {sites} favour opposite groups, which {extent}cancels in the overall figures."
    elif clients and None not in shown and findings.intervals:
        yield f"It does not show over all {sites} together."
    if clients:
        return
    if findings.is_real("local_disparity") or (check and check.status == "exceeded"):
        yield f"Groups differ within {sites}, but no {site} can be singled out."
    elif findings.is_real("redundant") and findings.worst_client_gap is not None:
        yield f"It does not show within {sites}, so it may come from whom each {site} serves."


def _nobody(findings: Findings) -> Iterator[str]:
    overall = compare(findings, None)
    if overall is None:
        hidden = findings.counts.noise is not None
        yield "Privacy noise hides the groups' rates." if hidden else "No two groups have rows."
        return
    if findings.intervals:
        over = f"Over all {findings.sites}, no" if findings.is_real("local_disparity") else "No"
        yield f"{over} group is worse off by more than chance explains."
    yield _rates(findings, overall)
    if findings.outcome_as_shown == "unproven" and (gap := findings.intervals.get("global_gap")):
        yield f"These rows cannot rule out a true gap of up to {amount(gap.high, 'gap')}."
