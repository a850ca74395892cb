"""What `fl-fair fix` says that its rule changes, on the rows that it was fitted on."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fl_fair.analysis.fitting.changes import Changes, Moves
from fl_fair.core.names import display
from fl_fair.counts.table import Counts
from fl_fair.report.formats import UNDEFINED, amount, bits, counted, percent, points
from fl_fair.report.outline import Block, Points, Row, TextTable
from fl_fair.report.words import budgets
from fl_fair.report.words.phrases import capital, rate_name, roughly
from fl_fair.report.words.sections import BRIEF
from fl_fair.rules.rule import Rule

_STAGES = ("before", "after")
_Shown = Callable[[float | None], str]


def _ratio(value: float | None) -> str:
    # The solver keeps a budget to within 1e-6, and 0.7999999 must not read as 0.79.
    return UNDEFINED if value is None else amount(value + 1e-6, "ratio")


_FIGURES: dict[str, tuple[str, _Shown]] = {
    "accuracy": ("Accuracy", percent),
    "global_ratio": ("Lowest rate over highest, overall", _ratio),
    "worst_client_ratio": ("Lowest rate over highest, worst client", _ratio),
    "global_gap": ("Global gap (points)", points),
    "worst_client_gap": ("Worst client's gap (points)", points),
    "global_disparity": ("Global disparity (bits)", bits),
    "local_disparity": ("Local disparity (bits)", bits),
    "worst_client_disparity": ("Worst client's disparity (bits)", bits),
}


def outline(
    found: dict[str, Any], changes: Changes | None, counts: Counts, rule: Rule
) -> tuple[str, list[Block]]:
    """A title, and the tables of what `effects` gave for these counts with the rule's notes."""
    several, budget, good = len(counts.clients) > 1, rule.budget, counts.pos_label
    ending = "disparity" if budget.unit == "bits" else budget.unit
    local = "local" if budget.unit == "bits" and not budget.worst_client else "worst_client"
    limits = {f"global_{ending}": budget.global_budget, f"{local}_{ending}": budget.local_budget}
    rows = [
        Row(
            title,
            [shown(found[stage][key]) for stage in _STAGES]
            + [shown(limit) if isinstance(limit := limits.get(key), float) else ""],
        )
        for key, (title, shown) in _FIGURES.items()
        if found["after"].get(key) is not None
        and (several or not key.startswith(("local", "worst")))
    ]
    selected = rate_name(counts, good)
    if changes is not None:
        rows[:0] = _people(changes, selected)
    rates = {
        "selection_rate": (selected, percent),
        "true_positive_rate": (f"rightly {selected}", percent),
        "false_positive_rate": (f"wrongly {selected}", percent),
    }
    at_clients = {
        "accuracy": ("accuracy", percent),
        "selection_rate": (selected, percent),
        "gap": ("gap (points)", points),
    }
    figures = TextTable(["", "Before", "After", "Budget"], rows)
    tables = [_changes(found, "group", rates, changes.groups if changes else ())]
    if several:
        tables.append(_changes(found, "client", at_clients, changes.clients if changes else ()))
    notions = dict.fromkeys((budget.global_notion, budget.local_notion))
    fitted = roughly(counts, counted(counts.rows or 0, "row"))
    title = (
        f"A rule for {' overall, and locally for '.join(notions).replace('_', ' ')}, fitted on "
        f"{fitted} of {counted(len(counts.clients), 'site')}."
    )
    meaning = f"“After” is what to expect of the rule on these rows. {budgets.meaning(counts)}"
    if counts.noise is not None:
        meaning += (
            " Both columns hold privacy noise. The rule was fitted on a smoothed estimate, so a "
            "small group's noise can put “After” beyond a budget."
        )
    notes = [note for note in rule.notes if note not in (rule.warning, *rule.lead)]
    blocks: list[Block] = [figures, *(t.cut(BRIEF) for t in tables), Points([*notes, meaning])]
    return " ".join([title, *rule.lead]), blocks


def _people(changes: Changes, selected: str) -> list[Row]:
    rows = [Row(f"People {selected}", [f"{changes.before:,}", f"{changes.after:,}", ""])]
    rows.append(Row("Decisions that change", ["", f"{changes.changed:,}", ""]))
    others = [case for case in changes.cases if case.label != changes.favourable]
    if len(others) == 1:
        wrong = (others[0].rows - right for right in (others[0].before, others[0].after))
        rows.append(Row(f"Wrongly {selected}", [*(f"{people:,}" for people in wrong), ""]))
    for case in changes.cases:
        title = f"Caught, of {case.rows:,} true cases of {display(case.label)}"
        rows.append(Row(title, [f"{case.before:,}", f"{case.after:,}", ""]))
    return rows


def _changes(
    found: dict[str, Any],
    kind: str,
    columns: Mapping[str, tuple[str, _Shown]],
    moves: Sequence[Moves],
) -> TextTable:
    """A row for each group or site. With `moves`, those where most people are affected lead."""
    stages = [found[stage][f"{kind}s"] for stage in _STAGES]
    columns = {key: column for key, column in columns.items() if key in stages[0][0]}
    cells = [
        [f"{shown(before[key])} to {shown(after[key])}" for key, (_, shown) in columns.items()]
        for before, after in zip(*stages, strict=True)
    ]
    headings = ["site" if kind == "client" else kind, *(title for title, _ in columns.values())]
    order = list(range(len(cells)))
    if moves:
        headings[1:1] = ["gain", "lose"]
        for own, each in zip(cells, moves, strict=True):
            own[:0] = f"{each.gain:,}", f"{each.lose:,}"
        order.sort(key=lambda at: -(moves[at].gain + moves[at].lose))
    rows = [Row(display(stages[0][at][kind]), cells[at]) for at in order]
    return TextTable([*map(capital, headings)], rows)
