"""q-FFL, AFL, and a user's FedNova and sampling by loss, against rounds worked out with NumPy."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.optimize import brentq
from scipy.special import expit
from torch import nn

import fl_fair as ff
from fl_fair.methods.afl import project_to_simplex
from tests.methods.own import people
from tests.small_runs import small_run, stored

pytestmark = pytest.mark.usefixtures("scratch")
RATE, START = 0.5, np.array([0.3, -0.2])
# All rows of a client are alike, so a step is the same whatever the batch: (x, label, rows).
CLIENTS = {"a": (1.0, 1, 4), "b": (2.0, 0, 8), "c": (-1.0, 1, 12)}
ROWS = np.array([4, 8, 12])
STEPS = ROWS // 4


def line():
    model = nn.Sequential(nn.Linear(1, 1))
    model[0].weight.data.fill_(START[0]), model[0].bias.data.fill_(START[1])
    return model


def run(strategy, *overrides):
    """The weight and the bias after two rounds."""
    rows = [(name, x, y) for name, (x, y, size) in CLIENTS.items() for _ in range(size)]
    frame = pd.DataFrame(rows, columns=["site", "x", "y"]).assign(z=np.arange(24) % 2)
    settings = (
        *("rounds=2", "evaluate_on=all", "data.schema={x:{mean:0,scale:1}}"),
        *("training.optimizer=sgd", f"training.learning_rate={RATE}", "training.epochs=1"),
        *("training.batch_size=4", "training.schedule=constant", "training.weight_decay=0"),
    )
    roles = {"label": "y", "sensitive": "z", "client": "site"}
    done = ff.run(*settings, *overrides, data=frame, **roles, model=line, strategy=strategy)
    return [tensor.item() for tensor in done.model.parameters()]


def local(shared):
    """Each client's loss under the shared weights, and the weights that it trains from them."""
    losses, trained = [], []
    for (x, y, _), steps in zip(CLIENTS.values(), STEPS, strict=True):
        inputs, weights = np.array([x, 1]), shared.copy()
        losses.append(np.logaddexp(0, (1 - 2 * y) * shared @ inputs))
        for _ in range(steps):
            weights -= RATE * (expit(weights @ inputs) - y) * inputs
        trained.append(weights)
    return np.array(losses), np.array(trained)


@pytest.mark.parametrize(("q", "lipschitz"), [(0, None), (2, None), (0.5, 3)])
def test_qffl(q, lipschitz):
    shared, steepness = START, lipschitz or 1 / RATE
    for _ in range(2):
        losses, trained = local(shared)
        deltas = steepness * (shared - trained)
        heights = q * losses ** (q - 1) * (deltas**2).sum(axis=1) + steepness * losses**q
        shared = shared - (ROWS * losses**q) @ deltas / (ROWS @ heights)
    found = run("qffl", f"strategy.q={q}", f"strategy.lipschitz={lipschitz or 'null'}")
    assert found == pytest.approx(shared, abs=1e-6)


def nearest_shares(values, total=1):
    shift = brentq(lambda shift: np.maximum(values - shift, 0).sum() - total, -99, 99)
    return np.maximum(values - shift, 0)


@pytest.mark.parametrize("step", [0.1, 5])
def test_afl(step):
    shared, shares = START, np.full(3, 1 / 3)
    for _ in range(2):
        losses, trained = local(shared)
        shared, shares = shares @ trained, nearest_shares(shares + step * losses)
    assert run("afl", f"strategy.step={step}") == pytest.approx(shared, abs=1e-6)


def test_the_projection():
    rng = np.random.default_rng(0)
    for size in range(1, 30):
        values, total = rng.normal(size=size), rng.random()
        found = project_to_simplex(values, total)
        np.testing.assert_allclose(found, nearest_shares(values, total), atol=1e-9)


class FedNova(ff.Method):
    def after_training(self, client):
        return client.steps

    def aggregate(self, shared, trained, rows, reports):
        shares = {name: size / sum(rows.values()) for name, size in rows.items()}
        steps = sum(shares[name] * reports[name] for name in trained)
        return {
            key: start
            + steps * sum(shares[c] * (trained[c][key] - start) / reports[c] for c in trained)
            for key, start in shared.items()
        }


def test_fednova():
    shared, shares = START, ROWS / ROWS.sum()
    for _ in range(2):
        shared = shared + (shares @ STEPS) * (shares / STEPS) @ (local(shared)[1] - shared)
    assert run(FedNova()) == pytest.approx(shared, abs=1e-6)


class WorstTrains(ff.Method):
    losses = None

    def select(self, clients, round):
        return clients if round == 1 else [max(clients, key=self.losses.get)]

    def report(self, client):
        return client.losses().mean()

    def observe(self, counts, reports):
        self.losses = reports


