"""A site that stays up: a SuperNode which runs nothing, and the executor that answers for it."""

import math
import re
import secrets
import time
from collections.abc import Callable
from contextlib import closing

import filelock
from flwr.app import Context, Message

from fl_fair.core.errors import InputError, RunError
from fl_fair.federation.flower_internals import Executor, Lost, Pacing, run_supernode
from fl_fair.federation.isolation import LOOPBACK, proxy_hint
from fl_fair.federation.sites.credentials import SITE_KEY, public_key, write_private
from fl_fair.federation.sites.services import Services, free_ports
from fl_fair.privacy.policy import Policy

# A SuperLink takes a minute to miss a node that died, and refuses its key until then.
_PATIENCE = 90
_SILENCE = 20  # seconds without a connection, after which the staff get a hint
_LAUNCH = f"from {run_supernode.__module__} import run_supernode; run_supernode()"


def attend(
    policy: Policy, app: Callable[[Message, Context], Message], say: Callable[[str], object]
) -> None:
    """Answer the SuperLink until interrupted or refused. A node that stops is started again."""
    public_key(policy.folder)
    lock, accepted = filelock.FileLock(policy.folder / ".lock"), policy.folder / ".accepted"
    try:
        held = lock.acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"Another `fl-fair site` is using {policy.folder}.") from None
    deadline = None
    with held:
        say(f"Connecting to {policy.superlink}.")
        while True:
            refusal = _run_node(policy, app, say, accepted.touch)
            if refusal is None:
                say(f"The connection is lost. Connecting to {policy.superlink} again.")
                deadline = None
                continue
            deadline = deadline or time.monotonic() + _PATIENCE * accepted.exists()
            if time.monotonic() >= deadline:
                raise RunError(f"Cannot join the SuperLink at {policy.superlink}. {refusal}")
            say("The SuperLink refuses this site, perhaps because it has not yet missed it.")
            time.sleep(5)


def _run_node(
    policy: Policy,
    app: Callable[[Message, Context], Message],
    say: Callable[[str], object],
    on_connection: Callable[[], object],
) -> str | None:
    """One SuperNode's life. If it never connected, return why."""
    (port,), secret = free_ports(1), secrets.token_bytes(32)
    proxy = proxy_hint(policy.superlink, tls=policy.tls)
    security: list[object] = ["--insecure"]
    if policy.tls:
        security = ["--root-certificates", policy.certificate]
        security += ["--auth-supernode-private-key", policy.folder / SITE_KEY]
    with Services() as services, closing(Executor(f"{LOOPBACK}:{port}", secret)) as executor:
        node = services.python(
            "The SuperNode",
            *("-c", _LAUNCH, *security, "--superlink", policy.superlink),
            *("--host", LOOPBACK, "--port", port, "--isolation", "process"),
            *("--superexec-auth-secret-file", write_private(services.scratch / "secret", secret)),
        )
        pacing, hint_at = Pacing(), time.monotonic() + _SILENCE
        while not (found := re.search(r"SuperNode ID: \d+\n", node.output())):
            if node.exit_status is not None:
                return _why_refused(node.output(), node.exit_status, proxy)
            if time.monotonic() >= hint_at:
                hint_at = math.inf
                say(
                    f"{policy.superlink} has not answered yet, and the site keeps trying. Check "
                    "that the coordinator runs, the policy's superlink and tls, and any firewall."
                    + proxy
                )
            pacing.sleep(1)
        on_connection()
        say(f"Connected. {found[0].strip()}")
        while node.exit_status is None:
            if token := executor.acquire():
                try:
                    executor.answer(token, app)
                except Lost as error:  # The node would wait for the reply for ever.
                    say(str(error))
                    break
                pacing.wake()
            pacing.sleep(0.5)
    return None


def _why_refused(log: str, status: int, proxy: str) -> str:
    if "Failed to activate" in log:
        return (
            "It has not admitted this site's key, or another node is using that key. Send the "
            "coordinator what `fl-fair site POLICY --public-key` prints."
        )
    if "CERTIFICATE_VERIFY_FAILED" in log:
        return (
            "Its certificate is not for this address, or not signed by the policy's certificate."
            + proxy
        )
    if status == 0:  # which is how Flower ends after a request with a wrong time in it
        return "Check this machine's clock: it may be 5 seconds ahead, or 5 minutes behind."
    ending = "\n".join(log.strip().splitlines()[-8:])
    return f"{proxy} The SuperNode's log ends:\n{ending}".lstrip()
