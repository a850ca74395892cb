"""The jobs of fl-fair-skinny, for `skinny-check` to run in a fresh environment."""

import shutil
import sqlite3
import subprocess
import sys
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

import fl_fair as ff

CHECKOUT = Path(__file__).parents[1]
HEAVY = ("torch", "ray", "hydra", "omegaconf")


def command(line: str, status: int = 0) -> str:
    program = Path(sys.executable).with_name("fl-fair")
    done = subprocess.run([program, *line.split()], capture_output=True, text=True)
    assert done.returncode == status, f"fl-fair {line}\n{done.stdout}{done.stderr}"
    return done.stdout + done.stderr


def alone() -> None:
    assert not [name for name in (*HEAVY, "flwr") if find_spec(name)]
    for package in distributions():
        fields = ("License-Expression", "License", "Classifier")
        # A field's first line names the package's own licence. More lines quote whole texts.
        named = [
            text.split("\n")[0] for key in fields for text in package.metadata.get_all(key, [])
        ]
        assert "GPL" not in " ".join(named), package.name

    draw = np.random.default_rng(0)
    sex = draw.choice(["f", "m"], 4000)
    score = draw.beta(np.where(sex == "m", 3, 2), 2)
    rows = pd.DataFrame({"sex": sex, "score": score, "y": draw.binomial(1, score)})
    rows[:2000].to_csv("north.csv", index=False)
    rows[2000:].to_excel("south.xlsx", index=False)
    columns = "--score score --sensitive sex"
    for site in ("north.csv", "south.xlsx"):
        options = f"--label y --threshold 0.5 --bins 16 -o {Path(site).stem}.json"
        command(f"count {site} {columns} {options}")
    command("audit north.json south.json --report audit.html")
    command("fix north.json south.json --deterministic -o rule.json")
    command(f"apply rule.json north.csv {columns} --client north -o decided.csv")
    assert len(pd.read_csv("decided.csv")) == 2000
    command("export rule.json --score score --client north -o rule.sql")
    database = sqlite3.connect(":memory:")
    rows[:2000].to_sql("north", database)
    served = database.execute(f"SELECT (\n{Path('rule.sql').read_text()}\n) FROM north")
    assert [int(decision) for (decision,) in served] == list(pd.read_csv("decided.csv").prediction)
    assert ff.read_counts("north.json", "south.json").with_noise(1.0).rows > 3900
    command("frontier north.json south.json --size 3")
    shutil.copytree(CHECKOUT / "tests/promises/format_1/run", "run")
    command("report run")
    command("compare run")
    for name in ("audit.html", "frontier.png", "run/report.html"):
        assert Path(name).stat().st_size > 10_000
    for name in ("run", "predict", "reproduce"):
        assert "pip install" in command(name, status=2)

    counts = ff.Counts.from_predictions(rows["y"], score > 0.5, sensitive_features=sex)
    assert ff.audit(counts).outcome == "over"
    assert ff.decompose(counts).unique > 0.01
    assert ff.bound(counts, global_budget=0.001).accuracy < 1
    assert len(ff.frontier(counts, size=2)) == 4
    fair = ff.BudgetClassifier().fit(score, rows["y"], sensitive_features=sex)
    assert len(fair.predict(score, sensitive_features=sex)) == len(rows)
    assert ff.load_run("run").plot().axes
    exec("from fl_fair import *")


def beside_flower() -> None:
    assert not [name for name in HEAVY if find_spec(name)]
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(CHECKOUT / "examples" / "monitor-app"))
    import client_app
    import server_app
    from flwr.app import Context, RecordDict

    from fl_fair.federation.flower_internals import server_identity
    from fl_fair.federation.runtimes.inprocess import InProcessGrid

    context = Context(1, 1, {}, RecordDict(), {"rounds": 2, "output-dir": "monitored"})
    with server_identity(1):
        server_app.app(InProcessGrid(client_app.app, 2), context)
    assert ff.load_run("monitored").summary["masked"] > 0.03
    command("report monitored")


if __name__ == "__main__":
    assert Path(ff.__file__).is_relative_to(sys.prefix), f"{ff.__file__} is not the installed copy."
    {"alone": alone, "beside_flower": beside_flower}[sys.argv[1]]()
