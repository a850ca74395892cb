"""Switches off the calls to the outside that Flower and Ray make by default."""

import os
import site
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from urllib.request import getproxies, proxy_bypass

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
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    exempt = exempt if exempt == "*" else ",".join(filter(None, [exempt, LOOPBACK]))
    return switches | {"no_proxy": exempt, "NO_PROXY": exempt}


def proxy_hint(address: str, *, tls: bool) -> str:
    """A sentence to add to a failure, if a connection to `HOST:PORT` goes through a proxy."""
    host, proxies = address.rpartition(":")[0].strip("[]"), getproxies()
    scheme = next((key for key in ("https" if tls else "http", "all") if key in proxies), None)
    if scheme is None or host == LOOPBACK or proxy_bypass(host):
        return ""
    proxy = proxies[scheme].rpartition("@")[2]  # without any password
    return (
        f" The connection goes through the proxy {proxy}, which {scheme}_proxy names. Have the "
        f"proxy allow {address}, or add {host} to no_proxy."
    )


@contextmanager
def quiet_ray(*, local: bool) -> Iterator[None]:
    """The environment in which to import and start Ray. `local` also keeps it on loopback."""
    # Under `uv run`, Ray would copy the working directory to its workers.
    switches = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
    if not local:
        with environment(switches):
            yield
        return
    with tempfile.TemporaryDirectory(prefix="fl-fair-home-") as home:
        # Ray's daemons ask the cloud metadata addresses where they run unless they find this
        # file in their home. There is no switch for it, and the user's own home is not ours.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        switches |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", **home_at(home)}
        # So that the workers find whatever this process can import, also under the real home.
        switches |= {"PYTHONPATH": import_path(), "PYTHONUSERBASE": site.getuserbase()}
        with environment(switches):
            yield


def home_at(folder: str | Path) -> dict[str, str]:
    """The environment that makes `~` this folder. Windows reads the second name."""
    return dict.fromkeys(("HOME", "USERPROFILE"), str(folder))


def import_path() -> str:
    return os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)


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
