"""Flower's simulation engine: the clients run in Ray's worker processes."""

import logging
import threading
import warnings
from dataclasses import dataclass
from typing import Any

from fl_fair.errors import FlFairError, RunError
from fl_fair.federation.isolation import quiet_ray
from fl_fair.federation.runtimes import Launch
from fl_fair.settings.checks import check_number


@dataclass(frozen=True, kw_only=True)
class Ray:
    address: str | None
    client_gpus: float

    def __post_init__(self) -> None:
        check_number("runtime.client_gpus", self.client_gpus)

    def run(self, launch: Launch) -> None:
        # "local" starts a cluster of our own even if RAY_ADDRESS names another.
        init_args = {
            "address": self.address or "local",
            "logging_level": logging.ERROR,
            "log_to_driver": False,
        }
        backend: dict[str, Any] = {
            "init_args": init_args,
            "client_resources": {"num_cpus": launch.threads, "num_gpus": self.client_gpus},
        }
        before = set(threading.enumerate())
        with quiet_ray(local=self.address is None), warnings.catch_warnings():
            warnings.filterwarnings("ignore", category=FutureWarning, module="ray")
            from flwr.simulation import run_simulation

            try:
                run_simulation(
                    launch.server_app, launch.client_app, launch.nodes, backend_config=backend
                )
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


def _root_cause(error: BaseException) -> BaseException:
    while error.__cause__ is not None:
        error = error.__cause__
    return error


build = Ray
