"""FedFACT in training (Zhang et al. 2025): cost-sensitive learning, with a personal model.

A row of group a ∈ {0, 1} and label y at client k has the loss −Σ_j M[a, y, j]·log p_j. M is the
identity, less (2a − 1)·(λ·n/n_a + μ_k·n/n_ak) in the column of class 1, and shifted so that no cost
is negative. λ prices the global gap and μ_k the client's. Each is the difference of two
multipliers, which move by step·(±gap − the allowed gap) after each round.

A client trains the shared model and one of its own on that loss. It decides with their mixture,
and shifts to the one whose loss is lower by exponential weights. The paper mixes the two models'
probabilities. Here their weights are mixed, so that a client's model is one that can be stored.
The last round's mixtures are delivered, and no average over the rounds.

It was checked against the abstract and an independent implementation, AllenMa97/fairness_fl_code,
from which the default step, rate and bounds are second-hand. That code bounds the sum of two
multipliers, and here each is bounded. By a third party's notes, the authors' code reports the
shared model, which `run.predict(rows, shared_model=True)` applies. The variants for more classes,
other notions and post-processing are left out. A client with only a few rows of a group gets a huge
n/n_ak, and its model suffers.
"""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from fl_fair.core.arrays import Floats
from fl_fair.core.budget import check_limit
from fl_fair.core.errors import InputError
from fl_fair.core.names import Name
from fl_fair.core.notions import NOTIONS, NotionName
from fl_fair.core.validation import NonNegative, checked
from fl_fair.counts.table import Counts
from fl_fair.training.batches import Batch
from fl_fair.training.method import Client, Method
from fl_fair.training.models import forward, set_mode
from fl_fair.training.trainer import Optimiser
from fl_fair.training.weights import get_weights, set_weights

_START, _MOST = 0.1, 10.0  # of a multiplier
_SIGNS = np.array([-1.0, 1.0])  # 2a − 1


class FedFACT(Method):
    @checked("strategy")
    def __init__(
        self,
        *,
        global_gap: float,
        local_gap: float,
        step: NonNegative,
        mixing_rate: NonNegative,
        notion: NotionName,
    ) -> None:
        check_limit("strategy.global_gap", global_gap, "gap")
        check_limit("strategy.local_gap", local_gap, "gap")
        if NOTIONS[notion].needs_labels:
            raise InputError(
                f"strategy=fedfact covers statistical parity only, not notion={notion}. "
                "strategy=fairgrad covers that."
            )
        self.global_gap, self.local_gap, self.step = global_gap, local_gap, step
        self.mixing_rate = mixing_rate
        # Pairs of multipliers, against a gap that favours group 0 and one that favours group 1.
        self.overall: Floats = np.full(2, _START)
        self.local: dict[Name, Floats] = {}
        self.prices: dict[Name, Floats] = {}  # what M loses in the column of class 1, by group

    def prepare(self, client: Client) -> None:
        for kind, names in (("groups", client.group_names), ("classes", client.classes)):
            if len(names) != 2:
                raise InputError(f"strategy=fedfact needs two {kind}; there are {len(names)}.")
        self.shared = get_weights(client.model, _trained_names(client))
        if personal := client.state.get("personal"):
            share = torch.tensor(client.state["log_odds"]).sigmoid().item()
            mixed = {k: share * self.shared[k] + (1 - share) * personal[k] for k in personal}
            _load(client.model, mixed)

    def before_training(self, client: Client) -> None:
        """Part the two models, and shift the mixture to the better one."""
        self.costs = costs(client.instruction, client.groups.unique().tolist())
        own = self._loss_with(client.state.get("personal", self.shared), client)
        self.personal = deepcopy(client.model)
        self.trained: list[Tensor] = [p for p in self.personal.parameters() if p.requires_grad]
        self.optimiser = Optimiser(self.trained, self.this_round.training)
        shift = self.mixing_rate * (own - self._loss_with(self.shared, client))
        client.state["log_odds"] = client.state.get("log_odds", 0.0) + shift

    def loss(self, logits: Tensor, batch: Batch, client: Client) -> Tensor:
        set_mode(self.personal, training=len(logits) > 1)  # batch norm cannot train on a lone row
        own, shared = (
            (self._losses(outputs, batch.groups, batch.labels) * batch.weights).mean()
            for outputs in (forward(self.personal, batch.inputs), logits)
        )
        self.optimiser.step(self.trained, own)
        return shared

    def after_training(self, client: Client) -> None:
        client.state["personal"] = get_weights(self.personal, self.shared)

    def instruct(self, client: Name) -> Floats | None:
        return self.prices.get(client)

    def observe(self, counts: Counts, reports: Mapping[Name, Any]) -> None:
        table = counts.array.sum(axis=2)  # [group, client, prediction]
        rows, pooled = table.sum(), table.sum(axis=1)
        self.overall = self._stepped(self.overall, pooled, self.global_gap)
        for name, own in zip(counts.clients, table.swapaxes(0, 1), strict=True):
            before = self.local.get(name, np.full(2, _START))
            self.local[name] = self._stepped(before, own, self.local_gap)
            pairs = ((self.overall, pooled), (self.local[name], own))
            self.prices[name] = _SIGNS * sum(
                pair @ _SIGNS * rows / np.maximum(cells.sum(axis=1), 1) for pair, cells in pairs
            )

    def _stepped(self, pair: Floats, table: Floats, allowed: float) -> Floats:
        """The multipliers after a round that gave this table by `[group, prediction]`."""
        if not (sizes := table.sum(axis=1)).all():
            return pair  # there is no gap without both groups
        gap = _SIGNS @ (table[:, 1] / sizes)
        return (pair + self.step * (_SIGNS * gap - allowed)).clip(0, _MOST)

    def _loss_with(self, weights: Mapping[str, Any], client: Client) -> float:
        """The mean loss on the training rows with these weights, which stay in the model."""
        _load(client.model, weights)
        return self._losses(client.logits(), client.groups, client.labels).mean().item()

    def _losses(self, logits: Tensor, groups: Tensor, labels: Tensor) -> Tensor:
        logs = logsigmoid(torch.cat([-logits, logits], dim=1))
        return -(self.costs.to(logs)[groups, labels] * logs).sum(dim=1)


def costs(prices: Floats | None, groups: list[int]) -> Tensor:
    """M by `[group, label, prediction]`, for a client that has these groups.

    The third matrix is for rows without a group, which have no price.
    """
    matrices = np.stack([np.eye(2)] * 3)
    if prices is not None:
        matrices[:2, :, 1] -= prices[:, None]
    return torch.from_numpy(matrices - min(0, matrices[groups].min()))


def _trained_names(client: Client) -> list[str]:
    parameters = client.model.named_parameters(remove_duplicate=False)
    return [name for name, tensor in parameters if tensor.requires_grad]


def _load(model: torch.nn.Module, weights: Mapping[str, Any]) -> None:
    set_weights(model, get_weights(model) | dict(weights))


build = FedFACT
