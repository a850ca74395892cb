"""One case under one seed: its run, and the rows that its clients held."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

import fl_fair as ff
from benchmarks.panel import central
from benchmarks.panel.cases import SOURCES, Case, Folders
from fl_fair.core.seeds import derive_seed
from fl_fair.data.encoding import Encoding
from fl_fair.data.inputs import Features
from fl_fair.data.rows import ClientRows
from fl_fair.experiments.results import Run
from fl_fair.federation.client.node import Session
from fl_fair.settings.run import Settings
from fl_fair.training.prediction import predict_logits


@dataclass
class Trial:
    case: Case
    folders: Folders
    run: Run

    @cached_property
    def clients(self) -> Sequence[ClientRows]:
        return Session(Settings.from_config(self.run.config)).simulated

    def score(self) -> float:
        """The case's measure of the delivered model, on the rows that the run is evaluated on."""
        if self.case.measure == "accuracy":
            return self.run.summary.get("postprocessed", self.run.summary)["accuracy"]
        encoding = Encoding.from_dict(json.loads((self.run.path / "encoding.json").read_text()))
        parts = [encoding.apply(client.test) for client in self.clients]
        features = Features.concatenate([part.features for part in parts])
        logits = predict_logits(self.run.shared_model, features, torch.device("cpu")).numpy()
        labels = np.concatenate([part.labels for part in parts])
        return central.score("auc", np.hstack([-logits, logits]), [0, 1], labels)

    def baselines(self) -> dict[str, float]:
        """The central models' scores, which are kept for as long as the rows are the same."""
        config = self.run.config
        if "given" in config["data"]:  # Images have no central model.
            labels = self.run.kept_counts.array.sum(axis=(0, 1, 3))
            return {"constant": labels.max() / labels.sum()}
        data = {key: value for key, value in config["data"].items() if key != "numbers"}
        rows = [config[key] for key in ("partition", "split", "evaluate_on", "seed")]
        key = json.dumps([self.case.measure, data, *rows], sort_keys=True)
        path = self.folders.cache / f"central-{derive_seed(0, key):x}.json"
        if not path.exists():
            found = central.baselines(self.clients, self.case.measure, config["seed"])
            path.write_text(json.dumps(found))
        return json.loads(path.read_text())


@contextmanager
def trial(case: Case, folders: Folders, overrides: Sequence[str]) -> Iterator[Trial]:
    data, arguments = SOURCES[case.source](folders)
    with tempfile.TemporaryDirectory() as folder:
        settings = [*data, *case.overrides.split(), *overrides]
        yield Trial(case, folders, ff.run(*settings, **arguments, output_dir=Path(folder, "run")))
