"""False alarms, power and coverage of the audit on counts with privacy noise.

python -m benchmarks.private_counts [--trials N] [--only TEXT] [--seed N]
"""

import argparse
from collections import Counter

import numpy as np

from benchmarks.noise_simulation import FIGURES, population
from fl_fair import Counts, audit
from fl_fair.analysis.auditing.budget_checks import check_budget
from fl_fair.analysis.contingency import sides_of
from fl_fair.analysis.information import client_disparities
from fl_fair.analysis.measures import measure
from fl_fair.analysis.noise.assessment import assess_noise
from fl_fair.analysis.noise.significance import significance
from fl_fair.analysis.rates import LEVEL
from fl_fair.core.budget import Budget
from fl_fair.counts.noise import CellNoise

PARITY = "statistical_parity"
# Clients, and rows a client.
SIZES = ((2, 5000), (46, 500), (5, 200), (200, 30))
# The clients take turns through each list. None is a client with exact counts.
EPSILONS = {"0.3": [0.3], "1": [1.0], "3": [3.0], "mixed": [0.3, None, 1.0, 3.0]}
# Groups, classes, clients, rows a client and notion, all at an epsilon of 1 and half the trials.
OTHERS = (
    (4, 2, 10, 200, PARITY),
    (2, 3, 10, 200, PARITY),
    (2, 2, 20, 200, "equalized_odds"),
    (2, 2, 20, 200, "equal_opportunity"),
)
UNFAIR = ("slight", "unique", "redundant", "masked", "extreme")


def truth_of(kind, groups, classes, clients):
    """A population. With three classes, the unfavourable one is split in two at random."""
    truth = population(kind, groups, clients)
    if classes == 3:
        split = np.array([[0.6, 0.4, 0], [0, 0, 1]])
        truth = np.einsum("zsyp,ya,pb->zsab", truth, split, split)
    return truth


def uneven(clients, rng):
    """Clients that are each fair, but differ widely in size, group mix and rate."""
    mix, rates = rng.beta(0.7, 1.2, clients), rng.beta(1, 3, clients)
    sizes = np.stack([mix, 1 - mix]) * rng.lognormal(0, 0.7, clients)
    predictions = sizes[..., None] * np.stack([1 - rates, rates], axis=-1)
    return predictions[:, :, None] * np.array([[0.87, 0.25], [0.13, 0.75]])


def samples(truth, rows, epsilons, trials, rng):
    """Samples of a `[z, s, y, ŷ]` distribution, with one draw in each cell of a noisy client."""
    turn = np.arange(truth.shape[1]) % len(epsilons)
    draws = {
        epsilon: np.ones(truth.shape, dtype=int) * (turn == place)[:, None, None]
        for place, epsilon in enumerate(epsilons)
        if epsilon
    }
    noise = CellNoise(draws, seeded=True)
    cells = rng.multinomial(rows, truth.ravel() / truth.sum(), trials).reshape(-1, *truth.shape)
    return [Counts(table, noise=noise) for table in cells + noise.simulate(trials, rng)]


def rejections(tables, notion, rng):
    """The share of tables in which the local test rejects."""
    tests = [significance(sides_of(counts, notion).local, rng) for counts in tables]
    return np.mean([test.significant for test in tests])


def covered(intervals, true):
    return {k: intervals[k].low - 1e-9 <= true[k] <= intervals[k].high + 1e-9 for k in FIGURES}


def fair_audits(truth, tables, notion):
    """How often a fair model's audit raises each alarm, and how often each interval covers."""
    true, tally = measure(Counts(truth), notion=notion).to_dict(), Counter()
    for seed, counts in enumerate(tables):
        result = audit(counts, notion=notion, seed=seed)
        tally.update(covered(result.intervals, true))
        tally["global"] += result.global_p_value <= LEVEL
        tally["local"] += result.local_p_value <= LEVEL
        tally["client"] += bool(result.driving_clients)
        tally["outcome"] += result.outcome in ("over", "concern")
    return {key: count / len(tables) for key, count in tally.items()}


