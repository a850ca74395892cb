"""A real federation on this machine: a SuperLink, and a SuperNode for each client."""

import os
import time
import warnings
from contextlib import suppress
from dataclasses import dataclass

import psutil
import tomli_w

from fl_fair.core.errors import FlFairWarning, InputError, RunError
from fl_fair.core.version import __version__
from fl_fair.federation import relay
from fl_fair.federation.runtimes import Bundle, Launch
from fl_fair.federation.runtimes._deployment import PAUSE, Deployment
from fl_fair.federation.runtimes._services import Services

_LAST_PORT = 65535
# A node, its executor and its client process take about this much memory together.
_BYTES_A_NODE = 500 * 2**20


@dataclass(frozen=True, kw_only=True)
class Processes:
    tls: bool
    port: int | None

    def __post_init__(self) -> None:
        if self.port is not None and not 1 <= self.port <= _LAST_PORT:
            raise InputError(
                f"runtime.port must be from 1 to {_LAST_PORT}, or null; got {self.port}."
            )
        if os.name == "nt":
            raise InputError("runtime=processes needs Linux or macOS. On Windows, use WSL.")

    def run(self, launch: Launch) -> None:
        _check_memory(launch.nodes)
        with Services() as services:
            receiver = relay.Receiver(services.scratch / "relay.jsonl", launch.on_round)
            troubled = False
            try:
                with Deployment(
                    services, launch.node_configs(), tls=self.tls, port=self.port
                ) as deployment:
                    _follow(deployment, _project(launch.bundle, receiver), receiver)
                troubled = receiver.partial
            except RunError:
                troubled = True
                raise
            finally:
                if troubled:
                    with suppress(OSError):
                        message = f"The logs of Flower's processes are in {services.keep_logs()}."
                        warnings.warn(message, FlFairWarning, stacklevel=2)


def _follow(deployment: Deployment, project: str, receiver: relay.Receiver) -> None:
    """Submit the run, and pass on what its server says until it ends."""
    run_id = deployment.control.start_run(project)
    while not receiver.receive():
        for node in deployment.watch():
            message = f"{node.name} stopped with exit status {node.exit_status}."
            warnings.warn(message, FlFairWarning, stacklevel=2)
        ending = deployment.control.ending(run_id)
        if ending is not None and not receiver.receive():
            outcome, details = ending
            if outcome == "completed":
                return
            raise RunError(f"The server's process ended as {outcome!r}. {details}")
        time.sleep(PAUSE)


def _project(bundle: Bundle, receiver: relay.Receiver) -> str:
    """The app's pyproject.toml, which is the whole bundle, since the code is installed."""
    app = {
        "publisher": "fl-fair",
        "components": {"serverapp": bundle.server_app, "clientapp": bundle.client_app},
        "config": {**bundle.run_config, relay.KEY: str(receiver.path)},
    }
    project = {"name": "fl-fair", "version": __version__}
    return tomli_w.dumps({"project": project, "tool": {"flwr": {"app": app}}})


def _check_memory(nodes: int) -> None:
    needed, total = nodes * _BYTES_A_NODE, psutil.virtual_memory().total
    if needed > total:
        raise InputError(
            f"runtime=processes would need about {needed / 2**30:.0f} GB for {nodes} nodes, and "
            f"this machine has {total / 2**30:.0f} GB. Use runtime=inprocess or runtime=ray."
        )


build = Processes
