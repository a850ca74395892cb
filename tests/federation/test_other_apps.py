"""The monitor changes nothing in apps that are built otherwise than fl-fair's own."""

import numpy as np
import pytest
import torch
from flwr.app import Array, ArrayRecord, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.server.superlink.linkstate.utils import create_message_error_unavailable_res_message
from flwr.serverapp import strategy as flower
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import fl_fair as ff
from fl_fair.federation import FairnessMonitor, counts_record
from fl_fair.federation.flower_internals import server_identity
from fl_fair.federation.runtimes.inprocess import InProcessGrid


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 3))


def batches(site):
    draw = torch.Generator().manual_seed(site)
    inputs = torch.randn(250, 2, generator=draw)
    labels, groups = (inputs > 0).sum(1), (inputs[:, 0] > site - 1).long()
    return DataLoader(TensorDataset(inputs, labels, groups), batch_size=64)


def torch_app(shared=lambda name: True, change=lambda reply, site: reply, collect=list.append):
    """As in Flower's PyTorch quickstart. `seen` keeps each site's rows and last predictions."""
    app, seen = ClientApp(), {}

    def load(message):
        model = network()
        model.load_state_dict(message.content["arrays"].to_torch_state_dict(), strict=False)
        return model

    @app.train()
    def train(message, context):
        model, site = load(message), context.node_config["partition-id"]
        optimiser = torch.optim.SGD(model.parameters(), lr=0.3)
        for inputs, labels, _ in batches(site):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(inputs), labels).backward()
            optimiser.step()
        arrays = ArrayRecord({k: v for k, v in model.state_dict().items() if shared(k)})
        content = RecordDict({"arrays": arrays, "metrics": MetricRecord({"num-examples": 250})})
        return Message(change(content, site), reply_to=message)

    @app.evaluate()
    def evaluate(message, context):
        model, site = load(message).eval(), context.node_config["partition-id"]
        y_true, y_pred, sex = [], [], []
        for inputs, labels, groups in batches(site):
            collect(y_true, labels)
            collect(y_pred, model(inputs).argmax(1))
            collect(sex, groups)
        seen[site] = torch.stack([torch.hstack(column) for column in (sex, y_true, y_pred)]).numpy()
        counts = counts_record(
            y_true,
            y_pred,
            sensitive_features=sex,
            client=torch.tensor(site),
            pos_label=torch.tensor(2),
        )
        content = RecordDict({"metrics": MetricRecord({"num-examples": 250}), "counts": counts})
        return Message(content, reply_to=message)

    return app, seen


def final_weights(strategy, app, initial=None):
    initial = ArrayRecord(network().state_dict()) if initial is None else initial
    with server_identity(1):
        result = strategy.start(InProcessGrid(app, 3), initial, num_rounds=2)
    return {name: array.numpy() for name, array in result.arrays.items()}


def assert_same_weights(ours, theirs):
    assert ours.keys() == theirs.keys() and ours
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-4)


@pytest.mark.parametrize("collect", [list.append, list.extend])
def test_tensors_gathered_batch_by_batch_are_counted(collect):
    (app, seen), monitor = torch_app(collect=collect), FairnessMonitor(flower.FedAvg())
    final_weights(monitor, app)
    expected = np.zeros((2, 3, 3, 3))
    for site, (groups, labels, predictions) in seen.items():
        np.add.at(expected, (groups, site, labels, predictions), 1)
    counts = monitor.rounds[-1].counts
    assert (counts.clients, counts.pos_label) == ((0, 1, 2), 2)
    np.testing.assert_array_equal(counts.array, expected)


@pytest.mark.parametrize(
    ("shared", "initial"),
    [(lambda name: not name.startswith("1."), None), (lambda name: True, ArrayRecord())],
    ids=["batch norm stays at the client", "the server starts with no weights"],
)
def test_clients_may_return_other_layers_than_they_were_sent(shared, initial):
    app, _ = torch_app(shared)
    assert_same_weights(
        final_weights(FairnessMonitor(flower.FedAvg()), app, initial),
        final_weights(flower.FedAvg(), app, initial),
    )


