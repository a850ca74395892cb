"""The stock app's server, as a SuperLink starts it. It logs each round's accuracy to a file."""

from pathlib import Path

import torch
from flwr.app import ArrayRecord, ConfigRecord
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

from benchmarks.stock_simulation import network, stored_arrays

server_app = ServerApp()


@server_app.main()
def main(grid, context):
    config = context.run_config

    class LoggingFedAvg(FedAvg):
        def aggregate_evaluate(self, server_round, replies):
            metrics = super().aggregate_evaluate(server_round, replies)
            with Path(config["log"]).open("a") as log:
                log.write(f"{metrics['accuracy']}\n")
            return metrics

    torch.manual_seed(0)
    model = network(stored_arrays(config["data"])["test_inputs"].shape[1])
    LoggingFedAvg(min_available_nodes=config["clients"], min_train_nodes=config["clients"]).start(
        grid,
        ArrayRecord(model.state_dict()),
        num_rounds=config["rounds"],
        train_config=ConfigRecord({"data": config["data"]}),
        evaluate_config=ConfigRecord({"data": config["data"]}),
    )
