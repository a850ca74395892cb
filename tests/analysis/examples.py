"""Count tables that the analysis tests share."""

import json
from pathlib import Path

import numpy as np

from fl_fair import Counts

PID_CASES = json.loads((Path(__file__).parents[1] / "reference/pid_cases.json").read_text())


def reference_counts(name):
    return Counts(next(case["counts"] for case in PID_CASES if case["name"] == name))


def sparse_counts(seed, *, groups=None, classes=None):
    """A small table with empty cells, and often an empty client or group."""
    rng = np.random.default_rng(seed)
    classes = classes or rng.integers(2, 4)
    shape = (groups or rng.integers(2, 6), rng.integers(1, 8), classes, classes)
    table = rng.poisson(20 * rng.gamma(0.4, size=shape) * (rng.random((*shape[:2], 1, 1)) > 0.25))
    table[0, 0, -1, -1] += 1
    return Counts(table)


def exact_counts(sizes, rates, **names):
    """`[group, client]` rows accepted at exactly these rates, by a model that is always right."""
    accepted = np.rint(np.multiply(sizes, rates))
    return Counts(np.stack([sizes - accepted, accepted], axis=-1)[..., None] * np.eye(2), **names)
