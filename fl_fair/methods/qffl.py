"""q-FFL (Li et al. 2020), solved by q-FedAvg: a client with a high loss counts for more.

It minimises Σ p_k·F_k^(q+1), where p_k is client k's share of the rows and F_k its mean loss. With
F_k under the shared weights w, and Δ_k = L·(w − w_k) from the weights w_k that the client trained,

    w ← w − Σ p_k·F_k^q·Δ_k / Σ p_k·(q·F_k^(q−1)·‖Δ_k‖² + L·F_k^q)

q-FedAvg draws clients in proportion to p_k, and here they are weighted by it. The paper's L is
1 / the learning rate of SGD, which would hardly train with Adam's small rates. It was checked
against rounds computed from this formula, and not against the paper's full text.
"""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from fl_fair.core.names import Name
from fl_fair.core.validation import NonNegative, Positive, checked
from fl_fair.training.method import Client, Method

_LEAST_LOSS = 1e-10


class QFFL(Method):
    @checked("strategy")
    def __init__(self, *, q: NonNegative, lipschitz: Positive | None) -> None:
        self.q, self.lipschitz = q, lipschitz

    def before_training(self, client: Client) -> None:
        self.loss_before = client.losses().mean().item()

    def after_training(self, client: Client) -> float:
        return self.loss_before

    def aggregate(
        self,
        shared: Mapping[str, Tensor],
        trained: Mapping[Name, Mapping[str, Tensor]],
        rows: Mapping[Name, float],
        reports: Mapping[Name, Any],
    ) -> dict[str, Tensor]:
        lipschitz = self.lipschitz or 1 / self.this_round.learning_rate
        losses = {client: max(reports[client], _LEAST_LOSS) for client in trained}
        # The fraction is divided through by L and by the highest F^q, so that no power overflows.
        highest = max(losses.values())
        pulls = {client: rows[client] * (losses[client] / highest) ** self.q for client in trained}
        total = 0.0
        for client, own in trained.items():
            squares = sum((own[name] - shared[name]).square().sum().item() for name in shared)
            total += pulls[client] * (1 + self.q * lipschitz * squares / losses[client])
        return {
            name: start + sum(pulls[c] / total * (trained[c][name] - start) for c in trained)
            for name, start in shared.items()
        }


build = QFFL
