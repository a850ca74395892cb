"""Kills runs with SIGKILL at random moments, and checks that each resumes to the same end."""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from fl_fair import load_run

# Short rounds, so that many kills land in a write. FairGrad has state of its own to restore.
RUN = "data=synthetic data.rows=2000 rounds=30 strategy=fairgrad postprocess=budget"
FILES = ("counts.jsonl", "rounds.csv", "model.safetensors", "rule.json", "summary.json")


def start(path):
    """Begin or resume a run, and return once its directory is there."""
    command = [
        sys.executable,
        "-m",
        "fl_fair",
        "run",
        *RUN.split(),
        f"output_dir={path}",
        "resume=true",
    ]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None and not path.exists():
        time.sleep(0.001)
    return process


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    trials, generator, same = parser.parse_args().trials, random.Random(0), 0
    with tempfile.TemporaryDirectory() as folder:
        process, began = start(whole := Path(folder, "whole")), time.monotonic()
        while process.poll() is None and not (whole / "rule.json").exists():
            time.sleep(0.01)
        duration = time.monotonic() - began
        if process.wait():
            sys.exit("The undisturbed run failed.")
        for trial in range(trials):
            process = start(path := Path(folder, str(trial)))
            time.sleep(generator.uniform(0, duration))
            process.kill()
            process.wait()
            left = load_run(path)
            resumed = start(path).wait() == 0
            equal = resumed and all(
                (path / name).read_bytes() == (whole / name).read_bytes() for name in FILES
            )
            same += equal
            print(
                f"{left.status}, {len(left.counts)} rounds: {'same' if equal else 'DIFFERENT'}",
                flush=True,
            )
    print(f"{same} of {trials} opened, and resumed to the same counts and weights")
    return same < trials


if __name__ == "__main__":
    sys.exit(main())
