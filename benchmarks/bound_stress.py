"""Solve the bound on seeded random tables, and check every answer from its joint alone.

python -m benchmarks.bound_stress [--tables 1000] [--variant-tables 100] [--max-clients 1000]
"""

import argparse
import sys
import time

import numpy as np

from fl_fair import Counts, SolverError
from fl_fair.analysis import information
from fl_fair.analysis.bound import problem_of
from fl_fair.analysis.solving.problem import Problem
from fl_fair.analysis.solving.solve import solve
from fl_fair.core.budget import Budget
from fl_fair.core.notions import ENFORCEABLE

BUDGETS = (None, 0, 1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1)
RATIOS = (None, 0, 0.5, 0.8, 0.9, 0.99, 0.9999, 1)
PLAIN = "two classes, parity"
VARIANTS = (
    "hull",
    "notions",
    "worst client",
    "client budgets",
    "gap",
    "group blind",
    "three classes",
    "score bins",
    "mixed",
    "ratio",
)


def random_table(rng, *, groups, clients, classes=2, bins=None):
    """Counts by [group, client, label, prediction or bin], from tiny and sparse to large."""
    rows = np.ceil(10 ** rng.uniform(0.7, 4) * rng.lognormal(0, rng.uniform(0, 1.5), clients))
    rows[rng.random(clients) < 0.03] = 0
    rows[0] += 1
    shares = rng.dirichlet(np.full(groups, 2.0))
    mix = rng.dirichlet(shares * groups * 10 ** rng.uniform(-1, 1.5), clients).T
    leaning = rng.normal(0, 0.8, (groups, 1, classes))
    labels = np.exp(leaning + rng.normal(0, rng.uniform(0, 1), (groups, clients, classes)))
    signals = bins or classes
    likeness = np.linspace(-1, 1, classes)[:, None] * np.linspace(-1, 1, signals)
    scores = np.exp(
        rng.uniform(0, 3) * (likeness if bins else np.eye(classes))
        + rng.normal(0, 0.4, (groups, 1, 1, signals))
        + rng.normal(0, 0.3, (groups, clients, classes, signals))
    )
    chances = (mix / labels.sum(-1))[..., None, None] * labels[..., None] * scores
    chances = np.moveaxis(chances / scores.sum(-1, keepdims=True), 1, 0).reshape(clients, -1)
    drawn = rng.multinomial(rows.astype(int), chances / chances.sum(-1, keepdims=True))
    return np.moveaxis(drawn.reshape(clients, groups, classes, signals), 0, 1)


def random_case(rng, variant, max_clients):
    """A problem and a budget. `mixed` and `ratio` switch on other variants by chance."""

    def pick(options):
        return options[rng.integers(len(options))]

    def has(name):
        return variant == name or (variant in ("mixed", "ratio") and rng.random() < 0.3)

    clients = round(np.exp(rng.uniform(np.log(2), np.log(max_clients))))
    shape = {"groups": pick((2, 2, 2, 3, 4, 5, 6, 7, 8, 9)), "clients": clients}
    if has("score bins"):
        table = random_table(rng, **shape, bins=pick((8, 32, 64)))
        problem = Problem(mass=table, clients=tuple(range(clients)), positive=1, ordered=True)
    else:
        table = random_table(rng, **shape, classes=3 if has("three classes") else 2)
        problem = problem_of(Counts(table), "hull" if has("hull") else pick(("any", "derived")))
    limits = RATIOS if variant == "ratio" else BUDGETS
    options = {"global_budget": pick(limits), "local_budget": pick(limits)}
    if has("client budgets"):
        options["local_budget"] = {client: pick(limits) for client in range(clients)}
    if has("notions"):
        options |= {
            "global_notion": pick(list(ENFORCEABLE)),
            "local_notion": pick(list(ENFORCEABLE)),
        }
    options |= {"worst_client": has("worst client"), "group_blind": has("group blind")}
    unit = "ratio" if variant == "ratio" else "gap" if has("gap") else "bits"
    return problem, Budget(**options, unit=unit)


def excess(problem, budget, joint):
    """By how much the joint is over its budget, at the worst."""
    bits, positive = budget.unit == "bits", problem.positive
    found = [0.0]
    if budget.unit == "ratio":
        overall = information.global_ratio(joint, budget.global_notion, positive)
        each = information.client_ratios(joint, budget.local_notion, positive)
        least = np.nan_to_num(problem.local_limits(budget), posinf=0)
        return float(np.nanmax([0, (budget.global_budget or 0) - overall, *(least - each)]))
    if budget.global_budget is not None:
        measure = information.global_disparity if bits else information.global_gap
        found.append(measure(joint, budget.global_notion, positive) - budget.global_budget)
    if (limits := problem.local_limits(budget)) is not None:
        measure = information.client_disparities if bits else information.client_gaps
        found.extend(measure(joint, budget.local_notion, positive) - limits)
    elif budget.local_budget is not None:
        local = information.local_disparity(joint, budget.local_notion, positive)
        found.append(local - budget.local_budget)
    return float(np.nanmax(found))


def stress(variant, tables, max_clients, seed):
    """Print one row of the report, and return the number of failures."""
    failed, widest, worst, slowest, largest = [], 0.0, 0.0, 0.0, 0
    for number in range(tables):
        rng = np.random.default_rng([seed, (PLAIN, *VARIANTS).index(variant), number])
        problem, budget = random_case(rng, variant, max_clients)
        start = time.process_time()
        try:
            best = solve(problem, budget)
        except SolverError as error:
            print(f"{variant} {number}, {problem.mass.shape}: {error}", file=sys.stderr)
            failed.append(len(problem.clients))
            continue
        slowest = max(slowest, time.process_time() - start)
        gap = best.upper_bound - np.einsum("zsyy->", best.joint)
        over = excess(problem, budget, best.joint)
        if gap > 1e-5 or over > 1e-9:
            failed.append(len(problem.clients))
        widest, worst = max(widest, gap), max(worst, over)
        largest = max(largest, len(problem.clients))
    print(
        f"| {variant} | {tables} | {len(failed)} | {min(failed, default='none')} | {largest} "
        f"| {widest:.1e} | {worst:.1e} | {slowest:.1f} |",
        flush=True,
    )
    return len(failed)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tables", type=int, default=1000)
    parser.add_argument("--variant-tables", type=int, default=100)
    parser.add_argument("--max-clients", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print(
        "| Case | Tables | Failures | Fewest clients in a failure | Most clients solved "
        "| Widest proven gap | Most over budget | Slowest, CPU s |\n" + "| --- " * 8 + "|"
    )
    failures = stress(PLAIN, options.tables, options.max_clients, options.seed)
    for variant in VARIANTS:
        stress(variant, options.variant_tables, options.max_clients, options.seed)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
