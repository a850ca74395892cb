"""Whether the audits of scores and of two models keep their error rates.

python -m benchmarks.score_simulation [--trials N]

Each case is run on exact counts, with unequal weights, and with privacy noise at epsilon 1. Rows
are drawn from a known table, whose own figures are the truth.
"""

import argparse
from itertools import product

import numpy as np
from scipy.stats import norm

from fl_fair.analysis.audit import audit_within
from fl_fair.analysis.auditing.candidate import compare_models
from fl_fair.analysis.auditing.distribution import find_distribution, in_bands
from fl_fair.analysis.rates import LEVEL
from fl_fair.core.budget import DEFAULT_BUDGET, Budget
from fl_fair.core.errors import InputError
from fl_fair.counts.bins import Bins
from fl_fair.counts.table import count_rows
from fl_fair.counts.values import Scores

KINDS = ("exact", "weighted", "noisy")
POPULATION = 400_000
CLASSES = (0, 1)


def draw(axes, places, rows, kind, rng, **about):
    """So many rows of the population, or with `None` all of it."""
    at = slice(None) if rows is None else rng.integers(POPULATION, size=rows)
    amounts = None
    if kind == "weighted":
        weights = rng.lognormal(0, 0.7, rows)
        amounts = {"count": weights, "rows": np.ones(rows, dtype=np.int64), "squares": weights**2}
    places = {axis: column[at] for axis, column in places.items()}
    counts = count_rows(axes | {"client": [0]}, places, amounts, classes=CLASSES, **about)
    return counts.with_noise(1.0, int(rng.integers(2**31))) if kind == "noisy" else counts


def people(groups, rng):
    """The first group is the largest, and the last has a third of its rows."""
    shares = np.linspace(3, 1, groups)
    return rng.choice(groups, POPULATION, p=shares / shares.sum()), rng.normal(size=POPULATION)


def covered(figures):
    """The share of (low, truth, high) that hold, of those that were not withheld."""
    held = [low <= truth <= high for low, truth, high in figures if low is not None]
    return np.mean(held) if held else np.nan


def scores(shape, groups, rows, shift, kind, trials, rng):
    """The smallest group's coverage, and how often a mean or anything is said to differ."""
    group, merit = people(groups, rng)
    value, bins = merit + shift * (group > 0), Bins.declared(20, (-4, 4))
    if shape == "lognormal":
        value, bins = np.exp(value), Bins.declared([0, *np.exp(np.linspace(-2, 4, 19)), 100])
    label = (merit + rng.normal(size=POPULATION) > 1).astype(int)
    axes = {"group": range(groups), "label": CLASSES, "bin": range(len(bins))}
    places = {"group": group, "label": label, "bin": bins.codes(value)}
    budget = Budget(global_budget=DEFAULT_BUDGET, local_budget=DEFAULT_BUDGET)

    def table(rows, kind):
        counts = draw(axes, places, rows, kind, rng, bins=bins)
        return Scores(counts=counts, bins=bins, outcome=1)

    truth = find_distribution(table(None, "exact"), 0).groups[-1]
    found, named, alarms = [], [], []
    for trial in range(trials):
        sample = table(rows, kind)
        each = find_distribution(sample, 0, level=LEVEL / 2)
        found.append(each.groups[-1])
        named.append(any(own.beyond_noise for own in each.groups))
        if not shift and trial % 4 == 0:  # A whole audit is slow.
            outcome = audit_within(in_bands(sample), budget, level=LEVEL / 2).outcome
            alarms.append(each.is_concern or outcome in ("over", "concern"))
    coverage = [
        covered(
            (getattr(own, f"{key}_low"), getattr(truth, key), getattr(own, f"{key}_high"))
            for own in found
        )
        for key in ("mean", "difference", "auc")
    ]
    return [*coverage, np.mean(named), np.mean(alarms) if alarms else np.nan]


