"""Too slow for every run: real processes that are killed at each step, and the sums' statistics."""

import signal
import subprocess
import sys

import numpy as np
import pytest

import fl_fair as ff
from fl_fair.federation import messages
from fl_fair.federation.messages import AUDIT, EVALUATE, MASK, OPEN
from fl_fair.federation.sites.credentials import admit, public_key
from tests.deployment.federations import SITES, TABLE, Launcher, numbers, one_by_one, write_sites
from tests.deployment.slow_checks import Study
from tests.secure.tapped import Tapped, lost
from tests.secure.test_all import ALL, WEIGHTS, federation, local_sum, simulate

# `fl-fair`, which kills itself after the work of a step if the file `kill-NAME` names it. With two
# steps there, that is the second, once the first has begun.
MORTAL = """
import os, pathlib, signal, sys
from fl_fair.cli.main import main
from fl_fair.federation.link import Link
from fl_fair.federation.sites.guard import Guard

def mortal(step, kind_of):
    def run(self, given, *more):
        given = given if more else list(given)
        kind, result = kind_of(given).metadata.message_type, step(self, given, *more)
        if (order := pathlib.Path(f"kill-{sys.argv[1]}")).exists():
            steps = order.read_text().split()
            if steps == [kind] * len(steps):
                order.unlink()
                os.kill(os.getpid(), signal.SIGKILL)
            elif steps[0] == kind:
                order.write_text(steps[1])
        return result
    return run

Guard.__call__ = mortal(Guard.__call__, lambda message: message)
Link.exchange = mortal(Link.exchange, lambda requests: requests[0])
sys.exit(main(sys.argv[2:]))
"""
STEPS = ["train", "query.mask", "query.open"]


class MortalStudy(Study):
    def program(self, name):
        return ["-c", MORTAL, name] if name == "site-a" else super().program(name)

    def join(self, site, min_sites):
        self.restart(site, peers=[f"{each}.pub" for each in SITES], min_sites=min_sites)

    def run(self, name, *overrides):
        options = [*self.submit, "rounds=1", f"output_dir={name}", "resume=true", *overrides]
        command = [sys.executable, "-c", MORTAL, "server", "run", *options]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)

    def opened(self):
        logs = self.folder.glob("*.state/sent.jsonl")
        return sum(log.read_text().count('"seeds"') for log in logs)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    study = MortalStudy(write_sites(tmp_path_factory.mktemp("study")))
    for site in SITES:
        (key := study.folder / f"{site}.pub").write_text(public_key(key.with_suffix(".state")))
        admit(study.folder / "study", key)
    files = f"data.path='{study.folder}/site-?.csv'"
    settings = [*study.settings, "rounds=1", "federation.secure=weights", files]
    study.undisturbed = numbers(one_by_one(study.folder / "expected", *settings).path)
    study.undisturbed_all = numbers(one_by_one(study.folder / "expected-all", *settings, ALL).path)
    try:
        study.start("superlink")
        study.wait_for("superlink", "Listening")
        for site in SITES:
            study.join(site, 2)
        yield study
    finally:
        for process in study.started.values():
            if process.poll() is None:
                process.terminate()
                process.wait()


@pytest.mark.processes
@pytest.mark.parametrize("step", STEPS)
def test_a_killed_coordinator_resumes_to_the_undisturbed_run(study, step):
    (study.folder / "kill-server").write_text(step)
    assert study.run(name := f"server at {step}".replace(" ", "-")).returncode == -signal.SIGKILL
    assert (again := study.run(name)).returncode == 0, again.stderr
    assert numbers(study.folder / name) == study.undisturbed


@pytest.mark.processes
@pytest.mark.parametrize("step", STEPS)
def test_the_others_go_on_without_a_killed_site_and_open_one_sum(study, step):
    (study.folder / "kill-site-a").write_text(step)
    before, ended = study.opened(), study.run(step)
    study.join("site-a", 2 if step != STEPS[-1] else None)
    assert ended.returncode == 0 and "without site-a" in ended.stderr, ended.stderr
    run, is_in = ff.load_run(study.folder / step), step == "query.open"
    assert run.summary["clients_missing_in_training"] == ([] if is_in else ["site-a"])
    assert (numbers(run.path)[1] == study.undisturbed[1]) == is_in
    assert study.opened() - before == 1 + is_in  # The killed site had logged its own answer.


@pytest.mark.processes
def test_a_killed_site_that_sums_with_all_stops_the_run_until_it_is_back(study):
    study.wait_for("site-a", "Connected")
    (study.folder / "kill-site-a").write_text("query.mask")
    before, ended = study.opened(), study.run("strict")
    assert ended.returncode == 1 and "by the policy of site-a" in ended.stderr, ended.stderr
    assert study.opened() == before
    study.join("site-a", None)
    assert (again := study.run("strict")).returncode == 0, again.stderr
    assert numbers(study.folder / "strict") == study.undisturbed


