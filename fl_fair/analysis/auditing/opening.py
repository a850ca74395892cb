"""What every view of an audit opens with: who is worse off and where, a picture, and what to do.

It speaks in rates and numbers of people, never in bits, and calls nobody worse off within noise.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from fl_fair.analysis.auditing import price, standard
from fl_fair.analysis.auditing.adjusted import adjust_for_sites
from fl_fair.analysis.auditing.breakdown import has_flag
from fl_fair.analysis.auditing.comparisons import (
    Comparison,
    Share,
    compare,
    comparisons,
    flagged_clients,
    shares,
)
from fl_fair.analysis.auditing.concerns import FOUR_FIFTHS
from fl_fair.analysis.auditing.error_rates import other_side
from fl_fair.analysis.auditing.findings import Findings
from fl_fair.analysis.auditing.wording import among, amount, group, rate, rate_name, ratio_range
from fl_fair.core.names import Name, brief, listed, named
from fl_fair.core.text import printable
from fl_fair.counts.table import Counts

# Advice may ask for ten times the rows at hand, or for as many as a large survey has.
_MOST_GROWTH, _FEASIBLE_ROWS = 10, 20_000
SEE_ALL_ROWS = "To see what the outcome rests on, make a private report with --suppress-below 0."
_MOST_GROUPS, _MOST_BARS, _BAR_WIDTH = 9, 11, 24


def who(findings: Findings) -> Iterator[str]:
    """A few short paragraphs on who is worse off, and where."""
    found = comparisons(findings)
    if not found:
        yield from _nobody(findings)
    for each in found[:1]:
        yield _rates(findings, each) + _why_a_concern(findings, each) + _people(findings, each)
        yield from _other_groups(findings.counts, each, small_only=False)
    yield from standard.impact_ratio(findings, found[0] if found else None)
    yield from _adjusted(findings)
    if found and (labelled := findings.labelled):
        yield from _errors(labelled, found[0])
        if found[0].client is None and not found[0].swapped:
            yield from other_side(labelled, found[0].worse.group, found[0].better.group)
    for each in found[1:]:
        yield _rates(findings, each)
        yield from _other_groups(findings.counts, each, small_only=True)
    if found and findings.outcome == findings.outcome_as_shown == "within":
        yield "That is more than chance explains, but within the budget."
    if not has_flag(findings.flags, "one_client") and (where := " ".join(_where(findings, found))):
        yield where
    yield from _left_out(findings)


def place(findings: Findings, each: Comparison) -> str:
    """The start of a sentence about these rates, with its comma."""
    clauses = [] if each.client is None else [f"at {findings.site} {brief(each.client)}"]
    if each.client is None and not has_flag(findings.flags, "one_client"):
        clauses.append(f"over all {findings.sites}")
    if each.label is not None:
        clauses.append(among(findings.counts, each.label, each.swapped))
    return "".join(f"{clause}, " for clause in clauses)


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
    text = (
        f"{place(findings, each)}{rate(worse.rate)} of {group(worse.group)} are "
        f"{each.rate_name(counts)}{_behind(counts, worse, noun)}, "
        f"against {rate(better.rate)} of {group(better.group)}{_behind(counts, better)}."
    )
    if each.few:
        text += " On so few people, the rates are rough."
    return text[0].upper() + text[1:]


def tally(counts: Counts, share: Share) -> str:
    """The people behind a rate, as in "8 of 40", or nothing if only their weights are known."""
    if share.count is None:
        return "" if share.rows is None else f"by weight, of {share.rows:,}"
    text = f"{share.count:,} of {share.rows:,}"
    return text if counts.noise is None else f"about {text}"


def _behind(counts: Counts, share: Share, noun: str = "") -> str:
    return f" ({text}{noun})" if (text := tally(counts, share)) else ""


def _why_a_concern(findings: Findings, lead: Comparison) -> str:
    """The impact ratio does not show a concern about another outcome than the favourable one."""
    low, high = sorted((lead.worse.rate, lead.better.rate))
    other = lead.prediction != findings.counts.pos_label
    if other and findings.outcome_as_shown == "concern" and low < FOUR_FIFTHS * high:
        return " The lower rate is under four fifths of the higher."
    return ""


def _people(findings: Findings, each: Comparison) -> str:
    if each.swapped and len(findings.counts.classes) == 2:
        return f" So that prediction underrates {group(each.worse.group)}."
    if each.few or not each.people:
        return ""
    more = "more" if each.worse.rate < each.better.rate else "fewer"
    return (
        f" At that rate, about {each.people:,} {more} of {group(each.worse.group)} would be "
        f"{each.rate_name(findings.counts)}."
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
        start = "Yet among" if worse.rate < better.rate else "Among"
        yield (
            f"{among(counts, label).replace('among', start, 1)}, {rate(worse.rate)} of "
            f"{group(worse.group)} are {rate_name(counts, wrong, label)}{_behind(counts, worse)}, "
            f"against {rate(better.rate)} of {group(better.group)}."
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


@dataclass(frozen=True)
class Picture:
    """Bars of one rate: for each place, `None` for all clients, the share of each of its groups.

    `lead` holds the two groups to mark. It is `real` if they differ beyond noise.
    """

    title: str
    places: dict[Name | None, list[Share]]
    lead: Comparison
    real: bool


def picture(findings: Findings, part: str = "") -> Picture | None:
    """Every group at the place that leads, and its two groups overall and at the worst clients.

    `part` says which rows these are, if they are not all, as in "in 2024-03".
    """
    counts, found = findings.counts, comparisons(findings)
    if (lead := found[0] if found else compare(findings, None)) is None:
        return None
    pair = (lead.worse.group, lead.better.group)
    kept = {*pair, *((lead.concern.group,) if lead.concern else ())}
    clients: list[Name | None] = [each.client for each in found]
    if not has_flag(findings.flags, "one_client"):
        clients += flagged_clients(findings) or [each.name for each in findings.clients]
    places: dict[Name | None, list[Share]] = {}
    for client in [*dict.fromkeys([None, *clients])][:_MOST_BARS]:
        there = lead.shares_at(counts, client)
        bars = [there[name] for name in pair if name in there]
        if client == lead.client:
            bars = sorted(there.values(), key=lambda s: (s.group not in kept, -(s.rows or 0)))
            bars = sorted(bars[:_MOST_GROUPS], key=lambda share: share.rate)
            bars = bars[::-1] if lead.worse.rate > lead.better.rate else bars
        if len(bars) > 1 and sum(map(len, places.values())) + len(bars) <= _MOST_BARS:
            places[client] = bars
    title = f"Share {lead.rate_name(counts)} {part}".rstrip()
    if lead.label is not None:
        title += f", of those {rate_name(counts, lead.label, swapped=not lead.swapped)}"
    return Picture(title, places, lead, real=bool(found))


def place_title(findings: Findings, client: Name | None) -> str:
    if client is None:
        return f"All {findings.sites}"
    return f"{findings.site.capitalize()} {brief(client)}"


def text_picture(findings: Findings, block: str = "#", part: str = "") -> list[str]:
    """The picture as lines of text."""
    if (drawn := picture(findings, part)) is None:
        return []
    bars = [share for each in drawn.places.values() for share in each]
    names = {share.group: printable(brief(share.group)) for share in bars}
    longest, width = max(share.rate for share in bars) or 1, max(map(len, names.values()))
    lines = [printable(drawn.title)]
    for client, each in drawn.places.items():
        if len(findings.clients) > 1:
            lines.append(f"  {printable(place_title(findings, client))}")
        for share in each:
            bar = block * round(_BAR_WIDTH * share.rate / longest)
            behind = tally(findings.counts, share)
            if share.few:
                behind += ", too few to rely on"
            figures = f"{bar:<{_BAR_WIDTH}} {rate(share.rate):>6}  {behind}"
            lines.append(f"    {names[share.group]:<{width}}  {figures}".rstrip())
    return lines


def action(findings: Findings) -> Iterator[str]:
    """What to do about the outcome, and what that would cost."""
    if findings.outcome != findings.outcome_as_shown:
        yield SEE_ALL_ROWS
        return
    if findings.rule_flaw:
        yield "Do not deploy the rule."
        return
    found = comparisons(findings)
    if findings.outcome in ("over", "concern") and found and found[0].few:
        yield "The finding rests on few people, so confirm it on more if you can."
    if findings.outcome in ("over", "concern"):
        fix = price.priced_fix(findings)
        adjusted = adjust_for_sites(findings) if found and found[0].client is None else None
        if adjusted and adjusted.between == "all":
            yield (
                f"First find out why the groups are spread so differently over the "
                f"{findings.sites}, and why the {findings.sites} differ in their rates. Treating "
                f"the groups alike within each {findings.site} would not close the pooled gap."
            )
        elif fix is None or fix.flaw:
            yield _task(findings, found)
        if fix is not None:
            yield from price.recommendation(findings, fix)
    elif findings.outcome == "within":
        yield "Nothing needs fixing. Check again when the model or the people it serves change."
    elif has_flag(findings.flags, "constant_model"):
        yield "Train a model that tells people apart, and check that one."
    elif not findings.checks:
        yield "Set a fairness budget, so that the model can be held to it."
    else:
        yield f"Do not call the model fair yet. {_to_settle(findings)}"


def _task(findings: Findings, found: list[Comparison]) -> str:
    """What is left to do where no rule is recommended."""
    task = "Find out why the rates differ, and if nothing justifies it, adjust the decisions."
    rows = findings.counts.rows
    if found and (people := found[0].people) and rows and not found[0].few:
        task += (
            f" Closing the gap for {group(found[0].worse.group)} changes about {people:,} of the "
            f"{rows:,} decisions, so it costs at most "
            f"{amount(math.ceil(1000 * people / rows) / 1000, 'gap')} of accuracy."
        )
    return task


def _to_settle(findings: Findings) -> str:
    if findings.clients_missing:
        return f"Check it again with every {findings.site}."
    if findings.groups_missing:
        return "Check it again with labels for every group."
    if findings.left_out and findings.left_out.could_overturn:
        return "Find the missing values of the rows that were left out, and check it again."
    if has_flag(findings.flags, "weighted"):
        return "Audit the same rows without their weights."
    if all(check.proven for check in findings.checks.values()) or rows_to_settle(findings):
        return "Check it again on more people."
    return "Judge it by the ranges of the figures, or choose a budget that these rows can settle."


def rows_to_settle(findings: Findings) -> int | None:
    """About how many rows would settle the open budgets, if anybody could collect that many."""
    needed = [check.rows_needed for check in findings.checks.values() if not check.proven]
    if not needed or None in needed:
        return None
    most = max(filter(None, needed))
    return most if most <= max(_MOST_GROWTH * (findings.rows or 0), _FEASIBLE_ROWS) else None


def effect(before: Findings, after: Findings) -> str:
    """What a rule did to the accuracy, and to the gap that stood out without it."""
    text = "A decision rule is already in place."
    if before.accuracy is not None and after.accuracy is not None:
        text += f" It took accuracy from {before.accuracy:.1%} to {after.accuracy:.1%}."
    for lead in comparisons(before)[:1]:
        pair = (lead.worse.group, lead.better.group)
        known = lead.client is None or lead.client in after.counts.clients
        now = lead.shares_at(after.counts, lead.client) if known else {}
        if not lead.few and set(pair) <= set(now):
            gaps = (lead.worse.rate - lead.better.rate, now[pair[0]].rate - now[pair[1]].rate)
            change = (
                f"{place(before, lead)}the gap between {named('group', pair)} went from "
                f"{amount(abs(gaps[0]), 'gap')} to {amount(abs(gaps[1]), 'gap')}."
            )
            text += f" {change[0].upper()}{change[1:]}"
    return text
