"""How a run ends, short of starting Flower: the keeper, signals and bad input."""

import errno
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import fl_fair as ff
from fl_fair.cli.main import main
from fl_fair.federation.sites.services import Services
from fl_fair.report import pages
from tests.deployment.federations import is_alive, wait_for
from tests.small_runs import SMALL, small_run

# As a SuperNode does, it starts a helper in a session of its own, and does not clean up.
NODE = """
import os, subprocess, sys, time
sleep = [sys.executable, "-c", "import time; time.sleep(600)"]
print(os.getpid(), subprocess.Popen(sleep, start_new_session=True).pid, flush=True)
time.sleep(600)
"""
LAUNCHER = """
import sys, time
from fl_fair.federation.sites.services import Services
with Services() as services:
    node = services.start("node", sys.executable, "-c", sys.argv[1])
    while not node.output().endswith("\\n"):
        node.check_running()
        time.sleep(0.05)
    print(node.output().strip(), services.scratch, flush=True)
    time.sleep(600)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere an orphan has to be seen in time")
def test_a_killed_node_takes_its_helpers_with_it():
    with Services() as services:
        service = services.start("The node", sys.executable, "-c", NODE)
        wait_for(lambda: service.output().endswith("\n"), "the node")
        node, helper = (psutil.Process(int(pid)) for pid in service.output().split())
        node.kill()
        wait_for(lambda: service.exit_status, "the keeper")
        assert not is_alive(helper)
        with pytest.raises(ff.RunError, match="The node stopped with exit status 137"):
            service.check_running()


def test_a_killed_launcher_leaves_no_process_and_no_key():
    command = [sys.executable, "-c", LAUNCHER, NODE]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:
        _, _, scratch = parent.stdout.readline().decode().strip().split(maxsplit=2)
        family = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
    assert len(family) == 3
    wait_for(lambda: not any(map(is_alive, family)), "the processes to end")
    assert not Path(scratch).exists()


def test_a_port_in_use_is_named_and_nothing_is_left(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert main(["run", *SMALL, "runtime=processes", f"runtime.port={port}"]) == 2
    assert f"port {port}: Address already in use" in capsys.readouterr().err
    assert list(tmp_path.glob("outputs/*")) == []


@pytest.mark.parametrize(
    ("override", "message"),
    [("runtime.port=70000", "from 1 to 65535"), ("runtime.tls=maybe", "runtime.tls .* boolean")],
)
def test_bad_options_are_refused(override, message, tmp_path):
    with pytest.raises(ff.InputError, match=message):
        small_run(tmp_path, "runtime=processes", override)


def test_more_nodes_than_memory_are_refused(tmp_path, monkeypatch):
    memory = psutil.virtual_memory()._replace(total=2**30)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    with pytest.raises(ff.InputError, match="for 3 nodes, and this machine has 1 GB"):
        small_run(tmp_path, "runtime=processes")


def test_a_full_disk_is_named_though_the_summary_cannot_say_so(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def fill_disk(result):
        monkeypatch.setattr(os, "fsync", fail)

    with pytest.raises(ff.RunError, match=r"counts\.jsonl: No space left on device"):
        small_run(tmp_path / "run", on_round=fill_disk)
    assert len(ff.load_run(tmp_path / "run").counts) == 1


def test_sigterm_ends_a_run_as_ctrl_c_does(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        small_run(tmp_path, on_round=lambda result: signal.raise_signal(signal.SIGTERM))
    run = ff.load_run(tmp_path)
    assert (run.status, len(run.counts)) == ("interrupted", 1)
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


def test_a_failure_to_draw_loses_nothing_and_resuming_draws(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pages, "write_run_report", lambda run: 1 / 0)
        with pytest.warns(ff.FlFairWarning, match="The run is saved.*ZeroDivisionError"):
            assert small_run(tmp_path, report=True).status == "completed"
    small_run(tmp_path, "resume=true", report=False)
    assert not (tmp_path / "report.html").exists()
    small_run(tmp_path, "resume=true", report=True)
    assert (tmp_path / "report.html").exists()
