"""A round of a small CNN on FairFace with 20 clients: fl-fair with all its analysis, against pfl.

Both sides get the panel's faces and CNN, the same rows at each client, and two epochs of Adam in
batches of 64. pfl only trains. It can use the cores as torch's threads or as torchrun's processes,
and the faster way counts. Its last run also has the images laid out by hand as fl-fair lays them
out by itself, which shows how much of the difference that makes.
"""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch

import fl_fair
from benchmarks import pfl_environment
from benchmarks.panel.cases import Folders, fairface, small_cnn

CLIENTS, RATE = 20, 0.001
ROUND_LINE = re.compile(r" +\d+( +(?P<accuracy>[\d.]+)%)?\n")


def deal(items):
    """Each client's items by split, in fl-fair's default shares."""
    splits = {"train": {}, "validation": {}, "test": {}}
    for client in range(CLIENTS):
        own = items[client::CLIENTS]
        ends = [round(share * len(own)) for share in (0, 0.7, 0.8, 1)]
        for split, first, last in zip(splits.values(), ends, ends[1:], strict=False):
            split[f"client {client}"] = own[first:last]
    return splits


def store(splits, path):
    """The same rows as arrays, for pfl."""
    arrays = {}
    for split in ("train", "test"):
        parts = splits[split].values()
        inputs, labels, _ = zip(*(item for part in parts for item in part), strict=True)
        arrays[f"{split}_inputs"] = torch.stack(inputs).numpy()
        arrays[f"{split}_labels"] = np.array(labels, dtype=np.float32)
        arrays[f"{split}_clients"] = np.repeat(range(CLIENTS), list(map(len, parts)))
    np.savez(path, **arrays)


def ours(splits, rounds):
    """When each round ended, and the last accuracy."""
    ends = []
    with tempfile.TemporaryDirectory() as folder:
        run = fl_fair.run(
            f"rounds={rounds}",
            *(f"training.learning_rate={RATE}", "training.epochs=2", "training.batch_size=64"),
            data=splits["train"],
            validation_data=splits["validation"],
            test_data=splits["test"],
            model=small_cnn,
            on_round=lambda _: ends.append(time.perf_counter()),
            output_dir=folder,
        )
        return ends, run.summary["accuracy"]


def pfl(*command):
    """The same, from the line that pfl prints after each round."""
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        lines = [(time.perf_counter(), line) for line in process.stdout]
    if process.returncode:
        sys.exit("".join(line for _, line in lines) + f"This failed: {' '.join(process.args)}")
    rounds = {end: found for end, line in lines if (found := ROUND_LINE.fullmatch(line))}
    return list(rounds), float(rounds[max(rounds)]["accuracy"]) / 100


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds fairface/faces.jpg and labels.csv.gz")
    parser.add_argument("--rounds", type=int, default=12, help="at least 3")
    parser.add_argument(
        "--pfl", type=Path, default=pfl_environment.DEFAULT, help="its environment, made if missing"
    )
    options = parser.parse_args()
    if options.rounds < 3:
        parser.error("--rounds must be at least 3, since the first and the last are not timed.")

    python, cores = pfl_environment.pfl_python(options.pfl), torch.get_num_threads()
    torchrun = python, "-m", "torch.distributed.run", f"--nproc-per-node={cores}"
    with tempfile.TemporaryDirectory() as folder:
        splits = deal(fairface(Folders(options.data, Path(folder)))[1]["data"])
        store(splits, path := Path(folder, "faces.npz"))
        task = "-m", "benchmarks.pfl_simulation", path, CLIENTS, options.rounds, RATE
        runs = {
            "fl-fair, with its analysis": partial(ours, splits, options.rounds),
            f"pfl, {cores} threads": partial(pfl, python, *task),
            f"pfl, {cores} processes": partial(pfl, *torchrun, *task),
            "  with channels last": partial(pfl, *torchrun, *task, "--channels-last"),
        }
        print(f"{f'{CLIENTS} clients, {options.rounds} rounds':<28}  a round, s  accuracy")
        seconds = []
        for name, run in runs.items():
            ends, accuracy = run()
            # The first round holds the start-up, and the last one pfl's evaluation.
            seconds.append(statistics.median(np.diff(ends[:-1])))
            print(f"{name:<28}{seconds[-1]:12.3f}{accuracy:10.1%}", flush=True)
    own, threads, processes, laid_out = seconds
    print(
        f"fl-fair is {min(threads, processes) / own:.2f} times as fast as pfl, "
        f"and {laid_out / own:.2f} times with channels last on both sides."
    )


if __name__ == "__main__":
    main()
