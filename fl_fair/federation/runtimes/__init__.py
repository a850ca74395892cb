"""Runtimes decide where the two apps run: one module each, whose `build` is a `Runtime`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Protocol

from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

from fl_fair.settings.component import Component
from fl_fair.settings.run import Settings


@dataclass(frozen=True, kw_only=True)
class Launch:
    server_app: ServerApp
    client_app: ClientApp
    nodes: int  # of the simulated clients, and so 0 with real sites
    threads: int  # a client
    # Ends the server's waits, for a runtime that runs the server in another thread.
    stop: Event
    # For a runtime with real processes: the run, and what each node is told about its data.
    settings: Settings
    path: Path
    node_configs: Callable[[], Sequence[Mapping[str, str | int]]]


class Runtime(Protocol):
    def run(self, launch: Launch) -> None:
        """Return when the server is done, or raise what it raised."""


def build_runtime(runtime: Component) -> Runtime:
    return runtime.build(__name__)
