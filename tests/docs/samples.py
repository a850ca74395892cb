"""Made-up files and variables, under the names that the manual's examples take for granted."""

from pathlib import Path

import numpy as np
import pandas as pd
from flwr.app import ArrayRecord, RecordDict
from flwr.serverapp.strategy import FedAvg

from fl_fair.cli.main import main
from fl_fair.federation.runtimes.inprocess import InProcessGrid
from tests.federation.test_monitor import client_app
from tests.small_runs import small_run

LABELS = ("y", "repaid", "sick", "readmitted")
PREDICTIONS = ("p", "y_hat", "approved", "flagged")


def people(seed=0, rows=400):
    draw = np.random.default_rng(seed)
    sex, site = draw.choice(["F", "M"], rows), draw.choice(["north", "south"], rows)
    score = draw.beta(np.where(sex == "M", 3, 2), 3)
    label = (draw.random(rows) < score).astype(int)
    return pd.DataFrame(
        {
            **dict.fromkeys(LABELS, label),
            **dict.fromkeys(PREDICTIONS, (score >= 0.5).astype(int)),
            **dict.fromkeys(("site", "branch"), site),
            "sex": sex,
            "defaulted": 1 - label,
            "chance": score.round(3),
            "id": np.arange(rows),
            "risk": (1 - score).round(3),
            "marital": draw.choice(["single", "married"], rows),
            "job": draw.choice(["cook", "nurse", "driver"], rows),
            **{name: draw.integers(20, 60, rows) for name in ("age", "duration")},
            **{name: draw.integers(3, size=rows) for name in ("region", "product")},
            "year": draw.integers(2019, 2024, rows),
            "grade": draw.choice(["A", "B"], rows),
            "income": draw.integers(10_000, 90_000, rows),
        }
    )


def write_file(name):
    """Make the file or folder `name`, if it is one that a reader is taken to have."""
    path = Path(name)
    match name:
        case "predictions.csv" | "decisions.csv" | "rows.csv" | "loans.csv":
            people().to_csv(path, index=False)
        case "stays.csv":
            stays = people().assign(patient=lambda rows: rows["id"] // 2)
            stays.assign(age=np.where(stays["patient"] % 2, "old", "young")).to_csv(
                path, index=False
            )
        case "north.csv" | "south.csv" | "applicants.csv":
            people(seed=ord(name[0])).to_csv(path, index=False)
        case "patients.xlsx":
            people().to_excel(path, index=False)
        case "patients.json":
            people().to_json(path)
        case "north.json" | "south.json":
            rows = path.with_suffix(".csv")
            people(seed=ord(name[0])).to_csv(rows, index=False)
            columns = ["--label", "sick", "--prediction", "flagged", "--sensitive", "sex"]
            assert main(["count", str(rows), *columns, "-o", name]) == 0
        case "RUN":
            small_run(path, "rounds=1")


def variables(page):
    rows = people()
    columns = {"y_true": rows["y"], "y_pred": rows["p"], "sex": rows["sex"]}
    match page:
        case "monitor.md":
            return columns | {
                "scores": rows["chance"],
                "reply": RecordDict(),
                "FedAvg": FedAvg,
                "grid": InProcessGrid(client_app(), 3),
                "initial_arrays": ArrayRecord([np.zeros(1)]),
            }
    return {}