def test_sampling_by_loss():
    losses, trained = local(ROWS / ROWS.sum() @ local(START)[1])
    assert run(WorstTrains()) == pytest.approx(trained[losses.argmax()], abs=1e-6)


def test_the_default_aggregate_averages_by_weigh():
    class Halfway(ff.Method):
        def weigh(self, rows, reports):
            return dict.fromkeys(rows, 1)

        def aggregate(self, shared, trained, rows, reports):
            mean = super().aggregate(shared, trained, rows, reports)
            return {name: ((shared[name] + mean[name]) / 2).numpy() for name in shared}

    shared = START
    for _ in range(2):
        shared = (shared + local(shared)[1].mean(axis=0)) / 2
    assert run(Halfway()) == pytest.approx(shared, abs=1e-6)


def test_buffers_are_averaged_and_never_stepped():
    class Overshooting(ff.Method):
        def aggregate(self, shared, trained, rows, reports):
            mean = super().aggregate(shared, trained, rows, reports)
            return {name: 30 * mean[name] - 29 * shared[name] for name in shared}

    def normalised(inputs):
        return nn.Sequential(nn.BatchNorm1d(inputs), nn.Linear(inputs, 1))

    options = {"data": people(), "label": "y", "sensitive": "sex", "model": normalised}
    plain, own = (ff.run("rounds=1", strategy=s, **options).model for s in (None, Overshooting()))
    assert torch.equal(own[0].running_var, plain[0].running_var)
    assert not torch.allclose(own[0].weight, plain[0].weight)


SEEN = []


class Watching(ff.Method):
    def select(self, clients, round):
        SEEN.append({"round": round, "offered": list(clients), "server": self._round()})
        return clients[1:]

    def weigh(self, rows, reports):
        SEEN[-1]["trained"] = list(rows)
        return rows

    def report(self, client):
        arrays = (client.groups, client.labels, client.logits(), client.losses(), client.counts())
        assert all(isinstance(array, torch.Tensor) for array in arrays)
        return self._round()

    def observe(self, counts, reports):
        SEEN[-1] |= {"counted": list(counts.clients), "reports": reports}

    def _round(self):
        return self.this_round.number, self.this_round.learning_rate, self.this_round.clients


@pytest.mark.parametrize("reports", ["all", "sampled"])
def test_hooks_know_the_round_and_reports_can_come_from_the_sample_alone(reports):
    SEEN.clear()
    done = ff.run(
        *("data=synthetic", "data.rows=600", "partition=iid", "partition.clients=6", "rounds=2"),
        *("training.learning_rate=0.5", "training.schedule=exponential", "training.decay=0.5"),
        *("federation.fraction=0.5", f"federation.reports={reports}"),
        strategy=Watching(),
    )
    assert len(done.counts[-1].clients) == 6 and not done.summary["partial_rounds"]
    for seen, expected in zip(SEEN, [(1, 0.5, 6), (2, 0.25, 6)], strict=True):
        assert len(seen["offered"]) == 3 and seen["trained"] == seen["offered"][1:]
        asked = seen["trained"] if reports == "sampled" else list("012345")
        assert seen["counted"] == asked and seen["server"] == expected
        assert seen["reports"] == dict.fromkeys(asked, expected)


@pytest.mark.parametrize("strategy", ["qffl", "afl", "fairgrad"])
def test_a_sampled_run_resumes_exactly(strategy, tmp_path):
    common = (f"strategy={strategy}", "federation.fraction=0.7", "federation.reports=sampled")
    common += ("training.schedule=constant",)
    small_run(tmp_path / "whole", *common, "rounds=3")
    small_run(tmp_path / "cut", *common, "rounds=2")
    small_run(tmp_path / "cut", *common, "rounds=3", "resume=true")
    assert stored(tmp_path / "whole") == stored(tmp_path / "cut")


@pytest.mark.parametrize(
    ("hook", "result", "cause"),
    [
        ("select", lambda clients, round: [], "at least one"),
        ("select", lambda clients, round: ["d"], "'d'"),
        ("select", lambda clients, round: None, "select must give"),
        ("aggregate", lambda shared, *_: None, "aggregate must give"),
        ("aggregate", lambda shared, *_: {"0.bias": shared["0.bias"]}, "0.weight"),
        ("aggregate", lambda shared, *_: {k: v.flatten() for k, v in shared.items()}, "shape"),
        ("aggregate", lambda shared, *_: {k: v / 0 for k, v in shared.items()}, "finite"),
    ],
)
def test_a_wrong_result_names_its_hook(hook, result, cause):
    method = type("Mine", (ff.Method,), {hook: staticmethod(result)})
    with pytest.raises(ff.InputError, match=f"(?=.*Mine.{hook}).*{cause}"):
        run(method())
