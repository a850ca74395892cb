"""The tables of an audit and of a run's rounds as text, for the page and the terminal alike."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from fl_fair.analysis.auditing.budget_checks import Side
from fl_fair.analysis.auditing.comparisons import shares
from fl_fair.analysis.auditing.findings import Findings
from fl_fair.analysis.auditing.labels import event
from fl_fair.analysis.decomposition import PARTS, TOTALS
from fl_fair.analysis.measures import balanced_accuracy
from fl_fair.core.names import Name, display
from fl_fair.core.notions import NOTIONS
from fl_fair.report import formats
from fl_fair.report.formats import (
    UNDEFINED,
    UNITS,
    amount,
    bits,
    coverage,
    number,
    percent,
    points,
    whole,
)
from fl_fair.report.outline import Badge, Row, TextTable
from fl_fair.report.words.phrases import FLAWS, capital, rate_name
from fl_fair.runs.reading import RunFiles

_FIGURES: dict[str, tuple[str, Callable[[float | None], str]]] = {
    "accuracy": ("Accuracy", percent),
    "balanced_accuracy": ("Balanced accuracy", percent),
    "global_disparity": ("Global disparity (bits)", bits),
    "local_disparity": ("Local disparity (bits)", bits),
    **{part: (part.capitalize(), bits) for part in PARTS},
    "global_gap": ("Global gap (points)", points),
    "worst_client_gap": ("Worst {site}'s gap (points)", points),
}
_STATUSES = {
    "met": Badge("within budget", "good"),
    "exceeded": Badge("over budget", "bad"),
    "unclear": Badge("over, perhaps by chance"),
    "undefined": Badge("cannot be judged"),
}
# By a check's status and whether it is proven, where the two point different ways.
_DOUBTS = {
    ("met", False): Badge("within as measured, unproven"),
    ("unclear", True): Badge("within budget, net of noise", "good"),
}
_AT_ONE_CLIENT = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "global_disparity": "Disparity (bits)",
    "global_gap": "Gap (points)",
}
_CLIENT_FLAGS = {"empty": "no rows", "one_group": "one group", "small": "small group"}


def figures_table(audit: Findings, before: Findings | None = None) -> TextTable:
    """The main figures, each with its interval and its noise floor."""
    rows = []
    floors = dict(zip(TOTALS, (audit.global_noise_floor, audit.local_noise_floor), strict=True))
    for key, (title, shown) in _FIGURES.items():
        if key.endswith("accuracy") and audit.accuracy is None:
            continue
        if audit.one_client:
            if key not in _AT_ONE_CLIENT:
                continue
            title = _AT_ONE_CLIENT[key]
        earlier = "" if before is None else shown(_value(before, key))
        floor = floors.get(key)
        defined = _value(audit, key) is not None
        cells = [
            earlier,
            shown(_value(audit, key)),
            _interval(audit, key, shown) if defined else "",
            bits(floor) if defined and floor is not None else "",
        ]
        noise = (Badge("within noise"),) if defined and formats.within_noise(audit, key) else ()
        rows.append(Row(title.format(site=audit.site), cells, noise, key))
    headings = ["", "Before", "After" if before else "Measured", "True value (95%)", "Noise floor"]
    return TextTable(headings, rows).without_empty_columns()


def _interval(audit: Findings, key: str, shown: Callable[[float | None], str]) -> str:
    if (limits := audit.intervals.get(key)) is None:
        return ""
    if limits.within_noise:
        return f"at most {shown(limits.high).lstrip('<')}"
    return f"{shown(limits.low)} to {shown(limits.high)}"


def headlines(audit: Findings, before: Findings | None) -> list[Row]:
    """The accuracy and the budgets' figures, each as a value and its unit, with some context."""
    rows = []
    if (accuracy := audit.accuracy) is not None:
        context = _interval(audit, "accuracy", percent)
        context = f"{percent(before.accuracy)} before" if before else context and f"95%: {context}"
        balanced = f"balanced: {percent(_value(audit, 'balanced_accuracy'))}"
        rows.append(Row("Accuracy", [percent(accuracy), "", context, balanced]))
    sides = [*audit.checks, *formats.SIDES][:1] if audit.one_budget else formats.SIDES
    return rows + [_headline(audit, side) for side in sides]


def _headline(audit: Findings, side: Side) -> Row:
    check, key = audit.checks.get(side), f"{side}_disparity"
    unit = check.unit if check else "bits"
    title: str = "disparity" if unit == "bits" else unit
    at_client = check is not None and check.client is not None
    if not audit.one_budget:
        title = f"worst {audit.site}'s {title}" if at_client else f"{side} {title}"
    value, context, badges = _value(audit, key), "no budget", []
    if check is not None:
        least = "at least " if unit == "ratio" else ""
        value, context = check.measured, f"budget {least}{amount(check.limit, unit)}"
        badges.append(_DOUBTS.get((check.status, check.proven), _STATUSES[check.status]))
    if check is not None and check.notion != audit.notion:
        title += f", {NOTIONS[check.notion].words}"
    elif not at_client and formats.is_defined(audit, side) and formats.within_noise(audit, key):
        badges.append(Badge("within noise"))
    cells = [UNDEFINED, ""] if value is None else [number(value, unit), UNITS[unit]]
    return Row(capital(title), [*cells, context], tuple(badges), side)


def changes_table(audit: Findings, before: Findings) -> TextTable:
    """The main figures before and after post-processing."""
    table = figures_table(audit, before)
    return TextTable(table.headings[:3], [Row(r.title, r.cells[:2], key=r.key) for r in table.rows])


