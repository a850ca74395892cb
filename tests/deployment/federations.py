"""Made-up sites, and ways to start and watch real processes."""

import os
import signal
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import yaml

from fl_fair import load_run
from fl_fair.experiments.config import load_settings
from fl_fair.experiments.run import run
from fl_fair.experiments.server_app import Assignment, serve
from fl_fair.federation.flower_internals import server_identity
from fl_fair.federation.runtimes.inprocess import InProcessGrid

CHECKOUT = Path(__file__).parents[2]
SITES = ["site-a", "site-b", "site-c"]
TABLE = ["data=table", "data.label=approved", "data.sensitive=sex", "training.learning_rate=0.01"]
SCHEMA = "data.schema={approved:[0,1],sex:[F,M],job:[cook,nurse,pilot],income:{mean:50,scale:10}}"
SYNTHETIC = ["data=synthetic", "data.rows=900", "partition.clients=2"]
NODE = "--isolation"  # a word in the command of a site's SuperNode
PATIENCE = 900  # seconds; only a fault or a very busy machine comes near it


def write_sites(folder):
    """Three files, of 200, 300 and 400 rows."""
    folder.mkdir(exist_ok=True)
    for number, site in enumerate(SITES):
        generator = np.random.default_rng(number)
        lines = ["income,job,sex,approved"]
        for _ in range(200 + 100 * number):
            sex, job = generator.choice(["F", "M"]), generator.choice(["cook", "nurse", "pilot"])
            income = generator.normal(50 + 8 * (sex == "M"), 10)
            lines.append(f"{income:.1f},{job},{sex},{int(generator.normal(income, 5) > 54)}")
        (folder / f"{site}.csv").write_text("\n".join(lines) + "\n")
    return folder


def write_policy(folder, site, **changes):
    """That of a made-up site whose file is in `folder`. A key set to None is left out."""
    policy = {
        "name": site,
        "superlink": "127.0.0.1:8000",
        "certificate": "ca.crt",
        "data": f"{site}.csv",
        "ledger": f"{site}.ledger",
        "labels": ["approved"],
        "groups": ["sex"],
        "inputs": ["income", "job", "sex"],
        "exact": None if changes.get("epsilon") else True,
    } | changes
    given = {key: value for key, value in policy.items() if value is not None}
    (path := folder / f"{site}.yaml").write_text(yaml.safe_dump(given))
    return path


def run_at(guards, folder, *overrides):
    """A run at these sites, all in this process, with a new run directory in `folder`."""

    def app(message, context):
        return guards[context.node_config["partition-id"]](message, context)

    token, nodes = uuid.uuid4().hex, len(guards)
    assignment = Assignment(
        settings=load_settings(overrides),
        path=folder / token,
        token=token,
        nodes=nodes,
        report=False,
        on_round=id,
    )
    with server_identity(1):
        serve(InProcessGrid(app, nodes), assignment)
    return load_run(folder / token)


def one_by_one(path, *overrides):
    """The in-process run that every other runtime must match."""
    settings = load_settings([*overrides, "runtime.vectorize=false", f"output_dir={path}"])
    return run(settings, report=False)


def numbers(path):
    return [(path / name).read_bytes() for name in ("counts.jsonl", "model.safetensors")]


def wait_for(find, what):
    deadline = time.monotonic() + PATIENCE
    while not (found := find()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}."
        time.sleep(0.2)
    return found


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Launcher:
    """`fl-fair run` as a user starts it. It notes every process that descends from it."""

    def __init__(self, folder, *overrides):
        self.path, self.temporary = folder / "run", folder / "tmp"
        self.temporary.mkdir(exist_ok=True)
        self._out, self._err = folder / "stdout", folder / "stderr"
        environment = os.environ.copy()
        if "runtime=processes" in overrides:  # Ray's socket paths would be too long
            environment["TMPDIR"] = str(self.temporary)
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "fl_fair", "run", *overrides, "output_dir=run"],
                cwd=folder,
                env=environment,
                stdout=out,
                stderr=err,
                # A shell's background job, as pytest may be, starts out ignoring Ctrl-C.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        self.commands = {}

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.terminate()
        self.process.wait()

    @property
    def stdout(self):
        return self._out.read_text()

    @property
    def stderr(self):
        return self._err.read_text()

    def look(self):
        with suppress(psutil.NoSuchProcess):
            for process in psutil.Process(self.process.pid).children(recursive=True):
                with suppress(psutil.Error):
                    self.commands[process] = process.cmdline() or self.commands.get(process, [])

    def running(self, word):
        """The live processes with this word in their command, without their keepers."""
        return [
            process
            for process, command in self.commands.items()
            if word in command and "keeper.py" not in " ".join(command) and is_alive(process)
        ]

    def wait_for(self, find, what):
        def look_and_find():
            self.look()
            found = find()
            assert found or self.process.poll() is None, f"Ended before {what}: {self.stderr}"
            return found

        return wait_for(look_and_find, what)

    def wait_for_round(self, number):
        self.wait_for(lambda: f"\n{number:>5} " in self.stdout, f"round {number}")

    def finish(self):
        wait_for(lambda: self.look() or self.process.poll() is not None, "the launcher to end")
        return self.process.returncode

    def survivors(self):
        assert self.commands
        return [command for process, command in self.commands.items() if is_alive(process)]


def finish(service):
    """Wait for a program that ends by itself, and return its output."""
    wait_for(lambda: service.exit_status is not None, service.name)
    return service.output()
