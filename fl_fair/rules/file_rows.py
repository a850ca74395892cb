"""A file's scores, groups and clients, as a `Decider` takes them."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fl_fair.core.bands import ROWS_TO_TELL_A_CODE, band_limits, unknown_code
from fl_fair.core.errors import InputError
from fl_fair.core.names import Name, display, listed, parts_of
from fl_fair.rules.decider import Names, Strangers, spelling_of
from fl_fair.rules.rule import Rule
from fl_fair.tables.header import column_key
from fl_fair.tables.source import name_rows
from fl_fair.tables.spelling import is_missing
from fl_fair.tables.table import FileTable


def signal_column_for(rule: Rule, score: str | None, prediction: str | None) -> str:
    """Which of the two columns the rule decides by."""
    if rule.bins is not None and not rule.ordered:
        raise InputError(
            "This rule decides by the probabilities of all classes. Use its run, with `fl-fair "
            "predict` or `fl-fair export`, or BudgetClassifier.load."
        )
    wanted, column = ("prediction", prediction) if rule.bins is None else ("score", score)
    if column is None:
        raise InputError(
            f"This rule was fitted on {wanted}s, so name their column with --{wanted}."
        )
    return column


def group_columns_for(rule: Rule, given: Sequence[str] | None) -> list[str]:
    """The file's columns that the rule needs, in its order. By default they have its own names."""
    if rule.budget.group_blind:
        return []
    own = [display(column) for column in rule.sensitive_columns or ()]
    columns, parts = list(given or own), len(parts_of(rule.groups[0]))
    if len(columns) != parts:
        wanted = "1 column" if parts == 1 else f"{parts} columns"
        if own:
            wanted += f", for {listed(own)}"
        raise InputError(
            f"The rule decides by groups such as {display(rule.groups[0])!r}, so --sensitive must "
            f"name {wanted}."
        )
    # A column with a name that the rule knows takes that place, and the others fill the rest.
    by_key = {column_key(column): column for column in columns}
    others = (column for column in columns if column_key(column) not in map(column_key, own))
    return [by_key.get(column_key(name)) or next(others, name) for name in own] or columns


def scores_in(
    tables: Iterable[FileTable], column: str, rule: Rule
) -> Iterator[tuple[FileTable, NDArray[Any]]]:
    """Each piece of a file with its scores or, for a rule without bins, its classes' places.

    A row without one is an error after the last piece, so that the message counts all such rows.
    """
    return _predictions(rule, tables, column) if rule.bins is None else _scores(tables, column)


def groups_in(table: FileTable, columns: Sequence[str], rule: Rule) -> Names | None:
    """`columns` are those from `group_columns_for`."""
    if not columns:
        return None
    known = zip(*map(parts_of, rule.groups), strict=True)
    parts = [names_in(table, column, own) for column, own in zip(columns, known, strict=True)]
    if len(parts) == 1:
        return parts[0]
    return [None if None in row else row for row in zip(*parts, strict=True)]


def _scores(tables: Iterable[FileTable], column: str) -> Iterator[tuple[FileTable, NDArray[Any]]]:
    first, total = list[int](), 0
    for table in tables:
        scores = table.numbers(column)
        empty = table.row_numbers[np.isnan(scores)]
        first, total = [*first, *empty[:5].tolist()][:5], total + len(empty)
        if not total:
            yield table, scores
    if total:
        raise InputError(
            f"{table.source.path}: the score {column!r} is missing in {name_rows(first, total)}. "
            "A rule cannot decide without it, so fill it in or leave those rows out."
        )


def _predictions(
    rule: Rule, tables: Iterable[FileTable], column: str
) -> Iterator[tuple[FileTable, NDArray[Any]]]:
    strangers = Strangers("class", rule.classes, partial(spelling_of, label=True))
    for table in tables:
        places = strangers.places(names_in(table, column, rule.classes, label=True))
        if not strangers.names:
            yield table, places
    if strangers.names:
        raise InputError(f"{''.join(strangers.describe())} Correct {column!r}.")


def names_in(
    table: FileTable, column: str, known: Sequence[Name], *, label: bool = False
) -> list[Any]:
    """Each row's name, or `None`. A number gets the band that it is in."""
    bands = {name: band_limits(display(name)) for name in known}
    if all(bands.values()) and table.is_numeric(column):
        values, codes = np.unique(table.numbers(column), return_inverse=True)
        edges = sorted({edge for limits in bands.values() for edge in limits or ()})
        if len(table) >= ROWS_TO_TELL_A_CODE and (code := unknown_code(values, edges)):
            raise InputError(
                f"{table.source.path}: {code} in the column {column!r} seems to mean that it is "
                f"unknown. Correct it, or give --missing={code} --unknown average."
            )
        names: list[Name | None] = [None if np.isnan(v) else f"{v:g}" for v in values]
        for name, limits in bands.items():
            for at in range(*np.searchsorted(values, limits or ())):
                names[at] = name
    else:
        places, texts = table.cells(column)
        codes = places.astype(np.intp)
        markers = table.source.options.missing
        names = [None if is_missing(text, markers, label=label) else text for text in texts]
    return [names[code] for code in codes.tolist()]
