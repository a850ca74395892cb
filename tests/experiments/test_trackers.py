"""Each tracker writes to a local folder for real, and its own library reads the figures back."""

import json
import os
import sys
from collections import defaultdict
from pathlib import Path

import pytest

import fl_fair as ff
from fl_fair.core import installation
from fl_fair.core.errors import FlFairWarning, InputError
from fl_fair.experiments import trackers
from fl_fair.experiments.config import load_settings
from tests.small_runs import small_run

NAMES = ["tensorboard", "mlflow", "wandb"]


@pytest.fixture(autouse=True)
def environment(scratch, monkeypatch):
    """No variable of a tracker comes in, so the switches that are set are the product's own."""
    before = dict(os.environ)
    for name in before:
        if name.startswith(("MLFLOW_", "WANDB_")):
            del os.environ[name]
    os.environ.update({f"WANDB_{kind}_DIR": str(scratch) for kind in ("CACHE", "CONFIG", "DATA")})
    yield
    if "wandb" in sys.modules:
        sys.modules["wandb"].teardown()
    os.environ.clear()
    os.environ.update(before)


def read_tensorboard(path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(path / "tensorboard")).Reload()
    text = events.Tensors("config/text_summary")[0].tensor_proto.string_val[0].decode()
    assert "rows: 900" in text
    names = events.Tags()["scalars"]
    return {name: [(event.step, event.value) for event in events.Scalars(name)] for name in names}


def mlflow_runs(store="mlflow.db", experiment="fl-fair"):
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{Path(store).absolute()}")
    return client, client.search_runs([client.get_experiment_by_name(experiment).experiment_id])


def read_mlflow(path):
    client, runs = mlflow_runs()
    (run,) = [run for run in runs if run.info.run_name == path.name]
    assert (run.data.params["data.rows"], run.info.status) == ("900", "FINISHED")
    return {
        name: sorted((m.step, m.value) for m in client.get_metric_history(run.info.run_id, name))
        for name in run.data.metrics
    }


