"""What a client's releases cost, one by one and together.

A row is in one of four parts, so a client has spent the most that any part has. The releases of
training rows are composed by Rényi differential privacy, and those of the other parts add up.
"""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fl_fair.core.arrays import Floats

TRAIN, VALIDATION, TEST, LEFT_OUT = PARTS = ("train", "validation", "test", "left out")
SIZE = "size"

_ORDERS = np.concatenate([[1.25, 1.5, 1.75, 2.5], np.unique(np.geomspace(2, 1000, 50).round())])


@dataclass(frozen=True, kw_only=True)
class Cost:
    """One release of the rows in `parts`.

    It is either counts with discrete Laplace noise for `epsilon`, or `steps` of DP-SGD. Each step
    takes a row with the chance `rate`, and adds noise of `multiplier` times the clipping norm.
    """

    kind: str
    round: int = 0
    parts: Sequence[str]
    epsilon: float = 0.0
    steps: int = 0
    rate: float = 0.0
    multiplier: float = 0.0


class Guarantee(NamedTuple):
    epsilon: float
    delta: float


def compose(costs: Collection[Cost], delta: float) -> Guarantee:
    """The guarantee that holds for all these releases together."""
    held_out = (math.fsum(c.epsilon for c in costs if part in c.parts) for part in PARTS[1:])
    # The size sets the later releases' rate and noise, so it is added to them, not mixed in.
    size = math.fsum(cost.epsilon for cost in costs if cost.kind == SIZE)
    later = [cost for cost in costs if TRAIN in cost.parts and cost.kind != SIZE]
    training = size + (_renyi_epsilon(later, delta) if later else 0)
    return Guarantee(max(training, *held_out), delta if later else 0.0)


def _renyi_epsilon(costs: Collection[Cost], delta: float) -> float:
    alike = Counter((cost.epsilon, cost.steps, cost.rate, cost.multiplier) for cost in costs)
    curve = sum(
        times * (steps * _step_curve(rate, multiplier) if steps else _laplace_curve(epsilon))
        for (epsilon, steps, rate, multiplier), times in alike.items()
    )
    # The conversion that Opacus uses, by Balle et al. (2020).
    epsilons = curve + np.log1p(-1 / _ORDERS) - np.log(delta * _ORDERS) / (_ORDERS - 1)
    return max(float(epsilons.min()), 0.0)


def _laplace_curve(epsilon: float) -> Floats:
    """One row moves one cell by 1, so the privacy loss is ±epsilon, as in randomised response."""
    moment = np.logaddexp(_ORDERS * epsilon, (1 - _ORDERS) * epsilon) - np.logaddexp(0, epsilon)
    return moment / (_ORDERS - 1)


@lru_cache(maxsize=1024)
def _step_curve(rate: float, multiplier: float) -> Floats:
    from opacus.accountants.analysis.rdp import compute_rdp

    return compute_rdp(q=rate, noise_multiplier=multiplier, steps=1, orders=_ORDERS.tolist())