def test_a_shape_that_flower_would_broadcast_is_left_out():
    def change(content, site):
        if site == 1:
            content["arrays"]["3.bias"] = Array(np.ones(1, np.float32))
        return content

    app, _ = torch_app(lambda name: name.startswith("3."), change)
    monitor = FairnessMonitor(flower.FedAvg())
    with pytest.warns(ff.FlFairWarning, match=r"shape \[1\], not \[3\]"):
        final_weights(monitor, app)
    assert monitor.rounds[-1].to_dict()["clients_missing_in_training"] == [1]


def test_a_strategy_with_its_own_aggregation_gets_replies_of_any_layout():
    class WithControls(flower.FedAvg):
        def aggregate_train(self, server_round, replies):
            replies = list(replies)
            self.sizes = [reply.content.pop("controls")["0"].shape[0] for reply in replies]
            return super().aggregate_train(server_round, replies)

    def change(content, site):
        content["controls"] = ArrayRecord([np.zeros(site + 1)])
        return content

    monitor = FairnessMonitor(WithControls())
    final_weights(monitor, torch_app(change=change)[0])
    assert monitor.strategy.sizes == [1, 2, 3]


def test_a_private_strategy_still_hears_of_failures():
    """It releases no model then, as its noise is scaled to the full sample."""
    private = flower.DifferentialPrivacyServerSideFixedClipping(flower.FedAvg(), 0.1, 1.0, 3)
    app, _ = torch_app(change=lambda content, site: Error(0, "down") if site == 1 else content)
    with pytest.warns(ff.FlFairWarning, match="down|gave no new model"):
        assert final_weights(FairnessMonitor(private), app) == {}


def test_a_start_of_the_strategys_own_is_not_dropped_silently():
    class Logged(flower.FedAvg):
        def start(self, *args, **kwargs): ...

    with pytest.warns(ff.FlFairWarning, match=r"Logged\.start is not called"):
        final_weights(FairnessMonitor(Logged()), torch_app()[0])


def test_a_strategy_that_never_evaluates_is_reported():
    with pytest.warns(ff.FlFairWarning, match="evaluated on no client"):
        final_weights(FairnessMonitor(flower.FedAvg(fraction_evaluate=0.0)), torch_app()[0])


def test_a_negative_running_variance_is_named():
    monitor = FairnessMonitor(flower.FedAdam(eta=2.0))
    with pytest.raises(ff.RunError, match=r"FedAdam.*'1\.running_var' negative.*optimiser"):
        final_weights(monitor, torch_app()[0])
    parameters = dict(network().named_parameters())
    initial = ArrayRecord({name: tensor.detach() for name, tensor in parameters.items()})
    monitor = FairnessMonitor(flower.FedAdam(eta=2.0))
    weights = final_weights(monitor, torch_app(parameters.__contains__)[0], initial)
    assert weights.keys() == parameters.keys()


@pytest.mark.parametrize(("timeout", "life"), [(60, 43_200), (200_000, 200_000), (None, 1e9)])
def test_a_message_lasts_as_long_as_the_timeout(timeout, life):
    (app, _), lives = torch_app(), []

    def node(message, context):
        lives.append(message.metadata.ttl)
        return app(message, context)

    with server_identity(1):
        initial = ArrayRecord(network().state_dict())
        FairnessMonitor(flower.FedAvg()).start(InProcessGrid(node, 2), initial, 1, timeout)
    assert lives == [life] * 4


def test_a_node_that_the_superlink_lost_may_have_a_fast_clock():
    app, _ = torch_app()

    def node(message, context):
        if context.node_config["partition-id"]:
            return app(message, context)
        return create_message_error_unavailable_res_message(message.metadata, "node_unavail")

    with pytest.warns(ff.FlFairWarning, match="no longer connected.*clock"):
        final_weights(FairnessMonitor(flower.FedAvg()), node)
