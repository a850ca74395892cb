"""`flwr run`: the checkout's app and the example, in simulation and as docker/ deploys them."""

import io
import re
import shlex
import subprocess
import sys
import tomllib
import zipfile
from contextlib import chdir, suppress

import httpx
import pytest
import yaml
from flwr.cli.build import build_fab_from_files

import fl_fair as ff
from fl_fair.experiments.config import load_settings
from fl_fair.experiments.flwr_run import read_run_config
from fl_fair.federation.runtimes._services import Services, free_ports
from tests.deployment.federations import (
    CHECKOUT,
    SITES,
    SYNTHETIC,
    TABLE,
    finish,
    numbers,
    one_by_one,
    wait_for,
    write_sites,
)

PROJECT = (CHECKOUT / "pyproject.toml").read_text()
UNSET = tomllib.loads(PROJECT)["tool"]["flwr"]["app"]["config"]
COMPOSE = yaml.safe_load((CHECKOUT / "docker" / "compose.yaml").read_text())


def test_the_run_config_has_no_defaults_of_its_own():
    assert set(UNSET.values()) == {""}
    assert read_run_config(UNSET, simulation=True) == load_settings(["runtime=ray"])


@pytest.mark.parametrize("name", ["résultats", "1e3", "null"])
def test_the_run_configs_output_dir_is_always_text(name):
    assert read_run_config({"output_dir": name}, simulation=True).output_dir == name


def test_every_key_of_the_run_config_reaches_its_setting():
    given = {
        "data": "synthetic",
        "partition": "dirichlet",
        "clients": 5,
        "nodes": 5,
        "model": "logistic",
        "regularizer": "equalized_odds",
        "strategy": "fairfed",
        "reweighing": "local",
        "postprocess": "budget",
        "rounds": "3",
        "seed": 0,
        "output_dir": "Anna's runs/a=1, (b) ${c}",
        "resume": True,
        "overrides": """regularizer.beta=2 "bound.local_budget={0: 0.1}" """,
    }
    assert given.keys() == UNSET.keys()
    assert read_run_config(given, simulation=False) == load_settings(
        [
            *("data=synthetic", "partition=dirichlet", "partition.clients=5", "federation.nodes=5"),
            *("model=logistic", "regularizer=equalized_odds", "strategy=fairfed"),
            *("reweighing=local", "postprocess=budget", "rounds=3", "runtime=processes"),
            *('output_dir="Anna\'s runs/a=1, (b) \\${c}"', "resume=true"),
            *("regularizer.beta=2", "bound.local_budget={0:0.1}"),
        ]
    )


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"rounds": 0}, "rounds must be a whole number"),
        ({"model": "cnn"}, "Choose from: logistic, mlp"),
        ({"overrides": "round=3"}, "Did you mean 'rounds'"),
        ({"overrides": "seed='1"}, "No closing quotation"),
        ({"overrides": "runtime.tls=true"}, "Leave out runtime.tls=true"),
    ],
)
def test_a_bad_run_config_is_refused(given, message):
    with pytest.raises(ff.InputError, match=message):
        read_run_config(UNSET | given, simulation=True)


def test_the_bundle_holds_no_code_and_no_results():
    names = ["LICENSE", "fl_fair/errors.py", "conf/config.yaml", "my-run/summary.json"]
    files = dict.fromkeys(names, b"") | {"pyproject.toml": PROJECT.encode()}
    bundle = zipfile.ZipFile(io.BytesIO(build_fab_from_files(files)[0]))
    assert sorted(bundle.namelist()) == [".info/CONTENT", "LICENSE", "pyproject.toml"]


def wait_until_healthy(port):
    def is_healthy():
        with suppress(httpx.HTTPError):
            return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success

    wait_for(is_healthy, "the SuperLink")


@pytest.fixture(scope="module")
def simulation(tmp_path_factory):
    """The SuperLink that `flwr run` would start, and would give only 15 seconds to do so."""
    folder = tmp_path_factory.mktemp("superlink")
    (port,) = free_ports(1)

    def flwr_run(app, config):
        local = f"FLWR_LOCAL_SUPERLINK_HTTP_API_PORT={port}"
        command = ["env", local, "flwr", "run", app, "--stream", "--run-config", config]
        return finish(services.start("flwr run", *command))

    with Services() as services:
        with chdir(folder):
            services.start(
                "the SuperLink",
                *("flower-superlink", "--insecure", "--simulation", "--port", port),
                "--disable-runtime-dependency-installation",
            )
        wait_until_healthy(port)
        yield folder, flwr_run


