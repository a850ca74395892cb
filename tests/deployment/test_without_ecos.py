"""ecos is installed where it has wheels, and fl-fair works without it."""

import runpy
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

import fl_fair as ff
from fl_fair.analysis.solving import conic
from fl_fair.analysis.unique.external import solve_with_cvxpy


@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13", "3.14"])
@pytest.mark.parametrize(
    ("system", "machine", "has_wheels"),
    [
        ("linux", "x86_64", True),
        ("darwin", "x86_64", True),
        ("win32", "AMD64", True),
        ("linux", "aarch64", False),
        ("darwin", "arm64", False),
        ("win32", "ARM64", False),
    ],
)
def test_it_is_required_where_it_has_wheels(python, system, machine, has_wheels):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    (ecos,) = (need for need in map(Requirement, project["dependencies"]) if need.name == "ecos")
    place = {"python_version": python, "sys_platform": system, "platform_machine": machine}
    assert ecos.marker.evaluate(place) == (has_wheels and python in ("3.11", "3.12"))


def test_the_other_solvers_answer_without_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "ecos", None)
    assert runpy.run_path(conic.__file__)["SOLVERS"] == ("CLARABEL",)
    # One client, and predictions that equal the group: one bit, all of it unique.
    counts = ff.Counts.from_predictions([0, 1], [0, 1], sensitive_features=["f", "m"])
    with pytest.raises(ff.SolverError, match=r"ecos.*solver='auto'"):
        ff.decompose(counts, solver="dit")
    assert ff.decompose(counts, solver="auto").unique == pytest.approx(1)
    first, *_, last = solve_with_cvxpy(np.eye(2)[:, None] / 2)
    assert first[:2] == pytest.approx((1, 1), abs=1e-6)
    assert last[2] == "ECOS is not installed"
