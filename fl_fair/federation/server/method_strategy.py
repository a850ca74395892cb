"""Runs the server half of a `Method` as a Flower strategy."""

import inspect
import json
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from difflib import get_close_matches
from numbers import Real
from statistics import median_low
from typing import Any

import numpy as np
import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fl_fair.core.errors import InputError, warn
from fl_fair.core.names import Name, listed
from fl_fair.core.packing import Arrays
from fl_fair.counts.table import Counts
from fl_fair.federation import messages
from fl_fair.federation.array_records import read_weights, weights_record
from fl_fair.federation.messages import Instructions, Reply, Request
from fl_fair.federation.server.aggregation import weighted_mean
from fl_fair.federation.server.clients import Clients
from fl_fair.settings.run import Settings
from fl_fair.training.method import (
    CLIENT_HOOKS,
    SERVER_HOOKS,
    Method,
    ThisRound,
    call,
    decode,
    describe,
    encode,
    overrides,
)
from fl_fair.training.weights import to_numpy

_MOST_DESCRIBED = 200


class MethodStrategy(Strategy):
    """Federated averaging, steered by a method. With `Method` itself, it is plain FedAvg.

    The clients' own states are kept here and sent with each request. Flower's nodes forget all
    between runs, so nothing else would let a run resume exactly.
    """

    def __init__(self, method: Method, clients: Clients, settings: Settings) -> None:
        self.method, self._clients, self._name = method, clients, type(method).__name__
        self._settings = settings
        self.buffers: Collection[str] = ()  # the names of the weights that no gradient moves
        self._shared = ArrayRecord()  # that this round began with
        self._trained: Collection[Name] = ()  # in this round
        self.observes = overrides(method, "observe")
        # Rows that judge the run or fit its rule must not steer it, and privacy=dp has no share.
        spare = settings.evaluate_on == "test" and not (settings.postprocess or settings.privacy)
        self.validates = spare and overrides(method, "observe_validation")
        self.validation: Counts | None = None  # of this round, which the server hands over
        self.merit: float | None = None
        self.own_weights: dict[Name, Arrays] = {}
        self._apart: list[str] = []  # the names of this round's personal weights
        self._instructions: dict[Name, bytes] = {}  # of this round
        self._states: dict[Name, bytes] = {}
        self._sent: set[str] = set()
        self._shortfall = ""

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        sizes = self._clients.training_rows.values()
        training = self._settings.training_for(server_round, median_low(sizes))
        self.method.this_round = ThisRound(
            number=server_round, clients=len(sizes), training=training
        )
        nodes = self._select(grid.get_node_ids(), server_round)
        self._instructions = {}
        if overrides(self.method, "instruct"):
            for name in self._clients.roster.enrolled():
                instruction = call(self.method, "instruct", self._clients.counted_as(name))
                self._instructions[name] = encode(instruction, f"What {self._name}.instruct gave")
        self._keep_apart(list(arrays))
        self._shared = arrays
        request = Request(Instructions.from_record(config), arrays)
        return self.requests_for(nodes, messages.TRAIN, request)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        updates = self._by_client(replies)
        rows = {name: update.rows for name, update in updates.items()}
        trained = {name: update.weights or {} for name, update in updates.items()}
        reports, self._trained = self._reports(updates, "after_training"), updates.keys()
        if self._apart:
            for name, model in trained.items():
                # Copies, or a client that sits out would keep a whole round's weights in memory.
                self.own_weights[name] = {key: np.array(model[key]) for key in self._apart}
        if overrides(self.method, "aggregate"):
            return weights_record(self._aggregate(trained, rows, reports)), None
        weights = self._checked(call(self.method, "weigh", dict(rows), reports), rows)
        return weights_record(weighted_mean(trained, weights)), None

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        request = Request(Instructions.from_record(config), arrays)
        silent = replace(request.instructions, training_counts=False, without_report=True)
        nodes, label = list(grid.get_node_ids()), self._clients.roster.label
        reporting = [node for node in nodes if self.is_asked_to_report(label(node))]
        others = [node for node in nodes if not self.is_asked_to_report(label(node))]
        return [
            *self.requests_for(reporting, messages.EVALUATE, request),
            *self.requests_for(others, messages.EVALUATE, Request(silent, arrays)),
        ]

    def is_asked_to_report(self, client: Name) -> bool:
        return self._settings.federation.reports == "all" or client in self._trained

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        evaluations = self._by_client(replies)
        reports = self._reports(evaluations, "report")
        asked = {name: evaluations[name] for name in evaluations if self.is_asked_to_report(name)}
        if self.observes and asked and (counts := self._clients.take_counts(asked, "train")):
            if self.validates and self.validation is not None:
                self._sent.add("counts of validation rows")
                call(self.method, "observe_validation", self.validation)
            self._sent.add("counts of training rows")
            call(self.method, "observe", counts, {name: reports[name] for name in asked})
        match call(self.method, "assess_round"):
            case (None, str() as shortfall):
                self.merit, self._shortfall = None, shortfall
            case (Real() as merit, str() as shortfall) if not math.isnan(merit):
                self.merit, self._shortfall = float(merit), shortfall
            case other:
                raise InputError(
                    f"{self._name}.assess_round must give a number or None, and a text; "
                    f"got {other!r}."
                )
        return None

    def summary(self) -> None:
        """Flower's `start` would log the settings here. A run stores them instead."""

    def requests_for(self, nodes: Iterable[int], kind: str, shared: Request) -> list[Message]:
        """The request for each node, with its own weights and what its client half needs."""
        hooks = CLIENT_HOOKS if kind == messages.TRAIN else ("prepare", "report")
        hooked, requests = overrides(self.method, *hooks), {}
        for node in nodes:
            name = self._clients.roster.label(node)
            requests[node] = Request(
                shared.instructions,
                shared.arrays,
                self._instructions.get(name, b"") if hooked else b"",
                self._states.get(name, b"") if hooked else b"",
                self.own_weights.get(name),
            )
        return messages.request_messages(kind, requests)

    def remarks(self) -> dict[str, Any]:
        """The summary's entry on the method: what its clients have sent, beside their weights."""
        if type(self.method) is Method:
            return {}
        personal = overrides(self.method, "prepare") or bool(self.own_weights)
        about = {"name": self._name, "personal": personal, "sent": sorted(self._sent)}
        if self._shortfall:
            about["shortfall"] = self._shortfall
        return {"method": about}

    def clients_state(self) -> dict[str, Any]:
        """All that is kept for the clients, in a form that a checkpoint can hold."""
        # Only a model's preparation looks at the last instructions again.
        last = self._instructions if overrides(self.method, "prepare") else {}
        return {
            "instructions": {name: np.frombuffer(last[name], np.uint8) for name in last},
            "states": {name: np.frombuffer(own, np.uint8) for name, own in self._states.items()},
            "sent": sorted(self._sent),
            "personal": _by_weight(self.own_weights),
            "shortfall": self._shortfall,
        }

    def load_clients_state(self, state: Mapping[str, Any]) -> None:
        self._instructions = {name: own.tobytes() for name, own in state["instructions"].items()}
        self._states = {name: own.tobytes() for name, own in state["states"].items()}
        self._sent.update(state["sent"])
        self.own_weights = {}
        for name, (clients, stack) in state["personal"].items():
            for at, client in enumerate(json.loads(clients)):
                self.own_weights.setdefault(client, {})[name] = stack[at, ...]
        self._shortfall = state["shortfall"]

    def _select(self, nodes: Iterable[int], number: int) -> list[int]:
        offered = {self._clients.roster.label(node): node for node in nodes}
        chosen = call(self.method, "select", list(offered), number)
        problem = f"{self._name}.select must give at least one of the names in `clients`"
        if isinstance(chosen, str) or not isinstance(chosen, Iterable):
            raise InputError(f"{problem}, in a list; got {chosen!r}.")
        names = list(chosen)
        unknown = [name for name in names if not isinstance(name, str) or name not in offered]
        if unknown or not names:
            raise InputError(f"{problem}, and no other; got {unknown[:5]}.")
        selected = set(names)
        return [node for name, node in offered.items() if name in selected]

    def _aggregate(
        self, trained: Mapping[Name, Arrays], rows: Mapping[Name, Any], reports: Mapping[Name, Any]
    ) -> Arrays:
        """The method gets no buffers, since a long step would make a running variance negative."""
        shared = read_weights(self._shared)
        names = [name for name in shared if name not in self.buffers]
        buffers = {
            c: {n: own[n] for n in shared if n in self.buffers} for c, own in trained.items()
        }
        new = weighted_mean(buffers, rows)

        def tensors(arrays: Arrays) -> dict[str, torch.Tensor]:
            return {name: torch.tensor(arrays[name]) for name in names}

        by_client = {client: tensors(own) for client, own in trained.items()}
        given = call(self.method, "aggregate", tensors(shared), by_client, dict(rows), reports)
        problem = f"{self._name}.aggregate must give a dict like `shared`"
        if not isinstance(given, Mapping):
            raise InputError(f"{problem}; got a {type(given).__name__}.")
        if odd := given.keys() ^ set(names):
            raise InputError(f"{problem}, but only one of them has {listed(odd)}.")
        for name in names:
            value = given[name]
            if not isinstance(value, torch.Tensor | np.ndarray | Real):
                raise InputError(f"{problem}, but its {name!r} is a {type(value).__name__}.")
            value = to_numpy(value) if isinstance(value, torch.Tensor) else value
            new[name] = np.asarray(value, dtype=shared[name].dtype)
            if new[name].shape != shared[name].shape:
                raise InputError(f"{problem}, but its {name!r} has the shape {new[name].shape}.")
            if not np.isfinite(new[name]).all():
                raise InputError(f"{problem}, but its {name!r} is not finite.")
        return new

    def _keep_apart(self, names: list[str]) -> None:
        self._apart = list(call(self.method, "keep_apart", list(names)))
        if unknown := [name for name in self._apart if name not in names]:
            raise InputError(f"{self._name}.keep_apart gave {unknown[0]!r}, which is no weight.")
        self.own_weights = {
            client: kept
            for client, own in self.own_weights.items()
            if (kept := {name: own[name] for name in self._apart if name in own})
        }

    def _by_client(self, replies: Iterable[Message]) -> dict[Name, Reply]:
        label = self._clients.roster.label
        sound = (reply for reply in replies if reply.has_content())
        return {label(reply.metadata.src_node_id): messages.read_reply(reply) for reply in sound}

    def _reports(self, replies: Mapping[Name, Reply], hook: str) -> dict[Name, Any]:
        """Keep each client's new state, note what was sent, and return what the hook gave."""
        reports = {}
        for name, reply in replies.items():
            reports[name] = decode(reply.report)
            if reply.state is not None:
                self._states[name] = reply.state
            if (reply.report or reply.state) and len(self._sent) < _MOST_DESCRIBED:
                self._sent.update(describe(hook, reports[name]))
                self._sent.update(describe("state", decode(reply.state or b"")))
        return reports

    def _checked(self, weights: Any, clients: Iterable[Name]) -> dict[Name, float]:
        problem = f"{self._name}.weigh must give a dict with a finite weight of at least 0"
        try:
            checked = {name: float(weights[name]) for name in clients}
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"{problem} for each client in `rows` ({error!r}).") from error
        values = list(checked.values())
        if not (all(0 <= value < math.inf for value in values) and any(values)):
            raise InputError(f"{problem} for each client, and not all 0; got {values[:8]}.")
        return checked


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


def check_hooks(method: Method) -> None:
    """Look for a misnamed hook, which would let the run pass for a method that it is not."""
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
    if len(unused) == len(hooks) and type(method) is not Method:
        problems.append(
            f"{name} overrides no hook, so it is FedAvg. The hooks: {', '.join(hooks)}."
        )
    if problems:
        warn(" ".join(problems))
