"""The one ServerApp, for every runtime."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fl_fair.federation.link import Link
from fl_fair.federation.server import Server
from fl_fair.runs.directory import RunDirectory
from fl_fair.runs.round import Round
from fl_fair.settings.run import Settings


@dataclass(frozen=True, kw_only=True)
class Assignment:
    """What the server is to do. Flower's simulation has no run config to carry it."""

    settings: Settings
    path: Path
    token: str  # tells this run's messages from any other's
    nodes: int | None
    on_round: Callable[[Round], None]
    stop: Event = field(default_factory=Event)


def build_server_app(assign: Callable[[Context], Assignment]) -> ServerApp:
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        assignment = assign(context)
        settings = assignment.settings
        link = Link(grid, timeout=settings.federation.round_timeout, stop=assignment.stop)
        with RunDirectory(assignment.path, settings.config, resume=settings.resume) as directory:
            server = Server(
                link, settings, directory, nodes=assignment.nodes, token=assignment.token
            )
            server.run(assignment.on_round)

    return app
