"""The parts of a program as the interior-point method sees them.

Each part supplies or demands rates, at prices that the method moves until the two balance. A part
eliminates its own unknowns from Newton's equations, which leaves a symmetric matrix over the
prices. Arrays are `[budget, block, ...]`.
"""

from abc import ABC, abstractmethod

import numpy as np

from fl_fair.analysis.solving.program import Side
from fl_fair.core.arrays import Floats, ratio

State = dict[str, Floats]


class Part(ABC):
    """`pairs` names the unknowns that stay positive, each with its dual.

    The product of a pair is steered to `state[name + "_weight"]` times a number that falls to 0.
    Whatever depends on the table is in `state` too, so that a batch may hold several tables.
    """

    pairs: tuple[tuple[str, str], ...]
    state: State
    blocks: int
    width: int

    @abstractmethod
    def linearise(self, prices: Floats) -> Floats:
        """How much the balance falls as the prices rise."""

    @abstractmethod
    def respond(self, change: Floats, targets: State) -> State:
        """The step that goes with a change in prices, and that adds `targets` to the products."""

    @abstractmethod
    def balance(self, step: State) -> Floats:
        """Supply less demand after the step, to first order."""

    def advance(self, step: State, length: Floats) -> None:
        for name, change in step.items():
            self.state[name] = self.state[name] + along(length, change) * change


def along(per_budget: Floats, array: Floats) -> Floats:
    """One number a budget, shaped to broadcast against `array`."""
    return per_budget.reshape(-1, *[1] * (array.ndim - 1))


def _sum(array: Floats) -> Floats:
    # Much faster than `sum` along a short last axis.
    return np.einsum("...i->...", array)[..., None]


def _repeat(size: int, **arrays: Floats) -> State:
    return {name: np.repeat(array[None], size, axis=0) for name, array in arrays.items()}


def _fixed(size: int, **arrays: Floats) -> State:
    return {name: np.broadcast_to(array, (size, *array.shape)) for name, array in arrays.items()}


class Mixtures(Part):
    """Distributions `x` over options, with each option's shortfall from the best as the dual."""

    pairs = (("x", "shortfall"),)

    def __init__(self, size: int, gain: Floats, features: Floats, weights: Floats) -> None:
        self.blocks, _, options, self.width = features.shape
        x = np.full(gain.shape, 1 / options)
        shortfall = gain.max(axis=-1, keepdims=True) - gain + weights[..., None]
        self.state = _repeat(size, x=x, shortfall=shortfall, x_weight=x * weights[..., None])
        self.state |= _fixed(size, features=features)

    def linearise(self, prices: Floats) -> Floats:
        self.give = self.state["x"] / self.state["shortfall"]
        self.share = self.give / _sum(self.give)
        features = self.state["features"]
        self.centred = features - self.share[..., None, :] @ features
        flat = (*self.give.shape[:2], -1, self.width)
        scaled = (self.centred * np.sqrt(self.give)[..., None]).reshape(flat)
        self.centred = self.centred.reshape(flat)
        return scaled.swapaxes(-1, -2) @ scaled

    def respond(self, change: Floats, targets: State) -> State:
        push = targets["x"] / self.state["shortfall"]
        charge = (self.centred @ change[..., None]).reshape(push.shape)
        shortfall = charge + _sum(push) / _sum(self.give)
        x = push - self.give * shortfall
        # Rounding is largest for the leading option, so take the error in the sum out there.
        return {"x": x - self.share * _sum(x), "shortfall": shortfall}

    def balance(self, step: State) -> Floats:
        x = self.state["x"] + step["x"]
        features = self.state["features"].reshape(*x.shape[:2], -1, self.width)
        return (x.reshape(*x.shape[:2], 1, -1) @ features)[..., 0, :]

    def advance(self, step: State, length: Floats) -> None:
        super().advance(step, length)
        self.state["x"] /= _sum(self.state["x"])


