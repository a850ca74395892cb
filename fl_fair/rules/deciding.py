"""Applies a rule to a file of scores, whose names may be spelled otherwise than the rule's."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fl_fair.core.arrays import Floats
from fl_fair.core.bands import band_limits
from fl_fair.core.errors import InputError
from fl_fair.core.names import Name, display, listed
from fl_fair.files.header import column_key
from fl_fair.files.source import name_rows
from fl_fair.files.spelling import is_missing, merge_key
from fl_fair.files.table import FileTable
from fl_fair.rules.arguments import find, signals_of
from fl_fair.rules.rule import Rule
from fl_fair.rules.scale import check_scale

AVERAGE = "Or give --unknown average for the mean rule of the known ones."
NAME_CLIENT = "Name one with --client or --client-column."


def group_columns_for(rule: Rule, given: Sequence[str] | None) -> list[str]:
    """The file's columns that the rule needs, in its order. By default they have its own names."""
    if rule.budget.group_blind:
        return []
    own = [display(column) for column in rule.sensitive_columns or ()]
    columns, parts = list(given or own), len(_parts(rule.groups[0]))
    if len(columns) != parts:
        raise InputError(
            f"The rule decides by groups such as {display(rule.groups[0])!r}, so --sensitive must "
            f"name {parts} column{'s' * (parts > 1)}{f', for {listed(own)}' if own else ''}."
        )
    # A column with a name that the rule knows takes that place, and the others fill the rest.
    by_key = {column_key(column): column for column in columns}
    others = (column for column in columns if column_key(column) not in map(column_key, own))
    return [by_key.get(column_key(name)) or next(others, name) for name in own] or columns


def file_chances(
    rule: Rule,
    table: FileTable,
    *,
    signal: str,
    sensitive: Sequence[str],
    client: str | None,
    client_column: str | None,
    average: bool,
    any_scale: bool,
) -> tuple[Floats, NDArray[Any]]:
    """Each row's chance of each decision, and what it was decided by.

    Args:
        signal: The column of scores or, for a rule without bins, of predicted classes.
        sensitive: The columns from `group_columns_for`.
        average: Whether an unknown client or group gets the mean rule of the known ones.
        any_scale: Whether to decide scores that seem to be on another scale than the fitted ones.
    """
    values = _predictions(rule, table, signal) if rule.edges is None else _scores(table, signal)
    if not any_scale:
        check_scale(rule, values, "--any-scale")
    groups = clients = np.zeros(len(table), dtype=np.intp)
    if sensitive:
        known = zip(*map(_parts, rule.groups), strict=True)
        parts = [_names(table, c, names) for c, names in zip(sensitive, known, strict=True)]
        rows = (None if None in row else row for row in zip(*parts, strict=True))
        names: list[Any] = list(rows) if len(parts) > 1 else parts[0]
        advice = f"Correct {listed(sensitive)}. {AVERAGE}"
        groups = find("group", names, rule.groups, average=average, advice=advice)
    if client_column is not None or client is not None or len(rule.clients) > 1:
        names = (
            _names(table, client_column, rule.clients)
            if client_column is not None
            else _spelled([client], rule.clients) * len(table)
        )
        advice = f"{NAME_CLIENT} {AVERAGE}"
        clients = find("client", names, rule.clients, average=average, advice=advice)
    return rule.chances_for(groups, clients, signals_of(values, rule, rule.scale)), values


def _scores(table: FileTable, column: str) -> Floats:
    scores = table.numbers(column)
    if len(empty := table.row_numbers[np.isnan(scores)]):
        raise InputError(
            f"{table.source.path}: the score {column!r} is missing in {name_rows(empty.tolist())}. "
            "A rule cannot decide without it, so fill it in or leave those rows out."
        )
    return scores


def _predictions(rule: Rule, table: FileTable, column: str) -> NDArray[np.intp]:
    names = _names(table, column, rule.classes, label=True)
    return find("class", names, rule.classes, average=False, advice=f"Correct {column!r}.")


def _parts(group: Name) -> tuple[Name, ...]:
    return group if isinstance(group, tuple) else (group,)


def _names(
    table: FileTable, column: str, known: Sequence[Name], *, label: bool = False
) -> list[Name | None]:
    """Each row's name as the rule spells it, or `None`. A number gets the band that it is in."""
    bands = {name: band_limits(display(name)) for name in known}
    if all(bands.values()) and table.is_numeric(column):
        values, codes = np.unique(table.numbers(column), return_inverse=True)
        names: list[Name | None] = [None if np.isnan(v) else f"{v:g}" for v in values]
        for name, limits in bands.items():
            for at in range(*np.searchsorted(values, limits or ())):
                names[at] = name
    else:
        places, texts = table.cells(column)
        codes = places.astype(np.intp)
        markers = table.source.options.missing
        present = [None if is_missing(text, markers, label=label) else text for text in texts]
        names = _spelled(present, known, label=label)
    return [names[code] for code in codes.tolist()]


def _spelled(
    texts: Sequence[str | None], known: Sequence[Name], *, label: bool = False
) -> list[Name | None]:
    """Each text as the known name that it is a spelling of, if there is exactly one."""
    alike: dict[str, set[Name]] = {}
    for name in known:
        alike.setdefault(merge_key(display(name), label=label), set()).add(name)
    found = (alike.get(merge_key(text, label=label), ()) if text else () for text in texts)
    return [
        next(iter(same)) if len(same) == 1 else text
        for text, same in zip(texts, found, strict=True)
    ]
