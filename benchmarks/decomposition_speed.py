"""The decomposition against dit and direct cvxpy, and its growth with the clients.

python -m benchmarks.decomposition_speed [--clients N]
"""

import argparse
import time
import warnings
from functools import partial

import cvxpy
import dit
import numpy as np

from fl_fair import Counts, decompose
from fl_fair.analysis.unique.external import solve_with_dit


def timed(work, repeats=5):
    """The least CPU time of the repeats, and the result."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        result = work()
        times.append(time.process_time() - start)
    return min(times), result


def random_counts(groups, clients):
    """About 200 rows a client, with mixes that differ too little to explain the disparity."""
    rng = np.random.default_rng(0)
    sizes = rng.multinomial(200, rng.dirichlet(np.full(groups, 20), clients)).T
    rates = np.linspace(0.1, 0.6, groups)[:, None] + rng.uniform(-0.05, 0.05, sizes.shape)
    accepted = rng.binomial(sizes, rates)
    return Counts(np.stack([sizes - accepted, accepted], axis=-1)[:, :, None])


def joint_of(counts):
    return counts.array.sum(axis=2) / counts.rows


def dit_default(joint):
    outcomes = list(map(tuple, np.argwhere(joint > 0).tolist()))
    distribution = dit.Distribution(outcomes, joint[joint > 0])
    return dit.pid.PID_BROJA(distribution, ((2,), (1,)), (0,)).get_pi(((2,),))


def direct_cvxpy(joint):
    """The convex program as one would first write it, with masses scaled to order one."""
    groups, clients, classes = joint.shape
    masses = joint * groups * clients
    mix = masses.sum(axis=2)
    parts = [cvxpy.Variable((groups, clients), nonneg=True) for _ in range(classes)]
    objective, constraints = 0, [sum(parts) == mix]
    for index, part in enumerate(parts):
        pooled = cvxpy.sum(part, axis=0, keepdims=True)
        objective += cvxpy.sum(cvxpy.rel_entr(part, cvxpy.multiply(mix / mix.sum(axis=0), pooled)))
        constraints.append(cvxpy.sum(part, axis=1) == masses[..., index].sum(axis=1))
    try:
        value = cvxpy.Problem(cvxpy.Minimize(objective), constraints).solve(solver="CLARABEL")
    except cvxpy.SolverError:
        return np.nan
    return value / (groups * clients * np.log(2))


def compare(name, counts, baseline, repeats):
    ours, parts = timed(lambda: decompose(counts), 20)
    theirs, value = timed(lambda: baseline(joint_of(counts)), repeats)
    outcome = "it failed" if np.isnan(value) else f"it differs by {abs(value - parts.unique):.0e}"
    print(
        f"{len(counts.groups)} groups, {len(counts.clients):,} clients: {1000 * ours:.2f} ms "
        f"(proven to {parts.solver_gap:.0e} bits), {theirs / ours:.0f} times faster than {name} "
        f"({1000 * theirs:.0f} ms; {outcome})"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=100_000, help="the largest federation")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # The baselines warn of their own accuracy.
    compare("dit's cone method", random_counts(2, 50), solve_with_dit, 3)
    compare("dit's default method", random_counts(2, 50), dit_default, 3)
    compare("direct cvxpy", random_counts(9, arguments.clients // 100), direct_cvxpy, 2)
    small, large = (random_counts(2, arguments.clients // part) for part in (10, 1))
    # In turn, since a shared machine's speed drifts.
    turns = [[timed(partial(decompose, size))[0] for size in (small, large)] for _ in range(5)]
    short, long = np.median(turns, axis=0)
    print(
        f"2 groups, {arguments.clients:,} clients: {1000 * long:.1f} ms, "
        f"{long / short:.1f} times the cost of a tenth as many"
    )


if __name__ == "__main__":
    main()
