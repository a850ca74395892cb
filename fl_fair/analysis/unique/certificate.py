"""Bounds on unique information that hold whatever produced the candidate solution.

Arrays have a leading axis of tables. `mix` is p(z, s) and `outcomes` is p(z, ŷ).
"""

import numpy as np

from fl_fair.analysis.information import information_mass
from fl_fair.core.arrays import Floats, ratio, total

# The largest distance between the two bounds, in bits, at which an answer is returned.
ACCEPTED_GAP = 5e-7


def upper_bound(candidate: Floats, mix: Floats, outcomes: Floats) -> Floats:
    """I_Q(Z; Ŷ | S) of the `[z, s, ŷ]` candidate, once it is moved onto both marginals."""
    joint = np.maximum(candidate, 0)
    joint *= np.minimum(ratio(mix, total(joint, 3), undefined=0), 1)[..., None]
    joint *= np.minimum(ratio(outcomes, total(joint, 2), undefined=0), 1)[:, :, None]
    # Both marginals now fall short by the same mass in each group, which a product fills.
    by_client = np.maximum(mix - total(joint, 3), 0)
    by_class = np.maximum(outcomes - total(joint, 2), 0)
    shares = ratio(by_class, total(by_class, 2)[..., None], undefined=0)
    joint += by_client[..., None] * shares[:, :, None]
    return information_mass(joint.swapaxes(1, 2)).sum(axis=1)


def lower_bound(tilts: Floats, rates: Floats, mix: Floats, outcomes: Floats) -> Floats:
    """The dual function at exp θ(z, ŷ) = `tilts`, given a guess m(ŷ | s) = `rates`.

    The dual holds max_m Σ_z p(z,s) ln Σ_ŷ m(ŷ) exp θ(z,ŷ) for each client. By Jensen's inequality
    the guess is short of that by at most p(s) ln max_ŷ Σ_z p(z|s) exp θ(z,ŷ) / Σ m exp θ.
    """
    sizes = total(mix, 1)
    norms = tilts @ rates.swapaxes(1, 2)
    slopes = np.divide(mix, norms, out=np.zeros_like(mix), where=mix > 0).swapaxes(1, 2) @ tilts
    shortfall = _weighted_log(sizes, ratio(slopes.max(axis=2), sizes))
    return _weighted_log(outcomes, tilts) - _weighted_log(mix, norms) - shortfall


def _weighted_log(weights: Floats, values: Floats) -> Floats:
    logarithms = np.log2(values, out=np.zeros_like(values), where=weights > 0)
    return (weights * logarithms).reshape(len(weights), -1).sum(axis=1)
