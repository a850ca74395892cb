"""A site's private counts: a cell for every combination of declared names, each with noise."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pandas as pd

from fl_fair.core.bands import band_names
from fl_fair.core.errors import InputError, without_warnings
from fl_fair.core.limits import check_size
from fl_fair.core.names import listed
from fl_fair.counts.files.groups import Grouping
from fl_fair.counts.files.lines import (
    COUNTED,
    DROPPED,
    HIGH,
    LOW,
    SCORED,
    UNKNOWN,
    Header,
    key_columns,
    merged,
    noise_columns,
    predictions_of,
    shows_through_noise,
)
from fl_fair.counts.files.meanings import Bands, Declared, Meanings, by_role
from fl_fair.counts.files.people import People
from fl_fair.counts.files.reading import read_lines
from fl_fair.counts.laplace import discrete_laplace
from fl_fair.tables.header import column_key
from fl_fair.tables.paths import client_names, refuse_copies
from fl_fair.tables.periods import in_order, period_label, widened
from fl_fair.tables.source import ReadOptions
from fl_fair.tables.spelling import merge_key, unify

# Each is a line of the file, also where it has no rows.
MAX_PRIVATE_CELLS = 1_000_000
# Of the rows. If more are left out, the options are probably at fault, and not the rows.
_NOTABLE_SHARE = 0.05
_CLASSES = ("label", "prediction", "against")


def declared_names(
    lists: Mapping[str, Sequence[str]],
    columns: Meanings,
    bands: Bands,
    *,
    merge: bool,
    per: str | None = None,
) -> Declared:
    """The names for each column of the cells, from the `lists` given for the file's columns."""
    roles = columns.of_names() | ({"period": columns.period} if columns.period else {})
    given = {column_key(column): names for column, names in lists.items()}
    for column in lists:
        if column_key(column) not in map(column_key, roles.values()):
            raise InputError(
                f"--declare names {column!r}, but the columns are {listed(roles.values())}."
            )
    texts = {role: given.get(column_key(column), ()) for role, column in roles.items()}
    # Labels and predictions share their classes, so one list does for both.
    classes = [name for role in _CLASSES for name in texts.get(role, ())]
    result: dict[str, tuple[str, ...]] = {}
    banded = by_role("--bands", bands, columns.keys())
    for role, column in roles.items():
        if role in banded:
            result[role] = band_names(banded[role])
        elif not (names := classes if role in _CLASSES else texts[role]):
            raise InputError(
                f"With --epsilon, the values of {column!r} must be declared, since a list taken "
                f'from the rows would show a rare one. Give --declare "{column}=A,B" with '
                "all that can occur."
            )
        elif role == "period":
            result[role] = _periods(names, per)
        else:
            result[role] = unify(names, label=role in _CLASSES, merge=merge).names
            if role in _CLASSES and len(result[role]) < 2:
                raise InputError(f"Declare at least two classes for {column!r}.")
    return result


def _periods(texts: Sequence[str], per: str | None) -> tuple[str, ...]:
    periods = set()
    for text in texts:
        if (label := period_label(text)) is None:
            raise InputError(
                f"--declare has {text!r}, which is no period such as 2024-01 or 2024-Q1."
            )
        periods.add(widened(label, per) if per else label)
    return tuple(in_order(periods))


def count_privately(
    paths: Sequence[Path],
    columns: Meanings,
    options: ReadOptions,
    *,
    declared: Declared,
    epsilon: float,
    bands: Bands,
    grouping: Grouping,
    name: str | None = None,
    per: str | None = None,
) -> tuple[Header, pd.DataFrame]:
    """The files' counts with one draw of secure noise in every cell, and no exact figure left.

    No row can cause an error or a message. One that lacks a declared value is counted as left out.
    """
    refuse_copies(paths)
    clients = {path: name or own for path, own in client_names(paths).items()}
    moves: dict[str, dict[str, str]] = {}
    declared = dict(declared)
    for role, new in grouping.merges(columns.keys()).items():
        others = [key for key in new if key not in map(merge_key, declared[role])]
        declared[role] = (*declared[role], *others)
        moves[role] = {text: new.get(merge_key(text), text) for text in declared[role]}
    axes = _axes(columns, declared, moves, list(clients.values()))

    parts, people = [], People()
    # What the reader remarks on depends on single rows.
    with without_warnings():
        for path, client in clients.items():
            header, lines, _ = read_lines(
                path,
                columns,
                replace(options, private=True),
                name=client,
                bands=bands,
                histograms=None,
                people=people,
                declared=declared,
            )
            parts.append(lines)
    rows = pd.concat(parts, ignore_index=True)
    if columns.person is not None:
        rows = people.one_row_each(rows)
    for role, names in moves.items():
        rows[role] = [names.get(text, text) for text in rows[role]]
    if per is not None:
        rows["period"] = [_widened(period, per) for period in rows["period"]]

    fits = pd.DataFrame({role: rows[role].isin(names) for role, names in axes.items()})
    kept = fits.all(axis="columns")
    cells = _noisy(rows[kept], axes, epsilon)
    if (bins := columns.score_bins()) is not None:
        sides = predictions_of(bins)
        cells["prediction"] = [sides[at] for at in cells["bin"]]
    decisions = declared.get("prediction", (SCORED,) if columns.lacks_threshold else (HIGH, LOW))
    # Each row that is left out is in one cell too: that of its decision and of its first fault.
    lost = rows[~kept].assign(fault=fits[~kept].idxmin(axis="columns"))
    faults = [role for role in axes if role != "label" and (role != "client" or columns.client)]
    unknown = _noisy(lost, {"fault": faults, "prediction": [*decisions, UNKNOWN]}, epsilon)
    _check_left_out(cells, unknown, columns)
    # These lines stay apart, since each holds one draw of noise.
    unknown = unknown.reindex(columns=cells.columns, fill_value=UNKNOWN)
    lines = pd.concat([cells.assign(fate=COUNTED), unknown.assign(fate=DROPPED)], ignore_index=True)
    return replace(header, epsilon=epsilon), lines


