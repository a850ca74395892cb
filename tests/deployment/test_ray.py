import pytest

import fl_fair as ff
from tests.deployment.federations import TABLE, Launcher, numbers, one_by_one, wait_for, write_sites


@pytest.mark.processes
def test_ray_has_the_counts_of_the_in_process_run_and_ends_on_sigterm(tmp_path, monkeypatch):
    # The workers have to find the user's home, though Ray's daemons are given another.
    monkeypatch.setenv("HOME", str(write_sites(tmp_path / "home")))
    settings = [*TABLE, "data.path='~/*.csv'"]
    with Launcher(tmp_path, *settings, "runtime=ray", "rounds=10000") as launcher:
        launcher.wait_for_round(2)
        launcher.process.terminate()
        assert launcher.finish() == 130
    assert launcher.stderr == "fl-fair: error: interrupted.\n"
    wait_for(lambda: not launcher.survivors(), "Ray's processes to end")
    run = ff.load_run(launcher.path)
    assert run.status == "interrupted"
    expected = one_by_one(tmp_path / "expected", *settings, f"rounds={len(run.counts)}")
    assert numbers(run.path) == numbers(expected.path)
