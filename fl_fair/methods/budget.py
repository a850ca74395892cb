"""Trains one deterministic model to the run's global and local budgets, by counts alone.

Each budget puts a price ν on predicting a label for a group: the global one for all clients alike,
and the local one for each client. A row weighs 1 − ν for its own group and label. After each round,

    ν ← ν + η·u        ν ← ν · max(0, 1 − η·r / ‖ν‖)

where u is how far the group's rate of that prediction lies above everybody's, and r is the size
that u would have at the budget. So prices rise while a budget is exceeded, fall while it is not,
and rest where it is just kept.
"""

import math
from collections.abc import Mapping, Sequence
from copy import copy, deepcopy
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field

from fl_fair.analysis.auditing.budget_checks import limited_sides
from fl_fair.analysis.measures import balanced_accuracy
from fl_fair.core.arrays import Floats, ratio
from fl_fair.core.budget import Budget, budget_among
from fl_fair.core.names import Name
from fl_fair.core.validation import Positive, Share, Whole, checked
from fl_fair.counts.table import Counts
from fl_fair.methods._deviations import Deviations
from fl_fair.report.words.assurance import not_reached
from fl_fair.training.method import Client, Method

_HIGHEST_PRICE = 10.0
_HIGHEST_OWN_PRICE = 1.0  # by which a client's may differ from the others', under a shared model
_LEAST_WEIGHT = 0.02  # where none may be negative
# Until this round the model still learns, and may be fair only for knowing nothing.
_SETTLED = 15
# The shared model has the first rounds. Personal layers may begin between the first two of these,
# and have until the third to prove useful, or for as long after it as their excess falls.
_TRIAL_BEGINS, _LAST_BEGINNING, _TRIAL_ENDS = 6, 10, 16
_PENALTY = 10  # An excess of 0.1, which is a gap of about 0.1, leaves 1/e of a round's merit.
_IF_OVER = 0.95  # the share of it that is left for each budget that is over by however little


