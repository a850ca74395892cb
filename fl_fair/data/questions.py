"""What a new run of the user's own data asks, since a wrong guess could turn its verdict.

A run that has begun is never asked: it goes on with the encoding that it has.
"""

import json
import shlex
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fl_fair.core.bands import suggest_bands
from fl_fair.core.errors import InputError
from fl_fair.core.names import Name, listed, name_order
from fl_fair.core.notions import NOTIONS
from fl_fair.core.words import may_mean_unknown, sounds_unfavourable
from fl_fair.counts.codes import different_codes, never_together
from fl_fair.data.agreement import shared_conventions
from fl_fair.data.clients import data_source
from fl_fair.data.datasets import column_names
from fl_fair.data.description import checked_description
from fl_fair.data.roles import Conventions
from fl_fair.settings.run import Settings
from fl_fair.tables.header import column_key
from fl_fair.tables.spelling import MISSING_MARKERS, evident_positive, merge_key


def check_config(settings: Settings) -> None:
    """Ask what the config alone leaves open, before any site has worked or spent privacy."""
    if not _is_own_data(settings):
        return
    roles = data_source(settings.data).roles()
    label = roles.conventions.label
    if roles.conventions.positive is None and sounds_unfavourable(label):
        raise _which_is_favourable(
            f"The label {label!r} sounds like a bad outcome, so which class is favourable? Say so "
            "with data.positive, as in data.positive=0 if 1 stands for that outcome.",
            settings,
        )
    for name, declared in roles.schema.items():
        if column_key(name) == column_key(label) and isinstance(declared, tuple):
            _check_favourable(declared, roles.conventions, settings)


def check_sites(settings: Settings, descriptions: Mapping[str, Any]) -> None:
    """Ask about the names in the sites' descriptions, before they agree on an encoding."""
    if not _is_own_data(settings) or settings.privacy:  # whose schema declares every name
        return
    sites = [checked_description(site, plain) for site, plain in descriptions.items()]
    conventions = shared_conventions(dict(zip(descriptions, sites, strict=True)))
    natural = not _is_dealt(settings)
    as_group = column_names(settings.data.options["as_group"])
    banded = set(map(column_key, conventions.bands))
    codes = set(map(column_key, column_names(settings.data.options["categorical"])))
    for position, column in enumerate(conventions.sensitive):
        by_site = [[_value(group, position) for group in site["groups"]] for site in sites]
        values = {value for own in by_site for value in own}
        _check_known(column, values, conventions, as_group)
        if column_key(column) not in codes and (advice := suggest_bands(column, values, run=True)):
            raise InputError(f"{advice} If they are codes, add the column to data.categorical.")
        if natural and column_key(column) not in banded:
            _check_group_codes(column, by_site, conventions, as_group)
    if natural and conventions.merge_spellings:
        _check_class_codes([site["classes"] for site in sites], conventions)
    classes = {conventions.key(n, label=True): n for site in sites for n in site["classes"]}
    if len(classes) > 1:
        _check_favourable(sorted(classes.values(), key=name_order), conventions, settings)


def _is_own_data(settings: Settings) -> bool:
    return "as_group" in settings.data.options


def _is_dealt(settings: Settings) -> bool:
    """Whether the clients were dealt their rows at random, and so cannot differ in their codes."""
    data, partition = settings.data, settings.partition
    if settings.runtime.name == "sites":
        return False
    if partition.target or partition.name not in ("auto", "column"):
        return True
    if data.options["client"] is not None or partition.options.get("column") is not None:
        return False
    if data.given is not None:
        return not data.given.by_client
    return isinstance(path := data.options["path"], str) and Path(path).expanduser().is_file()


def _value(group: str | Sequence[str], position: int) -> str:
    return group if isinstance(group, str) else group[position]


def _check_known(
    column: str, values: Collection[str], conventions: Conventions, as_group: Sequence[str]
) -> None:
    doubtful = [
        value
        for value in _unanswered(values, as_group)
        if may_mean_unknown(value) or merge_key(value) in MISSING_MARKERS
    ]
    if doubtful:
        missing = _override("data.missing", [*conventions.missing, *doubtful])
        raise InputError(
            f"The column {column!r} has {listed(doubtful)}. If that means that the group is "
            f"unknown, set {missing}. If it is a "
            f"group, set {_override('data.as_group', [*as_group, *doubtful])}."
        )


def _check_group_codes(
    column: str, by_site: Sequence[Sequence[str]], conventions: Conventions, as_group: Sequence[str]
) -> None:
    """Ask whether F at one site is W at another. Sites have named their groups, but not counted."""
    spelled = {conventions.key(value): value for own in by_site for value in own}
    lists = [{spelled[conventions.key(value)] for value in own} for own in by_site]
    values = sorted(spelled.values())
    present = np.array([[value in own for value in values] for own in lists])
    pairs = [
        pair for pair in never_together(present, values) if len(_unanswered(pair, as_group)) == 2
    ]
    if pairs:
        first, second = pairs[0]
        one, other = (next(own for own in lists if value in own) for value in (first, second))
        separate = [*as_group, *sorted({value for pair in pairs for value in pair})]
        raise InputError(
            f"Are {first!r} and {second!r} in the column {column!r} one group? No site has both: "
            f"one has {listed(one)}, and another {listed(other)}. If so, write them alike. If they "
            f"are all different, set {_override('data.as_group', separate)}."
        )


def _unanswered(values: Collection[str], as_group: Sequence[str]) -> list[str]:
    answered = set(map(merge_key, as_group))
    return sorted(value for value in values if merge_key(value) not in answered)


def _check_class_codes(by_site: Sequence[Sequence[Name]], conventions: Conventions) -> None:
    by_keys = {frozenset(conventions.key(n, label=True) for n in names): names for names in by_site}
    if pair := different_codes(by_keys, classes=True):
        raise InputError(
            f"Sites differ in their classes: one has {listed(by_keys[pair[0]])}, and another "
            f"{listed(by_keys[pair[1]])}. If these mean the same, write them alike. If not, set "
            "data.merge_spellings=false, which takes every name as it is written."
        )


def _check_favourable(
    classes: Sequence[Name], conventions: Conventions, settings: Settings
) -> None:
    """Of more than two classes, the last one will do where no figure depends on the choice."""
    if conventions.positive is not None or evident_positive(classes) is not None:
        return
    directed = settings.budget.needs_positive or NOTIONS[settings.notion].needs_positive
    if len(classes) == 2 or directed or any(map(sounds_unfavourable, classes)):
        raise _which_is_favourable(
            f"Which of the labels {listed(classes)} is the favourable one? Say so with "
            "data.positive.",
            settings,
        )


def _which_is_favourable(question: str, settings: Settings) -> InputError:
    if (threshold := settings.training.threshold) != 0.5:
        question += (
            " training.threshold is on the probability of that class, so a threshold of "
            f"{threshold:g} for the other class becomes {1 - threshold:g}."
        )
    return InputError(question)


def _override(key: str, values: Sequence[str]) -> str:
    """One word for a shell, with a list that Hydra reads as text."""
    return shlex.quote(f"{key}={json.dumps(values, ensure_ascii=False, separators=(',', ':'))}")
