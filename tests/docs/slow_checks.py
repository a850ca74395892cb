"""The example notebook, in a real Jupyter kernel."""

import os
import shutil
import sys
from pathlib import Path

import nbformat
import numpy as np
from nbclient import NotebookClient

import fl_fair as ff
from tests.test_examples import EXAMPLES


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
