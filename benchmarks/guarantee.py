"""How often a rule's budgets hold in the population, with ACSIncome as that population.

python -m benchmarks.guarantee ACS.csv.gz [--samples 200] [--only WORD]

The file has ACSIncome's columns and STATE. A logistic model is trained on a twentieth of its rows,
and the others, counted by score bin, are the population that each sample is drawn from.
"""

import argparse
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.bound_stress import excess
from fl_fair import FlFairWarning, InputError
from fl_fair.analysis.solving.problem import Problem
from fl_fair.core.budget import Budget
from fl_fair.core.score_counts import ScoreCounts, model_edges, to_bins
from fl_fair.rules.fitting import fit_rule

CONFIDENCE, BINS = 0.95, 64
EDGES = model_edges(bins=BINS, classes=2)


@dataclass(frozen=True)
class Case:
    """With over 46 `clients`, the states repeat. `most_cost` is a target, in points."""

    name: str
    clients: int
    rows: int
    budget: Budget
    groups: str = "SEX"
    deterministic: bool = False
    most_cost: float = np.inf


def limits(overall, local, unit="bits", notion="statistical_parity", **options):
    return Budget(
        global_budget=overall,
        local_budget=local,
        unit=unit,
        global_notion=notion,
        local_notion=notion,
        **options,
    )


ODDS, OPPORTUNITY = "equalized_odds", "equal_opportunity"
CASES = (
    Case("0.002 bits", 2, 5_000, limits(0.002, 0.002), most_cost=0.5),
    Case("0.003 bits", 5, 5_000, limits(0.003, 0.003), most_cost=0.5),
    Case("0.001 bits", 5, 20_000, limits(0.001, 0.001), most_cost=0.5),
    Case("0.001 bits", 20, 40_000, limits(0.001, 0.001), most_cost=0.5),
    Case("0.003 bits", 46, 20_000, limits(0.003, 0.003), most_cost=0.5),
    Case("0.005 bits at the worst client", 5, 20_000, limits(0.001, 0.005, worst_client=True)),
    Case("Gaps of 0.03 and 0.08", 5, 20_000, limits(0.03, 0.08, "gap")),
    Case("Own gaps at two clients", 5, 20_000, limits(0.05, {0: 0.06, 3: 0.1}, "gap")),
    Case("Ratios of 0.9 and 0.8", 5, 40_000, limits(0.9, 0.8, "ratio")),
    Case("Equalized odds, 0.002 bits", 5, 20_000, limits(0.002, 0.002, notion=ODDS)),
    Case("Equalized odds, 0.001 and 0.01 bits", 46, 20_000, limits(0.001, 0.01, notion=ODDS)),
    Case(
        "Equal opportunity, gaps of 0.05 and 0.12",
        5,
        20_000,
        limits(0.05, 0.12, "gap", OPPORTUNITY),
    ),
    Case(
        "Equal opportunity, a global ratio of 0.92",
        20,
        20_000,
        limits(0.92, None, "ratio", OPPORTUNITY),
    ),
    Case("Group-blind, 0.005 bits", 5, 20_000, limits(0.005, 0.005, group_blind=True)),
    Case("Small clients, 0.002 and 0.035 bits", 184, 5_520, limits(0.002, 0.035)),
    Case("Small clients, a global gap of 0.05", 184, 5_520, limits(0.05, None, "gap")),
    Case(
        "Small clients, equal opportunity, global 0.005 bits",
        184,
        5_520,
        limits(0.005, None, notion=OPPORTUNITY),
    ),
    Case("Nine groups, 0.002 and 0.004 bits", 5, 20_000, limits(0.002, 0.004), "RAC1P"),
    Case("Nine groups, a global gap of 0.2", 46, 400_000, limits(0.2, None, "gap"), "RAC1P"),
    Case("Thresholds, 0.001 bits", 5, 20_000, limits(0.001, 0.001), deterministic=True),
    Case(
        "Thresholds, equal opportunity, gaps of 0.05 and 0.12",
        5,
        20_000,
        limits(0.05, 0.12, "gap", OPPORTUNITY),
        deterministic=True,
    ),
)


