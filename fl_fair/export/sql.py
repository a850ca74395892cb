"""A rule as one expression of standard SQL. It is NULL for a row that the rule cannot decide.

Names match without the spaces around them, in any letter case that the database's `LOWER` knows. A
column that was put in bands must hold the numbers.
"""

import re
from collections.abc import Sequence
from textwrap import indent

import numpy as np
from numpy.typing import NDArray

from fl_fair.core.bands import band_limits
from fl_fair.core.errors import InputError
from fl_fair.core.names import Name, display, parts_of
from fl_fair.export.decisions import certain_decisions
from fl_fair.rules.rule import Rule

# Beyond any score, yet short of infinity, for which SQL has no literal.
_HUGE = 1e300


def rule_sql(
    rule: Rule,
    signal: str,
    sensitive: Sequence[str],
    client: str | None,
    limits: tuple[float, float] | None,
) -> str:
    """`signal`, `sensitive` and `client` are columns. A score beyond `limits` gets no decision."""
    decisions = certain_decisions(rule, "`fl-fair fix --deterministic`")
    known = zip(*map(parts_of, rule.groups), strict=True)
    tests = [_tests(column, names) for column, names in zip(sensitive, known, strict=False)]
    in_group = [" AND ".join(each) for each in zip(*tests, strict=True)]

    def at_client(place: int) -> str:
        choices = [_choice(rule, signal, own) for own in decisions[:, place]]
        return _case(in_group, choices) if in_group else choices[0]

    by_client = [at_client(place) for place in range(len(rule.clients))]
    text = by_client[0] if client is None else _case(_tests(client, rule.clients), by_client)
    if rule.bins is None:
        return text + "\n"
    low, high = limits or (-_HUGE, _HUGE)
    return _case([f"{_column(signal)} BETWEEN {_number(low)} AND {_number(high)}"], [text]) + "\n"


def _choice(rule: Rule, signal: str, decisions: NDArray[np.int64]) -> str:
    """The decision for one group at one client."""
    names = [_text(display(rule.classes[place])) for place in decisions]
    if rule.bins is None:
        return _case(_tests(signal, rule.classes), names)
    # A better score never gets a worse decision, so there is one threshold at most.
    steps = np.flatnonzero(np.diff(decisions))
    if not len(steps):
        return names[0]
    if rule.bins.low_is_favourable:
        beyond = f"< {_number(rule.bins.edges[-1 - steps[0]])}"
    else:
        beyond = f">= {_number(rule.bins.edges[steps[0]])}"
    return f"CASE WHEN {_column(signal)} {beyond} THEN {names[-1]} ELSE {names[0]} END"


def _case(conditions: Sequence[str], results: Sequence[str]) -> str:
    pairs = zip(conditions, results, strict=True)
    lines = [f"WHEN {condition} THEN\n{indent(result, '  ')}" for condition, result in pairs]
    return "\n".join(["CASE", *(indent(line, "  ") for line in lines), "END"])


def _tests(column: str, names: Sequence[Name]) -> list[str]:
    """For each name, the condition that a row has it."""
    texts, cell = [display(name) for name in names], _column(column)
    bands = [limits for text in texts if (limits := band_limits(text))]
    if len(bands) == len(texts):
        return [
            f"{cell} >= {_number(max(low, -_HUGE))} AND {cell} < {_number(min(high, _HUGE))}"
            for low, high in bands
        ]
    # A cast cuts a longer value short, which must not turn it into a known name.
    cell = f"CAST({cell} AS VARCHAR({max(map(len, texts)) + 100}))"
    if len({text.casefold().strip().removesuffix(".0") for text in texts}) < len(set(texts)):
        return [f"{cell} = {_text(text)}" for text in texts]
    return [f"LOWER(TRIM({cell})) IN ({', '.join(_spellings(text))})" for text in texts]


def _spellings(text: str) -> list[str]:
    if re.fullmatch(r"-?(0|[1-9][0-9]*)", text):
        return [_text(text), _text(f"{text}.0")]
    # The database lowers both sides, since each has its own idea of letters beyond ASCII.
    return [f"LOWER({_text(text)})"]


def _number(value: float) -> str:
    """Against a cast, SQLite compares a column of text as numbers, and puts other text above."""
    return f"CAST({value + 0.0!r} AS DOUBLE PRECISION)"


def _text(text: str) -> str:
    _refuse_controls(text)
    # Some databases take a backslash for an escape. This is one backslash in both kinds.
    return "'" + text.replace("'", "''").replace("\\", "' || SUBSTR('\\\\', 1, 1) || '") + "'"


def _column(name: str) -> str:
    _refuse_controls(name)
    return '"' + name.replace('"', '""') + '"'


def _refuse_controls(text: str) -> None:
    if "\0" in text or len(text.splitlines()) > 1:
        raise InputError(f"The name {text!r} cannot be written on one line of SQL. Rename it.")
