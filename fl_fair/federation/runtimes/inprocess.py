"""The server calls the clients directly: no processes, no sockets, and no start-up."""

import gc
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid

from fl_fair.federation.client.node import NUM_PARTITIONS, PARTITION_ID
from fl_fair.federation.flower_internals import SERVER_NODE_ID, server_identity, set_message_id
from fl_fair.federation.runtimes import Launch

_RUN_ID = 1


@dataclass(frozen=True, kw_only=True)
class InProcess:
    vectorize: bool

    def run(self, launch: Launch) -> None:
        grid = InProcessGrid(launch.client_app, launch.nodes, vectorize=self.vectorize)
        with server_identity(_RUN_ID), _sparing_the_collector():
            launch.server_app(grid, Context(_RUN_ID, SERVER_NODE_ID, {}, RecordDict(), {}))


@contextmanager
def _sparing_the_collector() -> Iterator[None]:
    """Many clients' messages set off full collections, which need not search all of torch."""
    import torch  # noqa: F401 (its objects are most of those to be spared)

    if gc.get_freeze_count():  # The caller manages this.
        yield
        return
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


class InProcessGrid(Grid):
    """Hands messages over uncopied, so the client app must not change what it receives."""

    def __init__(self, app: ClientApp, nodes: int, *, vectorize: bool = False) -> None:
        self._app, self._vectorize = app, vectorize
        self._contexts = {
            node: Context(
                _RUN_ID, node, {PARTITION_ID: position, NUM_PARTITIONS: nodes}, RecordDict(), {}
            )
            for position, node in enumerate(range(SERVER_NODE_ID + 1, SERVER_NODE_ID + 1 + nodes))
        }
        self._replies: dict[str, Message] = {}
        self._ids = map(str, count())

    def get_node_ids(self) -> Iterable[int]:
        return list(self._contexts)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        requests = list(messages)
        for request in requests:
            set_message_id(request, next(self._ids))
        ids = [request.metadata.message_id for request in requests]
        self._replies.update(zip(ids, self._answer(requests), strict=True))
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        return [self._replies.pop(key) for key in message_ids]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        return self.pull_messages(self.push_messages(messages))

    def _answer(self, requests: list[Message]) -> list[Message]:
        contexts = [self._contexts[request.metadata.dst_node_id] for request in requests]
        if self._vectorize:
            from fl_fair.federation.client.stacking import answer_together  # It needs torch.

            if replies := answer_together(requests, [each.node_config for each in contexts]):
                return replies
        return [self._app(*pair) for pair in zip(requests, contexts, strict=True)]

    def set_run(self, run: Any) -> None:
        raise NotImplementedError("An in-process grid belongs to no SuperLink run.")

    @property
    def run(self) -> Any:
        raise NotImplementedError("An in-process grid belongs to no SuperLink run.")

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)


build = InProcess
