"""Notices of change and of miscalibration name what is there, and no more."""

import numpy as np
import pytest

import fl_fair as ff
from benchmarks.measures_simulation import miscalibration, notices
from fl_fair.analysis.auditing.calibration import calibrate
from fl_fair.analysis.auditing.changes import find_changes
from fl_fair.counts.bins import Bins
from fl_fair.counts.cells import Cells
from fl_fair.counts.table import named_cells


def changes(*periods):
    """Each period is the (selected, rows) of each group at each client."""
    tables = ([[[[n - k, k]] for k, n in group] for group in period] for period in periods)
    counts = {str(at): ff.Counts(table) for at, table in enumerate(tables)}
    return find_changes(counts, "statistical_parity", None)


def test_a_change_that_cancels_overall_is_found_at_its_client():
    before = [[(500, 1000), (500, 1000)], [(1000, 2000), (1000, 2000)]]
    after = [[(400, 1000), (600, 1000)], [(1000, 2000), (1000, 2000)]]
    (change,) = changes(before, before, after)
    assert (change.period, change.group, change.reference) == ("2", 0, 1)
    assert change.gap - change.other_gap == pytest.approx(0.1 if change.client else -0.1)


def test_pooling_earlier_periods_makes_no_gap_of_a_drifting_mix():
    # Pooled, the first two periods have rates of 26% and 74%, though each is fair.
    periods = [[(180, 900)], [(20, 100)]], [[(80, 100)], [(720, 900)]], [[(250, 500)]] * 2
    assert not changes(*periods)


@pytest.mark.parametrize("epsilon", [None, 1.0])
def test_notices_keep_their_error_rates_and_find_what_is_there(epsilon):
    rng = np.random.default_rng(0)
    assert notices(3, 2, 6, 300, 0.4, 0, epsilon, 60, rng) <= 0.12
    assert notices(3, 2, 6, 300, 0.4, 0.18, epsilon, 10, rng) >= 0.9
    # Nearly half of these scores are in the lowest bin, where the groups' scores differ too.
    assert miscalibration(2, 1_000_000, -4, 0, epsilon, 40, rng) <= 0.12
    assert miscalibration(2, 30_000, 0, 0.4, epsilon, 10, rng) >= 0.9


def test_a_group_that_noise_hides_does_not_double_false_alarms_of_calibration():
    rng, alarms = np.random.default_rng(1), 0
    bins = np.array([[5, 5, 4, 0], [0, 4, 5, 5]]) / 28
    chances = np.einsum("z,s,yb->zsyb", [0.7, 0.27, 0.03], np.full(8, 1 / 8), bins)
    axes = {"groups": (0, 1, 2), "clients": tuple(range(8)), "classes": (0, 1), "pos_label": 1}
    for seed in range(600):
        array = rng.multinomial(1500, chances.ravel()).reshape(chances.shape)
        scores = named_cells(Cells(array), **axes, bins=Bins((0.25, 0.5, 0.75))).with_noise(
            0.5, seed
        )
        alarms += any(each.beyond_noise for each in calibrate(scores).groups)
    assert alarms / 600 <= 0.065