class Rates(Part):
    """Rates that lie near a `level` for each slice and class, whose dual is `slack`."""

    def __init__(self, size: int, side: Side, importance: Floats) -> None:
        self.blocks, slices, classes, groups = side.shape
        self.rates = self.width = slices * classes * groups
        self.shape = (-1, *side.shape)
        live = (side.weights > 0).astype(np.float64)
        level = np.full((self.blocks, slices, classes, 1), 1 / max(classes, 2))
        weight = level * importance[:, None, None, None] / slices
        # Where nothing is compared, a fixed slack lets the level fade away.
        idle = weight * (_sum(live) == 0)
        self.state = _repeat(size, level=level, slack=weight / level, level_weight=weight)
        self.state |= _fixed(size, weights=side.weights, live=live, idle=idle)

    def _matrix(self, diagonal: Floats, direction: Floats, drag: Floats | float = 0) -> Floats:
        """diag(diagonal) + direction·directionᵀ / (slack / level + drag), by slice and class."""
        self.give = self.state["level"] / (self.state["slack"] + drag * self.state["level"])
        groups = self.shape[-1]
        lead = diagonal.shape[:2]
        outer = (self.give * direction)[..., None] * direction[..., None, :]
        outer = outer.reshape(*lead, -1, groups, groups)
        matrix = np.zeros((*lead, self.width, self.width))
        for position, start in enumerate(range(0, self.rates, groups)):
            matrix[..., start : start + groups, start : start + groups] = outer[:, :, position]
        np.einsum("...ii->...i", matrix)[..., : self.rates] += diagonal.reshape(*lead, -1)
        return matrix

    def _by_rate(self, prices: Floats) -> Floats:
        return prices[..., : self.rates].reshape(self.shape)


class Band(Rates):
    """a = coefficient·level + room·above, where above + below = 1 + tie·(level − 1).

    For a gap, `tie` is 0 and `above` lies from 0 to 1. For a ratio, `tie` is 1, so the band widens
    with the level. Counting in units of `room` keeps tiny limits exact.
    """

    def __init__(self, size: int, side: Side, importance: Floats) -> None:
        super().__init__(size, side, importance)
        self.pairs = (("level", "slack"),)
        self.open = bool(side.limits.any())
        if self.open:
            state = self.state
            self.pairs += (("above", "above_dual"), ("below", "below_dual"))
            coefficient, room = (
                each[..., None, None, None] for each in (side.band[0], side.limits)
            )
            tie = state["live"] * (coefficient < 1)
            half = (1 + tie * (state["level"] - 1)) / 2
            weight = np.full(half.shape, 0.5) * state["level_weight"] / side.shape[-1]
            state |= {"coefficient": coefficient, "room": room, "tie": tie}
            for name in ("above", "below"):
                state |= {name: half, f"{name}_dual": weight / half, f"{name}_weight": weight}

    def linearise(self, prices: Floats) -> Floats:
        state, prices = self.state, self._by_rate(prices)
        self.error = state["idle"] - state["slack"]
        if not self.open:
            self.error -= _sum(prices)
            return self._matrix(np.zeros_like(prices), state["live"])
        tie = state["tie"]
        self.error -= _sum(state["coefficient"] * prices + tie * state["below_dual"])
        low, high = (state[f"{name}_dual"] / state[name] for name in ("above", "below"))
        self.stiffness = low + high
        # How far a rate follows the top of the band as the level rises.
        self.follow = tie * high / self.stiffness
        self.direction = state["live"] * state["coefficient"] + state["room"] * self.follow
        diagonal = state["live"] * state["room"] ** 2 / self.stiffness
        return self._matrix(diagonal, self.direction, _sum(self.follow * low))

    def respond(self, change: Floats, targets: State) -> State:
        state, change = self.state, self._by_rate(change)
        if not self.open:
            slack = self.error - _sum(change)
            return {"slack": slack, "level": targets["level"] / state["slack"] - self.give * slack}
        down = targets["below"] / state["below"]
        push = targets["above"] / state["above"] - down
        pull = self.error - _sum(self.direction * change + state["tie"] * down + self.follow * push)
        level = self.give * (targets["level"] / state["level"] - pull)
        above = (state["room"] * change + push) / self.stiffness + self.follow * level
        step = {"level": level, "above": above, "below": state["tie"] * level - above}
        for name in ("above", "below"):
            dual = f"{name}_dual"
            step[dual] = (targets[name] - state[dual] * step[name]) / state[name]
        charge = state["coefficient"] * change + state["tie"] * step["below_dual"]
        return step | {"slack": self.error - _sum(charge)}

    def balance(self, step: State) -> Floats:
        state = self.state
        rates = state["level"] + step["level"]
        if self.open:
            rates = state["coefficient"] * rates + state["room"] * (state["above"] + step["above"])
        return -(rates * state["live"]).reshape(*rates.shape[:2], -1)


