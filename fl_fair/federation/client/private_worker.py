"""A client's work under privacy=dp, in which the ledger pays for each result before it is sent."""

import hashlib
import json
import secrets
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np
import torch
from flwr.app import ArrayRecord
from numpy.typing import NDArray

from fl_fair.core.errors import FlFairWarning
from fl_fair.core.packing import Arrays
from fl_fair.counts.laplace import discrete_laplace
from fl_fair.counts.noise import CellNoise
from fl_fair.counts.scores import signal_count
from fl_fair.data.declared import describe_declared
from fl_fair.data.encoding import Encoding
from fl_fair.data.inputs import EncodedRows
from fl_fair.data.rows import Dataset
from fl_fair.federation.client.node import Session, noisy_size
from fl_fair.federation.client.worker import Visit, Worker
from fl_fair.federation.messages import Instructions, read_weights
from fl_fair.federation.tables import Cells, ClientTable
from fl_fair.methods._method import CLIENT_HOOKS, Method, decode, overrides
from fl_fair.privacy.accounting import Cost
from fl_fair.privacy.coverage import Refusal, check_range
from fl_fair.privacy.ledger import Ledger, Paid
from fl_fair.privacy.plan import SCORES, Plan, counts_kind
from fl_fair.tables.header import column_key
from fl_fair.training.devices import torch_threads
from fl_fair.training.dp_sgd import check_model, predict_privately, train_privately
from fl_fair.training.lanes import Source
from fl_fair.training.trainer import class_weights
from fl_fair.training.weights import get_weights

_LARGEST_WEIGHT = 1e9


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
        self._derived: dict[Dataset, Encoding] = {}

    def visit(
        self, node_config: Mapping[str, Any], instructions: Instructions, arrays: ArrayRecord
    ) -> "PrivateVisit":
        client = self.session.rows(node_config)
        if (dataset := client.train.dataset) not in self._derived:
            self._derived[dataset] = _derive_encoding(dataset, self.encoding)
        ledger = self.session.ledger(node_config, instructions)
        check_range("the round", instructions.round, most=self.settings.rounds)
        check_range("proximal_mu", instructions.proximal_mu)
        for name, values in read_weights(arrays).items():
            largest = float(np.abs(values).max(initial=0))
            check_range(f"the largest weight in {name!r}", largest, most=_LARGEST_WEIGHT)
        self.loaded = None  # so that nothing of an earlier message is left in the model
        received = self._load(instructions, arrays)
        own = ledger, self._plan, self._derived[dataset]
        return PrivateVisit(self, client, instructions, received, *own)

    def can_train_together(self, instructions: Instructions) -> bool:
        return False


def _derive_encoding(dataset: Dataset, agreed: Encoding) -> Encoding:
    """The encoding that follows from the schema. The server only orders and spells the columns."""
    with warnings.catch_warnings(action="ignore", category=FlFairWarning):  # the server gives them
        own = Encoding.agree({"": describe_declared(dataset)})
    inputs = {column_key(column.name): column for column in own.inputs}
    if sorted(column_key(column.name) for column in agreed.inputs) == sorted(inputs):
        ordered = [replace(inputs[column_key(c.name)], name=c.name) for c in agreed.inputs]
        own = replace(
            own, inputs=tuple(ordered), dropped_rows=agreed.dropped_rows, notes=agreed.notes
        )
    if json.dumps(own.to_dict(), sort_keys=True) != json.dumps(agreed.to_dict(), sort_keys=True):
        raise Refusal("The server's encoding does not fit the declared schema.")
    return own


@dataclass
class PrivateVisit(Visit):
    """The model meets the rows only in a release, after every check and once the ledger is paid."""

    ledger: Ledger
    plan: Plan
    encoding: Encoding

    def train(self) -> None:
        """Nothing is trained until the ledger has agreed to pay for the weights."""

    def size(self) -> Paid[int]:
        return noisy_size(self.ledger, self.client)

    def weights(self) -> Paid[Arrays]:
        worker, rows, cell_weights = self.worker, self.size().value, self._cell_weights()
        cost = self.plan.training(self.instructions.round, rows)

        def release() -> Arrays:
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
                    source=_source(self.ledger.seed(self.client.name, cost)),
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
        if rule is not None and (
            rule.shape != shape or not ((rule >= 0) & (rule <= 1 + 1e-9)).all()
        ):
            raise Refusal("The rule must hold chances for the agreed groups, bins and classes.")
        kind = counts_kind(split, ruled=rule is not None)
        cost = self.plan.counts(kind, self.instructions.round if rule is None else 0)
        paid = self._noised(lambda: self._table(split, rule).array, cost)
        return paid.map(lambda cells: self._named(*cells))

    def count_scores(self) -> Paid[Cells]:
        return self._noised(self._score_table, self.plan.counts(SCORES))

    def _noised(self, count: Callable[[], NDArray[np.int64]], cost: Cost) -> Paid[Cells]:
        seed = self.ledger.seed(self.client.name, cost)

        def release() -> Arrays:
            exact = count()
            return {"cells": exact + discrete_laplace(cost.epsilon, exact.shape, seed)}

        def with_its_noise(arrays: Arrays) -> Cells:
            cells = arrays["cells"]
            noise = CellNoise.on_every_cell(cost.epsilon, cells.shape, seeded=seed is not None)
            return Cells(cells, noise)

        return self.ledger.pay(cost, self._request, release).map(with_its_noise)

    def _cell_weights(self, *, finetuning: bool = False) -> NDArray[np.float64]:
        """The settings give the classes' factors, so those in the message are not used."""
        cells = np.ones(self.worker.cells, dtype=np.int64)
        weights = cells * class_weights(self.training.class_weights, cells, self.encoding)
        if (given := self.hook("row_weights")) is None:
            return weights
        own = self._checked_weights(given)
        check_range("the largest of the method's row_weights", float(np.abs(own).max()))
        return weights * own

    def _rows(self, split: str) -> EncodedRows:
        return self.worker.session.encoded(self.client, split, self.encoding)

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
        worker, classes = self.worker, len(self.encoding.classes)
        with torch_threads(self.training.threads):
            return predict_privately(
                worker.model,
                self._rows(split),
                outputs=1 if classes == 2 else classes,
                source=_source(worker.settings.seed if self.ledger.privacy.seeded else None),
                device=worker.device,
            )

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


def _source(seed: int | None) -> Source:
    return secrets.token_bytes if seed is None else np.random.default_rng(seed).bytes


class _WithoutRows(SimpleNamespace):
    """What `row_weights` gets for a `Client`, since one row must not change another's weight."""

    def __getattr__(self, name: str) -> NoReturn:
        raise Refusal(
            f"privacy=dp cannot cover a row_weights that uses client.{name}. It may use the "
            f"client's {', '.join(vars(self))}."
        )
