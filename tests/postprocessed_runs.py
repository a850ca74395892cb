"""Quick post-processed runs on a made-up table of loans."""

import numpy as np
import pandas as pd

from fl_fair.experiments.config import load_settings
from fl_fair.experiments.run import run


def loans(rows=1800, *, seed=0, classes=2):
    rng = np.random.default_rng(seed)
    sex = rng.choice(["Female", "Male"], rows)
    income = rng.normal(np.where(sex == "Male", 55, 45), 12).round(1)
    merit = income + rng.normal(0, 6, rows)
    names, cuts = (["no", "yes"], [52]) if classes == 2 else (["low", "mid", "top"], [45, 55])
    return pd.DataFrame(
        {
            "income": income,
            "job": rng.choice(["cook", "nurse", "pilot"], rows),
            "sex": sex,
            "bank": np.resize(["east", "north", "west"], rows),
            "repaid": np.array(names)[np.searchsorted(cuts, merit)],
        }
    )


def loans_run(folder, *overrides, classes=2, name="run"):
    path = folder / "loans.csv"
    if not path.exists():
        loans(classes=classes).to_csv(path, index=False)
    settings = (
        f"data=table data.path={path} data.label=repaid data.sensitive=sex data.client=bank "
        "model=logistic training.learning_rate=0.05 rounds=2 postprocess=budget "
        f"output_dir={folder / name}" + " data.positive=top" * (classes > 2)
    )
    return run(load_settings([*settings.split(), *overrides]), report=False)
