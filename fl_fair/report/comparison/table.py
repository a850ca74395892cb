"""The table of a comparison: a row for each setting, with mean and spread over its seeds."""

import csv
from collections.abc import Sequence
from io import StringIO

from fl_fair.analysis.decomposition import PARTS, TOTALS
from fl_fair.errors import InputError
from fl_fair.report.comparison.grid import Grid
from fl_fair.runs.collecting import delivered, is_number
from fl_fair.runs.comparison import Comparison, Row, Spread
from fl_fair.settings.checks import suggest
from fl_fair.settings.text import printable, spreadsheet_text

COLUMNS = ("accuracy", *TOTALS, *PARTS)
CAPTION = "Mean ± standard deviation over seeds, in the last round. Disparities are in bits."


def check_columns(comparison: Comparison, columns: Sequence[str]) -> None:
    summaries = [delivered(run) for row in comparison.rows for run in row.runs]
    known = list(dict.fromkeys(k for each in summaries for k in each if is_number(each[k])))
    for key in columns:
        if key not in known:
            raise InputError(
                f"No run has a figure {key!r}.{suggest(key, known)} "
                f"Choose from: {', '.join(known)}."
            )


def comparison_grid(comparison: Comparison, columns: Sequence[str] = COLUMNS) -> Grid:
    rows = [
        [
            *(row.shown(key) or "–" for key in comparison.varying),
            str(len(row.runs)),
            *(spread_text(key, row.figure(key)) for key in columns),
        ]
        for row in comparison.rows
    ]
    header = [*comparison.varying, "seeds", *map(title, columns)]
    return Grid(header, rows, labels=len(comparison.varying))


def comparison_csv(comparison: Comparison, columns: Sequence[str] = COLUMNS) -> str:
    """In full precision. What is undefined is empty."""
    text = StringIO()
    writer = csv.writer(text, lineterminator="\n")
    figures = (f"{key}_{statistic}" for key in columns for statistic in ("mean", "std"))
    writer.writerow(map(_csv_text, [*comparison.varying, "seeds", *figures]))
    for row in comparison.rows:
        cells: list[object] = [_csv_setting(row, key) for key in comparison.varying]
        cells.append(len(row.runs))
        for spread in map(row.figure, columns):
            cells += (spread.mean, spread.deviation) if spread else (None, None)
        writer.writerow(cells)
    return text.getvalue()


def title(key: str) -> str:
    return f"{key} (%)" if key.endswith("accuracy") else key.removesuffix("_disparity")


def number_text(key: str, value: float) -> str:
    return f"{100 * value:z.2f}" if key.endswith("accuracy") else f"{value:z.4f}"


def spread_text(key: str, spread: Spread | None) -> str:
    if spread is None:
        return "–"
    mean = number_text(key, spread.mean)
    return mean if spread.deviation is None else f"{mean} ± {number_text(key, spread.deviation)}"


def _csv_setting(row: Row, key: str) -> str:
    return row.shown(key) if is_number(row.settings.get(key)) else _csv_text(row.shown(key))


def _csv_text(text: str) -> str:
    return spreadsheet_text(printable(text))
