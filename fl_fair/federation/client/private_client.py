"""A client's training and counting under privacy=dp, paid for by its ledger before it is done."""

import hashlib
import json
import secrets
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np
import torch

from fl_fair.core.arrays import Floats
from fl_fair.core.errors import without_warnings
from fl_fair.core.packing import Arrays
from fl_fair.counts.cells import Cells
from fl_fair.counts.scores import signal_count
from fl_fair.data.declared import describe_declared
from fl_fair.data.encoding import Encoding
from fl_fair.data.inputs import EncodedRows
from fl_fair.data.rows import Dataset
from fl_fair.federation.client.node import Session
from fl_fair.federation.client.worker import Worker
from fl_fair.federation.messages import Reply, Request
from fl_fair.privacy.accounting import Cost
from fl_fair.privacy.coverage import Refusal, check_range
from fl_fair.privacy.ledger import Ledger
from fl_fair.privacy.plan import SCORES, Plan, counts_kind
from fl_fair.tables.header import column_key
from fl_fair.training.devices import torch_threads
from fl_fair.training.dp_sgd import check_model, predict_privately, train_privately
from fl_fair.training.lanes import Source
from fl_fair.training.method import CLIENT_HOOKS, Method, decode, overrides
from fl_fair.training.trainer import class_weights
from fl_fair.training.weights import get_weights

_LARGEST_WEIGHT = 1e9
Count = Callable[[], Cells]


def check_method(method: object) -> None:
    """Refuse a method whose client half could use the rows in a way that no noise hides."""
    hooks = [hook for hook in CLIENT_HOOKS if hook != "row_weights"]
    if isinstance(method, Method) and (own := [hook for hook in hooks if overrides(method, hook)]):
        raise Refusal(
            f"privacy=dp cannot cover {type(method).__name__}, whose {', '.join(own)} would see a "
            "client's rows, and could report, keep or learn them exactly. A private method may "
            "have the server's hooks and row_weights, as strategy=budget does."
        )


class PrivateClient:
    """Wraps a `LocalClient`, whose model meets the rows only inside a release of the ledger."""

    def __init__(
        self, session: Session, node_config: Mapping[str, Any], request: Request, ledger: Ledger
    ) -> None:
        instructions, self._ledger = request.instructions, ledger
        run = _open_run(session, instructions.encoding)
        self._worker, self._plan = run.checked_for(session.rows(node_config).train.dataset)
        check_range("the round", instructions.round, most=session.settings.rounds)
        check_range("proximal_mu", instructions.proximal_mu)
        self._client = client = self._worker.client(node_config, request, self._predict)
        # The ledger knows a request by all that the server chose. A resume changes none of it.
        chosen = (instructions.encoding, instructions.proximal_mu, instructions.reweighing)
        digest = hashlib.sha256(repr((*chosen, request.instruction, instructions.rule)).encode())
        for name, values in sorted(client.received.items()):
            largest = float(np.abs(values).max(initial=0))
            check_range(f"the largest weight in {name!r}", largest, most=_LARGEST_WEIGHT)
            digest.update(values.tobytes())
        self._request = digest.hexdigest()
        self._model = client.model  # Weights that do not fit fail here, before anything is paid.

    def train(self, noisy_size: int) -> Reply:
        """DP-SGD."""
        client, ledger, factors = self._client, self._ledger, self._factors()
        cost = self._plan.training(client.instructions.round, noisy_size)

        def release() -> Arrays:
            with torch_threads(client.training.threads):
                train_privately(
                    self._model,
                    client.rows("train"),
                    factors,
                    cost,
                    client.training,
                    clip=ledger.privacy.clip,
                    expected_batch=noisy_size * cost.rate,
                    proximal_mu=client.instructions.proximal_mu,
                    source=_source(ledger.seed(client.data.name, cost)),
                    device=self._worker.device,
                )
            return get_weights(self._model, client.received)

        released = ledger.pay(cost, self._request, release)
        weights = {name: released[name] for name in client.received}
        return Reply(name=client.data.name, weights=weights, rows=noisy_size)

    def evaluate(self) -> Reply:
        client, tables = self._client, {}
        for split in client.instructions.counted_splits:
            cost = self._plan.counts(counts_kind(split, ruled=False), client.instructions.round)
            tables[split] = partial(client.count, split), cost
        return self._with_noise(tables)

    def count_scores(self) -> Reply:
        return self._with_noise({"scores": (self._client.score_counts, self._plan.counts(SCORES))})

    def apply_rule(self) -> Reply:
        client, rule, (groups, classes) = self._client, self._client.rule, self._worker.cells
        shape = (groups, signal_count(self._worker.edges, classes=classes), classes)
        if rule.shape != shape or not ((rule >= 0) & (rule <= 1 + 1e-9)).all():
            raise Refusal("The rule must hold chances for the agreed groups, bins and classes.")
        tables = {}
        for split in client.held_out:
            # Lots go by position, so with a known seed, one more row would change many decisions.
            seed = None if self._ledger.privacy.seeded else secrets.randbits(256)
            cost = self._plan.counts(counts_kind(split, ruled=True))
            tables[split] = partial(client.count, split, rule, seed), cost
        return self._with_noise(tables)

    def _with_noise(self, tables: Mapping[str, tuple[Count, Cost]]) -> Reply:
        name, encoding = self._client.data.name, self._worker.encoding
        reply = Reply(name=name, groups=encoding.groups, classes=encoding.classes)
        for part, (count, cost) in tables.items():
            release = partial(_add_noise, count, cost.epsilon, self._ledger.seed(name, cost))
            reply.counts[part] = self._ledger.pay(cost, self._request, release)["cells"]
            reply.epsilons[part] = cost.epsilon
        if "test" in tables:
            reply.rows = max(int(reply.counts["test"].sum()), 1)
        return reply

    def _factors(self) -> Floats:
        """By `[group, label]`. The settings give the classes' factors, and the message does not."""
        client, encoding = self._client, self._worker.encoding
        cells = np.ones(self._worker.cells, dtype=np.int64)
        factors = cells * class_weights(client.training.class_weights, cells, encoding)
        view = _WithoutRows(
            name=client.data.name,
            round=client.instructions.round,
            instruction=decode(client.request.instruction),
            group_names=encoding.groups,
            classes=encoding.classes,
        )
        if (given := client.hook("row_weights", view)) is None:
            return factors
        own = client.checked_weights(given)
        check_range("the largest of the method's row_weights", float(np.abs(own).max()))
        return factors * own

    def _predict(self, model: torch.nn.Module, rows: EncodedRows) -> torch.Tensor:
        worker, classes = self._worker, self._worker.cells[1]
        source = _source(worker.settings.seed if self._ledger.privacy.seeded else None)
        outputs = 1 if classes == 2 else classes
        return predict_privately(model, rows, outputs=outputs, source=source, device=worker.device)


