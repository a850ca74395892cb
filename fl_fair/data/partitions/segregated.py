"""Scenario 2 of Hamman and Dutta (2024): P(Z=0 | S=0) = P(Z=1 | S=1) = `alpha`."""

import math
from dataclasses import dataclass

import numpy as np

from fl_fair.core.checks import check_number
from fl_fair.core.errors import InputError
from fl_fair.data.partitions._dealing import Codes, check_clients, check_two, deal_to_sides, halves


@dataclass(frozen=True, kw_only=True)
class Segregated:
    clients: int
    alpha: float

    def __post_init__(self) -> None:
        check_clients(self.clients, least=2)
        check_number("partition.alpha", self.alpha, most=1)

    def __call__(self, groups: Codes, labels: Codes, rng: np.random.Generator) -> Codes:
        check_two("segregated", "groups", groups)
        first, second = np.bincount(groups).tolist()
        rows = len(groups)
        if first == second:
            size = rows / 2
        elif min(first, second) / rows <= self.alpha <= max(first, second) / rows:
            smaller = (math.ceil(1000 * min(first, second) / rows) - 1) / 1000
            raise InputError(
                f"partition.alpha must be from {1 - smaller:g} to 1, or from 0 to {smaller:g}, on "
                f"this data, where group 0 has {first:,} of {rows:,} rows; got {self.alpha}. "
                "partition=heterogeneous gives milder splits."
            )
        else:
            # Solves alpha·size + (1 − alpha)·(rows − size) = first.
            size = (first - (1 - self.alpha) * rows) / (2 * self.alpha - 1)
        counts = [round(self.alpha * size), round((1 - self.alpha) * size)]
        return deal_to_sides(groups, counts, halves(self.clients), rng)


build = Segregated
