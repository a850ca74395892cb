"""Time and peak memory of commands on a CSV file, and on one with a tenth of its rows.

python -m benchmarks.audit_file [--rows ROWS] [--only JOB ...]

The jobs `prediction` and `score` are audits, from those columns.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import deque
from pathlib import Path

import numpy as np

CLIENTS = 50
MOST_MEGABYTES = 1_000
MOST_RATIO = 12
MOST_GROWTH = 1.15  # of the memory of `apply` and `predict`
RULES = {
    "prediction": ["--prediction", "prediction"],
    "score": ["--score", "score", "--threshold", "0.5"],
}
COLUMNS = ["--label", "label", "--sensitive", "sex", "--client", "site"]
JOBS = (*RULES, "apply", "predict")


def write_rows(path: Path, rows: int) -> float:
    """Write a biased model's predictions, and return their accuracy."""
    random, right = np.random.default_rng(0), 0
    with path.open("w") as file:
        file.write("id,site,sex,label,prediction,score\n")
        # In small pieces: a child process's peak memory starts from its parent's.
        for start in range(0, rows, 50_000):
            size = min(50_000, rows - start)
            site, male, label = (random.integers(top, size=size) for top in (CLIENTS, 2, 2))
            score = (0.3 * label + 0.1 * male + 0.6 * random.random(size)).round(8)
            right += int(((score >= 0.5) == label).sum())
            columns = (column.tolist() for column in (site, male, label, score))
            file.writelines(
                f"{row},site {s},{'Male' if z else 'Female'},{y},{int(p >= 0.5)},{p}\n"
                for row, (s, z, y, p) in enumerate(zip(*columns, strict=True), start)
            )
    return right / rows


def measure(arguments: list[object], output: Path) -> tuple[float, float, float]:
    """Seconds on the clock, seconds of CPU, and peak megabytes of the whole command."""
    command = [sys.executable, "-m", "fl_fair", *map(str, arguments)]
    start, messages = time.perf_counter(), output.with_suffix(".log")
    with (
        output.open("w") as file,
        messages.open("w") as log,
        subprocess.Popen(command, stdout=file, stderr=log) as process,
    ):
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit(messages.read_text())
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return seconds, usage.ru_utime + usage.ru_stime, peak


def audit(path: Path, rule: str, accuracy: float) -> tuple[float, float, float]:
    output = path.with_suffix(".json")
    cost = measure(["audit", path, *COLUMNS, *RULES[rule], "--json"], output)
    if abs(json.loads(output.read_text())["accuracy"] - accuracy) > 1e-12:
        sys.exit(f"The audit of {path.name} gave a wrong accuracy.")
    return cost


def fitted(job: str, folder: Path) -> list[object]:
    """Fit a rule or train a run, and return the command that decides with it."""
    write_rows(rows := folder / "fit.csv", 20_000)
    made, log = folder / f"{job}.json", folder / "fit.txt"
    if job == "apply":
        measure(["fix", rows, *COLUMNS, *RULES["score"], "-o", made], log)
        return [job, made, "--score", "score", "--sensitive", "sex"]
    settings = (
        "data=table data.label=label data.sensitive=sex data.client=site model=logistic rounds=3 "
        "data.exclude=[id,prediction] training.learning_rate=0.1 postprocess=budget"
    )
    measure(["run", *settings.split(), f"data.path={rows}", f"output_dir={folder / job}"], log)
    return [job, folder / job]


def decide(command: list[object], path: Path, rows: int) -> tuple[float, float, float]:
    output = path.with_suffix(".out")
    cost = measure([*command[:2], path, *command[2:], "--client-column=site", "--keep=id"], output)
    with output.open("rb") as file:
        ((lines, last),) = deque(enumerate(file), maxlen=1)
    if lines != rows or not last.startswith(f"{rows + 1},{rows - 1},".encode()):
        sys.exit(f"The decisions for {path.name} are not those of its rows.")
    return cost


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000, help="of the larger file")
    parser.add_argument("--only", nargs="+", choices=JOBS, default=JOBS, metavar="JOB")
    given = parser.parse_args()
    sizes = given.rows // 10, given.rows
    met = True
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{size}.csv") for size in sizes]
        accuracies = [write_rows(path, size) for path, size in zip(paths, sizes, strict=True)]
        print(f"{'job':<12}{'rows':>12}{'seconds':>10}{'CPU':>8}{'peak MB':>10}")
        for job in given.only:
            if job in RULES:
                small, large = map(audit, paths, [job] * 2, accuracies)
                met &= large[0] <= MOST_RATIO * small[0] and large[2] < MOST_MEGABYTES
            else:
                small, large = map(decide, [fitted(job, Path(folder))] * 2, paths, sizes)
                met &= large[2] <= MOST_GROWTH * small[2]
            for size, (seconds, cpu, peak) in zip(sizes, (small, large), strict=True):
                print(f"{job:<12}{size:>12,}{seconds:>10.1f}{cpu:>8.1f}{peak:>10.0f}")
            seconds, cpu, peak = np.divide(large, small)
            print(f"{'':<12}{'ratio':>12}{seconds:>10.1f}{cpu:>8.1f}{peak:>10.2f}", flush=True)
    print(
        f"Audits under {MOST_MEGABYTES:,} MB and {MOST_RATIO} times the time, decisions under "
        f"{MOST_GROWTH} times the memory: {'met' if met else 'MISSED'}"
    )
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