class _CheckedRun:
    """The checks that are too slow to repeat for each message."""

    def __init__(self, session: Session, encoding: str) -> None:
        self._session, self._agreed = session, Encoding.from_dict(json.loads(encoding))
        self._datasets: set[Dataset] = set()
        self._parts: tuple[Worker, Plan] | None = None

    def checked_for(self, dataset: Dataset) -> tuple[Worker, Plan]:
        if self._parts is None or dataset not in self._datasets:
            encoding = _declared_encoding(dataset, self._agreed)
            self._parts = self._parts or self._build(encoding)
            self._datasets.add(dataset)
        return self._parts

    def _build(self, encoding: Encoding) -> tuple[Worker, Plan]:
        worker = Worker(self._session, encoding)
        check_method(worker.method)
        check_model(worker.model, encoding.width)
        steered = isinstance(worker.method, Method) and overrides(worker.method, "observe")
        return worker, Plan(worker.settings, steered=steered)


_open_run = lru_cache(maxsize=1)(_CheckedRun)


def _declared_encoding(dataset: Dataset, agreed: Encoding) -> Encoding:
    """The encoding that follows from the schema. The server only orders and spells the columns."""
    with without_warnings():  # the server gives them
        own = Encoding.agree({"": describe_declared(dataset)})
    inputs = {column_key(column.name): column for column in own.inputs}
    if sorted(column_key(column.name) for column in agreed.inputs) == sorted(inputs):
        ordered = [replace(inputs[column_key(c.name)], name=c.name) for c in agreed.inputs]
        remarks = {key: getattr(agreed, key) for key in ("dropped_rows", "dealt", "notes")}
        own = replace(own, inputs=tuple(ordered), **remarks)
    if json.dumps(own.to_dict(), sort_keys=True) != json.dumps(agreed.to_dict(), sort_keys=True):
        raise Refusal("The server's encoding does not fit the declared schema.")
    return own


def _add_noise(count: Count, epsilon: float, seed: int | None) -> Arrays:
    return {"cells": count().with_noise(epsilon, seed).count}


def _source(seed: int | None) -> Source:
    return secrets.token_bytes if seed is None else np.random.default_rng(seed).bytes


class _WithoutRows(SimpleNamespace):
    """What `row_weights` gets for a `Client`, since one row must not change another's weight."""

    def __getattr__(self, name: str) -> NoReturn:
        raise Refusal(
            f"privacy=dp cannot cover a row_weights that uses client.{name}. It may use the "
            f"client's {', '.join(vars(self))}."
        )
