"""The bins that scores are counted in."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fl_fair.core.arrays import Floats
from fl_fair.core.errors import InputError

MAX_BINS = 1_000


@dataclass(frozen=True)
class Bins:
    """Scores cut at `edges`. A score on an edge is in the bin above it, as one on a threshold is.

    Attributes:
        edges: They rise, on the scores' own scale.
        limits: The lowest and the highest possible score, if they were declared.
        low_is_favourable: Whether a high score speaks against the favourable class. The bins are
            then numbered from the top, so that a later bin always speaks for that class.
        threshold: The edge at which the model itself decides, if that is known.
    """

    edges: tuple[float, ...]
    limits: tuple[float, float] | None = None
    low_is_favourable: bool = False
    threshold: float | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if not (all(map(math.isfinite, self.edges)) and _rise(self.edges)):
            raise InputError("The edges of the bins must be finite and rising.")
        if self.limits is None:
            return
        low, high = self.limits
        # The last bin may hold only the highest score, as the tenth decile does.
        if not (
            self.edges and -math.inf < low < self.edges[0] <= self.edges[-1] <= high < math.inf
        ):
            raise InputError(f"The edges of the bins must lie within their range, {self.scale}.")

    @classmethod
    def declared(cls, bins: object, scale: Sequence[float] | None = None) -> "Bins":
        """So many equal bins on a `scale` (by default 0 to 1), or all limits with both ends.

        All sites can share such bins, and no row shapes them.
        """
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
        try:
            return cls(tuple(edges), (low, high))
        except InputError:
            raise InputError(
                "The bins need a lowest score, at least one edge and a highest score, all finite "
                f"and rising; got {', '.join(f'{step:g}' for step in steps[:12])}."
            ) from None

    def cut_at(self, threshold: float) -> "Bins":
        """The bins with an edge at the threshold, so that each lies on one side of it."""
        if self.limits and not self.limits[0] < threshold <= self.limits[1]:
            raise InputError(
                f"The threshold {threshold:g} must lie within the scores' range, {self.scale}. "
                "For another scale, give --score-range LOW HIGH, the same at every site."
            )
        return replace(self, edges=tuple(sorted({*self.edges, threshold})), threshold=threshold)

    @property
    def scale(self) -> str:
        low, high = self.limits or (-math.inf, math.inf)
        return f"{low:g} to {high:g}"

    @property
    def starts(self) -> Floats:
        """The lowest score of each bin."""
        starts = np.array([self.limits[0] if self.limits else -math.inf, *self.edges])
        return starts[::-1] if self.low_is_favourable else starts

    def __len__(self) -> int:
        return len(self.edges) + 1

    def __str__(self) -> str:
        return f"{len(self):,} bins from {self.scale}"

    def codes(self, scores: Floats) -> NDArray[np.int64]:
        """Each score's bin. One beyond the range is put in the nearest."""
        codes = np.searchsorted(self.edges, scores, side="right")
        return len(self.edges) - codes if self.low_is_favourable else codes

    def beyond(self, scores: Floats) -> NDArray[np.bool_]:
        """Whether each score is outside the range, by more than a 32-bit float's rounding."""
        low, high = self.limits or (-math.inf, math.inf)
        slack = 1e-6 * (high - low)
        return (scores < low - slack) | (scores > high + slack)

    def to_dict(self) -> dict[str, Any]:
        """Plain data, without the keys that have their default."""
        plain: dict[str, Any] = {"edges": list(self.edges)}
        if self.limits is not None:
            plain["score_range"] = list(self.limits)
        if self.low_is_favourable:
            plain["low_is_favourable"] = True
        if self.threshold is not None:
            plain["threshold"] = self.threshold
        return plain

    @classmethod
    def from_dict(cls, plain: Mapping[str, Any]) -> "Bins | None":
        """Read the keys of `to_dict`. Without edges, there are no bins."""
        if plain.get("edges") is None:
            return None
        limits = None
        if "score_range" in plain:
            low, high = map(float, plain["score_range"])
            limits = low, high
        if not isinstance(turned := plain.get("low_is_favourable", False), bool):
            raise InputError(f"low_is_favourable must be true or false; got {turned!r}.")
        threshold = float(plain["threshold"]) if "threshold" in plain else None
        return cls(tuple(map(float, plain["edges"])), limits, turned, threshold)


def _rise(values: Sequence[float]) -> bool:
    return all(low < high for low, high in pairwise(values))
