import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from fl_fair import InputError
from fl_fair.data.inputs import EncodedRows, Features
from fl_fair.experiments.config import load_settings
from fl_fair.settings.component import Component
from fl_fair.training import stacked
from fl_fair.training.batches import PADDING, TrainingJob, batch_order
from fl_fair.training.devices import choose_device, torch_seed
from fl_fair.training.models import build_model
from fl_fair.training.regularizers import build_regularizer
from fl_fair.training.trainer import Objective, reweigh, train
from fl_fair.training.weights import get_weights, set_weights

CPU = torch.device("cpu")
TRAINING = load_settings(["training.batch_size=16", "training.learning_rate=0.01"]).training


def job(size, *, classes=2, seed=0):
    generator = np.random.default_rng([size, seed])
    numbers = generator.normal(size=(size, 3)).astype(np.float32)
    features = Features(numbers, generator.integers(3, 6, (size, 1), dtype=np.int32), 6)
    rows = EncodedRows(
        features, generator.integers(3, size=size), generator.integers(classes, size=size)
    )
    return TrainingJob(
        rows, generator.uniform(0.5, 2, size).astype(np.float32), epochs=2, seed=size + seed
    )


def model(name="mlp", classes=2):
    options = {"hidden": [8, 8]} if name == "mlp" else {}
    return build_model(Component("model", name, None, options), inputs=6, classes=classes, seed=0)


def test_each_epoch_holds_every_row_once():
    order = batch_order(37, epochs=2, batch_size=16, seed=1)
    assert (order != PADDING).sum(axis=1).tolist() == [16, 16, 5] * 2
    first, second = (epoch[epoch != PADDING].tolist() for epoch in order.reshape(2, -1))
    assert sorted(first) == sorted(second) == list(range(37))
    assert first != second


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("mu", [0.0, 0.5])
def test_training_equals_a_textbook_torch_loop(classes, mu):
    work, ours = job(37, classes=classes), model(classes=classes)
    theirs, start = copy.deepcopy(ours), copy.deepcopy(ours)
    train(ours, work, Objective(proximal_mu=mu), TRAINING, CPU)

    optimiser = torch.optim.Adam(theirs.parameters(), lr=0.01)
    for index in batch_order(37, epochs=2, batch_size=16, seed=work.seed):
        index = index[index != PADDING]
        logits = theirs(torch.from_numpy(work.rows.features.dense(index)))
        labels = torch.from_numpy(work.rows.labels[index])
        if classes == 2:
            losses = nn.BCEWithLogitsLoss(reduction="none")(logits[:, 0], labels.float())
        else:
            losses = nn.CrossEntropyLoss(reduction="none")(logits, labels)
        loss = (losses * torch.from_numpy(work.row_weights[index])).mean()
        for now, before in zip(theirs.parameters(), start.parameters(), strict=True):
            loss = loss + mu / 2 * ((now - before.detach()) ** 2).sum()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "classes", "regularizer", "mu"),
    [
        ("mlp", 2, "none", 0.0),
        ("mlp", 2, "fairtorch", 0.0),
        ("mlp", 3, "statistical_parity", 0.3),
        ("logistic", 2, "equalized_odds", 0.0),
        ("logistic", 3, "equalized_odds", 0.3),
    ],
)
def test_stacked_clients_reach_the_weights_that_they_reach_alone(
    name, classes, regularizer, mu, monkeypatch
):
    monkeypatch.setattr(stacked, "_BLOCK_WEIGHTS", 500)  # several blocks for the MLP
    jobs = [
        job(size, classes=classes, seed=n) for n, size in enumerate([5, 64, 1, 37, 100, 37, 16])
    ]
    component = Component("regularizer", regularizer, None, {"beta": 0.1})
    objective = Objective(build_regularizer(component, groups=3, classes=classes), mu)
    start = model(name, classes)
    assert stacked.can_stack(start, objective)
    together = stacked.train_stacked(start, jobs, objective, TRAINING, CPU, workers=2)
    one_worker = stacked.train_stacked(start, jobs, objective, TRAINING, CPU, workers=1)
    np.testing.assert_equal(together, one_worker)
    for at, work in enumerate(jobs):
        alone = copy.deepcopy(start)
        train(alone, work, objective, TRAINING, CPU)
        assert list(together) == list(get_weights(alone))
        for key, expected in get_weights(alone).items():
            np.testing.assert_allclose(together[key][at], expected, atol=5e-6)
            assert not np.array_equal(expected, get_weights(start)[key])