def strata(number, rows, shift, kind, trials, rng):
    """How often the adjusted difference is covered, and called real. The groups' strata differ."""
    group, merit = people(2, rng)
    stratum = (number * rng.beta(2 + group, 3)).astype(int)
    bins = Bins.declared([0, *np.exp(np.linspace(-1, 3, 19)), 40])
    value = np.exp(0.5 * merit + 2 * stratum / number + shift * group)
    axes = {"group": range(2), "label": [None], "bin": range(len(bins)), "control": range(number)}
    places = {"group": group, "bin": bins.codes(value), "control": stratum}

    def adjusted(rows, kind):
        counts = draw(axes, places, rows, kind, rng, bins=bins)
        return find_distribution(Scores(counts=counts, bins=bins), 0, level=LEVEL / 2).groups[1]

    truth, found = adjusted(None, "exact"), [adjusted(rows, kind) for _ in range(trials)]
    plain = covered((own.adjusted_low, truth.adjusted, own.adjusted_high) for own in found)
    scaled = covered((own.difference_low, truth.difference, own.difference_high) for own in found)
    return [plain, scaled, np.mean([own.beyond_noise for own in found])]


def models(notion, groups, rows, present, candidate, kind, trials, rng):
    """The coverage of the changes, and how often the candidate is called fairer, and more accurate.

    `present` and `candidate` are how far each model's score leans against all but the first group.
    """
    group, merit = people(groups, rng)
    first, second = (
        merit + 0.4 * rng.normal(size=POPULATION) - lean * (group > 0)
        for lean in (present, candidate)
    )
    bins = Bins.declared(20)
    axes = {"group": range(groups), "label": CLASSES, "prediction": CLASSES, "against": range(20)}
    places = {
        "group": group,
        "label": (merit + 0.6 * rng.normal(size=POPULATION) > 0.3).astype(int),
        "prediction": (first > 0.3).astype(int),
        "against": bins.codes(norm.cdf(second)),
    }

    def compare(rows, kind):
        return compare_models(draw(axes, places, rows, kind, rng), bins, notion, lambda _: None)

    truth, found = compare(None, "exact"), []
    for _ in range(trials):
        try:
            found.append(compare(rows, kind))
        except InputError:  # The noise hides which way the scores run.
            continue
    figures = [
        [(each.gap, truth.gap) for each in found if len(each.compared) == groups],
        [(each.accuracy, truth.accuracy) for each in found],
        [(each.groups[-1].rate, truth.groups[-1].rate) for each in found],
    ]
    coverage = [covered((a.low, b.change, a.high) for a, b in pairs if a) for pairs in figures]
    claims = [
        [each.fairer is True, each.quality == "better", any(g.falls_behind for g in each.groups)]
        for each in found
    ]
    return [*coverage, *np.mean(claims, axis=0)]


EXPERIMENTS = {
    scores: (
        "shape, groups, rows, shift: mean, difference and AUC covered; a mean differs, an alarm",
        [*product(("normal", "lognormal"), (2, 5), (200, 3000), (0, 0.5))],
    ),
    strata: (
        "strata, rows, shift: the adjusted difference is covered, also standardised; called real",
        [*product((5, 200), (600, 5000), (0, 0.2))],
    ),
    models: (
        "notion, groups, rows, leanings: gap, accuracy and rate covered; fairer, better, behind",
        [
            (notion, groups, rows, *leanings)
            for notion, groups in (("statistical_parity", 2), ("equalized_odds", 4))
            for rows in (600, 5000)
            for leanings in ((0, 0), (0.5, 0.5), (0.5, 0.2))
        ],
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=400)
    trials, rng = parser.parse_args().trials, np.random.default_rng(0)
    for experiment, (title, cases) in EXPERIMENTS.items():
        print(f"\n{title}; {' | '.join(KINDS)}")
        for case in cases:
            shares = (experiment(*case, kind, trials, rng) for kind in KINDS)
            shown = " | ".join(" ".join(f"{share:6.1%}" for share in each) for each in shares)
            print(f"{', '.join(map(str, case)):>40}  {shown}", flush=True)


if __name__ == "__main__":
    main()
