"""How often a rule's budgets hold in the population, with ACSIncome as that population.

python -m benchmarks.guarantee ACS.csv.gz [--samples 100] [--only WORD]

The file has ACSIncome's columns and STATE. A logistic model is trained on a twentieth of its rows,
and the others, counted by score bin, are the population that each sample is drawn from. The cases
hold every pair of values of the `FACTORS`, and then some that the pairs do not reach.
"""

import argparse
import warnings
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np
import pandas as pd
from scipy.stats import binom
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.bound_stress import excess
from fl_fair import FlFairWarning, InputError
from fl_fair.analysis.solving.problem import Problem
from fl_fair.core.budget import Budget
from fl_fair.core.goal import Goal
from fl_fair.counts.bins import Bins
from fl_fair.counts.cells import Cells
from fl_fair.counts.scores import class_signals, model_edges, signal_count
from fl_fair.counts.table import named_cells
from fl_fair.rules.fitting import fit_rule

CONFIDENCE, BINS = 0.95, 64


ODDS, OPPORTUNITY = "equalized_odds", "equal_opportunity"
OBJECTIVES = {
    "volume": {"objective": "volume"},
    "accuracy": {"objective": "accuracy"},
    "balanced accuracy": {"objective": "balanced_accuracy"},
    "cost ratio 3": {"objective": "accuracy", "cost_ratio": 3},
}
FACTORS = {
    "objective": list(OBJECTIVES),
    "clients": [1, 5, 20, 184],
    "unit": ["bits", "gap", "ratio"],
    "notion": ["statistical_parity", ODDS, OPPORTUNITY],
    "deterministic": ["auto", True, False],
    "blind": [False, True],
    "local": [False, True],
}
# The global and the local limit. The model is over the first under every notion.
LIMITS = {"bits": (0.003, 0.012), "gap": (0.07, 0.25), "ratio": (0.85, 0.55)}


@dataclass(frozen=True, kw_only=True)
class Case:
    """With over 46 `clients`, the states repeat. `population` names a table of `populations`."""

    objective: str = "volume"
    clients: int = 5
    unit: str = "bits"
    notion: str = "statistical_parity"
    deterministic: object = "auto"
    blind: bool = False
    local: bool = True
    rows: int = 20_000
    limits: tuple | None = None
    worst_client: bool = False
    population: str = "sex"
    confidence: object = CONFIDENCE

    @property
    def budget(self):
        overall, local = self.limits or LIMITS[self.unit]
        return Budget(
            global_budget=overall,
            local_budget=local if self.local else None,
            unit=self.unit,
            global_notion=self.notion,
            local_notion=self.notion,
            group_blind=self.blind,
            worst_client=self.worst_client,
        )

    @property
    def goal(self):
        options = {"confidence": self.confidence, "deterministic": self.deterministic}
        return Goal(**OBJECTIVES[self.objective], **options)

    def samples(self, most):
        """A fit for very many clients takes many seconds, so those cases get fewer samples."""
        return most if self.clients <= 20 else round(0.4 * most)

    @property
    def name(self):
        budget = self.budget
        words = [f"{self.unit} {budget.global_budget}/{budget.local_budget or 'none'}"]
        words += [self.notion.replace("_", " "), self.objective]
        words.append(
            {"auto": "default thresholds", True: "plain", False: "lots"}[self.deterministic]
        )
        extras = {
            "blind": self.blind,
            "worst client": self.worst_client,
            self.population: self.population != "sex",
            "default confidence": self.confidence == "auto",
        }
        return ", ".join(words + [word for word, applies in extras.items() if applies])


def pairwise():
    """Few cases among which any two factors have all their pairs of values, picked greedily."""
    every = [dict(zip(FACTORS, values, strict=True)) for values in product(*FACTORS.values())]
    pairs = [set(combinations(options.items(), 2)) for options in every]
    lacking = set().union(*pairs)
    while lacking:
        best = max(range(len(every)), key=lambda at: len(pairs[at] & lacking))
        lacking -= pairs[best]
        # So many clients need more rows before any of them can carry a limit of its own.
        crowded = every[best]["clients"] > 5 and every[best]["local"]
        yield Case(**every[best], rows=3_000 * every[best]["clients"] if crowded else 20_000)


