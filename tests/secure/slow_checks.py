"""Secure sums on real processes, which are killed at each step. Run with the other slow checks."""

import signal
import subprocess
import sys

import pytest

import fl_fair as ff
from fl_fair.federation.sites.credentials import admit, public_key
from tests.deployment.federations import SITES, numbers, one_by_one, write_sites
from tests.deployment.slow_checks import Study

pytestmark = pytest.mark.processes

# `fl-fair`, which kills itself after the work of a step in round 1 if the file `kill-NAME` says so.
MORTAL = """
import os, pathlib, signal, sys
from fl_fair.cli.main import main
from fl_fair.federation.link import Link
from fl_fair.federation.sites.guard import Guard

def mortal(step, kind_of):
    def run(self, given, *more):
        given = given if more else list(given)
        kind, result = kind_of(given).metadata.message_type, step(self, given, *more)
        if (order := pathlib.Path(f"kill-{sys.argv[1]}")).exists() and order.read_text() == kind:
            order.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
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

    def run(self, name):
        options = [*self.submit, "rounds=1", f"output_dir={name}", "resume=true"]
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


@pytest.mark.parametrize("step", STEPS)
def test_a_killed_coordinator_resumes_to_the_undisturbed_run(study, step):
    (study.folder / "kill-server").write_text(step)
    assert study.run(name := f"server at {step}".replace(" ", "-")).returncode == -signal.SIGKILL
    assert (again := study.run(name)).returncode == 0, again.stderr
    assert numbers(study.folder / name) == study.undisturbed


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


def test_a_killed_site_that_sums_with_all_stops_the_run_until_it_is_back(study):
    study.wait_for("site-a", "Connected")
    (study.folder / "kill-site-a").write_text("query.mask")
    before, ended = study.opened(), study.run("strict")
    assert ended.returncode == 1 and "by the policy of site-a" in ended.stderr, ended.stderr
    assert study.opened() == before
    study.join("site-a", None)
    assert (again := study.run("strict")).returncode == 0, again.stderr
    assert numbers(study.folder / "strict") == study.undisturbed
