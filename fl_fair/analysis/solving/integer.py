"""A program of gaps or ratios with one option for each choice, through HiGHS."""

import numpy as np
from numpy.typing import NDArray

from fl_fair.analysis.solving.conic import rate_matrix
from fl_fair.analysis.solving.program import Program
from fl_fair.core.arrays import Floats

# The search ends by its nodes and no clock, so that a table gets the same rule on every machine.
_NODES = 50


def solve(
    program: Program, gain: Floats, allowed: NDArray[np.bool_], leeway: float
) -> Floats | None:
    """An `x` of zeros and ones with a good `gain`, among the `allowed` options. It is not trusted.

    It may miss the program's volume by `leeway`.
    """
    from scipy import sparse
    from scipy.optimize import Bounds, LinearConstraint, milp

    columns = np.flatnonzero(allowed)
    # The unknowns are the allowed options, and then each side's levels.
    choice = columns // gain.shape[-1]
    rates = [sparse.csr_array((np.ones(len(columns)), (choice, np.arange(len(columns)))))]
    levels = [sparse.csr_array((rates[0].shape[0], 0))]
    least, most = [np.ones(rates[0].shape[0])], [np.ones(rates[0].shape[0])]
    if (volume := program.choices.problem.volume) is not None:
        rates.append(sparse.csr_array(program.choices.volumes().flat[columns][None]))
        levels.append(sparse.csr_array((1, 0)))
        least.append(np.array([volume - leeway]))
        most.append(np.array([volume + leeway]))
    for side in program.sides:
        live = np.flatnonzero(np.broadcast_to(side.weights, side.shape))
        block = np.unravel_index(live, side.shape)[0]
        coefficient, margin = (each[0, block] for each in side.band)
        level = np.unique(live // side.shape[-1], return_inverse=True)[1]
        own = sparse.csr_array((-np.ones(len(live)), (np.arange(len(live)), level)))
        rates += [rate_matrix(side.features, pooled=side.scope == "global")[live][:, columns]] * 2
        levels.append(sparse.vstack([own, own * coefficient[:, None]]))
        least += [np.full(len(live), -np.inf), np.zeros(len(live))]
        most += [margin, np.full(len(live), np.inf)]
    matrix = sparse.hstack([sparse.vstack(rates), sparse.block_diag(levels)])
    whole = np.arange(matrix.shape[1]) < len(columns)
    found = milp(
        np.pad(-gain.flat[columns], (0, len(whole) - len(columns))),
        constraints=LinearConstraint(matrix, np.concatenate(least), np.concatenate(most)),
        integrality=whole,
        bounds=Bounds(0, 1),
        options={"node_limit": _NODES, "mip_rel_gap": 5e-4},
    )
    if found.x is None:
        return None
    x = np.zeros(gain.shape)
    x.flat[columns] = found.x[whole].round()
    return x
