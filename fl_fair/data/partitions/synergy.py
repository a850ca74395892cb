"""Scenario 3 of Hamman and Dutta (2024): S = Y xor Z for a share `level` of the rows."""

from dataclasses import dataclass

import numpy as np

from fl_fair.core.checks import check_number
from fl_fair.data.partitions._dealing import Codes, check_clients, check_two, deal_to_sides


@dataclass(frozen=True, kw_only=True)
class Synergy:
    clients: int
    level: float

    def __post_init__(self) -> None:
        check_clients(self.clients, least=2)
        check_number("partition.level", self.level, most=1)

    def __call__(self, groups: Codes, labels: Codes, rng: np.random.Generator) -> Codes:
        check_two("synergy", "groups", groups)
        check_two("synergy", "classes", labels)
        cells = 2 * groups + labels
        shares = (self.level, 1 - self.level, 1 - self.level, self.level)
        counts = np.rint(np.bincount(cells, minlength=4) * shares).astype(int).tolist()
        # A client's side is the xor of the bits of its index.
        sides = np.bitwise_count(np.arange(self.clients)).astype(np.int64) % 2
        return deal_to_sides(cells, counts, sides, rng)


build = Synergy
