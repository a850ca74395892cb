"""What a private and fair model reaches on Adult.

python -m benchmarks.private_run [--seeds 5] [--epsilons 3 1] [--clients 2 5] [OVERRIDE ...]

A run sees only noisy counts, so this script also counts its test rows exactly. The noise is seeded,
so that the figures repeat. To choose settings, add evaluate_on=validation.
"""

import argparse
import sys
import tempfile
import warnings
from itertools import product

import numpy as np

import fl_fair as ff
from fl_fair.data.new_rows import NewRows
from fl_fair.experiments.config import load_settings
from fl_fair.experiments.prediction import Predictor
from fl_fair.experiments.run import run
from fl_fair.federation.client.node import Session

SETTINGS = [
    *("privacy=dp", "privacy.seeded=true", "postprocess=budget"),
    *("bound.unit=gap", "bound.global_budget=0.01", "bound.local_budget=null"),
]
LEAST_ACCURACY, LARGEST_GAP = 0.825, 0.03


def exact(predictor, clients):
    """The accuracy and the global gap of the decisions for all clients' test rows."""
    encoding, columns = predictor.encoding, []
    for client in clients:
        rows = encoding.apply(client.test)
        names = [encoding.groups[code] for code in rows.groups]
        new = NewRows(rows.features, names, None)
        columns.append([rows.groups, rows.labels, predictor.predict(new, client=client.name)])
    groups, labels, decisions = np.concatenate(columns, axis=1)
    gap = abs(decisions[groups == 0].mean() - decisions[groups == 1].mean())
    return np.mean(decisions == labels), gap


def figures(overrides):
    """Without and with any rule, the exact accuracy and gap; then the run's own, and its ε."""
    with tempfile.TemporaryDirectory() as folder:
        settings = load_settings([*overrides, f"output_dir={folder}"])
        result, clients = run(settings, report=False), Session(settings).simulated
        before, after = (
            exact(Predictor(result.path, use_rule=on), clients) for on in (False, True)
        )
    own = result.summary.get("postprocessed", result.summary)
    return *before, *after, own["accuracy"], own["global_gap"], result.summary["privacy"]["epsilon"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--epsilons", type=float, nargs="+", default=[3, 1])
    parser.add_argument("--clients", type=int, nargs="+", default=[2, 5])
    parser.add_argument("overrides", nargs="*")
    options, missed = parser.parse_intermixed_args(), False
    warnings.simplefilter("ignore", ff.FlFairWarning)
    for epsilon, clients in product(options.epsilons, options.clients):
        case = [*SETTINGS, f"privacy.epsilon={epsilon}", f"partition.clients={clients}"]
        seeds = (f"seed={seed}" for seed in range(options.seeds))
        found = np.array([figures([*case, *options.overrides, seed]) for seed in seeds], float)
        plain, plain_gap, accuracy, gap, own, own_gap, _ = found.mean(axis=0)
        met = accuracy >= LEAST_ACCURACY and gap <= LARGEST_GAP and found[:, 6].max() <= epsilon
        missed |= not met
        print(
            f"ε = {epsilon:g}, {clients} clients: without a rule {plain:.2%} at a gap of "
            f"{plain_gap:.3f}; delivered {accuracy:.2%} (lowest {found[:, 2].min():.2%}) at "
            f"{gap:.3f} (highest {found[:, 3].max():.3f}); by its own noisy counts {own:.2%} at "
            f"{own_gap:.3f}; spent {found[:, 6].max():g}; target {'met' if met else 'MISSED'}",
            flush=True,
        )
    return missed


if __name__ == "__main__":
    sys.exit(main())
