"""Which bars the first screen's picture has, and how they look as text."""

from dataclasses import dataclass

from fl_fair.analysis.auditing.comparisons import (
    Comparison,
    Share,
    compare,
    comparisons,
    flagged_clients,
)
from fl_fair.analysis.auditing.findings import Findings
from fl_fair.core.names import Name, brief
from fl_fair.core.text import printable
from fl_fair.counts.table import Counts
from fl_fair.report.formats import rate
from fl_fair.report.words.phrases import compared_rate, rate_name, tally

_MOST_GROUPS, _MOST_BARS, _BAR_WIDTH = 9, 11, 24


@dataclass(frozen=True)
class Picture:
    """Bars of one rate: for each place, `None` for all clients, the share of each of its groups.

    A single place needs no `titles`. `lead` holds the two groups to mark. It is `real` if they
    differ beyond noise.
    """

    title: str
    places: dict[Name | None, list[Share]]
    titles: dict[Name | None, str]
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
    if not findings.one_client:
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
    titles = {key: _place_title(findings, key) for key in places if len(findings.clients) > 1}
    return Picture(picture_title(counts, lead, part), places, titles, lead, real=bool(found))


def picture_title(counts: Counts, lead: Comparison, part: str) -> str:
    title = f"Share {compared_rate(counts, lead)} {part}".rstrip()
    if lead.label is not None:
        title += f", of those {rate_name(counts, lead.label, swapped=not lead.swapped)}"
    return title


def _place_title(findings: Findings, client: Name | None) -> str:
    if client is None:
        return f"All {findings.sites}"
    return f"{findings.site.capitalize()} {brief(client)}"


def text_picture(findings: Findings, drawn: Picture) -> list[str]:
    bars = [share for each in drawn.places.values() for share in each]
    names = {share.group: printable(brief(share.group)) for share in bars}
    longest, width = max(share.rate for share in bars) or 1, max(map(len, names.values()))
    lines = [printable(drawn.title)]
    for client, each in drawn.places.items():
        if drawn.titles:
            lines.append(f"  {printable(drawn.titles[client])}")
        for share in each:
            bar = "■" * round(_BAR_WIDTH * share.rate / longest)
            behind = tally(findings.counts, share)
            if share.few:
                behind += ", too few to rely on"
            figures = f"{bar:<{_BAR_WIDTH}} {rate(share.rate):>6}  {behind}"
            lines.append(f"    {names[share.group]:<{width}}  {figures}".rstrip())
    return lines
