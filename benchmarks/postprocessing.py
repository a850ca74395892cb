"""What post-processing reaches on held-out rows, and whether small clients mislead it.

python -m benchmarks.postprocessing [--seeds 5] [--rounds 10] [--clients 200] [--only adult|small]
"""

import argparse
import tempfile
import warnings
from dataclasses import replace

import numpy as np

from fl_fair import FlFairWarning
from fl_fair.analysis import information
from fl_fair.analysis.solving.problem import Problem
from fl_fair.analysis.solving.repair import usage
from fl_fair.analysis.solving.solve import solve
from fl_fair.core.budget import Budget
from fl_fair.core.goal import Goal
from fl_fair.counts.bins import Bins
from fl_fair.counts.cells import Cells
from fl_fair.counts.scores import model_edges
from fl_fair.counts.table import named_cells
from fl_fair.experiments.config import load_settings
from fl_fair.experiments.run import run
from fl_fair.rules.fitting import fit_rule

# Each partition's overrides, and the least mean accuracy at budgets of 0.001 bits.
PARTITIONS = {
    "iid": ("partition=iid", 0.835),
    "segregated 0.9": ("partition=segregated partition.alpha=0.9", 0.83),
    "synergy 0.803": ("partition=synergy partition.level=0.803", 0.78),
}
BEST = Goal(objective="accuracy", confidence=None, deterministic=False)
PAPER = "training.learning_rate=0.001 data.numbers=standard"
NO_MARGIN = "bound.confidence=null postprocess.deterministic=false"


def runs(overrides, options):
    for seed in range(options.seeds):
        with tempfile.TemporaryDirectory() as folder:
            common = f"postprocess=budget seed={seed} rounds={options.rounds} output_dir={folder}"
            yield run(load_settings(f"{common} {PAPER} {overrides}".split()), report=False)


def excess(result):
    """How far the rule's expected disparities on its fitting rows are above the budget."""
    rule, counts = result.postprocessing.rule, result.postprocessing.score_counts
    problem = Problem(mass=counts.array, clients=counts.clients, positive=counts.positive)
    overall, local = usage(problem, rule.budget, problem.joint(rule.chances))
    return max(overall - rule.budget.global_budget, local.max() - rule.budget.local_budget)


def mean(results, key):
    return np.mean([result.summary["postprocessed"][key] for result in results])


def verdict(met):
    print(f"  target: {'met' if met else 'MISSED'}", flush=True)
    return met


def describe(name, results):
    before = np.mean([result.summary["accuracy"] for result in results])
    after = [result.summary["postprocessed"]["accuracy"] for result in results]
    random = np.mean([result.postprocessing.rule.random_share for result in results])
    over = max(map(excess, results))
    print(
        f"{name}: accuracy {before:.2%} -> {np.mean(after):.2%} (seeds {min(after):.2%} to "
        f"{max(after):.2%}), {100 * (before - np.mean(after)):.2f} points lost\n"
        f"  global {mean(results, 'global_disparity'):.5f} and local "
        f"{mean(results, 'local_disparity'):.5f} bits, global gap {mean(results, 'global_gap'):.4f}"
        f", random decisions {random:.2%}, most above budget on the fitting rows {over:.1e}"
    )
    return over <= 1e-6


def adult(options):
    met = True
    for name, (overrides, least) in PARTITIONS.items():
        results = list(runs(overrides, options))
        within = describe(name, results)
        worst = max(mean(results, "global_disparity"), mean(results, "local_disparity"))
        met &= verdict(within and worst <= 0.002 and mean(results, "accuracy") >= least)
        bare = list(runs(f"{overrides} {NO_MARGIN}", options))
        met &= verdict(describe(f"{name}, with lots and no margin", bare))
    return met


def population(clients, *, coin_flips):
    """The exact shares `[group, client, label, bin]` of a calibrated model, or of a useless one."""
    scores = (np.arange(64) + 0.5) / 64
    density = np.stack([(1 - scores) ** 2, (1 - scores) ** 0.5])
    positive = np.full(64, 0.5) if coin_flips else scores
    shares = (density / density.sum(1, keepdims=True))[:, None] * np.stack([1 - positive, positive])
    return np.repeat(shares[:, None], clients, axis=1) / (2 * clients)


def small_clients(options):
    print(f"\n{options.clients} simulated clients of 30 rows; accuracy on fitting rows / true")
    budgets = {
        "no budget": Budget(),
        "global": Budget(global_budget=0.001),
        "both": Budget(global_budget=0.001, local_budget=0.001),
        "global, equalized odds": Budget(global_budget=0.001, global_notion="equalized_odds"),
    }
    for coin_flips in (True, False):
        truth = population(options.clients, coin_flips=coin_flips)
        ideal = Problem(mass=truth, clients=tuple(range(options.clients)), positive=1, ordered=True)
        for name, budget in budgets.items():
            figures = [one_sample(ideal, budget, seed) for seed in range(options.seeds)]
            raw_in, raw_true, own_in, own_true, disparity = np.mean(figures, axis=0)
            print(
                f"  {'coin flips' if coin_flips else 'calibrated'}, {name:<23}"
                f"unshrunk {raw_in:.1%} / {raw_true:.1%}, rule {own_in:.1%} / {own_true:.1%}, "
                f"best possible {solve(ideal, budget).accuracy:.1%}; "
                f"the rule's true global disparity {disparity:.4f} bits",
                flush=True,
            )


def one_sample(ideal, budget, seed):
    shares = ideal.mass[:, 0] / ideal.mass[:, 0].sum()
    drawn = np.random.default_rng(seed).multinomial(30, shares.ravel(), len(ideal.clients))
    table = drawn.reshape(-1, *shares.shape).swapaxes(0, 1)
    edges = model_edges(bins=64, classes=2)
    counts = named_cells(Cells(table), clients=ideal.clients, classes=(0, 1), bins=Bins(edges))
    sample = replace(ideal, mass=table)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FlFairWarning)  # a constant is right for coin flips
        rules = solve(sample, budget).rule, fit_rule(counts, budget, BEST)[0].chances
    accuracies = [np.einsum("zsyy->", on.joint(rule)) for rule in rules for on in (sample, ideal)]
    true = information.global_disparity(ideal.joint(rules[1]), budget.global_notion, 1)
    return [*accuracies, true]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--clients", type=int, default=200)
    parser.add_argument("--only", choices=("adult", "small"))
    options = parser.parse_args()
    met = options.only == "small" or adult(options)
    if options.only != "adult":
        small_clients(options)
    raise SystemExit(not met)


if __name__ == "__main__":
    main()
