"""The one place that touches Flower's private names.

A simulation imports it too, so what only a deployment needs is imported on use.
"""

import hashlib
import logging
import os
import secrets
import socket
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import httpx
from flwr.app import Context, Message, Metadata, RecordDict
from flwr.app.message.message import make_message as make_message
from flwr.common.constant import NOOP_ACCOUNT_NAME, NOOP_FLWR_AID, SubStatus
from flwr.proto import control_pb2, fab_pb2, runtime_pb2
from flwr.serverapp import Grid
from flwr.supercore.constant import TaskType
from flwr.supercore.task_identity import TaskIdentity

from fl_fair.core.errors import RunError
from fl_fair.federation.isolation import environment, local_flower_switches, proxy_hint

SERVER_NODE_ID = 1
_SECRET_HEADER = "x-fl-fair-secret"


@contextmanager
def server_identity(run_id: int, task_id: int = 1) -> Iterator[None]:
    """Let this process make messages, which Flower otherwise allows only inside its runtimes."""
    before = TaskIdentity._task_id, TaskIdentity._run_id, TaskIdentity._node_id
    TaskIdentity.task_id, TaskIdentity.run_id = task_id, run_id
    TaskIdentity.node_id = SERVER_NODE_ID
    try:
        yield
    finally:
        TaskIdentity._task_id, TaskIdentity._run_id, TaskIdentity._node_id = before


def set_message_id(message: Message, message_id: str) -> None:
    """Give a message the id that its reply will refer to, as a SuperLink does."""
    vars(message.metadata)["_message_id"] = message_id


def fill_message(message: Message, content: RecordDict, metadata: Metadata) -> None:
    """What `Message.__init__` does, without the checks that take ten times as long."""
    vars(message).update(_metadata=metadata, _content=content, _error=None)


def readdressed(metadata: Metadata, source: int, destination: int, reply_to: str = "") -> Metadata:
    """That of a new message of the same run, type and lifetime."""
    result = object.__new__(Metadata)
    vars(result).update(
        vars(metadata),
        _message_id="",
        _src_node_id=source,
        _dst_node_id=destination,
        _reply_to_message_id=reply_to,
    )
    return result


def is_simulation(grid: Grid) -> bool:
    from flwr.superlink.grid import HttpGrid

    return not isinstance(grid, HttpGrid)


@contextmanager
def ray_left_running() -> Iterator[None]:
    """Let a simulation end its clients, even busy ones, and leave Ray for the caller to shut down.

    Flower would shut Ray down under its threads that wait for a client. They would never return,
    and Python could not exit.
    """
    import ray
    from flwr.server.superlink.fleet.vce.backend import raybackend

    def end_clients(backend: Any) -> None:
        if backend.pool:
            for task, actor in list(backend.pool._future_to_actor.items()):
                ray.cancel(task)  # or Ray would announce that it tries again
                ray.kill(actor)
            backend.pool.terminate_all_actors()

    kind: Any = raybackend.RayBackend
    before, kind.terminate = kind.terminate, end_clients
    try:
        yield
    finally:
        kind.terminate = before


class Lost(RunError):
    """A SuperLink or a SuperNode does not answer, or no longer knows the caller."""


class Pacing:
    """Pauses between two looks for work. They are short after work, and grow with idleness."""

    def __init__(self) -> None:
        self.wake()

    def wake(self) -> None:
        self._since = time.monotonic()

    def sleep(self, longest: float) -> None:
        time.sleep(min(longest, max(0.04, (time.monotonic() - self._since) / 6)))


