"""Made-up predictions, and the command line run in this process."""

import json
from typing import NamedTuple

import numpy as np
import pandas as pd

from fl_fair.cli.main import main

COLUMNS = "--label y --prediction p --sensitive sex"


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


def command(capsys, line):
    status = main(line.split())
    return Outcome(status, *capsys.readouterr())


def predictions(rows=1200, seed=0):
    random = np.random.default_rng(seed)
    male, label = random.integers(2, size=(2, rows))
    score = (0.3 * label + 0.15 * male + 0.55 * random.random(rows)).round(4)
    return pd.DataFrame(
        {
            "site": random.choice(["a", "b", "c"], rows),
            "sex": np.where(male, "Male", "Female"),
            "age": random.choice(["old", "young"], rows),
            "y": label,
            "p": (score >= 0.5).astype(int),
            "score": score,
            "w": random.integers(1, 20, rows) / 4,
        }
    )
