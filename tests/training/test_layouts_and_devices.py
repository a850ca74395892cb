"""The optimiser and the seeding, on weights and devices that the built-in models do not use."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from fl_fair.experiments.config import load_settings
from fl_fair.settings.component import Component
from fl_fair.training import stacked
from fl_fair.training.devices import torch_seed
from fl_fair.training.regularizers import build_regularizer
from fl_fair.training.trainer import Objective, Optimiser, descend
from fl_fair.training.weights import get_weights
from tests.training.test_training import TRAINING, job, model

LAYOUTS = {
    "contiguous": lambda values: values.clone(),
    "transposed": lambda values: values.mT.contiguous().mT,
    "channels last": lambda values: values.to(memory_format=torch.channels_last),
    "every other": lambda values: values.repeat_interleave(2, -1)[..., ::2],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_adam_equals_torchs_whatever_the_layout(layout):
    start, target = torch.randn(2, 2, 3, 4, 5, generator=torch.Generator().manual_seed(0))
    ours = [LAYOUTS[layout](start).requires_grad_(), start.clone().requires_grad_()]
    theirs = start.clone().requires_grad_()
    training = load_settings(["training.learning_rate=0.1"]).training
    optimiser, reference = Optimiser(ours, training), torch.optim.Adam([theirs], lr=0.1)
    for _ in range(10):
        optimiser.step(ours, sum((weights - target).square().sum() for weights in ours))
        reference.zero_grad()
        (theirs - target).square().sum().backward()
        reference.step()
    for weights in ours:
        torch.testing.assert_close(weights, theirs)


def test_only_the_device_in_use_is_seeded_and_restored(monkeypatch):
    device, generator, written = torch.device("cuda:1"), torch.Generator, []
    fake = SimpleNamespace(
        get_rng_state=lambda device: f"the state of {device}",
        set_rng_state=lambda state, device: written.append((state, device)),
    )
    for name, function in vars(fake).items():
        monkeypatch.setattr(torch.cuda, name, function)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch, "Generator", lambda device: generator())
    with torch_seed(7, device):
        pass
    (seeded, first), restored = written
    assert (generator().set_state(seeded).initial_seed(), first) == (7, device)
    assert restored == ("the state of cuda:1", device)


@pytest.mark.parametrize("regularizer", ["none", "equalized_odds"])
@pytest.mark.parametrize("classes", [2, 3])
def test_training_leaves_no_tensor_behind_on_the_cpu(regularizer, classes):
    """Like a GPU, the meta device refuses to compute with CPU tensors. It lacks fused Adam."""
    meta, training = torch.device("meta"), replace(TRAINING, optimizer="sgd", momentum=0.9)
    component = Component("regularizer", regularizer, None, {"beta": 0.1})
    objective = Objective(build_regularizer(component, groups=3, classes=classes))
    shift = np.ones(1 if classes == 2 else classes, np.float32)
    jobs = [replace(job(size, classes=classes), shift=shift) for size in (20, 5)]
    weights, network = get_weights(model(classes=classes)), model(classes=classes).to(meta)
    descend(network, jobs[0].batches(16, meta), shift, objective, training)
    start = stacked._stack(network, [weights, weights])
    reached = stacked._train_block(network, jobs, start, objective, training, meta)
    assert all(tensor.is_meta for tensor in reached)


def test_a_users_regularizer_goes_to_the_device():
    own = torch.nn.Linear(1, 1)
    component = Component("regularizer", "own", f"{__name__}.given", {"beta": 0.1, "loss": own})
    build_regularizer(component, groups=2, classes=2, device="meta")
    assert own.weight.is_meta


def given(loss):
    return loss
