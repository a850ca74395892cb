"""Runs the server half of a `Method` as a Flower strategy."""

import inspect
import json
import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from numbers import Real
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg

from fl_fair.core.errors import FlFairWarning, InputError
from fl_fair.core.names import Name
from fl_fair.core.packing import Arrays
from fl_fair.counts.table import Counts
from fl_fair.federation import messages
from fl_fair.federation.screening import Roster
from fl_fair.federation.tables import combine
from fl_fair.methods._method import (
    CLIENT_HOOKS,
    SERVER_HOOKS,
    Method,
    call,
    decode,
    describe,
    encode,
    overrides,
)

_MOST_DESCRIBED = 200
# A client's report, and its state, which is `None` if it has not changed.
Sent = tuple[bytes, bytes | None]


class MethodStrategy(FedAvg):
    """Flower's FedAvg, steered by a method.

    `begin_round`, `told`, `weigh` and `end_round` are the method's part of a round. The strategy's
    own hooks carry it in messages, and a `Cohort` does without them.

    The clients' own states are kept here and sent with each request. Flower's nodes forget all
    between runs, so nothing else would let a run resume exactly.
    """

    def __init__(self, method: Method, roster: Roster) -> None:
        super().__init__(min_train_nodes=1, min_evaluate_nodes=1, min_available_nodes=1)
        self.method, self._roster, self._name = method, roster, type(method).__name__
        self._instructions: dict[Name, bytes] = {}  # of this round
        self._states: dict[Name, bytes] = {}
        self._sent: set[str] = set()
        self.observes = overrides(method, "observe")
        self.apart: list[str] = []  # the names of this round's personal weights
        self.own_weights: dict[Name, Arrays] = {}
        self.merit: float | None = None
        self._shortfall = ""

    def begin_round(self, names: list[str]) -> None:
        """Ask the method for its instructions, and which of the weights `names` are personal."""
        self._instructions = {}
        if overrides(self.method, "instruct"):
            for name in self._roster.enrolled():
                told = call(self.method, "instruct", name)
                self._instructions[name] = encode(told, f"What {self._name}.instruct gave")
        self.apart = list(call(self.method, "keep_apart", list(names)))
        if unknown := [name for name in self.apart if name not in names]:
            raise InputError(f"{self._name}.keep_apart gave {unknown[0]!r}, which is no weight.")
        self.own_weights = {
            client: kept
            for client, own in self.own_weights.items()
            if (kept := {name: own[name] for name in self.apart if name in own})
        }

    def told(self, client: Name) -> tuple[bytes, bytes]:
        """The client's instruction for this round, and its state."""
        return self._instructions.get(client, b""), self._states.get(client, b"")

    def weigh(self, rows: Mapping[Name, float], parts: Mapping[Name, Sent]) -> Sequence[float]:
        """The weight in the average of each client that trained."""
        weights = call(self.method, "weigh", dict(rows), self._take(parts, "after_training"))
        return self._checked(weights, rows)

    def end_round(self, training: Counts | None, parts: Mapping[Name, Sent]) -> None:
        """Let the method learn from the new model. `training` is given if it `observes`."""
        reports = self._take(parts, "report")
        if training is not None:
            self._sent.add("counts of training rows")
            call(self.method, "observe", training, reports)
        match call(self.method, "assess_round"):
            case (Real() | None as merit, str() as shortfall) if merit is None or not math.isnan(
                merit
            ):
                self.merit, self._shortfall = None if merit is None else float(merit), shortfall
            case other:
                raise InputError(
                    f"{self._name}.assess_round must give a number or None, and a text; "
                    f"got {other!r}."
                )

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        requests = super().configure_train(server_round, arrays, config, grid)
        return self._personalised(self._instructed(requests))

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        sound = self._by_client(replies)
        rows = {name: messages.read_rows(reply) for name, reply in sound.items()}
        for reply, weight in zip(sound.values(), self.weigh(rows, _parts(sound)), strict=True):
            messages.set_averaging_weight(reply, weight)
        if self.apart:
            for client, reply in sound.items():
                sent = messages.read_weights(messages.arrays_of(reply))
                self.own_weights[client] = {key: sent[key] for key in self.apart}
        return super().aggregate_train(server_round, sound.values())

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        # The training counts come with the evaluation, so they cost no further message.
        if self.observes:
            messages.ask_for_training_counts(config)
        return self.address(super().configure_evaluate(server_round, arrays, config, grid))

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        sound = self._by_client(replies)
        tables = map(messages.read_training_table, sound.values())
        self.end_round(combine(list(tables)) if self.observes else None, _parts(sound))
        return None

    def address(self, requests: Iterable[Message]) -> list[Message]:
        """Requests for a client's figures, with all that it needs to prepare its own model."""
        needed = overrides(self.method, "prepare", "report")
        return self._personalised(self._instructed(requests) if needed else list(requests))

    def about(self) -> dict[str, Any]:
        """The summary's entry on the method: what its clients have sent, beside their weights."""
        personal = overrides(self.method, "prepare") or bool(self.own_weights)
        about = {"name": self._name, "personal": personal, "sent": sorted(self._sent)}
        return about | ({"shortfall": self._shortfall} if self._shortfall else {})

    def clients_state(self) -> dict[str, Any]:
        """All that is kept for the clients, in a form that a checkpoint can hold."""
        # Only a model's preparation looks at the last instructions again.
        told = self._instructions if overrides(self.method, "prepare") else {}
        return {
            "instructions": {name: np.frombuffer(told[name], np.uint8) for name in told},
            "states": {name: np.frombuffer(own, np.uint8) for name, own in self._states.items()},
            "sent": sorted(self._sent),
            "personal": _by_weight(self.own_weights),
            "shortfall": self._shortfall,
        }

    def load_clients_state(self, state: Mapping[str, Any]) -> None:
        self._instructions = {name: told.tobytes() for name, told in state["instructions"].items()}
        self._states = {name: own.tobytes() for name, own in state["states"].items()}
        self._sent.update(state["sent"])
        self.own_weights = {}
        for name, (clients, stack) in state.get("personal", {}).items():
            for at, client in enumerate(json.loads(clients)):
                self.own_weights.setdefault(client, {})[name] = stack[at, ...]
        self._shortfall = state.get("shortfall", "")

    def _personalised(self, requests: list[Message]) -> list[Message]:
        if self.own_weights:
            for request in requests:
                if own := self.own_weights.get(self._roster.label(request.metadata.dst_node_id)):
                    messages.replace_weights(request, own)
        return requests

    def _instructed(self, outgoing: Iterable[Message]) -> list[Message]:
        requests = list(outgoing)
        if overrides(self.method, *CLIENT_HOOKS):
            names = [self._roster.label(request.metadata.dst_node_id) for request in requests]
            messages.address(requests, [self.told(name) for name in names])
        return requests

    def _by_client(self, replies: Iterable[Message]) -> dict[Name, Message]:
        return {self._roster.label(r.metadata.src_node_id): r for r in replies if r.has_content()}

    def _take(self, parts: Mapping[Name, Sent], hook: str) -> dict[Name, Any]:
        """Keep each client's new state, note what was sent, and return the reports."""
        reports = {}
        for name, (report, state) in parts.items():
            reports[name] = decode(report)
            if state is not None:
                self._states[name] = state
            if (report or state) and len(self._sent) < _MOST_DESCRIBED:
                self._sent.update(describe(hook, reports[name]))
                self._sent.update(describe("state", decode(state or b"")))
        return reports

    def _checked(self, weights: Any, clients: Mapping[Name, Any]) -> Sequence[float]:
        problem = f"{self._name}.weigh must give a dict with a finite weight of at least 0"
        try:
            values = [float(weights[name]) for name in clients]
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"{problem} for each client in `rows` ({error!r}).") from error
        if not (all(0 <= value < math.inf for value in values) and any(values)):
            raise InputError(f"{problem} for each client, and not all 0; got {values[:8]}.")
        return values


