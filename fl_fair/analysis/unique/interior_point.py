"""Unique information for any number of groups, by Newton's method on a saddle point.

The optimum has the form Q(ŷ | z, s) ∝ m(ŷ | s) exp θ(z, ŷ), where θ and m ≥ 0 solve

    max_θ min_m  Σ θ p(z,ŷ) − Σ p(z,s) ln Σ_ŷ m exp θ + Σ_s p(s) (Σ_ŷ m − 1).

The Hessian is block diagonal in θ and in m, so a step costs time linear in the clients. Many
tables are solved at once, along a leading axis.
"""

from typing import NamedTuple

import numpy as np

from fl_fair.analysis.unique.certificate import lower_bound, upper_bound
from fl_fair.core.arrays import Floats, ratio, total
from fl_fair.core.progress import working

MAX_STEPS = 150
_LARGEST_TILT_STEP = 1.0
_TO_THE_BOUNDARY = 0.99


class _Point(NamedTuple):
    mix: Floats  # p(z, s)
    outcomes: Floats  # p(z, ŷ)
    tilts: Floats  # exp θ(z, ŷ)
    rates: Floats  # m(ŷ | s)
    slacks: Floats  # the multipliers of m ≥ 0
    centring: Floats  # the share of m · slack that the next step aims to keep


def solve_many_groups(joints: Floats, tolerance: float) -> tuple[Floats, Floats]:
    """Proven lower and upper bounds, in bits, for each `[z, s, ŷ]` distribution."""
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
