"""Agnostic federated learning (Mohri, Sivek and Suresh 2019): the worst client's loss is minimised.

The clients' models are averaged with shares λ, which start equal. With F_k the mean loss of client
k under the weights that the round began with, λ then moves to the nearest point to λ + step·F that
is again a set of shares. If only some clients train, they keep the sum of their shares.

The paper takes one gradient step a round and averages its iterates. Here clients train as in any
run, and one round's model is delivered. It was checked against rounds computed from this formula,
and not against the paper's full text.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fl_fair.core.arrays import Floats
from fl_fair.core.names import Name
from fl_fair.core.validation import NonNegative, checked
from fl_fair.training.method import Client, Method


class AFL(Method):
    @checked("strategy")
    def __init__(self, *, step: NonNegative) -> None:
        self.step = step
        self.shares: dict[Name, float] = {}

    def before_training(self, client: Client) -> None:
        self.loss_before = client.losses().mean().item()

    def after_training(self, client: Client) -> float:
        return self.loss_before

    def weigh(
        self, rows: Mapping[Name, float], reports: Mapping[Name, Any]
    ) -> Mapping[Name, float]:
        shares = {client: self.shares.get(client, 1 / self.this_round.clients) for client in rows}
        if not (total := sum(shares.values())):
            return rows  # A sample may hold only clients without a share.
        raised = np.array([shares[client] + self.step * reports[client] for client in rows])
        self.shares.update(zip(rows, project_to_simplex(raised, total).tolist(), strict=True))
        return shares


def project_to_simplex(values: Floats, total: float) -> Floats:
    """The nearest point whose entries are at least 0 and add up to `total` (Duchi et al. 2008)."""
    excess = np.cumsum(np.sort(values)[::-1]) - total
    return np.maximum(values - np.max(excess / np.arange(1, len(values) + 1)), 0)


build = AFL
