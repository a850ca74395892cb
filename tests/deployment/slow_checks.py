"""Too slow for every run of the suite, so pytest collects this file only when it is named."""

import os
import re
import shutil
import signal
import ssl
import subprocess
import sys
import time
from contextlib import chdir, closing
from tempfile import TemporaryDirectory

import httpx
import psutil
import pytest
from flwr.app import Message, RecordDict
from flwr.proto.runtime_pb2 import AcquireTaskRequest
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.superlink.routers.control.router import router as control_router

import fl_fair as ff
from fl_fair.cli.main import main
from fl_fair.federation.isolation import quiet_ray
from fl_fair.federation.runtimes.sites import _PROJECT, connect
from fl_fair.federation.sites.credentials import Coordinator, admit, public_key
from fl_fair.federation.sites.services import Services, free_ports
from tests.data.config import real_data
from tests.deployment import test_flwr_run
from tests.deployment.federations import (
    CHECKOUT,
    NODE,
    PATIENCE,
    SCHEMA,
    SITES,
    SYNTHETIC,
    TABLE,
    Launcher,
    finish,
    is_alive,
    numbers,
    one_by_one,
    wait_for,
    write_policy,
    write_sites,
)

pytestmark = pytest.mark.processes
SUMMED = "federation.secure=weights"  # with which a simulation rounds as real sites do


def test_a_killed_launcher_leaves_nothing_and_its_run_resumes(tmp_path):
    # Real nodes send validation counts only on request, and a simulation's always do.
    settings = [*SYNTHETIC, "rounds=2", "postprocess=budget", "training.validate=true"]
    with Launcher(tmp_path, *settings, "runtime=processes") as launcher:
        launcher.wait_for_round(1)
        launcher.process.kill()
        wait_for(lambda: not launcher.survivors(), "the federation to end")
    assert list(launcher.temporary.glob("fl-fair-*")) == []
    assert len(ff.load_run(launcher.path).counts) == 1

    again = [*settings, "runtime=processes", "resume=true"]
    with Launcher(tmp_path, *again) as launcher:
        assert launcher.finish() == 0, launcher.stderr
    expected = one_by_one(tmp_path / "expected", *settings, SUMMED)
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
        launcher.wait_for(lambda: launcher.running(NODE), "a node started")
        launcher.process.send_signal(signal.SIGINT)
        assert launcher.finish() == 130
    assert (launcher.survivors(), list(launcher.temporary.glob("fl-fair-*"))) == ([], [])
    assert not launcher.path.exists()


def test_a_killed_superlink_fails_the_run(tmp_path):
    with Launcher(tmp_path, *SYNTHETIC, "runtime=processes") as launcher:
        launcher.wait_for_round(1)
        launcher.running("coordinator")[0].kill()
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


def test_the_manuals_four_hospitals(tmp_path):
    """Its text is typed into one shell as it stands, but for a port that is free."""
    files = real_data("heart")
    manual = (CHECKOUT / "docs" / "deployment.md").read_text().split("\n## ")[1]
    manual = manual.replace("8000", str(*free_ports(1)))
    policies, coordinator, training = re.findall(r"```sh\n(.*?)```", manual, flags=re.DOTALL)
    pause = "until test -e go; do sleep 0.2; done\n"
    for file in files.glob("processed.*.data"):
        shutil.copy(file, tmp_path)
    with chdir(tmp_path), Services() as services:
        shell = services.start("bash", "bash", "-ec", policies + coordinator + pause + training)
        wait_for(lambda: shell.check_running() or "Listening" in shell.output(), "the SuperLink")
        (tmp_path / "go").touch()
        output = finish(shell)
    assert shell.exit_status == 0, output
    assert "the site would send" in output and "warning:" not in output
    heart = ["data=heart", f"data.path='{files}'", "rounds=5", SUMMED]
    expected = one_by_one(tmp_path / "expected", *heart)
    assert numbers(tmp_path / "heart") == numbers(expected.path)
    for name in re.findall(r"is in `(.*?)`", manual):
        assert (tmp_path / name).stat().st_size
    assert (tmp_path / "va.log").read_text().endswith("Stopped.\n")


