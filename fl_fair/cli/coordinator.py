"""`fl-fair coordinator`: run the SuperLink that sites connect to, or admit a site's key."""

import argparse
import socket
from contextlib import suppress
from functools import partial
from pathlib import Path

from fl_fair.core.errors import InputError
from fl_fair.core.text import printable


def main(arguments: list[str]) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.insecure and not options.address:
        parser.error("--insecure goes with --address")

    from fl_fair.federation.isolation import LOOPBACK
    from fl_fair.federation.sites.credentials import Coordinator, admit, admitted

    folder = options.folder.expanduser()
    if not options.address:  # before a key goes into a mistyped folder
        coordinator = Coordinator.open(folder)
    for file in options.admit:
        admit(folder, file)
        print(printable(f"Admitted {file.stem}."))
    if options.address:
        coordinator = Coordinator.create(folder, options.address, tls=not options.insecure)
    elif options.admit:
        return 0
    sites = len(admitted(folder))

    from fl_fair.experiments.run import sigterm_interrupts
    from fl_fair.federation.flower_internals import run_superlink

    with (
        suppress(KeyboardInterrupt),
        sigterm_interrupts(),
        _listen(LOOPBACK if coordinator.is_local else "", coordinator.port) as listener,
    ):
        give = f" Give each site {coordinator.authority}." if coordinator.tls else ""
        print(f"Listening at {coordinator.address}. Sites admitted: {sites}.{give}", flush=True)
        run_superlink(
            listener,
            identity=coordinator.identity,
            secret=coordinator.secret,
            admitted=partial(admitted, folder),
        )
    return 0


def _listen(host: str, port: int) -> socket.socket:
    both = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, dualstack_ipv6=both)
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {port}: {error.strerror}. Choose another in --address."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each reply waits 40 ms
    return listener


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fl-fair coordinator",
        description="Run the SuperLink that sites connect to, with TLS and node authentication. "
        "Submit a run with `fl-fair run runtime=sites runtime.folder=FOLDER`.",
        epilog="example: fl-fair coordinator study --address superlink.example.org:8000",
    )
    add = parser.add_argument
    add("folder", type=Path, metavar="FOLDER", help="for the certificates and the sites' keys")
    add("--address", metavar="HOST:PORT", help="where sites reach it; needed at the first start")
    add(
        "--admit",
        type=Path,
        nargs="+",
        default=[],
        metavar="KEY",
        help="admit sites by their public keys' files; without --address, then stop",
    )
    add("--insecure", action="store_true", help="no TLS and no keys, to rehearse on 127.0.0.1")
    return parser