@pytest.mark.processes
def test_the_checkout_runs_in_simulation(simulation, tmp_path):
    folder, flwr_run = simulation
    output = flwr_run(CHECKOUT, f'rounds=2 output_dir="run" overrides="{" ".join(SYNTHETIC)}"')
    assert f"Writing to {folder / 'run'}" in output
    assert "warning:" not in output
    expected = one_by_one(tmp_path, *SYNTHETIC, "rounds=2")
    assert numbers(folder / "run") == numbers(tmp_path)
    files = {path.name for path in (folder / "run").iterdir()}
    assert files == {path.name for path in expected.path.iterdir()} | {"report.html"}


@pytest.mark.processes
def test_the_example_finds_the_disparity_that_its_branches_mask(simulation):
    folder, flwr_run = simulation
    output = flwr_run(CHECKOUT / "examples" / "monitor-app", "rounds=2")
    run = ff.load_run(folder / "outputs" / "monitor-app")
    assert (run.status, run.counts[-1].clients) == ("completed", ("branch 0", "branch 1"))
    assert run.summary["global_disparity"] < 0.002 < 0.03 < run.summary["masked"]
    assert f"masked: {run.summary['masked']:.4f}" in output


@pytest.fixture
def services(tmp_path):
    with chdir(tmp_path), Services() as services:
        yield services


@pytest.mark.processes
def test_the_commands_of_the_compose_file(services, tmp_path):
    """Only what a container would provide is replaced: host names, ports and mounts."""
    sites = write_sites(tmp_path / "sites")
    app = tmp_path / "app"
    app.mkdir()
    for name in ("pyproject.toml", "LICENSE"):
        (app / name).write_bytes((CHECKOUT / name).read_bytes())
    port, *node_ports = map(str, free_ports(4))

    def local(text):
        text = re.sub(r"superlink(?=:)|0\.0\.0\.0", "127.0.0.1", text).replace("8000", port)
        return text.replace("/data/", f"{sites}/").replace("/app", str(app))

    definitions = COMPOSE["services"]
    services.start("superlink", *map(local, shlex.split(definitions["superlink"]["command"])))
    health = [*map(local, definitions["superlink"]["healthcheck"]["test"][1:])]
    health[0] = sys.executable
    wait_until_healthy(port)
    subprocess.run(health, check=True)
    for site, node_port in zip(SITES, node_ports, strict=True):
        (mount,) = definitions[site]["volumes"]
        assert mount["read_only"]
        assert mount["target"] in definitions[site]["command"]
        command = definitions[site]["command"].replace("9094", "NODE")
        services.start(site, *(local(a).replace("NODE", node_port) for a in shlex.split(command)))

    home = tmp_path / "home"
    home.mkdir()
    (home / "config.toml").write_text(local((CHECKOUT / "docker" / "config.toml").read_text()))

    def submit(name, *overrides):
        config = f'rounds=1 output_dir="{name}" overrides="{" ".join(overrides)}"'
        entrypoint = map(local, shlex.split(definitions["submit"]["entrypoint"]))
        command = ["env", f"FLWR_HOME={home}", *entrypoint, "--run-config", config]
        return finish(services.start("submit", *command))

    # The server is told of no file, and the nodes ignore the one that it names.
    output = submit("run", *TABLE, "data.path=elsewhere.csv")
    assert "Saved in" in output
    expected = one_by_one(tmp_path / "expected", *TABLE, f"data.path={sites}", "rounds=1")
    assert numbers(tmp_path / "run") == numbers(expected.path)

    (sites / "site-b.csv").write_text("61.5,astronaut,F,1\n48.25,cook,M,0\n")
    output = submit("headless", *TABLE)
    assert "site-b" in output
    assert "has no column 'approved'" in output
    assert "astronaut" not in output
    assert not (tmp_path / "headless").exists()
