from copy import deepcopy

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

from fl_fair.core.errors import FlFairWarning
from fl_fair.data.inputs import EncodedRows, Features
from fl_fair.experiments.config import load_settings
from fl_fair.privacy.accounting import Cost
from fl_fair.privacy.coverage import Refusal
from fl_fair.training import dp_sgd
from fl_fair.training.models import mlp

TRAINING = load_settings(["training.optimizer=sgd", "training.learning_rate=1"]).training


def encoded(inputs, labels):
    inputs, labels = np.array(inputs, np.float32), np.array(labels, np.int64)
    features = Features(inputs, np.zeros((len(inputs), 0), np.int32), inputs.shape[1])
    return EncodedRows(features, np.zeros_like(labels), labels)


def logits(model, inputs):
    rows, source = encoded(inputs, [0] * len(inputs)), np.random.default_rng(0).bytes
    outputs, device = model[-1].out_features, torch.device("cpu")
    return dp_sgd.predict_privately(model, rows, outputs=outputs, source=source, device=device)


def step(model, inputs, labels, *, multiplier=0.0, weights=(1.0, 1.0), clip=1.0, expected=4):
    """The noisy sum of gradients in one step on all rows."""
    dp_sgd.train_privately(
        trained := deepcopy(model),
        encoded(inputs, labels),
        np.array([weights]),
        Cost(kind="weights", parts=("train",), steps=1, rate=1, multiplier=multiplier),
        TRAINING,
        clip=clip,
        expected_batch=expected,
        proximal_mu=0,
        source=np.random.default_rng(0).bytes,
        device=torch.device("cpu"),
    )
    flat = nn.utils.parameters_to_vector
    return expected * (flat(model.parameters()) - flat(trained.parameters())).detach().numpy()


def zeros(inputs):
    model = nn.Linear(inputs, 1, bias=False)
    nn.init.zeros_(model.weight)
    return model


@pytest.mark.parametrize("at_once", [2, 2**24])
def test_each_row_is_clipped_and_then_weighed(at_once, monkeypatch):
    monkeypatch.setattr(dp_sgd, "_GRADIENT_VALUES", at_once)
    # The gradients are (0.5 − label) · input: (3, 4), which is clipped, and (−0.5, 0).
    found = step(zeros(2), [[6, 8], [1, 0]], [0, 1], weights=(0.5, 2))
    assert found == pytest.approx([0.5 * 0.6 - 2 * 0.5, 0.5 * 0.8])


@pytest.mark.parametrize("extra", [1e6, np.inf, np.nan])
def test_one_more_row_moves_the_sum_by_at_most_the_clip(extra):
    torch.manual_seed(0)
    model, rows = mlp(3, 1, [8]), np.random.default_rng(0).normal(size=(20, 3)).tolist()
    for label in (0, 1):
        more = step(model, [*rows, [extra, 0, 1]], [0, 1] * 10 + [label], clip=0.5)
        assert np.linalg.norm(more - step(model, rows, [0, 1] * 10, clip=0.5)) <= 0.5 + 1e-5


def test_the_noise_is_gaussian_and_scaled_to_the_heaviest_row_even_without_rows():
    noise = step(zeros(20_000), np.zeros((0, 20_000)), [], multiplier=3, weights=(1, -2), clip=0.5)
    assert stats.kstest(noise, stats.norm(0, 3 * 2 * 0.5).cdf).pvalue > 0.01
    assert noise.std() == pytest.approx(3, rel=0.02)


def test_batches_take_each_row_independently():
    source, taken = np.random.default_rng(0).bytes, np.zeros((4000, 400))
    for row in taken:
        np.add.at(row, dp_sgd.poisson_batch(400, 0.25, source), 1)
    assert taken.max() == 1
    assert np.abs(taken.mean(axis=0) - 0.25).max() < 0.03
    assert taken.sum(axis=1).var() == pytest.approx(400 * 0.25 * 0.75, rel=0.08)


class Layer(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, inputs):
        return self.function(self, inputs)


def remember(layer, inputs):
    if layer.training:
        layer.seen.copy_(inputs.detach().mean())
    return inputs


