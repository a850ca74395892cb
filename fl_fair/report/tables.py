"""An audit's tables as text, which the page and the terminal both lay out."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

from fl_fair.analysis.auditing.diagnosis import amount, rate
from fl_fair.analysis.decomposition import PARTS, TOTALS
from fl_fair.core.names import named
from fl_fair.core.notions import NOTIONS
from fl_fair.report import formats
from fl_fair.report.formats import UNDEFINED, Summary, bits, coverage, percent, points, whole
from fl_fair.runs.reading import Run

Tone = Literal["good", "bad", "plain"]


@dataclass(frozen=True)
class Badge:
    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Row:
    """`key` names the colour of the row, if it has one."""

    title: str
    cells: list[str]
    badges: tuple[Badge, ...] = ()
    key: str = ""


@dataclass(frozen=True)
class TextTable:
    """The first heading is that of the rows' titles."""

    headings: list[str]
    rows: list[Row]

    def without_empty_columns(self) -> "TextTable":
        columns = range(len(self.headings) - 1)
        kept = [i for i in columns if any(r.cells[i] not in ("", UNDEFINED) for r in self.rows)]
        return TextTable(
            [self.headings[0], *(self.headings[i + 1] for i in kept)],
            [Row(r.title, [r.cells[i] for i in kept], r.badges, r.key) for r in self.rows],
        )


_FIGURES: dict[str, tuple[str, Callable[[float | None], str]]] = {
    "accuracy": ("Accuracy", percent),
    "global_disparity": ("Global disparity (bits)", bits),
    "local_disparity": ("Local disparity (bits)", bits),
    **{part: (part.capitalize(), bits) for part in PARTS},
    "global_gap": ("Global gap (points)", points),
    "worst_client_gap": ("Worst client's gap (points)", points),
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
    "global_disparity": "Disparity (bits)",
    "global_gap": "Gap (points)",
}
_CLIENT_FLAGS = {"empty": "no rows", "one_group": "one group", "small": "small group"}


def figures_table(summary: Summary, before: Summary | None = None) -> TextTable:
    """The main figures, each with its interval and its noise floor."""
    rows = []
    for key, (title, shown) in _FIGURES.items():
        if key == "accuracy" and summary[key] is None:
            continue
        if formats.one_client(summary):
            if key not in _AT_ONE_CLIENT:
                continue
            title = _AT_ONE_CLIENT[key]
        earlier = "" if before is None else shown(_value(before, key))
        floor = summary.get(key.replace("disparity", "noise_floor")) if key in TOTALS else None
        defined = _value(summary, key) is not None
        cells = [
            earlier,
            shown(_value(summary, key)),
            interval(summary, key, shown) if defined else "",
            bits(floor) if defined and floor is not None else "",
        ]
        noise = (Badge("within noise"),) * (defined and formats.within_noise(summary, key))
        rows.append(Row(title, cells, noise, key))
    headings = ["", "Before", "After" if before else "Measured", "True value (95%)", "Noise floor"]
    return TextTable(headings, rows).without_empty_columns()


def interval(summary: Summary, key: str, shown: Callable[[float | None], str]) -> str:
    if (limits := summary["intervals"].get(key)) is None:
        return ""
    if limits["within_noise"]:
        return f"at most {shown(limits['high']).lstrip('<')}"
    return f"{shown(limits['low'])} to {shown(limits['high'])}"


def budget_rows(summary: Summary) -> list[Row]:
    """For each budget: the figure that it limits, that figure's value, the limit and the result."""
    rows: list[Row] = []
    for side, check in summary["checks"].items():
        figure = "gap" if check["unit"] == "gap" else "disparity"
        title = f"{side.capitalize()} {figure}"
        if check["client"] is not None:
            title = f"Worst client's {figure}"
        if _one_figure(summary):
            if rows:
                break
            title = figure.capitalize()
        if check["notion"] != summary["notion"]:
            title += f", {NOTIONS[check['notion']].words}"
        measured = (
            UNDEFINED if check["measured"] is None else amount(check["measured"], check["unit"])
        )
        cells = [measured, amount(check["limit"], check["unit"])]
        badge = _DOUBTS.get((check["status"], check["proven"]), _STATUSES[check["status"]])
        rows.append(Row(title, cells, (badge,), side))
    return rows


