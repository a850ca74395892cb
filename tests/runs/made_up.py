"""Run directories with chosen figures, written without training."""

import json

import numpy as np
import yaml

from fl_fair import Counts
from fl_fair.analysis.measures import measure


def made_up_run(path, *, seed=0, right=80, summary=(), **config):
    """A run of one round on 400 rows, with an accuracy of `right` percent."""
    array = np.zeros((2, 2, 2, 2), dtype=int)
    for group in (0, 1):
        array[group, :, group, group] = right
        array[group, :, group, 1 - group] = 100 - right
    counts = Counts(array)
    settings = {"rounds": 1, "seed": seed, "output_dir": str(path), "postprocess": {"name": "none"}}
    figures = {"format_version": 1, "status": "completed", "rounds": 1, "partial": False}
    path.mkdir(parents=True)
    (path / "config.yaml").write_text(yaml.safe_dump(settings | config, sort_keys=False))
    (path / "summary.json").write_text(
        json.dumps(figures | measure(counts).to_dict() | dict(summary))
    )
    (path / "counts.jsonl").write_text(json.dumps({"round": 1, **counts.to_dict()}) + "\n")
    (path / "rounds.csv").write_text("round\n1\n")
    return path
