"""FedAvg in Apple's simulator pfl, with fl-fair's rows, model, optimiser and schedule.

After the first round it only trains. The accuracy that it prints is one pass over all test rows.
For images that would take a good part of a round, so only their last round has one.
Under torchrun, pfl deals each round's clients to the processes.
"""

import argparse
import os

import numpy as np
import torch
from pfl.aggregate.simulate import SimulatedBackend
from pfl.aggregate.weighting import WeightByDatapoints
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data.federated_dataset import FederatedDataset
from pfl.data.sampling import MinimizeReuseUserSampler
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Metrics, Weighted
from pfl.model.pytorch import PyTorchModel
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits


def layers(inputs):
    """fl-fair's default model for a table, and the panel's CNN for images."""
    if inputs.ndim == 2:
        width = inputs.shape[1]
        return nn.Linear(width, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 1)
    from benchmarks.panel.cases import small_cnn

    cnn = small_cnn(inputs.shape[1:], 1)
    cnn(inputs[:1])  # A lazy layer gets its weights here.
    return cnn


class Network(nn.Sequential):
    def loss(self, inputs, labels):
        return binary_cross_entropy_with_logits(self(inputs)[:, 0], labels)

    @torch.no_grad()
    def metrics(self, inputs, labels):
        right = int(((self(inputs)[:, 0] > 0) == labels).sum())
        return {"accuracy": Weighted(right, len(labels))}


class PrintAccuracy(TrainingProcessCallback):
    def __init__(self, inputs, labels, rounds):
        self.test, self.first = (inputs, labels), 1 if inputs.ndim == 2 else rounds

    def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
        line = f"{central_iteration + 1:>5}"
        if central_iteration + 1 >= self.first:
            line += f" {model.pytorch_model.metrics(*self.test)['accuracy'].overall_value:8.2%}"
        if os.environ.get("RANK", "0") == "0":
            print(line, flush=True)
        return False, Metrics()


def simulate(data, clients, rounds, rate, channels_last):
    arrays = {name: torch.from_numpy(array) for name, array in np.load(data).items()}
    if channels_last:
        inputs = arrays["train_inputs"]
        arrays["train_inputs"] = inputs.contiguous(memory_format=torch.channels_last)
    sizes = arrays["train_clients"].bincount().tolist()
    parts = zip(*(arrays[f"train_{key}"].split(sizes) for key in ("inputs", "labels")), strict=True)
    users = FederatedDataset.from_slices(
        dict(enumerate(parts)), MinimizeReuseUserSampler(range(clients))
    )
    torch.manual_seed(0)
    network = Network(*layers(arrays["train_inputs"]))
    # A central step of 1 along the mean update is FedAvg.
    model = PyTorchModel(network, torch.optim.Adam, torch.optim.SGD(network.parameters(), lr=1))
    FederatedAveraging().run(
        NNAlgorithmParams(
            central_num_iterations=rounds,
            evaluation_frequency=rounds,
            train_cohort_size=clients,
            val_cohort_size=None,
        ),
        SimulatedBackend(users, None, postprocessors=[WeightByDatapoints()]),
        model,
        NNTrainHyperParams(local_num_epochs=2, local_learning_rate=rate, local_batch_size=64),
        NNEvalHyperParams(local_batch_size=None),
        callbacks=[PrintAccuracy(arrays["test_inputs"], arrays["test_labels"], rounds)],
        send_metrics_to_platform=False,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the encoded rows, as the calling benchmark stores them")
    parser.add_argument("clients", type=int)
    parser.add_argument("rounds", type=int)
    parser.add_argument("rate", type=float, help="the learning rate")
    parser.add_argument("--channels-last", action="store_true", help="the layout of images")
    simulate(**vars(parser.parse_args()))
