"""Scenario 1 of Hamman and Dutta (2024): random parts of equal size."""

from dataclasses import dataclass

import numpy as np

from fl_fair.data.partitions._dealing import Codes, check_clients, check_rows


@dataclass(frozen=True, kw_only=True)
class Iid:
    clients: int

    def __post_init__(self) -> None:
        check_clients(self.clients, least=1)

    def __call__(self, groups: Codes, labels: Codes, rng: np.random.Generator) -> Codes:
        check_rows(len(groups), self.clients)
        return rng.permutation(len(groups)) % self.clients


build = Iid