class SuperLink:
    """A SuperLink as the coordinator sees it. The `flwr` command takes seconds for each call."""

    def __init__(self, address: str, authority: Path | None, secret: str) -> None:
        from flwr.supercore.control import ControlHttpClient

        hint = proxy_hint(address, tls=authority is not None)
        self._route = address, authority, _Caller(f"The SuperLink at {address}", secret, hint=hint)
        self._control = _connect(ControlHttpClient, *self._route)

    def close(self) -> None:
        self._control.close()

    def online(self) -> list[bytes]:
        """The public keys of the nodes that are connected."""
        nodes = self._control.ListNodes(control_pb2.ListNodesRequest()).nodes_info
        return [node.public_key for node in nodes if node.status == "online"]

    def unregister(self, node: int) -> None:
        self._control.UnregisterNode(control_pb2.UnregisterNodeRequest(node_id=node))

    def submit(self, pyproject: str) -> int:
        """Start a run whose bundle holds nothing but this pyproject.toml."""
        from flwr.cli.build import build_fab_from_files

        content = build_fab_from_files({"pyproject.toml": pyproject.encode()})[0]
        bundle = fab_pb2.Fab(hash_str=hashlib.sha256(content).hexdigest(), content=content)
        return self._control.StartRun(control_pb2.StartRunRequest(fab=bundle)).run_id

    @contextmanager
    def serving(self, pyproject: str) -> Iterator[Grid]:
        """Start a run, and be its server in this process."""
        from flwr.common.serde import run_from_proto
        from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor
        from flwr.supercore.runtime import RuntimeHttpClient
        from flwr.superlink.grid import HttpGrid

        _retry_objects_sooner()
        self.submit(pyproject)
        with _connect(RuntimeHttpClient, *self._route) as client:
            # The task may be that of a run which starts at the same moment. They are all alike.
            if not (token := _acquire(client, TaskType.SERVER_APP)):
                raise RunError("Another executor has taken this run from the SuperLink.")
        client = _connect(RuntimeHttpClient, *self._route, RuntimeTokenHttpInterceptor(token))
        with _task(client):
            task = client.PullTaskInput(runtime_pb2.PullTaskInputRequest())
            grid = HttpGrid(token=token)
            grid._client = client  # Flower's own would retry for ever, or interrupt this process.
            grid.set_run(run_from_proto(task.run))
            with server_identity(task.run.run_id, task.task_id):
                yield grid


def run_superlink(
    listener: socket.socket,
    *,
    identity: Path | None,
    secret: str,
    admitted: Callable[[], Iterable[bytes]],
) -> None:
    """Be a SuperLink that starts no process, until a signal comes.

    Flower lets whoever reaches the port submit runs and register nodes. Here every request but a
    node's, which Flower authenticates, needs the secret.
    """
    import uvicorn
    from flwr.superlink.cli.flower_superlink import (
        SuperLinkLifespan,
        _parse_superlink_lifespan_config,
    )
    from flwr.superlink.main import create_app
    from starlette.responses import PlainTextResponse

    logging.getLogger("flwr").setLevel(logging.WARNING)
    files = [f"--ssl-{name}={identity}" for name in ("ca-certfile", "certfile", "keyfile")]
    security = [*files, "--enable-supernode-auth"] if identity else ["--insecure"]
    sys.argv = ["flower-superlink", "--isolation=process", *security]
    app = create_app(_parse_superlink_lifespan_config(), SuperLinkLifespan)
    refusal = PlainTextResponse("Only `fl-fair run runtime=sites` can use this SuperLink.", 403)

    async def gate(scope: Any, receive: Any, send: Any) -> None:
        path = scope.get("path", "/health")  # Uvicorn's own start and stop have none.
        if path == "/v1/fleet/activate-node":
            for key in admitted():
                with suppress(ValueError):  # known already
                    state = app.state.linkstate_factory.state()
                    state.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, key, 0)
        given = dict(scope.get("headers", ())).get(_SECRET_HEADER.encode(), b"")
        is_open = path == "/health" or path.startswith("/v1/fleet/")
        allowed = is_open or secrets.compare_digest(given, secret.encode())
        await (app if allowed else refusal)(scope, receive, send)

    config = uvicorn.Config(gate, ssl_certfile=identity, log_level="warning", timeout_keep_alive=60)
    config.timeout_graceful_shutdown = 3
    uvicorn.Server(config).run([listener])


