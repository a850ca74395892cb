"""Flower's simulation engine: the clients run in Ray's worker processes."""

import logging
import os
import signal
import socket
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fl_fair.core.errors import FlFairError, InputError, RunError
from fl_fair.core.validation import NonNegative
from fl_fair.federation.flower_internals import ray_left_running
from fl_fair.federation.isolation import environment, home_at, quiet_ray
from fl_fair.federation.runtimes import Launch


@dataclass(frozen=True, kw_only=True)
class Ray:
    address: str | None
    client_gpus: NonNegative

    def run(self, launch: Launch) -> None:
        resources = {"num_cpus": launch.threads, "num_gpus": self.client_gpus}
        # Flower hands these to Ray's actors. It keeps using a dead actor, which fails at once and
        # so takes nearly every message.
        recovery = {"max_restarts": -1, "max_task_retries": 1}
        backend: dict[str, Any] = {"client_resources": resources | recovery}
        client_app = launch.client_app if self.address else _AtHome(launch.client_app)
        before = set(threading.enumerate())
        with _cluster(self.address), ray_left_running():
            from flwr.simulation import run_simulation

            self._check_room(launch.threads)
            try:
                run_simulation(launch.server_app, client_app, launch.nodes, backend_config=backend)
            except FlFairError:
                raise
            except RuntimeError as error:
                raise RunError(f"Ray failed: {_root_cause(error)!r}") from error
            finally:
                # Flower leaves the server's thread waiting when Ray fails or the user interrupts.
                launch.stop.set()
                for thread in set(threading.enumerate()) - before:
                    if not thread.daemon:
                        thread.join(timeout=30)

    def _check_room(self, threads: int) -> None:
        import ray

        machines = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        if not any(
            machine.get("CPU", 0) >= threads and machine.get("GPU", 0) >= self.client_gpus
            for machine in machines
        ):
            raise InputError(
                f"No machine of the Ray cluster has room for one client, with {threads} CPUs and "
                f"{self.client_gpus:g} GPUs. Lower training.threads or runtime.client_gpus."
            )


class _AtHome(ClientApp):
    """Gives a local worker the user's home back, so that `~` and the caches are the user's."""

    def __init__(self, app: ClientApp) -> None:
        super().__init__()
        self._app, self._home = app, home_at(Path.home())

    def __call__(self, message: Message, context: Context) -> Message:
        os.environ.update(self._home)
        return self._app(message, context)


@contextmanager
def _cluster(address: str | None) -> Iterator[None]:
    """Start Ray before Flower does.

    Flower would ask for a runtime environment, which makes Ray discard the workers that it has
    just started, and start others.
    """
    if address is not None:
        _check_reachable(address)
    home = home_at(Path.home())
    with quiet_ray(local=address is None):
        try:
            import ray
        except ImportError as error:
            raise InputError(
                f"runtime=ray needs Ray, which cannot be imported: {error}. Flower installs it "
                "everywhere but on Windows with Python 3.13 or later, and with Python 3.15 or "
                "later. Use runtime=inprocess, or install fl-fair with Python 3.12."
            ) from None

        try:
            with _own_sigterm(), warnings.catch_warnings(action="ignore", category=FutureWarning):
                _connect(address)
            with environment(home):  # only the daemons are to have another
                yield
        finally:
            ray.shutdown()


def _connect(address: str | None) -> None:
    import ray

    try:
        # "local" starts a cluster of our own even if RAY_ADDRESS names another.
        ray.init(
            address or "local",
            include_dashboard=False,
            ignore_reinit_error=True,
            logging_level=logging.ERROR,
            log_to_driver=False,
        )
    except Exception as error:  # Ray raises many kinds, and plain `Exception` too
        if address is None:
            raise RunError(f"Ray did not start: {error}") from error
        raise InputError(
            f"Cannot join the Ray cluster runtime.address={address}: {error}"
        ) from error


def _check_reachable(address: str) -> None:
    """Ray would keep trying for many minutes."""
    host, _, port = address.removeprefix("ray://").rpartition(":")
    if not host or not port.isdecimal():
        return  # such as "auto"
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, OverflowError) as error:
        raise InputError(
            f"No Ray cluster answers at runtime.address={address}: {error}. Give the address that "
            "`ray start --head` printed, or leave it out to start Ray on this machine."
        ) from None


@contextmanager
def _own_sigterm() -> Iterator[None]:
    """Undo the handler that Ray installs, which prints a stack dump and exits."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def _root_cause(error: BaseException) -> BaseException:
    while error.__cause__ is not None:
        error = error.__cause__
    return error


build = Ray
