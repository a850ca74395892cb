"""An app on Flower's legacy API is refused, and the manual's way out works."""

import re
from pathlib import Path

import numpy as np
import pytest
from flwr.app import ArrayRecord, Error, Message
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.server import strategy as legacy
from flwr.serverapp.strategy import FedAvg

import fl_fair as ff
from fl_fair.federation import FairnessMonitor
from fl_fair.federation.flower_internals import server_identity
from fl_fair.federation.runtimes.inprocess import InProcessGrid

SECTION = "An app on the legacy API"
SEEN = {"y_true": [0, 1, 0, 1], "y_pred": [0, 0, 0, 1], "sex": ["f", "f", "m", "m"]}


class MyClient(NumPyClient):
    def __init__(self, context=None):
        self.context = context

    def fit(self, parameters, config):
        return [parameters[0] + 1], 4, {}

    def evaluate(self, parameters, config):
        return 0.5, 4, SEEN


def start(monitor, app):
    with server_identity(1):
        return monitor.start(InProcessGrid(app, 2), ArrayRecord([np.zeros(1)]), num_rounds=2)


def test_a_legacy_strategy():
    with pytest.raises(TypeError, match=f"FedAvg is a legacy strategy.*{SECTION}"):
        FairnessMonitor(legacy.FedAvg())


def test_a_legacy_client_stops_the_run():
    app = ClientApp(client_fn=lambda context: MyClient().to_client())

    def node(message, context):
        try:
            return app(message, context)
        except KeyError as error:  # as a SuperNode reports it
            return Message(Error(2, f"{type(error)}:<'{error}'>"), reply_to=message)

    with pytest.raises(ff.RunError, match="fitins"):
        start(FairnessMonitor(FedAvg()), node)


def test_the_way_out_in_the_manual():
    page = (Path(__file__).parents[2] / "docs" / "monitor.md").read_text()
    names = {"MyClient": MyClient}
    exec(re.search(f"## {SECTION}.*?```python(.*?)```", page, re.DOTALL)[1], names)
    monitor = FairnessMonitor(FedAvg())
    result = start(monitor, names["app"])
    assert result.arrays.to_numpy_ndarrays()[0].tolist() == [2]
    figures = result.evaluate_metrics_clientapp[2]
    assert (figures["accuracy"], figures["global_gap"], figures["loss"]) == (0.75, 0.5, 0.5)
