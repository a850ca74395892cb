"""`runtime=processes`, with real SuperLinks and SuperNodes."""

import re
import stat
from types import SimpleNamespace

import psutil
import pytest
import yaml

import fl_fair as ff
from fl_fair.federation.sites.services import Services, free_ports
from tests.deployment.federations import (
    NODE,
    SITES,
    TABLE,
    Launcher,
    finish,
    one_by_one,
    write_policy,
    write_sites,
)

pytestmark = pytest.mark.processes


@pytest.fixture(scope="module")
def federation(tmp_path_factory):
    """Three sites over TLS. A stranger knocks in round 1, and site-b is killed after it."""
    folder = tmp_path_factory.mktemp("three sites")
    write_sites(folder / "sites")
    (port,) = free_ports(1)
    runtime = ["runtime=processes", "runtime.tls=true", f"runtime.port={port}"]
    with Launcher(folder, *TABLE, "data.path=sites", "rounds=3", *runtime) as launcher:
        launcher.wait_for(lambda: len(launcher.running(NODE)) == 3, "the nodes started")
        (scratch,) = (path.parent for path in launcher.temporary.glob("fl-fair-*/coordinator"))
        policies = [yaml.safe_load(path.read_text()) for path in sorted(scratch.glob("*.yaml"))]
        private = [scratch, *scratch.glob("*/*key"), *scratch.glob("*/secret")]
        modes = [stat.S_IMODE(path.stat().st_mode) for path in private]
        victim = next(p for p in launcher.running("site") if p.cmdline()[-1].endswith("-1.yaml"))

        # Stopped, it holds the run up until the stranger has been refused.
        launcher.wait_for((scratch / "site-1" / ".accepted").exists, "site-b connected")
        victim.suspend()
        with Services() as services:
            own = {"superlink": f"127.0.0.1:{port}", "certificate": policies[0]["certificate"]}
            policy = write_policy(folder / "sites", "site-a", **own).rename(folder / "site-a.yaml")
            (folder / "site-a.csv").touch()
            stranger = services.python("the stranger", "-m", "fl_fair", "site", policy)
            refusal = finish(stranger)
        listening = {
            connection.laddr
            for process in launcher.running("coordinator") + launcher.running(NODE)
            for connection in process.net_connections()
            if connection.status == psutil.CONN_LISTEN
        }
        victim.resume()

        launcher.wait_for_round(1)
        victim.kill()
        status = launcher.finish()
    return SimpleNamespace(**locals())


def test_a_full_round_has_the_counts_of_the_in_process_run(federation, tmp_path):
    expected = one_by_one(tmp_path, *TABLE, f"data.path='{federation.folder}/sites'", "rounds=1")
    assert ff.load_run(federation.launcher.path).counts[0].to_dict() == expected.counts[0].to_dict()


def test_each_node_is_given_its_own_file(federation):
    assert [(policy["name"], policy["data"]) for policy in federation.policies] == [
        (site, f"{federation.folder}/sites/{site}.csv") for site in SITES
    ]


def test_the_keys_are_private_and_nothing_listens_beyond_loopback(federation):
    # The SuperLink's key and secret, and each site's.
    assert federation.modes == [0o700] + [0o600] * 8
    assert [address.ip for address in federation.listening] == ["127.0.0.1"] * 4
    assert ("127.0.0.1", federation.port) in federation.listening


def test_an_unregistered_node_is_refused(federation):
    assert federation.stranger.exit_status == 1
    assert "Connected" not in federation.refusal
    assert "has not admitted this site's key" in federation.refusal


def test_the_run_outlives_a_killed_node_and_says_so(federation):
    launcher = federation.launcher
    run = ff.load_run(launcher.path)
    assert (federation.status, run.status) == (0, "completed")
    assert run.summary["partial_rounds"] in ([2, 3], [3])
    assert run.summary["clients_missing"] == ["site-b"]
    assert run.summary["coverage"] == pytest.approx(600 / 900)
    assert "partial: covers 66.6% of the rows" in launcher.stdout
    assert re.search(r"round 3 .*without site-b.*no longer connected", launcher.stderr)
    assert (launcher.path / "report.html").exists()


def test_only_the_logs_of_a_troubled_run_are_left(federation):
    launcher = federation.launcher
    assert launcher.survivors() == []
    (logs,) = launcher.temporary.glob("fl-fair-*")
    assert str(logs) in launcher.stderr
    assert {path.suffix for path in logs.rglob("*.*")} == {".log"}
