"""Switches off the calls to the outside that Flower and Ray make by default."""

import os
import site
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

LOOPBACK = "127.0.0.1"
FLOWER_SWITCHES = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}


def silence_flower() -> None:
    """No telemetry and no update check, unless the user's own environment asks for them."""
    for name, value in FLOWER_SWITCHES.items():
        os.environ.setdefault(name, value)


def local_flower_switches() -> dict[str, str]:
    """The environment of Flower's programs in a federation that stays on this machine."""
    switches = {name: os.environ.get(name, value) for name, value in FLOWER_SWITCHES.items()}
    # Flower's HTTP client would send even loopback traffic to the user's proxy.
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")  # noqa: SIM112
    exempt = exempt if exempt == "*" else ",".join(filter(None, [exempt, LOOPBACK]))
    return switches | {"no_proxy": exempt, "NO_PROXY": exempt}


def ray_switches() -> dict[str, str]:
    """The environment in which to import Ray, and to start or join a cluster."""
    # Under `uv run`, Ray would copy the working directory to its workers.
    return {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}


def local_ray_switches(home: Path) -> dict[str, str]:
    """What keeps a cluster of our own on loopback. `home` is an empty folder for its daemons."""
    # They ask the cloud metadata addresses where they run unless they find this file in their
    # home. There is no switch for it, and the user's own home is not ours to write to.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),  # packages installed under the real home
    }


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
