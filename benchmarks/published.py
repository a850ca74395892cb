"""fl-fair beside FedFACT's published figures, on Adult and COMPAS, split as in the field.

Settings are chosen on validation rows, which then rejoin the training rows. Finished runs are kept
in the folder. It exits with 1 if a published figure is ahead. The split follows LoGoFair's code, as
do COMPAS's two groups and the use of its own score as an input.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np

from benchmarks.comparison import BASELINES, DETERMINISTIC_RULE, RULE_WITH_LOTS, job, tuned
from fl_fair import FlFairWarning
from fl_fair.runs.summary import counts_by_stage, delivered_figures

SETTING = (
    "partition=dirichlet partition.clients=5 partition.concentration=1 partition.balanced=true "
    "partition.min_group_rows=20 split.test=0.4 model=logistic rounds=20 training.epochs=1 "
    "training.learning_rate=0.02 training.schedule=cosine training.weight_decay=0.0 bound.unit=gap"
    " data.numbers=standard"
)
SEARCHING, FINAL = "split.validation=0.15", "split.validation=0"
FIGURES = ("accuracy", "global_gap", "worst_client_gap")
# Each data set's overrides, and the `FIGURES` published for FedFACT's post-processing.
DATA = {
    "Adult": ("training.batch_size=512", (0.8274, 0.0134, 0.0274)),
    "COMPAS": ("data=compas data.use_score=true training.batch_size=64", (0.6733, 0.0139, 0.0641)),
}
COMPARED = ("FedAvg", "FairFed + reweighing", "FedFB", "FedFACT")


def budgets(overall, local):
    return f"bound.global_budget={overall} bound.local_budget={local}"


AS_PUBLISHED = budgets(0.01, 0.01)
BUDGETED = {
    "strategy=budget": f"strategy=budget {AS_PUBLISHED}",
    "rule": f"{RULE_WITH_LOTS} {AS_PUBLISHED}",
    "deterministic rule": f"{DETERMINISTIC_RULE} {AS_PUBLISHED}",
}
BUDGETS = [budgets(overall, local) for overall in (0.01, 0.001) for local in (overall, "null")]
# LoGoFair's code gives its logistic regression COMPAS's numbers in bands. An MLP needs none.
CANDIDATES = {
    "Adult": BUDGETS,
    "COMPAS": BUDGETS + [f"model=mlp training.learning_rate=0.003 {each}" for each in BUDGETS],
}


def figures(runs):
    return np.array([[delivered_figures(run)[key] for key in FIGURES] for run in runs])


def fair_gaps(run, draws=10_000):
    """The mean global and worst-client gap that a perfectly fair rule shows on these test rows.

    That rule decides positively as often as the run does, with one chance for everybody.
    """
    table = counts_by_stage(run)[-1].array.sum(axis=2)  # [group, client, prediction]
    sizes, rate = table.sum(axis=2), table[..., 1].sum() / table.sum()
    positives = np.random.default_rng(0).binomial(sizes, rate, (draws, *sizes.shape))
    both = sizes.all(axis=0)
    overall = np.ptp(positives.sum(axis=2) / sizes.sum(axis=1), axis=1)
    worst = np.ptp(positives[..., both] / sizes[:, both], axis=1).max(axis=1)
    return overall.mean(), worst.mean()


def chosen_setting(folder, common, seeds, candidates, least_accuracy):
    """Of the candidates that are accurate enough on validation rows, that with the least gaps."""
    common = f"{common} {SEARCHING} evaluate_on=validation {RULE_WITH_LOTS}"
    tried = {
        each: figures(job(folder / "search", common, f"{each} seed={s}") for s in seeds).mean(0)
        for each in candidates
    }
    if enough := [each for each in tried if tried[each][0] >= least_accuracy]:
        return min(enough, key=lambda each: tried[each][1:].sum())
    return max(tried, key=lambda each: tried[each][0])


def row(name, runs):
    found, fair = figures(runs), np.mean([fair_gaps(run) for run in runs], axis=0)
    mean, error = found.mean(axis=0), found.std(axis=0, ddof=1) / np.sqrt(len(runs))
    gaps = " | ".join(f"{gap:.4f} ({floor:.4f})" for gap, floor in zip(mean[1:], fair, strict=True))
    print(f"| {name} | {100 * mean[0]:.2f} ± {100 * error[0]:.2f} | {gaps} |", flush=True)
    return mean


def compare(folder, common, seeds, candidates, published):
    def runs(own):
        return [job(folder, f"{common} {FINAL}", f"{own} seed={seed}") for seed in seeds]

    print("| Method | Accuracy, % | Global gap | Worst client's gap |")
    print("| --- | ---: | ---: | ---: |")
    for name in COMPARED:
        own = tuned(folder, f"{common} {SEARCHING} {AS_PUBLISHED}", BASELINES[name])
        row(name, runs(f"{own} {AS_PUBLISHED}"))
    for name, own in BUDGETED.items():
        row(name, runs(own))
    best = chosen_setting(folder, common, seeds, candidates, published[0])
    ours = row(f"rule, `{best}`", runs(f"{RULE_WITH_LOTS} {best}"))
    print(f"| FedFACT, as published | {100 * published[0]:.2f} | {published[1]} | {published[2]} |")
    ahead = (ours - published) * [1, -1, -1] > 0
    for key, met in zip(FIGURES, ahead, strict=True):
        print(f"  {key}: {'met' if met else 'MISSED'}")
    return ahead.all()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("outputs/published"))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--compas", help="COMPAS's data.path; without it the file is downloaded")
    options = parser.parse_args()
    warnings.simplefilter("ignore", FlFairWarning)
    met = True
    for name, (overrides, published) in DATA.items():
        print(f"\n{name}\n")
        path = f"data.path={options.compas}" if options.compas and name == "COMPAS" else ""
        common = f"{SETTING} {overrides} {path}"
        seeds = range(options.seeds)
        met &= compare(options.folder / name, common, seeds, CANDIDATES[name], published)
    raise SystemExit(not met)


if __name__ == "__main__":
    main()
