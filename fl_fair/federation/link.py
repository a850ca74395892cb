"""The server's side of the connection: every wait has an end."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from threading import Event
from typing import Any, cast

from flwr.app import Error, Message
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from fl_fair.core.errors import RunError
from fl_fair.core.names import Name, listed
from fl_fair.core.text import printable
from fl_fair.federation.messages import serialisable

# A node that is refused for its clock exits with status 0, so its site sees no failure.
WHY_ABSENT = (
    "A node may have stopped, lost the network, or been refused because its clock is over "
    "5 seconds ahead of the SuperLink's"
)
NODE_LOST = f"its node is no longer connected. {WHY_ABSENT}"

_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5
_MOST_LOOKS = 10
# Seconds until the run first says whom it waits for. The time then doubles.
_QUIET_FOR_NODES, _QUIET_FOR_REPLIES = 5, 30
_LONGEST_LIFE = 1e9  # seconds, for a wait without end


class Link:
    """Polls the grid itself, because Flower's own waits are slow to notice and cannot be ended.

    Setting `stop` ends a wait from another thread. A grid that is `in_process` takes messages as
    they are, unserialised.
    """

    def __init__(self, grid: Grid, *, timeout: float, stop: Event, in_process: bool) -> None:
        self.grid, self._in_process = grid, in_process
        self._timeout, self._stop = timeout, stop
        self.on_replies: Callable[[list[Message]], None] = lambda replies: None
        self.label: Callable[[int], Name] = "node {}".format

    def absent_sites(self) -> list[str]:
        """Those that are admitted and not connected, if the grid knows of any."""
        return getattr(self.grid, "absent_sites", list)()

    def wait_for_nodes(self, wanted: int, *, timeout: float) -> list[int]:
        """The connected nodes, as soon as there are enough, or else when the time is up."""
        nodes: list[int] = []
        for _ in self._polls(timeout, self.absent_sites, _QUIET_FOR_NODES):
            nodes = list(self.grid.get_node_ids())
            if len(nodes) >= wanted:
                break
        return nodes

    def exchange(self, outgoing: Iterable[Message]) -> list[Message]:
        """Send messages, and return the replies that arrive in time."""
        if not self._in_process:
            outgoing = map(serialisable, outgoing)
        requests = kept_alive(outgoing, self._timeout)
        ids = self.grid.push_messages(requests)
        # A message for a node that has just left gets no id.
        waiting = {key: request for key, request in zip(ids, requests, strict=False) if key}
        replies: list[Message] = []

        def awaited() -> list[Name]:
            return [self.label(request.metadata.dst_node_id) for request in waiting.values()]

        for _ in self._polls(self._timeout, awaited, _QUIET_FOR_REPLIES):
            if waiting:
                for reply in list(self.grid.pull_messages(set(waiting))):
                    if request := waiting.pop(reply.metadata.reply_to_message_id, None):
                        replies.append(_from_the_node(reply, request))
            if not waiting:
                break
        self.on_replies(replies)
        return replies

    def showing(self, nodes: Sequence[int]) -> Grid:
        """The grid with only these nodes, which is how the server decides whom a strategy asks."""
        return cast(Grid, _Selection(self.grid, nodes))

    def _polls(
        self, timeout: float, awaited: Callable[[], Sequence[Name]], quiet: float
    ) -> Iterable[None]:
        start, pause = time.monotonic(), _FIRST_PAUSE
        while not self._stop.is_set():
            yield
            if (waited := time.monotonic() - start) >= timeout:
                return
            if waited >= quiet:
                quiet = 2 * waited
                if names := printable(listed(awaited(), quoted=False)):
                    logging.getLogger(__name__).warning("Waiting for %s (%.0f s).", names, waited)
            self._stop.wait(pause)
            pause = min(1.2 * pause, _LONGEST_PAUSE)
        raise SystemExit  # the one exception that ends a thread without a traceback


def kept_alive(outgoing: Iterable[Message], timeout: float | None) -> list[Message]:
    """The messages, made to last as long as the wait for them. Flower gives them 12 hours."""
    requests = list(outgoing)
    seconds = _LONGEST_LIFE if timeout is None else min(timeout, _LONGEST_LIFE)
    for request in requests:
        request.metadata.ttl = float(max(request.metadata.ttl, seconds))
    return requests


def is_lost(reply: Message) -> bool:
    return reply.has_error() and reply.error.code == ErrorCode.NODE_UNAVAILABLE


def _from_the_node(reply: Message, request: Message) -> Message:
    """The SuperLink answers for a lost node in its own name, which would hide the cause."""
    if not reply.has_error() or reply.metadata.src_node_id == request.metadata.dst_node_id:
        return reply
    reason = NODE_LOST if is_lost(reply) else reply.error.reason
    return Message(Error(reply.error.code, reason), reply_to=request)


class _Selection:
    def __init__(self, grid: Grid, nodes: Sequence[int]) -> None:
        self._grid, self._nodes = grid, list(nodes)
        self._times_asked = 0

    def get_node_ids(self) -> list[int]:
        # A strategy that wants more nodes asks again every second, for ever.
        self._times_asked += 1
        if self._times_asked > _MOST_LOOKS:
            raise RunError(
                f"The strategy waits for more than the {len(self._nodes)} clients of this round. "
                "Lower its min_train_nodes, min_evaluate_nodes or min_available_nodes."
            )
        return list(self._nodes)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._grid, name)
