"""Table 2 of Hamman and Dutta (2024): two halves, with `alpha` = P(Z=0 | S=0)."""

import math
from dataclasses import dataclass

import numpy as np

from fl_fair.core.checks import check_number
from fl_fair.core.errors import InputError
from fl_fair.data.partitions._dealing import Codes, check_clients, check_two, deal_to_sides, halves


@dataclass(frozen=True, kw_only=True)
class Heterogeneous:
    clients: int
    alpha: float

    def __post_init__(self) -> None:
        check_clients(self.clients, least=2)
        check_number("partition.alpha", self.alpha, most=1)

    def __call__(self, groups: Codes, labels: Codes, rng: np.random.Generator) -> Codes:
        check_two("heterogeneous", "groups", groups)
        first, second = np.bincount(groups).tolist()
        half = len(groups) // 2
        count = round(self.alpha * half)
        least, most = max(0, half - second), min(half, first)
        if not least <= count <= most:
            raise InputError(
                f"partition.alpha must be from {math.ceil(1000 * least / half) / 1000:g} to "
                f"{1000 * most // half / 1000:g} on this data, where group 0 has {first:,} of "
                f"{len(groups):,} rows; got {self.alpha}. partition=segregated goes further, "
                "with clients of unequal size."
            )
        return deal_to_sides(groups, [count, half - count], halves(self.clients), rng)


build = Heterogeneous
