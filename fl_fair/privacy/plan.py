"""How a private run divides its budget among all that a client will release.

Each client works this out for itself, from the settings and its own noisy size.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from fl_fair.privacy.accounting import LEFT_OUT, SIZE, TEST, TRAIN, VALIDATION, Cost, compose
from fl_fair.privacy.coverage import Refusal
from fl_fair.settings.run import Privacy, Settings

WEIGHTS, SCORES = "weights", "score bins"

# Shares of epsilon. DP-SGD gets what they leave of the training rows' budget.
_SIZE_SHARE = 0.03
# These rows are in no other release, but a run that is stopped for them has spent this much.
_LEFT_OUT_SHARE = 0.2
_SCORES_SHARE = {"training_and_validation": 0.25, "validation": 0.8}
_STEERING_SHARE = 0.1  # over √rounds, for each round's counts of training rows
# The delivered model's audit gets this many times as much as all earlier rounds together.
_AUDIT_WEIGHT = 3
# Keeps rounding from carrying a sum of shares over the budget.
_ALMOST = 1 - 1e-9


def counts_kind(part: str, *, ruled: bool) -> str:
    return f"{part} counts under the rule" if ruled else f"{part} counts"


def size_cost(privacy: Privacy) -> Cost:
    return Cost(kind=SIZE, parts=(TRAIN,), epsilon=_SIZE_SHARE * privacy.epsilon)


def left_out_cost(privacy: Privacy) -> Cost:
    return Cost(kind=LEFT_OUT, parts=(LEFT_OUT,), epsilon=_LEFT_OUT_SHARE * privacy.epsilon)


def check_delta(privacy: Privacy, rows: int) -> None:
    """Refuse a δ that publishing a whole row would meet. `rows` is the noisy size."""
    if rows * privacy.delta >= 1:
        raise Refusal(
            f"With about {rows:,} training rows at a client, privacy.delta={privacy.delta:g} "
            "would allow whole rows to leak. Set privacy.delta="
            f"{10 ** math.floor(math.log10(0.1 / rows)):g}."
        )


class Plan:
    """The cost of each release. With `steered`, a method sees counts of the training rows."""

    def __init__(self, settings: Settings, *, steered: bool) -> None:
        assert settings.privacy is not None
        self._settings, self._privacy, self._steered = settings, settings.privacy, steered
        self._multipliers: dict[int, float] = {}

    def counts(self, kind: str, number: int = 0) -> Cost:
        """The cost of a table in that round, or in round 0 if it belongs to the rule."""
        if (kind, number) not in self._tables:
            raise Refusal(f"This run's privacy budget has no share for {kind} in round {number}.")
        return self._tables[kind, number]

    def training(self, number: int, rows: int) -> Cost:
        """A round of DP-SGD, with the least noise that lets every round fit in the budget."""
        from scipy.optimize import brentq  # A client that only introduces itself need not wait.

        training, privacy = self._settings.training, self._privacy
        if not 1 <= number <= self._settings.rounds:
            raise Refusal(f"This run's privacy budget has no share for a round {number}.")
        check_delta(privacy, rows)
        batches = max(1, round(rows / training.batch_size))
        steps = training.epochs * batches
        cost = Cost(kind=WEIGHTS, round=number, parts=(TRAIN,), steps=steps, rate=1 / batches)
        if batches not in self._multipliers:
            others = [size_cost(privacy), *(c for c in self._tables.values() if TRAIN in c.parts)]

            def excess(logarithm: float) -> float:
                rounds = [replace(cost, multiplier=math.exp(logarithm))] * self._settings.rounds
                return compose(others + rounds, privacy.delta).epsilon - privacy.epsilon

            least, most = math.log(0.1), math.log(1e5)
            if excess(most) > 0:
                raise Refusal(
                    "The privacy budget is too small for any training. Raise privacy.epsilon or "
                    "privacy.delta, or lower rounds."
                )
            found = least if excess(least) <= 0 else brentq(excess, least, most, xtol=1e-4)
            self._multipliers[batches] = math.exp(found + 2e-4)
        return replace(cost, multiplier=self._multipliers[batches])

    @cached_property
    def _tables(self) -> dict[tuple[str, int], Cost]:
        settings, epsilon = self._settings, self._privacy.epsilon * _ALMOST
        rounds, costs, scores = range(1, settings.rounds + 1), [], 0.0
        if settings.postprocess is not None:
            fit_on = settings.postprocess.fit_on
            scores = epsilon * _SCORES_SHARE[fit_on]
            parts = (VALIDATION,) if fit_on == "validation" else (TRAIN, VALIDATION)
            costs.append(Cost(kind=SCORES, parts=parts, epsilon=scores))
        if self._steered:
            kind, each = counts_kind(TRAIN, ruled=False), _STEERING_SHARE / math.sqrt(len(rounds))
            costs += [
                Cost(kind=kind, round=number, parts=(TRAIN,), epsilon=each * epsilon)
                for number in rounds
            ]
        costs += self._audits(TEST, rounds, epsilon)
        validated = rounds if settings.training.validates else rounds[-1:]
        costs += self._audits(VALIDATION, validated, epsilon - scores)
        return {(cost.kind, cost.round): cost for cost in costs}

    def _audits(self, part: str, rounds: range, epsilon: float) -> Iterator[Cost]:
        """Divide a held-out part's budget among the rounds and the test of the rule."""
        training, ruled = self._settings.training, self._settings.postprocess is not None
        weights = {number: 1 / (len(rounds) - 1) for number in rounds[:-1]}
        weights[rounds[-1]] = 1 if ruled else _AUDIT_WEIGHT
        if training.keep == "best" or training.patience is not None:  # Any round may be delivered.
            weights = dict.fromkeys(rounds, sum(weights.values()) / len(rounds))
        if ruled:
            weights[0] = _AUDIT_WEIGHT
        total = sum(weights.values())
        for number, weight in weights.items():
            kind = counts_kind(part, ruled=number == 0)
            yield Cost(kind=kind, round=number, parts=(part,), epsilon=epsilon * weight / total)
