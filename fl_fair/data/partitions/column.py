"""Natural clients: a column's values, or the data set's own sites."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Natural:
    column: str | int | None


build = Natural
