"""Components as the shipped YAML files define them."""

import os
from pathlib import Path

import pytest
import yaml

from fl_fair.data.clients import load_clients
from fl_fair.data.description import describe
from fl_fair.data.encoding import Encoding
from fl_fair.settings.component import Component
from fl_fair.settings.run import Split

ROOT = Path(__file__).resolve().parents[2]
SPLIT = Split(validation=0.1, test=0.2)


def component(group, name, /, _target_=None, **options):
    defaults = yaml.safe_load((ROOT / "conf" / group / f"{name}.yaml").read_text())
    for key in ("name", "_target_", "defaults"):
        defaults.pop(key, None)
    return Component(group, name, _target_, defaults | options)


def data(name, /, **options):
    return component("data", name, **options)


def partition(name, /, **options):
    return component("partition", name, **options)


def load(source, dealer=None, *, seed=0, evaluate_on="test"):
    dealer = dealer or partition("auto")
    return load_clients(source, dealer, SPLIT, seed=seed, evaluate_on=evaluate_on)


def agree(clients):
    return Encoding.agree({client.name: describe(client) for client in clients})


def real_data(name):
    """The folder of a data set that may not be shipped, in the one that FL_FAIR_DATA names."""
    if not (folder := os.environ.get("FL_FAIR_DATA")):
        pytest.skip(f"needs FL_FAIR_DATA, a folder with {name}/ in it")
    if not (path := ROOT / folder / name).exists():
        pytest.skip(f"needs {path}")
    return path
