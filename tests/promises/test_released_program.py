"""A program that was written against the first release gives the results that it gave there."""

import json
import runpy
from pathlib import Path

import pytest

from fl_fair.runs.claiming import flatten

RELEASED = Path(__file__).with_name("released")
# What the changelog says to add where a default has changed.
UPGRADE_STEPS = {
    "data=table": "data=table data.use_sensitive=true data.numbers=standard",
    "BudgetClassifier(": (
        'BudgetClassifier(objective="accuracy", confidence=None, deterministic=False, '
    ),
}


def leaves(text):
    by_place = json.loads(text, object_hook=lambda plain: {k: indexed(v) for k, v in plain.items()})
    return dict(flatten(by_place))


def indexed(value):
    if not isinstance(value, list):
        return value
    return {str(place): indexed(item) for place, item in enumerate(value)}


def test_it_prints_the_same(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    program = (RELEASED / "program.py").read_text()
    for old, new in UPGRADE_STEPS.items():
        program = program.replace(old, new)
    Path("program.py").write_text(program)
    runpy.run_path("program.py")
    expected = leaves((RELEASED / "output.json").read_text())
    assert leaves(capsys.readouterr().out) == pytest.approx(expected, abs=1e-6)
