"""FairGrad (Maheshwari and Perrot 2023), with the multipliers kept on the server.

For cells g = (group, label), each violation of fairness is linear in the cells' error rates:
F_g = C⁰_g + Σ_h C_gh·err_h. After each round,

    u ← [u + η·(F − ε)]₊        l ← [l − η·(F + ε)]₊

and a row of cell g then weighs (p_g + Σ_h C_hg·(u_h − l_h)) / p_g, which may be negative.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fl_fair.core.arrays import Floats, ratio
from fl_fair.core.errors import InputError
from fl_fair.core.names import Name
from fl_fair.core.notions import NOTIONS, NotionName
from fl_fair.core.validation import NonNegative, checked
from fl_fair.counts.table import Counts
from fl_fair.training.method import Client, Method


class FairGrad(Method):
    @checked("strategy")
    def __init__(
        self, *, learning_rate: NonNegative, tolerance: NonNegative, notion: NotionName
    ) -> None:
        self.learning_rate, self.tolerance, self.notion = learning_rate, tolerance, notion
        self.upper: Floats = np.zeros(1)
        self.lower: Floats = np.zeros(1)
        self.cell_weights: Floats | None = None

    def observe(self, counts: Counts, reports: Mapping[Name, Any]) -> None:
        pooled = counts.totals.sum(1).floored
        table = pooled / pooled.sum()
        shares = table.sum(axis=-1)
        violations, slopes = linear_violations(table, self.notion, counts.positive)
        self.upper = np.maximum(0, self.upper + self.learning_rate * (violations - self.tolerance))
        self.lower = np.maximum(0, self.lower - self.learning_rate * (violations + self.tolerance))
        push = np.tensordot(self.upper - self.lower, slopes, axes=2)
        self.cell_weights = 1 + _share(push, shares)

    def instruct(self, client: Name) -> Floats | None:
        return self.cell_weights

    def row_weights(self, client: Client) -> Floats | None:
        return client.instruction


def linear_violations(table: Floats, notion: NotionName, positive: int) -> tuple[Floats, Floats]:
    """F by `[group, label]`, and C by two such cells, from shares by `[group, label, prediction]`.

    F is positive where a cell is favoured, and 0 where it has no rows to compare.
    """
    shares = table.sum(axis=-1)
    groups, classes = shares.shape
    same_group = np.eye(groups)[:, None, :, None]
    same_label = np.eye(classes)[None, :, None, :]
    if not NOTIONS[notion].needs_labels:
        if classes > 2:
            raise InputError(
                "strategy=fairgrad needs two classes under statistical parity. "
                "With more, set notion=equalized_odds."
            )
        # F = P(Ŷ = y | z) − P(Ŷ = y). An error on label y lowers both; any other raises them.
        sizes = shares.sum(axis=1, keepdims=True)
        judged = np.broadcast_to(sizes > 0, shares.shape)
        violations = _share(table.sum(axis=1), sizes) - table.sum(axis=(0, 1))
        slopes = (1 - 2 * same_label) * (same_group * _share(shares, sizes) - shares)
    else:
        # F = P(Ŷ = y | y, z) − P(Ŷ = y | y)
        compared = NOTIONS[notion].slice_labels(classes, positive)
        judged = (shares > 0) & [label in compared for label in range(classes)]
        right, sizes = np.einsum("zyy->zy", table), shares.sum(axis=0)
        violations = _share(right, shares) - _share(right.sum(axis=0), sizes)
        slopes = same_label * (_share(shares, sizes) - same_group)
    return violations * judged, slopes * judged[:, :, None, None]


def _share(part: Floats, whole: Floats) -> Floats:
    return ratio(part, whole, undefined=0)


build = FairGrad
