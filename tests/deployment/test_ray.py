import os

import pytest

import fl_fair as ff
from tests.deployment.federations import (
    CHECKOUT,
    TABLE,
    Launcher,
    numbers,
    one_by_one,
    wait_for,
    write_sites,
)


@pytest.mark.processes
def test_ray_has_the_counts_of_the_in_process_run_and_ends_on_sigterm(tmp_path, monkeypatch):
    # The workers have to find the user's home, though Ray's daemons are given another.
    monkeypatch.setenv("HOME", str(write_sites(tmp_path / "home")))
    # One worker dies in its first round, as if it had run out of memory.
    monkeypatch.syspath_prepend(plugins := CHECKOUT / "tests" / "cli")
    monkeypatch.setenv("PYTHONPATH", str(plugins), prepend=os.pathsep)
    fault = ["regularizer._target_=sweep_plugins.dies_once", f"+regularizer.mark={tmp_path}/died"]
    stall = tmp_path / "stall"
    settings = [*TABLE, "data.path='~/*.csv'", *fault, f"+regularizer.stall={stall}"]
    with Launcher(tmp_path, *settings, "runtime=ray", "rounds=10000") as launcher:
        launcher.wait_for_round(2)
        # The signal comes while a client is in the middle of long work.
        stall.touch()
        launcher.wait_for(stall.read_text, "a client to stall")
        launcher.process.terminate()
        assert launcher.finish() == 130
    stall.unlink()
    # On a busy machine, the run also says for whom it is waiting.
    said = [line for line in launcher.stderr.splitlines() if not line.startswith("Waiting for ")]
    assert said == ["fl-fair: error: interrupted."]
    wait_for(lambda: not launcher.survivors(), "Ray's processes to end")
    run = ff.load_run(launcher.path)
    assert run.status == "interrupted"
    assert (tmp_path / "died").exists()
    expected = one_by_one(tmp_path / "expected", *settings, f"rounds={len(run.counts)}")
    assert numbers(run.path) == numbers(expected.path)