class Study:
    """A coordinator and two sites, started as a user would start them."""

    def __init__(self, folder):
        self.folder, self.started, (self.port,) = folder, {}, free_ports(1)
        self.address = f"127.0.0.1:{self.port}"
        self.settings = [*TABLE, "model=logistic", "data.features=[income]"]
        self.submit = ["runtime=sites", f"runtime.folder={folder}/study", *self.settings]
        self.submit += [f"federation.node_timeout={PATIENCE}"]

    def program(self, name):
        return ["-m", "fl_fair"]

    def start(self, name):
        command = ["site", f"{name}.yaml"]
        if name == "superlink":
            command = ["coordinator", "study", "--address", self.address]
        (temporary := self.folder / f"{name}.tmp").mkdir(exist_ok=True)
        with (self.folder / f"{name}.log").open("w") as log:
            self.started[name] = psutil.Popen(
                [sys.executable, *self.program(name), *command],
                cwd=self.folder,
                env=os.environ | {"TMPDIR": str(temporary)},
                stdout=log,
                stderr=log,
            )

    def wait_for(self, name, words):
        wait_for(lambda: self.started[name].poll() is not None or words in self.log(name), words)
        assert words in self.log(name), self.log(name)

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def node(self, site):
        return self.started[site].children(recursive=True)[-1]

    def sent(self, site):
        log = self.folder / f"{site}.state" / "sent.jsonl"
        return log.read_text().count('"sent":') if log.exists() else 0

    def restart(self, site, **policy):
        if site in self.started:
            self.started[site].terminate()
            self.started[site].wait()
        own = {"superlink": self.address, "certificate": "study/ca.crt"}
        write_policy(self.folder, site, **own | {"inputs": ["income", "sex"]} | policy)
        self.start(site)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    study = Study(write_sites(tmp_path_factory.mktemp("study")))
    (study.folder / "site-c.csv").unlink()
    for site in SITES[:2]:
        (key := study.folder / f"{site}.pub").write_text(public_key(key.with_suffix(".state")))
        admit(study.folder / "study", key)
    try:
        study.start("superlink")
        study.wait_for("superlink", "Listening")
        for site in SITES[:2]:
            study.restart(site)
        for site in SITES[:2]:
            study.wait_for(site, "Connected")
        yield study
    finally:
        for process in study.started.values():
            if process.poll() is None:
                process.resume()
                process.terminate()
                process.wait()


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("strategy._target_=flwr.serverapp.strategy.FedAdam", "does not list the _target_"),
        ("data.path=site-b.csv", "fixes data.path=null"),
        ("data.features=[job]", "'job' among its inputs"),
        ("data.features=null", "not among its policy's inputs"),
    ],
)
def test_real_sites_refuse_and_send_nothing(study, override, cause, tmp_path, capsys):
    before = study.sent("site-a")
    assert main(["run", *study.submit, override, f"output_dir={tmp_path}/run"]) == 2
    assert re.search(f"site-a refuses.*{cause}", capsys.readouterr().err)
    assert (study.sent("site-a"), list(tmp_path.iterdir())) == (before, [])


def test_neither_port_serves_a_caller_without_its_secret(study):
    command = study.node("site-a").cmdline()
    address = f"127.0.0.1:{command[command.index('--port') + 1]}"
    request = AcquireTaskRequest(supported_task_types=["flwr-clientapp"])
    with (
        RuntimeHttpClient(f"http://{address}") as client,
        pytest.raises(httpx.HTTPStatusError, match="401"),
    ):
        client.AcquireTask(request)

    trust = ssl.create_default_context(cafile=study.folder / "study" / "ca.crt")
    with httpx.Client(base_url=f"https://{study.address}", verify=trust, trust_env=False) as client:
        for path in [route.path for route in control_router.routes] + ["/docs"]:
            assert client.post(path).status_code == 403, path
    with (
        RuntimeHttpClient(f"https://{study.address}", verify=trust) as client,
        pytest.raises(httpx.HTTPStatusError, match="403"),
    ):
        client.AcquireTask(request)
    assert study.started["superlink"].children() == []


def test_a_run_outlives_a_killed_site_and_superlink_and_a_silent_network(study, tmp_path):
    settings = ["rounds=5"]
    with Launcher(tmp_path, *study.submit, *settings) as launcher:
        launcher.wait_for_round(1)
        study.started["site-b"].suspend()  # so that the round cannot end
        family = study.started["site-b"].children(recursive=True)
        for name in ("superlink", "site-b"):
            study.started[name].kill()
            study.started[name].wait()
        wait_for(lambda: not any(map(is_alive, family)), "the killed site's node to end")
        for name in ("superlink", "site-b"):
            study.start(name)

        launcher.wait_for_round(3)
        study.started["superlink"].suspend()
        time.sleep(35)  # longer than Flower's clients wait for an answer
        study.started["superlink"].resume()
        assert launcher.finish() == 0, launcher.stderr
    assert launcher.stderr.count("the run goes on") == 2
    files = f"data.path='{study.folder}/site-?.csv'"
    expected = one_by_one(tmp_path / "expected", *study.settings, *settings, files, SUMMED)
    assert numbers(launcher.path) == numbers(expected.path)
    assert not ff.load_run(launcher.path).summary["partial_rounds"]


