"""A run's rounds, as a table and in words."""

from typing import Any

from fl_fair.analysis.auditing.wording import named
from fl_fair.analysis.decomposition import PARTS
from fl_fair.report.formats import bits, coverage, percent
from fl_fair.report.tables import Badge, Row, Table
from fl_fair.runs.reading import Run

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


def rounds_table(run: Run) -> Table:
    rows = [
        Row(
            str(row["round"]),
            [shown(row[key]) for key, shown in _COLUMNS.values()],
            (Badge(f"partial: {coverage(row['coverage'])} of the rows"),) * row["partial"],
        )
        for row in _records(run)
    ]
    return Table(["Round", *_COLUMNS], rows).without_empty_columns()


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
