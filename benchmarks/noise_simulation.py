"""The size and power of the tests, and the coverage of every interval, on known populations.

python -m benchmarks.noise_simulation [--trials N] [--only TEXT]
    [--alarms | --proofs | --designs]
"""

import argparse
import contextlib
import io
import re
import tempfile
from collections import Counter
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from fl_fair import Counts, audit
from fl_fair.analysis.decomposition import PARTS, TOTALS
from fl_fair.analysis.information import client_disparities
from fl_fair.analysis.measures import measure
from fl_fair.cli.main import main as command

FIGURES = ("accuracy", "global_gap", "worst_client_gap", *TOTALS, *PARTS)
KINDS = ("fair", "slight", "unique", "redundant", "masked", "mixed", "extreme")
# Groups, clients, and rows a client.
SIZES = ((2, 2, 50), (2, 4, 5000), (2, 200, 30), (2, 1000, 8), (4, 10, 40), (9, 46, 1000))
ODDS_SIZE = (2, 20, 200)
OUTCOME_SIZES = (
    *((2, 1, 40), (2, 2, 50), (2, 4, 5000), (2, 200, 30), (2, 200, 1000)),
    *((20, 1, 400), (20, 5, 200), (20, 5, 20_000)),
)
VARIANTS = {
    "bits": {"unit": "bits"},
    "worst client": {"unit": "bits", "worst_client": True},
    "gap": {"unit": "gap"},
}
LIMITS = {"bits": 0.001, "worst client": 0.001, "gap": 0.05, "ratio": 0.8}
# Groups, clients, rows a client, and everybody's rate.
ALARM_SIZES = (
    *((*size, 0.2) for size in OUTCOME_SIZES),
    *((2, 1, 500, 0.5), (2, 2, 200, 0.5), (2, 1, 2000, 0.02), (5, 10, 2000, 0.02)),
)
# Clients, periods, and rows a client and period, with two sensitive columns of two groups each.
PART_SIZES = ((1, 12, 100), (3, 4, 60))
# For people with several rows: how many each has, and the chance that a row repeats their first.
PEOPLE = {
    "a few people with many rows": (lambda rng, size: np.minimum(rng.zipf(2.3, size), 40), 0.7),
    "12 rows a person": (lambda rng, size: np.full(size, 12), 0.7),
    "6 independent rows a person": (lambda rng, size: np.full(size, 6), 0),
}
DESIGNS = ("log-normal weights", "sampled by outcome", *PEOPLE)
DESIGN_SIZES = ((2, 2, 100), (2, 4, 2000), (2, 200, 30), (4, 10, 400))