def _one_figure(summary: Summary) -> bool:
    """Whether one line says all there is to say of both sides, as at a single client."""
    terms = {(check["notion"], check["limit"]) for check in summary["checks"].values()}
    return formats.one_client(summary) and len(terms) < 2


def headlines(summary: Summary, before: Summary | None) -> list[Row]:
    """The few figures to read first: each as a value with its unit, and a line of context."""
    rows = []
    if (accuracy := summary["accuracy"]) is not None:
        context = interval(summary, "accuracy", percent)
        context = (
            f"{percent(before['accuracy'])} before" if before else context and f"95%: {context}"
        )
        rows.append(Row("Accuracy", [percent(accuracy), context]))
    budgets = {row.key: row for row in budget_rows(summary)}
    for side in [next(iter(budgets), "global")] if _one_figure(summary) else formats.SIDES:
        key = f"{side}_disparity"
        if row := budgets.get(side):
            check = summary["checks"][side]
            row = replace(row, cells=[row.cells[0], f"budget {row.cells[1]}"])
            if check["client"] is not None or check["notion"] != summary["notion"]:
                key = ""
        else:
            value = _value(summary, key)
            row = Row(
                "Disparity" if _one_figure(summary) else formats.words(key).capitalize(),
                [UNDEFINED if value is None else amount(value), "no budget"],
            )
        noise = formats.is_defined(summary, side) and formats.within_noise(summary, key)
        rows.append(replace(row, badges=row.badges + (Badge("within noise"),) * noise))
    if concerns := summary["concerns"]:
        rows.append(_concern_row(concerns[0]))
    elif (ratio := summary["selection_rate_ratio"]) is not None:
        noise = not NOTIONS[summary["notion"]].needs_labels and formats.within_noise(
            summary, "global_gap"
        )
        cells = [f"{ratio:.2f}", "lowest group to highest"]
        rows.append(Row("Selection rate ratio", cells, (Badge("within noise"),) * noise))
    return rows


def _concern_row(concern: Summary) -> Row:
    """It stands for the selection rate ratio, which can be near 1 beside a concern."""
    less, more = sorted((concern["rate"], concern["other_rate"]))
    context = f"{rate(concern['rate'])} against {rate(concern['other_rate'])}"
    place = "" if concern["client"] is None else " at a client"
    return Row(
        f"Ratio of rates{place}", [f"{less / more:.2f}", context], (Badge("concern", "bad"),)
    )


def unsplit_sides(summary: Summary) -> list[str]:
    """The totals that are beyond noise although neither of their parts is."""
    return [
        side
        for side, parts in formats.STACKS.items()
        if all(formats.within_noise(summary, part) for part in parts)
        and not formats.within_noise(summary, f"{side}_disparity")
    ]


def changes_table(summary: Summary, before: Summary) -> TextTable:
    table = figures_table(summary, before)
    return TextTable(table.headings[:3], [Row(r.title, r.cells[:2], key=r.key) for r in table.rows])


def fixes_table(summary: Summary) -> TextTable:
    columns = {
        "Held-out accuracy": ("accuracy", percent),
        "Cost (points)": ("cost", points),
        "In-sample accuracy": ("in_sample_accuracy", percent),
        "Global left, in-sample (bits)": ("global_disparity", bits),
        "Local left, in-sample (bits)": ("local_disparity", bits),
    }
    rows = [
        Row(
            fix["target"].capitalize(),
            [shown(fix[key]) for key, shown in columns.values()],
            (Badge("not priced"),) * bool(fix["failure"]),
        )
        for fix in summary["fixes"]
    ]
    return TextTable(["Budget met", *columns], rows).without_empty_columns()


