"""Time and memory of `fl-fair run`, with all its analysis, against a stock Flower app and pfl."""

import argparse
import compileall
import contextlib
import os
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import fl_fair
from benchmarks import pfl_environment
from fl_fair.data.clients import load_clients
from fl_fair.data.description import describe
from fl_fair.data.encoding import Encoding
from fl_fair.experiments.config import load_settings
from fl_fair.federation.isolation import quiet_ray

ROUND_LINE = re.compile(r"\s*\d+\s+(\d+\.\d+)%")
FL_FAIR = [sys.executable, "-m", "fl_fair"]
# What the stock app and pfl do. The defaults would take other steps, on other inputs.
PINNED = ("data.numbers=standard", "training.epochs=2", "training.batch_size=64")
PAPER_RATE = 0.001
PARTS = ("baselines", "budget", "rows", "start")
# Small clients take few steps. At the paper's rate their model would still predict one class, and
# that is cheaper to analyse.
QUICK_RATE = 0.03
# FedAvg's settings, which strategy=budget would otherwise replace with its own.
SAME_TRAINING = (
    f"training.learning_rate={QUICK_RATE} training.schedule=constant training.weight_decay=0"
)


@dataclass
class Cost:
    whole: float  # seconds
    round: float  # seconds: the median of the rounds after the first
    megabytes: float  # the peak of all processes' proportional set size
    resident: float  # megabytes: the first process's true peak, which sampling can miss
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
        _, status, usage = os.wait4(process.pid, 0)
    if status or len(ends) < 2:
        sys.exit(f"This failed: {' '.join(command)}")
    times = time.perf_counter() - start, statistics.median(np.diff(ends))
    return Cost(*times, peak / 1e6, usage.ru_maxrss * 1024 / 1e6, accuracy)


def ours(*overrides):
    # A strategy's own settings are timed as they are.
    pinned = PINNED[:1] if overrides[-1] == "strategy=budget" else PINNED
    with tempfile.TemporaryDirectory() as folder:
        return watch([*FL_FAIR, "run", f"output_dir={folder}", *pinned, *overrides])


def encoded_adult(clients):
    """fl-fair's own rows and encoding, which the stock app is handed ready-made."""
    settings = load_settings([*PINNED, f"partition.clients={clients}"])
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


def stock(*arguments):
    with quiet_ray(local=True):
        return watch([sys.executable, "-m", "benchmarks.stock_simulation", *map(str, arguments)])


def pfl(python, *arguments):
    return watch([python, "-m", "benchmarks.pfl_simulation", *map(str, arguments)])


def in_turn(repeats, *runs):
    """Each run's median cost. They take turns, since a shared machine's speed drifts."""
    costs = [[astuple(run()) for run in runs] for _ in range(repeats)]
    return [Cost(*figures) for figures in np.median(costs, axis=0)]


def show(title, **costs):
    print(f"{title:<40}" + "".join(f"{name:>14}" for name in costs))
    labels = "whole process, s", "a round, s", "memory, MB", "largest resident, MB", "accuracy, %"
    for label, *figures in zip(labels, *map(astuple, costs.values()), strict=True):
        print(f"  {label:<38}" + "".join(f"{figure:14.3f}" for figure in figures))
    first = next(iter(costs.values()))
    for label, key in ("whole process", "whole"), ("a round", "round"):
        ratios = (getattr(cost, key) / getattr(first, key) for cost in costs.values())
        label += ", times the first"
        print(f"  {label:<38}" + "".join(f"{ratio:14.2f}" for ratio in ratios), flush=True)


