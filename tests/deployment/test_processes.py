"""`runtime=processes`, with real SuperLinks and SuperNodes."""

import re
import stat
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import fl_fair as ff
from fl_fair.federation.runtimes._deployment import write_node_key
from fl_fair.federation.runtimes._services import Services, free_ports
from tests.deployment.federations import (
    CHECKOUT,
    SITES,
    TABLE,
    Launcher,
    finish,
    numbers,
    one_by_one,
    write_sites,
)

pytestmark = pytest.mark.processes

HEART = CHECKOUT.parent / "shared" / "data" / "heart"


def argument(process, flag):
    command = process.cmdline()
    return command[command.index(flag) + 1]


@pytest.fixture(scope="module")
def federation(tmp_path_factory):
    """Three sites over TLS. A stranger knocks in round 1, and site-b is killed in round 2."""
    folder = tmp_path_factory.mktemp("three sites")
    write_sites(folder / "sites")
    (port,) = free_ports(1)
    runtime = ["runtime=processes", "runtime.tls=true", f"runtime.port={port}"]
    with Launcher(folder, *TABLE, "data.path=sites", "rounds=2", *runtime) as launcher:
        launcher.wait_for(lambda: launcher.running("flwr-serverapp"), "the server started")
        nodes = {argument(n, "--node-config"): n for n in launcher.running("flower-supernode")}
        (scratch,) = launcher.temporary.glob("fl-fair-*")
        modes = {p.name: stat.S_IMODE(p.stat().st_mode) for p in [scratch, *scratch.glob("*.key")]}
        listening = {
            connection.laddr
            for program in ("flower-superlink", "flower-supernode", "flower-superexec")
            for process in launcher.running(program)
            for connection in process.net_connections()
            if connection.status == psutil.CONN_LISTEN
        }
        with Services() as services:
            write_node_key(services.scratch / "stranger.key")
            stranger = services.start(
                "the stranger",
                "flower-supernode",
                *("--superlink", f"127.0.0.1:{port}", "--port", *free_ports(1)),
                *("--root-certificates", scratch / "ca.crt"),
                *("--auth-supernode-private-key", services.scratch / "stranger.key"),
            )
            refusal = finish(stranger)

        launcher.wait_for_round(1)
        (victim,) = (node for config, node in nodes.items() if "site-b" in config)
        earlier = set(launcher.running("flwr-clientapp"))
        launcher.wait_for(
            lambda: (
                (set(launcher.running("flwr-clientapp")) - earlier)
                & set(victim.children(recursive=True))
            ),
            "site-b began round 2",
        )
        victim.kill()
        status = launcher.finish()
    return SimpleNamespace(**locals())


def test_a_full_round_has_the_counts_of_the_in_process_run(federation, tmp_path):
    expected = one_by_one(tmp_path, *TABLE, f"data.path='{federation.folder}/sites'", "rounds=1")
    assert ff.load_run(federation.launcher.path).counts[0].to_dict() == expected.counts[0].to_dict()


def test_each_node_is_given_its_own_file(federation):
    assert sorted(federation.nodes) == [
        f'data-path="{federation.folder}/sites/{site}.csv" name="{site}"' for site in SITES
    ]


def test_the_keys_are_private_and_nothing_listens_beyond_loopback(federation):
    keys = ["server.key", "node-0.key", "node-1.key", "node-2.key"]
    assert federation.modes == {federation.scratch.name: 0o700} | dict.fromkeys(keys, 0o600)
    assert [address.ip for address in federation.listening] == ["127.0.0.1"] * 4
    assert ("127.0.0.1", federation.port) in federation.listening


def test_an_unregistered_node_is_refused(federation):
    assert federation.stranger.exit_status == 1
    assert "SuperNode ID" not in federation.refusal
    assert "Failed to activate SuperNode" in federation.refusal


def test_the_run_outlives_a_killed_node_and_says_so(federation):
    launcher = federation.launcher
    run = ff.load_run(launcher.path)
    assert (federation.status, run.status) == (0, "completed")
    assert run.summary["partial_rounds"] == [2]
    assert run.summary["clients_missing"] == ["site-b"]
    assert run.summary["coverage"] == pytest.approx(600 / 900)
    assert "partial: covers 66.6% of the rows" in launcher.stdout
    assert re.search(r"round 2 .*without site-b.*no longer connected", launcher.stderr)
    assert (launcher.path / "report.html").exists()


def test_only_the_logs_of_a_troubled_run_are_left(federation):
    launcher = federation.launcher
    assert launcher.survivors() == []
    (logs,) = launcher.temporary.glob("fl-fair-*")
    assert str(logs) in launcher.stderr
    assert {path.suffix for path in logs.rglob("*.*")} == {".log"}


@pytest.mark.skipif(not HEART.is_dir(), reason="needs the Heart Disease files")
def test_the_four_hospitals_run_over_tls(tmp_path):
    settings = ["data=heart", f"data.path='{HEART}'", "rounds=1"]
    with Launcher(tmp_path, *settings, "runtime=processes", "runtime.tls=true") as launcher:
        launcher.wait_for(lambda: launcher.running("flwr-serverapp"), "the server started")
        configs = [argument(node, "--node-config") for node in launcher.running("flower-supernode")]
        assert launcher.finish() == 0, launcher.stderr
    assert sorted(Path(config.split('"')[1]) for config in configs) == sorted(HEART.glob("*.data"))
    assert numbers(launcher.path) == numbers(one_by_one(tmp_path / "expected", *settings).path)
    assert (launcher.survivors(), list(launcher.temporary.glob("fl-fair-*"))) == ([], [])
