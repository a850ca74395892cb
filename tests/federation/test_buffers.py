"""A server optimiser steps the trainable parameters, and leaves batch norm's statistics alone."""

import numpy as np
import pytest
from flwr.serverapp import strategy as flower
from safetensors.numpy import load_file
from torch import nn

from fl_fair import InputError
from fl_fair.federation import messages
from fl_fair.federation.server import rounds as server
from tests.small_runs import intercept, small_run, stored

BUFFERS = ("1.running_mean", "1.running_var", "1.num_batches_tracked")
FLOWER = "strategy._target_=flwr.serverapp.strategy."
OPTIMISERS = {
    "FedAdam": [],
    "FedYogi": [],
    "FedAdagrad": [],
    "FedAvgM": ["+strategy.server_momentum=0.9"],
    "QFedAvg": ["+strategy.client_learning_rate=0.1", "training.report_loss=true"],
}


def normalised(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 4), nn.BatchNorm1d(4), nn.Linear(4, outputs))


class MedianAdam(flower.FedAdam, flower.FedMedian):
    pass


class OwnAdam(flower.FedAdam):
    def aggregate_train(self, server_round, replies):
        return super().aggregate_train(server_round, replies)


def run(path, *overrides):
    model = ["model=logistic", f"model._target_={__name__}.normalised"]
    small_run(path, *model, "partition=dirichlet", "training.epochs=1", *overrides)
    return load_file(path / "model.safetensors")


@pytest.fixture
def updates(monkeypatch):
    """By client, the rows and weights of its last reply."""
    seen = {}

    def keep(reply, client, number):
        if reply.metadata.message_type == "train":
            update = messages.read_reply(reply)
            seen[client] = update.rows, update.weights
        return reply

    intercept(monkeypatch, keep)
    return seen


@pytest.mark.parametrize("name", OPTIMISERS)
def test_buffers_are_averaged_by_rows_also_after_a_resume(name, updates, tmp_path):
    strategy = [FLOWER + name, *OPTIMISERS[name]]
    model = run(tmp_path / "whole", *strategy)
    rows, weights = zip(*updates.values(), strict=True)
    assert len(set(rows)) > 1
    for key in BUFFERS:
        mean = np.average([own[key] for own in weights], axis=0, weights=rows)
        np.testing.assert_allclose(model[key], mean, rtol=1e-5, atol=1e-6)
    run(tmp_path / "cut", *strategy, "rounds=1")
    run(tmp_path / "cut", *strategy, "resume=true")
    assert stored(tmp_path / "whole") == stored(tmp_path / "cut")


@pytest.mark.parametrize("name", ["FedAdam", "FedAvgM"])
def test_parameters_get_flowers_step_also_from_moments_that_include_buffers(
    name, tmp_path, monkeypatch
):
    strategy = [FLOWER + name, *OPTIMISERS[name]]
    expected = run(tmp_path / "whole", *strategy)
    with monkeypatch.context() as unchanged:
        unchanged.setattr(server, "exclude_buffers_from_step", lambda strategy, buffers: None)
        run(tmp_path / "cut", *strategy, "rounds=1")
    model = run(tmp_path / "cut", *strategy, "resume=true")
    for key in model.keys() - set(BUFFERS):
        np.testing.assert_array_equal(model[key], expected[key])


@pytest.mark.parametrize(
    "target", [FLOWER + "FedMedian", f"strategy._target_={__name__}.MedianAdam"]
)
def test_a_robust_aggregator_covers_the_buffers(target, updates, tmp_path):
    model = run(tmp_path, target, "rounds=1")
    for key in BUFFERS:
        median = np.median([weights[key] for _, weights in updates.values()], axis=0)
        np.testing.assert_allclose(model[key], median)


def test_a_subclass_that_would_step_the_buffers_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"OwnAdam overrides aggregate_train.*GroupNorm"):
        run(tmp_path, f"strategy._target_={__name__}.OwnAdam")


@pytest.mark.parametrize("noise", [0, 1000])
def test_a_privacy_wrapper_clips_the_buffers_and_adds_noise_to_them(noise, tmp_path):
    model = run(
        tmp_path,
        FLOWER + "DifferentialPrivacyServerSideFixedClipping",
        "+strategy.strategy._target_=flwr.serverapp.strategy.FedAdam",
        f"+strategy.noise_multiplier={noise}",
        "+strategy.clipping_norm=0.0001",
        "+strategy.num_sampled_clients=3",
        "rounds=1",
    )
    # The running mean starts at zero, so only noise takes it beyond the clipping norm.
    moved = np.linalg.norm(model["1.running_mean"])
    assert moved > 0.0001 if noise else 0 < moved <= 0.0001
