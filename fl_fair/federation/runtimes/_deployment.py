"""A SuperLink and its SuperNodes as processes on this machine, with throwaway keys for TLS."""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple, Self

import trustme
from cryptography.hazmat.primitives import serialization as keys
from cryptography.hazmat.primitives.asymmetric import ec

from fl_fair.core.errors import RunError
from fl_fair.federation.isolation import LOOPBACK, environment, local_flower_switches
from fl_fair.federation.private import Control
from fl_fair.federation.runtimes._services import Service, Services, free_ports, node_config_text
from fl_fair.federation.site import NAME

PAUSE = 0.25  # seconds between two looks
# A start fails when this many seconds, for each process, pass without it being ready.
_PATIENCE = 60


class Deployment:
    """On entry, every node is connected. The caller's `Services` stops the processes."""

    def __init__(
        self,
        services: Services,
        node_configs: Sequence[Mapping[str, str | int]],
        *,
        tls: bool,
        port: int | None,
    ) -> None:
        self._services, self._node_configs = services, node_configs
        self._port, *self._node_ports = free_ports(1 + len(node_configs), first=port)
        self._certificates = _write_certificates(services.scratch) if tls else None
        self._nodes: list[Service] = []
        self._lost: list[Service] = []
        self.address = f"{LOOPBACK}:{self._port}"

    def __enter__(self) -> Self:
        authority = None if self._certificates is None else self._certificates.authority
        with environment(local_flower_switches()):
            self.control = Control(self.address, authority)
        try:
            self._superlink = self._start_superlink()
            self._wait("The SuperLink", self.control.is_ready)
            self._nodes = [self._start_node(number) for number in range(len(self._node_configs))]
            self._wait("The nodes", lambda: self.control.count_online() == len(self._nodes))
        except BaseException:
            self.control.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        with closing(self.control):
            self._services.stop()

    def watch(self) -> list[Service]:
        """Fail if the SuperLink has stopped. Return the nodes that stopped since the last call."""
        self._superlink.check_running()
        lost = [n for n in self._nodes if n.exit_status is not None and n not in self._lost]
        for node in lost:
            # Left to itself, the SuperLink takes a minute to miss the node's heartbeat.
            if found := re.search(r"SuperNode ID: (\d+)", node.output()):
                with suppress(RunError):  # a node that left in good order has done this itself
                    self.control.unregister(int(found[1]))
        self._lost += lost
        return lost

    def _start_superlink(self) -> Service:
        security: list[object] = ["--insecure"]
        if files := self._certificates:
            security = [
                *("--ssl-ca-certfile", files.authority),
                *("--ssl-certfile", files.certificate),
                *("--ssl-keyfile", files.key),
                "--enable-supernode-auth",
            ]
        return self._services.start(
            "The SuperLink",
            "flower-superlink",
            *security,
            *("--host", LOOPBACK, "--port", self._port),
            "--disable-runtime-dependency-installation",
        )

    def _start_node(self, number: int) -> Service:
        config = self._node_configs[number]
        security: list[object] = ["--insecure"]
        if files := self._certificates:
            key = self._services.scratch / f"node-{number}.key"
            self.control.register(write_node_key(key))
            security = ["--root-certificates", files.authority, "--auth-supernode-private-key", key]
        return self._services.start(
            f"The node of {config.get(NAME, f'partition {number}')}",
            "flower-supernode",
            *security,
            *("--superlink", self.address),
            *("--host", LOOPBACK, "--port", self._node_ports[number]),
            *("--node-config", node_config_text(config)),
        )

    def _wait(self, subject: str, is_ready: Callable[[], bool]) -> None:
        patience = _PATIENCE * (1 + len(self._nodes))
        deadline = time.monotonic() + patience
        while True:
            for service in (self._superlink, *self._nodes):
                service.check_running()
            if is_ready():
                return
            if time.monotonic() > deadline:
                raise RunError(f"{subject} did not start within {patience} seconds.")
            time.sleep(PAUSE)


class _Certificates(NamedTuple):
    authority: Path
    certificate: Path
    key: Path


def _write_certificates(folder: Path) -> _Certificates:
    """The authority's own key is never stored, so nothing else can be signed with it."""
    authority = trustme.CA(path_length=0)
    server = authority.issue_cert(LOOPBACK)
    return _Certificates(
        _write_private(folder / "ca.crt", authority.cert_pem.bytes()),
        _write_private(folder / "server.pem", server.cert_chain_pems[0].bytes()),
        _write_private(folder / "server.key", server.private_key_pem.bytes()),
    )


def write_node_key(path: Path) -> bytes:
    """Store a new private key, and return the public one, which is to be registered."""
    key, pem = ec.generate_private_key(ec.SECP384R1()), keys.Encoding.PEM
    _write_private(path, key.private_bytes(pem, keys.PrivateFormat.OpenSSH, keys.NoEncryption()))
    return key.public_key().public_bytes(pem, keys.PublicFormat.SubjectPublicKeyInfo)


def _write_private(path: Path, content: bytes) -> Path:
    """Write a new file that only the user can read."""
    path.touch(mode=0o600, exist_ok=False)
    path.write_bytes(content)
    return path
