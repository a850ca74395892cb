"""The examples run as a user would run them, and show what they claim."""

import os
import re
import runpy
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import nbformat
import numpy as np
from nbclient import NotebookClient

import fl_fair as ff
from fl_fair.federation.private import server_identity
from fl_fair.federation.runtimes.inprocess import InProcessGrid
from tests.report.pages import Page

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_a_rule_narrows_the_gap_of_the_image_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = runpy.run_path(str(EXAMPLES / "images.py"), run_name="__main__")["run"]
    before, after = run.summary, run.summary["postprocessed"]
    assert before["outcome"] == "over" and before["global_gap"] > 0.2
    assert after["global_gap"] < 0.1 and after["accuracy"] > 0.8
    assert "1,800 test rows" in Page(run.path / "report.html").text("header")
    assert (run.path / "rounds.png").read_bytes().startswith(b"\x89PNG")


def test_the_scikit_learn_apps_rule_holds_on_new_rows(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(app := EXAMPLES / "sklearn-app")
    client, server = (runpy.run_path(str(app / f"{side}_app.py")) for side in ("client", "server"))
    context = SimpleNamespace(run_config={"rounds": 2, "output-dir": tmp_path / "run"})
    with server_identity(1):
        server["main"](InProcessGrid(client["app"], 2), context)
    monkeypatch.setattr(sys, "argv", ["decide.py", str(tmp_path / "run"), "1"])
    runpy.run_path(str(app / "decide.py"))
    model, rule = map(float, re.findall(r", ratio ([\d.]+)", capsys.readouterr().out))
    assert model < 0.7 and rule >= 0.8


def test_the_notebook_goes_from_a_method_to_a_table_and_a_figure(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    shutil.copy(EXAMPLES / "images.py", tmp_path)
    notebook = nbformat.read(EXAMPLES / "paper.ipynb", as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in cells)
    # With pyplot's own display at work, a plot must still show once.
    cells.append(nbformat.v4.new_code_cell("%matplotlib inline\non_images.plot()"))
    notebook.cells.append(cells[-1])
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()

    shown = [[out.data for out in cell.outputs if "data" in out] for cell in cells]
    kinds = [[kind for data in each for kind in data if kind != "text/plain"] for each in shown]
    assert [each for each in kinds if each] == [["text/html"]] * 2 + [["image/png"]] * 3
    assert all("<img" in data.get("text/html", "<img") for each in shown for data in each)
    (folder,) = (tmp_path / "outputs").iterdir()
    table = (folder / "table.tex").read_text()
    assert "\\begin{tabular}" in table and "validation rows" in table
    assert all(
        table.count(name) == 1 for name in ("FedAvg", "FairFed", "FairGrad", "ScoreMatching")
    )

    def gap(name):
        runs = [ff.load_run(folder / "sweep" / f"{name}-{seed}") for seed in range(3)]
        return np.mean([run.summary["global_gap"] for run in runs])

    assert gap("ours-firm") < gap("fedavg") / 2
