"""Real sites behind `fl-fair coordinator`. The server runs in the command's own process."""

import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

from flwr.app import Context, Error, Message, RecordDict
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from fl_fair.core.errors import InputError, RunError, warn
from fl_fair.core.version import __version__
from fl_fair.federation.flower_internals import SERVER_NODE_ID, Lost, SuperLink
from fl_fair.federation.isolation import LOOPBACK
from fl_fair.federation.link import NODE_LOST
from fl_fair.federation.runtimes import Launch
from fl_fair.federation.sites.credentials import Coordinator, admitted
from fl_fair.privacy.policy import split_address

# The whole bundle. Only a plain SuperNode opens it, and finds the name of the installed client.
_PROJECT = f"""
[project]
name = "fl-fair"
version = "{__version__}"

[tool.flwr.app]
publisher = "fl-fair"

[tool.flwr.app.components]
serverapp = "fl_fair.experiments.flwr_run:app"
clientapp = "fl_fair.experiments.client_app:app"
"""
_LOOK_EVERY = 5  # seconds between two looks for nodes that were restarted


@dataclass(frozen=True, kw_only=True)
class Sites:
    folder: str | None
    address: str | None

    def __post_init__(self) -> None:
        if self.address is not None:
            split_address(self.address, "runtime.address")

    def run(self, launch: Launch) -> None:
        if self.folder is None:
            raise InputError("runtime=sites needs runtime.folder, that of `fl-fair coordinator`.")
        coordinator = Coordinator.open(Path(self.folder).expanduser())
        nodes = launch.settings.federation.nodes or len(admitted(coordinator.folder))
        if not nodes:
            raise InputError(
                f"No site is admitted. Use `fl-fair coordinator {self.folder} --admit KEY`."
            )
        with closing(connect(coordinator, self.address)) as superlink:
            try:
                superlink.online()
            except Lost as error:
                raise RunError(f"{error} Is `fl-fair coordinator {self.folder}` running?") from None
            resume, patience = launch.settings.resume, launch.settings.federation.node_timeout
            absent = partial(_absent, coordinator, superlink)
            while True:
                try:
                    return serve(superlink, launch, nodes=nodes, resume=resume, absent=absent)
                except Lost as error:
                    # A SuperLink keeps nothing on disk, and a resumed run ends as any other does.
                    warn(f"{error} If it is back in {patience:g} seconds, the run goes on.")
                    resume = True
                    if not wait_for(superlink, nodes=0, seconds=patience):
                        raise RunError(f"{error} Start it again, and add resume=true.") from None


def _absent(coordinator: Coordinator, superlink: SuperLink) -> list[str]:
    """Without TLS, nodes do not show their keys."""
    online, sites = superlink.online(), admitted(coordinator.folder)
    return [name for key, name in sites.items() if key not in online] if coordinator.tls else []


def connect(coordinator: Coordinator, address: str | None = None) -> SuperLink:
    address = address or f"{LOOPBACK}:{coordinator.port}"
    return SuperLink(address, coordinator.authority, coordinator.secret)


def wait_for(
    superlink: SuperLink, *, nodes: int, seconds: float, watch: Callable[[], object] = list
) -> bool:
    """Whether the SuperLink answers in time, with so many nodes online."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        time.sleep(0.25)
        watch()
        with suppress(Lost):
            if len(superlink.online()) >= nodes:
                return True
    return False


def serve(
    superlink: SuperLink,
    launch: Launch,
    *,
    nodes: int,
    resume: bool,
    watch: Callable[[], object] = list,
    absent: Callable[[], list[str]] = list,
) -> None:
    """Run the server once. `watch` is called at each look for replies. `absent` names sites."""
    with superlink.serving(_PROJECT) as grid:
        told: dict[str, Any] = {"nodes": nodes, "resume": resume}
        context = Context(grid.run.run_id, SERVER_NODE_ID, {}, RecordDict(), told)
        launch.server_app(cast(Grid, _Watched(grid, watch, absent)), context)


class _Watched:
    """A grid that answers for a node which forgot a message in a restart that went unnoticed."""

    def __init__(
        self, grid: Any, watch: Callable[[], object], absent: Callable[[], list[str]]
    ) -> None:
        self._grid, self._watch, self.absent_sites = grid, watch, absent
        self._starts: dict[int, str] = {}
        self._requests: dict[str, Message] = {}
        self._looked = time.monotonic()

    def get_node_ids(self) -> list[int]:
        self._starts = self._look()
        return list(self._starts)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        ids = self._grid.push_messages(requests := list(messages))
        self._requests = dict(zip(ids, requests, strict=False))
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        self._watch()
        replies = self._grid.pull_messages(ids := list(message_ids))
        if replies or time.monotonic() < self._looked + _LOOK_EVERY:
            return replies
        restarted = {node for node, start in self._look().items() - self._starts.items()}
        return [
            Message(Error(ErrorCode.NODE_UNAVAILABLE, NODE_LOST), reply_to=request)
            for request in map(self._requests.__getitem__, ids)
            if request.metadata.dst_node_id in restarted
        ]

    def _look(self) -> dict[int, str]:
        self._looked = time.monotonic()
        return {node.node_id: node.last_activated_at for node in self._grid.get_nodes()}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._grid, name)


build = Sites
