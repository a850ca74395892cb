"""The examples run as a user would run them, and show what they claim."""

import re
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

from fl_fair.federation.flower_internals import server_identity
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
