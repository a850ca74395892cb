"""Rules that are fitted on counts with privacy noise."""

from dataclasses import replace

import numpy as np
import pytest

from fl_fair import InputError
from fl_fair.analysis import information
from fl_fair.analysis.shrinkage import without_noise
from fl_fair.core.budget import Budget
from fl_fair.counts.cells import Cells
from fl_fair.counts.noise import CellNoise
from tests.rules.test_fitting import fitted, sample, score_counts, shares

BUDGET = Budget(global_budget=0.01, unit="gap")


def test_noise_in_sparse_bins_leaves_no_gap_as_cutting_off_negative_cells_does():
    gaps = []
    for seed in range(4):
        counts = score_counts(sample(shares(64), [500] * 20, seed))
        noisy = counts.with_noise(1, seed=seed)
        clipped = counts.replace(cells=Cells(noisy.cells.count.clip(0)))
        joints = (counts.array @ fitted(table, BUDGET).chances for table in (noisy, clipped))
        gaps.append([information.global_gap(joint, "statistical_parity", 1) for joint in joints])
    ours, naive = np.mean(gaps, axis=0)
    assert ours < 0.025 < naive


@pytest.mark.parametrize("hard", [False, True])
def test_exact_clients_stay_exact_and_faint_noise_changes_little(hard):
    counts = score_counts(sample(shares(2 if hard else 16), [5000] * 3), hard=hard)
    noisy = counts.with_noise(2, seed=0)
    others = np.broadcast_to(np.array([0, 1, 1])[:, None, None], counts.array.shape)
    cells = np.where(others, noisy.array, counts.array)
    estimate = without_noise(
        counts.replace(cells=Cells(cells, noise=CellNoise({2.0: others})))
    ).array
    assert (estimate[:, 0] == counts.array[:, 0]).all()
    assert np.abs(estimate - counts.array).max() < 5


def test_the_rule_says_that_it_rests_on_noise_and_passes_the_noise_on():
    noisy = score_counts(sample(shares(), [5000] * 2)).with_noise(1, seed=0)
    rule = fitted(noisy, BUDGET, deterministic=True)
    assert any("not private" in note and "estimate" in note for note in rule.notes)
    assert rule.expected(noisy).noise.variance.sum() == pytest.approx(noisy.noise.variance.sum())


def test_noise_that_hides_all_rows():
    counts = score_counts(np.ones((2, 1, 2, 4), dtype=int)).with_noise(1, seed=0)
    with pytest.raises(InputError, match="hides all the rows"):
        fitted(
            counts.replace(cells=replace(counts.cells, count=-np.abs(counts.cells.count))), BUDGET
        )
