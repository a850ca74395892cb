"""Every mitigation method on every federation, judged on held-out rows over five seeds.

Each baseline's main setting is searched on the validation rows of seed 0: the value with the least
global plus local disparity, among those that cost no more accuracy than `ACCURACY_ALLOWANCE`.
Finished jobs are kept in the folder, so the comparison can be interrupted and continued.
"""

import argparse
import re
import warnings
from pathlib import Path

import numpy as np

from fl_fair import FlFairWarning
from fl_fair.core.budget import Budget
from fl_fair.core.score_counts import model_signals
from fl_fair.core.settings import Settings
from fl_fair.experiments.config import load_settings
from fl_fair.experiments.prediction import Predictor
from fl_fair.experiments.run import run
from fl_fair.federation.site import Session
from fl_fair.rules.fitting import fit_rule
from fl_fair.training.prediction import tabulate

FEDERATIONS = {
    "Adult, iid": "partition=iid",
    "Adult, segregated 0.9": "partition=segregated partition.alpha=0.9",
    "Adult, synergy 0.803": "partition=synergy partition.level=0.803",
    "Adult, Dirichlet 0.5": "partition=dirichlet partition.clients=5 partition.concentration=0.5",
    # A lighter schedule, for over twenty times the rows of Adult.
    "ACS by state": "data=acs_income rounds=5 training.epochs=1 training.batch_size=256",
}
# Each method's overrides, and the setting to search with its values.
BASELINES = {
    "parity regulariser": (
        "regularizer=statistical_parity",
        "regularizer.beta",
        (0.03, 0.1, 0.3, 1, 3),
    ),
    "FairTorch regulariser": ("regularizer=fairtorch", "regularizer.beta", (0.03, 0.1, 0.3, 1, 3)),
    "local reweighing": ("reweighing=local", None, ()),
    "global reweighing": ("reweighing=global", None, ()),
    "FairFed": ("strategy=fairfed", "strategy.beta", (0.1, 0.3, 1, 3, 10)),
    "FairGrad": ("strategy=fairgrad", "strategy.learning_rate", (0.03, 0.1, 0.3, 1, 3)),
}
ACCURACY_ALLOWANCE = 0.05
FIGURES = ("accuracy", "global_disparity", "local_disparity", "unique", "redundant", "masked")


def job(folder, overrides):
    name = re.sub(r"data\.path=\S+", "", overrides)
    path = folder / "_".join(name.split())
    return run(
        load_settings([*overrides.split(), f"output_dir='{path}'", "resume=true"]), report=False
    )


def search(folder, federation, method, key, values):
    common = f"{federation} seed=0 evaluate_on=validation"
    floor = job(folder, common).summary["accuracy"] - ACCURACY_ALLOWANCE
    tried = {value: job(folder, f"{common} {method} {key}={value}").summary for value in values}
    allowed = [value for value in values if tried[value]["accuracy"] >= floor] or values[:1]
    return min(allowed, key=lambda v: tried[v]["global_disparity"] + tried[v]["local_disparity"])


def held_out_scores(result):
    """A post-processed run's test rows by `[group, client, label, score bin]`."""
    predictor, fitted = Predictor(result.path), result.postprocessing.score_counts
    tables = {}
    for client in Session(Settings.from_config(result.config)).simulated:
        rows = predictor.encoding.apply(client.test)
        signals = model_signals(predictor.logits(rows.features), fitted.edges)
        tables[client.name] = tabulate(rows, signals, fitted.array[:, 0].shape)
    return np.stack([tables[name] for name in fitted.clients], axis=1)


def accuracy_at(result, scores, summary):
    """The expected held-out accuracy of FedAvg, post-processed to another method's disparities."""
    budget = Budget(
        global_budget=summary["global_disparity"], local_budget=summary["local_disparity"]
    )
    rule = fit_rule(result.postprocessing.score_counts, budget)
    return np.einsum("zsyw,zswy->", scores, rule.chances) / scores.sum()


def row(federation, method, summaries, matched=None):
    figures = np.array([[summary[key] for key in FIGURES] for summary in summaries])
    accuracy, *bits = figures.mean(axis=0)
    cells = [federation, method, f"{100 * accuracy:.1f} ± {100 * figures[:, 0].std(ddof=1):.1f}"]
    cells += [f"{value:.4f}" for value in bits] + [
        f"{100 * np.mean(matched):.1f}" if matched else ""
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def compare(folder, name, federation, seeds):
    plain = [job(folder, f"{federation} seed={seed} postprocess=budget") for seed in seeds]
    scores = [held_out_scores(result) for result in plain]

    def show(title, method, summaries):
        row(title, method, summaries, list(map(accuracy_at, plain, scores, summaries)))

    show(name, "FedAvg", [result.summary for result in plain])
    for label, (method, key, values) in BASELINES.items():
        if key is not None:
            best = search(folder, federation, method, key, values)
            label, method = f"{label} ({best:g})", f"{method} {key}={best}"
        show(
            "", label, [job(folder, f"{federation} seed={seed} {method}").summary for seed in seeds]
        )
    row("", "post-processing", [result.summary["postprocessed"] for result in plain])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("outputs/comparison"))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--acs", help="ACSIncome's data.path; without it the data is downloaded")
    parser.add_argument("--only", default="", help="the federations whose name holds this text")
    options = parser.parse_args()
    warnings.simplefilter("ignore", FlFairWarning)
    print(
        "| Federation | Method (setting) | Accuracy, % | Global | Local | Unique | Redundant "
        "| Masked | Matched, % |"
    )
    print("| --- | --- |" + " ---: |" * 7)
    for name, federation in FEDERATIONS.items():
        if options.only in name:
            path = f" data.path={options.acs}" if options.acs and "acs" in federation else ""
            compare(options.folder, name, federation + path, range(options.seeds))


if __name__ == "__main__":
    main()
