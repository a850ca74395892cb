"""The limits of gaps, against a comparison of every pair of groups."""

from itertools import permutations, product

import numpy as np
import pytest
from scipy.stats import beta

from fl_fair.analysis.noise.intervals import gap_limits
from fl_fair.counts.cells import Cells


def every_pair(tables):
    sites, slices, groups, classes = tables.shape
    trials = tables.sum(axis=3, keepdims=True)
    outcomes = [1] if classes == 2 else range(classes)
    pairs = [
        (site, part, i, j, k)
        for site, part, k in product(range(sites), range(slices), outcomes)
        for i, j in permutations(range(groups), 2)
        if trials[site, part, i] and trials[site, part, j]
    ]
    rates = tables / np.maximum(trials, 1)

    def margins(tail):
        low = np.nan_to_num(beta.ppf(tail, tables, trials - tables + 1), nan=0)
        high = np.nan_to_num(beta.isf(tail, tables + 1, trials - tables), nan=1)
        return rates - low, high - rates

    (wide_down, wide_up), (down, up) = margins(0.05 / max(len(pairs), 1)), margins(0.025)
    lows, highs, leads = np.full(sites, np.nan), np.full(sites, np.nan), set()
    for site, part, i, j, k in pairs:
        one, other = (site, part, i, k), (site, part, j, k)
        least = rates[one] - rates[other] - np.hypot(wide_down[one], wide_up[other])
        most = rates[one] - rates[other] + np.hypot(up[one], down[other])
        lows[site] = np.fmax(lows[site], max(least, 0))
        highs[site] = np.fmax(highs[site], min(most, 1))
        if least > 0:
            leads.add((part, k, i, j))
    return lows, highs, any((part, k, j, i) in leads for part, k, i, j in leads)


def test_limits_and_opposite_gaps_are_those_of_every_pair():
    rng, opposites = np.random.default_rng(0), []
    for _ in range(200):
        sites, slices, groups, classes = rng.integers([1, 1, 2, 2], [5, 3, 10, 4])
        sizes = rng.choice([0, 1, 3, 30, 300, 3000], (sites, slices, groups, 1))
        own = rng.gamma(rng.choice([1, 300]), size=(slices, groups, classes))
        chances = own * rng.gamma(rng.choice([1, 3, 3000]), size=(sites, *own.shape))
        tables = rng.poisson(sizes * chances / chances.sum(axis=3, keepdims=True))
        lows, highs, opposite = every_pair(tables)
        found = gap_limits(Cells(tables))
        assert found.low == pytest.approx(lows, abs=1e-9, nan_ok=True)
        assert found.high == pytest.approx(highs, abs=1e-9, nan_ok=True)
        assert found.opposite == opposite
        opposites.append(opposite)
    assert 20 < sum(opposites) < 180
