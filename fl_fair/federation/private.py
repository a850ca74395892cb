"""The one place that touches Flower's private names."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx
from flwr.app import Message
from flwr.proto import control_pb2, fab_pb2
from flwr.serverapp import Grid
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.task_identity import TaskIdentity

from fl_fair.core.errors import RunError

SERVER_NODE_ID = 1


@contextmanager
def server_identity(run_id: int) -> Iterator[None]:
    """Let this process make messages, which Flower otherwise allows only inside its runtimes."""
    before = TaskIdentity._task_id, TaskIdentity._run_id, TaskIdentity._node_id
    TaskIdentity.task_id, TaskIdentity.run_id, TaskIdentity.node_id = 1, run_id, SERVER_NODE_ID
    try:
        yield
    finally:
        TaskIdentity._task_id, TaskIdentity._run_id, TaskIdentity._node_id = before


def set_message_id(message: Message, message_id: str) -> None:
    """Give a message the id that its reply will refer to, as a SuperLink does."""
    vars(message.metadata)["_message_id"] = message_id


def is_simulation(grid: Grid) -> bool:
    from flwr.superlink.grid import HttpGrid

    return not isinstance(grid, HttpGrid)


class Control:
    """A SuperLink's Control API. The `flwr` command would take seconds for each of these calls."""

    def __init__(self, address: str, authority: Path | None) -> None:
        self._client = ControlHttpClient.from_server_address(
            server_address=address,
            insecure=authority is None,
            root_certificates=None if authority is None else authority.read_bytes(),
            interceptors=[],
        )

    def is_ready(self) -> bool:
        try:
            self._call("ListNodes")
        except RunError:
            return False
        return True

    def count_online(self) -> int:
        return sum(node.status == "online" for node in self._call("ListNodes").nodes_info)

    def register(self, public_key: bytes) -> None:
        self._call("RegisterNode", public_key=public_key)

    def unregister(self, node: int) -> None:
        self._call("UnregisterNode", node_id=node)

    def start_run(self, pyproject: str) -> int:
        """Submit a bundle that holds nothing but this pyproject.toml."""
        from flwr.cli.build import build_fab_from_files

        content = build_fab_from_files({"pyproject.toml": pyproject.encode()})[0]
        bundle = fab_pb2.Fab(hash_str=hashlib.sha256(content).hexdigest(), content=content)
        return self._call("StartRun", fab=bundle).run_id

    def ending(self, run_id: int) -> tuple[str, str] | None:
        """`completed`, `failed` or `stopped`, and the details, once the run has finished."""
        status = self._call("ListRuns", run_id=run_id).run_dict[run_id].status
        return (status.sub_status, status.details) if status.status == "finished" else None

    def close(self) -> None:
        self._client.close()

    def _call(self, method: str, **fields: Any) -> Any:
        request = getattr(control_pb2, f"{method}Request")(**fields)
        try:
            return getattr(self._client, method)(request)
        except httpx.HTTPError as error:
            raise RunError(f"The SuperLink did not answer {method}: {error}") from error
