"""Each group's rows are dealt in shares drawn from Dirichlet(`concentration`)."""

from dataclasses import dataclass

import numpy as np

from fl_fair.core.checks import check_number
from fl_fair.data.partitions._dealing import Codes, check_clients, check_rows


@dataclass(frozen=True, kw_only=True)
class Dirichlet:
    clients: int
    concentration: float

    def __post_init__(self) -> None:
        check_clients(self.clients, least=1)
        check_number("partition.concentration", self.concentration, most=1e12, above=True)

    def __call__(self, groups: Codes, labels: Codes, rng: np.random.Generator) -> Codes:
        check_rows(len(groups), self.clients)
        owners = np.empty(len(groups), dtype=np.int64)
        for group in range(groups.max() + 1):
            rows = rng.permutation(np.flatnonzero(groups == group))
            shares = rng.dirichlet(np.full(self.clients, self.concentration))
            ends = np.rint(np.cumsum(shares[:-1]) * len(rows))
            owners[rows] = np.searchsorted(ends, np.arange(len(rows)), side="right")
        return self._fill_empty_clients(owners, rng)

    def _fill_empty_clients(self, owners: Codes, rng: np.random.Generator) -> Codes:
        """Move one random row to each client that drew none, so that all of them take part."""
        order = rng.permutation(len(owners))
        served, first_rows = np.unique(owners[order], return_index=True)
        empty = np.setdiff1d(np.arange(self.clients), served)
        owners[rng.choice(np.delete(order, first_rows), len(empty), replace=False)] = empty
        return owners


build = Dirichlet
