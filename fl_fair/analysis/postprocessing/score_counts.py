"""The table that a rule is fitted on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fl_fair.analysis.postprocessing.signals import Edges, signal_count
from fl_fair.errors import InputError
from fl_fair.settings.names import Name, as_name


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
    """

    array: NDArray[Any]
    weighted: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        shape = (len(self.groups), len(self.clients), len(self.classes), self.signals)
        kinds = "if" if self.weighted else "i"
        if self.array.shape != shape or self.array.dtype.kind not in kinds or self.array.min() < 0:
            raise InputError(f"Score counts must be numbers of rows, in the shape {list(shape)}.")

    @property
    def rows(self) -> int:
        return round(self.array.sum())

    def to_dict(self) -> dict[str, Any]:
        return {**self.axes(), "counts": self.array.tolist()}

    @classmethod
    def from_dict(cls, plain: Mapping[str, Any]) -> Self:
        return cls(**cls.read_axes(plain), array=np.array(plain["counts"]))

    def __repr__(self) -> str:
        return (
            f"ScoreCounts(rows={self.rows}, groups={len(self.groups)}, "
            f"clients={len(self.clients)}, signals={self.signals})"
        )
