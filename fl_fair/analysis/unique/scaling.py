"""Unique information of tables too wide for Newton's method, by alternating minimisation.

The unknowns are those of `interior_point`. A step scales exp θ towards each group's predictions,
and then sets m to what each client reaches, so it costs four products of thin matrices. The last
digits come slowly, and the certificate says how many are proven.
"""

import numpy as np

from fl_fair.analysis.unique.certificate import lower_bound, upper_bound
from fl_fair.core.arrays import Floats, ratio, total
from fl_fair.core.progress import working

_STEPS_BETWEEN_PROOFS = 50
# No rate falls so far that it underflows, or cannot come back.
_LEAST_RATE = 1e-12


def solve_by_scaling(joints: Floats, tolerance: float, steps: int) -> tuple[Floats, Floats]:
    """Proven lower and upper bounds, in bits, for each `[z, s, ŷ]` distribution."""
    mix, outcomes = total(joints, 3), total(joints, 2)
    shares = ratio(mix, total(mix, 1)[:, None], undefined=0).swapaxes(1, 2)
    # Clients and groups without rows keep rates and tilts of 1, so that nothing divides by zero.
    absent = total(outcomes, 2)[..., None] == 0
    tilts = np.ones_like(outcomes)
    rates = settled = np.ones((len(joints), *joints.shape[2:]))
    lower, upper = np.zeros(len(joints)), np.full(len(joints), np.inf)
    with working("solving for unique disparity", steps) as work, np.errstate(all="ignore"):
        for step in range(1, steps + 1):
            reach = (mix / (tilts @ rates.swapaxes(1, 2))) @ rates
            tilts = np.where(absent, 1, ratio(outcomes, reach, undefined=0))
            tilts /= tilts.max(axis=2, keepdims=True)
            reached = rates * ((shares / (rates @ tilts.swapaxes(1, 2))) @ tilts)
            reached = np.maximum(reached, _LEAST_RATE)
            # Nesterov's momentum, in the logarithms.
            rates = reached * (reached / settled) ** ((step - 1) / (step + 9))
            rates = np.maximum(rates / total(rates, 2)[..., None], _LEAST_RATE)
            settled, work.done = reached, step
            if step % _STEPS_BETWEEN_PROOFS == 0:
                scale = mix / (tilts @ reached.swapaxes(1, 2))
                candidate = scale[..., None] * tilts[:, :, None] * reached[:, None]
                lower = np.fmax(lower, lower_bound(tilts, reached, mix, outcomes))
                upper = np.fmin(upper, upper_bound(candidate, mix, outcomes))
                if (upper - lower <= tolerance).all():
                    break
    return lower, upper
