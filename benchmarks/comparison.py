"""Every mitigation method on every federation, judged on held-out rows, as a figure and a table.

Each baseline's main setting is searched on the validation rows of seed 0: the value with the least
global plus local disparity, among those that cost no more accuracy than `ACCURACY_ALLOWANCE`.
Finished runs are kept in the folder, so the comparison can be interrupted and continued.
"""

import argparse
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fl_fair import FlFairWarning
from fl_fair.experiments.config import load_settings
from fl_fair.experiments.run import run
from fl_fair.experiments.sweeps import job_name
from fl_fair.report import palette, style
from fl_fair.runs.summary import delivered_figures

# The falling learning rate steadies the methods that steer from round to round.
SCHEDULE = (
    "rounds=20 training.epochs=1 training.batch_size=512 training.learning_rate=0.005 "
    "training.schedule=cosine training.weight_decay=0.0 data.numbers=standard"
)
FEDERATIONS = {
    "Adult, iid": "partition=iid",
    "Adult, segregated 0.9": "partition=segregated partition.alpha=0.9",
    "Adult, synergy 0.803": "partition=synergy partition.level=0.803",
}
ACS = "data=acs_income data.states=[AK,DE,HI,ME,MT,ND,RI,SD,VT,WY]"


class Entry(NamedTuple):
    """A method's overrides and its look. A baseline has a setting to search, with its values."""

    overrides: str
    colour: str
    marker: str
    key: str | None = None
    values: tuple[float, ...] = ()


STRENGTHS, STEPS = (0.03, 0.1, 0.3, 1), (0.1, 0.3, 1, 3)
BASELINES = {
    "FedAvg": Entry("", palette.INK, "o"),
    "parity regulariser": Entry(
        "regularizer=statistical_parity", palette.PURPLE, "^", "regularizer.beta", STRENGTHS
    ),
    "FairTorch regulariser": Entry(
        "regularizer=fairtorch", palette.PURPLE, "v", "regularizer.beta", STRENGTHS
    ),
    "local reweighing": Entry("reweighing=local", palette.MUTED, "<"),
    "global reweighing": Entry("reweighing=global", palette.MUTED, ">"),
    "FairFed + reweighing": Entry(
        "strategy=fairfed reweighing=local", palette.SKY, "s", "strategy.beta", STEPS
    ),
    "FedFB": Entry("strategy=fedfb", palette.ORANGE, "p", "strategy.step", STEPS),
    "FairGrad": Entry("strategy=fairgrad", palette.GREEN, "D", "strategy.learning_rate", STEPS),
    "FedFACT": Entry(
        "strategy=fedfact", palette.INK, "X", "strategy.step", (0.003, 0.01, 0.03, 0.1)
    ),
}
# Like the baselines, these rules aim at the budgets themselves, with no margin for new people.
RULE = "postprocess=budget postprocess.fit_on=training_and_validation bound.confidence=null"
RULE_WITH_LOTS = f"{RULE} postprocess.deterministic=false"
DETERMINISTIC_RULE = f"{RULE} postprocess.deterministic=true"
# These are given the budgets, and nothing is searched.
BUDGETED = {
    "rule": Entry(RULE_WITH_LOTS, palette.BLUE, "o"),
    "deterministic rule": Entry(DETERMINISTIC_RULE, palette.BLUE, "P"),
    "strategy=budget": Entry("strategy=budget", palette.VERMILION, "s"),
    "strategy=budget, without the group": Entry(
        "strategy=budget data.use_sensitive=false", palette.VERMILION, "*"
    ),
}
# Under synergy the budgets cost over 6 points, and a baseline must be allowed to pay as much.
ACCURACY_ALLOWANCE = 0.1
BUDGET = 0.001
LEAST_DRAWN = 1e-5  # bits, since a logarithmic axis has no zero
FIGURES = ("accuracy", "global_disparity", "local_disparity")


def job(folder, common, own):
    """The run with both sets of overrides. Its folder is named for `own`, and kept."""
    path = folder / job_name(own.split())
    overrides = [*common.split(), *own.split(), f"output_dir='{path}'", "resume=true"]
    return run(load_settings(overrides), report=False)