DEFAULT = (0.001, 0.001)
SMALL = {"clients": 184, "rows": 5_520, "local": False}
CASES = (
    *pairwise(),
    Case(limits=DEFAULT, confidence="auto"),
    Case(limits=DEFAULT, confidence="auto", clients=1, rows=3_000),
    Case(limits=DEFAULT, confidence="auto", clients=5, rows=7_000),
    Case(limits=(0.8, 0.8), unit="ratio", confidence="auto", rows=10_000),
    Case(limits=(0.001, 0.005), worst_client=True),
    Case(limits=(0.05, None), unit="gap", **SMALL),
    Case(limits=(0.005, None), notion=OPPORTUNITY, objective="accuracy", **SMALL),
    Case(limits=(0.05, None), unit="gap", blind=True, deterministic=False, **SMALL),
    Case(limits=(0.015, 0.025), blind=True, deterministic=False, objective="accuracy"),
    Case(limits=(0.15, None), unit="gap", blind=True, deterministic=False, clients=1, rows=2_000),
    Case(limits=(0.002, 0.004), population="nine races"),
    Case(limits=(0.004, 0.008), population="three classes", objective="accuracy", clients=3),
    Case(limits=(0.06, None), unit="gap", population="three classes", objective="accuracy"),
)


def populations(path):
    """Tables by `[group, state, label, signal]`, with the largest state first."""
    frame = pd.read_csv(path)
    categories = ["COW", "MAR", "OCCP", "POBP", "RELP", "SEX", "RAC1P"]
    trained = np.random.default_rng(0).random(len(frame)) < 0.05
    rest = frame[~trained]
    states = rest["STATE"].value_counts().index.get_indexer(rest["STATE"])

    def chances(labels, numbers):
        inputs = make_column_transformer(
            (StandardScaler(), numbers), (OneHotEncoder(handle_unknown="ignore"), categories)
        )
        model = make_pipeline(inputs, LogisticRegression(max_iter=500))
        return model.fit(frame[trained], labels[trained]).predict_proba(rest)

    def table(column, labels, signals):
        groups, classes = pd.factorize(rest[column], sort=True)[0], labels.max() + 1
        size = signal_count(model_edges(bins=BINS, classes=classes), classes=classes)
        cells = np.zeros((groups.max() + 1, states.max() + 1, classes, size))
        np.add.at(cells, (groups, states, labels[~trained], signals), 1)
        return cells

    income, hours = frame["PINCP"].to_numpy(), np.digitize(frame["WKHP"], [35, 41])
    bins = Bins(model_edges(bins=BINS, classes=2)).codes(
        chances(income, ["AGEP", "SCHL", "WKHP"])[:, 1]
    )
    margins = class_signals(chances(hours, ["AGEP", "SCHL"]), model_edges(bins=BINS, classes=3))
    return {
        "sex": table("SEX", income, bins),
        "nine races": table("RAC1P", income, bins),
        "three classes": table("SEX", hours, margins),
    }


def measure(case, population, samples):
    """For each sample that got a guarantee: its confidence, and whether it held."""
    copies = -(-case.clients // population.shape[1])
    shares = np.tile(population, (1, copies, 1, 1))[:, : case.clients]
    if case.clients > 5:  # Many clients are of one size.
        shares = shares / shares.sum(axis=(0, 2, 3), keepdims=True)
    shares = shares / shares.sum()
    clients, classes, found = tuple(range(case.clients)), shares.shape[2], []
    for seed in range(samples):
        drawn = np.random.default_rng(seed).multinomial(case.rows, shares.ravel())
        edges = model_edges(bins=BINS, classes=classes)
        counts = named_cells(
            Cells(drawn.reshape(shares.shape)),
            clients=clients,
            classes=range(classes),
            bins=None if edges is None else Bins(edges, threshold=0.5),
        )
        try:
            rule, _ = fit_rule(counts, case.budget, case.goal)
        except InputError:
            continue
        # The guarantee leaves out a group at a client where the sample has none of it.
        covered = shares * counts.array.any(axis=(2, 3), keepdims=True)
        truth = Problem(mass=covered, clients=clients, positive=classes - 1)
        if rule.confidence is not None:
            held = excess(truth, case.budget, truth.joint(rule.chances)) <= 0
            found.append((rule.confidence, held))
    return np.reshape(found, (-1, 2))


def report(case, found):
    """Print the case's row, and say whether it is as stated, within sampling error."""
    given, held = len(found), int(found[:, 1].sum())
    stated = found[:, 0].mean() if given else CONFIDENCE
    met = binom.cdf(held, given, stated) > 0.025
    figures = f"{given} | {stated:.0%} | {held / given:.1%}" if given else "0 | | "
    print(
        f"| {case.name} | {case.clients} | {case.rows:,} | {figures} |{'' if met else ' MISSED'}",
        flush=True,
    )
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("acs")
    parser.add_argument("--samples", type=int, default=100)
    parser.add_argument("--only", default="", help="the cases whose name holds this")
    options = parser.parse_args()
    warnings.simplefilter("ignore", FlFairWarning)
    tables = populations(options.acs)
    print("| Case | Clients | Rows | Guarantees given | Stated | Held |\n" + "| --- " * 6 + "|")
    met = [
        report(case, measure(case, tables[case.population], case.samples(options.samples)))
        for case in CASES
        if options.only in case.name
    ]
    raise SystemExit(not all(met))


if __name__ == "__main__":
    main()
