"""What is known about the privacy noise in a table's cells."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fl_fair.core.arrays import Floats, Table, ratio
from fl_fair.core.errors import InputError
from fl_fair.core.validation import Flag, validate
from fl_fair.counts.laplace import check_epsilon, laplace_variance


@dataclass(frozen=True, eq=False, repr=False)
class CellNoise:
    """Each cell of a table is its true count plus a sum of independent discrete Laplace draws.

    Attributes:
        draws: For each epsilon, how many draws each cell holds, in the table's shape. An exact
            cell holds none, and a sum of noisy cells holds those of all its parts.
        seeded: Whether any of the draws came from a seed. The table is then not private.
    """

    draws: Mapping[float, Table]
    seeded: bool = False

    @classmethod
    def on_every_cell(
        cls, epsilon: float, shape: tuple[int, ...], *, seeded: bool = False
    ) -> "CellNoise":
        """One draw in each cell."""
        check_epsilon(epsilon)
        return cls({float(epsilon): np.ones(shape, dtype=np.int64)}, seeded)

    @property
    def shape(self) -> tuple[int, ...]:
        return next(iter(self.draws.values())).shape

    @property
    def epsilons(self) -> tuple[float, ...]:
        return tuple(sorted(self.draws))

    @cached_property
    def variance(self) -> Floats:
        """The variance of each cell's noise, whose mean is zero. It adds up as the cells do."""
        layers = [laplace_variance(key) * cells for key, cells in self.draws.items()]
        return np.asarray(np.sum(layers, axis=0))

    def map(self, change: Callable[[Table], Table]) -> "CellNoise":
        """The noise of `change(table)`, which may move, select and add up cells, or pad them."""
        return CellNoise({key: change(cells) for key, cells in self.draws.items()}, self.seeded)

    def simulate(self, size: int, rng: np.random.Generator) -> Table:
        """So many more tables of such noise, drawn quickly for a simulation and not for privacy."""
        noise = np.zeros((size, *self.shape), dtype=np.int64)
        for epsilon, cells in self.draws.items():
            # A draw is the difference of two geometric numbers, whose sums are negative binomial.
            held = cells > 0
            shape = (2, size, np.count_nonzero(held))
            if (number := cells.max()) in (1, 2) and (cells[held] == number).all():
                # The usual case, which is several times faster this way.
                steps = rng.standard_exponential((int(number), *shape)) / epsilon
                up, down = steps.astype(np.int64).sum(axis=0)
            else:
                up, down = rng.negative_binomial(cells[held], -math.expm1(-epsilon), shape)
            noise[:, held] += up - down
        return noise

    def to_dict(self) -> dict[str, Any]:
        """Plain data, in which one number of `draws` stands for the same number in every cell."""
        layers = [
            {"epsilon": key, "draws": (cells if np.ptp(cells) else cells.flat[0]).tolist()}
            for key, cells in sorted(self.draws.items())
        ]
        return {"seeded": self.seeded, "discrete_laplace": layers}

    @classmethod
    def from_dict(cls, plain: Any, shape: tuple[int, ...]) -> "CellNoise":
        """Read what `to_dict` returned, for a table of that shape."""
        try:
            layers = plain["discrete_laplace"]
            if any(np.shape(layer["draws"]) not in ((), shape) for layer in layers):
                raise ValueError(f"its draws do not have the shape {list(shape)}")
            draws = {layer["epsilon"]: np.full(shape, layer["draws"]) for layer in layers}
            if len(draws) < len(layers):
                raise ValueError("it gives an epsilon twice")
            if not draws or not all(np.isfinite(n).all() and n.min() >= 0 for n in draws.values()):
                raise ValueError("its numbers of draws must be finite and not negative")
            for epsilon in draws:
                check_epsilon(epsilon)
            validate("seeded", plain["seeded"], Flag)
            return cls(draws, plain["seeded"])
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"The description of the noise is damaged: {error}") from None

    def __repr__(self) -> str:
        seeded = ", seeded: not private" if self.seeded else ""
        return f"CellNoise(epsilons={list(self.epsilons)}{seeded})"


def nonnegative(cells: Table, variance: Floats, axis: int | tuple[int, ...]) -> Floats:
    """The nearest table with no negative cell and the same sums along `axis`.

    Cutting off the negative cells would inflate every sum. So what they gain is taken from the
    other cells, in proportion to their variance. Exact cells stay as they are.
    """
    cells = np.asarray(cells, dtype=np.float64)
    wanted = cells.sum(axis, keepdims=True)
    kept = np.ones(cells.shape, dtype=bool)
    while True:
        surplus = (cells * kept).sum(axis, keepdims=True) - wanted
        step = ratio(surplus, (variance * kept).sum(axis, keepdims=True), undefined=0)
        result: Floats = np.where(kept, cells - step * variance, 0)
        if not (result < 0).any():
            return result
        kept &= result >= 0
