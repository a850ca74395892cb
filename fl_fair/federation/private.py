"""The one place that touches Flower's private names."""

from collections.abc import Iterator
from contextlib import contextmanager

from flwr.app import Message
from flwr.supercore.task_identity import TaskIdentity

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