def groups_table(summary: Summary) -> TextTable:
    """The least favoured first."""
    rates = ("selection_rate", "true_positive_rate", "false_positive_rate", "accuracy")
    groups = sorted(summary["groups"], key=lambda g: (g[rates[0]] is None, g[rates[0]] or 0))
    rows = [
        Row(
            formats.name(group["name"]), [whole(group["rows"]), *(percent(group[r]) for r in rates)]
        )
        for group in groups
    ]
    headings = ["Group", "Rows", *(formats.words(rate).capitalize() for rate in rates)]
    return TextTable(headings, rows).without_empty_columns()


def clients_table(summary: Summary, most: int, *, brief: bool = False) -> TextTable:
    """The `most` worst clients."""
    columns: dict[str, tuple[str, Callable[[Any], str]]] = {
        "Rows": ("rows", whole),
        "Accuracy": ("accuracy", percent),
        "Disparity (bits)": ("disparity", bits),
        "Noise floor": ("noise_floor", bits),
        "Share of local": ("share", percent),
        "Gap (points)": ("gap", points),
        "p-value": ("p_value", formats.p_value),
    }
    if brief:
        columns = {key: columns[key] for key in ("Rows", "Disparity (bits)", "Gap (points)")}
    rows = []
    for client in summary["clients"][:most]:
        badges = [Badge(_CLIENT_FLAGS.get(flag, flag)) for flag in client["flags"]]
        if client["gap"] is None:  # Its disparity of 0 is no sign of fairness.
            client = client | dict.fromkeys(("disparity", "noise_floor", "share"))
        elif client["significant"] is not None:
            real = client["significant"]
            badges.insert(0, Badge("beyond noise", "bad") if real else Badge("within noise"))
        cells = [shown(client[key]) for key, shown in columns.values()]
        rows.append(Row(formats.name(client["name"]), cells, tuple(badges)))
    return TextTable(["Client", *columns], rows).without_empty_columns()


def _value(summary: Summary, key: str) -> float | None:
    side = key.removesuffix("_disparity")
    if side in formats.SIDES and not formats.is_defined(summary, side):
        return None
    return None if key in PARTS and not formats.is_defined(summary, "global") else summary[key]


_MOST_SENTENCES = 5
_COLUMNS = {
    "Accuracy": ("accuracy", percent),
    "Global": ("global_disparity", bits),
    "Local": ("local_disparity", bits),
    **{part.capitalize(): (part, bits) for part in PARTS},
    "Ceiling": ("ceiling_accuracy", percent),
    "Best rule within budget": ("derived_accuracy", percent),
    "Best rule at own disparity": ("derived_accuracy_at_own_disparity", percent),
}


def rounds_table(run: Run) -> TextTable:
    rows = [
        Row(
            str(row["round"]),
            [shown(row[key]) for key, shown in _COLUMNS.values()],
            (Badge(f"partial: {coverage(row['coverage'])} of the rows"),) * row["partial"],
        )
        for row in _records(run)
    ]
    return TextTable(["Round", *_COLUMNS], rows).without_empty_columns()


def partial_rounds(run: Run) -> list[str]:
    """A sentence for each of the first few partial rounds, and one for the rest."""
    partial = [row for row in _records(run) if row["partial"]]
    sentences = [_partial_round(row) for row in partial[:_MOST_SENTENCES]]
    if rest := len(partial) - len(sentences):
        sentences.append(f"The table gives the coverage of the other {rest:,}.")
    return sentences


def _partial_round(row: dict[str, Any]) -> str:
    sentence = f"Round {row['round']} is partial: it covers {coverage(row['coverage'])} of the rows"
    if row["clients_missing"]:
        sentence += f", without {named('client', row['clients_missing'])}"
    if row["clients_missing_in_training"]:
        sentence += f"; {named('client', row['clients_missing_in_training'])} missed its training"
    return f"{sentence}."


def _records(run: Run) -> list[Any]:
    return run.rounds.astype(object).where(run.rounds.notna(), None).to_dict("records")
