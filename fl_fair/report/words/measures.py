"""Impact ratios, precision, calibration, periods and columns, as tables and sentences."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from fl_fair.analysis.auditing.breakdown import FEW_ROWS
from fl_fair.analysis.auditing.calibration import Calibration
from fl_fair.analysis.auditing.changes import Change
from fl_fair.analysis.auditing.error_rates import Rate
from fl_fair.analysis.auditing.findings import Findings
from fl_fair.analysis.auditing.impact import SMALL_SHARE, Impact
from fl_fair.analysis.auditing.labels import event
from fl_fair.analysis.survey import Survey
from fl_fair.core.budget import FOUR_FIFTHS
from fl_fair.core.names import Name, brief, display, named
from fl_fair.core.notions import NOTIONS
from fl_fair.report.formats import UNDEFINED, amount, bits, counted, percent, points, rate, whole
from fl_fair.report.outline import Badge, Row, TextTable, Tone
from fl_fair.report.words.phrases import among, capital, group, rate_name

_TONES: dict[str, Tone] = {"over": "bad", "concern": "bad", "within": "good"}
_INTERVAL = "95% interval"
_CLEARLY_UNDER = f"under {FOUR_FIFTHS}"
_RARE, _FEW = f"under {SMALL_SHARE:.0%} of rows", "few rows"


def place_rows(impact: Iterable[Impact]) -> Counter[Name | None]:
    """The rows of all groups together, at each place."""
    totals: Counter[Name | None] = Counter()
    for row in impact:
        totals[row.client] += row.rows or 0
    return totals


def _is_under(row: Impact) -> bool:
    return row.ratio is not None and round(row.ratio, 9) < FOUR_FIFTHS


def _perhaps_under(row: Impact) -> bool:
    """Whether the ratio is measured under four fifths, but need not be so in truth."""
    unsure = row.ratio_high is None or row.ratio_high >= FOUR_FIFTHS
    return _is_under(row) and row.ratio_low is not None and unsure


def remarks(row: Impact, totals: Counter[Name | None]) -> list[str]:
    """What a reader should know about one line of the impact table."""
    notes = ["reference"] if row.group == row.reference else []
    if _is_under(row):
        notes.append(f"{_CLEARLY_UNDER}?" if _perhaps_under(row) else _CLEARLY_UNDER)
    if row.rows is not None and row.rows < SMALL_SHARE * totals[row.client]:
        notes.append(_RARE)
    elif row.rows is not None and row.rows < FEW_ROWS:
        notes.append(_FEW)
    return notes


def impact_table(audit: Findings, clients: Sequence[Name | None] = (None,)) -> TextTable:
    """The groups at each of these places, the lowest rate first. `None` is all clients together."""
    order, totals = {name: at for at, name in enumerate(clients)}, place_rows(audit.impact)
    chosen = [row for row in audit.impact if row.client in order]
    rows = []
    for row in sorted(chosen, key=lambda row: (order[row.client], row.rate)):
        title = display(row.group)
        own = row.group == row.reference and row.ratio_low == 1
        # A ratio is written rounded down, which would cut the interval short.
        high = row.ratio_high and math.ceil(100 * row.ratio_high - 1e-9) / 100
        # The ratio comes first, since a phone shows only the first columns.
        cells = [_ratio(row.ratio), "" if own else _range(row.ratio_low, high, _ratio)]
        cells += [rate(row.rate), _range(row.rate_low, row.rate_high, rate)]
        cells += [whole(row.selected), whole(row.rows)]
        notes = ["small" if note in (_RARE, _FEW) else note for note in remarks(row, totals)]
        badges = tuple(Badge(note, "bad" if note == _CLEARLY_UNDER else "plain") for note in notes)
        rows.append(
            Row(title if row.client is None else f"{brief(row.client)}: {title}", cells, badges)
        )
    verb = capital(rate_name(audit.counts, audit.counts.pos_label))
    headings = [
        "Group" if None in order else f"{capital(audit.site)}: group",
        "Impact ratio",
        _INTERVAL,
    ]
    return TextTable([*headings, "Rate", _INTERVAL, verb, "Rows"], rows).without_empty_columns()


def sites_table(audit: Findings, most: int) -> TextTable:
    """The impact table of the clients with the lowest ratios: as many as fit in `most` lines."""
    lowest: dict[Name | None, float] = {}
    for row in audit.impact:
        # A handful of rows can give any ratio, so only its upper limit counts.
        figure = row.ratio_high if row.rows is not None and row.rows < FEW_ROWS else row.ratio
        lowest[row.client] = min(lowest.get(row.client, 1), 1 if figure is None else figure)
    clients = [client.name for client in audit.clients] if len(audit.clients) > 1 else []
    clients.sort(key=lambda name: lowest.get(name, 1))
    return impact_table(audit, clients[: max(most // len(audit.groups), 1)])


def precision_table(audit: Findings) -> TextTable:
    """How often each prediction is right for each group. Of many classes, the favourable one."""
    counts, shown = audit.counts, event(audit.counts)
    keys = {counts.pos_label: "precision"}
    if len(counts.classes) == 2:
        keys[counts.classes[1 - counts.positive]] = "negative_predictive_value"
    classes = sorted(keys, key=lambda name: name != shown)
    headings, rows = ["Group", f"Truly “{brief(shown)}”"], []
    for name in classes:
        headings += [f"Right when {rate_name(counts, name)}", _INTERVAL]
    for each in sorted(audit.error_rates, key=lambda each: -(each.base_rate.rows or 0)):
        base = each.base_rate.rate
        cells = [percent(base if base is None or shown == counts.pos_label else 1 - base)]
        for found in (getattr(each, keys[name]) for name in classes):
            cells += [percent(found.rate), _range(found.low, found.high, percent)]
        rows.append(Row(display(each.group), cells))
    return TextTable(headings, rows).without_empty_columns()


def calibration_table(calibration: Calibration) -> TextTable:
    """Each group against the others at the same scores, the largest group first."""
    rows = []
    for each in sorted(calibration.groups, key=lambda each: -rows_in(each.bands)):
        gap = (
            None if each.rate is None or each.others_rate is None else each.rate - each.others_rate
        )
        cells = [percent(each.rate), percent(each.others_rate), _signed(gap)]
        badge = Badge("beyond noise", "bad") if each.beyond_noise else Badge("within noise")
        cells.append(_range(each.low, each.high, _signed))
        rows.append(Row(display(each.group), cells, () if each.low is None else (badge,)))
    headings = ["Group", "Its rate", "The others' rate"]
    return TextTable([*headings, "Points apart", _INTERVAL], rows)


def rows_in(bands: Iterable[Rate]) -> int:
    return sum(band.rows or 0 for band in bands)


def audits_table(heading: str, audits: Mapping[str, Findings]) -> TextTable:
    """A line for each of several audits, such as those of periods or of columns."""
    rows = []
    for title, audit in audits.items():
        gap = audit.intervals.get("global_gap")
        cells = [whole(audit.rows), percent(audit.accuracy), _ratio(audit.global_ratio)]
        cells += [points(audit.global_gap), _range(gap.low, gap.high, points) if gap else ""]
        cells.append(UNDEFINED if audit.global_gap is None else bits(audit.global_disparity))
        local = audit.worst_client_gap is not None and len(audit.clients) > 1
        cells.append(bits(audit.local_disparity) if local else UNDEFINED)
        rows.append(Row(title, cells, (Badge(audit.outcome, _TONES.get(audit.outcome, "plain")),)))
    headings = [heading, "Rows", "Accuracy", "Ratio", "Gap (points)", _INTERVAL]
    return TextTable([*headings, "Global (bits)", "Local (bits)"], rows).without_empty_columns()


def columns_table(survey: Survey) -> TextTable:
    return audits_table("Groups by", {s.title: s.audit for s in (*survey.each.values(), survey)})


def impact_meaning(audit: Findings, unknown_rows: int | None = None) -> str:
    other = "the best-off group" if audit.reference is None else group(audit.reference)
    text = f"The impact ratio is a group's rate divided by that of {other}, rounded down."
    if any(map(_perhaps_under, audit.impact)):
        text += " A question mark means that the true ratio could be four fifths or more."
    if unknown_rows:
        text += f" Left out, as their group is unknown: {counted(unknown_rows, 'row')}."
    return text


def calibration_summary(calibration: Calibration) -> str:
    if all(each.low is None for each in calibration.groups):
        return (
            "The bins are too coarse, or their rows too few, to compare groups at the same score."
        )
    start = (
        f"Among people with the same score, the rate of the outcome “{brief(calibration.outcome)}”"
    )
    apart = [each.group for each in calibration.groups if each.beyond_noise]
    if not apart:
        return f"{start} differs between groups by no more than chance explains."
    where = "between the groups" if len(calibration.groups) == 2 else f"in {named('group', apart)}"
    return f"{start} differs {where} by more than chance explains."


def highlights(survey: Survey) -> Iterator[str]:
    """For the first screen: the columns' outcomes, and a change."""

    def by(part: Survey) -> str:
        return f"By {brief(part.title)}: " if survey.each else ""

    if survey.each:
        found = ", ".join(f"{brief(key)} is “{s.audit.outcome}”" for key, s in survey.each.items())
        yield f"By {brief(survey.title)} together, it is “{survey.audit.outcome}”. Alone: {found}."
    if changed := [part for part in (*survey.each.values(), survey) if part.changes]:
        yield by(changed[0]) + _change(changed[0].audit, changed[0].changes[0])


