"""What the product hands to Ray and to Flower's programs. Both are mocks, so nothing is started."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

import fl_fair as ff
from fl_fair.federation.runtimes import processes
from fl_fair.federation.sites import services
from tests.small_runs import small_run

SWITCHES = (
    *("FLWR_TELEMETRY_ENABLED", "FLWR_DISABLE_UPDATE_CHECK", "RAY_USAGE_STATS_ENABLED"),
    *("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION"),
    *("no_proxy", "NO_PROXY"),
)


class Enough(BaseException):
    """Ends a run once the mock has seen what it needs."""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A user's plain environment, without the switches that the caller of pytest may have set."""
    for name in SWITCHES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


@pytest.fixture
def ray(monkeypatch):
    seen = SimpleNamespace(resources={"CPU": 2}, stopped=False)

    def init(address, **options):
        seen.address, seen.options, seen.environment = address, options, dict(os.environ)
        seen.home_files = {path.name: path.read_text() for path in Path.home().iterdir()}
        signal.signal(signal.SIGTERM, signal.SIG_IGN)

    def run_simulation(*arguments, **options):
        seen.later_home, seen.on_sigterm = Path.home(), signal.getsignal(signal.SIGTERM)
        raise Enough

    mock = SimpleNamespace(
        init=init,
        nodes=lambda: [{"Alive": True, "Resources": seen.resources}],
        shutdown=lambda: setattr(seen, "stopped", True),
    )
    monkeypatch.setitem(sys.modules, "ray", mock)
    simulation = SimpleNamespace(run_simulation=run_simulation)
    monkeypatch.setitem(sys.modules, "flwr.simulation", simulation)
    backend = SimpleNamespace(RayBackend=SimpleNamespace(terminate=None))
    monkeypatch.setitem(sys.modules, "flwr.server.superlink.fleet.vce.backend.raybackend", backend)
    return seen


def test_a_local_ray_stays_on_loopback_and_asks_nobody(ray, home, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "auto")
    before = dict(os.environ)
    with pytest.raises(Enough):
        small_run(tmp_path / "run", "runtime=ray")
    assert (ray.address, ray.options["include_dashboard"]) == ("local", False)
    assert ray.environment["RAY_USAGE_STATS_ENABLED"] == "0"
    assert ray.environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    assert ray.home_files == {"ray_bootstrap_config.yaml": "{}\n"}
    assert ray.environment["USERPROFILE"] == ray.environment["HOME"]  # which Windows reads
    assert (ray.later_home, list(home.iterdir())) == (home, [])
    assert ray.on_sigterm is signal.default_int_handler
    assert ray.stopped
    assert dict(os.environ) == before


def test_a_missing_ray_is_named_with_another_runtime(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(ff.InputError, match=r"needs Ray.*Windows.*runtime=inprocess"):
        small_run(tmp_path / "ray", "runtime=ray")
    small_run(tmp_path / "run", "runtime=inprocess", "rounds=1")
    assert ff.load_run(tmp_path / "run").status == "completed"


def test_a_cluster_is_joined_by_its_address(ray, home, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as head:
        address = f"127.0.0.1:{head.getsockname()[1]}"
        with pytest.raises(Enough):
            small_run(tmp_path / "run", "runtime=ray", f"runtime.address={address}")
    assert (ray.address, ray.environment["RAY_USAGE_STATS_ENABLED"]) == (address, "0")
    assert "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER" not in ray.environment


def test_an_address_where_no_cluster_answers_is_refused_at_once(ray, tmp_path):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"runtime.address=127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(ff.InputError, match=f"No Ray cluster answers at {address}"):
            small_run(tmp_path / "run", "runtime=ray", address)


@pytest.mark.parametrize("override", ["training.threads=3", "runtime.client_gpus=0.5"])
def test_a_client_that_fits_no_machine_is_refused(ray, override, tmp_path):
    with pytest.raises(ff.InputError, match="room for one client"):
        small_run(tmp_path / "run", "runtime=ray", override)


def test_importing_the_apps_switches_flowers_telemetry_off():
    code = (
        "import fl_fair.experiments.client_app, sys, flwr.supercore.telemetry as telemetry;"
        "print(telemetry.FLWR_TELEMETRY_ENABLED, *{'torch', 'pandas', 'scipy', 'hydra', 'ray'}"
        " & sys.modules.keys())"
    )
    # The same line shows that a new client process starts without the heavy libraries.
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "0\n"


@pytest.mark.parametrize("tls", [False, True])
def test_flowers_programs_stay_on_loopback_and_ask_nobody(tls, tmp_path, monkeypatch):
    started = []

    def service(name, command, log, environment):
        started.append((command[4], Path(command[5]), environment))
        return SimpleNamespace(check_running=list, ask_to_stop=list, wait=list)

    def wait_for(superlink, **options):
        (_, folder, _), *sites = started
        assert (folder / "server.key").exists() == tls
        for _, path, _ in sites:
            policy = yaml.safe_load(path.read_text())
            assert policy["superlink"].startswith("127.0.0.1:")
            assert ("certificate" in policy) == tls
        raise Enough

    monkeypatch.setattr(services, "Service", service)
    monkeypatch.setattr(processes, "wait_for", wait_for)
    monkeypatch.setenv("NO_PROXY", "intranet")
    with pytest.raises(Enough):
        small_run(tmp_path / "run", "runtime=processes", f"runtime.tls={tls}")

    assert [command for command, _, _ in started] == ["coordinator"] + ["site"] * 3
    for _, _, environment in started:
        assert environment["FLWR_TELEMETRY_ENABLED"] == "0"
        assert environment["FLWR_DISABLE_UPDATE_CHECK"] == "1"
        assert environment["no_proxy"] == "intranet,127.0.0.1"
