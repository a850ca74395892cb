"""How far one round's figures under federation.secure=all narrow down the four hospitals' tables.

It lists every set of test tables that fits the sites' sizes and the pooled table, and keeps those
that give the same sums, as a coordinator could. It assumes nothing about the model.
"""

import argparse

import numpy as np

import fl_fair as ff
from fl_fair.analysis.summed import LocalSum
from fl_fair.core.seeds import generator


def terms(site, sizes, sites):
    """What the site would add to the sums, by the numbers of women and of men that are flagged."""
    found = np.zeros((*sizes + 1, 2))
    for flagged in np.ndindex(*sizes + 1):
        table = ff.Counts(np.stack([sizes - flagged, flagged], axis=1).reshape(2, 1, 1, 2))
        rng = generator(0, "shuffling", site, "test")
        own = LocalSum.of_site(table, "statistical_parity", rng, sites=sites)
        found[flagged] = own.statistic, own.mean
    return found


def fitting(sizes, total):
    """`[site, group, set]` numbers of flagged people. The largest site takes what is left."""
    last = sizes.prod(axis=1).argmax()
    others = np.delete(sizes, last, axis=0)
    sets = np.indices((others + 1).ravel(), dtype=np.int8).reshape(len(others), 2, -1)
    left = total[:, None] - sets.sum(axis=0)
    fits = ((left >= 0) & (left <= sizes[last, :, None])).all(axis=0)
    return np.insert(sets[..., fits], last, left[:, fits], axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("heart", help="the folder with the four processed.*.data files")
    options = parser.parse_args()
    run = ff.run("data=heart", f"data.path='{options.heart}'", "rounds=5", "seed=0")
    sites, sizes = run.counts[0].clients, run.counts[0].array.sum(axis=(2, 3)).T
    own = [terms(site, each, len(sites)) for site, each in zip(sites, sizes, strict=True)]

    def summed(flagged):
        return sum(term[women, men] for term, (women, men) in zip(own, flagged, strict=True))

    for number, counts in enumerate(run.counts, start=1):
        truth = counts.array.sum(axis=2)[..., 1].T
        sets = fitting(sizes, truth.sum(axis=0))
        left = sets[..., (summed(sets) == summed(truth)).all(axis=1)]
        print(f"Round {number}: {sets.shape[2]:,} sets fit, and {left.shape[2]:,} have the sums")
        for site, flagged, size in zip(sites, left, sizes, strict=True):
            line = f"  {site}: {np.unique(flagged, axis=1).shape[1]} tables"
            if size.all():
                women, men = flagged / size[:, None] * 100
                line += f", gaps of {(men - women).min():.0f} to {(men - women).max():.0f} points"
            print(line)


if __name__ == "__main__":
    main()