def run_supernode() -> None:
    """`flower-supernode`, made fit for an executor that stays.

    Its fixed pauses of 3 and 0.5 seconds would be most of a round. When a run ends while a message
    arrives, it would leave a task that waits for hours. After an error, it would not exit.
    """
    from flwr.supercore.run import RunNotRunningException
    from flwr.supernode.cli import flower_supernode

    loop: Any = sys.modules["flwr.supernode.start_client_internal"]
    receive = loop._pull_and_store_message

    def plainly(call: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return call(*arguments)
        except RunNotRunningException:  # Flower cleans up only after an `Exception`.
            raise RunError("The run has ended.") from None

    def receive_whole(**parts: Any) -> Any:
        steps = ("pull_object", "confirm_message_received")
        return receive(**parts | {step: partial(plainly, parts[step]) for step in steps})

    class Clock:
        pacing, last = Pacing(), 0.0

        def sleep(self, seconds: float) -> None:
            if seconds != self.last:  # It now waits for a reply, or again for a message.
                self.last = seconds
                self.pacing.wake()
            self.pacing.sleep(seconds)

    loop.time, loop._pull_and_store_message = Clock(), receive_whole
    _retry_objects_sooner()
    flower_supernode()
    os._exit(1)


class Executor:
    """Takes the tasks of a SuperNode that runs nothing itself. It never opens a run's bundle."""

    def __init__(self, address: str, secret: bytes) -> None:
        from flwr.supercore.interceptors import SuperExecAuthHttpInterceptor
        from flwr.supercore.runtime import RuntimeHttpClient

        _retry_objects_sooner()
        # The node closes an idle connection after 5 seconds, which may be just as work ends.
        self._route = address, None, _Caller("The SuperNode", retries=True)
        proof = SuperExecAuthHttpInterceptor(
            master_secret=secret, protected_methods=["/flwr.proto.Runtime/AcquireTask"]
        )
        self._client = _connect(RuntimeHttpClient, *self._route, proof)

    def close(self) -> None:
        self._client.close()

    def acquire(self) -> str:
        """The token of a waiting task, or else "". An agent's task too, or the node would hang."""
        with suppress(Lost):
            return _acquire(self._client, TaskType.CLIENT_APP, TaskType.AGENT_APP)
        return ""

    def answer(self, token: str, app: Callable[[Message, Context], Message]) -> None:
        from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor
        from flwr.supercore.runtime import RuntimeHttpClient
        from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message

        client = _connect(RuntimeHttpClient, *self._route, RuntimeTokenHttpInterceptor(token))
        with _task(client):
            try:
                message, context, _, _ = pull_task_input(client)
            except Exception as error:  # as when the SuperLink has died in the middle of it
                raise Lost(f"A message did not arrive whole: {error}") from error
            push_message(client, app(message, context), context)


class _Caller:
    """An interceptor of Flower's HTTP clients, which adds the secret and names each failure."""

    def __init__(
        self, peer: str, secret: str = "", *, retries: bool = False, hint: str = ""
    ) -> None:
        self._peer, self._secret, self._retries, self._hint = peer, secret, retries, hint

    def intercept(self, context: Any, call_next: Callable[[Any], httpx.Response]) -> httpx.Response:
        context.request.headers[_SECRET_HEADER] = self._secret
        try:
            try:
                response = call_next(context)
            except (httpx.RemoteProtocolError, httpx.ReadError):
                if not self._retries:
                    raise
                response = call_next(context)
        except httpx.TransportError as error:
            cause = str(error).rstrip(".")
            raise Lost(f"{self._peer} does not answer: {cause}.{self._hint}") from None
        if response.is_error:
            kind = Lost if response.status_code in (401, 403) else RunError
            raise kind(f"{self._peer} has refused a request: {response.text[:200].rstrip('.')}.")
        return response


def _connect(kind: Any, address: str, authority: Path | None, caller: _Caller, *proofs: Any) -> Any:
    certificates = None if authority is None else authority.read_bytes()
    with environment(local_flower_switches()):
        return kind.from_server_address(address, authority is None, certificates, [*proofs, caller])


def _acquire(client: Any, *kinds: str) -> str:
    return client.AcquireTask(runtime_pb2.AcquireTaskRequest(supported_task_types=kinds)).token


@contextmanager
def _task(client: Any) -> Iterator[None]:
    """Keep the client's task alive during the block, say how it ended, and close the client."""
    from flwr.supercore.heartbeat import HeartbeatSender

    def beat() -> bool:
        with suppress(RunError):  # The block's next call will fail too.
            client.SendTaskHeartbeat(runtime_pb2.SendTaskHeartbeatRequest())
        return True

    heart, ending = HeartbeatSender(beat), SubStatus.FAILED
    heart.start()
    try:
        yield
        ending = SubStatus.COMPLETED
    finally:
        heart.stop()
        with client, suppress(RunError):
            client.PushTaskOutput(runtime_pb2.PushTaskOutputRequest(sub_status=ending))


def _retry_objects_sooner() -> None:
    """A message is announced before its parts are there, and Flower would then wait a second."""
    from flwr.supercore.inflatable import inflatable_utils as parts

    for function in (parts.pull_objects, parts.pull_and_inflate_object_from_tree):
        defaults: Any = function.__kwdefaults__
        defaults["initial_backoff"] = 0.05
