"""What is shown of one table or figure of the paper."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from matplotlib.figure import Figure

from fl_fair.report.comparison.grid import Grid


@dataclass(frozen=True)
class Check:
    claim: str
    met: bool
    evidence: str


@dataclass(frozen=True, kw_only=True)
class Section:
    name: str
    title: str
    grid: Grid | None = None
    checks: Sequence[Check] = ()
    figures: Mapping[str, Figure] = field(default_factory=dict)
    problems: Sequence[str] = ()  # why there is no result
