"""FedFB (Zeng, Chen and Lee 2021): the server moves weight between the labels of each group.

n_a is a group's rows, n(y,a) a cell's, and L(y,a) the sum of its losses. A row weighs
n·λ(y,a) / n_a, from λ(y,a) = n_a / n, and a client counts by the sum of its rows' weights. With

    R_a = [L(1,a) − L(0,a) + n(0,a)] / n_a        F_a = R_0 − R_a        s = step / √round

each round sets λ(0,a) += s·F_a and λ(0,0) −= s·ΣF_a, within [0, 2n_a/n], and gives the rest of
2n_a/n to λ(1,a). If the loss counted errors, R_a would be the group's rate of negative predictions.

The authors' code bounds every group by group 0's share, 2n_0/n. Here each has its own, so that
its rows keep their total weight, whichever group comes first.

It was checked against that code, yzeng58/Improving-Fairness-via-Federated-Learning, and not against
the paper's full text. The code adds the constant n(0,a)/n_a once for each client. Here it is added
once, which makes R_a a rate. declearn also normalises the step, which neither does. The variants
for other notions are left out.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fl_fair.core.arrays import Floats
from fl_fair.core.errors import InputError
from fl_fair.core.names import Name
from fl_fair.core.notions import NOTIONS, NotionName
from fl_fair.core.validation import NonNegative, checked
from fl_fair.counts.table import Counts
from fl_fair.training.method import Client, Method


class FedFB(Method):
    @checked("strategy")
    def __init__(self, *, step: NonNegative, notion: NotionName) -> None:
        if NOTIONS[notion].needs_labels:
            raise InputError(
                f"strategy=fedfb covers statistical parity only, not notion={notion}. "
                "strategy=fairgrad covers that."
            )
        self.step, self.rounds = step, 0
        self.weights: Floats | None = None  # of a row, by [group, label]
        self.cells: dict[Name, Floats] = {}  # each client's rows by [group, label]

    def row_weights(self, client: Client) -> Floats | None:
        if len(client.classes) > 2:
            raise InputError(f"strategy=fedfb needs two classes; there are {len(client.classes)}.")
        return client.instruction

    def report(self, client: Client) -> Floats:
        """L, by `[group, label]`."""
        cells, groups = 2 * client.groups + client.labels, len(client.group_names)
        sums = np.bincount(cells, client.losses(), 2 * groups)
        return sums.astype(np.float64).reshape(-1, 2)[:groups]  # Later ones have no group.

    def instruct(self, client: Name) -> Floats | None:
        return self.weights

    def weigh(
        self, rows: Mapping[Name, float], reports: Mapping[Name, Any]
    ) -> Mapping[Name, float]:
        if self.weights is None:
            return rows
        totals = dict(rows)  # Rows that were not counted, as those without a group, weigh 1.
        for name in rows.keys() & self.cells.keys():
            totals[name] = max(rows[name] + (self.cells[name] * (self.weights - 1)).sum(), 0.0)
        # A sample may hold only rows of weight 0. Their numbers then decide, as in FedAvg.
        return totals if any(totals.values()) else rows

    def observe(self, counts: Counts, reports: Mapping[Name, Any]) -> None:
        by_client = counts.array.sum(axis=3)
        self.cells.update(zip(counts.clients, by_client.swapaxes(0, 1), strict=True))
        cells, self.rounds = by_client.sum(axis=1), self.rounds + 1
        seen = cells.any(axis=1)  # a group may have no training rows
        cells, losses = cells[seen], np.sum(list(reports.values()), axis=0)[seen]
        sizes = cells.sum(axis=1)
        rates = (losses[:, 1] - losses[:, 0] + cells[:, 0]) / sizes
        gaps = rates[0] - rates
        gaps[0] = -gaps.sum()
        negative = np.ones(len(seen)) if self.weights is None else self.weights[:, 0].copy()
        negative[seen] += self.step / np.sqrt(self.rounds) * gaps * sizes.sum() / sizes
        negative = negative.clip(0, 2)
        self.weights = np.stack([negative, 2 - negative], axis=1)


build = FedFB
