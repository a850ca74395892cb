"""Clients that answer together, against the same rounds in Flower's records, and one by one."""

import json
import random

import numpy as np
import pytest

import fl_fair as ff
from fl_fair.federation.client.worker import LocalClient
from fl_fair.federation.messages import Reply, Request
from tests.small_runs import SMALL, intercept, stored

pytestmark = pytest.mark.usefixtures("scratch")
MANY = [*SMALL, "partition.clients=6", "rounds=3", "training.learning_rate=0.03"]


class Wayward(ff.Method):
    """Uses all that stacking allows, and looks at each client's own model."""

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
def alone(monkeypatch):
    """What any client has done by itself."""
    done = set()
    for name in ("train", "evaluate"):
        work = getattr(LocalClient, name)
        monkeypatch.setattr(LocalClient, name, lambda c, n=name, w=work: done.add(n) or w(c))
    return done


def outcome(run):
    personal = run.path / "personal.safetensors"
    summary = json.loads((run.path / "summary.json").read_text())
    return stored(run.path), summary, personal.exists() and personal.read_bytes()


def through_records(monkeypatch, *overrides, **given):
    intercept(monkeypatch, lambda reply, *_: (reply.has_error() or reply.content) and reply)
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
def test_every_way_to_answer_gives_the_same_run(options, method, alone, monkeypatch):
    fast = ff.run(*MANY, *options, strategy=method and method())
    slow = through_records(monkeypatch, *MANY, *options, strategy=method and method())
    assert outcome(fast) == outcome(slow)
    assert not alone
    single = ff.run(*MANY, *options, "runtime.vectorize=false", strategy=method and method())
    assert alone == {"train", "evaluate"}
    assert single.counts[-1].array.tolist() == fast.counts[-1].array.tolist()
    assert bool(outcome(fast)[2]) >= (method is Wayward)


@pytest.mark.filterwarnings("ignore:overflow", "ignore:invalid value")
@pytest.mark.parametrize("fault", ["NaN", "ZeroDivisionError"])
def test_a_faulty_client_is_left_out_and_the_others_go_on(fault, monkeypatch):
    warning = f"Training in round 2 goes on without 4: .*{fault}"
    with pytest.warns(ff.FlFairWarning, match=warning):
        fast = ff.run(*MANY, strategy=Faulty(fault))
    with pytest.warns(ff.FlFairWarning, match=warning):
        slow = through_records(monkeypatch, *MANY, strategy=Faulty(fault))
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
        ("+strategy.fraction_train=0.5", set()),
        ("strategy._target_=flwr.serverapp.strategy.FedMedian", set()),
        ("training.finetune_epochs=1", {"evaluate"}),
    ],
)
def test_clients_answer_together_under_any_strategy_unless_they_need_the_model(
    option, expected, alone
):
    ff.run(*SMALL, "rounds=1", option)
    assert alone == expected


def test_a_simulated_round_builds_none_of_flowers_records(monkeypatch):
    built = []
    for kind in (Request, Reply):
        build = kind.to_records
        monkeypatch.setattr(kind, "to_records", lambda body, b=build: built.append(0) or b(body))
    ff.run(*SMALL, "strategy=budget", "rounds=1")
    in_one_round = len(built)
    ff.run(*SMALL, "strategy=budget", "rounds=3")
    assert len(built) == 2 * in_one_round
