"""Starts Flower's programs on this machine, and stops them with everything that they started."""

import os
import re
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from fl_fair.core.errors import InputError, RunError
from fl_fair.federation.isolation import LOOPBACK, import_path, local_flower_switches

_KEEPER = Path(__file__).with_name("keeper.py")


class Service:
    """One program, under a keeper, with its output in a log file."""

    def __init__(
        self, name: str, command: Sequence[object], log: Path, environment: Mapping[str, str]
    ) -> None:
        self.name, self._log = name, log
        scratch = log.parents[1]
        with log.open("wb") as output:
            # In a session of its own, Ctrl-C reaches only the launcher, which stops all in order.
            self._keeper = subprocess.Popen(
                [sys.executable, "-P", *map(str, (_KEEPER, scratch, *command))],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.STDOUT,
                env=environment,
                start_new_session=True,
            )

    @property
    def exit_status(self) -> int | None:
        return self._keeper.poll()

    def output(self) -> str:
        return re.sub(r"\x1b\[[0-9;]*m", "", self._log.read_text(errors="replace"))

    def check_running(self) -> None:
        if self.exit_status is not None:
            lines = [line for line in self.output().splitlines() if line.strip()]
            ending = "\n".join(line for line in lines[-200:] if '" 200' not in line)
            raise RunError(
                f"{self.name} stopped with exit status {self.exit_status}. Its log ends:\n"
                + "\n".join(ending.splitlines()[-8:])
            )

    def ask_to_stop(self) -> None:
        self._keeper.terminate()

    def wait(self) -> None:
        while self._keeper.returncode is None:
            with suppress(KeyboardInterrupt):  # an impatient second Ctrl-C; the end is near
                self._keeper.wait()
        if self._keeper.stdin is not None:
            self._keeper.stdin.close()


class Services:
    """A federation's programs, and a scratch folder that only the user can read."""

    def __init__(self) -> None:
        try:
            self.scratch = Path(tempfile.mkdtemp(prefix="fl-fair-"))
            self._logs = self.scratch / "logs"
            self._logs.mkdir()
        except OSError as error:
            raise RunError(f"Cannot make a temporary folder: {error.strerror}.") from error
        self._started: list[Service] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
        shutil.rmtree(self.scratch, ignore_errors=True)

    def start(self, name: str, program: str, *arguments: object) -> Service:
        # Flower starts its helpers by their bare names, and the environment may not be activated.
        folders = [sysconfig.get_path("scripts"), *os.get_exec_path()]
        path = os.pathsep.join(folders)
        if (found := shutil.which(program, path=path)) is None:
            raise RunError(f"Cannot find {program}. Add the folder of Flower's programs to PATH.")
        label = f"{len(self._started)}-{Path(program).name}"
        environment = {
            **os.environ,
            **local_flower_switches(),
            "PATH": path,
            # So that a `_target_` which the launcher can import is found there too.
            "PYTHONPATH": import_path(),
            # One each, or two nodes would unpack the bundle into the same folder at once.
            "FLWR_HOME": str(self.scratch / label),
        }
        service = Service(name, [found, *arguments], self._logs / f"{label}.log", environment)
        self._started.append(service)
        return service

    def stop(self) -> None:
        for service in self._started:
            service.ask_to_stop()
        for service in self._started:
            service.wait()

    def python(self, name: str, *arguments: object) -> Service:
        """Start this interpreter, which then finds no module in the working directory."""
        return self.start(name, sys.executable, "-P", *arguments)

    def keep_logs(self) -> Path:
        """Copy the logs out. Not to the run directory, since a node's log can quote its rows."""
        folder = Path(tempfile.mkdtemp(prefix="fl-fair-logs-"))
        return Path(shutil.copytree(self._logs, folder / "logs"))


def free_ports(count: int, *, first: int | None = None) -> list[int]:
    """Distinct loopback ports that nothing listens on. `first` asks for a particular one."""
    ports = []
    with ExitStack() as stack:
        for wanted in [first or 0] + [0] * (count - 1):
            probe = stack.enter_context(socket.socket())
            if wanted:  # as the SuperLink will, so that a port in TIME_WAIT counts as free
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind((LOOPBACK, wanted))
            except OSError as error:
                if not wanted:
                    raise RunError(f"Cannot find a free port: {error.strerror}.") from None
                raise InputError(
                    f"Cannot listen on port {wanted}: {error.strerror}. Choose another "
                    "runtime.port, or runtime.port=null for a free one."
                ) from None
            ports.append(probe.getsockname()[1])
    return ports
