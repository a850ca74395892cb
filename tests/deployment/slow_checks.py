"""Too slow for every run of the suite, so pytest collects this file only when it is named."""

import re
import signal
import subprocess
import sys
from contextlib import chdir
from tempfile import TemporaryDirectory
from textwrap import dedent

import psutil
import pytest

import fl_fair as ff
from fl_fair.federation.isolation import quiet_ray
from fl_fair.federation.runtimes._services import Services, free_ports
from tests.deployment import test_flwr_run
from tests.deployment.federations import (
    CHECKOUT,
    SYNTHETIC,
    TABLE,
    Launcher,
    finish,
    numbers,
    one_by_one,
    wait_for,
    write_sites,
)

pytestmark = pytest.mark.processes


def test_a_killed_launcher_leaves_nothing_and_its_run_resumes(tmp_path):
    # Real nodes send validation counts only on request, and a simulation's always do.
    settings = [*SYNTHETIC, "rounds=2", "postprocess=budget", "training.validate=true"]
    with Launcher(tmp_path, *settings, "runtime=processes", "runtime.tls=true") as launcher:
        launcher.wait_for_round(1)
        launcher.process.kill()
        wait_for(lambda: not launcher.survivors(), "the federation to end")
    assert list(launcher.temporary.glob("fl-fair-*")) == []
    assert len(ff.load_run(launcher.path).counts) == 1

    again = [*settings, "runtime=processes", "runtime.tls=true", "resume=true"]
    with Launcher(tmp_path, *again) as launcher:
        assert launcher.finish() == 0, launcher.stderr
    expected = one_by_one(tmp_path / "expected", *settings)
    assert numbers(launcher.path) == numbers(expected.path)
    assert ff.load_run(launcher.path).summary["postprocessed"] == expected.summary["postprocessed"]


