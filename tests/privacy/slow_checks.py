"""Too slow for every run of the suite, so pytest collects this file only when it is named."""

import json

import pytest

import fl_fair as ff
from tests.deployment.federations import (
    SCHEMA,
    SYNTHETIC,
    Launcher,
    numbers,
    one_by_one,
    wait_for,
    write_sites,
)
from tests.privacy.neighbours import UNUSUAL, check


@pytest.mark.parametrize("turn", range(1, 13))
def test_many_more_neighbours(turn, tmp_path):
    for place in range(len(UNUSUAL)):
        check(turn * len(UNUSUAL) + place, tmp_path)


@pytest.mark.processes
def test_real_sites_keep_one_budget_through_a_kill_and_a_resume(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(state := tmp_path / "state"))
    (write_sites(tmp_path / "sites") / "site-c.csv").unlink()
    table = ["data=table", "data.path=sites", "data.label=approved", "data.sensitive=sex", SCHEMA]
    settings = [*table, "privacy=dp", "rounds=2", "postprocess=budget", "runtime=processes"]

    def accounts():
        return [json.loads(path.read_text()) for path in sorted(state.rglob("ledger.json"))]

    with Launcher(tmp_path, *settings) as launcher:
        launcher.wait_for(lambda: any(len(a["releases"]) > 4 for a in accounts()), "round 2")
        launcher.process.kill()
        wait_for(lambda: not launcher.survivors(), "the federation to end")
    before = accounts()
    with Launcher(tmp_path, *settings, "resume=true") as launcher:
        assert launcher.finish() == 0, launcher.stderr

    run = ff.load_run(launcher.path)
    assert run.summary["privacy"] == {"epsilon": 3, "delta": 1e-5, "seeded": False}
    assert not run.summary["partial_rounds"] and not (run.path / "ledgers").exists()
    assert len(before) == 2
    for earlier, final in zip(before, accounts(), strict=True):
        answered = [entry for entry in earlier["releases"] if entry["answer"]]
        assert final["releases"][: len(answered)] == answered
        assert len(final["releases"]) == 8 and 2.99 < final["spent"]["epsilon"] <= 3


@pytest.mark.processes
def test_a_seeded_run_on_ray_equals_that_in_one_process(tmp_path):
    settings = [*SYNTHETIC, "rounds=2", "privacy=dp", "privacy.seeded=true"]
    with Launcher(tmp_path, *settings, "runtime=ray") as launcher:
        assert launcher.finish() == 0, launcher.stderr
    with pytest.warns(ff.FlFairWarning, match="not private"):
        expected = one_by_one(tmp_path / "expected", *settings)
    assert numbers(launcher.path) == numbers(expected.path)
