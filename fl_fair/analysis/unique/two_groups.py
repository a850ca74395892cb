"""Unique information for two groups: exact, from the hull of two ROC curves."""

import numpy as np

from fl_fair.core.arrays import Floats, total

# A corner no further than rounding error above the hull is on it.
_ON_THE_HULL = 1e-14


def solve_two_groups(joint: Floats) -> float:
    """H(Z | S) − H(Z | J), where J is the join of S and Ŷ in the Blackwell order.

    A curve is held as its `[group, segment]` masses, steepest segment first.
    """
    clients = hull = _roc_segments(total(joint, 2))
    for corner in np.cumsum(_roc_segments(total(joint, 1)), axis=1).T[:-1]:
        hull = _extend(hull, corner)
    return _equivocation(clients) - _equivocation(hull)


def _roc_segments(masses: Floats) -> Floats:
    return masses.take(np.argsort(np.arctan2(masses[0], masses[1])), axis=1)


def _extend(hull: Floats, corner: Floats) -> Floats:
    """Replace the segments that `corner` lies above by the two that lead to it and from it."""
    ends = np.cumsum(hull, axis=1)
    width, height = hull
    above = width * (corner[1] - ends[1]) - height * (corner[0] - ends[0])
    covered = np.flatnonzero(above > _ON_THE_HULL * (width + height))
    if not covered.size:
        return hull
    first, last = covered[0], covered[-1]
    detour = np.column_stack([corner - ends[:, first] + hull[:, first], ends[:, last] - corner])
    return np.concatenate([hull[:, :first], np.maximum(detour, 0), hull[:, last + 1 :]], axis=1)


def _equivocation(masses: Floats) -> float:
    """The entropy of the group given the segment."""
    shares = np.divide(masses, masses[0] + masses[1], out=np.ones_like(masses), where=masses > 0)
    return -float(np.vdot(masses, np.log2(shares, out=shares)))
