"""Where torch computes."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from fl_fair.core.errors import InputError


def choose_device(name: str) -> torch.device:
    if name == "cpu":
        return torch.device("cpu")
    found = torch.accelerator.current_accelerator(check_available=True)
    if name == "auto":
        return found or torch.device("cpu")
    available = ["cpu", "auto"]
    if found is not None:
        numbered = (f"{found.type}:{index}" for index in range(torch.accelerator.device_count()))
        available += [found.type, *numbered]
    if name not in available:
        raise InputError(
            f"training.device={name} is not available here. Choose from: {', '.join(available)}."
        )
    return torch.device(name)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Fix the number of threads for a while: sums are rounded differently with another number."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def torch_seed(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch for a while, for models that draw random numbers themselves, as dropout does."""
    # Left to themselves, `fork_rng` would start every GPU, and `torch.manual_seed` seed them all.
    before = torch.default_generator.get_state()
    torch.default_generator.manual_seed(seed)
    try:
        if device.type == "cpu":
            yield
        else:
            with torch.random.fork_rng(devices=[device], device_type=device.type):
                state = torch.Generator(device).manual_seed(seed).get_state()
                torch.get_device_module(device).set_rng_state(state, device)
                yield
    finally:
        torch.default_generator.set_state(before)


@contextmanager
def all_seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed Python's and NumPy's generators too, from which a Dataset's transforms may draw."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        random.seed(seed)
        np.random.seed(seed % 2**32)
        with torch_seed(seed, device or torch.device("cpu")):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
