"""What privacy noise cost an audit in precision."""

import math
from dataclasses import dataclass

import numpy as np

from fl_fair.analysis.contingency import sides_of
from fl_fair.core.arrays import ratio, total
from fl_fair.core.names import Name
from fl_fair.core.notions import NotionName
from fl_fair.counts.cells import Cells
from fl_fair.counts.table import Counts


@dataclass(frozen=True, kw_only=True)
class NoiseCost:
    """A table's privacy noise, and how much less precise it makes the groups' rates.

    Attributes:
        epsilons: Those with which the noise was drawn.
        seeded: Whether some of it came from a seed, so that the counts are not private.
        exact_clients: The clients whose counts hold no noise.
        global_rows, local_rows: How many rows, counted exactly, would give rates as precise as
            these: over all clients together, and within clients.
        global_widening, local_widening: How many times as wide the noise makes a typical rate's
            error bar there. 1 means that it cost nothing, and `None` that it left nothing.
    """

    epsilons: tuple[float, ...]
    seeded: bool
    exact_clients: tuple[Name, ...]
    global_rows: int
    local_rows: int
    global_widening: float | None
    local_widening: float | None


def noise_cost(counts: Counts, notion: NotionName) -> NoiseCost | None:
    """It is `None` for exact counts."""
    if counts.noise is None:
        return None
    sides = sides_of(counts, notion)
    rows = max(sides.pooled.cells.count.sum(), 0)
    pooled, local = (_worth(tables.cells) for tables in sides)
    exact = ~counts.noise.variance.any(axis=(0, 2, 3))
    return NoiseCost(
        epsilons=counts.noise.epsilons,
        seeded=counts.noise.seeded,
        exact_clients=tuple(counts.clients[index] for index in np.flatnonzero(exact)),
        global_rows=round(rows * pooled),
        local_rows=round(rows * local),
        global_widening=1 / math.sqrt(pooled) if rows * pooled >= 1 else None,
        local_widening=1 / math.sqrt(local) if rows * local >= 1 else None,
    )


def _worth(tables: Cells) -> float:
    """The share of the precision that is left in `[site, slice, group, prediction]` cells.

    A rate p of n rows has the variance (n·p(1 − p) + (1 − p)²·v + p²·w) / n², where v is that of
    the noise in its cell and w that in the group's other cells. Groups count by their rows.
    """
    overall = tables.count.sum(axis=(0, 2), keepdims=True).clip(0)
    p = ratio(overall, total(overall, -1)[..., None], undefined=0)
    sizes = tables.sum(-1)[..., None]
    rows = sizes.count.clip(0)
    sampling = total(rows * p * (1 - p), -1)
    own, others = tables.noise_variance, (sizes - tables).noise_variance
    privacy = total((1 - p) ** 2 * own + p**2 * others, -1)
    left = ratio(sampling, sampling + privacy, undefined=1)
    return float(ratio((left * rows[..., 0]).sum(), rows.sum(), undefined=0))
