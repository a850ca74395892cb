"""How the bound's cost grows with the clients, and the frontier against fresh cvxpy solves.

python -m benchmarks.bound_speed [--clients 1000] [--size 20] [--tables 5]
"""

import argparse
import time
import warnings

import cvxpy as cp
import numpy as np

from fl_fair import Counts, bound, frontier


def federation(seed, clients, groups=2):
    """About 500 rows a client, with uneven groups and a model that is right four times in five."""
    rng = np.random.default_rng(seed)
    mix = rng.dirichlet(np.full(groups, 2.0), clients)
    positive = rng.beta(np.linspace(2, 5, groups), 7, (clients, groups))
    labels = mix[..., None] * np.stack([1 - positive, positive], axis=-1)
    chances = labels[..., None] * np.array([[0.9, 0.1], [0.35, 0.65]])
    rows = np.ceil(rng.lognormal(6, 0.7, clients)).astype(int)
    drawn = rng.multinomial(rows, chances.reshape(clients, -1))
    return Counts(np.moveaxis(drawn.reshape(chances.shape), 0, 1))


def direct_bound(table, family, global_budget, local_budget):
    """The program as one would write it for cvxpy, vectorised. NaN if Clarabel fails."""
    groups, clients = table.shape[:2]
    mass = table / table.sum() * clients
    if family == "any":
        mass = mass.sum(axis=3, keepdims=True) * np.eye(2)
    accepts = [cp.Variable((groups, clients), bounds=[0, 1]) for _ in range(2)]
    accepted = sum(cp.multiply(mass[..., w].sum(axis=2), accepts[w]) for w in range(2))
    gain = sum(cp.multiply(mass[:, :, 1, w] - mass[:, :, 0, w], accepts[w]) for w in range(2))

    def limit(accepted, sizes, budget):
        shares = sizes / np.maximum(sizes.sum(axis=0), 1e-300)
        pairs = [
            (part, cp.multiply(shares, np.ones((groups, groups)) @ part))
            for part in (accepted, sizes - accepted)
        ]
        if budget == 0:
            return pairs[0][0] == pairs[0][1]
        return sum(cp.sum(cp.rel_entr(*pair)) for pair in pairs) <= budget * np.log(2) * clients

    sizes = mass.sum(axis=(2, 3))
    pooled = cp.sum(accepted, axis=1, keepdims=True), sizes.sum(axis=1, keepdims=True)
    constraints = [limit(*pooled, global_budget), limit(accepted, sizes, local_budget)]
    problem = cp.Problem(cp.Maximize(cp.sum(gain)), constraints)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            problem.solve(solver="CLARABEL")
        except cp.SolverError:
            return np.nan
    return (problem.value + mass[:, :, 0].sum()) / clients


def timed(function, *arguments, **options):
    start = time.process_time()
    result = function(*arguments, **options)
    return time.process_time() - start, result


def report_growth(clients, tables):
    for family in ("any", "derived"):
        options = {"global_budget": 0.001, "local_budget": 0.005, "family": family}
        sizes = (2, 46, clients, 10 * clients)
        turns = [
            [timed(bound, federation(seed, count), **options)[0] for count in sizes]
            for seed in range(tables)
        ]
        seconds = dict(zip(sizes, np.mean(turns, axis=0), strict=True))
        listed = ", ".join(f"{count}: {1000 * spent:.0f}" for count, spent in seconds.items())
        growth = seconds[10 * clients] / seconds[clients]
        print(f"bound, {family}: CPU ms by clients {listed}; ten times the clients: {growth:.1f}x")


def report_frontier(size):
    counts = federation(0, 46)
    frontier(counts, size=2)
    direct_bound(counts.array, "any", 0.01, 0.01)
    for family in ("any", "derived"):
        ours, grid = timed(frontier, counts, family=family, size=size)
        points = zip(grid.global_budget, grid.local_budget, strict=True)
        runs = [timed(direct_bound, counts.array, family, *point) for point in points]
        theirs, answers = np.transpose(runs)
        print(
            f"frontier, {family}, {size} by {size}, 46 clients: {ours:.2f} s against "
            f"{theirs.sum():.2f} s for cvxpy, {theirs.sum() / ours:.1f}x; cvxpy failed "
            f"{np.isnan(answers).sum()} times, and else differed by at most "
            f"{np.nanmax(np.abs(answers - grid.accuracy)):.1e}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--clients", type=int, default=1000)
    parser.add_argument("--size", type=int, default=20)
    parser.add_argument("--tables", type=int, default=5)
    options = parser.parse_args()
    report_growth(options.clients, options.tables)
    report_frontier(options.size)


if __name__ == "__main__":
    main()