class Information(Rates):
    """a = level·exp(φ), at the prices θ = μ·p·φ, with Σ level·κ(φ) + `spare` = the limit.

    Here φ is the `lift`, μ the `multiplier`, and κ = Σ_z p·(φ·exp φ − exp φ + 1). Keeping φ as an
    unknown of its own spares the subtraction of nearly equal rates, so tiny budgets stay exact.
    The last price is μ, unless it is a fixed penalty.
    """

    def __init__(self, size: int, side: Side, importance: Floats) -> None:
        super().__init__(size, side, importance)
        self.pairs = (("level", "slack"),)
        self.state |= _fixed(size, inverse=ratio(1.0, side.weights, undefined=0.0))
        self.state |= {"lift": np.zeros((size, *side.shape))}
        limits = side.limits[:, :, None, None, None]
        self.limited = side.kind == "information"
        if not self.limited:
            self.state["multiplier"] = limits
            return
        self.pairs += (("spare", "multiplier"),)
        self.width += 1
        self.sharing = self.blocks // limits.shape[1]
        limits = np.maximum(limits, 1e-20)
        # Accuracy grows with about the square root of the budget, so this is about its slope.
        multiplier = 1 / np.sqrt(limits)
        if side.scope == "each":
            multiplier = multiplier * importance[:, None, None, None]
        self.state |= {"limit": limits, "spare": limits, "multiplier": multiplier}
        self.state["spare_weight"] = limits * multiplier

    def linearise(self, prices: Floats) -> Floats:
        state = self.state
        lift, multiplier = state["lift"], state["multiplier"]
        excess = np.expm1(lift)
        self.factor = (1 + excess) * state["live"]
        series = lift * lift * (1 / 2 + lift * (1 / 3 + lift / 8))
        divergence = np.where(np.abs(lift) < 1e-4, series, lift * (1 + excess) - excess)
        self.cost = _sum(state["weights"] * divergence)
        self.drift = self._by_rate(prices) * state["inverse"] / multiplier - lift
        self.error = state["idle"] - state["slack"] - multiplier * _sum(state["weights"] * excess)
        self.rate = state["level"] * self.factor
        matrix = self._matrix(self.rate * state["inverse"] / multiplier, self.factor)
        if self.limited:
            bend = self.rate * lift / multiplier
            border = -(bend + self.give * self.cost * self.factor).reshape(*lift.shape[:2], -1)
            matrix[..., -1, :-1] = matrix[..., :-1, -1] = border
            corner = _sum(bend * state["weights"] * lift) + self.give * self.cost**2
            matrix[..., -1, -1] = self._by_block(corner, state["spare"] / multiplier)
        return matrix

    def respond(self, change: Floats, targets: State) -> State:
        state, step = self.state, {}
        multiplier = state["multiplier"]
        lift = self.drift + self._by_rate(change) * state["inverse"] / multiplier
        slack = self.error
        if self.limited:
            rise = step["multiplier"] = change[:, : multiplier.shape[1], -1, None, None, None]
            step["spare"] = (targets["spare"] - state["spare"] * rise) / multiplier
            lift = lift - state["lift"] * rise / multiplier
            slack = slack - rise * _sum(state["weights"] * np.expm1(state["lift"]))
        slack = slack - multiplier * _sum(state["weights"] * self.factor * lift)
        level = targets["level"] / state["slack"] - self.give * slack
        return step | {"lift": lift, "slack": slack, "level": level}

    def balance(self, step: State) -> Floats:
        state = self.state
        level = state["level"] + step["level"]
        rates = level * self.factor + self.rate * step["lift"]
        balance = -rates.reshape(*rates.shape[:2], -1)
        if not self.limited:
            return balance
        used = level * self.cost + _sum(self.rate * state["weights"] * state["lift"] * step["lift"])
        over = self._by_block(used, state["spare"] + step["spare"] - state["limit"])
        return np.concatenate([balance, over[..., None]], axis=-1)

    def advance(self, step: State, length: Floats) -> None:
        # The step is taken in exp(φ), where the equations are closer to linear.
        growth = along(length, step["lift"]) * step["lift"]
        self.state["lift"] = self.state["lift"] + np.log1p(np.maximum(growth, -0.9))
        super().advance({name: step[name] for name in step if name != "lift"}, length)

    def _by_block(self, by_class: Floats, by_limit: Floats) -> Floats:
        return np.einsum("bstkz->bs", by_class) + by_limit[..., 0, 0, 0] / self.sharing
