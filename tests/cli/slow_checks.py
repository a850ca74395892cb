"""Checks that are too slow for the main suite. Run them with `pytest tests/cli/slow_checks.py`."""

import os
import signal

import pytest

from tests.cli.test_sweep import PARALLEL, SWEEP, check_that_a_signal_ends


@pytest.mark.parametrize(
    ("command", "at_once"),
    [(SWEEP, 1), ([*SWEEP, *PARALLEL], 2), (["reproduce", "table1", "-j", "2", "-o", "out"], 2)],
    ids=["serial", "joblib", "reproduce"],
)
def test_sigterm_ends_a_sweep_and_its_processes(command, at_once, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    check_that_a_signal_ends(command, at_once, os.kill, signal.SIGTERM)