@pytest.mark.parametrize(
    "layers",
    [
        lambda: [nn.Linear(6, 1)],
        lambda: [nn.ReLU(), nn.Linear(6, 4), nn.Linear(4, 3), nn.ReLU(True), nn.Linear(3, 1)],
        lambda: [nn.Linear(6, 4), nn.Tanh(), nn.Linear(4, 1)],
        lambda: [nn.Linear(6, 4), nn.ReLU(), nn.Linear(4, 2)],
    ],
)
def test_stacked_gradients_are_autograds(layers):
    # Adam would hide a gradient of the wrong size.
    plain = ["training.optimizer=sgd", "training.batch_size=16", "training.learning_rate=0.1"]
    training, shift = load_settings(plain).training, np.array([0.7], np.float32)
    jobs = [replace(job(size), shift=shift) for size in (37, 5)]
    with torch_seed(0, CPU):
        start = nn.Sequential(*layers())
    together = stacked.train_stacked(start, jobs, Objective(), training, CPU, workers=1)
    for at, work in enumerate(jobs):
        alone = copy.deepcopy(start)
        train(alone, work, Objective(), training, CPU)
        for key, expected in get_weights(alone).items():
            np.testing.assert_allclose(together[key][at], expected, atol=1e-6)


@pytest.mark.parametrize("classes", [2, 3])
def test_stacked_predictions_are_those_of_each_clients_own_model(classes, monkeypatch):
    monkeypatch.setattr(stacked, "_BLOCK_WEIGHTS", 500)
    monkeypatch.setattr(stacked, "_ROWS_AT_ONCE", 40)
    parts = [job(size, classes=classes, seed=size).rows for size in [5, 64, 0, 37, 100, 1, 0]]
    network, rng = model("mlp", classes), np.random.default_rng(0)
    shared = get_weights(network)
    last = list(shared)[-1]
    weights = [shared | {last: rng.random(shared[last].shape, np.float32)} for _ in parts]
    pieces = list(stacked.predict_stacked(network, parts, weights, CPU))
    owners, logits = (np.concatenate([piece[at] for piece in pieces]) for at in (0, 2))
    labels = np.concatenate([rows.labels for _, rows, _ in pieces])
    for at, part in enumerate(parts):
        set_weights(network, weights[at])
        expected = network(torch.from_numpy(part.features.dense(range(len(part))))).detach()
        np.testing.assert_allclose(logits[owners == at], expected, atol=1e-5)
        np.testing.assert_array_equal(labels[owners == at], part.labels)


def test_other_models_are_not_stacked():
    shared, frozen, hooked = nn.Linear(6, 6), nn.Linear(6, 1), nn.Linear(6, 1)
    frozen.bias.requires_grad_(False)
    hooked.register_forward_hook(lambda module, inputs, output: 2 * output)
    masked = nn.Linear(6, 1)
    masked.weight.register_hook(lambda gradient: 0 * gradient)
    others = [
        nn.Linear(6, 1),
        nn.Sequential(nn.Dropout(), nn.Linear(6, 1)),
        nn.Sequential(nn.BatchNorm1d(6), nn.Linear(6, 1)),
        nn.Sequential(nn.Linear(6, 1, bias=False)),
        nn.Sequential(shared, shared),
        nn.Sequential(frozen),
        nn.Sequential(hooked),
        nn.Sequential(masked),
    ]
    assert not any(stacked.can_stack(other, Objective()) for other in others)


def test_dropout_follows_the_seed_and_leaves_the_global_generator_alone():
    first = nn.Sequential(nn.Dropout(), nn.Linear(6, 1))
    second, state = copy.deepcopy(first), torch.get_rng_state()
    train(first, job(40), Objective(), TRAINING, CPU)
    assert torch.equal(state, torch.get_rng_state())
    torch.rand(3)
    train(second, job(40), Objective(), TRAINING, CPU)
    np.testing.assert_equal(get_weights(first), get_weights(second))


def test_reweighing_by_hand():
    # P(z) = 0.4, 0.6 and P(y) = 0.6, 0.4.
    weights = reweigh(np.array([[30, 10], [30, 30]]))
    np.testing.assert_allclose(weights, [[0.24 / 0.3, 0.16 / 0.1], [0.36 / 0.3, 0.24 / 0.3]])
    np.testing.assert_allclose(reweigh(np.array([[4, 0], [0, 0]])), np.ones((2, 2)))


def test_a_model_with_the_wrong_output_is_refused():
    component = Component("model", "mine", "torch.nn.Linear", {"in_features": 6, "out_features": 3})
    with pytest.raises(InputError, match=r"logits of shape \[rows, 1\]"):
        build_model(component, inputs=6, classes=2, seed=0)


def test_a_missing_device_lists_those_that_are_there():
    with pytest.raises(InputError, match="Choose from: cpu, auto"):
        choose_device("cuda:99")
