import numpy as np
import pytest

from fl_fair import Counts, InputError
from fl_fair.federation.client.worker import LocalClient
from fl_fair.methods.fairfed import FairFed, gap_distances
from fl_fair.methods.fairgrad import FairGrad, linear_violations
from tests.small_runs import edit_json, intercept, small_run, stored


def right_predictions(cells):
    """Counts of a model that is always right, from (negatives, positives) by group and client."""
    return Counts(np.array(cells)[..., None] * np.eye(2), clients=["a", "b", "c"][: len(cells[0])])


def test_fairfed_by_hand():
    # Gaps: a 0.2 − 0.6, b 0.5 − 0.5, pooled 0.35 − 32/70. Client c has no gap.
    table = right_predictions(
        [[[16, 4], [10, 10], [0, 0]], [[8, 12], [10, 10], [20, 10]]]
    ).array.copy()
    table[1, 2, 0] = [14, 6]  # c is wrong on 6 of its 30 rows, so the pooled rate is 38/70
    pooled = 0.35 - 38 / 70
    distances = np.array([abs(-0.4 - pooled), abs(pooled), 104 / 110 - 24 / 30])
    strategy = FairFed(beta=1.0, notion="statistical_parity")
    counts = Counts(table, clients=["a", "b", "c"])
    strategy.observe(counts, {})
    expected = np.array([40, 40, 30]) / 110 - (distances - distances.mean())
    assert list(strategy.weights.values()) == pytest.approx(expected)

    assert list(strategy.weigh(dict.fromkeys("abc", 10), {}).values()) == pytest.approx(expected)

    strategy.beta = 100.0
    strategy.observe(counts, {})
    assert strategy.weights["a"] == 0


def test_fairfed_under_equal_opportunity_looks_at_positives_only():
    table = np.zeros((2, 2, 2, 2))
    table[:, :, 1] = [[[5, 5], [2, 8]], [[1, 9], [2, 8]]]  # true positive rates .5 .8 and .9 .8
    table[0, 0, 0] = [0, 50]
    assert gap_distances(Counts(table), "equal_opportunity") == pytest.approx([0.2, 0.2])


def test_fairgrad_by_hand():
    # Positive rates of 0.2 and 0.6 in groups of equal size, so F = ±0.2.
    strategy = FairGrad(learning_rate=0.5, tolerance=0.1, notion="statistical_parity")
    strategy.observe(right_predictions([[[40, 10]], [[20, 30]]]), {})
    np.testing.assert_allclose(strategy.upper, [[0.05, 0], [0, 0.05]], atol=1e-12)
    np.testing.assert_allclose(strategy.lower, [[0, 0.05], [0.05, 0]], atol=1e-12)
    # The penalty is 0.1·(rate of group 1 − rate of group 0), and a row is 2/n of its group's rate.
    np.testing.assert_allclose(strategy.cell_weights, [[0.8, 1.2], [1.2, 0.8]])


@pytest.mark.parametrize(
    ("notion", "classes"),
    [
        ("statistical_parity", 2),
        ("equalized_odds", 2),
        ("equalized_odds", 3),
        ("equal_opportunity", 2),
    ],
)
def test_fairgrad_violations_move_by_their_slopes(notion, classes):
    generator = np.random.default_rng(0)
    shares = generator.dirichlet(np.ones(3 * classes)).reshape(3, classes)
    tables = [shares[..., None] * generator.dirichlet(np.ones(classes), (3, classes)) for _ in "ab"]
    errors = [1 - np.einsum("zyy->zy", table) / shares for table in tables]
    (before, slopes), (after, _) = (linear_violations(table, notion, 1) for table in tables)
    assert np.abs(after - before).max() > 0.01
    np.testing.assert_allclose(
        after - before, np.tensordot(slopes, errors[1] - errors[0]), atol=1e-12
    )


def test_fairgrad_says_what_it_cannot_do():
    with pytest.raises(InputError, match="notion=equalized_odds"):
        linear_violations(np.full((2, 3, 3), 1 / 18), "statistical_parity", 2)


@pytest.mark.parametrize("scope", ["local", "global"])
def test_reweighing_makes_group_and_label_independent(scope, tmp_path, monkeypatch):
    masses, make_job = [], LocalClient.job

    def record(*arguments, **options):
        job = make_job(*arguments, **options)
        cells = 2 * job.rows.groups + job.rows.labels
        masses.append(np.bincount(cells, job.row_weights, 4).reshape(2, 2))
        return job

    monkeypatch.setattr(LocalClient, "job", record)
    small_run(tmp_path, "rounds=1", f"reweighing={scope}")
    dependence = [abs(np.linalg.det(mass / mass.sum())) for mass in (*masses, sum(masses))]
    if scope == "local":
        assert max(dependence[:3]) < 1e-7
    else:
        assert dependence[3] < 1e-7 and min(dependence[:3]) > 1e-5


@pytest.mark.parametrize("strategy", ["fairfed", "fairgrad", "fedfb", "fedfact"])
def test_steering_ignores_the_test_rows(strategy, tmp_path, monkeypatch):
    small_run(tmp_path / "fedavg", "rounds=3")
    small_run(tmp_path / "true", "rounds=3", f"strategy={strategy}")

    def falsify(reply, client, number):
        if reply.metadata.message_type == "evaluate":
            edit_json(reply.content["fl-fair.counts"], array=[[[9, 1], [1, client]]] * 2)
        return reply

    intercept(monkeypatch, falsify)
    small_run(tmp_path / "false", "rounds=3", f"strategy={strategy}")
    fedavg, true, false = (stored(tmp_path / name) for name in ("fedavg", "true", "false"))
    assert true[0] != false[0]
    assert true[2] == false[2] != fedavg[2]


@pytest.mark.parametrize(
    "overrides",
    [
        ["strategy._target_=flwr.serverapp.strategy.FedProx", "+strategy.proximal_mu=5.0"],
        ["strategy._target_=flwr.serverapp.strategy.FedMedian"],
        [
            "strategy._target_=flwr.serverapp.strategy.QFedAvg",
            "+strategy.client_learning_rate=0.001",
            "training.report_loss=true",
        ],
        [
            "strategy._target_=flwr.serverapp.strategy.DifferentialPrivacyServerSideFixedClipping",
            "+strategy={noise_multiplier:0.1,clipping_norm:1.0,num_sampled_clients:3}",
            "+strategy.strategy._target_=flwr.serverapp.strategy.FedAvg",
        ],
    ],
)
def test_flowers_strategies_can_be_named(overrides, tmp_path):
    small_run(tmp_path / "fedavg")
    assert small_run(tmp_path / "named", *overrides).status == "completed"
    assert stored(tmp_path / "named")[2] != stored(tmp_path / "fedavg")[2]


def test_a_strategy_that_counts_on_the_client_to_clip_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"'clipping_norm'.*does not implement"):
        small_run(
            tmp_path,
            "strategy._target_=flwr.serverapp.strategy.DifferentialPrivacyClientSideFixedClipping",
            "+strategy={noise_multiplier:0.1,clipping_norm:1.0,num_sampled_clients:3}",
            "+strategy.strategy._target_=flwr.serverapp.strategy.FedAvg",
        )
