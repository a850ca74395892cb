"""Before the first round: who the clients are, and the encoding that they agree on."""

import hashlib
import json
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from fl_fair.core.errors import FlFairWarning, InputError, RunError
from fl_fair.federation import messages
from fl_fair.federation.link import NODE_LOST, WHY_ABSENT, Link
from fl_fair.federation.messages import Instructions, Introduction
from fl_fair.federation.screening import Roster, Screening
from fl_fair.settings.run import Participation

_ATTEMPTS = 3


class Enrolment:
    """Keeps the roster in step with the nodes that are connected."""

    def __init__(self, link: Link, roster: Roster, instructions: Instructions) -> None:
        self._link, self._roster, self._instructions = link, roster, instructions
        self._seen: set[int] = set()
        # By client: a digest of its introduction, by which it is known again on its return.
        self._digests: dict[str, str] = {}

    def open(
        self, participation: Participation, nodes: int | None, earlier: Mapping[str, Any] | None
    ) -> dict[str, Introduction]:
        """Wait for the nodes, and enrol them. `earlier` is the `state()` of a run to continue."""
        wanted = nodes or (len(earlier["rows"]) if earlier else participation.min_clients)
        for _ in range(_ATTEMPTS):
            connected = self._wait(wanted, participation)
            if self._instructions.account and not earlier:
                self._ask_consent(connected)
            screening = self._ask(connected)
            # After an outage, a node may look connected just before it starts afresh.
            if len(connected) < wanted or NODE_LOST not in screening.problems.values():
                break
        _stop_on_bad_input(screening)
        if earlier:
            self._digests = dict(earlier["digests"])
            strangers = self._strangers(screening)
            known = any(screening.accepted[node].name in self._digests for node in strangers)
            # Those who were absent at the start are left out, as in an undisturbed run.
            if known or len(strangers) > list(earlier["rows"].values()).count(None):
                raise InputError(f"Cannot resume. {screening.explain(strangers)}")
            screening.reject(strangers)
        screening.conclude("Enrolment", minimum=participation.min_clients)
        self._enrol(screening)
        if earlier:
            self._roster.rows.update(earlier["rows"])
        else:
            # Their names and sizes are unknown, so every round is partial by an unknown share.
            for number in range(max(wanted, len(connected)) - len(screening.accepted)):
                self._roster.rows[f"(absent node {number + 1})"] = None
        return {entry.name: entry for entry in screening.accepted.values()}

    def connected(self) -> list[int]:
        """The enrolled nodes that are there now, by name. A restarted client is taken back."""
        nodes = set(self._link.grid.get_node_ids())
        if newcomers := nodes - self._seen:
            screening = self._ask(newcomers)
            screening.reject(self._strangers(screening))
            screening.conclude("The run", minimum=0)
            self._enrol(screening)
        return self._roster.in_order(nodes & self._roster.names.keys())

    def state(self) -> dict[str, Any]:
        return {"digests": self._digests, "rows": self._roster.rows}

    def _wait(self, wanted: int, participation: Participation) -> list[int]:
        connected = self._link.wait_for_nodes(wanted, timeout=participation.node_timeout)
        if len(connected) < wanted:
            shortfall = (
                f"Only {len(connected)} of {wanted} nodes connected within "
                f"federation.node_timeout={participation.node_timeout:g} seconds"
            )
            if len(connected) < participation.min_clients:
                least = participation.min_clients
                raise RunError(f"{shortfall}, and at least {least} must. {WHY_ABSENT}.")
            message = f"{shortfall}. The run goes on without the others. {WHY_ABSENT}."
            warnings.warn(message, FlFairWarning, 3)
        return connected

    def _ask_consent(self, nodes: list[int]) -> None:
        """A private introduction spends ε, which a run that another site refuses would waste."""
        replies = self._link.exchange(messages.query(messages.CONSENT, nodes, self._instructions))
        _stop_on_bad_input(Screening(nodes, replies, id, self._roster))

    def _ask(self, nodes: Iterable[int]) -> Screening[Introduction]:
        self._seen.update(nodes)
        wanted = self._instructions
        if self._digests and wanted.account:
            wanted = replace(wanted, begun=True)
        replies = self._link.exchange(messages.query(messages.DESCRIBE, nodes, wanted))
        screening = Screening(nodes, replies, Introduction.read, self._roster)
        claims = {node: entry.name for node, entry in screening.accepted.items()}
        screening.reject(self._roster.conflicts(claims))
        return screening

    def _strangers(self, screening: Screening[Introduction]) -> dict[int, str]:
        return {
            node: f"the client {entry.name!r} "
            + ("holds other data than" if entry.name in self._digests else "was not there")
            + " when the run began"
            for node, entry in screening.accepted.items()
            if self._digests.get(entry.name) != _digest(entry)
        }

    def _enrol(self, screening: Screening[Introduction]) -> None:
        for node, entry in screening.accepted.items():
            self._roster.enrol(node, entry.name, entry.test_rows)
            self._digests[entry.name] = _digest(entry)


def _stop_on_bad_input(screening: Screening[Any]) -> None:
    screening.stop_if_refused()
    if screening.bad_input:
        raise InputError(screening.explain(screening.bad_input))


def _digest(introduction: Introduction) -> str:
    return hashlib.sha256(json.dumps(introduction.identity, sort_keys=True).encode()).hexdigest()[
        :16
    ]
