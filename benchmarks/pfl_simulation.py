"""FedAvg in Apple's simulator pfl, with fl-fair's default data, model, optimiser and schedule.

After the first round it only trains. The accuracy that it prints is one product on all test rows.
"""

import argparse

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


class Network(nn.Sequential):
    def __init__(self, inputs):
        super().__init__(
            nn.Linear(inputs, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 1)
        )

    def loss(self, inputs, labels):
        return binary_cross_entropy_with_logits(self(inputs)[:, 0], labels)

    @torch.no_grad()
    def metrics(self, inputs, labels):
        right = int(((self(inputs)[:, 0] > 0) == labels).sum())
        return {"accuracy": Weighted(right, len(labels))}


class PrintAccuracy(TrainingProcessCallback):
    def __init__(self, inputs, labels):
        self.test = inputs, labels

    def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
        accuracy = model.pytorch_model.metrics(*self.test)["accuracy"].overall_value
        print(f"{central_iteration + 1:>5} {accuracy:8.2%}", flush=True)
        return False, Metrics()


def simulate(data, clients, rounds, rate):
    arrays = {name: torch.from_numpy(array) for name, array in np.load(data).items()}
    sizes = arrays["train_clients"].bincount().tolist()
    parts = zip(*(arrays[f"train_{key}"].split(sizes) for key in ("inputs", "labels")), strict=True)
    users = FederatedDataset.from_slices(
        dict(enumerate(parts)), MinimizeReuseUserSampler(range(clients))
    )
    torch.manual_seed(0)
    network = Network(arrays["train_inputs"].shape[1])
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
        callbacks=[PrintAccuracy(arrays["test_inputs"], arrays["test_labels"])],
        send_metrics_to_platform=False,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the encoded rows, as training_speed.py stores them")
    parser.add_argument("clients", type=int)
    parser.add_argument("rounds", type=int)
    parser.add_argument("rate", type=float, help="the learning rate")
    simulate(**vars(parser.parse_args()))