@pytest.mark.skipif(
    [name for name, link in psutil.net_if_stats().items() if link.isup] != ["lo"],
    reason="a Ray cluster listens on every interface, so this needs a network of loopback alone",
)
def test_a_ray_head_and_worker_give_the_same_counts(tmp_path):
    (port,) = free_ports(1)
    # Ray would replace 127.0.0.1 with what it takes for the machine's outer address.
    address = f"127.0.0.2:{port}"
    with quiet_ray(local=True), TemporaryDirectory() as session, Services() as services:

        def start(ip, *arguments):
            several_nodes = ["env", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=1"]  # Linux's default
            command = ["ray", "start", "--block", f"--node-ip-address={ip}", *arguments]
            service = services.start(ip, *several_nodes, *command)
            wait_for(lambda: service.check_running() or "started" in service.output(), ip)

        # In a folder of its own, the head leaves no address for a later `ray.init()` to find.
        head = ["--head", f"--port={port}", f"--temp-dir={session}", "--include-dashboard=false"]
        # It has no CPU to give, so every client has to run on the worker.
        start("127.0.0.2", *head, "--num-cpus=0")
        start("127.0.0.3", f"--address={address}", "--num-cpus=1")
        settings = [*SYNTHETIC, "rounds=2"]
        with Launcher(tmp_path, *settings, "runtime=ray", f"runtime.address={address}") as launcher:
            assert launcher.finish() == 0, launcher.stderr
    assert numbers(launcher.path) == numbers(one_by_one(tmp_path / "expected", *settings).path)


def test_ctrl_c_while_the_nodes_start_leaves_nothing(tmp_path):
    with Launcher(tmp_path, *SYNTHETIC, "runtime=processes") as launcher:
        launcher.wait_for(lambda: launcher.running("flower-supernode"), "a node started")
        launcher.process.send_signal(signal.SIGINT)
        assert launcher.finish() == 130
    assert (launcher.survivors(), list(launcher.temporary.glob("fl-fair-*"))) == ([], [])
    assert not launcher.path.exists()


def test_a_killed_superlink_fails_the_run(tmp_path):
    with Launcher(tmp_path, *SYNTHETIC, "runtime=processes") as launcher:
        launcher.wait_for(lambda: launcher.running("flwr-clientapp"), "a client started")
        launcher.running("flower-superlink")[0].kill()
        assert launcher.finish() == 1
    assert "error: The SuperLink" in launcher.stderr
    assert launcher.survivors() == []


def test_sites_whose_columns_differ_exit_with_2(tmp_path):
    sites = write_sites(tmp_path / "sites")
    (sites / "site-c.csv").unlink()
    (sites / "site-b.csv").write_text("income,sex,approved\n" + "5,M,0\n6,F,1\n" * 20)
    with Launcher(tmp_path, *TABLE, "data.path=sites", "runtime=processes") as launcher:
        assert launcher.finish() == 2
    assert re.search(r"columns differ.*'job'.*'site-a'.*not at 'site-b'", launcher.stderr)
    assert launcher.survivors() == []
    assert not launcher.path.exists()


def test_the_manuals_commands_for_sites_across_machines(tmp_path):
    """Its text is run as it stands, but for the host, the ports and the site's file."""
    manual = (CHECKOUT / "docs" / "deployment.md").read_text()
    section = manual.split("## Sites across machines")[1].split("\n## ")[0]
    port, node_port = free_ports(2)
    for theirs, ours in {
        "superlink.example.org:": "127.0.0.1:",
        "0.0.0.0": "127.0.0.1",
        "8000": str(port),
        "/absolute/path/to": str(tmp_path),
        "/data/loans.csv": str(write_sites(tmp_path / "sites") / "site-a.csv"),
        "flower-supernode": f"flower-supernode --port {node_port}",
        "flwr run .": f"flwr run {CHECKOUT}",
        "nodes=4": "nodes=1 rounds=1",
    }.items():
        section = section.replace(theirs, ours)
    blocks = re.findall(r"```\w+\n(.*?)```", section, flags=re.DOTALL)
    certificates, superlink, connection, node, submit = map(dedent, blocks)
    make_key, register = re.findall(r"`((?:ssh-keygen|flwr supernode) .*?)`", section)
    (tmp_path / "config.toml").write_text(connection)

    with chdir(tmp_path), Services() as services:

        def shell(script):
            return services.start(script, "env", f"FLWR_HOME={tmp_path}", "bash", "-ec", script)

        def complete(script):
            output = finish(service := shell(script))
            assert service.exit_status == 0, output
            return output

        complete(f"{certificates}\n{make_key}")
        link = shell(superlink)
        wait_for(lambda: link.check_running() or "running on" in link.output(), "the SuperLink")
        complete(register)
        shell(node)
        output = complete(submit)
    run = ff.load_run(tmp_path / "loans")
    assert (run.status, run.counts[0].clients) == ("completed", ("north",)), output


def test_sigterm_keeps_the_finished_rounds_and_leaves_nothing(tmp_path):
    with Launcher(tmp_path, *SYNTHETIC, "runtime=processes") as launcher:
        launcher.wait_for_round(1)
        launcher.process.send_signal(signal.SIGTERM)
        assert launcher.finish() == 130
    assert (launcher.survivors(), list(launcher.temporary.glob("fl-fair-*"))) == ([], [])
    assert launcher.stderr == "fl-fair: error: interrupted.\n"
    assert ff.load_run(launcher.path).status == "interrupted"
    expected = one_by_one(tmp_path / "expected", *SYNTHETIC, "rounds=1")
    assert numbers(launcher.path) == numbers(expected.path)


simulation = test_flwr_run.simulation


def test_the_scikit_learn_examples_rule_holds_on_new_rows(simulation):
    folder, flwr_run = simulation
    flwr_run(app := CHECKOUT / "examples" / "sklearn-app", "rounds=2")
    line = [sys.executable, "-B", app / "decide.py", folder / "outputs" / "sklearn-app", "1"]
    output = subprocess.run(line, check=True, capture_output=True, text=True).stdout
    model, rule = map(float, re.findall(r"ratio ([\d.]+)", output))
    assert model < 0.7 and rule >= 0.8, output
