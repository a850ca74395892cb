"""strategy=budget with its defaults and without the group as an input, on held-out rows.

Both budgets are the default 0.001 bits. The floor is the local disparity that a perfectly fair
model would show on the same test rows.
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import fl_fair as ff

BANK = "data=table data.label=y data.sensitive=age data.bands={age:[26,60]} data.exclude=[duration]"
# Each federation's overrides, and the option that gives its file if it needs one.
FEDERATIONS = {
    "Adult, iid": ("partition=iid", None),
    "Adult, segregated 0.9": ("partition=segregated partition.alpha=0.9", None),
    "Adult, Dirichlet 0.5": ("partition=dirichlet partition.concentration=0.5", None),
    "Adult, synergy 0.803": ("partition=synergy partition.level=0.803", None),
    "ACS by state": ("data=acs_income", "acs"),
    "Bank, three bands of age": (f"{BANK} partition=iid", "bank"),
    "COMPAS, by race": ("data=compas partition=iid", "compas"),
}
FIGURES = ("accuracy", "global_disparity", "local_disparity", "local_noise_floor")


def row(name, summaries):
    figures = np.array([[summary[key] for key in FIGURES] for summary in summaries])
    accuracy, *bits = figures.mean(axis=0)
    methods = [summary.get("method") for summary in summaries]
    cells = [name, f"{100 * accuracy:.2f}", f"{100 * figures[:, 0].min():.1f}"]
    cells += [f"{value:.4f}" for value in bits]
    if all(methods):
        cells.append(str(sum("shortfall" not in method for method in methods)))
        cells.append(str(sum(method["personal"] for method in methods)))
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--acs", help="ACSIncome as one prepared CSV table")
    parser.add_argument("--acs-share", type=float, default=0.5, help="of its rows, drawn at random")
    parser.add_argument("--bank", help="UCI's bank-full.csv")
    parser.add_argument("--compas", help="ProPublica's two-year file")
    parser.add_argument("--only", default="", help="the federations whose name holds this text")
    parser.add_argument("overrides", nargs="*", help="of every run, such as strategy=fedavg")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ff.FlFairWarning)
    print("| Federation | Accuracy, % | Worst seed | Global | Local | Floor | Reached | Personal |")
    print("| --- |" + " ---: |" * 7)
    for name, (federation, source) in FEDERATIONS.items():
        path = source and vars(options)[source]
        if options.only not in name or (source and not path):
            continue
        with tempfile.TemporaryDirectory() as folder:
            if source == "acs":
                drawn = pd.read_csv(path).sample(frac=options.acs_share, random_state=0)
                drawn.to_csv(path := Path(folder, "acs.csv"), index=False)
            overrides = ["strategy=budget", "data.use_sensitive=false", *federation.split()]
            overrides += [f"data.path='{path}'"] * bool(path) + options.overrides
            runs = (
                ff.run(*overrides, f"seed={seed}", output_dir=Path(folder, str(seed)))
                for seed in range(options.seeds)
            )
            row(name, [run.summary for run in runs])


if __name__ == "__main__":
    main()
