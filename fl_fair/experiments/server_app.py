"""The one ServerApp, for every runtime."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Event

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fl_fair.core.errors import FlFairError, warn
from fl_fair.data.rows import ClientRows
from fl_fair.experiments.trackers import tracking
from fl_fair.federation.link import Link
from fl_fair.federation.runtimes.inprocess import InProcessGrid
from fl_fair.runs.directory import RunDirectory
from fl_fair.runs.reading import read_run
from fl_fair.runs.round import Round
from fl_fair.settings.run import Settings


@dataclass(frozen=True, kw_only=True)
class Assignment:
    """What the server is to do. Flower's simulation has no run config to carry it."""

    settings: Settings
    path: Path
    token: str  # tells this run's messages from any other's
    nodes: int | None
    report: bool
    on_round: Callable[[Round], object]
    test_clients: Sequence[ClientRows] = ()  # of a simulation, from its launcher
    stop: Event = field(default_factory=Event)


def build_server_app(assignment: Assignment) -> ServerApp:
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        # A runtime with real nodes says how many there are, and resumes after a lost SuperLink.
        nodes = int(context.run_config.get("nodes", assignment.nodes or 0))
        settings = assignment.settings
        if context.run_config.get("resume"):
            settings = replace(settings, resume=True, output_dir=str(assignment.path))
        serve(grid, replace(assignment, settings=settings, nodes=nodes))

    return app


def serve(grid: Grid, assignment: Assignment) -> None:
    # Here, so that a runtime's own checks do not wait for torch.
    from fl_fair.experiments.unseen_clients import audit_test_clients
    from fl_fair.federation.server.rounds import Server

    settings = assignment.settings
    timeout, in_process = settings.federation.round_timeout, isinstance(grid, InProcessGrid)
    link = Link(grid, timeout=timeout, stop=assignment.stop, in_process=in_process)
    with RunDirectory(assignment.path, settings.config, resume=settings.resume) as directory:
        server = Server(link, settings, directory, nodes=assignment.nodes, token=assignment.token)
        with tracking(settings, assignment.path) as track:

            def on_round(result: Round) -> None:
                track(result)
                assignment.on_round(result)

            server.run(on_round)
            if clients := assignment.test_clients:
                entry = audit_test_clients(assignment.path, settings, clients)
                directory.complete({"test_clients": entry})
        if assignment.report:
            write_report(assignment.path)


def write_report(path: Path) -> None:
    """The run is complete and stored by now, and no failure to draw may change that."""
    try:
        from fl_fair.report.pages import write_run_report

        write_run_report(read_run(path))
    except Exception as error:
        cause = str(error) if isinstance(error, FlFairError) else f"{type(error).__name__}: {error}"
        warn(
            f"The run is saved, but its report could not be written. {cause.rstrip('.')}. "
            f"Try again with `fl-fair report {shlex.quote(str(path))}`."
        )
