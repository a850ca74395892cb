import json
import math

import numpy as np
import pytest
from fairlearn import metrics

from fl_fair import Counts
from fl_fair.analysis import information
from fl_fair.analysis.measures import measure
from fl_fair.core.notions import NOTIONS
from tests.analysis.examples import exact_counts, reference_counts, sparse_counts


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("notion", "key", "metric"),
    [
        ("statistical_parity", "global_gap", metrics.demographic_parity_difference),
        ("equalized_odds", "global_gap", metrics.equalized_odds_difference),
        ("equal_opportunity", "global_gap", metrics.equal_opportunity_difference),
        ("statistical_parity", "selection_rate_ratio", metrics.demographic_parity_ratio),
    ],
)
def test_gaps_equal_fairlearns(notion, key, metric, weighted):
    rng = np.random.default_rng(1)
    labels, groups, clients = rng.integers([[2], [3], [2]], size=(3, 600))
    predictions = rng.binomial(1, 0.1 + 0.1 * groups + 0.4 * labels)
    weights = rng.random(600) if weighted else np.ones(600)

    def theirs(rows):
        given = {"sensitive_features": groups[rows], "sample_weight": weights[rows]}
        return metric(labels[rows], predictions[rows], **given)

    counts = Counts.from_predictions(
        labels, predictions, sensitive_features=groups, clients=clients, sample_weight=weights
    )
    found = measure(counts, notion=notion)
    assert getattr(found, key) == pytest.approx(theirs(clients >= 0))
    if key == "global_gap":
        assert found.worst_client_gap == pytest.approx(max(theirs(clients == s) for s in (0, 1)))


def test_the_redundant_example_by_hand():
    found = measure(reference_counts("pure redundant"))
    bits = 1 + 0.1 * math.log2(0.1) + 0.9 * math.log2(0.9)
    assert found.group_client_information == pytest.approx(bits, abs=1e-14)
    assert found.interaction_information == pytest.approx(bits, abs=1e-14)
    assert found.prediction_client_information == pytest.approx(1)
    assert found.global_gap_bound == pytest.approx(math.sqrt(bits * math.log(2) / 2) / 0.5)


@pytest.mark.parametrize("notion", NOTIONS)
def test_lemma_1_bounds_the_gap(notion):
    found = [measure(sparse_counts(seed, groups=2), notion=notion) for seed in range(40)]
    pairs = [(one.global_gap, one.global_gap_bound) for one in found if one.global_gap]
    assert len(pairs) > 20
    assert all(gap <= bound + 1e-12 for gap, bound in pairs)


def test_a_rate_with_no_rows_is_undefined():
    counts = exact_counts(np.array([[10, 0, 0], [0, 10, 0]]), 0)
    plain = json.loads(json.dumps(measure(counts).to_dict(), allow_nan=False))
    assert plain["global_gap"] == 0
    assert plain["worst_client_gap"] is plain["selection_rate_ratio"] is None
    disparities = information.client_disparities(counts.array, "statistical_parity", 1)
    np.testing.assert_array_equal(disparities, [0, 0, np.nan])


def test_a_tiny_disparity_keeps_its_digits():
    table = np.array([[0.5 + 1e-5, 0.5 - 1e-5], [0.5 - 1e-5, 0.5 + 1e-5]])[:, None, None]
    found = information.global_disparity(table, "statistical_parity", 1)
    assert found == pytest.approx(2e-10 / math.log(2), abs=1e-15)
