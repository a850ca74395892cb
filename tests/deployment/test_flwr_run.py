"""`flwr run` with the checkout's app and the example, and the commands of docker/."""

import io
import shlex
import shutil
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
from fl_fair.cli.main import main
from fl_fair.experiments import server_app
from fl_fair.experiments.config import load_settings
from fl_fair.experiments.flwr_run import read_run_config
from fl_fair.federation.sites.services import Services, free_ports
from tests.deployment.federations import (
    CHECKOUT,
    PATIENCE,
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
        "privacy": "none",
        "rounds": "3",
        "seed": 0,
        "output_dir": "Anna's runs/a=1, (b) ${c}",
        "resume": True,
        "overrides": """regularizer.beta=2 "bound.local_budget={0: 0.01}" """,
    }
    assert given.keys() == UNSET.keys()
    assert read_run_config(given, simulation=False) == load_settings(
        [
            *("data=synthetic", "partition=dirichlet", "partition.clients=5", "federation.nodes=5"),
            *("model=logistic", "regularizer=equalized_odds", "strategy=fairfed"),
            *("reweighing=local", "postprocess=budget", "rounds=3", "runtime=processes"),
            *('output_dir="Anna\'s runs/a=1, (b) \\${c}"', "resume=true"),
            *("regularizer.beta=2", "bound.local_budget={0:0.01}"),
        ]
    )


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"rounds": 0}, "rounds must be at least 1"),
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


@pytest.fixture
def services(tmp_path):
    with chdir(tmp_path), Services() as services:
        yield services


@pytest.mark.processes
def test_the_commands_of_the_compose_file(services, tmp_path, capsys, monkeypatch):
    """Only what a container would provide is replaced: host names, ports and mounts."""
    files, (port,) = write_sites(tmp_path / "sites"), map(str, free_ports(1))
    (files / "site-c.csv").unlink()
    monkeypatch.setattr(server_app, "write_report", id)

    def local(text):
        text = text.replace("superlink:8000", "127.0.0.1:8000").replace("8000", port)
        return text.replace("/runs", str(tmp_path))

    definitions = COMPOSE["services"]
    link = services.start("superlink", *shlex.split(local(definitions["superlink"]["command"])))
    wait_for(lambda: link.check_running() or "Listening" in link.output(), "the SuperLink")
    health = map(local, definitions["superlink"]["healthcheck"]["test"][2:])
    subprocess.run([sys.executable, *health], check=True)
    for site in SITES[:2]:
        assert definitions[site]["volumes"][0].endswith(f"/{site}:/site:ro")
        (folder := tmp_path / site).mkdir()
        policy = local((CHECKOUT / "docker" / "policy.yaml").read_text())
        (folder / "policy.yaml").write_text(policy.replace("site-a", site).replace("~", "."))
        shutil.copy(tmp_path / "study" / "ca.crt", folder)
        shutil.copy(files / f"{site}.csv", folder / "rows.csv")
        command = shlex.split(definitions[site]["command"].replace("/site", str(folder)))
        capsys.readouterr()
        assert main([*command[1:], "--public-key"]) == 0
        (tmp_path / f"{site}.pub").write_text(capsys.readouterr().out)
        assert main(["coordinator", "study", "--admit", f"{site}.pub"]) == 0
        services.start(site, *command)

    submit = ["run", "runtime=sites", "runtime.folder=study", *TABLE, "rounds=1"]
    submit += [f"federation.node_timeout={PATIENCE}"]
    assert main([*submit, "output_dir=run"]) == 0
    alike = [f"data.path={files}", "rounds=1", "federation.secure=weights"]
    expected = one_by_one(tmp_path / "expected", *TABLE, *alike)
    assert numbers(tmp_path / "run") == numbers(expected.path)

    (tmp_path / "site-b" / "rows.csv").write_text("61.5,astronaut,F,1\n48.25,cook,M,0\n")
    assert main([*submit, "output_dir=headless"]) == 2
    output = capsys.readouterr().err
    assert "site-b" in output
    assert "has no column 'approved'" in output
    assert "astronaut" not in output
    assert not (tmp_path / "headless").exists()
