import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import joblib
import pytest

from fl_fair import load_run
from fl_fair.cli.main import main
from fl_fair.experiments.config import ConfigSource, load_settings
from fl_fair.experiments.run import run
from fl_fair.experiments.sweeps import Sweep, plan
from fl_fair.runs.directory import RunDirectory, mark_interrupted
from tests.small_runs import stored

SMALL = ["data=synthetic", "data.rows=600", "rounds=2"]
PARALLEL = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]


@pytest.fixture(autouse=True)
def own_configs(tmp_path, monkeypatch):
    files = {
        "partition": "_target_: sweep_plugins.round_robin\nclients: 2\nfault: null\nnote: null",
        "regularizer": "_target_: sweep_plugins.small_logits\nbeta: 1.0",
    }
    for group, text in files.items():
        (tmp_path / "mine" / group).mkdir(parents=True)
        (tmp_path / "mine" / group / "own.yaml").write_text(f"name: own\n{text}\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(Path(__file__).parent)


@pytest.fixture(autouse=True)
def _end_joblibs_processes():
    yield
    joblib.externals.loky.get_reusable_executor().shutdown()


def names_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def sweep(folder, *overrides):
    source = ConfigSource(config_dir=Path("mine"))
    jobs = plan([*SMALL, *overrides], source)
    return Sweep(jobs=jobs, folder=Path(folder), source=source, resume=True, report=False).run()


def test_a_failed_job_is_listed_and_resuming_skips_the_finished(tmp_path, capsys):
    folder = tmp_path / "it's ${x}"
    quoted = r'''output_dir="it's \${x}"'''
    command = ["run", "-m", "-cd", "mine", *SMALL, quoted, "partition=own"]
    command.append("partition.fault=raise,null")
    assert main(command) == 1
    output, messages = capsys.readouterr()
    assert "accuracy (%)" in output
    assert messages.splitlines()[-2] == "fl-fair: error: 1 of 2 jobs failed:"
    assert "partition.fault=raise" in messages.splitlines()[-1]
    assert "a bug" in messages.splitlines()[-1]
    assert names_in(".") == [folder.name, "mine"]
    (finished,) = folder.iterdir()
    assert (
        finished.name == "data.rows=600,data=synthetic,partition.fault=null,partition=own,rounds=2"
    )
    files = {path: path.stat().st_mtime_ns for path in finished.iterdir()}
    assert finished / "report.html" in files

    assert main(command) == 2
    assert "resume=true" in capsys.readouterr().err
    assert main([*command, "resume=true"]) == 1
    assert "Jobs: 2, of which 1 finished before" in capsys.readouterr().err
    assert files == {path: path.stat().st_mtime_ns for path in finished.iterdir()}


def test_parallel_gives_the_same_files_as_sequential_on_a_share_of_the_cores(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "64")
    overrides = ["regularizer=glob([none,own])", "seed=0,1", "partition=own", "partition.note=note"]
    sequential = [stored(outcome.path) for outcome in sweep("one", *overrides)]
    parallel = [stored(outcome.path) for outcome in sweep("two", *overrides, *PARALLEL)]
    assert parallel == sequential
    assert len({files[-1] for files in parallel}) == 4
    assert int(Path("note").read_text()) <= max(1, joblib.cpu_count() // 2)


def test_a_process_that_dies_does_not_cost_the_other_job():
    died, other = sweep("out", "partition=own", "partition.fault=die,null", *PARALLEL)
    assert "process died" in died.error
    assert other.error is None
    assert load_run(other.path).status == "completed"


def test_an_exit_fails_one_job_unless_submitit_is_putting_it_back_in_the_queue(monkeypatch):
    assert "SystemExit" in sweep("out", "partition=own", "partition.fault=exit")[0].error
    monkeypatch.setenv("SUBMITIT_EXECUTOR", "slurm")
    with pytest.raises(SystemExit):
        sweep("out", "partition=own", "partition.fault=exit")


def test_a_launchers_own_failure_is_explained(capsys):
    overrides = [*PARALLEL, "hydra.launcher.batch_size=many", "output_dir=out"]
    assert main(["run", "-m", *SMALL, *overrides]) == 1
    assert "The launcher failed" in capsys.readouterr().err


def test_an_interruption_starts_no_further_job():
    overrides = ["partition=own", "partition.fault=interrupt,null", "output_dir=out"]
    assert main(["run", "-m", "-cd", "mine", *SMALL, *overrides]) == 130
    assert not names_in("out")


def summaries():
    return [
        json.loads(path.read_text()) for path in sorted(Path("out").rglob("[!.]*/summary.json"))
    ]


SWEEP = ["run", "-m", "output_dir=out"]


def test_ctrl_c_ends_a_sweep_and_its_processes():
    check_that_a_signal_ends([*SWEEP, *PARALLEL], 2, os.killpg, signal.SIGINT)


def check_that_a_signal_ends(command, at_once, send, number):
    command = [*command, *SMALL[:2], "seed=0,1"]
    with subprocess.Popen(
        [sys.executable, "-m", "fl_fair", *command, "rounds=100000"],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        try:
            while sum(summary["rounds"] > 0 for summary in summaries()) < at_once:
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.1)
            send(process.pid, number)
            # The pipe closes only when every process that shares it has ended.
            _, messages = process.communicate(timeout=120)
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
    assert process.returncode == 130
    assert "Traceback" not in messages
    assert [summary["status"] for summary in summaries()] == ["interrupted"] * at_once
    for path in Path("out").rglob("config.yaml"):
        rounds = load_run(path.parent).summary["rounds"] + 2
        again = [f"output_dir={path.parent}", "resume=true", f"rounds={rounds}"]
        settings = load_settings(again, ConfigSource(config_path=path.parent))
        assert run(settings, report=False).status == "completed"


def test_only_a_run_that_nobody_writes_is_marked_interrupted(tmp_path):
    with RunDirectory(tmp_path / "run", {"rounds": 1}) as directory:
        mark_interrupted(directory.path)
        assert load_run(directory.path).status == "running"
        directory.complete({})
    mark_interrupted(directory.path)
    assert load_run(directory.path).status == "completed"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["sead=0,1"], "Did you mean 'seed'"),
        (["partition=segregated,iid", "partition.alpha=0.9"], "no setting partition.alpha with"),
        (["regularizer=none,fairtorhc"], "Did you mean 'fairtorch'"),
        (["rounds=1,0"], "rounds must be"),
        (["+colour=red,blue"], "colour"),
        (["seed=0,(1"], "Cannot read the override"),
        (["seed=range(0)"], "no jobs"),
        (["seed=range(1000000000)"], "more than 100,000 jobs"),
        (["seed=interval(0,1)"], "does not support"),
        (["seed=0,1", "output_dir=a,b"], "one value for the whole sweep"),
        (["seed=0,1", "output_dir=a${seed}"], "the same for all jobs"),
        (["seed=0,1", "resume=true"], "needs output_dir"),
        (["hydra/launcher=slurm"], "There is no hydra/launcher=slurm"),
        (["hydra.launcher.n_jobs=2"], "hydra.launcher.n_jobs"),
        (["hydra/launcher=joblib", "hydra.launcher.n_jobs=0", "output_dir=a"], "cannot be 0"),
        (["hydra.sweep.dir=a"], "output_dir"),
    ],
)
def test_bad_input_is_refused_before_any_job(capsys, overrides, message):
    assert main(["run", "-m", *overrides]) == 2
    assert message in capsys.readouterr().err
    assert names_in(".") == ["mine"]
