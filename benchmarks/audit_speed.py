"""Counting and auditing rows in memory, against Fairlearn's MetricFrame with the same rates.

python -m benchmarks.audit_speed [--rows N] [--clients N]
"""

import argparse
import time

import numpy as np
from fairlearn import metrics

from fl_fair import Counts, audit

RATES = {
    "selection_rate": metrics.selection_rate,
    "true_positive_rate": metrics.true_positive_rate,
    "false_positive_rate": metrics.false_positive_rate,
}


def ours(labels, predictions, groups, clients):
    counts = Counts.from_predictions(
        labels, predictions, sensitive_features=groups, clients=clients
    )
    return audit(counts)


def fairlearn(labels, predictions, groups, clients):
    """Each group's rates at each client, and over all clients."""
    return [
        metrics.MetricFrame(
            metrics=RATES,
            y_true=labels,
            y_pred=predictions,
            sensitive_features=groups,
            control_features=control,
        ).by_group
        for control in (clients, None)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--clients", type=int, default=50)
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    groups, clients = (rng.integers(count, size=arguments.rows) for count in (2, arguments.clients))
    labels = rng.binomial(1, 0.11 + 0.2 * groups)
    predictions = rng.binomial(1, 0.03 + 0.05 * groups + 0.55 * labels)
    columns = (labels, predictions, groups, clients)

    results, seconds = [], []
    for work in (ours, fairlearn):
        work(*(column[:5000] for column in columns))  # Leaves lazy imports out of the timing.
        start = time.process_time()
        results.append(work(*columns))
        seconds.append(time.process_time() - start)
    result, (by_client, pooled) = results
    for rate in RATES:
        np.testing.assert_allclose([getattr(g, rate) for g in result.groups], pooled[rate])
        for client in result.clients:
            np.testing.assert_allclose(getattr(client, f"{rate}s"), by_client[rate][client.name])
    print(
        f"{arguments.rows:,} rows, {arguments.clients} clients: counting and the whole audit take "
        f"{seconds[0]:.2f} s, {seconds[1] / seconds[0]:.1f} times faster than MetricFrame "
        f"({seconds[1]:.1f} s), with equal rates"
    )


if __name__ == "__main__":
    main()
