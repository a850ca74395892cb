"""Score bins that are declared beforehand, so that all sites share them and no row shapes them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral, Real

import numpy as np
from numpy.typing import NDArray

from fl_fair.core.arrays import Floats
from fl_fair.core.errors import InputError

MAX_BINS = 1_000


@dataclass(frozen=True)
class Scale:
    """How a rule reads a model's scores.

    Attributes:
        low_is_favourable: Whether a high score speaks against the favourable class. The edges of
            the score counts and of the rule are then those of the score with its sign turned.
        limits: The lowest and the highest possible score, if they were declared.
    """

    low_is_favourable: bool = False
    limits: tuple[float, float] | None = None


@dataclass(frozen=True)
class Bins:
    """Scores from `low` to `high`, cut at `edges`.

    A score on an edge is in the bin above it, just as a score on a threshold is high.
    """

    low: float
    high: float
    edges: tuple[float, ...]

    def __post_init__(self) -> None:
        limits = self.low, *self.edges, self.high
        # The last bin may hold only the highest score, as the tenth decile does.
        rising = all(a < b for a, b in pairwise(limits[:-1])) and limits[-2] <= self.high
        if not (self.edges and rising and all(map(math.isfinite, limits))):
            raise InputError(
                "The bins need a lowest score, at least one edge and a highest score, all finite "
                f"and rising; got {', '.join(f'{limit:g}' for limit in limits[:12])}."
            )

    @classmethod
    def declared(cls, bins: object, scale: Sequence[float] | None = None) -> "Bins":
        """So many equal bins on a `scale` (by default 0 to 1), or all limits with both ends."""
        limits = list(bins) if isinstance(bins, Iterable) else []
        number = int(bins) if isinstance(bins, Integral) else len(limits) - 1
        if not 2 <= number <= MAX_BINS or not all(isinstance(limit, Real) for limit in limits):
            raise InputError(
                f"bins must be a number of bins from 2 to {MAX_BINS:,}, or their limits from the "
                f"lowest score to the highest, such as 300,580,670,850; got {str(bins)[:60]}."
            )
        if limits and scale is not None:
            raise InputError("The limits of the bins state the range, so leave out --score-range.")
        lowest, highest = scale or (0, 1)
        # Rounded, so that the edge meant as 0.3 is not 0.30000000000000004.
        steps = limits or np.linspace(lowest, highest, number + 1).tolist()
        low, *edges, high = (float(f"{step:.14g}") + 0.0 for step in steps)
        return cls(low, high, tuple(edges))

    def cut_at(self, threshold: float) -> "Bins":
        """The bins with an edge at the threshold, so that each lies on one side of it."""
        if not self.low < threshold <= self.high:
            raise InputError(
                f"The threshold {threshold:g} must lie within the scores' range, {self.scale}. "
                "For another scale, give --score-range LOW HIGH, the same at every site."
            )
        return Bins(self.low, self.high, tuple(sorted({*self.edges, threshold})))

    @property
    def scale(self) -> str:
        return f"{self.low:g} to {self.high:g}"

    @property
    def starts(self) -> tuple[float, ...]:
        """The lowest score of each bin."""
        return self.low, *self.edges

    def __len__(self) -> int:
        return len(self.edges) + 1

    def __str__(self) -> str:
        return f"{len(self):,} bins from {self.scale}"

    def codes(self, scores: Floats) -> NDArray[np.int64]:
        """Each score's bin. One beyond the range is put in the nearest."""
        return np.searchsorted(self.edges, scores, side="right")

    def beyond(self, scores: Floats) -> NDArray[np.bool_]:
        """Whether each score is outside the range, by more than a 32-bit float's rounding."""
        slack = 1e-6 * (self.high - self.low)
        return (scores < self.low - slack) | (scores > self.high + slack)

    def rule_edges(self, *, turned: bool) -> tuple[float, ...]:
        """The same bins for `ScoreCounts`, where a score on an edge is below it.

        If `turned`, they are those of the score with its sign turned, and so in reverse order.
        """
        if turned:
            return tuple(0.0 - edge for edge in reversed(self.edges))
        return tuple(math.nextafter(edge, -math.inf) for edge in self.edges)
