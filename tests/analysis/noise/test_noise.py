import numpy as np
import pytest
from scipy import stats

from benchmarks.noise_simulation import FIGURES, population, sample, simulate
from fl_fair import Counts
from fl_fair.analysis.contingency import sides_of
from fl_fair.analysis.information import information_mass
from fl_fair.analysis.noise.intervals import accuracy_interval
from fl_fair.analysis.noise.significance import p_values, shuffled_information, significance
from fl_fair.counts.cells import Cells
from tests.analysis.examples import exact_counts


def test_shuffled_tables_follow_scipys_law():
    table, rng = np.array([[3, 0, 4], [1, 6, 2], [0, 0, 0], [5, 1, 1]]), np.random.default_rng(0)
    ours = np.concatenate(list(shuffled_information(table[None], 5000, rng)))[:, 0]
    theirs = stats.random_table(table.sum(axis=1), table.sum(axis=0), seed=rng).rvs(5000)
    assert stats.ks_2samp(ours.round(8), information_mass(theirs).round(8)).pvalue > 0.001


def test_ties_count_as_in_fishers_exact_test():
    counts = exact_counts(np.full((2, 1), 4), [[0.25], [0.75]])
    assert p_values(counts)["global_p_value"] == pytest.approx(34 / 70, abs=0.05)


@pytest.mark.parametrize("rows", [10**4, 10**10])
def test_the_floor_of_large_clients_is_the_known_bias(rows):
    found = p_values(exact_counts(np.full((3, 10), rows), 0.3))
    bias = 10 * 2 / (2 * 30 * rows * np.log(2))
    assert found["local_noise_floor"] == pytest.approx(bias, rel=0.05)
    assert found["local_p_value"] == 1


def test_size_and_power_on_200_clients_of_30_rows():
    rng = np.random.default_rng(0)

    def detected(kind, trials):
        tables = (sample(population(kind, 2, 200), 6000, rng).array for _ in range(trials))
        tests = [significance(sides_of(Counts(t), "statistical_parity").local, rng) for t in tables]
        return np.mean([[t.significant, t.site_p_values.min() <= 0.05] for t in tests], axis=0)

    # Three standard errors above 5%, for the total and for naming any client.
    assert detected("fair", 120).max() <= 0.11
    assert detected("unique", 10)[0] >= 0.9


@pytest.mark.parametrize(("kind", "clients", "rows"), [("unique", 200, 30), ("redundant", 4, 500)])
def test_intervals_cover_the_truth_and_zero_parts_go_unnamed(kind, clients, rows):
    shares = simulate(population(kind, 2, clients), clients * rows, 20)
    assert min(shares[key] for key in FIGURES) >= 0.8
    assert shares["names_a_zero_part"] <= 0.1
    assert shares["names_the_main_part"] >= 0.9


def test_the_accuracy_interval_is_clopper_and_pearsons():
    found = accuracy_interval(Cells(np.array([[[[30, 4], [6, 10]]]])))
    assert (found.low, found.high) == pytest.approx(tuple(stats.binomtest(40, 50).proportion_ci()))


def test_weights_get_no_p_values():
    assert set(p_values(Counts(np.full((2, 2, 2, 2), 0.5))).values()) == {None}
