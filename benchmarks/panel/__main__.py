"""The default settings on real federations, beside central models on the same rows.

To choose a default, use `--half tuning evaluate_on=validation`, which reads no test row. In DATA:

  acs/*.csv           ACSIncome 2018 as one table (Ding and others 2021); 60,000 rows are drawn
  bank/bank-full.csv  UCI Bank Marketing (Moro, Laureano and Cortez 2011, CC BY 4.0)
  compas/*.csv        ProPublica's two-year file (Angwin and others 2016)
  diabetes/*.csv      Diabetes 130-US Hospitals (Strack and others 2014, CC BY 4.0); first stays
  dutch/*.arff        The Dutch census of 2001 (Van der Laan 2001); 24,000 rows are drawn
  fairface/           FairFace (Kärkkäinen and Joo 2021, CC BY 4.0): faces.jpg has 128 x 128 tiles
                      in the order of labels.csv
  heart/              UCI Heart Disease's processed.*.data (Janosi and others 1988, CC BY 4.0)
"""

import argparse
import time
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from benchmarks.panel import budget, rules
from benchmarks.panel.cases import CASES, Case, Folders
from benchmarks.panel.trial import trial
from fl_fair.data.datasets import cache_folder

COLUMNS = ("Constant", "Logistic", "Trees", "fl-fair", "Behind", "Worst seed", "Rounds", "CPU, s")


def row(case: Case, folders: Folders, seeds: range, overrides: list[str]) -> list[str]:
    """Means over the seeds. `Behind` is the distance to the central model with the better mean."""
    scores, central, rounds, seconds = [], [], [], []
    for seed in seeds:
        start = time.process_time()
        with trial(case, folders, [f"seed={seed}", *overrides]) as done:
            seconds.append(time.process_time() - start)
            scores.append(done.score())
            central.append(done.baselines())
            rounds.append(len(done.run.counts))
    by_model = {name: np.array([each[name] for each in central]) for name in central[0]}
    behind = max(by_model.values(), key=np.mean) - scores

    def shown(value: float) -> str:
        return f"{value:.3f}" if case.measure == "auc" else f"{100 * value:.1f}"

    cells = [shown(values.mean()) for values in by_model.values()]
    distances = [shown(behind.mean()), shown(behind.max())]
    if len(by_model) == 1:  # Images have no central model.
        cells, distances = [*cells, "", ""], ["", ""]
    cells += [shown(np.mean(scores)), *distances, f"{np.mean(rounds):.0f}"]
    return [
        case.name + (", AUC" if case.measure == "auc" else ""),
        *cells,
        f"{np.mean(seconds):.0f}",
    ]


def show(title: str, columns: Sequence[str], rows: Iterable[list[str]]) -> None:
    for number, cells in enumerate(rows):
        if number == 0:
            print(f"\n| {title} | {' | '.join(columns)} |\n| --- |{' ---: |' * len(columns)}")
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("overrides", nargs="*", help="of every run, such as data.numbers=standard")
    parser.add_argument("--half", choices=["tuning", "untouched"], help="both by default")
    parser.add_argument("--only", default="", help="the federations whose name holds this text")
    parser.add_argument("--budget", action="store_true", help="judge strategy=budget instead")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--cache", type=Path, default=cache_folder("panel"), help="for tables")
    options = parser.parse_intermixed_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    folders = Folders(options.data.resolve(), options.cache.resolve())
    warnings.simplefilter("ignore")
    seeds, overrides = range(options.seeds), options.overrides
    cases, columns, row_of = CASES, COLUMNS, row
    if options.budget:
        cases, columns, row_of = (*CASES, *budget.MORE_CASES), budget.COLUMNS, budget.row
    for half in [options.half] if options.half else ["tuning", "untouched"]:
        chosen = [case for case in cases if case.half == half and options.only in case.name]
        show(f"The {half} half", columns, (row_of(c, folders, seeds, overrides) for c in chosen))
    if not options.budget and options.half != "untouched" and options.only in rules.TITLE:
        show(rules.TITLE, rules.COLUMNS, rules.rows(folders, seeds, overrides))


if __name__ == "__main__":
    main()
