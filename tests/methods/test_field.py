"""FedFB and FedFACT, against rounds worked out by hand."""

from math import exp, log, sqrt

import numpy as np
import pandas as pd
import pytest
import torch

import fl_fair as ff
from fl_fair.experiments.config import load_settings
from fl_fair.methods.fedfact import FedFACT, costs
from fl_fair.methods.fedfb import FedFB
from fl_fair.training.batches import Batch
from fl_fair.training.method import Client, ThisRound
from tests.small_runs import small_run

PARITY = "statistical_parity"


def counts_of(cells):
    """Counts of a model that is always right, from (negatives, positives) by group and client."""
    return ff.Counts(np.array(cells)[..., None] * np.eye(2), clients=["a", "b"])


def client_with(bias, *, instruction=None, state=None):
    """Three rows of group 0 and one of group 1, under a model that gives all the same logit."""
    model, inputs = torch.nn.Linear(1, 1), torch.zeros(4, 1)
    model.load_state_dict({"weight": torch.zeros(1, 1), "bias": torch.tensor([bias])})
    groups, labels = torch.tensor([0, 0, 0, 1]), torch.tensor([0, 0, 1, 1])
    client = Client(
        name="a",
        round=2,
        instruction=instruction,
        state=state or {},
        group_names=("f", "m"),
        classes=(0, 1),
        groups=groups,
        labels=labels,
        steps=1,
        _model=lambda: model,
        _logits=lambda: model(inputs).detach(),
        _counts=None,
    )
    return client, Batch(inputs, groups, labels, torch.ones(4), torch.ones(4))


def fedfact(**options):
    defaults = {"global_gap": 0.01, "local_gap": 0.05, "step": 0.1, "mixing_rate": 0.3}
    training = load_settings(["training.learning_rate=0.01"]).training
    method = FedFACT(**defaults | options, notion=PARITY)
    method.this_round = ThisRound(number=2, clients=2, training=training)
    return method


def test_fedfb_by_hand():
    method = FedFB(step=0.3, notion=PARITY)
    # The model gives class 1 a probability of 3/4.
    report = method.report(client_with(log(3))[0])
    np.testing.assert_allclose(report, [[2 * log(4), log(4 / 3)], [0, log(4 / 3)]], rtol=1e-6)
    assert method.weigh({"a": 30, "b": 70}, {}) == {"a": 30, "b": 70}

    # Groups of 40, 50 and 10 rows, with R = 33/40, 20/50 and 6/10. The fourth has no rows.
    counts = counts_of([[[20, 0], [10, 10]], [[5, 5], [15, 25]], [[0, 0], [5, 5]], [[0, 0]] * 2])
    reports = {
        "a": np.array([[2.0, 0], [1, 1], [0, 0], [0, 0]]),
        "b": np.array([[1.0, 6], [4, 4], [1, 2], [0, 0]]),
    }
    method.observe(counts, reports)
    shares = np.array([0.4, 0.5, 0.1])
    moves = 0.3 * np.array([-(0.425 + 0.225), 0.425, 0.225])
    negative = [*(shares + moves) / shares, 1]
    np.testing.assert_allclose(negative, [0.5125, 1.255, 1.675, 1])
    np.testing.assert_allclose(method.instruct("a"), np.c_[negative, 2 - np.array(negative)])
    assert method.weigh({"a": 30, "late": 7}, {}) == pytest.approx({"a": 20.25, "late": 7})

    method.observe(counts, reports)
    again = [0.5125 - 0.4875 / sqrt(2), 1.255 + 0.255 / sqrt(2), 2, 1]
    np.testing.assert_allclose(method.instruct("a")[:, 0], again)


def test_fedfact_server_by_hand():
    # Of 100 rows, the groups have 20 and 80, with rates of 0.2 and 0.45. At client a, they have
    # 20 and 30, with 0.2 and 0.7. Client b has no gap.
    method, counts = fedfact(), counts_of([[[16, 4], [0, 0]], [[9, 21], [35, 15]]])
    assert method.instruct("a") is None
    method.observe(counts, {})
    np.testing.assert_allclose(method.overall, [0.1 - 0.026, 0.1 + 0.024])
    np.testing.assert_allclose(method.local["a"], [0.1 - 0.055, 0.1 + 0.045])
    expected = [-(0.05 * 100 / 20 + 0.1 * 100 / 20), 0.05 * 100 / 80 + 0.1 * 100 / 30]
    np.testing.assert_allclose(method.instruct("a"), expected)
    assert method.instruct("b")[1] == pytest.approx(0.05 * 100 / 80)

    method = fedfact(step=100)
    method.observe(counts, {})
    assert method.overall.tolist() == [0, 10]


