"""One seed for the run, and an independent one for each use of it."""

import hashlib


def derive_seed(seed: int, *purpose: str | int) -> int:
    """Depends on nothing but its arguments, so it is the same in every process and on a resume."""
    digest = hashlib.sha256(repr((seed, *purpose)).encode()).digest()
    return int.from_bytes(digest[:7], "big")
