"""The sampler, the guarantee that it gives, and the noise model that tables carry."""

import json
import math
import secrets

import numpy as np
import pytest
from scipy import stats

import fl_fair as ff
from fl_fair.analysis.information import global_disparity
from fl_fair.counts import cells as cell_noise
from fl_fair.counts import laplace
from fl_fair.counts.bins import Bins
from fl_fair.counts.laplace import discrete_laplace, laplace_variance
from fl_fair.counts.noise import nonnegative
from fl_fair.counts.table import merge, named_cells

TABLE = ff.Counts(np.arange(16).reshape(2, 2, 2, 2) % 3)


@pytest.mark.parametrize("epsilon", [0.01, 0.3, 1, math.log(3), 3])
def test_the_sampler_has_the_exact_probabilities(epsilon):
    draws, law = discrete_laplace(epsilon, (200_000,), seed=0), stats.dlaplace(epsilon)
    reach = int(law.isf(1e-4))
    seen = np.bincount(draws.clip(-reach, reach) + reach, minlength=2 * reach + 1)
    chances = np.diff([0, *law.cdf(np.arange(-reach, reach)), 1])
    assert stats.chisquare(seen, chances * len(draws)).pvalue > 0.001
    assert abs(np.corrcoef(draws[1:], draws[:-1])[0, 1]) < 0.01
    assert laplace_variance(epsilon) == pytest.approx(law.var(), rel=1e-6)


def test_words_that_would_favour_small_numbers_are_redrawn():
    words = iter([[2**63 - 1, 7, 2**63 - 3], [5]])  # 2**63 - 2 is the last multiple of three.
    values = laplace._uniform(3, 3, lambda _: np.array(next(words), dtype="<i8").tobytes())
    assert values.tolist() == [2, 1, 2]


def test_real_noise_comes_from_secure_randomness_alone(monkeypatch):
    empty = ff.Counts(np.ones((2, 50, 2, 2)))
    assert empty.with_noise(1) != empty.with_noise(1)
    results = []
    for _ in range(2):
        monkeypatch.setattr(secrets, "token_bytes", np.random.default_rng(0).bytes)
        results.append(empty.with_noise(1))
    assert results[0] == results[1]
    assert not results[0].noise.seeded


def proven_privacy_loss(epsilon):
    """A 99.9% lower limit on the loss, from releases of two tables that differ in one row."""
    releases, without = 20_000, np.array([[[3, 0], [1, 5]], [[2, 2], [0, 4]]])
    with_row = without.copy()
    with_row[0, 0, 1] += 1  # In an empty cell, where a row is easiest to see.
    hits = []
    for seed, table in enumerate((without, with_row)):
        copies = ff.Counts(np.repeat(table[:, None], releases, axis=1))
        hits.append(int((copies.with_noise(epsilon, seed=seed).array[0, :, 0, 1] >= 1).sum()))
    rare, common = (stats.binomtest(n, releases).proportion_ci(0.999) for n in hits)
    return math.log(common.low / rare.high)


@pytest.mark.parametrize("epsilon", [0.3, 1])
def test_neighbouring_tables_are_as_hard_to_tell_apart_as_claimed(epsilon, monkeypatch):
    assert 0.75 * epsilon < proven_privacy_loss(epsilon) <= epsilon

    def halved(epsilon, shape, seed):
        return discrete_laplace(2 * epsilon, shape, seed)

    monkeypatch.setattr(cell_noise, "discrete_laplace", halved)
    assert proven_privacy_loss(epsilon) > epsilon


def test_noise_survives_json_unclipped_and_under_a_key_of_its_own():
    scores = named_cells(TABLE.cells, classes=(0, 1), bins=Bins((0.5,)))
    for table in (TABLE, scores):
        noisy = table.with_noise(0.3, seed=1).with_noise(2.0)
        plain = json.loads(json.dumps(noisy.to_dict()))
        back = type(table).from_dict(plain)
        assert "counts" not in plain  # Which is the key that releases without noise require.
        assert back.array.min() < 0
        assert back.array.tolist() == noisy.array.tolist()
        assert (back.noise.epsilons, back.noise.seeded) == ((0.3, 2.0), True)
        assert back.noise.variance == pytest.approx(laplace_variance(0.3) + laplace_variance(2))


def test_sites_with_different_noise_or_none_are_stacked_and_summed():
    a, b, c = (ff.Counts(np.ones((2, 1, 2, 2)), clients=[name]) for name in "abc")
    counts = merge([a.with_noise(1), b, c.with_noise(3)])
    noise = counts.noise
    back = ff.Counts.from_dict(json.loads(json.dumps(counts.to_dict()))).noise
    one, three = stats.dlaplace(1).var(), stats.dlaplace(3).var()
    assert back.variance[0, :, 0, 0] == pytest.approx([one, 0, three])
    assert back.map(lambda cells: cells.sum(axis=(1, 2))).variance == pytest.approx(
        2 * (one + three)
    )
    with pytest.raises(ff.InputError, match="negative"):
        ff.Counts(-np.ones((2, 3, 2, 2)), noise=noise)


def test_noisy_cells_are_not_taken_for_exact_ones():
    noisy = ff.Counts(TABLE.array + 100).with_noise(1, seed=0)
    assert "not private" in repr(noisy)
    with pytest.raises(ff.InputError, match="privacy noise"):
        ff.Counts(noisy.array.sum(axis=1, keepdims=True))
    with pytest.raises(ff.InputError, match="privacy noise"):
        global_disparity(noisy.array, "statistical_parity", 1)


@pytest.mark.parametrize("epsilon", [0, -1, math.inf, math.nan, "1", True, None])
def test_a_bad_epsilon_is_refused(epsilon):
    with pytest.raises(ff.InputError, match="epsilon"):
        TABLE.with_noise(epsilon)


def test_weights_are_refused():
    with pytest.raises(ff.InputError, match="weight"):
        ff.Counts(TABLE.array / 4).with_noise(1)


@pytest.mark.parametrize(
    "noise",
    [
        None,
        {"seeded": False},
        {"seeded": "no", "discrete_laplace": [{"epsilon": 1, "draws": 1}]},
        {"seeded": False, "discrete_laplace": []},
        {"seeded": False, "discrete_laplace": [{"epsilon": 1, "draws": -1}]},
        {"seeded": False, "discrete_laplace": [{"epsilon": 1, "draws": "1"}]},
        {"seeded": False, "discrete_laplace": [{"epsilon": 1, "draws": [1, 1]}]},
        {"seeded": False, "discrete_laplace": [{"epsilon": 1, "draws": 1}] * 2},
    ],
)
def test_a_damaged_description_of_the_noise_is_refused(noise):
    with pytest.raises(ff.InputError, match="noise"):
        ff.Counts.from_dict(TABLE.with_noise(1).to_dict() | {"noise": noise})


def test_negative_cells_are_paid_for_by_the_noisy_ones():
    cells, variance = np.array([[-3, 10, 8, 5], [-9, 2, 1, 5]]), np.array([1.0, 1.0, 2.0, 0.0])
    assert nonnegative(cells, variance, 1).tolist() == [[0, 9, 6, 5], [0, 0, 0, 5]]
