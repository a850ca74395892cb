"""False alarms, coverage and speed of audits with controls, on known populations.

python -m benchmarks.controls [--trials N] [--only TEXT] [--speed]
"""

import argparse
import resource
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from fl_fair import Counts, audit
from fl_fair.analysis.decomposition import PARTS, TOTALS
from fl_fair.analysis.measures import measure
from fl_fair.analysis.standardisation import comparable

FIGURES = ("global_gap", "worst_client_gap", *TOTALS, *PARTS, "rate", "ratio")
ALARMS = ("global test", "local test", "gap", "outcome")
MOST_SLOWDOWN = 3


class Case(NamedTuple):
    groups: int
    clients: int
    strata: int
    rows: int
    epsilon: float | None = None
    weighted: bool = False


CASES = (
    Case(2, 1, 6, 4000),
    Case(2, 1, 200, 1000),
    Case(2, 3, 200, 2000),
    Case(4, 1, 200, 2000),
    Case(2, 1, 200, 2000, weighted=True),
    Case(2, 2, 6, 6000, epsilon=1),
    Case(2, 1, 200, 8000, epsilon=1),
)


def population(case, shift):
    """By `[group, client, stratum]`: the share of the rows, and the rate of selection.

    Groups crowd into different strata, whose rates run from 12% to 88%, so the raw gap is large.
    """
    rank, grade = np.linspace(-1, 1, case.groups), np.linspace(-1, 1, case.strata)
    mix = np.linspace(1, 2, case.groups)[:, None] * np.exp(0.8 * np.outer(rank, grade))
    shares = np.repeat(mix[:, None], case.clients, axis=1)
    rates = expit(2 * grade + shift * rank[:, None, None]) * np.ones(shares.shape)
    return shares / shares.sum(), rates


def table(cells, **layers):
    """Counts from cells by `[group, client, stratum, prediction]`."""
    layers = {"counts": cells, **layers}
    arrays = {key: layer.swapaxes(2, 3)[:, :, None] for key, layer in layers.items()}
    return Counts.from_dict(arrays | {"axes": {"control": range(cells.shape[2])}})


def sample(case, truth, rng):
    if not case.weighted:
        counts = table(rng.multinomial(case.rows, truth.ravel()).reshape(truth.shape))
        return counts.with_noise(case.epsilon, rng.integers(2**31)) if case.epsilon else counts
    cells, weights = rng.choice(truth.size, case.rows, p=truth.ravel()), rng.gamma(2, 1, case.rows)
    sums, rows, squares = (
        np.bincount(cells, weights**power, truth.size).reshape(truth.shape) for power in (1, 0, 2)
    )
    return table(sums, row_counts=rows, squares=squares)


def simulate(case, shift, trials):
    """The share of trials in which each interval covers, and in which each test finds a gap."""
    shares, rates = population(case, shift)
    truth = shares[..., None] * np.stack([1 - rates, rates], axis=-1)
    true = measure(table(truth)).to_dict()
    rng, found = np.random.default_rng(0), Counter()
    for trial in range(trials):
        counts = sample(case, truth, rng)
        result = audit(counts, reference=case.groups - 1, seed=trial)
        # The adjusted rates speak for the strata in which groups were compared.
        compared = comparable(counts.cells.einsum("zsypw->wz")).any(axis=1)
        adjusted = np.average(rates[:, 0], axis=1, weights=shares.sum(axis=(0, 1)) * compared)
        true |= dict.fromkeys(("global_gap", "worst_client_gap"), np.ptp(adjusted))
        for key, interval in result.intervals.items():
            found[key] += interval.low - 1e-9 <= true[key] <= interval.high + 1e-9
        row = result.impact[0]
        found["rate"] += row.rate_low <= adjusted[0] <= row.rate_high
        found["ratio"] += row.ratio_low <= adjusted[0] / adjusted[-1] <= (row.ratio_high or np.inf)
        found["global test"] += result.global_p_value <= 0.05
        found["local test"] += result.local_p_value <= 0.05
        found["gap"] += result.is_real("global_gap")
        found["outcome"] += result.outcome in ("over", "concern")
    return {key: found[key] / trials for key in (*FIGURES, *ALARMS)}


def cpu_seconds(*words):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, "-m", "fl_fair", "audit", *map(str, words), "--json"]
    subprocess.run(command, check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def print_speed(rows=1_000_000, strata=1000):
    """Of the whole command, with and without --control."""
    rng, met = np.random.default_rng(0), True
    for groups, clients in ((2, 1), (2, 10), (5, 10)):
        sizes = {"group": groups, "site": clients, "grade": strata, "y": 2}
        frame = pd.DataFrame({name: rng.integers(size, size=rows) for name, size in sizes.items()})
        odds = 2 * frame["grade"] / strata + frame["y"] + 0.3 * frame["group"] / groups - 2
        frame["p"] = (rng.random(rows) < expit(odds)).astype(int)
        with tempfile.TemporaryDirectory() as folder:
            frame.to_csv(path := Path(folder, "rows.csv"), index=False)
            options = ["--sensitive=group", "--client=site", "--label=y", "--prediction=p"]
            plain = cpu_seconds(path, *options)
            controlled = cpu_seconds(path, *options, "--control", "grade")
        met &= controlled <= MOST_SLOWDOWN * plain
        print(
            f"{groups} groups, {clients} clients: {plain:.1f} s plain, {controlled:.1f} s with "
            f"{strata:,} strata, {controlled / plain:.1f} times as long",
            flush=True,
        )
    return 0 if met else 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--only", default="", help="run the cases whose name holds this text")
    parser.add_argument("--speed", action="store_true", help="time a million rows instead")
    arguments = parser.parse_args()
    if arguments.speed:
        return print_speed()
    print(f"Coverage in %, of: {', '.join(FIGURES)} | found in % of trials: {', '.join(ALARMS)}")
    for case in CASES:
        for kind, shift in (("fair", 0), ("unfair", 0.3)):
            name = " ".join([*(f"{k}={v}" for k, v in case._asdict().items() if v), kind])
            if arguments.only in name:
                shares = simulate(case, shift, arguments.trials)
                parts = (
                    " ".join(f"{100 * shares[k]:3.0f}" for k in ks) for ks in (FIGURES, ALARMS)
                )
                print(f"{name:<68}{' | '.join(parts)}", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
