"""Strategies named with `_target_`."""

import numpy as np
import pytest
from flwr.serverapp.strategy import FedAvg
from safetensors.numpy import load_file
from torch import nn

from fl_fair import InputError, RunError
from fl_fair.federation.array_records import read_weights
from fl_fair.federation.server.strategy_state import capture, restore
from tests.small_runs import intercept, small_run, stored


def named(name):
    return f"strategy._target_=flwr.serverapp.strategy.{name}"


def nearest_to_its_neighbours(updates):
    distances = np.square(updates[:, None] - updates).sum(-1)
    return updates[np.sort(distances)[:, 1:4].sum(1).argmin()]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Krum", nearest_to_its_neighbours),
        ("Bulyan", lambda updates: updates.mean(0)),  # with no malicious node, it drops nothing
        ("FedTrimmedAvg", lambda updates: np.sort(updates, axis=0)[1:-1].mean(0)),
    ],
)
def test_the_stored_model_is_the_strategys_aggregate(name, expected, tmp_path, monkeypatch):
    updates = []

    def flat(weights):
        return np.concatenate([weights[key] for key in sorted(weights)], axis=None, dtype=float)

    def keep(reply, client, number):
        if reply.metadata.message_type == "train":
            updates.append(flat(read_weights(reply.content["arrays"])))
        return reply

    intercept(monkeypatch, keep)
    small_run(tmp_path, named(name), "rounds=1", "partition.clients=5")
    model = flat(load_file(tmp_path / "model.safetensors"))
    np.testing.assert_allclose(model, expected(np.array(updates)), atol=1e-6)


def test_fedyogis_moments_survive_a_resume(tmp_path):
    small_run(tmp_path / "whole", named("FedYogi"))
    small_run(tmp_path / "cut", named("FedYogi"), "rounds=1")
    small_run(tmp_path / "cut", named("FedYogi"), "resume=true")
    assert stored(tmp_path / "whole") == stored(tmp_path / "cut")


def test_a_run_that_never_trained_is_not_audited(tmp_path):
    with pytest.raises(RunError, match="Bulyan gave no model"):
        small_run(tmp_path, named("Bulyan"), "+strategy.num_malicious_nodes=1")


def test_a_strategys_refusal_is_a_plain_error(tmp_path):
    with pytest.raises(RunError, match=r"QFedAvg.*training loss"):
        small_run(tmp_path, named("QFedAvg"), "+strategy.client_learning_rate=0.001")


def test_a_model_inside_a_strategy_is_not_forgotten_silently():
    strategy = FedAvg()
    strategy.teacher = nn.Linear(1, 1)
    with pytest.raises(InputError, match="holds a Linear"):
        restore(FedAvg(), capture(strategy, arrays := {}), arrays)
