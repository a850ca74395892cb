"""How an audit's time and peak memory grow with its cells, along each axis of the table.

python -m benchmarks.audit_load [--quick] [--notion NOTION] [--unit UNIT] [--no-labels]
python -m benchmarks.audit_load --periods

Each audit runs in a fresh process. Growth is the cost for each cell over that of the first table
in its series, so 1 is linear. The series of periods times `fl-fair audit` on a file, without
the start of Python and the imports.
"""

import argparse
import io
import resource
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd

from fl_fair import Counts, audit
from fl_fair.cli.main import main as command
from fl_fair.core.notions import DEFAULT_NOTION, NOTIONS

# Groups, clients and classes.
SERIES = {
    "groups": [(10, 5, 2), (30, 5, 2), (100, 5, 2), (300, 5, 2), (1000, 5, 2)],
    "classes": [(3, 5, 5), (3, 5, 10), (3, 5, 20), (3, 5, 50), (3, 5, 200)],
    "clients": [(2, 1000, 2), (2, 4000, 2), (2, 16_000, 2)],
    "groups and clients": [(100, 100, 2), (300, 300, 2), (1000, 1000, 2)],
    "all three": [(20, 20, 20), (40, 40, 40), (70, 70, 70)],
}
PERIODS, CLIENTS, MOST_RATIO = (12, 120), 100, 11


def table(groups, clients, classes, labels=True):
    """About 30 rows for each group, client and label, from a model that favours some groups."""
    rng = np.random.default_rng(0)
    confusion = 1 + 1.5 * classes * np.eye(classes) if labels else np.ones((1, classes))
    means = confusion * rng.gamma(4, size=(groups, 1, 1, classes))
    means = means * rng.gamma(8, size=(groups, clients, 1, classes))
    means *= rng.gamma(2, size=(groups, clients, len(confusion), 1))
    return rng.poisson(means * (30 / classes / means.mean()))


def peak_megabytes():
    unit = 1e6 if sys.platform == "darwin" else 1e3
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit


def trial(shape, labels, options):
    """Cells, CPU seconds, megabytes beyond those of a tiny audit, and what became of the fixes."""
    warnings.simplefilter("ignore")
    audit(Counts(table(3, 2, 2)))  # Leaves lazy imports out of the figures.
    before = peak_megabytes()
    array = table(*shape, labels)
    start = time.process_time()
    result = audit(Counts(array), **options)
    seconds = time.process_time() - start
    fixes = "none" if not result.fixes else "left out" if result.fixes[0].failure else "priced"
    return array.size, seconds, max(peak_megabytes() - before, 1), fixes, result.solver_gap


def seconds_for(periods, folder):
    """CPU seconds of an audit by month, from a file with a line for each cell."""
    array = table(2, CLIENTS * periods, 2)
    months = pd.period_range("2010-01", periods=periods, freq="M")
    axes = {"sex": ["F", "M"], "site": range(CLIENTS), "month": months, "y": [0, 1], "p": [0, 1]}
    cells = pd.MultiIndex.from_product(axes.values(), names=list(axes))
    pd.Series(array.ravel(), cells, name="n").to_csv(path := Path(folder, "cells.csv"))
    options = "--count n --label y --prediction p --sensitive sex --client site --period month"
    start = time.process_time()
    with redirect_stdout(io.StringIO()):
        if command(["audit", str(path), *options.split()]):
            sys.exit(f"The audit of {periods} periods failed.")
    return time.process_time() - start


def by_periods():
    with tempfile.TemporaryDirectory() as folder:
        _, few, many = (seconds_for(periods, folder) for periods in (2, *PERIODS))
    met = many <= MOST_RATIO * few
    print(
        f"{CLIENTS} clients: {few:.2f} s for {PERIODS[0]} periods, {many:.2f} s for {PERIODS[1]}. "
        f"That is {many / few:.1f} times; at most {MOST_RATIO}: {'met' if met else 'MISSED'}"
    )
    return 0 if met else 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="leave out each series' last table")
    parser.add_argument("--notion", choices=NOTIONS, default=DEFAULT_NOTION)
    parser.add_argument("--unit", choices=("bits", "gap"), default="bits")
    parser.add_argument("--no-labels", action="store_true")
    parser.add_argument("--periods", action="store_true", help="only the series of periods")
    given = parser.parse_args()
    if given.periods:
        return by_periods()
    options = {"notion": given.notion, "unit": given.unit}
    print("groups × clients × classes      cells  seconds growth      MB growth  fixes     error")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for axis, shapes in SERIES.items():
            print(axis)
            first = None
            for shape in shapes[:-1] if given.quick else shapes:
                job = pool.submit(trial, shape, not given.no_labels, options)
                cells, seconds, megabytes, fixes, gap = job.result()
                first = first or (seconds / cells, megabytes / cells)
                print(
                    f"{' × '.join(map(str, shape)):>26} {cells:>10,} "
                    f"{seconds:>8.2f} {seconds / cells / first[0]:>6.2f} "
                    f"{megabytes:>7.0f} {megabytes / cells / first[1]:>6.2f}  {fixes:<9} {gap:.0e}",
                    flush=True,
                )
    return by_periods()


if __name__ == "__main__":
    sys.exit(main())
