"""What an audit says of a second model: whether it is fairer, and whether it is as good."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from fl_fair.analysis.auditing.candidate import TOLERANCE, Candidate, Pair
from fl_fair.analysis.auditing.comparisons import Share, compare
from fl_fair.analysis.auditing.findings import Findings
from fl_fair.core.names import Name, display, named
from fl_fair.core.notions import NOTIONS
from fl_fair.report.formats import UNDEFINED, amount, bits, percent, points, rate, whole
from fl_fair.report.outline import Badge, Block, Paragraph, Row, TextTable
from fl_fair.report.words.phrases import capital, group, rate_name
from fl_fair.report.words.picture import Picture

_MOST_BARS = 5
_VISIBLE_LOTS = 0.01
_FAIRNESS = {True: "is fairer", False: "is less fair", None: "is not shown to be fairer"}
_QUALITY = {
    "better": ", and it is more accurate",
    "as_good": ", and it is as accurate",
    "worse": ", and it is less accurate",
    "unproven": ", and it is not shown to be as accurate",
    None: "",
}


def headline(found: Candidate) -> str:
    if not found.same_volume:
        return "The candidate selects another share of the people, so the two are not comparable."
    return f"The candidate {_FAIRNESS[found.fairer]}{_QUALITY[found.quality]}."


def comparison(audit: Findings, found: Candidate) -> Iterator[str]:
    volume = found.volume
    verb = rate_name(audit.counts, audit.counts.pos_label)
    text = f"With the same {rate(volume.present)} {verb}"
    if abs(volume.change) >= 0.0005:
        text = f"With {rate(volume.candidate)} {verb} in place of {rate(volume.present)}"
    if found.gap is None:
        text += ", the models' gaps cannot be compared, since no two groups have enough rows."
    else:
        text += (
            f", the candidate takes the largest gap between groups from "
            f"{points(found.gap.present)} to {amount(found.gap.candidate, 'gap')} "
            f"({_change(found.gap)})."
        )
    shrinks = found.gap is not None and found.gap.high < 0 and not found.owed_to_lots
    if shrinks and not found.fairer and found.behind is not None:
        text += f" But {group(found.behind)}, which is furthest behind, is not shown to gain."
    if (accuracy := found.accuracy) is not None:
        text += (
            f" Accuracy goes from {percent(accuracy.present)} to {percent(accuracy.candidate)} "
            f"({_change(accuracy)})."
        )
    else:
        text += " Whether it is as good cannot be told without labels for both decisions."
    yield text
    if found.owed_to_lots:
        yield (
            f"Those changes may be due only to deciding {found.lots:.0%} of the rows by lot, whose "
            "scores share a bin at the cut-off."
        )
    if behind := [each.name for each in found.groups if each.falls_behind]:
        yield f"Under it, {named('group', behind)} would be {verb} less often, and fall behind."
    if _is_worse_locally(audit, own := found.audit):
        yield (
            f"Within {audit.sites}, its disparity is higher: {amount(own.local_disparity)}, "
            f"against {amount(audit.local_disparity)}."
        )


def _change(pair: Pair) -> str:
    return f"95% interval of the change: {_interval(pair)} points"


def _interval(pair: Pair) -> str:
    # The changes in a rare outcome's accuracy are tiny.
    digits = 1 if pair.high - pair.low > 0.01 else 2
    return f"{100 * pair.low:+z.{digits}f} to {100 * pair.high:+z.{digits}f}"


def _is_worse_locally(audit: Findings, own: Findings) -> bool:
    now, then = (each.intervals.get("local_disparity") for each in (audit, own))
    return not audit.one_client and now is not None and then is not None and then.low > now.high


def _is_recommended(audit: Findings, found: Candidate) -> bool:
    """Whether it is a less discriminatory alternative, by all that was measured."""
    harms = any(each.falls_behind for each in found.groups) or _is_worse_locally(audit, found.audit)
    good = found.quality in ("better", "as_good")
    return bool(found.same_volume and found.fairer and good and not harms)


def action(audit: Findings, found: Candidate) -> str:
    if not found.same_volume:
        return "To compare the models at one volume, give the candidate's scores as --against."
    if _is_recommended(audit, found):
        text = (
            "The candidate is a less discriminatory alternative, and needs no threshold by group."
        )
        if found.cutoff is not None:
            side = "at least" if found.high_is_favourable else "below"
            text += f" It favours those whose score is {side} {found.cutoff:,.10g}."
        if found.lots > _VISIBLE_LOTS:
            text += (
                f" That is only near today's volume, since {found.lots:.0%} of the rows share a "
                "bin there."
            )
        return f"{text} Audited by itself, its outcome is “{found.audit.outcome}”."
    if found.owed_to_lots:
        return "To tell the models apart, give finer --bins or scores, or the candidate's classes."
    if found.fairer is None:
        return "These rows give no reason to switch to the candidate for the sake of fairness."
    if not found.fairer:
        return "Do not switch to the candidate for the sake of fairness."
    if found.quality in ("better", "as_good"):
        return "Before you switch to the candidate, look at whom it would treat worse."
    if found.quality == "worse":
        return "Weigh the candidate's smaller gap against its errors."
    return "Before you switch to the candidate, check its accuracy on more rows with labels."


def picture(audit: Findings, found: Candidate) -> Picture | None:
    """The selection rates of the largest groups, under each model."""
    if (lead := compare(audit, None)) is None:
        return None
    pair = (lead.worse.group, lead.better.group)
    groups = sorted(found.groups, key=lambda each: (each.name not in pair, -(each.rows or 0)))
    drawn = [(each, each.rate) for each in groups[:_MOST_BARS] if each.rate is not None]
    drawn.sort(key=lambda each: each[1].present)
    titles: dict[Name | None, str] = {"present": "Present model", "candidate": "Candidate"}
    places: dict[Name | None, list[Share]] = {key: [] for key in titles}
    for each, rates in drawn:
        for key, share in (("present", rates.present), ("candidate", rates.candidate)):
            count = None if audit.counts.weighted else round(share * (each.rows or 0))
            places[key].append(Share(each.name, share, each.rows, count))
    title = f"Share {rate_name(audit.counts, audit.counts.pos_label)}"
    real = audit.is_real("global_disparity")
    return Picture(title, places, titles, replace(lead, concern=None), real)


def section(audit: Findings, found: Candidate, most: int) -> Iterator[Block]:
    verb, own = rate_name(audit.counts, audit.counts.pos_label), found.audit
    pairs = {capital(verb): found.volume, "Accuracy": found.accuracy}
    rows = [_row(title, pair, percent) for title, pair in pairs.items() if pair]
    if found.cutoff is not None:  # The volume was set, and not measured.
        rows[0] = replace(rows[0], cells=[*rows[0].cells[:2], "", ""])
    if found.gap is not None:
        rows.append(_row("Largest gap (points)", found.gap, points))
    sides = {"Global disparity": "global_disparity", "Local disparity": "local_disparity"}
    for title, key in ({"Disparity": "global_disparity"} if audit.one_client else sides).items():
        rows.append(
            Row(f"{title} (bits)", [*(bits(getattr(a, key)) for a in (audit, own)), "", ""])
        )
    rows.append(Row("Outcome", [audit.outcome, own.outcome, "", ""]))
    headings = ["Present", "Candidate", "Change (points)", "95% interval"]
    yield TextTable(["", *headings], rows)
    rows = []
    for each in sorted(found.groups, key=lambda each: -(each.rows or 0)):
        cells = _row("", each.rate, percent).cells if each.rate else [UNDEFINED] * 4
        badges = (Badge("falls behind", "bad"),) if each.falls_behind else ()
        rows.append(Row(display(each.name), [whole(each.rows), *cells], badges))
    yield TextTable([f"{capital(verb)}, by group", "Rows", *headings], rows).cut(most)

    if found.lots > _VISIBLE_LOTS:
        yield Paragraph(
            f"To meet the volume exactly, {found.lots:.0%} of the rows, whose scores share a bin, "
            "are taken to be decided by lot. The candidate's disparity and outcome are those at "
            f"the nearest cut-off, {found.cutoff:,.10g}."
        )
    small = (
        "The intervals are paired: both models decide the same rows. The gap is the largest under "
        f"{NOTIONS[audit.notion].words}, among {named('group', found.compared)}."
    )
    if found.tolerance is not None:
        small += (
            f" “As accurate” means a loss of at most {100 * found.tolerance:.2f} points, which is "
            f"{TOLERANCE:.0%} of the present model’s lead over a lottery."
        )
    yield Paragraph(f"{small} Use rows that neither model was trained or picked on.", "small")


def _row(title: str, pair: Pair, shown: Callable[[float], str]) -> Row:
    change = f"{100 * pair.change:+z.1f}"
    return Row(title, [shown(pair.present), shown(pair.candidate), change, _interval(pair)])
