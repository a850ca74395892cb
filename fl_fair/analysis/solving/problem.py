"""What is asked: the rows that a rule decides on, and the limits that it must keep."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fl_fair.analysis import information
from fl_fair.core.arrays import Floats, total
from fl_fair.core.budget import Budget, client_limits
from fl_fair.core.errors import InputError
from fl_fair.core.names import Name
from fl_fair.core.notions import NOTIONS, NotionName

Scope = Literal["global", "mean", "each"]


def blocks(table: Floats, scope: Scope, notion: NotionName, positive: int) -> Floats:
    """A table as `[block, slice, group, decision]`, with one block, or one for each client."""
    table = total(table, 1)[:, None] if scope == "global" else table
    return information.by_client(table, notion, positive)


@dataclass(frozen=True, eq=False)
class GapLimit:
    """A limit on the gap between some groups, which holds beside the budget.

    `groups` marks them by `[block, slice, group]`, and `gaps` has the limit of each block.
    """

    scope: Scope
    notion: NotionName
    groups: NDArray[np.bool_]
    gaps: Floats

    def measure(self, tables: Floats, block: int | slice = slice(None)) -> Floats:
        """The gap of each of the `blocks`, or of several tables of one `block`."""
        return np.fmax(information.gaps(tables * self.groups[block, :, :, None]), 0)


@dataclass(frozen=True, kw_only=True, eq=False)
class Problem:
    """Choose `rule[group, client, signal, prediction]` for the rows in `mass`.

    Attributes:
        mass: Counts or weights by `[group, client, label, signal]`. The signal is what the rule
            looks at: the label, a prediction or a score bin. It may have any number of values.
        clients: The clients' names, for budgets that are given client by client.
        positive: The position of the favourable class.
        ordered: A higher signal never gets a lower chance of the favourable class.
        model: If given, a `[group, label, prediction]` table with the labels of `mass`. Each
            group's pooled confusion matrix must be a garbling of this one.
        objective: The table on which accuracy is counted, if not `mass`. It has the same rows with
            other labels, and the limits still hold on `mass`. Its labels may be weighted by what
            a right decision is worth.
        volume: If given, the share of all rows that must get the favourable class.
        gap_limits: Further limits, whatever the budget.
    """

    mass: NDArray[Any]
    clients: tuple[Name, ...]
    positive: int
    ordered: bool = False
    model: NDArray[Any] | None = None
    objective: NDArray[Any] | None = None
    volume: float | None = None
    gap_limits: tuple[GapLimit, ...] = ()

    def __post_init__(self) -> None:
        mass = np.asarray(self.mass, dtype=np.float64)
        if mass.ndim != 4 or mass.shape[1] != len(self.clients) or mass.shape[2] < 2:
            raise InputError(
                f"mass must have the shape [groups, {len(self.clients)} clients, two or more "
                f"labels, signals]; got {list(mass.shape)}."
            )
        if not (np.isfinite(mass).all() and (mass >= 0).all() and mass.any()):
            raise InputError("mass must be finite, not negative, and not all zero.")
        if self.ordered and mass.shape[2] != 2:
            raise InputError(
                f"Score bins need two classes; got {mass.shape[2]}. Use hard predictions."
            )
        object.__setattr__(self, "mass", _shares(mass))
        for name in ("model", "objective"):
            if (table := getattr(self, name)) is not None:
                object.__setattr__(self, name, _shares(table))

    @property
    def scored(self) -> Floats:
        return self.mass if self.objective is None else self.objective

    def accuracy(self, rule: Floats) -> float:
        return float(np.einsum("zsyw,zswy->", self.scored, rule))

    def joint(self, rule: Floats) -> Floats:
        """The distribution `[group, client, label, prediction]` that a rule gives."""
        return self.mass @ rule

    def volume_of(self, rule: Floats) -> float:
        return float(np.einsum("zsyw,zsw->", self.mass, rule[..., self.positive]))

    def local_limits(self, budget: Budget) -> Floats | None:
        return client_limits(budget, self.clients)

    def limits(self, budget: Budget) -> list[tuple[Scope, NotionName, Floats]]:
        """The local limits and then the global one, with `inf` for none.

        A ratio is given as its distance from 1, so that in every unit 0 is exact fairness.
        """
        for notion in (budget.global_notion, budget.local_notion):
            NOTIONS[notion].check_enforceable()

        def single(limit: object) -> Floats:
            return np.array([np.inf if limit is None else limit], dtype=np.float64)

        each = self.local_limits(budget)
        sides: list[tuple[Scope, NotionName, Floats]] = [
            ("mean", budget.local_notion, single(budget.local_budget))
            if each is None
            else ("each", budget.local_notion, each),
            ("global", budget.global_notion, single(budget.global_budget)),
        ]
        if budget.unit != "ratio":
            return sides
        return [
            (scope, notion, np.where(np.isfinite(least) & (least > 0), (1 - least).clip(0), np.inf))
            for scope, notion, least in sides
        ]

    def pooled(self) -> "Problem":
        """The model's own predictions as the signal, with all rows at one client."""
        assert self.model is not None
        return Problem(mass=self.model[:, None], clients=(0,), positive=self.positive)


def _shares(table: NDArray[Any]) -> Floats:
    # Scaling by the largest cell first keeps the sum finite. Dividing by a share that is
    # denormal would overflow later, and no figure can depend on one that small.
    scaled = table / table.max()
    scaled[scaled < 1e-100] = 0
    return scaled / scaled.sum()