def _parts(replies: Mapping[Name, Message]) -> dict[Name, Sent]:
    return {name: messages.read_method_parts(reply) for name, reply in replies.items()}


def _by_weight(own: Mapping[Name, Arrays]) -> dict[str, Any]:
    """Each personal weight as its clients and one array, since many small ones are slow to save."""
    holders = defaultdict(list)
    for client, weights in own.items():
        for name in weights:
            holders[name].append(client)
    return {
        name: (json.dumps(clients), np.array([own[client][name] for client in clients]))
        for name, clients in holders.items()
    }


def check_hooks(method: Method, *, weighted: bool) -> None:
    """Look for a misnamed hook, and for a loss that ignores the weights that the run gives to rows.

    Either would let the run pass for a method that it is not.
    """
    hooks, name = (*SERVER_HOOKS, *CLIENT_HOOKS), type(method).__name__
    unused = [hook for hook in hooks if not overrides(method, hook)]
    problems = []
    for key, _ in inspect.getmembers_static(type(method), inspect.isfunction):
        if key.startswith("_") or hasattr(Method, key):
            continue
        close = get_close_matches(key, unused, n=1)
        advice = f"Did you mean {close[0]}?" if close else f"The hooks: {', '.join(hooks)}."
        problem = (
            f"{name}.{key} is no hook, so a run does not call it. {advice} "
            "If it is a helper, start its name with an underscore."
        )
        if len(unused) == len(hooks) or get_close_matches(key, unused, cutoff=0.8):
            raise InputError(problem)
        problems.append(problem)
    weighted |= overrides(method, "row_weights")
    if weighted and overrides(method, "loss") and not _mentions_weights(method.loss):
        problems.append(
            f"{name}.loss shows no use of batch.weights. Unless it multiplies each row's loss by "
            "its weight, reweighing, class weights and row_weights have no effect."
        )
    if len(unused) == len(hooks) and type(method) is not Method:
        problems.append(
            f"{name} overrides no hook, so it is FedAvg. The hooks: {', '.join(hooks)}."
        )
    if problems:
        warnings.warn(" ".join(problems), FlFairWarning, stacklevel=2)


def _mentions_weights(loss: Callable[..., Any]) -> bool:
    try:
        source = inspect.getsource(loss)
    except (OSError, TypeError):  # as for code that was typed at a prompt
        return False
    return ".weights" in source or "super().loss(" in source