def test_a_run_that_ends_while_its_message_arrives_does_not_block_the_next(study, monkeypatch):
    (log,) = study.folder.glob("site-a.tmp/*/logs/*.log")
    before = log.read_text().count("Receiving")
    seen = {site: len(study.log(site)) for site in SITES[:2]}  # An earlier check may have lost one.
    with (
        monkeypatch.context() as patch,
        closing(connect(Coordinator.open(study.folder / "study"))) as superlink,
        superlink.serving(_PROJECT) as grid,
    ):
        patch.setattr("flwr.superlink.grid.http_grid.push_objects", lambda *parts, **more: None)
        grid.push_messages([Message(RecordDict(), node, "train") for node in grid.get_node_ids()])
        wait_for(lambda: log.read_text().count("Receiving") > before, "the announcement")
        time.sleep(4)  # for both executors to take the task
    back = re.compile("whole.*Connected", re.DOTALL)
    wait_for(lambda: all(back.search(study.log(s), seen[s]) for s in seen), "the sites' new nodes")
    run = ["run", *study.submit, "rounds=1", f"output_dir={study.folder}/next"]
    assert main([*run, "federation.round_timeout=120"]) == 0
    assert not ff.load_run(study.folder / "next").summary["partial_rounds"]


def test_a_site_replaces_a_killed_supernode_and_the_run_does_not_hang(study, tmp_path):
    with Launcher(tmp_path, *study.submit, "rounds=3", "federation.secure=none") as launcher:
        launcher.wait_for_round(1)
        before = study.log("site-a").count("Connected")
        study.node("site-a").kill()
        assert launcher.finish() == 0, launcher.stderr
    assert "without site-a" in launcher.stderr
    assert study.started["site-a"].poll() is None, study.log("site-a")
    wait_for(lambda: study.log("site-a").count("Connected") > before, "a new node")


def test_real_sites_require_privacy_and_keep_their_total_across_a_restart(study, tmp_path, capsys):
    def run(name, *overrides):
        command = ["run", *study.submit, "rounds=1", *overrides, f"output_dir={tmp_path / name}"]
        return main(command), capsys.readouterr().err

    private = ["privacy=dp", "privacy.epsilon=2", SCHEMA]
    study.restart("site-a", epsilon=3)
    status, errors = run("exact")
    assert status == 2 and "requires privacy=dp" in errors
    assert study.log("site-a").count("answered.") == study.log("site-a").count("not answered.") == 1
    assert run("first", *private)[0] == 0
    study.restart("site-a", epsilon=3)
    before = study.sent("site-a")
    status, errors = run("second", *private)
    assert status == 2 and "spent 2 of the total epsilon of 3" in errors
    assert study.sent("site-a") == before


def test_a_site_fails_on_another_coordinators_certificate(study, tmp_path):
    other = Coordinator.create(tmp_path / "other", study.address, tls=True)
    own = {"superlink": study.address, "certificate": str(other.authority)}
    with Services() as services:
        policy = write_policy(write_sites(tmp_path), "site-a", **own)
        output = finish(site := services.python("site", "-m", "fl_fair", "site", policy))
    assert site.exit_status == 1 and "not signed by the policy's certificate" in output


def test_a_site_that_reaches_nobody_says_what_to_check(tmp_path):
    own = {"superlink": f"127.0.0.1:{free_ports(1)[0]}", "certificate": None, "tls": False}
    with Services() as services:
        policy = write_policy(write_sites(tmp_path), "site-a", **own)
        site = services.python("site", "-m", "fl_fair", "site", policy)
        wait_for(lambda: site.check_running() or "superlink and tls" in site.output(), "the hint")
        assert site.exit_status is None


def test_sigterm_stops_sites_and_coordinator_with_nothing_left(study):
    for name in (*SITES[:2], "superlink"):
        family = (process := study.started[name]).children(recursive=True)
        assert len(family) == (0 if name == "superlink" else 2)
        process.terminate()
        assert process.wait() == 0, study.log(name)
        assert not any(map(is_alive, family))
        assert list(study.folder.glob(f"{name}.tmp/fl-fair-*")) == []
        assert "Traceback" not in study.log(name)


FOREIGN_SERVER = """
from flwr.app import Message, RecordDict
from flwr.serverapp import ServerApp

app = ServerApp()

@app.main()
def main(grid, context):
    messages = [Message(RecordDict(), node, "train") for node in grid.get_node_ids()]
    for reply in grid.send_and_receive(messages):
        print(reply.error.reason)
"""


