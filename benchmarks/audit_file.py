"""Time and peak memory of `fl-fair audit` on a CSV file, and on one with a tenth of its rows."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

CLIENTS = 50
MOST_MEGABYTES = 1_000
MOST_RATIO = 12
RULES = {
    "prediction": ["--prediction", "prediction"],
    "score": ["--score", "score", "--threshold", "0.5"],
}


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


def measure(path: Path, rule: str, accuracy: float) -> tuple[float, float, float]:
    """Seconds on the clock, seconds of CPU, and peak megabytes of the whole command."""
    columns = ["--label", "label", "--sensitive", "sex", "--client", "site", *RULES[rule]]
    command = [sys.executable, "-m", "fl_fair", "audit", str(path), *columns, "--json"]
    output, start = path.with_suffix(".json"), time.perf_counter()
    with output.open("w") as file, subprocess.Popen(command, stdout=file) as process:
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status or abs(json.loads(output.read_text())["accuracy"] - accuracy) > 1e-12:
        sys.exit(f"The audit of {path.name} failed, or gave a wrong accuracy.")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return seconds, usage.ru_utime + usage.ru_stime, peak


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000, help="of the larger file")
    sizes = (rows := parser.parse_args().rows) // 10, rows
    met = True
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{size}.csv") for size in sizes]
        accuracies = [write_rows(path, size) for path, size in zip(paths, sizes, strict=True)]
        print(f"{'from':<12}{'rows':>12}{'seconds':>10}{'CPU':>8}{'peak MB':>10}")
        for rule in RULES:
            small, large = map(measure, paths, [rule] * 2, accuracies)
            for size, (seconds, cpu, peak) in zip(sizes, (small, large), strict=True):
                print(f"{rule:<12}{size:>12,}{seconds:>10.1f}{cpu:>8.1f}{peak:>10.0f}")
            print(f"{'':<12}{'ratio':>12}{large[0] / small[0]:>10.1f}{large[1] / small[1]:>8.1f}")
            met &= large[0] <= MOST_RATIO * small[0] and large[2] < MOST_MEGABYTES
    print(f"Under {MOST_MEGABYTES:,} MB and {MOST_RATIO} times: {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
