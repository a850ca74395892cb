"""What is known about one round: its counts, their figures, and who answered."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fl_fair.core.names import Name
from fl_fair.counts.table import Counts


@dataclass(frozen=True, kw_only=True)
class Attendance:
    """The clients that a round had to do without."""

    missing: tuple[Name, ...] = ()  # from the counts
    missing_in_training: tuple[Name, ...] = ()
    # The share of all clients' evaluation rows that the counts hold; None if that is not known.
    coverage: float | None = 1.0

    @property
    def partial(self) -> bool:
        return bool(self.missing or self.missing_in_training)

    def to_dict(self) -> dict[str, Any]:
        return {
            "partial": self.partial,
            "coverage": self.coverage,
            "clients_missing": list(self.missing),
            "clients_missing_in_training": list(self.missing_in_training),
        }


@dataclass(frozen=True, kw_only=True, repr=False)
class Round:
    """A round's `number`, its `counts`, and their `figures`, named as in `rounds.csv`."""

    number: int
    counts: Counts
    figures: Mapping[str, Any]
    attendance: Attendance

    def __repr__(self) -> str:
        keys = ("accuracy", "global_disparity", "local_disparity")
        shown = (f"{key}={value:.4f}" for key in keys if (value := self.figures[key]) is not None)
        return f"Round({self.number}, {', '.join(shown)})"

    def to_dict(self) -> dict[str, Any]:
        """The round's row in `rounds.csv`."""
        return {
            "round": self.number,
            **self.figures,
            **dict.fromkeys(("partial", "coverage")),  # which sets the order of the columns
            "clients_answered": list(self.counts.clients),
            **self.attendance.to_dict(),
        }