def change_sentences(survey: Survey) -> list[str]:
    """Each change, or else why none is named."""
    if len(survey.periods) < 2:
        return ["There is only one period, so no change can show."]
    found = [_change(survey.audit, change) for change in survey.changes]
    return found or ["No gap between groups changes by more than chance explains."]


def _change(audit: Findings, change: Change) -> str:
    counts, swapped = audit.counts, NOTIONS[audit.notion].by_prediction
    where = "" if change.client is None else f" at {audit.site} {brief(change.client)}"
    when = f"from {change.period} on" if change.lasting else f"in {change.period}"
    if change.among is not None:
        when += f", {among(counts, change.among, swapped)}"

    # The sentence is about the group that the wider of the two gaps leaves behind.
    sign = -1 if (max(change.gap, change.other_gap, key=abs) > 0) != swapped else 1
    behind, ahead = (change.group, change.reference)[::sign]

    def apart(gap: float) -> str:
        return f"{amount(abs(gap), 'gap')} {'less' if sign * gap < 0 else 'more'} often"

    return (
        f"A gap has changed{where} by more than chance explains: {when}, {group(behind)} is "
        f"{rate_name(counts, counts.pos_label, change.among, swapped)} {apart(change.gap)} than "
        f"{group(ahead)}, against {apart(change.other_gap)} "
        f"{'before' if change.lasting else 'in the other periods'}."
    )


def _range(low: float | None, high: float | None, shown: Callable[[float], str]) -> str:
    if low is None:
        return ""
    return f"{shown(low)} or more" if high is None else f"{shown(low).rstrip('%')} to {shown(high)}"


def _ratio(value: float | None) -> str:
    return UNDEFINED if value is None else amount(value, "ratio")


def _signed(value: float | None) -> str:
    return UNDEFINED if value is None else f"{100 * value:+z.1f}"
