"""Whether impact ratios, ratio budgets, notices of change and calibration keep their error rates.

python -m benchmarks.measures_simulation [--trials N]

Each case is run on exact counts, and on counts with privacy noise at epsilon 1.
"""

import argparse
from itertools import product

import numpy as np
from scipy.special import expit
from scipy.stats import norm

from fl_fair import Counts
from fl_fair.analysis.auditing.calibration import calibrate
from fl_fair.analysis.auditing.changes import find_changes
from fl_fair.analysis.auditing.impact import find_impact
from fl_fair.analysis.noise.ratios import lowest_ratio_limits
from fl_fair.counts.bins import Bins
from fl_fair.counts.cells import Cells
from fl_fair.counts.scores import model_edges
from fl_fair.counts.table import named_cells

EPSILONS = (None, 1.0)


def with_noise(counts, epsilon, rng):
    return counts if epsilon is None else counts.with_noise(epsilon, int(rng.integers(2**31)))


def sample(rows, rates, epsilon, rng):
    """Counts without labels, from the rows and true rates by `[group, client]`."""
    selected = rng.binomial(rows, rates)
    table = np.stack([rows - selected, selected], axis=-1)[:, :, None]
    return with_noise(Counts(table), epsilon, rng)


def impact_coverage(groups, rows, rate, spread, epsilon, trials, rng):
    """The worst group's coverage of its rate, and of its ratio to the best-off and a named group.

    Each client is one trial, which makes room for more. The groups' sizes differ threefold.
    """
    trials *= 5
    rates = rate * np.linspace(1 - spread, 1, groups)
    sizes = rng.permutation(np.linspace(rows, 3 * rows, groups).astype(int))
    counts = sample(np.tile(sizes[:, None], trials), rates[:, None], epsilon, rng)
    missed = np.zeros((3, groups))
    for line, reference in ((1, None), (2, 0)):
        ratios = rates / (rate if reference is None else rates[reference])
        for row in find_impact(counts, reference)[groups:]:
            z = row.group
            missed[0, z] += line == 1 and not row.rate_low <= rates[z] <= row.rate_high
            if row.ratio is not None:
                high = np.inf if row.ratio_high is None else row.ratio_high
                missed[line, z] += not row.ratio_low <= ratios[z] <= high
    return 1 - missed.max(axis=1) / trials


def budget_errors(groups, clients, rows, rate, epsilon, trials, rng):
    """With a true ratio of exactly 0.8 at every client: how often it is exceeded, and proven."""
    rates = rate * np.where(np.arange(groups) % 2, 1, 0.8)[:, None]
    counts = sample(np.full((groups, clients * trials), rows), rates, epsilon, rng)
    cells, errors = counts.totals.einsum("zsyp->syzp"), []
    for start in range(0, trials * clients, clients):
        table = cells[start : start + clients]
        low, high = lowest_ratio_limits(table[..., 1], table.sum(-1))
        errors.append([(high < 0.8).any(), (low >= 0.8).all()])
    return np.mean(errors, axis=0)


def notices(groups, clients, periods, rows, rate, step, epsilon, trials, rng):
    """How often a change is named. Group 0's rate falls by `step` halfway, and no other gap moves.

    The overall rate and the mix of groups both drift, which must not pass for a change.
    """
    named = 0
    for _ in range(trials):
        found = {}
        for period, time in enumerate(np.linspace(0, 1, periods)):
            rates = rate * (np.linspace(0.5, 1, groups) + time / 2)
            rates[0] -= step * (period >= periods // 2)
            means = rows * np.geomspace(0.2 + 2 * time, 1.5, groups)
            sizes = rng.poisson(means[:, None], (groups, clients))
            found[str(period)] = sample(sizes, rates[:, None], epsilon, rng)
        named += bool(find_changes(found, "statistical_parity", None))
    return named / trials


def miscalibration(groups, rows, centre, shift, epsilon, trials, rng):
    """How often a group is named. Scores are true chances, but group 0's log-odds are `shift` off.

    The groups' scores have different distributions, and group 0 is the smallest.
    """
    scores = (np.arange(64 * 50) + 0.5) / (64 * 50)
    logits = np.log(scores / (1 - scores))
    mass = norm.pdf(logits, centre + np.linspace(-0.5, 0.5, groups)[:, None]) / (scores - scores**2)
    mass *= np.geomspace(1, 10, groups)[:, None]
    chance = expit(logits + shift * (np.arange(groups) == 0)[:, None])
    truth = np.stack([mass * (1 - chance), mass * chance], axis=1)
    truth = truth.reshape(groups, 1, 2, 64, 50).sum(axis=-1)
    axes = {"groups": tuple(range(groups)), "clients": (0,), "classes": (0, 1), "pos_label": 1}
    named = 0
    for _ in range(trials):
        table = rng.multinomial(rows, truth.ravel() / truth.sum()).reshape(truth.shape)
        binned = named_cells(Cells(table), **axes, bins=Bins(model_edges(bins=64, classes=2)))
        found = calibrate(with_noise(binned, epsilon, rng))
        named += any(group.beyond_noise for group in found.groups)
    return named / trials


# The names of each experiment's arguments and results, with its cases.
EXPERIMENTS = {
    impact_coverage: (
        "groups, rows, rate, spread: coverage of rate, ratio to best-off, ratio to named",
        list(product((2, 12), (30, 1000), (0.03, 0.5), (0, 0.1, 0.5))),
    ),
    budget_errors: (
        "groups, clients, rows, rate: exceeded, proven",
        list(product((2, 8), (1, 50), (30, 5000), (0.05, 0.5))),
    ),
    notices: (
        "groups, clients, periods, rows, rate, step: a change is named",
        [
            *((2, 1, 2, rows, rate, 0) for rows in (50, 5000) for rate in (0.03, 0.5)),
            *((2, 1, 12, rows, rate, 0) for rows in (50, 5000) for rate in (0.03, 0.5)),
            (6, 10, 12, 20, 0.03, 0),
            (6, 10, 12, 500, 0.5, 0),
            *((2, 1, 12, rows, 0.5, 0.1) for rows in (200, 500)),
        ],
    ),
    miscalibration: (
        "groups, rows, mean log-odds, shift: a group is named",
        [
            *product((2, 6), (1000, 30_000, 1_000_000), (-4.75, -3, 0), (0,)),
            *((2, rows, 0, 0.4) for rows in (5000, 30_000)),
        ],
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=400)
    trials, rng = parser.parse_args().trials, np.random.default_rng(0)
    for experiment, (title, cases) in EXPERIMENTS.items():
        print(f"\n{title}; exact | with noise")
        for case in cases:
            shares = (np.ravel(experiment(*case, epsilon, trials, rng)) for epsilon in EPSILONS)
            shown = " | ".join(" ".join(f"{share:6.1%}" for share in each) for each in shares)
            print(f"{', '.join(map(str, case)):>28}  {shown}", flush=True)


if __name__ == "__main__":
    main()
