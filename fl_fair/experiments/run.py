"""One run, from its settings to its directory."""

import json
import logging
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fl_fair.errors import InputError
from fl_fair.federation.site import open_session
from fl_fair.runs.claiming import check_claim, fresh_path
from fl_fair.runs.reading import Run, load_run, read_summary
from fl_fair.runs.round import Round
from fl_fair.settings.run import Settings


def run(settings: Settings, *, on_round: Callable[[Round], None] = lambda result: None) -> Run:
    """Train, and return the stored run. With `resume`, a finished run is left as it is."""
    path = None if settings.output_dir is None else Path(settings.output_dir).expanduser()
    if path is not None:
        summary = check_claim(path, settings.config, resume=settings.resume)
        if summary and (summary["status"], summary["rounds"]) == ("completed", settings.rounds):
            return load_run(path)
    token = uuid.uuid4().hex
    # The launcher deals the rows, as the simulated nodes will, to learn how many to start.
    nodes = len(open_session(token, json.dumps(settings.config)).simulated)
    if settings.federation.min_clients > nodes:
        raise InputError(
            f"federation.min_clients is {settings.federation.min_clients}, "
            f"but there are only {nodes} clients."
        )

    # Flower and torch take seconds to import, which a mistyped setting should not wait for.
    from fl_fair.experiments import client_app
    from fl_fair.experiments.server_app import Assignment, build_server_app
    from fl_fair.federation.runtimes import Launch, build_runtime

    runtime = build_runtime(settings.runtime)
    is_new = path is None or not path.exists()
    path = path or fresh_path(Path("outputs"))
    assignment = Assignment(
        settings=settings, path=path, token=token, nodes=nodes, on_round=on_round
    )
    launch = Launch(
        server_app=build_server_app(lambda context: assignment),
        client_app=client_app.app,
        nodes=nodes,
        threads=settings.training.threads,
        stop=assignment.stop,
    )
    try:
        with _quiet_flower():
            runtime.run(launch)
    except InputError:
        if is_new:
            _discard_if_never_started(path)
        raise
    return load_run(path)


def _discard_if_never_started(path: Path) -> None:
    """So that the corrected command can use the same directory."""
    with suppress(InputError):
        summary = read_summary(path)
        if summary["rounds"] == 0 and summary.get("error_kind") == "input":
            shutil.rmtree(path)


@contextmanager
def _quiet_flower() -> Iterator[None]:
    """Flower logs a dozen lines a round. Whatever goes wrong comes as our own warning or error."""
    logger = logging.getLogger("flwr")
    logger.addFilter(drop := lambda record: False)
    try:
        yield
    finally:
        logger.removeFilter(drop)
