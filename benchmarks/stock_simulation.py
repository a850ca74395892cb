"""The baseline: a Flower app as its quickstart would write it, with no fairness analysis.

It has fl-fair's default data, model and schedule. Ray runs a client on each core.
"""

import argparse
from functools import cache

import numpy as np
import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

client_app = ClientApp()


def network(inputs):
    return nn.Sequential(
        nn.Linear(inputs, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 1)
    )


@cache
def stored_arrays(path):
    return dict(np.load(path))


def load(message, context, split):
    arrays = stored_arrays(message.content["config"]["data"])
    mine = arrays[f"{split}_clients"] == context.node_config["partition-id"]
    inputs, labels = (
        torch.from_numpy(arrays[f"{split}_{key}"][mine]) for key in ("inputs", "labels")
    )
    model = network(inputs.shape[1])
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    return model, DataLoader(TensorDataset(inputs, labels), batch_size=64, shuffle=split == "train")


@client_app.train()
def train(message, context):
    model, batches = load(message, context, "train")
    optimiser = torch.optim.Adam(model.parameters(), lr=message.content["config"].get("lr", 1e-3))
    loss = nn.BCEWithLogitsLoss()
    for _ in range(2):
        for inputs, labels in batches:
            optimiser.zero_grad()
            loss(model(inputs)[:, 0], labels).backward()
            optimiser.step()
    metrics = MetricRecord({"num-examples": len(batches.dataset)})
    return Message(
        RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics}),
        reply_to=message,
    )


@client_app.evaluate()
def evaluate(message, context):
    model, batches = load(message, context, "test")
    with torch.no_grad():
        right = sum(int(((model(inputs)[:, 0] > 0) == labels).sum()) for inputs, labels in batches)
    rows = len(batches.dataset)
    metrics = MetricRecord({"num-examples": rows, "accuracy": right / rows})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


class ReportingFedAvg(FedAvg):
    def aggregate_evaluate(self, server_round, replies):
        metrics = super().aggregate_evaluate(server_round, replies)
        print(f"{server_round:>5} {metrics['accuracy']:8.2%}", flush=True)
        return metrics


def simulate(data, clients, rounds, rate):
    server_app = ServerApp()

    @server_app.main()
    def main(grid, context):
        torch.manual_seed(0)
        model = network(stored_arrays(data)["test_inputs"].shape[1])
        ReportingFedAvg(min_available_nodes=clients, min_train_nodes=clients).start(
            grid,
            ArrayRecord(model.state_dict()),
            num_rounds=rounds,
            train_config=ConfigRecord({"data": data, "lr": rate}),
            evaluate_config=ConfigRecord({"data": data}),
        )

    resources = {"client_resources": {"num_cpus": 1, "num_gpus": 0.0}}
    run_simulation(server_app, client_app, clients, backend_config=resources)


if __name__ == "__main__":
    # Under its real name, so that Ray's workers import the module and keep its cache.
    from benchmarks import stock_simulation

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the encoded rows, as training_speed.py stores them")
    parser.add_argument("clients", type=int)
    parser.add_argument("rounds", type=int)
    parser.add_argument("rate", type=float, help="the learning rate")
    stock_simulation.simulate(**vars(parser.parse_args()))
