"""One seed for the run, and an independent stream for each use of it.

A stream depends on nothing but the seed and its purpose, so it is the same in every process and
after a resume.
"""

import hashlib

import numpy as np


def generator(seed: int, *purpose: str | int) -> np.random.Generator:
    """The random numbers for one purpose, such as a round's choice of clients."""
    return np.random.default_rng(int.from_bytes(_digest(seed, purpose)[:16]))


def derive_seed(seed: int, *purpose: str | int) -> int:
    """A seed that is short enough for torch."""
    return int.from_bytes(_digest(seed, purpose)[:7])


def _digest(seed: int, purpose: tuple[str | int, ...]) -> bytes:
    return hashlib.sha256(ascii((int(seed), *purpose)).encode()).digest()