@pytest.mark.processes
@pytest.mark.parametrize("victim", ["site-a", "server"])
@pytest.mark.parametrize("step", [EVALUATE, MASK, OPEN, AUDIT])
def test_under_all_a_kill_at_any_step_changes_no_figure(study, victim, step):
    study.wait_for("site-a", "Connected")
    (order := study.folder / f"kill-{victim}").write_text(f"{EVALUATE} {step}")
    ended = study.run(name := f"all-{victim}-{step}", ALL)
    assert not order.exists()
    if victim == "server":
        assert ended.returncode == -signal.SIGKILL
    else:
        assert ended.returncode == 1 and "needs all 3 sites" in ended.stderr, ended.stderr
        study.join("site-a", None)
    assert (again := study.run(name, ALL)).returncode == 0, again.stderr
    assert numbers(study.folder / name) == study.undisturbed_all


@pytest.mark.parametrize("sites", [2, 3, 10])
@pytest.mark.parametrize("rows", [15, 400])
def test_the_local_test_from_sums_keeps_its_level(rows, sites):
    rng, alarms, misses = np.random.default_rng(rows), 0, 0
    for _ in range(trials := 300):
        tables = [
            rng.multinomial(rows, np.outer([mix, 1 - mix], [rate, 1 - rate]).ravel())
            for mix, rate in rng.uniform(0.15, 0.85, (sites, 2))
        ]
        total = local_sum(tables, rng)
        alarms, misses = alarms + (total.p_value <= 0.05), misses + (total.limits[0] > 0)
    assert 0.01 <= alarms / trials <= 0.1 and misses == alarms


@pytest.mark.parametrize(
    ("leads", "budgets", "outcome", "concerned"),
    [
        ([1, -1, 0], "bound.global_budget=0.04 bound.local_budget=0.01", "over", 2),
        ([1, -1, 0], "bound.global_budget=0.04 bound.local_budget=null", "concern", 2),
        ([0, 0, 0], "bound.global_budget=0.04 bound.local_budget=0.04", "within", 0),
        ([0, 0, 0], "bound.global_budget=0.04 bound.local_budget=0.001", "unproven", 0),
        ([1, -1, 0], "bound.unit=gap bound.global_budget=0.3 bound.local_budget=0.1", "over", 2),
        ([0, 0, 0], "bound.unit=gap bound.global_budget=0.3 bound.local_budget=0.3", "within", 0),
    ],
)
def test_the_outcome_allows_for_what_only_the_sites_can_see(leads, budgets, outcome, concerned):
    frame = federation(leads, rows=3000)
    summed, plain = (simulate(frame, mode, "rounds=6", *budgets.split()) for mode in (ALL, WEIGHTS))
    assert summed.summary["outcome"] == plain.summary["outcome"] == outcome
    assert summed.summary["verdict"].startswith(outcome.capitalize())
    at_sites = [each for each in plain.summary["concerns"] if each["client"] is not None]
    assert summed.summary["sites_with_concern"] == len(at_sites) == concerned


@pytest.mark.parametrize("fix", ["postprocess=budget", "strategy=budget rounds=20"])
def test_a_global_budget_is_met_by_a_rule_or_in_training(fix):
    frame = federation([1, 1], rows=3000)
    options = [
        ALL,
        "bound.local_budget=null",
        "bound.global_budget=0.01",
        "data.use_sensitive=true",
    ]
    run = simulate(frame, *options, *fix.split())
    decided = run.predict(frame, seed=0)
    assert ff.decompose(counts_of(frame, frame["y"])).global_disparity > 0.08
    assert ff.decompose(counts_of(frame, decided)).global_disparity < 0.015
    assert (decided == frame["y"]).mean() > 0.75


@pytest.mark.parametrize("step", [EVALUATE, MASK, AUDIT])
def test_without_any_one_site_the_run_stops_and_then_resumes(tmp_path, step, monkeypatch):
    monkeypatch.setattr(
        "fl_fair.federation.client.summed._write", lambda *arguments, **options: None
    )
    sites, folder = Tapped(tmp_path), tmp_path / "run"
    with pytest.raises(ff.RunError, match="needs all 3 sites"):
        sites.run(ALL, "rounds=2", folder=folder, tap=lost("site-b", step, 2))
    seeds = [messages.read_reply(each.reply).seeds for each in sites.wire if each.kind == OPEN]
    assert {len(each) for each in seeds} == {3}
    assert ff.load_run(folder)._repr_html_()
    resumed, expected = sites.run(ALL, "rounds=2", folder=folder), sites.run(ALL, "rounds=2")
    assert numbers(folder) == numbers(expected.path) and resumed.summary == expected.summary


def counts_of(frame, decisions):
    return ff.Counts.from_predictions(frame["y"], decisions, sensitive_features=frame["z"])


@pytest.mark.processes
def test_a_rehearsal_of_all_keeps_each_sites_own_report(tmp_path):
    (write_sites(tmp_path / "sites") / "site-c.csv").unlink()
    settings = [*TABLE, f"data.path={tmp_path}/sites", "rounds=1", ALL]
    with Launcher(tmp_path, *settings, "runtime=processes") as launcher:
        assert launcher.finish() == 0, launcher.stderr
    assert numbers(launcher.path) == numbers(one_by_one(tmp_path / "expected", *settings).path)
    assert len(list(launcher.path.glob("sites/*/report.html"))) == 2