def test_fedfact_client_by_hand():
    prices = np.array([-0.5, 0.25])
    assert costs(prices, [0, 1])[:2].tolist() == [
        [[1.25, 0.75], [0.25, 1.75]],
        [[1.25, 0], [0.25, 1]],
    ]
    assert costs(prices, [0])[0].tolist() == [[1, 0.5], [0, 1.5]]

    own = {"weight": np.zeros((1, 1), np.float32), "bias": np.zeros(1, np.float32)}
    state = {"personal": own, "log_odds": log(4)}
    method, (client, batch) = fedfact(), client_with(log(3), instruction=prices, state=state)
    method.prepare(client)
    assert client.model.bias.item() == pytest.approx(0.8 * log(3))
    method.before_training(client)
    assert client.model.bias.item() == pytest.approx(log(3))
    # The four rows' costs add up to 3 for class 0, and to 4.25 for class 1.
    shared, personal = (3 * log(4) + 4.25 * log(4 / 3)) / 4, 7.25 * log(2) / 4
    assert exp(state["log_odds"]) == pytest.approx(4 * exp(0.3 * (personal - shared)))
    assert method.loss(client.model(batch.inputs), batch, client).item() == pytest.approx(shared)
    method.after_training(client)
    # Adam's first step has the length of its learning rate.
    assert state["personal"]["bias"].item() == pytest.approx(0.01)
    assert client.model.bias.item() == pytest.approx(log(3))


def test_without_prices_a_lone_clients_two_fedfact_models_are_fedavgs(tmp_path):
    common = ("partition.clients=1", "training.learning_rate=0.01", "rounds=3")
    common += ("training.optimizer=sgd", "training.momentum=0.9", "training.schedule=cosine")
    plain = small_run(tmp_path / "fedavg", *common)
    own = small_run(tmp_path / "fedfact", *common, "strategy=fedfact", "strategy.step=0")
    assert [c.array.tolist() for c in own.counts] == [c.array.tolist() for c in plain.counts]


def test_a_stored_fedfact_run_predicts_as_each_client_did(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=400), "z": rng.integers(2, size=400)})
    frame["site"] = rng.choice(["a", "b"], 400)
    frame["y"] = (frame["x"] > np.where(frame["site"] == "a", -0.5, 0.5)).astype(int)
    roles = {"label": "y", "sensitive": "z", "client": "site"}
    settings = ("rounds=4", "evaluate_on=all", "training.learning_rate=0.02")
    ff.run(*settings, data=frame, **roles, strategy="fedfact", output_dir=tmp_path)
    run = ff.load_run(tmp_path)
    positives = frame.assign(decided=run.predict(frame)).groupby(["z", "site"])["decided"].sum()
    assert positives.tolist() == run.counts[-1].array[..., 1].sum(axis=2).ravel().tolist()
    assert positives[:, "a"].sum() > 1.3 * positives[:, "b"].sum()


@pytest.mark.parametrize("strategy", ["fedfb", "fedfact"])
def test_the_gap_falls(strategy, tmp_path):
    common = ("rounds=8", "model=logistic", "training.learning_rate=0.05", "evaluate_on=all")
    plain = small_run(tmp_path / "fedavg", *common).summary["global_gap"]
    steered = small_run(tmp_path / "own", *common, f"strategy={strategy}").summary["global_gap"]
    assert steered < plain - 0.25


@pytest.mark.filterwarnings("ignore:Of the labels")
@pytest.mark.parametrize(
    ("strategy", "groups", "classes", "override", "cause"),
    [
        ("fedfb", 2, 2, "notion=equalized_odds", "statistical parity only"),
        ("fedfb", 2, 3, "rounds=1", "two classes; there are 3"),
        ("fedfb", 2, 2, "strategy.step=-1", "strategy.step"),
        ("fedfact", 2, 2, "notion=equal_opportunity", "statistical parity only"),
        ("fedfact", 2, 3, "rounds=1", "two classes; there are 3"),
        ("fedfact", 3, 2, "rounds=1", "two groups; there are 3"),
        ("fedfact", 2, 2, "strategy.local_gap=5", "strategy.local_gap"),
    ],
)
def test_what_is_not_covered_is_refused(strategy, groups, classes, override, cause, tmp_path):
    rows = np.arange(180)
    frame = pd.DataFrame({"x": rows % 7, "z": rows % groups, "y": rows // 6 % classes})
    with pytest.raises(ff.InputError, match=cause):
        ff.run(
            override, data=frame, label="y", sensitive="z", strategy=strategy, output_dir=tmp_path
        )
