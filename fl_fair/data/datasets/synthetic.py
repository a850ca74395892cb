"""The synthetic data of Hamman and Dutta (2024): a two-dimensional Gaussian for each label."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from fl_fair.core.seeds import generator
from fl_fair.core.validation import Count, Share
from fl_fair.data.columns import ArrayColumns, Columns
from fl_fair.data.datasets import DataSource
from fl_fair.data.roles import Conventions, Roles, Scale

_MEANS = np.array([[-2.0, -2.0], [2.0, 2.0]])
_COVARIANCES = np.array([[[10.0, 1.0], [1.0, 3.0]], [[5.0, 1.0], [1.0, 5.0]]])
_MAX_ROWS = 50_000_000


@dataclass(frozen=True, kw_only=True)
class Synthetic(DataSource):
    """The group is 1 where x0 > 0 (`feature`), or the label with probability `agreement`."""

    rows: Annotated[Count, Field(ge=2, le=_MAX_ROWS)]
    group_from: Literal["feature", "label"]
    agreement: Share
    use_sensitive: bool
    min_count: int

    def roles(self) -> Roles:
        return Roles(
            conventions=Conventions(label="y", sensitive=("z",), positive="1"),
            use_sensitive=self.use_sensitive,
            min_count=self.min_count,
            public=True,
        )

    def declared_roles(self) -> Roles:
        scale, codes = Scale(0, 3), ("0", "1")
        return replace(self.roles(), schema={"x0": scale, "x1": scale, "z": codes, "y": codes})

    def version(self, *, seed: int) -> Hashable:
        return seed

    def read(self, roles: Roles, *, seed: int) -> dict[str, Columns]:
        rng = generator(seed, "synthetic")
        y = rng.permutation(self.rows) % 2
        x = rng.standard_normal((self.rows, 2))
        for label, factor in enumerate(np.linalg.cholesky(_COVARIANCES)):
            x[y == label] = x[y == label] @ factor.T + _MEANS[label]
        if self.group_from == "feature":
            z = (x[:, 0] > 0).astype(np.int64)
        else:
            z = np.where(rng.random(self.rows) < self.agreement, y, 1 - y)
        arrays = {"x0": x[:, 0], "x1": x[:, 1], "z": z, "y": y}
        return {"synthetic": ArrayColumns("the synthetic data", arrays)}


build = Synthetic
