"""Checks that are too slow for the main suite. Run them with `pytest tests/cli/slow_checks.py`."""

import os
import signal

from tests.cli.test_sweep import check_that_a_signal_ends


def test_a_signal_ends_a_reproduction_and_its_processes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = ["reproduce", "table1", "-j", "2", "-o", "out"]
    check_that_a_signal_ends(command, 2, os.kill, signal.SIGTERM)
