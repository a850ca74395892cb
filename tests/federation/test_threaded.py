"""Clients of a CNN that share the cores, against the same runs one by one."""

import random
import threading
import time
import weakref

import numpy as np
import pytest
import torch
from torch import nn

import fl_fair as ff
from fl_fair.federation.client import threaded
from fl_fair.training.devices import torch_threads
from fl_fair.training.models import forward, is_plain_cnn
from tests.small_runs import stored

pytestmark = [
    pytest.mark.usefixtures("scratch"),
    pytest.mark.filterwarnings("ignore::fl_fair.FlFairWarning"),
]
RUN = ["partition.clients=5", "rounds=2", "training.epochs=2", "training.batch_size=8"]


class Augmented:
    """Draws from all three global generators, and may be read by the main thread only."""

    def __init__(self):
        self.images = torch.randn(180, 3, 6, 6, generator=torch.Generator().manual_seed(0))
        self.broken = None

    def __len__(self):
        return len(self.images)

    def __getitem__(self, row):
        assert threading.current_thread() is threading.main_thread()
        if row == self.broken:
            raise OSError("the disk is gone")
        noise = torch.randn(3, 6, 6) * random.random() * np.random.rand()
        return self.images[row] + noise, int(self.images[row].sum() > 0), row % 2


def plain(seed):
    images = torch.randn(60, 3, 6, 6, generator=torch.Generator().manual_seed(seed))
    return [(image, int(image.sum() > 0), row % 2) for row, image in enumerate(images)]


HELD_OUT = {"validation_data": plain(1), "test_data": plain(2)}


def cnn(*extra):
    return nn.Sequential(
        *(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), *extra, nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(16, 1)),
    )


def run(*options, cores=3, data=None, model=lambda: cnn(), **given):
    with torch_threads(cores):
        return ff.run(*RUN, *options, data=data or Augmented(), model=model, **HELD_OUT, **given)


@pytest.fixture
def in_threads(monkeypatch):
    """What has been done in another thread, and on how many cores."""
    done = set()
    for name in ("descend", "logits_of"):

        def noted(*arguments, name=name, work=getattr(threaded, name)):  # noqa: B008
            done.add((name, torch.get_num_threads()))
            return work(*arguments)

        monkeypatch.setattr(threaded, name, noted)
    return done


class Shrinking(ff.Method):
    def row_weights(self, client):
        assert threading.current_thread() is threading.main_thread()
        client.state["loss"] = client.state.get("loss", 0) + float(client.losses().mean())
        client.model[0].weight.data *= 0.9
        return [[1, 2], [client.state["loss"], 1]]


@pytest.mark.parametrize(
    ("options", "method"),
    [(["regularizer=statistical_parity", "training.validate=true"], None), ([], Shrinking)],
)
def test_the_run_is_the_same_on_any_cores_and_one_by_one(options, method, in_threads):
    single = run(*options, "runtime.vectorize=false", strategy=method and method())
    assert not in_threads
    for cores in (1, 3):
        shared = run(*options, cores=cores, strategy=method and method())
        assert stored(shared.path) == stored(single.path)
    assert in_threads == {("descend", 1), ("logits_of", 1)}


def test_it_resumes_exactly_on_other_cores(tmp_path):
    run("rounds=1", output_dir=tmp_path / "cut", cores=1)
    resumed = run("resume=true", output_dir=tmp_path / "cut")
    assert stored(resumed.path) == stored(run().path)


class Viewing(nn.Module):
    def forward(self, images):
        return images.view(len(images), -1).view_as(images)


def test_other_models_keep_their_thread_and_their_layout(in_threads):
    hooked, masked, patched = cnn(), cnn(), cnn()
    hooked[0].register_full_backward_hook(lambda *_: None)
    masked[0].weight.register_hook(lambda gradient: 0 * gradient)
    patched[2].forward = torch.relu
    others = hooked, masked, patched, cnn(nn.Dropout()), cnn(nn.RReLU())
    assert is_plain_cnn(cnn())
    assert not any(map(is_plain_cnn, others))
    run("rounds=1", model=lambda: cnn(Viewing()))
    assert not in_threads


def test_the_layout_changes_only_the_rounding():
    model, images = cnn(nn.AvgPool2d(1), nn.GroupNorm(2, 4)).double(), Augmented().images.double()
    ours, plain = (
        torch.autograd.grad(logits.square().mean(), list(model.parameters()))
        for logits in (forward(model, images), model(images).float())
    )
    torch.testing.assert_close(ours, plain)


def test_a_client_that_cannot_read_is_left_out_and_the_others_go_on():
    def outcome(*options):
        data = Augmented()
        with pytest.warns(ff.FlFairWarning, match="Training in round 2 .*the disk is gone"):
            return run(*options, data=data, on_round=lambda _: setattr(data, "broken", 0))

    shared = outcome()
    assert list(map(len, shared.rounds["clients_missing_in_training"])) == [0, 1]
    assert stored(shared.path) == stored(outcome("runtime.vectorize=false").path)


def test_few_clients_are_held_at_once_and_large_ones_never(monkeypatch, in_threads):
    copies, most, copy = weakref.WeakSet(), [], threaded.deepcopy

    def counted(model):
        most.append(len(copies))
        copies.add(own := copy(model))
        return own

    monkeypatch.setattr(threaded, "deepcopy", counted)
    run("rounds=1", "partition.clients=12", cores=2)
    assert max(most) <= 4  # Three have a place, and two may have just given theirs up.
    in_threads.clear()
    monkeypatch.setattr(threaded, "_MOST_VALUES", 2000)
    run("rounds=1")
    assert not in_threads


def test_ctrl_c_stops_the_clients_at_their_next_step(monkeypatch):
    steps, before = [], threading.active_count()

    class Interrupting(ff.Method):
        def row_weights(self, client):
            if client.name == "1":
                raise KeyboardInterrupt

    monkeypatch.setattr(
        threaded,
        "descend",
        lambda _, batches, *__: [steps.append(time.sleep(0.1)) for _ in batches],
    )
    with pytest.raises(KeyboardInterrupt):
        run("training.epochs=30", strategy=Interrupting())
    assert len(steps) < 120  # Its 30 epochs would take more.
    assert threading.active_count() == before
