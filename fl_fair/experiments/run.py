"""One run, from its settings to its directory."""

import json
import logging
import shutil
import signal
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fl_fair.core.errors import InputError
from fl_fair.core.storage import fresh_path
from fl_fair.data import questions
from fl_fair.experiments.trackers import build_tracker
from fl_fair.federation.client.node import GIVEN, open_session
from fl_fair.runs import layout
from fl_fair.runs.claiming import check_claim, has_begun
from fl_fair.runs.reading import RunFiles, is_finished, read_run, read_summary
from fl_fair.runs.round import Round
from fl_fair.settings.run import Settings


def run(
    settings: Settings,
    *,
    on_round: Callable[[Round], object] = lambda result: None,
    report: bool = True,
) -> RunFiles:
    """Train, and return the stored run. With `resume`, a finished run is left as it is.

    `report=False` leaves out report.html, which `fl-fair report` can still draw later.
    """
    if (finished := finished_run(settings, report=report)) is not None:
        return finished
    check_start(settings)
    GIVEN[token := uuid.uuid4().hex] = settings.given
    try:
        return _run(settings, token, on_round, report)
    finally:
        del GIVEN[token]


def _run(
    settings: Settings, token: str, on_round: Callable[[Round], object], report: bool
) -> RunFiles:
    # The launcher deals the rows, as the simulated nodes will, to learn how many to start.
    session = open_session(token, json.dumps(settings.config))
    nodes = 0 if settings.runtime.name == "sites" else len(session.simulated)
    if 0 < nodes < settings.federation.min_clients:
        raise InputError(
            f"federation.min_clients is {settings.federation.min_clients}, "
            f"but there are only {nodes} clients."
        )

    # Flower and torch take seconds to import, which a mistyped setting should not wait for.
    from fl_fair.experiments import client_app
    from fl_fair.experiments.server_app import Assignment, build_server_app
    from fl_fair.federation.runtimes import Launch, build_runtime

    runtime = build_runtime(settings.runtime)
    with sigterm_interrupts(), quiet_flower(), claimed(settings) as path:
        assignment = Assignment(
            settings=settings,
            path=path,
            token=token,
            nodes=nodes,
            report=report,
            on_round=on_round,
            test_clients=session.test_clients if nodes else (),
        )
        launch = Launch(
            server_app=build_server_app(assignment),
            client_app=client_app.app,
            nodes=nodes,
            threads=settings.training.threads,
            stop=assignment.stop,
            settings=settings,
            path=path,
            node_configs=session.node_configs,
        )
        runtime.run(launch)
    return read_run(path)


def check_start(settings: Settings) -> None:
    """Refuse what would only show once the clients are at work."""
    build_tracker(settings.tracker)
    if (path := _named_path(settings)) is None or not has_begun(path):
        questions.check_config(settings)


def finished_run(settings: Settings, *, report: bool) -> RunFiles | None:
    """The run to resume, if it has nothing left to do. Refuses a directory that is not free."""
    if (path := _named_path(settings)) is None:
        return None
    summary = check_claim(path, settings.config, resume=settings.resume)
    if not summary or not is_finished(summary, settings.rounds):
        return None
    evaluated = settings.split.test_clients and settings.evaluate_on != "validation"
    if evaluated and "test_clients" not in summary:  # It was stopped at its very last step.
        return None
    if report and not (path / layout.REPORT).exists():
        from fl_fair.experiments.server_app import write_report

        write_report(path)
    return read_run(path)


@contextmanager
def claimed(settings: Settings) -> Iterator[Path]:
    """The run's directory. A new one goes again if the run never starts."""
    path = _named_path(settings)
    is_new = path is None or not path.exists()
    path = path or fresh_path(Path("outputs"))
    try:
        yield path
    except BaseException:
        if is_new:
            _discard_if_never_started(path)
        raise


def _named_path(settings: Settings) -> Path | None:
    return None if settings.output_dir is None else Path(settings.output_dir).expanduser()


def _discard_if_never_started(path: Path) -> None:
    """So that the corrected command can use the same directory."""
    with suppress(OSError):
        path.rmdir()
    with suppress(InputError):
        summary = read_summary(path)
        if summary["rounds"] == 0 and summary.get("error_kind") == "input":
            shutil.rmtree(path)


@contextmanager
def sigterm_interrupts() -> Iterator[None]:
    """Let SIGTERM end the work as Ctrl-C does, unless the caller has a handler of its own."""
    if (
        threading.current_thread() is not threading.main_thread()
        or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL
    ):
        yield
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def quiet_flower() -> Iterator[None]:
    """Flower logs a dozen lines a round. Whatever goes wrong comes as our own warning or error."""
    logger = logging.getLogger("flwr")
    logger.addFilter(drop := lambda record: False)
    try:
        yield
    finally:
        logger.removeFilter(drop)
