"""Rows counted by score bin, which is the table that a decision rule is fitted on.

A rule looks at a *signal*: a score's bin with two classes, and the predicted class with more.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fl_fair.core.arrays import Floats, check_exact
from fl_fair.core.cell_noise import CellNoise, add_noise, read_cells, stored_cells
from fl_fair.core.errors import InputError
from fl_fair.core.names import Name, as_name

# The rising scores between bins, or None for hard predictions. A score on an edge is below it.
Edges: TypeAlias = tuple[float, ...] | None


def model_edges(*, bins: int, classes: int) -> Edges:
    """Equal steps of probability, on which clients agree without showing their scores."""
    return tuple(step / bins for step in range(1, bins)) if classes == 2 else None


def model_scores(logits: NDArray[Any]) -> Floats:
    """The positive class's probability, from a model's one output."""
    return np.exp(-np.logaddexp(0, -logits[:, 0].astype(np.float64)))


def most_likely(logits: NDArray[Any], threshold: float) -> NDArray[np.int64]:
    """Of two classes, the positive one above that probability. Of more, the most probable."""
    if logits.shape[1] > 1:
        return logits.argmax(axis=1)
    return (logits[:, 0] > np.log(threshold / (1 - threshold))).astype(np.int64)


def model_signals(logits: NDArray[Any], edges: Edges) -> NDArray[np.int64]:
    """Each row's score bin, or its predicted class if there are no `edges`."""
    return logits.argmax(axis=1) if edges is None else to_bins(model_scores(logits), edges)


def edges_for(
    scores: Floats, *, bins: int, weights: NDArray[Any] | None = None
) -> tuple[float, ...]:
    """Edges for scores on any scale.

    Half of them are quantiles, which follow crowded scores. The others are equal steps, which
    resolve the thin tail where a rare class lies. A weight counts as that many rows.
    """
    distinct, codes = np.unique(scores, return_inverse=True)
    if len(distinct) <= bins:
        return tuple(np.unique(distinct[:-1] / 2 + distinct[1:] / 2).tolist())
    rows = np.bincount(codes, weights).cumsum()
    ranks = np.floor(np.linspace(0, 1, bins // 2 + 1)[1:-1] * (rows[-1] - 1))
    quantiles = distinct[np.searchsorted(rows, ranks, side="right")]
    shares = np.linspace(0, 1, bins - len(quantiles) + 1)[1:-1]
    steps = distinct[0] * (1 - shares) + distinct[-1] * shares
    return tuple(np.union1d(quantiles, steps).tolist())


def to_bins(scores: Floats, edges: tuple[float, ...]) -> NDArray[np.int64]:
    return np.searchsorted(edges, scores, side="left")


def signal_count(edges: Edges, *, classes: int) -> int:
    return classes if edges is None else len(edges) + 1


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Axes:
    """The names along a table of score counts, and along the rule that is fitted on it."""

    groups: tuple[Name, ...]
    clients: tuple[Name, ...]
    classes: tuple[Name, ...]
    pos_label: Name
    edges: Edges

    def __post_init__(self) -> None:
        for axis in ("groups", "clients", "classes"):
            names = getattr(self, axis)
            if not names or len(set(names)) < len(names):
                raise InputError(f"{axis} must be distinct names; got {list(names[:10])}.")
        if self.pos_label not in self.classes:
            raise InputError(
                f"pos_label must be one of {list(self.classes)}; got {self.pos_label!r}."
            )
        if self.edges is not None and not (
            len(self.classes) == 2
            and np.isfinite(self.edges).all()
            and (np.diff(self.edges) > 0).all()
        ):
            raise InputError("edges must be finite and rising, and go only with two classes.")

    @property
    def positive(self) -> int:
        return self.classes.index(self.pos_label)

    @property
    def signals(self) -> int:
        return signal_count(self.edges, classes=len(self.classes))

    def axes(self) -> dict[str, Any]:
        names = ("groups", "clients", "classes", "pos_label", "edges")
        return {name: getattr(self, name) for name in names}

    @staticmethod
    def read_axes(plain: Mapping[str, Any]) -> dict[str, Any]:
        names = {key: tuple(map(as_name, plain[key])) for key in ("groups", "clients", "classes")}
        edges = None if plain["edges"] is None else tuple(map(float, plain["edges"]))
        return {**names, "pos_label": as_name(plain["pos_label"]), "edges": edges}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ScoreCounts(Axes):
    """Rows counted by `[group, client, label, signal]`.

    The signal is the bin between `edges` of the positive class's score or, if `edges` is None,
    the predicted class. If `weighted`, the cells hold sums of weights, each worth that many rows.
    With privacy `noise`, they may be negative.
    """

    array: NDArray[Any]
    weighted: bool = False
    noise: CellNoise | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        shape = (len(self.groups), len(self.clients), len(self.classes), self.signals)
        kinds = "if" if self.weighted else "i"
        if self.noise is None:
            check_exact(self.array)
        else:
            vars(self)["array"] = self.noise.attach(self.array)
        exact = self.array if self.noise is None else self.array[self.noise.variance == 0]
        if self.array.shape != shape or self.array.dtype.kind not in kinds or (exact < 0).any():
            raise InputError(f"Score counts must be numbers of rows, in the shape {list(shape)}.")

    def with_noise(self, epsilon: float, seed: int | None = None) -> Self:
        """A private copy, with the guarantee of `Counts.with_noise`. The edges must be public."""
        if self.weighted:
            raise InputError("Privacy noise needs plain counts of rows, not sums of weights.")
        cells, noise = add_noise(self.array, epsilon, seed, self.noise)
        return replace(self, array=cells, noise=noise)

    @property
    def rows(self) -> int:
        return max(round(self.array.sum()), 0)

    def to_dict(self) -> dict[str, Any]:
        return {**self.axes(), **stored_cells(self.array, self.noise)}

    @classmethod
    def from_dict(cls, plain: Mapping[str, Any]) -> Self:
        cells, noise = read_cells(plain)
        return cls(**cls.read_axes(plain), array=np.array(cells), noise=noise)

    def __repr__(self) -> str:
        return (
            f"ScoreCounts(rows={self.rows}, groups={len(self.groups)}, "
            f"clients={len(self.clients)}, signals={self.signals})"
        )


def two_classes(chance: Floats, positive: int) -> Floats:
    """Add a last axis for both classes to the chances of the positive one."""
    return np.stack([1 - chance, chance] if positive else [chance, 1 - chance], axis=-1)
