"""Runtimes decide where the two apps run: one module each, whose `build` is a `Runtime`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from threading import Event
from typing import Protocol

from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

from fl_fair.core.component import Component
from fl_fair.runs.round import Round


@dataclass(frozen=True, kw_only=True)
class Bundle:
    """The two apps as `module:attribute`, for a runtime whose processes import them anew."""

    server_app: str
    client_app: str
    run_config: Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class Launch:
    server_app: ServerApp
    client_app: ClientApp
    nodes: int
    threads: int  # a client
    # Ends the server's waits, for a runtime that runs the server in another thread.
    stop: Event
    # For a runtime with real processes: the apps, what each node is told about its data, and
    # where the server's rounds go.
    bundle: Bundle
    node_configs: Callable[[], Sequence[Mapping[str, str | int]]]
    on_round: Callable[[Round], object]


class Runtime(Protocol):
    def run(self, launch: Launch) -> None:
        """Return when the server is done, or raise what it raised."""


def build_runtime(runtime: Component) -> Runtime:
    return runtime.build(__name__)