def populations(path):
    """The rows by `[group, state, label, bin]` for each sensitive column, largest state first."""
    frame = pd.read_csv(path)
    numbers = ["AGEP", "SCHL", "WKHP"]
    categories = ["COW", "MAR", "OCCP", "POBP", "RELP", "SEX", "RAC1P"]
    inputs = make_column_transformer(
        (StandardScaler(), numbers), (OneHotEncoder(handle_unknown="ignore"), categories)
    )
    trained = np.random.default_rng(0).random(len(frame)) < 0.05
    model = make_pipeline(inputs, LogisticRegression(max_iter=500))
    model.fit(frame[trained], frame["PINCP"][trained])
    frame = frame[~trained]
    bins = to_bins(model.predict_proba(frame)[:, 1], EDGES)
    states = frame["STATE"].value_counts().index.get_indexer(frame["STATE"])
    tables = {}
    for column in ("SEX", "RAC1P"):
        groups = pd.factorize(frame[column], sort=True)[0]
        tables[column] = np.zeros((groups.max() + 1, states.max() + 1, 2, BINS))
        np.add.at(tables[column], (groups, states, frame["PINCP"].to_numpy(), bins), 1)
    return tables


def measure(case, population, samples):
    """For each sample, and for a rule without and with the guarantee: whether it held, and its
    accuracy in the population. Both are NaN where the guarantee was refused."""
    copies = -(-case.clients // population.shape[1])
    shares = np.tile(population, (1, copies, 1, 1))[:, : case.clients]
    if copies > 1:  # Small clients are of one size.
        shares = shares / shares.sum(axis=(0, 2, 3), keepdims=True)
    shares = shares / shares.sum()
    clients, found = tuple(range(case.clients)), np.full((samples, 2, 2), np.nan)
    for seed, row in enumerate(found):
        drawn = np.random.default_rng(seed).multinomial(case.rows, shares.ravel())
        counts = ScoreCounts(
            array=drawn.reshape(shares.shape),
            groups=tuple(range(len(shares))),
            clients=clients,
            classes=(0, 1),
            pos_label=1,
            edges=EDGES,
        )
        # The guarantee leaves out a group at a client where the sample has none of it.
        covered = shares * counts.array.any(axis=(2, 3), keepdims=True)
        truth = Problem(mass=covered, clients=clients, positive=1, ordered=True)
        for figures, confidence in zip(row, (None, CONFIDENCE), strict=True):
            try:
                rule = fit_rule(
                    counts, case.budget, confidence=confidence, deterministic=case.deterministic
                )
            except InputError:
                continue
            figures[0] = excess(truth, case.budget, truth.joint(rule.chances)) <= 0
            figures[1] = np.einsum("zsyw,zswy->", shares, rule.chances)
    return found


def report(case, found):
    """Print the case's row, and say whether it meets its targets."""
    given = found[~np.isnan(found[:, 1, 0])]
    plain, held = given[:, :, 0].sum(axis=0).astype(int)
    cost = 100 * (given[:, 0, 1] - given[:, 1, 1]).mean() if len(given) else np.nan
    met = held >= CONFIDENCE * len(given) and cost < case.most_cost
    print(
        f"| {case.name} | {case.clients} | {case.rows:,} | {len(given)} | {plain} | {held} "
        f"| {cost:.2f} |{'' if met else ' MISSED'}",
        flush=True,
    )
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("acs")
    parser.add_argument("--samples", type=int, default=200)
    parser.add_argument("--only", default="", help="the cases whose name holds this")
    options = parser.parse_args()
    warnings.simplefilter("ignore", FlFairWarning)
    tables = populations(options.acs)
    print(
        "| Budgets | Clients | Rows | Guarantees given | Held without | Held with | Points lost |\n"
        + "| --- " * 7
        + "|"
    )
    met = [
        report(case, measure(case, tables[case.groups], options.samples))
        for case in CASES
        if options.only in case.name
    ]
    raise SystemExit(not all(met))


if __name__ == "__main__":
    main()