def against_others(clients, repeats, pfl_folder):
    """With 2 clients, these are the paper's settings."""
    rounds, rate = (10, PAPER_RATE) if clients == 2 else (4, QUICK_RATE)
    overrides = f"partition.clients={clients} rounds={rounds} training.learning_rate={rate}"
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "adult.npz"), **encoded_adult(clients))
        task = path, clients, rounds, rate
        runs = {"fl-fair": partial(ours, *overrides.split())}
        if clients >= 100:
            runs["pfl"] = partial(pfl, pfl_environment.pfl_python(pfl_folder), *task)
        if clients == 2:
            runs["stock"] = partial(stock, *task)
        costs = dict(zip(runs, in_turn(repeats, *runs.values()), strict=True))
        if clients != 2:  # With many clients, one run takes minutes.
            costs["stock"] = stock(*task)
    show(f"Adult, {clients} clients, {rounds} rounds", **costs)
    if np.ptp([cost.accuracy for cost in costs.values()]) > 1:
        sys.exit("The accuracies are over a point apart, so the sides did not do the same work.")
    return costs


def budget_against_fedavg(repeats):
    """FedAvg, and strategy=budget with the same training and with its own."""
    common, same = ("partition.clients=1000", "rounds=10"), SAME_TRAINING.split()
    choices = same, ["strategy=budget", *same], ["strategy=budget"]
    costs = in_turn(repeats, *(partial(ours, *common, *choice) for choice in choices))
    names = "FedAvg", "budget, same", "budget, own"
    show("Adult, 1000 clients, 10 rounds", **dict(zip(names, costs, strict=True)))


def growth_on_acs(path):
    common = "data=acs_income", "partition=iid", "rounds=4", f"training.learning_rate={QUICK_RATE}"
    with tempfile.TemporaryDirectory() as folder:
        tenth = Path(folder, path.name)
        pd.read_csv(path).sample(frac=0.1, random_state=0).to_csv(tenth, index=False)
        small = ours(*common, f"data.path={tenth}", "partition.clients=1000")
    large = ours(*common, f"data.path={path}", "partition.clients=10000")
    show("ACS, 4 rounds, by clients", **{"1,000": small, "10,000": large})


def growth_in_rows():
    common = "data=synthetic", "partition=iid", "partition.clients=10", "rounds=4"
    rate = f"training.learning_rate={QUICK_RATE}"
    costs = {f"{rows:,}": ours(*common, rate, f"data.rows={rows}") for rows in (50_000, 500_000)}
    show("Synthetic, 10 clients, 4 rounds, by rows", **costs)


def start_up():
    for name, command in (
        ("fl-fair --help", [*FL_FAIR, "--help"]),
        ("Python starting", [sys.executable, "-c", "pass"]),
    ):
        seconds = fastest(partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL))
        print(f"{name}: {1e3 * seconds:.0f} ms")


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
    for side, label, colour in (
        ("fl-fair", "fl-fair, with its analysis", "#0072B2"),
        ("pfl", "pfl, training alone", "#009E73"),
        ("stock", "stock Flower app", "#D55E00"),
    ):
        seconds = {clients: each[side].round for clients, each in costs.items() if side in each}
        axes.loglog(list(seconds), list(seconds.values()), "o-", label=label, color=colour)
    axes.set(xlabel="clients", ylabel="seconds a round", title="A round on Adult")
    axes.set_xticks(list(costs), [f"{clients:,}" for clients in costs])
    axes.yaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--clients", type=int, nargs="+", default=[2, 10, 100, 1000], help="against the baselines")
    add("--repeats", type=int, default=3, help="above 2 clients, the stock app runs once")
    add("--plot", type=Path, default=Path("outputs/round_cost.png"))
    add("--acs", type=Path, help="ACSIncome as one prepared CSV table")
    add("--pfl", type=Path, default=pfl_environment.DEFAULT, help="its venv, made if missing")
    options = parser.parse_args()

    # As installing does for the baselines' code. A checkout may hold no bytecode.
    compileall.compile_dir(Path(fl_fair.__file__).parent, quiet=1)
    if "baselines" in options.parts:
        costs = {n: against_others(n, options.repeats, options.pfl) for n in options.clients}
        if len(costs) > 1:
            plot(costs, options.plot)
    if "budget" in options.parts:
        budget_against_fedavg(options.repeats)
    if options.acs:
        growth_on_acs(options.acs)
    if "rows" in options.parts:
        growth_in_rows()
    if "start" in options.parts:
        start_up()


if __name__ == "__main__":
    main()
