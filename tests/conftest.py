import sys

import pytest


@pytest.fixture(autouse=True)
def no_private_record_so_far():
    """A process warns from a client's second private record on, so each test starts afresh."""
    if record := sys.modules.get("fl_fair.federation.record"):
        record._counted_privately.clear()


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """An empty working directory, in which runs write no report, since drawing is slow."""
    from fl_fair.experiments import server_app

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(server_app, "write_report", lambda path: None)
    return tmp_path
