"""Draws discrete Laplace noise exactly, with integer arithmetic only.

Floating-point samplers leave gaps in their output that can give a count away (Mironov 2012). This
is the rejection method of Canonne, Kamath and Steinke (2020), applied to whole arrays.
"""

import math
import secrets
from collections.abc import Callable
from typing import Annotated, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from fl_fair.core.validation import Number, Whole, validate

_Integers: TypeAlias = NDArray[np.int64]
_Source: TypeAlias = Callable[[int], bytes]

# Epsilon is rounded down to a multiple of 1 / _STEPS, so that the noise is never too small.
_STEPS = 2**40
LEAST_EPSILON, MOST_EPSILON = 1e-6, 1e6
_Epsilon = Annotated[Number, Field(ge=LEAST_EPSILON, le=MOST_EPSILON)]


def check_epsilon(epsilon: object, name: str = "epsilon") -> None:
    validate(name, epsilon, _Epsilon)


def laplace_variance(epsilon: float) -> float:
    """The variance of one draw, which is a little under 2 / epsilon²."""
    return 2 * math.exp(-epsilon) / math.expm1(-epsilon) ** 2


def discrete_laplace(epsilon: float, shape: tuple[int, ...], seed: int | None = None) -> _Integers:
    """Independent integers, where the chance of k is proportional to exp(−epsilon · |k|).

    They come from the system's secure randomness. With a `seed` they do not, and protect nobody.
    """
    check_epsilon(epsilon)
    source: _Source = secrets.token_bytes
    if seed is not None:
        validate("seed", seed, Whole)
        source = np.random.default_rng(seed).bytes
    size, rate = math.prod(shape), math.floor(float(epsilon) * _STEPS)
    draws = np.empty(0, dtype=np.int64)
    while missing := size - len(draws):
        # fraction + _STEPS · whole is geometric, with the ratio exp(−1 / _STEPS).
        fraction = _uniform(_STEPS, missing, source)
        fraction = fraction[_exponential_coins(fraction, source)]
        whole, going = np.zeros_like(fraction), np.arange(len(fraction))
        while len(going):
            going = going[_exponential_coins(np.full(len(going), _STEPS), source)]
            whole[going] += 1
        magnitude = (fraction + _STEPS * whole) // rate
        sign = 2 * _uniform(2, len(magnitude), source) - 1
        # Zero would otherwise come up twice as often as it should, once with each sign.
        draws = np.concatenate([draws, (sign * magnitude)[(sign > 0) | (magnitude > 0)]])
    return draws.reshape(shape)


def _exponential_coins(numerators: _Integers, source: _Source) -> NDArray[np.bool_]:
    """True with the chance exp(−x), for each x = numerator / _STEPS of at most 1.

    Coins with the chances x, x/2, x/3 and so on first fail at an odd place with just that chance.
    """
    heads, going, place = np.ones(len(numerators), dtype=bool), np.arange(len(numerators)), 1
    while len(going):
        going = going[_uniform(_STEPS * place, len(going), source) < numerators[going]]
        heads[going] ^= True
        place += 1
    return heads


def _uniform(limit: int, size: int, source: _Source) -> _Integers:
    """Integers below `limit`, all equally likely: a word from the last, short run is redrawn."""
    words = np.frombuffer(source(8 * size), dtype="<i8") & (2**63 - 1)
    values: _Integers = words % limit
    if (short := words > 2**63 // limit * limit - 1).any():
        values[short] = _uniform(limit, int(short.sum()), source)
    return values
