"""Time and memory of `fl-fair run`, with all its analysis, against a stock Flower app."""

import argparse
import contextlib
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np
import psutil

from fl_fair.data.clients import load_clients
from fl_fair.data.description import describe
from fl_fair.data.encoding import Encoding
from fl_fair.experiments.config import load_settings
from fl_fair.federation.isolation import quiet_ray

ROUND_LINE = re.compile(r"\s*\d+\s+(\d+\.\d+)%")
FL_FAIR = [sys.executable, "-m", "fl_fair"]
DEFAULT_RATE = 0.001
# Small clients take few steps. At the default rate their model would still predict one class, and
# that is cheaper to analyse.
QUICK_RATE = 0.03


@dataclass
class Cost:
    whole: float  # seconds
    round: float  # seconds: the median of the rounds after the first
    megabytes: float  # the peak of all processes' proportional set size
    accuracy: float


def watch(command):
    """Run a command that prints a line a round."""
    peak, ends, start = 0, [], time.perf_counter()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as process:
        done = threading.Event()

        def sample():
            nonlocal peak
            # Reading a large process's memory map takes time from it, so not too often.
            while not done.wait(1.0):
                with contextlib.suppress(psutil.Error):
                    parent = psutil.Process(process.pid)
                    family = [parent, *parent.children(recursive=True)]
                    peak = max(peak, sum(member.memory_full_info().pss for member in family))

        threading.Thread(target=sample).start()
        try:
            for line in process.stdout:
                if match := ROUND_LINE.match(line):
                    ends.append(time.perf_counter())
                    accuracy = float(match[1])
        finally:
            done.set()
    if process.returncode or len(ends) < 2:
        sys.exit(f"This failed: {' '.join(command)}")
    return Cost(time.perf_counter() - start, statistics.median(np.diff(ends)), peak / 1e6, accuracy)


def ours(*overrides):
    with tempfile.TemporaryDirectory() as folder:
        return watch([*FL_FAIR, "run", f"output_dir={folder}", *overrides])


def encoded_adult(clients):
    """fl-fair's own rows and encoding, which the stock app is handed ready-made."""
    settings = load_settings([f"partition.clients={clients}"])
    sites = load_clients(
        settings.data, settings.partition, settings.split, seed=0, evaluate_on="test"
    )
    encoding = Encoding.agree({site.name: describe(site) for site in sites})
    arrays = {}
    for split in ("train", "test"):
        parts = [encoding.apply(getattr(site, split)) for site in sites]
        arrays[f"{split}_inputs"] = np.concatenate([p.features.dense(range(len(p))) for p in parts])
        arrays[f"{split}_labels"] = np.concatenate([p.labels for p in parts]).astype(np.float32)
        arrays[f"{split}_clients"] = np.repeat(range(clients), [len(p) for p in parts])
    return arrays


def stock(clients, rounds, rate):
    with tempfile.TemporaryDirectory() as folder, quiet_ray(local=True):
        np.savez(path := Path(folder, "adult.npz"), **encoded_adult(clients))
        arguments = map(str, (path, clients, rounds, rate))
        return watch([sys.executable, "-m", "benchmarks.stock_simulation", *arguments])


def in_turn(repeats, *runs):
    """Each run's median cost. They take turns, since a shared machine's speed drifts."""
    costs = [[astuple(run()) for run in runs] for _ in range(repeats)]
    return [Cost(*figures) for figures in np.median(costs, axis=0)]


def against_stock(clients, repeats, arithmetic):
    rounds, rate = (10, DEFAULT_RATE) if clients == 2 else (4, QUICK_RATE)
    overrides = f"partition.clients={clients} rounds={rounds} training.learning_rate={rate}"
    us, them = in_turn(
        repeats, lambda: ours(*overrides.split()), lambda: stock(clients, rounds, rate)
    )
    print(f"Adult, {clients} clients, {rounds} rounds (fl-fair, stock, ratio)")
    rows = {"whole process, s": "whole", "a round, s": "round", "memory, MB": "megabytes"}
    for label, key in rows.items():
        mine, theirs = getattr(us, key), getattr(them, key)
        print(f"  {label:<18}{mine:9.2f}{theirs:9.2f}{theirs / mine:7.1f}")
    print(f"  {'accuracy, %':<18}{us.accuracy:9.2f}{them.accuracy:9.2f}")
    print(f"  not arithmetic: {1 - arithmetic / us.round:.1%} of our round", flush=True)
    return us, them


def growth(repeats):
    def synthetic(rows, clients):
        size = f"data.rows={rows}", f"partition.clients={clients}"
        rate = f"training.learning_rate={QUICK_RATE}"
        return lambda: ours("data=synthetic", "partition=iid", "rounds=4", rate, *size)

    for sizes in (((50_000, 10), (500_000, 10)), ((20_000, 200), (200_000, 2000))):
        small, large = in_turn(repeats, *(synthetic(*size) for size in sizes))
        print(
            f"Synthetic, (rows, clients) from {sizes[0]} to {sizes[1]}: "
            f"{large.round / small.round:.1f} times the time a round, "
            f"{large.megabytes / small.megabytes:.1f} times the memory",
            flush=True,
        )


def arithmetic_seconds():
    """A round's matrix products on Adult, at the rate of one core on a large product."""
    import torch

    arrays = encoded_adult(2)
    (training, inputs), test = arrays["train_inputs"].shape, len(arrays["test_inputs"])
    first, others = inputs * 32, 32 * 32 + 32
    # Training needs each layer's output and weight gradient, and its input gradient past the first.
    operations = 2 * (2 * training * (2 * first + 3 * others) + test * (first + others))
    torch.set_num_threads(1)
    matrix = torch.rand(1024, 1024)
    return operations / (2 * 1024**3 / fastest(lambda: matrix @ matrix))


def fastest(action, repeats=10):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return min(times)


def plot(costs, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5.6, 3.4), layout="constrained")
    axes = figure.subplots()
    for side, (label, colour) in enumerate(
        [("fl-fair, with its analysis", "#0072B2"), ("stock Flower app", "#D55E00")]
    ):
        axes.loglog(
            list(costs),
            [pair[side].round for pair in costs.values()],
            "o-",
            label=label,
            color=colour,
        )
    axes.set(xlabel="clients", ylabel="seconds a round", title="A round on Adult")
    axes.set_xticks(list(costs), [f"{clients:,}" for clients in costs])
    axes.yaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, nargs="+", default=[2, 10, 100, 1000])
    parser.add_argument("--repeats", type=int, default=3, help="below 1,000 clients")
    parser.add_argument("--plot", type=Path, default=Path("outputs/round_cost.png"))
    options = parser.parse_args()

    arithmetic = arithmetic_seconds()
    costs = {
        clients: against_stock(clients, options.repeats if clients < 1000 else 1, arithmetic)
        for clients in options.clients
    }
    plot(costs, options.plot)
    growth(options.repeats)

    start_up = [
        fastest(
            lambda command=command: subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        )
        for command in ([*FL_FAIR, "--help"], [sys.executable, "-c", "pass"])
    ]
    print(
        f"fl-fair --help: {1e3 * start_up[0]:.0f} ms; Python starting: {1e3 * start_up[1]:.0f} ms"
    )


if __name__ == "__main__":
    main()
