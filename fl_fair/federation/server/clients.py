"""The clients as the server sees them: who they are, and how it asks them and gets replies."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from flwr.app import Message

from fl_fair.core.errors import InputError, RunError, warn
from fl_fair.core.names import Name, listed
from fl_fair.counts.cells import Cells
from fl_fair.counts.noise import CellNoise
from fl_fair.counts.table import Counts, named_cells
from fl_fair.data.clients import controls_of
from fl_fair.data.encoding import Encoding
from fl_fair.federation import messages
from fl_fair.federation.link import NODE_LOST, WHY_ABSENT, Link
from fl_fair.federation.messages import Instructions, Introduction, LazyMessage, Reply, Request
from fl_fair.federation.screening import Roster, Screening
from fl_fair.runs.round import Attendance
from fl_fair.settings.run import Settings

_ATTEMPTS = 3
Check = Callable[[Reply], None]  # It raises ValueError if a reply is not what was asked for.


class Clients:
    """Keeps the `roster` in step with the nodes. `encoding` is set once the clients agree on it."""

    encoding: Encoding

    def __init__(self, link: Link, settings: Settings, instructions: Instructions) -> None:
        self.link, self.roster = link, Roster()
        link.label = self.roster.label
        self._participation, self._instructions = settings.federation, instructions
        self._controls = controls_of(settings.data)
        self._seeded = settings.privacy is not None and settings.privacy.seeded
        self.training_rows: dict[Name, int] = {}
        self._seen: set[int] = set()
        # By client: a digest of its introduction, by which it is known again on its return.
        self._digests: dict[str, str] = {}

    def ask(
        self, stage: str, requests: Iterable[Message], check: Check, *, minimum: int | None = None
    ) -> Screening[Reply]:
        """Send the requests, and screen the replies.

        A client without a sound one is left out with a warning. The run fails if fewer than
        `minimum` remain, which is `federation.min_clients` unless it is given.
        """
        screening = self._exchange(requests, check)
        least = self._participation.min_clients if minimum is None else minimum
        screening.conclude(stage, minimum=least)
        return screening

    def connected(self, stage: str) -> list[int]:
        """The enrolled nodes that are there now, by name. A restarted client is taken back."""
        present = set(self.link.grid.get_node_ids())
        if newcomers := present - self._seen:
            screening = self._introductions(newcomers)
            screening.reject(self._strangers(screening))
            screening.conclude("The run", minimum=0)
            self._admit(screening)
        nodes = self.roster.in_order(present & self.roster.names.keys())
        self._check_connected(stage, nodes)
        if away := self.roster.away(nodes):
            warn(f"{stage} goes on without {listed(away, quoted=False)}: {NODE_LOST}.")
        return nodes

    def with_counts(self, *parts: str, shape: tuple[int, ...] | None = None) -> Check:
        """A check that replies hold these tables, by `[group, label, prediction]` or of `shape`."""
        groups, classes = self.encoding.groups, self.encoding.classes
        shapes = dict.fromkeys(parts, shape or (len(groups), len(classes), len(classes)))
        if self.encoding.strata and "test" in shapes:
            shapes["test"] = (*shapes["test"], len(self.encoding.strata))

        def check(reply: Reply) -> None:
            if reply.counts.keys() != set(parts):
                raise ValueError(f"it holds the counts {list(reply.counts)}, not {list(parts)}")
            if (reply.groups, reply.classes) != (groups, classes):
                raise ValueError("its counts do not have the agreed groups and classes")
            for part, cells in reply.counts.items():
                if cells.shape != shapes[part]:
                    found, wanted = list(cells.shape), list(shapes[part])
                    raise ValueError(f"its counts have the shape {found}, not {wanted}")

        return check

    def take_counts(self, replies: Mapping[Name, Reply], part: str) -> Counts | None:
        """One part's counts as one table, or `None` if it has no rows. The replies lose them."""
        cells = self.take_cells(list(replies.values()), part)
        if cells.is_empty:
            return None
        names = {key: getattr(self.encoding, key) for key in ("groups", "classes", "pos_label")}
        if self.encoding.strata and part == "test":
            names |= {"axes": {"control": self.encoding.strata}, "controls": self._controls}
        return self.table(part, named_cells(cells, clients=replies, **names))

    def table(self, part: str, counts: Counts, at: int = 0) -> Counts:
        """What the latest replies tell, given their `counts`. A part may hold several tables."""
        return counts

    def counted_as(self, client: Name) -> Name:
        """The client's name in such tables."""
        return client

    def descriptions(self, replies: Mapping[Name, Reply]) -> dict[str, Any]:
        """Those by which to agree on an encoding, given the introductions."""
        return {str(name): introduction_of(reply).description for name, reply in replies.items()}

    def take_cells(self, replies: Sequence[Reply], part: str) -> Cells:
        """One part's cells by `[group, client, ...]`, with what is known of their uncertainty."""
        own = [reply.counts.pop(part) for reply in replies]
        cells = Cells(np.ascontiguousarray(np.array(own).swapaxes(0, 1)))
        if any(part in reply.variances for reply in replies):
            pairs = zip(replies, own, strict=True)
            variances = [reply.variances.get(part, (rows, rows)) for reply, rows in pairs]
            squares, clustered = np.moveaxis(np.array(variances), 0, 2)
            cells = replace(cells, squares=squares, clustered=clustered)
        draws: dict[float, Any] = {}
        for at, reply in enumerate(replies):
            if (epsilon := reply.epsilons.get(part)) is not None:
                draws.setdefault(epsilon, np.zeros(cells.shape, dtype=np.int64))[:, at] = 1
        return replace(cells, noise=CellNoise(draws, self._seeded)) if draws else cells

    def take_held_out(
        self, stage: str, replies: Mapping[Name, Reply]
    ) -> tuple[Counts, Counts | None]:
        """The counts of the test rows, and those of the validation rows if there are any."""
        if (counts := self.take_counts(replies, "test")) is None:
            raise RunError(f"{stage}: the clients that answered have no rows to count.")
        sent = all("validation" in reply.counts for reply in replies.values())
        return counts, self.take_counts(replies, "validation") if sent else None

    def attendance(self, asked: Iterable[int], replies: Screening[Reply]) -> Attendance:
        """Who is missing from an evaluation, and what share of all rows the others hold."""
        for node, reply in replies.accepted.items():
            self.roster.rows[self.roster.names[node]] = int(reply.rows or 0)
        return self.roster.attendance(asked=asked, answered=replies.accepted, untrained=())

    def enrol(self, nodes: int | None, earlier: Mapping[str, Any] | None) -> dict[Name, Reply]:
        """Wait for the nodes, and give their introductions. `earlier` is a stored `state()`."""
        least = self._participation.min_clients
        wanted = nodes or (len(earlier["rows"]) if earlier else least)
        for _ in range(_ATTEMPTS):
            connected = self._wait(wanted)
            if self._instructions.account and not earlier:
                # A private introduction spends ε, which is wasted if another site refuses the run.
                asking = messages.requests_for(
                    connected, messages.CONSENT, Request(self._instructions)
                )
                self._check_opening(self._exchange(asking, lambda reply: None))
            screening = self._introductions(connected)
            # After an outage, a node may look connected just before it starts afresh.
            if len(connected) < wanted or NODE_LOST not in screening.problems.values():
                break
        self._check_opening(screening)
        if earlier:
            self._digests = dict(earlier["digests"])
            strangers = self._strangers(screening)
            known = any(screening.accepted[node].name in self._digests for node in strangers)
            # Those who were absent at the start are left out, as in an undisturbed run.
            if known or len(strangers) > list(earlier["rows"].values()).count(None):
                raise InputError(f"Cannot resume. {screening.explain(strangers)}")
            screening.reject(strangers)
        screening.conclude("Enrolment", minimum=least)
        self._admit(screening)
        if earlier:
            self.roster.rows.update(earlier["rows"])
        else:
            # Their names and sizes are unknown, so every round is partial by an unknown share.
            for number in range(max(wanted, len(connected)) - len(screening.accepted)):
                self.roster.rows[f"(absent node {number + 1})"] = None
        return {reply.name: reply for reply in screening.accepted.values()}

    def state(self) -> dict[str, Any]:
        return {"digests": self._digests, "rows": self.roster.rows}

    def _check_connected(self, stage: str, nodes: list[int]) -> None:
        if len(nodes) < (minimum := self._participation.min_clients):
            raise RunError(
                f"{stage}: {len(nodes)} clients are still connected, "
                f"and federation.min_clients is {minimum}. {WHY_ABSENT}."
            )

    def _check_opening(self, screening: Screening[Reply]) -> None:
        screening.stop_if_refused()
        if screening.bad_input:
            raise InputError(screening.explain(screening.bad_input))

    def _exchange(self, outgoing: Iterable[Message], check: Check) -> Screening[Reply]:
        def read(message: Message) -> Reply:
            check(reply := messages.read_reply(message))
            return reply

        requests = list(outgoing)
        asked = [request.metadata.dst_node_id for request in requests]
        screening = Screening(asked, self.link.exchange(requests), read, self.roster)
        claims = {node: reply.name for node, reply in screening.accepted.items() if reply.name}
        screening.reject(self.roster.conflicts(claims))
        return screening

    def _wait(self, wanted: int) -> list[int]:
        timeout, least = self._participation.node_timeout, self._participation.min_clients
        connected = self.link.wait_for_nodes(wanted, timeout=timeout)
        if len(connected) < wanted:
            shortfall = (
                f"Only {len(connected)} of {wanted} nodes connected within "
                f"federation.node_timeout={timeout:g} seconds"
            )
            if absent := self.link.absent_sites():
                shortfall += f" (not {listed(absent, quoted=False)})"
            if len(connected) < least:
                raise RunError(f"{shortfall}, and at least {least} must. {WHY_ABSENT}.")
            warn(f"{shortfall}. The run goes on without the others. {WHY_ABSENT}.")
        return connected

    def _introductions(self, nodes: Iterable[int]) -> Screening[Reply]:
        self._seen.update(nodes)
        instructions = self._instructions
        if self._digests and instructions.account:
            instructions = replace(instructions, begun=True)
        requests = messages.requests_for(nodes, messages.DESCRIBE, Request(instructions))
        return self._exchange(requests, _check_introduction)

    def _strangers(self, screening: Screening[Reply]) -> dict[int, str]:
        strangers = {}
        for node, reply in screening.accepted.items():
            if reply.name not in self._digests:
                strangers[node] = f"the client {reply.name!r} was not there when the run began"
            elif self._digests[reply.name] != _digest(introduction_of(reply)):
                strangers[node] = (
                    f"the client {reply.name!r} holds other data than when the run began"
                )
        return strangers

    def _admit(self, screening: Screening[Reply]) -> None:
        for node, reply in screening.accepted.items():
            introduction = introduction_of(reply)
            self.roster.enrol(node, reply.name, introduction.test_rows)
            self.training_rows[reply.name] = introduction.training_rows
            self._digests[reply.name] = _digest(introduction)


def as_messages(replies: Screening[Reply]) -> list[Message]:
    """The sound replies as they are now, in the form that a Flower strategy takes."""
    sound = []
    for message in replies.sound_replies():
        reply = replies.accepted[message.metadata.src_node_id]
        is_current = isinstance(message, LazyMessage) and message.body is reply
        sound.append(message if is_current else LazyMessage(reply, message.metadata))
    return sound


def introduction_of(reply: Reply) -> Introduction:
    if reply.introduction is None:
        raise ValueError("it holds no introduction")
    return reply.introduction


def _check_introduction(reply: Reply) -> None:
    introduction_of(reply)


def _digest(introduction: Introduction) -> str:
    text = json.dumps(vars(introduction), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