def unfair_audits(truth, tables, notion):
    """How often each interval covers, and a budget just tighter than the truth counts as proven.

    `within` needs both sides proven and no concern, so it is at most this common.
    """
    true, tally = measure(Counts(truth), notion=notion).to_dict(), Counter()
    worst = client_disparities(truth, notion, truth.shape[3] - 1).max()
    variants = {
        "bits": ("global_disparity", true["local_disparity"], {}),
        "worst": ("global_disparity", worst, {"worst_client": True}),
        "gap": ("global_gap", true["worst_client_gap"], {"unit": "gap"}),
        "ratio": ("global_ratio", true["worst_client_ratio"], {"unit": "ratio"}),
    }
    budgets = {}
    for name, (key, local, options) in variants.items():
        limits = np.minimum(np.array([true[key], local]) * (1.001 if name == "ratio" else 0.999), 1)
        notions = {"global_notion": notion, "local_notion": notion}
        budgets[name] = Budget(
            global_budget=limits[0], local_budget=limits[1], **notions, **options
        )
    for seed, counts in enumerate(tables):
        noise = assess_noise(counts, measure(counts, notion=notion), seed)
        tally.update(covered(noise.intervals, true))
        for name, budget in budgets.items():
            for side in ("global", "local"):
                tally[name, side] += check_budget(counts, budget, side, noise).proven
    return {key: count / len(tables) for key, count in tally.items()}


def run_case(case, epsilons, trials, rng):
    """One line of results, and each population's coverage. The unfair ones share the trials."""
    groups, classes, clients, rows, notion = case

    def drawn(truth, number):
        return truth, samples(truth, clients * rows, epsilons, number, rng), notion

    fair = fair_audits(*drawn(truth_of("fair", groups, classes, clients), trials))
    alarms = [fair[key] for key in ("global", "local", "client", "outcome")]
    each = [samples(uneven(clients, rng), clients * rows, epsilons, 1, rng) for _ in range(trials)]
    alarms.append(rejections([counts for (counts,) in each], notion, rng))
    unfair = [
        unfair_audits(*drawn(truth_of(kind, groups, classes, clients), trials // len(UNFAIR)))
        for kind in UNFAIR
    ]
    mean = {key: np.mean([shares[key] for shares in unfair]) for key in unfair[0]}
    coverage = [min(shares[key] for key in FIGURES) for shares in (fair, mean)]
    calm = max(share for key, share in mean.items() if key not in FIGURES)
    return (alarms, coverage, [calm]), [[one[key] for key in FIGURES] for one in (fair, *unfair)]


def power(clients, rows, trials, rng):
    """The local test against a gap of 17 points: one way at all clients, and opposite ways."""
    shares = []
    for direction in (np.ones(clients), (-1) ** np.arange(clients)):
        rates = 0.2 + 0.17 * np.outer([-2 / 3, 1 / 3], np.ones(clients))
        rates = np.where(direction > 0, rates, 0.4 - rates)
        sizes = np.array([1, 2])[:, None, None]
        truth = (sizes * np.stack([1 - rates, rates], axis=-1))[:, :, None]
        for table in (truth, truth * np.array([[0.87, 0.25], [0.13, 0.75]])):
            shares.append(
                rejections(samples(table, clients * rows, [1.0], trials, rng), PARITY, rng)
            )
    return shares


def show(name, *columns):
    cells = [" ".join(f"{100 * share:5.1f}" for share in shares) for shares in columns]
    print(f"{name:<62}{' | '.join(cells)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--only", default="", help="run the cases whose name holds this text")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    cases = [((2, 2, *size, PARITY), level) for size in SIZES for level in EPSILONS]
    print(
        "In % of trials. False alarms: global test, local test, a client named, the outcome, local "
        "test on uneven clients | the worst figure's coverage: fair, unfair | an excess is proven"
    )
    alarms, coverages = [], []
    for number, (case, level) in enumerate(cases + [(case, "1") for case in OTHERS]):
        name = "{} groups, {} classes, {}x{} rows, {}".format(*case) + f", ε {level}"
        if arguments.only in name:
            rng = np.random.default_rng([arguments.seed, number])
            trials = arguments.trials // (2 if case in OTHERS else 1)
            line, coverage = run_case(case, EPSILONS[level], trials, rng)
            show(name, *line)
            alarms.append(line[0])
            coverages.append(coverage)
    if alarms:
        show("False alarms over all cases", np.mean(alarms, axis=0))
        print("Coverage over all cases, of:", ", ".join(FIGURES))
        for kind, shares in zip(("fair", *UNFAIR), np.mean(coverages, axis=0), strict=True):
            show(kind, shares)
    print("Power at ε 1, without and with labels: the same gap everywhere, then opposite gaps")
    for clients, rows in SIZES:
        if arguments.only in (name := f"power, {clients}x{rows} rows"):
            rng = np.random.default_rng([arguments.seed, clients, rows])
            show(name, power(clients, rows, arguments.trials // 2, rng))


if __name__ == "__main__":
    main()
