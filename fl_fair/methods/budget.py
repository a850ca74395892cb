"""Trains one deterministic model to the run's global and local budgets, by training counts alone.

Each budget puts a price ν on predicting a label for a group: the global one for all clients alike,
and the local one for each client. A row weighs 1 − ν for its own group and label. After each round,

    ν ← ν + η·u        ν ← ν · max(0, 1 − η·r / ‖ν‖)

where u is how far the group's rate of that prediction lies above everybody's, and r is the size
that u would have at the budget. So prices rise while a budget is exceeded, fall while it is not,
and rest where it is just kept.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field
from scipy.special import chdtri

from fl_fair.analysis import information
from fl_fair.analysis.auditing.budget_checks import (
    BudgetCheck,
    Side,
    check_budget,
    limited_sides,
    notion_of,
)
from fl_fair.core.arrays import Floats, Table, ratio
from fl_fair.core.budget import Budget, budget_among, client_limits
from fl_fair.core.names import Name, brief
from fl_fair.core.notions import NOTIONS
from fl_fair.core.validation import Positive, Share, Whole, checked
from fl_fair.counts.table import Counts
from fl_fair.methods._method import Client, Method

# A negative weight makes the loss unbounded, which is how FairGrad collapses.
_LEAST_WEIGHT = 0.02
# Yet where the inputs say little of the group, only such weights reach parity. They begin once a
# price has risen this far in vain, and never under opposite corrections or privacy noise.
_PAST_LABELS = 3.0
_HIGHEST_PRICE = 10.0
_LEAST_VARIANCE = 0.02  # keeps the step finite where nearly nobody gets a prediction
_STEADY_ROWS = 20  # a group of so many rows moves its price at half the speed


class BudgetTraining(Method):
    """`conf/strategy/budget.yaml` explains the options."""

    @checked("strategy")
    def __init__(
        self,
        *,
        run_budget: Budget,
        step: Positive,
        margin: Annotated[Share, Field(le=0.99)],
        personal_layers: Whole,
        keep: Literal["best", "last"],
        run_is_secure: bool = False,
    ) -> None:
        self.budget, self.first_step, self.margin = run_budget, step, margin
        # The server keeps a client's personal layers, and under secure sums it never sees them.
        self.personal_layers, self.keep = 0 if run_is_secure else personal_layers, keep
        self.step, self.opposed = step, False
        self.places: dict[Name, int] = {}  # of the clients, along the arrays' first axis
        # By [client, group, label], with one client for the global prices.
        self.prices: dict[str, Floats] = {}
        self.weights: Floats = np.zeros(0)
        self.last_move: Floats = np.zeros(0)
        self.merit: float | None = None
        self.shortfall = ""

    def needs_each_model(self) -> bool:
        return self.personal_layers > 0

    def instruct(self, client: Name) -> Floats | None:
        return self.weights[self.places[client]] if client in self.places else None

    def keep_apart(self, names: Sequence[str]) -> Sequence[str]:
        layer_of = {name: name.rpartition(".")[0] for name in names}
        last_first = list(dict.fromkeys(reversed(layer_of.values())))
        own = last_first[: self.personal_layers * self.opposed]
        return [name for name in names if layer_of[name] in own]

    def row_weights(self, client: Client) -> Floats | None:
        return client.instruction

    def observe(self, counts: Counts, reports: Mapping[Name, Any]) -> None:
        table = np.asarray(counts.array).clip(0)  # Privacy noise can make a cell negative.
        budget, present = budget_among(self.budget, counts.clients), self._enrol(counts)
        before, excess, missed = self._total(), 0.0, []
        for side in limited_sides(budget, counts):
            found = _Deviations(table, counts, budget, side)
            own = present if side == "local" else [0]
            self.prices[side][own] = found.repriced(self.prices[side][own], self.step, self.margin)
            self.opposed |= side == "local" and found.are_opposed()
            excess += found.excess()
            check = check_budget(counts, budget, side)
            if check.status == "exceeded" and (counts.noise is None or found.exceed_noise()):
                missed.append(_miss(side, check))
        self.weights = np.maximum(1 - self._total(), _LEAST_WEIGHT)
        if not self.opposed and counts.noise is None:
            self.weights -= np.maximum(self._total() - _PAST_LABELS, 0)

        move = self._total() - before
        rows = table.sum(axis=3).swapaxes(0, 1)
        self._adapt(float((move[present] * self.last_move[present] * rows).sum()))
        self.last_move = move

        # A model that is a little over its budget beats a useless one within it.
        merit = (counts.accuracy or 0.0) - 0.01 * bool(missed) - 3 * excess
        # The best of many noisy tables would just be the luckiest.
        self.merit = merit if self.keep == "best" and counts.noise is None else None
        basis = "the training rows" if counts.noise is None else "the noisy training counts"
        self.shortfall = (
            f"A budget was not reached on {basis}: {'; '.join(missed)}." if missed else ""
        )

    def assess_round(self) -> tuple[float | None, str]:
        return self.merit, self.shortfall

    def state_dict(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "budget"}

    def __deepcopy__(self, memo: object) -> Self:
        """Each client gets a copy for each message. It changes nothing, and there may be many."""
        return copy(self)

    def _enrol(self, counts: Counts) -> list[int]:
        """The places of these clients. One that is heard for the first time gets prices of 0."""
        present = [self.places.setdefault(name, len(self.places)) for name in counts.clients]
        cells = len(counts.groups), len(counts.classes)

        def grown(known: Floats, clients: int) -> Floats:
            new = np.zeros((clients - len(known), *cells))
            return np.concatenate([known.reshape(-1, *cells), new])

        for side, clients in (("global", 1), ("local", len(self.places))):
            self.prices[side] = grown(self.prices.get(side, np.zeros(0)), clients)
        self.last_move = grown(self.last_move, len(self.places))
        return present

    def _total(self) -> Floats:
        return self.prices["global"] + self.prices["local"]

    def _adapt(self, agreement: float) -> None:
        """Lengthen the step while the prices keep their direction, and shorten it if they turn."""
        step = self.step * (1.5 if agreement > 0 else 0.5 if agreement < 0 else 1)
        # A shared model answers local prices weakly, but personal layers would overshoot.
        longest = self.first_step * (2 if self.opposed else 8)
        self.step = min(max(step, self.first_step / 10), longest)


class _Deviations:
    """How far each group's rate of each prediction lies from everybody's, under one budget.

    Arrays are by `[client, group, label]`, where the global budget pools the clients into one. A
    label stands for that prediction, within the notion's slice that holds the label's rows. Sizes
    are for each client if it has a limit of its own, or else for all, and grow as √bits do.
    """

    def __init__(self, table: Table, counts: Counts, budget: Budget, side: Side) -> None:
        self._notion, self._counts, self._side = notion_of(budget, side), counts, side
        own = client_limits(budget, counts.clients) if side == "local" else None
        self._axes = (0, 1, 2) if own is None else (1, 2)
        limits = np.array([getattr(budget, f"{side}_budget")]) if own is None else own

        self._rows, hits = self._by_label(table)
        rate = ratio(hits.sum(1, keepdims=True), self._rows.sum(1, keepdims=True), undefined=0)
        self._variance = np.maximum(rate * (1 - rate), _LEAST_VARIANCE)
        # On the scale of logits, so that one step length serves common and rare labels.
        self._shifts = ratio(hits - rate * self._rows, self._rows * self._variance, undefined=0)
        self._freedom = self._sum(np.maximum((self._rows > 0).sum(1, keepdims=True) - 1, 0))

        # Scaling the deviations down to the limit makes one rule serve every unit.
        share = self._share_allowed(self._sliced(table), budget, limits).reshape(-1, 1, 1)
        self._allowed = share * np.maximum(self._size(self._shifts), 1e-12)

    def repriced(self, prices: Floats, step: float, margin: float) -> Floats:
        aim = (1 - margin) * self._allowed
        if self._side == "local":
            # Less than chance alone leaves in small clients could only be learnt by heart.
            aim = np.maximum(aim, np.sqrt(self._per_row(self._freedom)))
        raised = prices + step * self._shifts * self._rows / (self._rows + _STEADY_ROWS)
        wanted = raised * np.maximum(1 - ratio(step * aim, self._size(raised), undefined=0), 0)
        return (prices + (wanted - prices).clip(-1, 1)).clip(-_HIGHEST_PRICE, _HIGHEST_PRICE)

    def excess(self) -> float:
        return float(np.maximum(self._size(self._shifts) - self._allowed, 0).max())

    def are_opposed(self) -> bool:
        """Whether some clients need the opposite of the usual correction, beyond chance.

        A correction for all leaves as much on either side, so each may take half of the budget.
        """
        usual = np.copysign(1, (self._rows * self._shifts).sum(axis=0))  # also if they cancel
        against = self._size(self._shifts * (self._shifts * usual < 0)) ** 2
        chance = self._chance() * (1 + self._noisiness())
        return bool((against > np.maximum(chance, self._allowed**2 / 2)).any())

    def exceed_noise(self) -> bool:
        """Whether they are over the budget by more than the privacy noise could make them."""
        reach = np.sqrt(self._chance() * self._noisiness())
        return bool((self._size(self._shifts) > self._allowed + reach).any())

    def _chance(self) -> Floats:
        """The squared size that sampling alone passes once in a hundred times."""
        return self._per_row(chdtri(np.maximum(self._freedom, 1), 0.01 / len(self._freedom)))

    def _noisiness(self) -> Floats | float:
        """The variance that privacy noise adds, at most, as a multiple of that of sampling."""
        if (noise := self._counts.noise) is None:
            return 0.0
        spread = ratio(self._by_label(noise.variance)[0], self._rows * self._variance, undefined=0)
        return ratio(self._sum(spread), self._freedom, undefined=0) / 2

    def _sliced(self, table: Table) -> Table:
        tables = information.by_client(table, self._notion, self._counts.positive)
        return tables if self._side == "local" else tables.sum(axis=0, keepdims=True)

    def _by_label(self, table: Table) -> tuple[Floats, Floats]:
        """The rows of each label's slice, and those of them that are predicted as that label."""
        tables = self._sliced(table)
        clients, _, groups, classes = tables.shape
        rows, hits = np.zeros((2, clients, groups, classes))
        labels = NOTIONS[self._notion].slice_labels(classes, self._counts.positive)
        for position, label in enumerate(labels):
            held = slice(None) if label is None else [label]
            rows[..., held] = tables[:, position].sum(axis=-1, keepdims=True)
            hits[..., held] = tables[:, position][..., held]
        return rows, hits

    def _share_allowed(self, tables: Table, budget: Budget, limits: Floats) -> Floats:
        """The limits over the measured figures, on a scale on which deviations grow evenly."""
        if budget.unit == "gap":
            return ratio(limits, information.gaps(tables), undefined=np.inf)
        if budget.unit == "ratio":
            lack = np.where((limits > 0) & (limits < np.inf), 1 - limits, np.inf)
            found = information.ratios(tables, self._counts.positive)
            return ratio(lack, 1 - found, undefined=np.inf)
        mass = self._sum(information.information_mass(tables)[..., None])
        bits = ratio(mass, self._sum(tables.sum(axis=-1))).ravel()
        return np.sqrt(ratio(limits, bits, undefined=np.inf))

    def _sum(self, values: Table) -> Floats:
        return values.sum(self._axes, keepdims=True)

    def _per_row(self, total: Floats) -> Floats:
        return ratio(total, self._sum(self._rows), undefined=0)

    def _size(self, values: Floats) -> Floats:
        return np.sqrt(self._per_row(self._sum(self._rows * self._variance * values**2)))


def _miss(side: Side, check: BudgetCheck) -> str:
    figure = "disparity" if check.unit == "bits" else check.unit
    where = "" if check.client is None else f" at the client {brief(check.client)}"
    unit = " bits" if check.unit == "bits" else ""
    return f"the {side} {figure}{where} is {check.measured:.3g}{unit}, against {check.limit:g}"


build = BudgetTraining
