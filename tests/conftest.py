import pytest


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """An empty working directory, in which runs write no report, since drawing is slow."""
    from fl_fair.experiments import server_app

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(server_app, "write_report", lambda path: None)
    return tmp_path
