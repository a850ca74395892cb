"""How far a model is from one budget, in the form in which `strategy=budget` steers by it."""

import math

import numpy as np
from scipy.special import chdtri, chndtrinc, chndtrix, ndtr

from fl_fair.analysis import information
from fl_fair.analysis.auditing.budget_checks import BudgetCheck, Side, check_budget, notion_of
from fl_fair.core.arrays import Floats, Table, ratio
from fl_fair.core.budget import Budget, client_limits
from fl_fair.core.notions import NOTIONS
from fl_fair.counts.table import Counts

_LEAST_VARIANCE = 0.02  # keeps the step finite where nearly nobody gets a prediction
_STEADY_ROWS = 20  # a client's group of so many rows moves its own price at half the speed
_SPARE = 1.645  # standard errors by which training aims to pass the test for a certificate


class Deviations:
    """How far each group's rate of each prediction lies from everybody's, under one budget.

    Arrays are by `[client, group, label]`, where the global budget pools the clients into one. A
    label stands for that prediction, within the notion's slice that holds the label's rows. Sizes
    are for each client if it has a limit of its own, or else for all, and grow as √bits do.

    Attributes:
        allowed: The size that the deviations would have at the budget.
        held_out: The share, from 0 to 1, that the validation rows have in the deviations.
    """

    def __init__(
        self, training: Counts, validation: Counts | None, budget: Budget, side: Side
    ) -> None:
        self.side, self._notion, self._budget = side, notion_of(budget, side), budget
        self._training, self._validation = training, validation
        own = client_limits(budget, training.clients) if side == "local" else None
        self._axes = (0, 1, 2) if own is None else (1, 2)
        limits = np.array([getattr(budget, f"{side}_budget")]) if own is None else own

        table = np.asarray(training.array).clip(0)  # Privacy noise can make a cell negative.
        self._rows, _ = self._by_label(table)
        self._freedom = self._freedom_of(self._rows)
        self.held_out, more_chance = 0.0, 1.0
        if validation is not None and set(training.clients) <= set(validation.clients):
            unseen = _decided_as(validation, training)
            self.held_out = share = self._distrust(table, unseen, validation)
            table = (1 - share) * table + share * unseen
            more_chance = (1 - share) ** 2 + share**2 * training.size / validation.size

        rate, gaps = self._rates(table)
        self._variance = np.maximum(rate * (1 - rate), _LEAST_VARIANCE)
        # On the scale of logits, so that one step length serves common and rare labels.
        self._shifts = gaps / self._variance
        # Scaling the deviations down to the limit makes one rule serve every unit.
        allowed = self._share_allowed(self._sliced(table), budget, limits).reshape(-1, 1, 1)
        self.allowed = allowed * np.maximum(self.size(self._shifts), 1e-12)
        # The squared size that sampling alone gives on average.
        rows, groups = self._rows.sum(1, keepdims=True), (self._rows > 0).sum(1, keepdims=True)
        expected = (groups - 1).clip(0) * ratio(rows, rows - 1, undefined=0) * rate * (1 - rate)
        self._floor = more_chance * self._per_row(self._sum(expected / self._variance))

    def direction(self) -> Floats:
        """Which way to move the prices: the deviations, without what is only a client's chance."""
        shifts, steady = self._shifts, self._rows / (self._rows + _STEADY_ROWS)
        if len(self._freedom) == len(self._rows):  # Each block of rows has a limit of its own.
            return shifts * steady
        common = ratio((self._rows * shifts).sum(axis=0), self._rows.sum(axis=0), undefined=0)
        own = shifts - common
        real = 1 - ratio(self._floor, self.size(own) ** 2, undefined=1)
        return common + real.clip(0) * own * steady

    def aim(self, margin: float) -> Floats:
        """The size at which the prices are to rest."""
        aim = (1 - margin) * self.allowed
        if len(self._axes) == 2:
            # Less than chance alone leaves in a small client could only be learnt by heart.
            return np.maximum(aim, np.sqrt(self._floor))
        if len(self._rows) > 1:
            # The direction lacks the clients' chance, so room is left for it, if that can suffice.
            return np.sqrt(aim**2 - np.minimum(self._floor, aim**2 - self._floor).clip(0))
        return aim

    def aim_to_certify(self, confidence: float, rows_share: float) -> Floats:
        """The size with which a model should pass a test on that share of as many new rows."""
        # With n rows, n·size²/2 is about noncentral χ², since each deviation is there twice.
        scale = np.maximum(rows_share * self._sum(self._rows) / 2, 1)
        freedom = np.maximum(self._freedom / 2, 1)
        at_limit = np.minimum(scale * self.allowed**2, 1e7)
        passes = chndtrix((1 - confidence) / 2, freedom, at_limit)
        # The training rows are a sample too, which adds to the test's own chance.
        likely = ndtr(_SPARE * math.sqrt(1 + rows_share))
        centre = np.nan_to_num(chndtrinc(passes, freedom, likely))
        return self.allowed * np.sqrt(ratio(centre, at_limit, undefined=0)).clip(0.1, 1)

    def excess(self, limit: Floats) -> float:
        """How far they are over that size, net of what chance alone gives."""
        net = np.sqrt(np.maximum(self.size(self._shifts) ** 2 - self._floor, 0))
        return float(np.maximum(net - limit, 0).max())

    def is_over(self, limit: Floats) -> bool:
        return bool((self.size(self._shifts) > limit).any())

    def miss(self) -> tuple[str, BudgetCheck] | None:
        """Which rows are over the budget, if by more than chance and privacy noise explain."""
        chance = self._chance()
        reach = np.sqrt(self.allowed**2 + chance) + np.sqrt(chance * self._noisiness())
        if not (self.size(self._shifts) > reach).any():
            return None
        name, counts = "training", self._training
        if self._validation is not None and self.held_out > 0.5:
            name, counts = "validation", self._validation
        check = check_budget(counts, self._budget, self.side)
        return (name, check) if check.status == "exceeded" else None

    def are_opposed(self) -> bool:
        """Whether some clients need the opposite of the usual correction, beyond chance.

        A correction for all leaves as much on either side, so each may take half of the budget.
        """
        usual = np.copysign(1, (self._rows * self._shifts).sum(axis=0))  # also if they cancel
        against = self.size(self._shifts * (self._shifts * usual < 0)) ** 2
        chance = self._chance() * (1 + self._noisiness())
        return bool((against > np.maximum(chance, self.allowed**2 / 2)).any())

    def size(self, values: Floats) -> Floats:
        return np.sqrt(self._per_row(self._sum(self._rows * self._variance * values**2)))

    def _distrust(self, seen: Table, unseen: Table, validation: Counts) -> float:
        """The validation rows are few, so they count only as far as the training rows mislead.

        Two signs show that: their deviations differ beyond chance, or the model makes fewer errors
        on the training rows. Once it hides half of its errors there, those count for nothing.
        """
        (_, gaps), (rate, new_gaps) = self._rates(seen), self._rates(unseen)
        evidence = self._rows * validation.size / (validation.size + self._training.size)
        variance = np.maximum(rate * (1 - rate), _LEAST_VARIANCE)
        distance = float((evidence * (new_gaps - gaps) ** 2 / variance).sum())
        chance = float(_passed_by_chance(self._freedom.sum(), 0.05))
        inside, outside = 1 - (self._training.accuracy or 0), 1 - (validation.accuracy or 0)
        doubt = 2 * math.sqrt(outside * (1 - outside) / validation.size)
        hidden = (outside - inside - doubt) / outside if outside else 0
        return min(max(1 - chance / max(distance, chance), 2 * hidden), 1)

    def _rates(self, table: Table) -> tuple[Floats, Floats]:
        """Everybody's rate of each prediction, and how far each group's lies above it."""
        rows, hits = self._by_label(table)
        rate = ratio(hits.sum(1, keepdims=True), rows.sum(1, keepdims=True), undefined=0)
        return rate, ratio(hits - rate * rows, rows, undefined=0)

    def _freedom_of(self, rows: Floats) -> Floats:
        return self._sum(np.maximum((rows > 0).sum(1, keepdims=True) - 1, 0))

    def _chance(self) -> Floats:
        """The squared size that sampling alone passes once in a hundred times."""
        passed = _passed_by_chance(self._freedom, 0.01 / len(self._freedom))
        return self._floor * ratio(passed, self._freedom, undefined=0)

    def _noisiness(self) -> Floats:
        """The variance that privacy noise adds, at most, as a multiple of that of sampling."""
        noise = self._by_label(self._training.totals.noise_variance)[0]
        spread = ratio(noise, self._rows * self._variance, undefined=0)
        return ratio(self._sum(spread), self._freedom, undefined=0) / 2

    def _sliced(self, table: Table) -> Table:
        tables = information.by_client(table, self._notion, self._training.positive)
        return tables if self.side == "local" else tables.sum(axis=0, keepdims=True)

    def _by_label(self, table: Table) -> tuple[Floats, Floats]:
        """The rows of each label's slice, and those of them that are predicted as that label."""
        tables = self._sliced(table)
        clients, _, groups, classes = tables.shape
        rows, hits = np.zeros((2, clients, groups, classes))
        labels = NOTIONS[self._notion].slice_labels(classes, self._training.positive)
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
            found = information.ratios(tables, self._training.positive)
            return ratio(lack, 1 - found, undefined=np.inf)
        mass = self._sum(information.information_mass(tables)[..., None])
        bits = ratio(mass, self._sum(tables.sum(axis=-1))).ravel()
        return np.sqrt(ratio(limits, bits, undefined=np.inf))

    def _sum(self, values: Table) -> Floats:
        return values.sum(self._axes, keepdims=True)

    def _per_row(self, total: Floats) -> Floats:
        return ratio(total, self._sum(self._rows), undefined=0)


def _decided_as(validation: Counts, training: Counts) -> Floats:
    """The training rows, with the predictions that validation rows of their kind have got.

    That is by group, client and label, or by group and label where the client has no such row.
    """
    places = {name: at for at, name in enumerate(validation.clients)}
    own = validation.array[:, [places[name] for name in training.clients]]
    decided = np.asarray(training.array, dtype=float)
    sizes = decided.sum(axis=3, keepdims=True)
    for table in (validation.array.sum(axis=1, keepdims=True), own):
        rows = table.sum(axis=3, keepdims=True)
        decided = np.where(rows > 0, sizes * ratio(table, rows, undefined=0), decided)
    return decided


def _passed_by_chance(freedom: Floats, level: float) -> Floats:
    """A quantile of χ². Of two classes, each deviation is there twice, which doubles the spread."""
    return 2 * chdtri(np.maximum(freedom / 2, 1), level)
