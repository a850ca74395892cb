"""Unique information for any number of groups, with a proof of how close the answer is.

The optimum has the form Q(ŷ | z, s) ∝ m(ŷ | s) exp θ(z, ŷ), where θ and m ≥ 0 solve

    max_θ min_m  Σ θ p(z,ŷ) − Σ p(z,s) ln Σ_ŷ m exp θ + Σ_s p(s) (Σ_ŷ m − 1).

Two methods look for that saddle point, and `lower_bound` and `upper_bound` hold whatever produced
the candidate. Arrays have a leading axis of tables. `mix` is p(z, s) and `outcomes` is p(z, ŷ).
"""

from typing import NamedTuple

import numpy as np

from fl_fair.analysis.information import information_mass
from fl_fair.core.arrays import Floats, ratio, total
from fl_fair.core.progress import working

# The largest distance between the two bounds, in bits, at which an answer is returned.
ACCEPTED_GAP = 5e-7

MAX_STEPS = 150
_LARGEST_TILT_STEP = 1.0
_TO_THE_BOUNDARY = 0.99

_STEPS_BETWEEN_PROOFS = 50
# In scaling, no rate falls so far that it underflows, or cannot come back.
_LEAST_RATE = 1e-12


class _Point(NamedTuple):
    mix: Floats  # p(z, s)
    outcomes: Floats  # p(z, ŷ)
    tilts: Floats  # exp θ(z, ŷ)
    rates: Floats  # m(ŷ | s)
    slacks: Floats  # the multipliers of m ≥ 0
    centring: Floats  # the share of m · slack that the next step aims to keep


def solve_many_groups(joints: Floats, tolerance: float) -> tuple[Floats, Floats]:
    """Proven lower and upper bounds in bits for each `[z, s, ŷ]` distribution, by Newton's method.

    The Hessian is block diagonal in θ and in m, so a step costs time linear in the clients.
    """
    lower, upper = np.zeros(len(joints)), np.full(len(joints), np.inf)
    active = np.arange(len(joints))
    point = _start(joints)
    # A step that overflows only yields bounds that are ignored.
    with working("solving for unique disparity") as work, np.errstate(all="ignore"):
        for _ in range(MAX_STEPS):
            work.done += 1
            mix, outcomes, tilts, rates, slacks, _ = point
            choices = tilts[:, :, None] * rates[:, None]
            choices /= (tilts @ rates.swapaxes(1, 2))[..., None]
            barrier = (rates * slacks).mean(axis=(1, 2))
            if barrier.min() < 10 * tolerance:
                low = lower_bound(tilts, rates, mix, outcomes)
                high = upper_bound(mix[..., None] * choices, mix, outcomes)
                sound = np.isfinite(low + high + barrier)
                lower[active[sound]] = np.maximum(lower[active], low)[sound]
                upper[active[sound]] = np.minimum(upper[active], high)[sound]
                going = sound & (upper[active] - lower[active] > tolerance)
                if not going.any():
                    break
                if not going.all():
                    point = _Point(*(part[going] for part in point))
                    active, choices, barrier = active[going], choices[going], barrier[going]
            target = np.maximum(point.centring * barrier, tolerance / (10 * joints.shape[3]))
            try:
                point = _step(point, choices, target[:, None, None])
            except np.linalg.LinAlgError:
                break
    return lower, upper


def _start(joints: Floats) -> _Point:
    """The optimum if the clients told nothing about the group, moved off the boundary."""
    mix, outcomes = total(joints, 3), total(joints, 2)
    overall = total(outcomes, 1)[:, None] + 1e-3
    tilts = ratio(outcomes, total(outcomes, 2)[..., None], undefined=1) / overall
    rates = np.repeat(overall, mix.shape[2], axis=1)
    slacks = 0.1 * overall.min(axis=2, keepdims=True) ** 0.5 / rates
    return _Point(mix, outcomes, tilts, rates, slacks, np.full(len(joints), 0.3))


def _step(point: _Point, choices: Floats, target: Floats) -> _Point:
    """One damped step in θ, in m relative to itself, and in the slacks."""
    mix, outcomes, tilts, rates, slacks, _ = point
    identity = np.eye(rates.shape[2])
    joint = mix[..., None] * choices
    sizes = total(mix, 1)[..., None]
    reached = total(joint, 2)

    # coupling[t, z, ŷ, s, ŷ'] = p(z,s) times the covariance of the prediction's indicators.
    by_class = np.ascontiguousarray(joint.swapaxes(2, 3))
    coupling = by_class[..., None] * (identity[:, None] - choices[:, :, None])
    # Adding a constant to a group's θ changes nothing, so the outer product pins it down.
    shares = ratio(outcomes, total(outcomes, 2)[..., None], undefined=0)
    group_blocks = reached[..., None] * identity - by_class @ choices
    group_blocks += outcomes[..., None] * shares[:, :, None]
    group_blocks += np.where(outcomes > 0, 1e-13 * outcomes, 1)[..., None] * identity
    client_blocks = joint.transpose(0, 2, 3, 1) @ choices.swapaxes(1, 2)
    client_blocks += np.where(sizes > 0, sizes * rates * slacks, 1)[..., None] * identity

    group_side = outcomes - reached
    client_side = total(joint, 1) + sizes * (target - rates)
    if mix.shape[1] <= mix.shape[2]:
        tilt_step, rate_step = _eliminate(
            group_blocks, client_blocks, coupling, group_side, client_side
        )
    else:
        rate_step, tilt_step = _eliminate(
            client_blocks, group_blocks, -coupling.transpose(0, 3, 4, 1, 2), client_side, group_side
        )
    slack_step = target / (rates * slacks) - 1 - rate_step

    shrinking = -np.minimum(rate_step, slack_step).min(axis=(1, 2)) / _TO_THE_BOUNDARY
    tilting = abs(tilt_step).max(axis=(1, 2)) / _LARGEST_TILT_STEP
    length = 1 / np.maximum(np.maximum(shrinking, tilting), 1)
    scale = length[:, None, None]
    return point._replace(
        tilts=tilts * np.exp(scale * tilt_step),
        rates=rates * (1 + scale * rate_step),
        slacks=slacks * (1 + scale * slack_step),
        centring=np.clip((1 - length) ** 2, 0.1, 0.8),
    )


def _eliminate(
    few: Floats, many: Floats, coupling: Floats, few_side: Floats, many_side: Floats
) -> tuple[Floats, Floats]:
    """Solve F x + B y = f and M y − Bᵀ x = g for block-diagonal F and M, by removing y."""
    tables, blocks, classes = few_side.shape
    size = blocks * classes
    flat = coupling.reshape(tables, size, -1)
    inverses = np.linalg.inv(many)
    reach = inverses @ flat.swapaxes(1, 2).reshape(tables, -1, classes, size)
    reach = reach.reshape(tables, -1, size)
    alone = (inverses @ many_side[..., None]).reshape(tables, -1, 1)
    system = flat @ reach
    np.einsum("tiaib->tiab", system.reshape(tables, blocks, classes, blocks, classes))[...] += few
    x = np.linalg.solve(system, few_side.reshape(tables, size, 1) - flat @ alone).astype(float)
    return x.reshape(few_side.shape), (alone + reach @ x).reshape(many_side.shape)


def solve_by_scaling(joints: Floats, tolerance: float, steps: int) -> tuple[Floats, Floats]:
    """The same bounds for tables too wide for Newton's method, by alternating minimisation.

    A step scales exp θ towards each group's predictions, and then sets m to what each client
    reaches, so it costs four products of thin matrices. The last digits come slowly.
    """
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
