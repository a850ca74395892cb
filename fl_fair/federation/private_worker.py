"""A client's work under privacy=dp, in which the ledger pays for each result before it is sent."""

import hashlib
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np
import torch
from flwr.app import ArrayRecord
from numpy.typing import NDArray

from fl_fair.core.cell_noise import CellNoise
from fl_fair.core.laplace import discrete_laplace
from fl_fair.core.packing import Arrays
from fl_fair.core.score_counts import signal_count
from fl_fair.data.encoding import Encoding
from fl_fair.federation.messages import Instructions
from fl_fair.federation.site import Session, noisy_size
from fl_fair.federation.tables import Cells, ClientTable
from fl_fair.federation.worker import Visit, Worker
from fl_fair.methods._method import CLIENT_HOOKS, Method, decode, overrides
from fl_fair.privacy.accounting import Cost
from fl_fair.privacy.coverage import Refusal
from fl_fair.privacy.ledger import Ledger, Paid
from fl_fair.privacy.plan import SCORES, Plan, counts_kind
from fl_fair.training.devices import torch_threads
from fl_fair.training.dp_sgd import check_model, train_privately
from fl_fair.training.prediction import predict_logits
from fl_fair.training.weights import get_weights


def check_method(method: object) -> None:
    """Refuse a method whose client half could use the rows in a way that no noise hides."""
    hooks = [hook for hook in CLIENT_HOOKS if hook != "row_weights"]
    if isinstance(method, Method) and (own := [hook for hook in hooks if overrides(method, hook)]):
        raise Refusal(
            f"privacy=dp cannot cover {type(method).__name__}, whose {', '.join(own)} would see a "
            "client's rows, and could report, keep or learn them exactly. A private method may "
            "have the server's hooks and row_weights, as strategy=budget does."
        )


class PrivateWorker(Worker):
    """It checks for itself all that the server checks, since it need not trust the server."""

    def __init__(self, session: Session, encoding: Encoding) -> None:
        super().__init__(session, encoding)
        check_method(self.method)
        check_model(self.model, encoding.width)
        steered = isinstance(self.method, Method) and overrides(self.method, "observe")
        self._plan = Plan(self.settings, steered=steered)

    def visit(
        self, node_config: Mapping[str, Any], instructions: Instructions, arrays: ArrayRecord
    ) -> "PrivateVisit":
        client, agreed = self.session.rows(node_config), self.encoding
        own = client.train.dataset
        # Otherwise a row that the encoding has no place for would show as an error.
        declared = own.conventions, own.group_names, own.class_names
        if (agreed.conventions, agreed.groups, agreed.classes) != declared:
            raise Refusal("The server's encoding does not fit the declared schema.")
        ledger = self.session.ledger(node_config, instructions)
        received = self._load(instructions, arrays)
        return PrivateVisit(self, client, instructions, received, ledger, self._plan)

    def can_train_together(self, instructions: Instructions) -> bool:
        return False


@dataclass
class PrivateVisit(Visit):
    """Whatever the server sends, whether a visit succeeds must not depend on the rows."""

    ledger: Ledger
    plan: Plan

    def train(self) -> None:
        """Nothing is trained until the ledger has agreed to pay for the weights."""

    def size(self) -> Paid[int]:
        return noisy_size(self.ledger, self.client)

    def weights(self) -> Paid[Arrays]:
        worker, rows, cell_weights = self.worker, self.size().value, self._cell_weights()
        cost = self.plan.training(self.instructions.round, rows)

        def release() -> Arrays:
            worker.loaded, seed = None, self.ledger.seed(self.client.name, cost)
            with torch_threads(self.training.threads):
                train_privately(
                    worker.model,
                    self._rows("train"),
                    cell_weights,
                    cost,
                    self.training,
                    clip=self.ledger.privacy.clip,
                    expected_batch=rows * cost.rate,
                    proximal_mu=self.instructions.proximal_mu,
                    source=secrets.token_bytes
                    if seed is None
                    else np.random.default_rng(seed).bytes,
                    device=worker.device,
                )
            return get_weights(worker.model, self.received)

        paid = self.ledger.pay(cost, self._request, release)
        return paid.map(lambda arrays: {name: arrays[name] for name in self.received})

    def changed_weights(self) -> NoReturn:
        raise Refusal("Under privacy=dp, a client has no model of its own to send.")

    def count(self, split: str, rule: NDArray[np.float64] | None = None) -> Paid[ClientTable]:
        groups, classes = self.worker.cells
        shape = (groups, signal_count(self._edges, classes=classes), classes)
        if rule is not None and rule.shape != shape:
            raise Refusal("The rule does not have the agreed groups, score bins and classes.")
        kind = counts_kind(split, ruled=rule is not None)
        cost = self.plan.counts(kind, self.instructions.round if rule is None else 0)
        table = self._table(split, rule)
        paid = self._noised(table.array, cost)
        return paid.map(lambda cells: replace(table, array=cells.array, noise=cells.noise))

    def count_scores(self) -> Paid[Cells]:
        return self._noised(self._score_table(), self.plan.counts(SCORES))

    def _noised(self, exact: NDArray[np.int64], cost: Cost) -> Paid[Cells]:
        seed = self.ledger.seed(self.client.name, cost)
        draw = partial(discrete_laplace, cost.epsilon, exact.shape, seed)
        paid = self.ledger.pay(cost, self._request, lambda: {"cells": exact + draw()})
        noise = CellNoise.on_every_cell(cost.epsilon, exact.shape, seeded=seed is not None)
        return paid.map(lambda arrays: Cells(arrays["cells"], noise))

    @cached_property
    def _request(self) -> str:
        """A digest of what the server chose for this message. A resume changes none of it."""
        told = self.instructions
        chosen = (told.encoding, told.proximal_mu, told.reweighing, told.instruction, told.rule)
        digest = hashlib.sha256(repr(chosen).encode())
        for name in sorted(self.received):
            digest.update(self.received[name].tobytes())
        return digest.hexdigest()

    def _decision_seed(self, split: str) -> int:
        """Lots go by position, so with a known seed, one more row would change many decisions."""
        return (
            super()._decision_seed(split) if self.ledger.privacy.seeded else secrets.randbits(256)
        )

    def _logits(self, split: str, model: torch.nn.Module | None = None) -> torch.Tensor:
        worker = self.worker
        with torch_threads(self.training.threads):
            return predict_logits(worker.model, self._rows(split).features, worker.device, nan=0.0)

    @cached_property
    def _seen(self) -> Any:
        return _WithoutRows(
            name=self.client.name,
            round=self.instructions.round,
            instruction=decode(self.instructions.instruction),
            group_names=self.worker.encoding.groups,
            classes=self.worker.encoding.classes,
        )

    def report(self, name: str) -> dict[str, Any]:
        return {}


class _WithoutRows(SimpleNamespace):
    """What `row_weights` gets for a `Client`, since one row must not change another's weight."""

    def __getattr__(self, name: str) -> NoReturn:
        raise Refusal(
            f"privacy=dp cannot cover a row_weights that uses client.{name}. It may use the "
            f"client's {', '.join(vars(self))}."
        )
