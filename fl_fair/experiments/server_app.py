"""The one ServerApp, for every runtime."""

import shlex
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

import yaml
from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fl_fair.core.errors import FlFairError, FlFairWarning
from fl_fair.core.settings import Settings
from fl_fair.experiments import client_app
from fl_fair.experiments.trackers import tracking
from fl_fair.federation import relay
from fl_fair.federation.link import Link
from fl_fair.federation.runtimes import Bundle
from fl_fair.runs.directory import RunDirectory
from fl_fair.runs.reading import read_run
from fl_fair.runs.round import Round


@dataclass(frozen=True, kw_only=True)
class Assignment:
    """What the server is to do. Flower's simulation has no run config to carry it."""

    settings: Settings
    path: Path
    token: str  # tells this run's messages from any other's
    nodes: int | None
    report: bool
    on_round: Callable[[Round], object]
    stop: Event = field(default_factory=Event)


def build_server_app(assignment: Assignment) -> ServerApp:
    app = ServerApp()
    app.main()(lambda grid, context: serve(grid, assignment))
    return app


def serve(grid: Grid, assignment: Assignment) -> None:
    # Here, so that a launcher whose server runs elsewhere does not wait for torch.
    from fl_fair.federation.server import Server

    settings = assignment.settings
    link = Link(grid, timeout=settings.federation.round_timeout, stop=assignment.stop)
    with RunDirectory(assignment.path, settings.config, resume=settings.resume) as directory:
        server = Server(link, settings, directory, nodes=assignment.nodes, token=assignment.token)
        with tracking(settings, assignment.path) as track:

            def on_round(result: Round) -> None:
                track(result)
                assignment.on_round(result)

            server.run(on_round)
        if assignment.report:
            write_report(assignment.path)


def write_report(path: Path) -> None:
    """The run is complete and stored by now, and no failure to draw may change that."""
    try:
        from fl_fair.report.pages import write_run_report

        write_run_report(read_run(path))
    except Exception as error:
        cause = str(error) if isinstance(error, FlFairError) else f"{type(error).__name__}: {error}"
        warnings.warn(
            f"The run is saved, but its report could not be written. {cause.rstrip('.')}. "
            f"Try again with `fl-fair report {shlex.quote(str(path))}`.",
            FlFairWarning,
            stacklevel=2,
        )


_KEY = "assignment"

launched_app = ServerApp()


def bundle(assignment: Assignment) -> Bundle:
    plain = {
        "config": assignment.settings.config,
        "path": str(assignment.path.absolute()),
        "token": assignment.token,
        "nodes": assignment.nodes,
        "report": assignment.report,
    }
    # YAML, since JSON would turn a key that is a number, such as a client's, into text.
    return Bundle(
        server_app=f"{__name__}:launched_app",
        client_app=f"{client_app.__name__}:app",
        run_config={_KEY: yaml.safe_dump(plain, sort_keys=False)},
    )


@launched_app.main()
def _launched(grid: Grid, context: Context) -> None:
    with relay.sending(Path(str(context.run_config[relay.KEY]))) as send_round:
        plain = yaml.safe_load(str(context.run_config[_KEY]))
        settings, path = Settings.from_config(plain.pop("config")), Path(plain.pop("path"))
        serve(grid, Assignment(settings=settings, path=path, on_round=send_round, **plain))
