"""Switches off the calls to the outside that Flower and Ray make by default."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

FLOWER_SWITCHES = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}


def silence_flower() -> None:
    """No telemetry and no update check, unless the user's own environment asks for them."""
    for name, value in FLOWER_SWITCHES.items():
        os.environ.setdefault(name, value)


@contextmanager
def quiet_ray(*, local: bool) -> Iterator[None]:
    """The environment in which to import and start Ray. `local` also keeps it on loopback."""
    switches = {"RAY_USAGE_STATS_ENABLED": "0"}
    if not local:
        with environment(switches):
            yield
        return
    with tempfile.TemporaryDirectory(prefix="fl-fair-home-") as home:
        # Ray's daemons ask the cloud metadata addresses where they run unless they find this
        # file in their home. There is no switch for it, and the user's own home is not ours.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        # What clients look for under the real home: user-installed packages and cached data.
        kept = {
            "PYTHONUSERBASE": os.environ.get("PYTHONUSERBASE") or str(Path.home() / ".local"),
            "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
        }
        with environment(
            switches | kept | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "HOME": home}
        ):
            yield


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