def tuned(folder, common, entry):
    """The method's overrides, with the setting that does best on the validation rows."""
    if entry.key is None:
        return entry.overrides

    def validated(own):
        return job(folder / "search", f"{common} evaluate_on=validation", f"{own} seed=0").summary

    floor = validated("")["accuracy"] - ACCURACY_ALLOWANCE
    choices = [f"{entry.overrides} {entry.key}={value}" for value in entry.values]
    tried = {choice: validated(choice) for choice in choices}
    allowed = [choice for choice in choices if tried[choice]["accuracy"] >= floor] or choices[:1]
    return min(allowed, key=lambda c: tried[c]["global_disparity"] + tried[c]["local_disparity"])


def measure(folder, common, entry, seeds):
    """`FIGURES` by seed."""
    own = tuned(folder, common, entry)
    found = [delivered_figures(job(folder, common, f"{own} seed={seed}")) for seed in seeds]
    figures = np.array([[each[key] for key in FIGURES] for each in found])
    means = ", ".join(f"{mean:.4f}" for mean in figures.mean(axis=0))
    print(f"  {own or 'strategy=fedavg'}: {means}", flush=True)
    return figures


@style.styled
def draw(results):
    """A row of two panels for each federation."""
    figure = style.new_figure(8.4, 1.0 + 2.15 * len(results))
    rows = figure.subplots(len(results), 2, sharex=True, sharey="row", squeeze=False)
    for panels, (federation, methods) in zip(rows, results.items(), strict=True):
        for side, axes in enumerate(panels, start=1):
            axes.axvline(BUDGET, color=palette.FAINT, linewidth=1, linestyle="--")
            for name, figures in methods.items():
                entry, mean = (BASELINES | BUDGETED)[name], figures.mean(axis=0)
                axes.plot(
                    max(mean[side], LEAST_DRAWN),
                    mean[0],
                    entry.marker,
                    color=entry.colour,
                    markerfacecolor=entry.colour if name in BUDGETED else "none",
                    markersize=10 if entry.marker == "*" else 7,
                    markeredgewidth=1.1,
                    label=name,
                )
            style.limit_accuracy(axes)
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter(style.tick_number)
            axes.grid()
        # Drawn last, so that one wild seed does not stretch the axes.
        for side, axes in enumerate(panels, start=1):
            for name, figures in methods.items():
                colour = (BASELINES | BUDGETED)[name].colour
                ends = figures[:, 0].min(), figures[:, 0].max()
                at = max(figures[:, side].mean(), LEAST_DRAWN)
                axes.vlines(at, *ends, color=colour, alpha=0.3, linewidth=1)
        panels[0].set_title(federation, loc="left")
        panels[0].set_ylabel("Accuracy")
    for axes, side in zip(rows[-1], ("Global", "Local"), strict=True):
        axes.set_xlabel(f"{side} disparity (bits)")
    figure.legend(*rows[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure


def print_table(results):
    print(f"\n| Method | {' | '.join(results)} |\n| --- |{' ---: |' * len(results)}")
    for name in next(iter(results.values())):
        means = [methods[name].mean(axis=0) for methods in results.values()]
        cells = [f"{100 * accuracy:.1f}, {max(bits):.4f}" for accuracy, *bits in means]
        print(f"| {name} | {' | '.join(cells)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("outputs/comparison"))
    parser.add_argument("--figure", type=Path, default=Path("docs/images/comparison.png"))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--acs", help="ACSIncome's data.path, which adds ten small states")
    parser.add_argument("--only", default="", help="the federations whose name holds this text")
    options = parser.parse_args()
    warnings.simplefilter("ignore", FlFairWarning)
    results = {}
    added = {"ACS, ten states": f"{ACS} data.path={options.acs}"} if options.acs else {}
    for name, federation in (FEDERATIONS | added).items():
        if options.only not in name:
            continue
        print(name)
        common = f"{SCHEDULE} {federation}"
        folder = options.folder / "_".join(name.replace(",", "").split())
        results[name] = {
            method: measure(folder, common, entry, range(options.seeds))
            for method, entry in (BASELINES | BUDGETED).items()
        }
    print_table(results)
    print(f"\nWrote {style.save_figure(draw(results), options.figure)}")


if __name__ == "__main__":
    main()
