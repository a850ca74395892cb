"""Runs with real processes: trackers, the parallel jobs of a sweep, and a site that stops."""

import subprocess
import sys

import pytest

import fl_fair as ff
from tests.deployment.federations import CHECKOUT, Launcher
from tests.deployment.test_flwr_run import simulation  # noqa: F401
from tests.experiments.test_questions import GAPS, QUICK, noisy_site
from tests.experiments.test_trackers import NAMES, check, environment, mlflow_runs  # noqa: F401
from tests.small_runs import SMALL, small_run, stored


def command(*words):
    done = subprocess.run([sys.executable, "-m", "fl_fair", "run", *words], capture_output=True)
    assert done.returncode == 0, done.stderr
    assert b"warning:" not in done.stderr


@pytest.mark.processes
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("runtime", ["ray", "processes"])
def test_a_tracker_under_each_runtime(runtime, name, scratch):
    small = ["partition.clients=1", "rounds=1", "output_dir=run"]
    command(*SMALL, *small, f"runtime={runtime}", f"tracker={name}")
    check(name, scratch / "run")


def test_parallel_jobs_share_a_new_mlflow_database(scratch):
    # After only two rounds, the comparison would rightly warn that the model is still improving.
    sweep = [*SMALL[:-1], "rounds=auto", "seed=0,1", "hydra/launcher=joblib"]
    command("-m", *sweep, "tracker=mlflow", "output_dir=sweep")
    paths = [file.parent for file in scratch.rglob("summary.json")]
    assert len(paths) == len(mlflow_runs()[1]) == 2
    for path in paths:
        check("mlflow", path)


@pytest.mark.parametrize("name", NAMES)
def test_from_python_a_tracker_gets_the_rules_figures_and_changes_no_number(name, scratch):
    run = ff.run(*SMALL, "postprocess=budget", f"tracker={name}", "output_dir=run")
    after = run.summary["postprocessed"]["accuracy"]
    series = check(name, scratch / "run")
    assert series["final/postprocessed/accuracy"] == [(2, pytest.approx(after))]
    small_run(scratch / "plain", "postprocess=budget")
    assert stored(scratch / "run") == stored(scratch / "plain")


@pytest.mark.processes
def test_a_tracker_under_flwr_run(simulation, monkeypatch):  # noqa: F811
    folder, flwr_run = simulation
    overrides = "data=synthetic data.rows=900 tracker=mlflow"
    assert "warning:" not in flwr_run(
        CHECKOUT, f'rounds=2 output_dir="run" overrides="{overrides}"'
    )
    monkeypatch.chdir(folder)
    check("mlflow", folder / "run")


@pytest.mark.processes
def test_two_real_sites_are_not_within_once_the_unfair_one_stops(tmp_path):
    noisy_site(20_000).to_csv(tmp_path / "a.csv", index=False)
    noisy_site(2000, lead=2, seed=1).to_csv(tmp_path / "b.csv", index=False)
    table = ["data=table", "data.path=[a.csv,b.csv]", "data.label=y", "data.sensitive=sex"]
    table.append("federation.secure=none")  # or the run would stop with one site left
    with Launcher(tmp_path, *table, *QUICK, *GAPS, "rounds=6", "runtime=processes") as launcher:
        launcher.wait_for_round(3)
        next(p for p in launcher.running("site") if p.cmdline()[-1].endswith("-1.yaml")).kill()
        assert launcher.finish() == 0
    run = ff.load_run(launcher.path)
    assert run.rounds["worst_client_gap"][0] > 0.1 and run.summary["clients_missing"] == ["b"]
    assert {check["status"] for check in run.summary["checks"].values()} == {"met"}
    assert run.summary["model_flaw"] is None
    assert run.summary["outcome"] == "unproven" and "Within" not in launcher.stdout