def _axes(
    columns: Meanings,
    declared: Declared,
    moves: Mapping[str, Mapping[str, str]],
    clients: Sequence[str],
) -> dict[str, Sequence[object]]:
    """The names along each side of the table, all of which come from the options."""
    names: dict[str, Iterable[object]] = {"client": clients, **declared}
    names |= {role: new.values() for role, new in moves.items()}
    if "label" in declared:
        names["label"] = [*declared["label"], UNKNOWN]
    if (bins := columns.score_bins()) is not None:
        names["bin"] = range(len(bins))
    elif columns.threshold is not None:
        names["prediction"] = [HIGH, LOW]
    if (bins := columns.against_bins()) is not None:
        names["against"] = range(len(bins))
    axes: dict[str, Sequence[object]] = {role: [*dict.fromkeys(names[role])] for role in names}
    check_size(groups=math.prod(len(axes[role]) for role in key_columns(columns.sensitive)))
    if (size := math.prod(map(len, axes.values()))) > MAX_PRIVATE_CELLS:
        raise InputError(
            f"The declared values make {size:,} cells, and the limit is {MAX_PRIVATE_CELLS:,}. "
            "Declare fewer groups, sites, periods or strata, or give fewer --bins."
        )
    return axes


def _widened(period: str, per: str) -> str:
    with suppress(InputError):
        return widened(period, per)
    return UNKNOWN


def _noisy(
    rows: pd.DataFrame, axes: Mapping[str, Sequence[object]], epsilon: float
) -> pd.DataFrame:
    """A cell for every combination of names, with its rows and its noise."""
    every = pd.MultiIndex.from_product(list(axes.values()), names=list(axes)).to_frame(index=False)
    cells = merged(every.astype(object).assign(rows=0), rows[[*axes, "rows"]])
    noisy = cells["rows"].to_numpy("int64") + discrete_laplace(epsilon, (len(cells),), None)
    return cells.assign(rows=noisy, **noise_columns(epsilon))


def _check_left_out(cells: pd.DataFrame, unknown: pd.DataFrame, columns: Meanings) -> None:
    """Stop if many rows are left out. Only the noisy counts decide, so this shows no row."""
    kept, lost = max(cells["rows"].sum(), 0), unknown["rows"].sum()
    if not shows_through_noise(unknown) or lost <= _NOTABLE_SHARE * (kept + lost):
        return
    if columns.drop_missing and shows_through_noise(cells):
        return
    role = str(unknown.groupby("fault")["rows"].sum().idxmax())
    column, advice = columns.of_names().get(role), "Does --declare list every value?"
    if role == "period":
        column = columns.period
        advice += " Dates count by month, unless you give --per quarter or --per year, and dates "
        advice += "such as 03/04/2024 need --date-order."
    elif column is None:
        column = columns.against if role == "against" else columns.score
        advice = "Numbers such as 1,234 need --decimal, and bins beyond 0 to 1 --score-range."
    else:
        advice += " In bands, numbers such as 1,234 need --decimal."
    if not columns.drop_missing:
        advice += " To leave these rows out, give --drop-missing."
    raise InputError(
        f"Nothing was written: about {lost / (kept + lost):.0%} of the rows cannot be counted, "
        f"mostly for a value that is missing, unclear or not declared in the column {column!r}. "
        f"{advice}"
    )