class BudgetTraining(Method):
    """`conf/strategy/budget.yaml` explains the options.

    `run_certificate` is the confidence to be shown, with the test rows for each training row.
    """

    @checked("strategy")
    def __init__(
        self,
        *,
        run_budget: Budget,
        run_certificate: tuple[float, float] | None = None,
        run_is_secure: bool = False,
        step: Positive,
        margin: Annotated[Share, Field(le=0.99)],
        personal_layers: Whole,
        keep: Literal["best", "last"],
    ) -> None:
        self.budget, self.certificate = run_budget, run_certificate
        self.first_step, self.margin, self.keep = step, margin, keep
        # The server would hold a site's own layers.
        self.personal_layers = 0 if run_is_secure else personal_layers
        self.rounds = 0
        self.steps = {"global": step, "local": step}
        self.places: dict[Name, int] = {}  # of the clients, along the arrays' first axis
        # By [client, group, label], with one client for the global prices.
        self.prices: dict[str, Floats] = {}
        self.weights: Floats = np.zeros(0)
        self.moves: dict[str, Floats] = {}  # of the prices, in the last round
        self.personal, self.earned, self.opposed_rounds = False, False, 0
        # The shared model's best score before the trial with its excess, and its last prices.
        self.shared_best = (0.0, math.inf)
        self.shared_prices: dict[str, Floats] = {}
        self.excess = math.inf  # of the last round
        self.merit: float | None = None
        self.shortfall = ""
        self.validation: Counts | None = None  # only until `observe`

    def instruct(self, client: Name) -> Floats | None:
        return self.weights[self.places[client]] if client in self.places else None

    def keep_apart(self, names: Sequence[str]) -> Sequence[str]:
        if not self.personal:
            return []
        layer_of = {name: name.rpartition(".")[0] for name in names}
        own = list(dict.fromkeys(reversed(layer_of.values())))[: self.personal_layers]
        return [name for name in names if layer_of[name] in own]

    def needs_each_model(self) -> bool:
        return self.personal_layers > 0

    def row_weights(self, client: Client) -> Floats | None:
        """A negative weight would leave the loss unbounded, so its row trains for other classes."""
        if client.instruction is None:
            return None
        if client.instruction.min() >= 0:
            return client.instruction
        weights, own = client.instruction[..., None], np.eye(len(client.classes))
        return np.where(weights >= 0, weights * own, -weights * (1 - own) / (len(own) - 1))

    def observe_validation(self, counts: Counts) -> None:
        self.validation = counts

    def observe(self, counts: Counts, reports: Mapping[Name, Any]) -> None:
        self.rounds += 1
        budget, present = budget_among(self.budget, counts.clients), self._enrol(counts)
        validation, self.validation = self.validation, None
        rows = np.asarray(counts.array).clip(0).sum(axis=3).swapaxes(0, 1)
        excess, over, missed = 0.0, 0, {}
        for side in limited_sides(budget, counts):
            found = Deviations(counts, validation, budget, side)
            limit, aim = found.allowed, found.aim(self.margin)
            if self.certificate:
                limit = aim = np.minimum(aim, found.aim_to_certify(*self.certificate))
            self._reprice(found, aim, present if side == "local" else [0], rows)
            excess += found.excess(limit)
            over += found.is_over(limit)
            self.opposed_rounds += side == "local" and found.are_opposed()
            if miss := found.miss():
                missed[side] = miss

        skill = max((balanced_accuracy(counts) or 0) - 1 / len(counts.classes), 0)
        score = skill * math.exp(-_PENALTY * excess) * _IF_OVER**over
        # The best of many noisy tables would just be the luckiest.
        picks = self.keep == "best" and counts.noise is None
        self.merit = self._merit(score, excess) if picks else None
        self.shortfall = not_reached(missed, noisy=counts.noise is not None)
        self._try_personal_layers(score, excess)

        weights = 1 - self._total()
        # DP-SGD takes only a weight for a row's own label. And where clients pull apart, training
        # for other labels makes the model swing from one extreme to the other. Early on, one sign
        # of that is enough, since the swings would hide the second.
        suspected = self.opposed_rounds > 0 and self.rounds < _TRIAL_BEGINS
        if counts.noise is not None or suspected or self._are_opposed:
            weights = np.maximum(weights, _LEAST_WEIGHT)
        # Their mean stays 1, so that high prices do not lengthen the optimiser's steps.
        mean = ratio((np.abs(weights[present]) * rows).sum(), rows.sum(), undefined=1)
        self.weights = weights / max(float(mean), 0.1)

    def assess_round(self) -> tuple[float | None, str]:
        return self.merit, self.shortfall

    def state_dict(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "budget"}

    def __deepcopy__(self, memo: object) -> Self:
        """Each client gets a copy for each message. It changes nothing, and there may be many."""
        return copy(self)

    @property
    def _are_opposed(self) -> bool:
        return self.opposed_rounds > 1  # One may be an overshoot.

    def _reprice(self, found: Deviations, aim: Floats, own: list[int], rows: Floats) -> None:
        side = found.side
        step, prices = self.steps[side], self.prices[side][own]
        raised = prices + step * found.direction()
        kept = np.maximum(1 - ratio(step * aim, found.size(raised), undefined=0), 0)
        new = (prices + (raised * kept - prices).clip(-1, 1)).clip(-_HIGHEST_PRICE, _HIGHEST_PRICE)
        if side == "local" and not self.personal:
            # A shared model hardly answers one client's price, which would rise and drown all.
            common = ratio((new * rows).sum(axis=0), rows.sum(axis=0), undefined=0)
            new = common + (new - common).clip(-_HIGHEST_OWN_PRICE, _HIGHEST_OWN_PRICE)
        # The step lengthens while the prices keep their direction, and shortens if they turn.
        agreement = ((new - prices) * self.moves[side][own] * rows).sum()
        step *= 1.5 if agreement > 0 else 0.5 if agreement < 0 else 1
        longest = self.first_step * (1 if self.personal else 3)
        self.steps[side] = min(max(step, self.first_step / 10), longest)
        self.prices[side][own], self.moves[side][own] = new, new - prices

    def _merit(self, score: float, excess: float) -> float:
        """Below 1 while the model settles, and then above it by its score."""
        if self.personal and not self._earns_personal_layers(score, excess):
            return -1
        return self.rounds / _SETTLED if self.rounds < _SETTLED else 1 + score

    def _earns_personal_layers(self, score: float, excess: float) -> bool:
        """Accuracy alone cannot: they gain that merely by learning a client's share of labels."""
        shared_score, shared_excess = self.shared_best
        return score > shared_score and excess <= shared_excess / 2

    def _try_personal_layers(self, score: float, excess: float) -> None:
        if self.personal:
            self.earned |= self._earns_personal_layers(score, excess)
        elif _TRIAL_BEGINS / 2 < self.rounds <= _LAST_BEGINNING:
            self.shared_best = max(self.shared_best, (score, excess))
        may_begin = _TRIAL_BEGINS <= self.rounds <= _LAST_BEGINNING and not self.personal
        if may_begin and self.personal_layers and self._are_opposed:
            self.personal, self.shared_prices = True, self.prices
            # Personal layers answer strongly, so the shared model's prices would be far too high.
            self.prices = {side: np.zeros_like(prices) for side, prices in self.prices.items()}
            self.moves = deepcopy(self.prices)
            self.steps = dict.fromkeys(self.steps, self.first_step)
        is_closing_in, self.excess = excess < self.excess, excess
        if self.rounds >= _TRIAL_ENDS and self.personal and not (self.earned or is_closing_in):
            self.personal = False
            for side, prices in self.shared_prices.items():
                self.prices[side][: len(prices)] = prices

    def _enrol(self, counts: Counts) -> list[int]:
        """The places of these clients. One that is heard for the first time gets prices of 0."""
        present = [self.places.setdefault(name, len(self.places)) for name in counts.clients]
        cells = len(counts.groups), len(counts.classes)

        def grown(known: Floats, clients: int) -> Floats:
            new = np.zeros((clients - len(known), *cells))
            return np.concatenate([known.reshape(-1, *cells), new])

        for side, clients in (("global", 1), ("local", len(self.places))):
            self.prices[side] = grown(self.prices.get(side, np.zeros(0)), clients)
            self.moves[side] = grown(self.moves.get(side, np.zeros(0)), clients)
        return present

    def _total(self) -> Floats:
        return self.prices["global"] + self.prices["local"]


build = BudgetTraining