def fixes_table(audit: Findings) -> TextTable:
    """What it costs to meet each budget, and the disparity that is then left."""
    headings = ["Budget met", "Held-out accuracy", "Cost (points)", "In-sample accuracy"]
    headings += [
        "Decisions changed",
        "Global left, in-sample (bits)",
        "Local left, in-sample (bits)",
    ]
    rows = []
    for fix in audit.fixes:
        cells = [percent(fix.accuracy), points(fix.cost), percent(fix.in_sample_accuracy)]
        cells.append(whole(fix.changes.changed if fix.changes else None))
        cells += [bits(fix.global_disparity), bits(fix.local_disparity)]
        remark = "not priced" if fix.failure else fix.flaw and FLAWS[fix.flaw]
        rows.append(Row(fix.target.capitalize(), cells, (Badge(remark),) if remark else ()))
    if audit.one_client:
        headings[-2:] = ["Disparity left, in-sample (bits)"]
        rows = [replace(row, cells=row.cells[:-1]) for row in rows]
        if audit.one_budget:
            rows = [replace(row, title="The budget") for row in rows[-1:]]
    return TextTable(headings, rows).without_empty_columns()


def groups_table(audit: Findings) -> TextTable:
    """Each group's rates over all clients, with the least favoured group first."""
    counts = audit.counts
    good, shown = counts.pos_label, event(counts)
    columns: dict[str, tuple[Name | None, Name]] = {rate_name(counts, shown): (None, shown)}
    if len(counts.classes) == 2 and audit.labelled:
        bad = counts.classes[1 - counts.positive]
        columns[rate_name(counts, bad, good)] = (good, bad)
        columns[rate_name(counts, good, bad)] = (bad, good)
    elif audit.labelled:
        columns[rate_name(counts, good, good)] = (good, good)
    rates = [shares(counts.without("control"), None, *column) for column in columns.values()]
    rows = []
    for g in sorted(audit.groups, key=lambda g: (g.selection_rate is None, g.selection_rate or 0)):
        cells = [percent(each[g.name].rate) if g.name in each else UNDEFINED for each in rates]
        rows.append(Row(display(g.name), [whole(g.rows), *cells, percent(g.accuracy)]))
    headings = ["Group", "Rows", *map(capital, columns), "Accuracy"]
    return TextTable(headings, rows).without_empty_columns()


def clients_table(audit: Findings, most: int, *, brief: bool = False) -> TextTable:
    """The `most` worst clients. With `brief`, only the columns that fit a terminal are filled."""
    headings = [audit.site.capitalize(), "Rows", "Accuracy", "Disparity (bits)", "Noise floor"]
    rows = []
    for client in audit.clients[:most]:
        badges = [Badge(_CLIENT_FLAGS.get(flag, flag)) for flag in client.flags]
        if client.gap is None:  # Its disparity of 0 is no sign of fairness.
            client = replace(client, disparity=None, noise_floor=None, share=None)
        elif (real := client.significant) is not None:
            badges.insert(0, Badge("beyond noise", "bad") if real else Badge("within noise"))
        if brief:
            client = replace(client, accuracy=None, noise_floor=None, share=None, p_value=None)
        cells = [whole(client.rows), percent(client.accuracy), bits(client.disparity)]
        cells += [bits(client.noise_floor), percent(client.share), points(client.gap)]
        cells.append(formats.p_value(client.p_value))
        rows.append(Row(display(client.name), cells, tuple(badges)))
    return TextTable(
        [*headings, "Share of local", "Gap (points)", "p-value"], rows
    ).without_empty_columns()


def _value(audit: Findings, key: str) -> float | None:
    """The figure of that name, or `None` if no two groups can be compared for it."""
    if key == "balanced_accuracy":  # Not every stored summary has it.
        return balanced_accuracy(audit.labelled or audit.counts)
    side = key.removesuffix("_disparity")
    if side in formats.SIDES and not formats.is_defined(audit, side):
        return None
    return None if key in PARTS and not formats.is_defined(audit, "global") else getattr(audit, key)


_COLUMNS = {
    "Accuracy": ("accuracy", percent),
    "Balanced accuracy": ("balanced_accuracy", percent),
    "Validation accuracy": ("validation_accuracy", percent),
    "Global": ("global_disparity", bits),
    "Local": ("local_disparity", bits),
    **{part.capitalize(): (part, bits) for part in PARTS},
    "Ceiling": ("ceiling_accuracy", percent),
    "Best rule within budget": ("derived_accuracy", percent),
    "Best rule at own disparity": ("derived_accuracy_at_own_disparity", percent),
}


def rounds_table(run: RunFiles, kept: int | None = None) -> TextTable:
    """The main figures and the three bounds of each round."""
    rows = []
    for row in round_records(run):
        badges = []
        if row["partial"]:
            badges.append(Badge(f"partial: {coverage(row['coverage'])} of the rows"))
        if row["round"] == kept:
            badges.append(Badge("kept", "good"))
        cells = [shown(row.get(key)) for key, shown in _COLUMNS.values()]
        rows.append(Row(str(row["round"]), cells, tuple(badges)))
    return TextTable(["Round", *_COLUMNS], rows).without_empty_columns()


def round_records(run: RunFiles) -> list[Any]:
    return run.rounds.astype(object).where(run.rounds.notna(), None).to_dict("records")