def population(kind, groups, clients, fair_rate=0.2):
    """A `[z, s, y, ŷ]` distribution. `unique` has Adult's rates: 8% against 26%."""
    rank = np.linspace(-1, 1, groups)[:, None]
    side = np.where(np.arange(clients) % 2, 1.0, -1.0)[None]
    shares = np.linspace(1, 2, groups)[:, None] * np.ones((1, clients))
    if kind in ("redundant", "mixed"):
        shares = shares * np.exp((1.1 if kind == "redundant" else 0.3) * rank * side)
    rates = {
        "fair": fair_rate,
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


def sample_by(design, truth, rows, rng):
    """A sample with weights, or of people with several rows, whose true rates are the `truth`."""
    chances, more = truth / truth.sum(), {}

    def draw(chances, size):
        return rng.choice(chances.size, size, p=chances.ravel() / chances.sum())

    if design == "log-normal weights":
        cells, more["sample_weight"] = draw(chances, rows), rng.lognormal(0, 1, rows)
    elif design == "sampled by outcome":
        # Those who are selected are drawn five times as often, and the first group three times.
        often = np.linspace(3, 1, len(truth))[:, None, None, None] * np.array([1, 5])
        often = np.broadcast_to(often, truth.shape)
        cells = draw(chances * often, rows)
        more["sample_weight"] = 1 / often.ravel()[cells]
    else:
        sizes, alike = PEOPLE[design]
        people = round(rows / sizes(rng, 10_000).mean())
        more["persons"] = persons = np.repeat(np.arange(people), sizes(rng, people))
        first = draw(chances, people)[persons]
        # Any other row has the person's group and client, with a label and prediction of its own.
        homes = chances.reshape(-1, truth[0, 0].size)
        home = first // homes.shape[1]
        own = rng.multinomial(1, (homes / homes.sum(axis=1, keepdims=True))[home]).argmax(axis=1)
        cells = np.where(rng.random(len(first)) < alike, first, home * homes.shape[1] + own)
    groups, clients, labels, predictions = np.unravel_index(cells, truth.shape)
    return Counts.from_predictions(
        labels, predictions, sensitive_features=groups, clients=clients, as_group=[0], **more
    )


def simulate(truth, rows, trials, *, notion="statistical_parity", seed=0, draw=sample):
    """The share of trials in which each interval covers, each test rejects, and so on."""
    rng = np.random.default_rng(seed)
    true = measure(Counts(truth), notion=notion).to_dict()
    tally = Counter()
    for trial in range(trials):
        counts = draw(truth, rows, rng)
        result = audit(counts, notion=notion, global_budget=None, local_budget=None, seed=trial)
        for key, interval in result.intervals.items():
            tally[key] += interval.low - 1e-9 <= true[key] <= interval.high + 1e-9
        tally["global_rejects"] += result.global_p_value < 0.05
        tally["local_rejects"] += result.local_p_value < 0.05
        tally["concern"] += bool(result.concerns)
        tally["names_a_client"] += bool(result.driving_clients)
        tally["names_a_zero_part"] += any(result.is_real(p) and true[p] < 1e-8 for p in PARTS)
        tally["names_the_main_part"] += result.dominant_part == max(PARTS, key=true.get)
    return {key: count / trials for key, count in tally.items()}


def audits(truth, rows, trials, *, seed=0, **budget):
    """Without labels, which statistical parity does not need, so that no fix is priced."""
    rng, predictions = np.random.default_rng(seed), truth.sum(axis=2, keepdims=True)
    return [audit(sample(predictions, rows, rng), seed=trial, **budget) for trial in range(trials)]


def false_alarms(groups, clients, rows, trials, variant, rate=0.2):
    """The share of a fair model's samples that are called `over` or `concern`."""
    budget = dict.fromkeys(("global_budget", "local_budget"), LIMITS[variant])
    budget |= VARIANTS.get(variant, {"unit": variant})
    results = audits(population("fair", groups, clients, rate), clients * rows, trials, **budget)
    return np.mean([result.outcome in ("over", "concern") for result in results])


def false_alarms_in_parts(clients, periods, rows, trials):
    """The same for the worst outcome of the whole, of each period and of each column."""
    rng, alarms = np.random.default_rng(0), 0
    axes = {"site": clients, "year": periods, "sex": 2, "age": 2, "p": 2}
    cells = pd.MultiIndex.from_product(map(range, axes.values()), names=axes).to_frame(index=False)
    cells["year"] += 2000
    chances = np.where(cells["p"], 0.3, 0.7)
    options = "--count n --prediction p --sensitive sex age --each --client site --period year"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "counts.csv"
        for trial in range(trials):
            drawn = rng.multinomial(clients * periods * rows, chances / chances.sum())
            cells.assign(n=drawn).to_csv(path, index=False)
            words = f"{options} --json --fail-on concern --seed {trial}".split()
            with (
                contextlib.redirect_stdout(io.StringIO()),
                contextlib.redirect_stderr(io.StringIO()),
            ):
                status = command(["audit", str(path), *words])
            assert status in (0, 3)
            alarms += status == 3
    return alarms / trials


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


def print_alarms(trials):
    print(f"A fair model is over or a concern, in % of trials: {', '.join(LIMITS)}")
    for groups, clients, rows, rate in ALARM_SIZES:
        shares = (false_alarms(groups, clients, rows, trials, each, rate) for each in LIMITS)
        name = f"{groups} groups, {clients}x{rows} rows, a rate of {rate:.0%}"
        print(f"{name:<48}{' '.join(f'{100 * share:4.1f}' for share in shares)}", flush=True)
    for clients, periods, rows in PART_SIZES:
        share = false_alarms_in_parts(clients, periods, rows, trials)
        name = f"{clients}x{rows} rows in each of {periods} periods, --each"
        print(f"{name:<48}{100 * share:4.1f}", flush=True)


def print_proofs(trials):
    print("A slight and a large excess count as proven, in % of trials")
    for groups, clients, rows in OUTCOME_SIZES:
        for variant in VARIANTS:
            case = (groups, clients, rows, trials, variant)
            calm = " ".join(f"{100 * false_calm(*case, k):4.1f}" for k in ("slight", "unique"))
            name = f"{groups} groups, {clients}x{rows} rows, {variant}"
            print(f"{name:<48}{calm}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--only", default="", help="run the cases whose name has this pattern")
    parser.add_argument("--alarms", action="store_true", help="a fair model's outcomes instead")
    parser.add_argument("--proofs", action="store_true", help="budgets wrongly proven instead")
    parser.add_argument("--designs", action="store_true", help="samples with weights or people")
    arguments = parser.parse_args()
    if arguments.alarms or arguments.proofs:
        (print_alarms if arguments.alarms else print_proofs)(arguments.trials)
        return
    rates = (
        *("global_rejects", "local_rejects", "concern"),
        *("names_a_client", "names_a_zero_part", "names_the_main_part"),
    )
    print("Coverage in %, of:", ", ".join(FIGURES), "| then, in % of trials:", ", ".join(rates))
    sizes, kinds, draws = SIZES, KINDS, {"": sample}
    if arguments.designs:
        sizes, kinds = DESIGN_SIZES, ("fair", "mixed")
        draws = {f"{design}, ": partial(sample_by, design) for design in DESIGNS}
    cases = [(size, "statistical_parity") for size in sizes] + [(ODDS_SIZE, "equalized_odds")]
    lowest = 1.0
    for design, ((groups, clients, rows), notion), kind in product(draws, cases, kinds):
        name = f"{design}{groups} groups, {clients}x{rows} rows, {kind}, {notion}"
        if not re.search(arguments.only, name):
            continue
        truth = population(kind, groups, clients)
        options = {"notion": notion, "draw": draws[design]}
        shares = simulate(truth, clients * rows, arguments.trials, **options)
        lowest = min(lowest, *(shares[key] for key in FIGURES))
        columns = [" ".join(f"{100 * shares[k]:3.0f}" for k in ks) for ks in (FIGURES, rates)]
        print(f"{name:<{56 + len(design)}}{' | '.join(columns)}", flush=True)
    print(f"Lowest coverage: {lowest:.1%}, over {arguments.trials} trials a case")


if __name__ == "__main__":
    main()