def test_flowers_own_programs_work_with_a_site_which_runs_no_bundle(tmp_path):
    sites, (port, node_port) = write_sites(tmp_path / "sites"), free_ports(2)
    (sites / "site-c.csv").unlink()
    address = f"127.0.0.1:{port}"
    (tmp_path / "config.toml").write_text(
        f'[superlink.ours]\naddress = "{address}"\ninsecure = true\n'
    )
    (app := tmp_path / "foreign").mkdir()
    (app / "server.py").write_text(FOREIGN_SERVER)
    # It leaves a file wherever it is imported.
    (app / "client.py").write_text(f"open({str(tmp_path / 'written')!r}, 'w').close()\napp = None")
    (app / "pyproject.toml").write_text(
        '[project]\nname = "foreign"\nversion = "1.0.0"\n[tool.flwr.app]\npublisher = "other"\n'
        'components = {serverapp = "server:app", clientapp = "client:app"}\n'
    )
    with chdir(tmp_path), Services() as services:

        def flwr_run(*arguments):
            command = ["env", f"FLWR_HOME={tmp_path}", "flwr", "run", *arguments, "--stream"]
            return finish(services.start("flwr run", *command))

        stock = ["--insecure", "--disable-runtime-dependency-installation", "--port", port]
        services.start("superlink", "flower-superlink", *stock)
        policy = write_policy(sites, "site-a", superlink=address, certificate=None, tls=False)
        site = services.python("site", "-m", "fl_fair", "site", policy)
        wait_for(lambda: site.check_running() or "Connected" in site.output(), "the site")
        assert "this run is from another app" in flwr_run(app, "ours")
        assert not (tmp_path / "written").exists()

        own = ["--port", node_port, "--node-config", f'data-path="{sites}/site-b.csv"']
        services.start("node", "flower-supernode", "--insecure", "--superlink", address, *own)
        config = f'nodes=2 rounds=1 output_dir="run" overrides="{" ".join(TABLE)}"'
        output = flwr_run(CHECKOUT, "ours", "--run-config", config)
    assert "Saved in" in output, output
    expected = one_by_one(tmp_path / "expected", *TABLE, f"data.path={sites}", "rounds=1", SUMMED)
    assert numbers(tmp_path / "run") == numbers(expected.path)


def test_a_users_own_model_and_method_reach_the_sites_of_a_rehearsal(tmp_path, monkeypatch):
    (tmp_path / "own_parts.py").write_text(
        "import torch, fl_fair\n"
        "def model(inputs, outputs): return torch.nn.Linear(inputs, outputs)\n"
        "class Own(fl_fair.Method):\n"
        "    def report(self, client): return len(client.labels)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    own = ["model=logistic", "model._target_=own_parts.model", "strategy._target_=own_parts.Own"]
    settings = [*SYNTHETIC, *own, "rounds=2", "postprocess=budget", SUMMED]
    assert main(["run", *settings, "runtime=processes", f"output_dir={tmp_path}/run"]) == 0
    assert numbers(tmp_path / "run") == numbers(one_by_one(tmp_path / "expected", *settings).path)


def test_sigterm_keeps_the_finished_rounds_and_leaves_nothing(tmp_path):
    with Launcher(tmp_path, *SYNTHETIC, "runtime=processes") as launcher:
        launcher.wait_for_round(1)
        launcher.process.send_signal(signal.SIGTERM)
        assert launcher.finish() == 130
    assert (launcher.survivors(), list(launcher.temporary.glob("fl-fair-*"))) == ([], [])
    assert re.fullmatch(r"(Waiting .*\n)*fl-fair: error: interrupted.\n", launcher.stderr)
    assert ff.load_run(launcher.path).status == "interrupted"
    expected = one_by_one(tmp_path / "expected", *SYNTHETIC, "rounds=1", SUMMED)
    assert numbers(launcher.path) == numbers(expected.path)


simulation = test_flwr_run.simulation


def test_the_scikit_learn_examples_rule_holds_on_new_rows(simulation):
    folder, flwr_run = simulation
    flwr_run(app := CHECKOUT / "examples" / "sklearn-app", "rounds=2")
    line = [sys.executable, "-B", app / "decide.py", folder / "outputs" / "sklearn-app", "1"]
    output = subprocess.run(line, check=True, capture_output=True, text=True).stdout
    model, rule = map(float, re.findall(r"ratio ([\d.]+)", output))
    assert model < 0.7 and rule >= 0.8, output


def test_the_example_finds_the_disparity_that_its_branches_mask(simulation):
    folder, flwr_run = simulation
    output = flwr_run(CHECKOUT / "examples" / "monitor-app", "rounds=2")
    run = ff.load_run(folder / "outputs" / "monitor-app")
    assert (run.status, run.counts[-1].clients) == ("completed", ("branch 0", "branch 1"))
    assert run.summary["global_disparity"] < 0.002 < 0.03 < run.summary["masked"]
    assert f"masked: {run.summary['masked']:.4f}" in output