def wandb_records(file):
    """W&B's log is in LevelDB's format: blocks of 32 KiB, in which a piece has a 7-byte header."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, at, record = file.read_bytes(), 7, b""
    while at + 7 <= len(content):
        size, kind = int.from_bytes(content[at + 4 : at + 6], "little"), content[at + 6]
        record += content[at + 7 : at + 7 + size]
        at += 7 + size
        at += -at % 32768 if -at % 32768 < 7 else 0
        if kind in (1, 4):  # a whole record, or its last piece
            yield Record.FromString(record)
            record = b""


def read_wandb(path):
    series, ids = defaultdict(list), set()
    for file in sorted(path.glob("wandb/offline-run-*/*.wandb")):
        for record in wandb_records(file):
            if record.HasField("run"):
                ids.add(record.run.run_id)
                config = {item.key: item.value_json for item in record.run.config.update}
                assert json.loads(config["data"])["rows"] == 900
            for item in record.history.item:
                name = item.key or item.nested_key[0]
                series[name].append((record.history.step.num, json.loads(item.value_json)))
            for item in record.summary.update:  # It has no steps, so it stands at the last.
                if (name := item.key or item.nested_key[0]).startswith("final/"):
                    series[name].append((series["accuracy"][-1][0], json.loads(item.value_json)))
    assert len(ids) == 1
    return series


def check(name, path):
    """The tracker holds each round of the run directory once, and the final figures."""
    series, run = globals()[f"read_{name}"](path), ff.load_run(path)
    for figure in ("accuracy", "global_disparity", "local_disparity", "ceiling_accuracy"):
        steps, values = zip(*series[figure], strict=True)
        assert list(steps) == list(run.rounds["round"])
        assert list(values) == pytest.approx(list(run.rounds[figure]))
    assert series["final/accuracy"][-1] == (len(steps), pytest.approx(run.summary["accuracy"]))
    return series


def interrupt(result):
    if result.number == 2:
        raise KeyboardInterrupt


@pytest.mark.parametrize("name", NAMES)
def test_a_resumed_run_continues_the_trackers_run(name, scratch):
    options = [f"tracker={name}", "resume=true", "rounds=3"]
    with pytest.raises(KeyboardInterrupt):
        small_run(path := scratch / "run", *options, on_round=interrupt)
    small_run(path, *options, "tracker=none")
    run = small_run(path, *options, "rounds=4")
    validation = run.summary["validation"]["accuracy"]
    assert check(name, path)["final/validation/accuracy"] == [(4, pytest.approx(validation))]


@pytest.mark.parametrize(
    ("name", "switch", "off", "on"),
    [
        ("mlflow", "MLFLOW_DISABLE_TELEMETRY", "true", "false"),
        ("wandb", "WANDB_ERROR_REPORTING", "false", "true"),
    ],
)
def test_calls_home_are_off_before_the_import(name, switch, off, on, scratch, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)  # so the library never starts
    monkeypatch.setattr(installation, "find_spec", lambda name: True)
    for value in (off, on):
        with pytest.warns(FlFairWarning, match=f"tracker={name} failed"):
            small_run(scratch / value, f"tracker={name}", "rounds=1")
        assert os.environ[switch] == value
        os.environ[switch] = on
    monkeypatch.delitem(sys.modules, name)


def test_an_option_comes_before_the_environment_and_that_before_the_default(scratch):
    def built(*overrides):
        return vars(trackers.build_tracker(load_settings(overrides).tracker))

    assert built("tracker=wandb") == {"mode": "offline", "project": "fl-fair"}
    assert built("tracker=mlflow")["uri"] == f"sqlite:///{scratch}/mlflow.db"
    os.environ.update(WANDB_MODE="online", WANDB_PROJECT="p", MLFLOW_EXPERIMENT_NAME="e")
    os.environ.update(MLFLOW_TRACKING_URI="sqlite:///a.db")
    assert built("tracker=wandb") == {"mode": "online", "project": "p"}
    assert built("tracker=wandb", "tracker.mode=offline")["mode"] == "offline"
    assert built("tracker=mlflow") == {"uri": "sqlite:///a.db", "experiment": "e"}
    assert built("tracker=mlflow", "tracker.uri=sqlite:///b.db")["uri"] == "sqlite:///b.db"
    with pytest.raises(InputError, match=r"tracker\.mode"):
        built("tracker=wandb", "tracker.mode=ofline")


@pytest.mark.parametrize("name", NAMES)
def test_a_missing_extra_is_refused_before_anything_is_written(name, scratch, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(InputError, match=rf'pip install "\.\[{name}\]"'):
        small_run(scratch / "run", f"tracker={name}")
    monkeypatch.delitem(sys.modules, name)
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize("method", ["__init__", "add_scalar", "close"])
def test_a_failure_is_one_warning_and_the_run_completes(method, scratch, monkeypatch):
    from torch.utils.tensorboard import SummaryWriter

    def fail(*arguments):
        raise OSError("the disk is full")

    monkeypatch.setattr(SummaryWriter, method, fail)
    with pytest.warns(FlFairWarning, match="tensorboard.*the disk is full") as caught:
        run = small_run(scratch / "run", "tracker=tensorboard")
    assert sum(warning.category is FlFairWarning for warning in caught) == 1
    assert (run.status, len(run.counts)) == ("completed", 2)


def test_wandb_has_a_round_only_once_it_is_closed(scratch):
    """It writes in blocks, so a killed run loses rounds, and a resumed one must log them again."""
    path, noted = scratch / "run", []

    def note(result=None):
        progress = json.loads((path / "trackers.json").read_text())
        noted.extend(own["round"] for key, own in progress.items() if key.startswith("wandb"))

    small_run(path, "tracker=wandb", on_round=note)
    note()
    assert noted == [0, 0, 2]


def test_mlflow_keeps_its_database_in_a_folder_that_looks_like_an_address(scratch, monkeypatch):
    (folder := scratch / "My%20Project").mkdir()
    monkeypatch.chdir(folder)
    small_run(folder / "run", "tracker=mlflow", "rounds=1")
    assert list(scratch.rglob("mlflow.db")) == [folder / "mlflow.db"]
    assert not (scratch / "My Project").exists()
