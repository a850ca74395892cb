"""Judges the noisy counts of the rows that a private run's schema leaves out."""

import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from fl_fair.core.errors import InputError
from fl_fair.core.names import Name

# By column: the rows that have no value in it, and those whose value is not declared.
LeftOut: TypeAlias = Mapping[str, Sequence[int]]
MISSING, UNDECLARED = CAUSES = (0, 1)

_NOTABLE_SHARE = 0.01
# The chance that noise alone passes for rows that were left out, in one run.
_FALSE_ALARM = 1e-5


def judge_left_out(
    counts: Mapping[str, LeftOut], kept: Mapping[str, float], epsilon: float, *, drop_missing: bool
) -> int:
    """About how many rows were left out. A notable share, overall or at a client, is an error.

    Args:
        counts: By client, with noise for `epsilon`. Of clients that share a table, one has them.
        kept: About how many other rows each client has.
        drop_missing: Whether the user has chosen to leave out the rows that lack a value.
    """
    scopes = [list(kept)]
    if counts.keys() == kept.keys():
        scopes = [[client] for client in kept] + scopes
    columns = list(dict.fromkeys(column for own in counts.values() for column in own))
    chance = _FALSE_ALARM / max(len(scopes) * len(columns) * len(CAUSES), 1)
    for clients in scopes:
        tables = [counts[client] for client in clients if client in counts]
        found = {}
        for column in columns:
            pairs = [table[column] for table in tables if column in table]
            for cause in CAUSES:
                rows = sum(pair[cause] for pair in pairs)
                if pairs and rows > noise_margin(len(pairs), epsilon, chance):
                    found[column, cause] = rows
        total = sum(found.values()) + sum(kept[client] for client in clients)
        unwanted = {key: n for key, n in found.items() if key[1] == UNDECLARED or not drop_missing}
        if sum(unwanted.values()) >= _NOTABLE_SHARE * total:
            worst = max(unwanted, key=unwanted.__getitem__)
            place = f"the client {clients[0]!r}" if len(clients) == 1 else "all clients"
            raise InputError(
                f"About {unwanted[worst]:,} of the {total:,.0f} rows of {place} {_cause(*worst)} "
                "The warnings at the site name the rows."
            )
    return sum(found.values())


def judge_record(client: Name, left_out: int, kept: int, epsilon: float) -> None:
    """Refuse a private `counts_record` that lacks a notable share of its client's rows."""
    # A run has many records, so each gets a small part of the chance.
    margin = noise_margin(1, epsilon, _FALSE_ALARM / 1000)
    if left_out > margin and left_out >= _NOTABLE_SHARE * (left_out + kept):
        raise InputError(
            f"About {left_out:,} of the {left_out + kept:,} rows of the client {client!r} have a "
            "value that is missing or not declared, or a score beyond the bins, and the figures "
            "would be wrong without them. Give counts_record all groups and classes, and bins that "
            "cover the scores. To leave rows out on purpose, do so before the call."
        )


def noise_margin(draws: int, epsilon: float, chance: float) -> float:
    """A sum of so many draws of Laplace noise passes this with at most that chance.

    The first term is the tail of one draw, and the second the normal spread of the others.
    """
    surprise = -math.log(chance)
    return (surprise + 2 * math.sqrt((draws - 1) * surprise)) / epsilon


def _cause(column: str, cause: int) -> str:
    if cause == UNDECLARED:
        return (
            f"have a value of {column!r} that is not declared, and the figures would be wrong "
            "without them. List every value in data.schema, or write them alike in the files."
        )
    return (
        f"have no usable value of {column!r}, or are on a broken line. Correct them, or leave "
        "them out with data.drop_missing=true."
    )
