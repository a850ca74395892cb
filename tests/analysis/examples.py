"""Count tables that the analysis tests share."""

import json
from pathlib import Path

import numpy as np
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fl_fair import Counts

PID_CASES = json.loads((Path(__file__).parents[1] / "reference/pid_cases.json").read_text())


def seeded(examples):
    """Try seeded examples, with no time limit and nothing kept on disk."""
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=[HealthCheck.too_slow],
    )


@st.composite
def any_counts(draw, groups=(2, 5), classes=(2, 3)):
    """A small table, often with empty cells, groups or clients, and with favourable labels."""
    size = draw(st.integers(*classes))
    shape = (draw(st.integers(*groups)), draw(st.integers(1, 5)), size, size)
    table = draw(arrays(np.int64, shape, elements=st.integers(0, 200), fill=st.nothing()))
    table *= draw(arrays(bool, (*shape[:2], 1, size), fill=st.just(True)))
    table[0, 0, -1, -1] += 1
    return Counts(table)


@st.composite
def rearranged(draw, counts):
    """The same rows with each axis in another order, and with one weight for all of them."""
    groups, clients, classes = (draw(st.permutations(range(n))) for n in counts.array.shape[:3])
    table = counts.array[np.ix_(groups, clients, classes, classes)] * draw(st.floats(1e-6, 1e6))
    return Counts(table, classes=classes, pos_label=counts.pos_label)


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
