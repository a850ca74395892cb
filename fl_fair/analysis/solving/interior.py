"""A primal-dual interior-point method (Mehrotra's) whose cost grows in step with the clients.

Newton's equations couple the clients only through a few shared prices. So each step solves one
small system a client, all as one array, and then a Schur complement for the shared prices.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fl_fair.analysis.solving.parts import Band, Information, Mixtures, Part, State, along
from fl_fair.analysis.solving.program import Candidate, Program
from fl_fair.core.arrays import Floats
from fl_fair.core.progress import working

# Takes a budget's position and a candidate for it, and says whether that budget is done.
Offer = Callable[[int, Candidate], bool]


@dataclass(frozen=True)
class Pace:
    """How near the boundary a step goes, how far it may aim, and how much it is damped."""

    reach: float = 0.99
    least_centring: float = 1e-3
    steps: int = 80
    ridge: float = 1e-14


def solve(program: Program, offer: Offer, *, pace: Pace, precision: float) -> None:
    """Offer each budget's iterates, from when their duality gap is below `precision`."""
    solve_together([program], offer, pace=pace, precision=precision)


def solve_together(
    programs: Sequence[Program], offer: Offer, *, pace: Pace, precision: float
) -> None:
    """`solve` for programs with one `layout`. Their budgets are numbered through."""
    method = _Method(programs[0])
    if len(programs) > 1:
        method.join([_Method(program) for program in programs[1:]])
    active = np.arange(len(method.prices))
    # A gap far below what is needed only adds rounding, while the other equations catch up.
    floor = np.full(len(active), precision / 5)
    with working("solver") as work, np.errstate(all="ignore"):
        for remaining in reversed(range(pace.steps)):
            work.done += 1
            try:
                method.step(pace, floor)
            except np.linalg.LinAlgError:
                return
            gap = method.gap()
            floor[gap < precision] *= 0.6
            done = ~np.isfinite(gap) | (floor < precision * 1e-6)
            for position in np.flatnonzero((gap < precision) | (remaining == 0)).tolist():
                done[position] |= offer(int(active[position]), method.candidate(position))
            if done.all():
                return
            if done.any():
                active, floor = active[~done], floor[~done]
                method.keep(~done)


