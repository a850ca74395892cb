"""The size and power of the tests, and the coverage of every interval, on known populations.

python -m benchmarks.noise_simulation [--trials N] [--only TEXT] [--outcomes]
"""

import argparse
from collections import Counter

import numpy as np

from fl_fair import Counts, audit
from fl_fair.analysis.decomposition import PARTS, TOTALS
from fl_fair.analysis.information import client_disparities
from fl_fair.analysis.measures import measure

FIGURES = ("accuracy", "global_gap", "worst_client_gap", *TOTALS, *PARTS)
KINDS = ("fair", "slight", "unique", "redundant", "masked", "mixed", "extreme")
# Groups, clients, and rows a client.
SIZES = ((2, 2, 50), (2, 4, 5000), (2, 200, 30), (2, 1000, 8), (4, 10, 40), (9, 46, 1000))
ODDS_SIZE = (2, 20, 200)
OUTCOME_SIZES = (
    *((2, 1, 40), (2, 2, 50), (2, 4, 5000), (2, 200, 30), (2, 200, 1000)),
    *((20, 1, 400), (20, 5, 200), (20, 5, 20_000)),
)
VARIANTS = {"bits": {}, "worst client": {"worst_client": True}, "gap": {"unit": "gap"}}


def population(kind, groups, clients):
    """A `[z, s, y, ŷ]` distribution. `unique` has Adult's rates: 8% against 26%."""
    rank = np.linspace(-1, 1, groups)[:, None]
    side = np.where(np.arange(clients) % 2, 1.0, -1.0)[None]
    shares = np.linspace(1, 2, groups)[:, None] * np.ones((1, clients))
    if kind in ("redundant", "mixed"):
        shares = shares * np.exp((1.1 if kind == "redundant" else 0.3) * rank * side)
    rates = {
        "fair": 0.2,
        "slight": 0.2 + 0.02 * rank,
        "unique": 0.17 + 0.09 * rank,
        "redundant": 0.25 + 0.15 * side,
        "masked": 0.3 + 0.15 * rank * side,
        "mixed": 0.3 + 0.12 * rank + 0.05 * side + 0.08 * rank * side,
        "extreme": 0.5 + 0.49 * rank,
    }[kind] * np.ones((groups, clients))
    predictions = np.stack([1 - rates, rates], axis=-1)
    label_given_prediction = np.array([[0.87, 0.25], [0.13, 0.75]])
    mix = shares / shares.sum(axis=0) / clients
    return mix[..., None, None] * predictions[:, :, None] * label_given_prediction


def sample(truth, rows, rng):
    return Counts(rng.multinomial(rows, truth.ravel() / truth.sum()).reshape(truth.shape))


def simulate(truth, rows, trials, *, notion="statistical_parity", seed=0):
    """The share of trials in which each interval covers, each test rejects, and so on."""
    rng = np.random.default_rng(seed)
    true = measure(Counts(truth), notion=notion).to_dict()
    tally = Counter()
    for trial in range(trials):
        counts = sample(truth, rows, rng)
        result = audit(counts, notion=notion, global_budget=None, local_budget=None, seed=trial)
        for key, interval in result.intervals.items():
            tally[key] += interval.low - 1e-9 <= true[key] <= interval.high + 1e-9
        tally["global_rejects"] += result.global_p_value < 0.05
        tally["local_rejects"] += result.local_p_value < 0.05
        tally["names_a_client"] += bool(result.driving_clients)
        tally["names_a_zero_part"] += any(result.is_real(p) and true[p] < 1e-8 for p in PARTS)
        tally["names_the_main_part"] += result.dominant_part == max(PARTS, key=true.get)
    return {key: count / trials for key, count in tally.items()}


def audits(truth, rows, trials, *, seed=0, **budget):
    """Without labels, which statistical parity does not need, so that no fix is priced."""
    rng, predictions = np.random.default_rng(seed), truth.sum(axis=2, keepdims=True)
    return [audit(sample(predictions, rows, rng), seed=trial, **budget) for trial in range(trials)]


def false_alarms(groups, clients, rows, trials, variant):
    """The share of a fair model's samples that are called `over` or `concern`."""
    limit = 0.05 if variant == "gap" else 0.001
    budget = {"global_budget": limit, "local_budget": limit, **VARIANTS[variant]}
    results = audits(population("fair", groups, clients), clients * rows, trials, **budget)
    return np.mean([result.outcome in ("over", "concern") for result in results])


def false_calm(groups, clients, rows, trials, variant, kind):
    """The larger share, of the two sides, in which a budget just under the truth counts as proven.

    `within` needs both sides proven and no concern, so it is at most this common.
    """
    truth = population(kind, groups, clients)
    true = measure(Counts(truth))
    overall, local = {
        "bits": (true.global_disparity, true.local_disparity),
        "worst client": (
            true.global_disparity,
            client_disparities(truth, "statistical_parity", 1).max(),
        ),
        "gap": (true.global_gap, true.worst_client_gap),
    }[variant]
    budget = {"global_budget": 0.999 * overall, "local_budget": 0.999 * local, **VARIANTS[variant]}
    results = audits(truth, clients * rows, trials, **budget)
    return max(np.mean([r.checks[side].proven for r in results]) for side in ("global", "local"))


def print_outcomes(trials):
    print("In % of trials: a fair model alarms | a slight or a large excess counts as proven")
    for groups, clients, rows in OUTCOME_SIZES:
        for variant in VARIANTS:
            case = (groups, clients, rows, trials, variant)
            calm = " ".join(f"{100 * false_calm(*case, k):4.1f}" for k in ("slight", "unique"))
            name = f"{groups} groups, {clients}x{rows} rows, {variant}"
            print(f"{name:<44}{100 * false_alarms(*case):4.1f} | {calm}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--only", default="", help="run the cases whose name holds this text")
    parser.add_argument("--outcomes", action="store_true", help="the outcome's errors instead")
    arguments = parser.parse_args()
    if arguments.outcomes:
        print_outcomes(arguments.trials)
        return
    rates = (
        *("global_rejects", "local_rejects"),
        *("names_a_client", "names_a_zero_part", "names_the_main_part"),
    )
    print("Coverage in %, of:", ", ".join(FIGURES), "| then, in % of trials:", ", ".join(rates))
    cases = [(size, "statistical_parity") for size in SIZES] + [(ODDS_SIZE, "equalized_odds")]
    lowest = 1.0
    for (groups, clients, rows), notion in cases:
        for kind in KINDS:
            name = f"{groups} groups, {clients}x{rows} rows, {kind}, {notion}"
            if arguments.only not in name:
                continue
            truth = population(kind, groups, clients)
            shares = simulate(truth, clients * rows, arguments.trials, notion=notion)
            lowest = min(lowest, *(shares[key] for key in FIGURES))
            columns = [" ".join(f"{100 * shares[k]:3.0f}" for k in ks) for ks in (FIGURES, rates)]
            print(f"{name:<56}{' | '.join(columns)}", flush=True)
    print(f"Lowest coverage: {lowest:.1%}, over {arguments.trials} trials a case")


if __name__ == "__main__":
    main()
