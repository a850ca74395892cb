"""Rounds without messages, against the same rounds with them."""

import json
import random

import numpy as np
import pytest

import fl_fair as ff
from fl_fair.federation.runtimes.inprocess import InProcessGrid
from tests.small_runs import SMALL, stored

pytestmark = pytest.mark.usefixtures("scratch")
MANY = [*SMALL, "partition.clients=6", "rounds=3", "training.learning_rate=0.03"]


class Wayward(ff.Method):
    """Uses all that a cohort allows, and looks at each client's own model."""

    def __init__(self):
        self.pull, self.calls = 1.0, 0

    def instruct(self, client):
        self.calls += 1
        return self.pull + int(client) / 10

    def keep_apart(self, names):
        return names[-2:]

    def row_weights(self, client):
        client.state["loss"] = client.state.get("loss", 0) + float(client.losses().mean())
        return [[1, client.instruction], [client.state["loss"], 1]]

    def weigh(self, rows, reports):
        self.calls += 1
        return {name: size * random.random() for name, size in rows.items()}

    def observe(self, counts, reports):
        self.pull += counts.accuracy + len(reports) / 100 + self.calls / 1000 + random.random()


class Faulty(Wayward):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault

    def row_weights(self, client):
        if (client.name, client.round) == ("4", 2):
            return np.full((2, 2), 1e300) if self.fault == "NaN" else 1 / 0
        return super().row_weights(client)


@pytest.fixture
def sent(monkeypatch):
    """The types of the messages that are sent."""
    kinds, push = set(), InProcessGrid.push_messages

    def note(grid, messages):
        kinds.update(message.metadata.message_type for message in messages)
        return push(grid, messages)

    monkeypatch.setattr(InProcessGrid, "push_messages", note)
    return kinds


def outcome(run):
    personal = run.path / "personal.safetensors"
    summary = json.loads((run.path / "summary.json").read_text())
    return stored(run.path), summary, personal.exists() and personal.read_bytes()


def with_messages(monkeypatch, *overrides, **given):
    monkeypatch.setattr(InProcessGrid, "stackable_nodes", lambda grid: {})
    return ff.run(*overrides, **given)


@pytest.mark.parametrize(
    ("options", "method"),
    [
        (["training.validate=true", "reweighing=global", "training.threshold=0.3"], None),
        # Some of these clients have no test rows or no validation rows.
        (["data.rows=60", "partition.clients=20", "federation.fraction=0.5"], None),
        (["strategy=fairfed", "evaluate_on=validation", "training.schedule=cosine"], None),
        (["strategy=budget"], None),
        (["federation.fraction=0.5", "training.keep=best"], Wayward),
    ],
)
@pytest.mark.filterwarnings("ignore::fl_fair.FlFairWarning")
def test_a_cohort_stores_what_messages_do(options, method, sent, monkeypatch):
    fast = ff.run(*MANY, *options, strategy=method and method())
    assert not sent & {"train", "evaluate"}
    slow = with_messages(monkeypatch, *MANY, *options, strategy=method and method())
    assert sent >= {"train", "evaluate"}
    assert outcome(fast) == outcome(slow)
    assert bool(outcome(fast)[2]) >= (method is Wayward)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("fault", ["NaN", "ZeroDivisionError"])
def test_a_faulty_client_is_left_out_as_with_messages(fault, monkeypatch):
    warning = f"Training in round 2 goes on without 4: .*{fault}"
    with pytest.warns(ff.FlFairWarning, match=warning):
        fast = ff.run(*MANY, strategy=Faulty(fault))
    with pytest.warns(ff.FlFairWarning, match=warning):
        slow = with_messages(monkeypatch, *MANY, strategy=Faulty(fault))
    assert fast.rounds["clients_missing_in_training"].tolist() == [[], ["4"], []]
    assert outcome(fast) == outcome(slow)


def test_personal_weights_and_states_resume_exactly(tmp_path):
    options = [*MANY, "federation.fraction=0.5"]
    cut = f"output_dir={tmp_path / 'cut'}"
    ff.run(*options, cut, "rounds=2", strategy=Wayward())
    resumed = ff.run(*options, cut, "resume=true", strategy=Wayward())
    assert outcome(resumed) == outcome(ff.run(*options, strategy=Wayward()))


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ("runtime.vectorize=false", {"train", "evaluate"}),
        ("+strategy.fraction_train=0.5", {"train", "evaluate"}),
        ("strategy._target_=flwr.serverapp.strategy.FedMedian", {"train", "evaluate"}),
        ("training.finetune_epochs=1", {"evaluate"}),
    ],
)
def test_what_a_cohort_cannot_do_goes_in_messages(option, expected, sent):
    ff.run(*SMALL, "rounds=1", option)
    assert sent & {"train", "evaluate"} == expected
