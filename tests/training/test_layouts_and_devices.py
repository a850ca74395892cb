"""The optimiser and the seeding, on weights and devices that the built-in models do not use."""

from types import SimpleNamespace

import pytest
import torch

from fl_fair.experiments.config import load_settings
from fl_fair.training.devices import torch_seed
from fl_fair.training.trainer import Optimiser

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
