"""What fl-fair-skinny leaves out, and what it says then. `make skinny-check` installs it."""

import runpy
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import fl_fair as ff
import fl_fair.federation
from fl_fair.analysis.solving import conic, solve
from fl_fair.analysis.unique.external import solve_with_cvxpy
from fl_fair.cli.main import main

CHECKOUT = Path(__file__).parents[1]


@pytest.fixture
def skinny(monkeypatch):
    for package in ("torch", "flwr", "hydra", "cvxpy", "dit"):
        monkeypatch.setitem(sys.modules, package, None)


def test_it_is_the_same_release_with_fewer_requirements():
    full, light = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (CHECKOUT, CHECKOUT / "skinny")
    )
    assert set(light["dependencies"]) < set(full["dependencies"])
    assert light["version"] == full["version"] == ff.__version__
    for key in ("license", "requires-python", "scripts"):
        assert light[key] == full[key]


@pytest.mark.parametrize("command", ["run", "predict", "site", "coordinator", "reproduce"])
def test_a_command_that_needs_torch_says_what_to_install(skinny, command, capsys):
    assert main([command]) == 2
    message = capsys.readouterr().err
    assert f"fl-fair {command}" in message and "torch" in message and "pip install" in message


def test_python_says_it_too_but_only_on_use(skinny):
    run, stored = ff.run, ff.load_run(CHECKOUT / "tests/promises/format_1/run")
    for use in (run, lambda: stored.model, lambda: fl_fair.federation.counts_record):
        with pytest.raises(ImportError, match="pip install") as caught:
            use()
        assert isinstance(caught.value, ff.InputError)


def test_a_problem_that_needs_the_last_solver_says_what_to_install(skinny, monkeypatch):
    assert runpy.run_path(conic.__file__)["SOLVERS"] == ()
    monkeypatch.setattr(conic, "SOLVERS", ())
    monkeypatch.setattr(solve, "ATTEMPTS", {})
    counts = ff.Counts([[[[50, 10], [20, 30]]], [[[10, 10], [10, 60]]]])
    with pytest.raises(ff.SolverError, match="pip install cvxpy"):
        ff.bound(counts, global_budget=0.001)
    ((lower, upper, outcome),) = solve_with_cvxpy(np.eye(2)[:, None] / 2)
    assert (lower, upper) == (0, np.inf) and "pip install cvxpy" in outcome