class _Method:
    """Prices are `[budget, client, row]`. The rows from `own` on are the same for all clients."""

    def __init__(self, program: Program) -> None:
        self.program = program
        size, choices = program.size, program.choices
        # Weighting each unknown by its mass keeps the number of steps from growing with the
        # clients. A cell without much mass can still bind a gap, so none is left at nothing.
        weights = (choices.mass + 1 / choices.mass.size) / 2
        self.parts: list[Part] = []
        self.rows: list[slice] = []
        features: list[Floats] = []
        self.own = width = 0
        for side in program.sides:
            importance = np.ones(1) if side.scope == "global" else weights.sum(axis=1)
            part = (Band if side.is_linear else Information)(size, side, importance)
            self._add(part, width)
            features += [side.features, np.zeros((*choices.gain.shape, part.width - part.rates))]
            if side.scope != "global":
                self.own = width + (part.width if side.scope == "each" else part.rates)
            width += part.width
        if program.hull is not None:
            garblings = -program.hull.points
            even = np.full(garblings.shape[:2], 1 / garblings.shape[1])
            self._add(Mixtures(size, np.zeros(garblings.shape[:3]), garblings, even), width)
            features.append(program.hull.features)
        self._add(Mixtures(size, choices.gain, np.concatenate(features, axis=-1), weights), 0)
        self.prices = np.zeros((size, len(weights), self.parts[-1].width))
        self.ridge: Floats | None = None
        self.weight: Floats = np.sum(
            [
                _per_budget(part.state[f"{name}_weight"])
                for part in self.parts
                for name, _ in part.pairs
            ],
            axis=0,
        )

    def _add(self, part: Part, start: int) -> None:
        self.parts.append(part)
        self.rows.append(slice(start, start + part.width))

    def gap(self, steps: list[State] | None = None, length: Floats | None = None) -> Floats:
        """The sum of the pairs' products, now or after a step."""
        result = np.zeros(len(self.prices))
        for position, part in enumerate(self.parts):
            for pair in part.pairs:
                values = [part.state[name] for name in pair]
                if steps is not None and length is not None:
                    shaped = along(length, values[0])
                    values = [part.state[name] + shaped * steps[position][name] for name in pair]
                result += _per_budget(values[0] * values[1])
        return result

    def step(self, pace: Pace, floor: Floats) -> None:
        self._linearise(pace.ridge)
        gap = self.gap()
        targets = [
            {name: -part.state[name] * part.state[dual] for name, dual in part.pairs}
            for part in self.parts
        ]
        _, guesses = self._direction(targets)
        reached = self.gap(guesses, np.minimum(self._longest(guesses), 1))
        aim = np.clip((reached / gap) ** 3, pace.least_centring, 1) * gap
        aim = np.maximum(aim, floor) / self.weight
        for part, target, guess in zip(self.parts, targets, guesses, strict=True):
            for name, dual in part.pairs:
                weight = part.state[f"{name}_weight"]
                target[name] += along(aim, weight) * weight - guess[name] * guess[dual]
        change, steps = self._direction(targets)
        length = np.minimum(pace.reach * self._longest(steps), 1)
        self.prices = self.prices + along(length, change) * change
        for part, step in zip(self.parts, steps, strict=True):
            part.advance(step, length)

    def _linearise(self, ridge: float) -> None:
        own = self.own
        matrix = self.parts[-1].linearise(self.prices)
        # A part of one block joins the first client: only the sum over clients counts there.
        for part, rows in zip(self.parts[:-1], self.rows, strict=False):
            blocks = slice(part.blocks)
            matrix[:, blocks, rows, rows] += part.linearise(self.prices[:, blocks, rows])
        # Rates sum to 1 and many cells are empty, so rows repeat or vanish. A ridge settles them.
        diagonal = np.einsum("...ii->...i", matrix)
        if self.ridge is None:
            self.ridge = 10 * ridge * diagonal
            self.ridge[..., :own] += diagonal[..., :own] == 0
            self.ridge[:, 0, own:] += diagonal[..., own:].sum(axis=1) == 0
        diagonal += ridge * diagonal + self.ridge
        self.blocks, self.border = matrix[..., :own, :own], matrix[..., :own, own:]
        self.coupling = np.linalg.solve(self.blocks, self.border)
        self.schur = (matrix[..., own:, own:] - self.border.swapaxes(-1, -2) @ self.coupling).sum(1)

    def _direction(self, targets: list[State]) -> tuple[Floats, list[State]]:
        def respond(change: Floats) -> list[State]:
            return [
                part.respond(change[:, : part.blocks, rows], target)
                for part, rows, target in zip(self.parts, self.rows, targets, strict=True)
            ]

        balance = np.zeros_like(self.prices)
        for part, rows, step in zip(self.parts, self.rows, respond(balance), strict=True):
            balance[:, : part.blocks, rows] += part.balance(step)
        own, shared = balance[..., : self.own], balance[..., self.own :]
        # Not `einsum`: if clients have no prices of their own, it reads the memory behind the empty
        # arrays, and a NaN that was left there makes the method fail at random.
        rest = (shared - (own[..., None, :] @ self.coupling)[..., 0, :]).sum(axis=1)
        common = np.linalg.solve(self.schur, rest[..., None])[:, None]
        own[:] = np.linalg.solve(self.blocks, own[..., None] - self.border @ common)[..., 0]
        shared[:] = common[..., 0]
        return balance, respond(balance)

    def _longest(self, steps: list[State]) -> Floats:
        """The length at which the first unknown reaches zero.

        A multiplier divides the prices, so it may lose only nine tenths: more spoils the next step.
        """
        fastest = [
            (step[name] / part.state[name]).reshape(len(self.prices), -1).min(axis=1)
            / (0.9 if name == "multiplier" else 1)
            for part, step in zip(self.parts, steps, strict=True)
            for pair in part.pairs
            for name in pair
        ]
        return 1 / np.maximum(-np.min(fastest, axis=0), 1e-9)

    def join(self, others: list["_Method"]) -> None:
        """Take their budgets into this batch, before the first step."""
        methods = [self, *others]
        self.prices = np.concatenate([method.prices for method in methods])
        self.weight = np.concatenate([method.weight for method in methods])
        for alike in zip(*(method.parts for method in methods), strict=True):
            alike[0].state = {
                name: np.concatenate([part.state[name] for part in alike])
                for name in alike[0].state
            }

    def keep(self, kept: np.ndarray) -> None:
        assert self.ridge is not None
        self.prices, self.ridge, self.weight = (
            self.prices[kept],
            self.ridge[kept],
            self.weight[kept],
        )
        for part in self.parts:
            part.state = {name: array[kept] for name, array in part.state.items()}

    def candidate(self, position: int) -> Candidate:
        prices, multipliers = [], []
        for side, part, rows in zip(self.program.sides, self.parts, self.rows, strict=False):
            own = self.prices[position, : part.blocks, rows]
            prices.append(own[:, : side.features.shape[-1]].reshape(side.shape))
            multiplier = part.state.get("multiplier")
            multipliers.append(None if multiplier is None else multiplier[position].ravel())
        x = self.parts[-1].state["x"][position]
        if self.program.hull is None:
            return Candidate(x, prices, multipliers)
        garbling = self.parts[-2].state["x"][position]
        return Candidate(x, prices, multipliers, garbling, self.prices[position, 0, self.rows[-2]])


def _per_budget(array: Floats) -> Floats:
    return array.reshape(len(array), -1).sum(axis=1)