@pytest.mark.parametrize(
    "layers",
    [
        [nn.BatchNorm1d(4, affine=False)],
        [Layer(lambda layer, x: x - x.mean(0) * layer.training)],
        [Layer(lambda layer, x: x - x.mean(0) * (not layer.training))],
        [
            Layer(lambda layer, x: x.reshape(-1, 1)),
            nn.Linear(1, 1),
            Layer(lambda layer, x: x.reshape(-1, 4)),
        ],
    ],
)
def test_a_model_that_does_not_keep_rows_apart_is_refused(layers):
    with pytest.raises(Refusal, match=r"mixe[sd] the rows"):
        dp_sgd.check_model(nn.Sequential(nn.Linear(3, 4), *layers, nn.Linear(4, 1)), 3)


def attach(layer, inputs):
    layer.last = inputs.detach().mean().item()
    return inputs


class Lookup(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.table = nn.Embedding(10, 4, **options)
        nn.init.zeros_(self.table.weight)  # so that max_norm has nothing to change yet

    def forward(self, inputs):
        return self.table(inputs[:, 0].abs().long())


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        (Layer(remember), "changes its 1.seen"),
        (Layer(attach), "changes its 1.last"),
        (Lookup(max_norm=1.0), "changes its 1.table.weight"),
        (nn.GRU(4, 4), "opacus.layers.DPGRU"),
        (nn.TransformerEncoderLayer(4, 2), "opacus.layers.DPMultiheadAttention"),
    ],
)
def test_a_model_with_a_changing_state_or_hidden_gradients_is_refused(layer, cause):
    with pytest.raises(Refusal, match=cause):
        dp_sgd.check_model(nn.Sequential(nn.Linear(3, 4), layer, nn.Linear(4, 1)), 3)


def test_what_a_forward_pass_writes_never_reaches_the_trained_model():
    model = nn.Sequential(Lookup(max_norm=1.0), nn.Linear(4, 1))
    nn.init.constant_(model[0].table.weight, 5)
    assert np.linalg.norm(step(model, [[8]], [0], clip=0.01)) == pytest.approx(0.01, rel=1e-3)


def test_a_layer_that_is_not_used_gets_only_noise():
    model = nn.Sequential(zeros(2), Layer(lambda layer, x: x))
    model[1].spare = nn.Linear(1, 1)
    dp_sgd.check_model(model, 2)
    assert step(model, [[1, 0]], [1]) == pytest.approx([-0.5, 0, 0, 0])


def test_a_row_on_which_the_model_fails_adds_nothing_and_stops_nothing():
    torch.manual_seed(0)
    model, rows = nn.Sequential(Lookup(), nn.Linear(4, 1)), [[code] for code in range(10)]
    with pytest.warns(FlFairWarning, match="IndexError"):
        more = step(model, [[10], *rows], [1] * 11, expected=12)
    assert more == pytest.approx(step(model, rows, [1] * 10, expected=12), abs=1e-5)
    with pytest.warns(FlFairWarning, match="IndexError"):
        assert logits(model, [[10], [1]]).tolist() == [[0], model[1].bias.tolist()]


@pytest.mark.parametrize(("clip", "weight"), [(1e-33, 1.0), (1e-6, 1e39)])
def test_clipping_is_exact_where_32_bits_underflow_or_overflow(clip, weight):
    gradient = 100 * clip
    found = step(zeros(2), [[1.2 * gradient, 1.6 * gradient]], [0], clip=clip, weights=(weight, 1))
    assert found / (clip * weight) == pytest.approx([0.6, 0.8], rel=1e-5)


def test_one_more_row_changes_no_bit_of_another_rows_logits():
    """Weights can be chosen so that the last bit decides, and in plain batches it does change."""
    torch.manual_seed(0)
    model, rows = mlp(7, 3, [13]), np.random.default_rng(0).normal(size=(40, 7))
    every = logits(model, rows)
    assert all(torch.equal(logits(model, rows[:size]), every[:size]) for size in range(40))


def test_common_layers_train_and_frozen_ones_stay():
    torch.manual_seed(0)
    middle = [nn.LayerNorm(4), nn.ReLU(inplace=True), nn.Dropout(0.2), nn.Linear(4, 3)]
    model = nn.Sequential(nn.Linear(3, 4).requires_grad_(False), *middle)
    dp_sgd.check_model(model, 3)
    moved = step(model, [[1, 2, 3]], [1], multiplier=1) != 0
    assert moved.tolist() == [False] * 16 + [True] * (8 + 15)
