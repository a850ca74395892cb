"""A client's work with torch. It is apart from `client` so that introductions need no torch."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import torch
from flwr.app import ArrayRecord
from numpy.typing import NDArray

from fl_fair.core.errors import InputError
from fl_fair.core.packing import Arrays
from fl_fair.core.seeds import derive_seed
from fl_fair.counts.noise import CellNoise
from fl_fair.counts.scores import Edges, model_signals, most_likely, signal_count
from fl_fair.data.encoding import Encoding
from fl_fair.data.inputs import EncodedRows
from fl_fair.data.rows import ClientRows
from fl_fair.federation.client.node import Session
from fl_fair.federation.messages import Instructions, read_weights
from fl_fair.federation.strategy import build_choice
from fl_fair.federation.tables import Cells, ClientTable
from fl_fair.methods._method import Client, Method, call, decode, encode, overrides
from fl_fair.privacy.ledger import Paid
from fl_fair.rules.rule import draw
from fl_fair.settings.run import Training
from fl_fair.training.batches import Batch, TrainingJob, cross_entropy
from fl_fair.training.devices import choose_device, torch_seed, torch_threads
from fl_fair.training.models import build_model
from fl_fair.training.prediction import predict_logits, tabulate
from fl_fair.training.regularizers import build_regularizer
from fl_fair.training.stacked import can_stack, predict_stacked, train_stacked
from fl_fair.training.trainer import Objective, reweigh, train
from fl_fair.training.weights import frozen_digest, get_weights, set_weights


class Worker:
    """Holds one model, which serves each client of this process in turn."""

    def __init__(self, session: Session, encoding: Encoding) -> None:
        self.session, self.encoding = session, encoding
        self.settings = settings = session.settings
        groups, classes = self.cells = len(encoding.groups), len(encoding.classes)
        self.device = choose_device(settings.training.device)
        model = self.new_model()
        self._frozen = frozen_digest(model)
        self.model = model.to(self.device)
        self.regularizer = build_regularizer(settings.regularizer, groups=groups, classes=classes)
        # The record whose weights the model holds. Whoever changes the model clears it.
        self.loaded: ArrayRecord | None = None
        self._received: Arrays = {}

    def new_model(self) -> torch.nn.Module:
        settings, inputs = self.settings, self.encoding.model_inputs
        return build_model(settings.model, inputs=inputs, classes=self.cells[1], seed=settings.seed)

    @cached_property
    def method(self) -> Method:
        return cast(Method, build_choice(self.settings))

    def visit(
        self, node_config: Mapping[str, Any], instructions: Instructions, arrays: ArrayRecord
    ) -> "Visit":
        """Load the shared weights, and let a method prepare the model for the node's client."""
        client = self.session.rows(node_config)
        visit = Visit(self, client, instructions, self._load(instructions, arrays))
        visit.hook("prepare")
        return visit

    def visits(
        self,
        node_configs: Sequence[Mapping[str, Any]],
        instructions: Sequence[Instructions],
        weights: Sequence[Arrays],
    ) -> list["Visit"]:
        """For clients that work together, whose weights go into the model only for a hook."""
        clients = map(self.session.rows, node_configs)
        each = zip(clients, instructions, weights, strict=True)
        return [Visit(self, *own, unloaded=True) for own in each]

    def _load(self, instructions: Instructions, arrays: ArrayRecord) -> Arrays:
        if instructions.frozen and instructions.frozen != self._frozen:
            raise InputError(
                "This client builds other frozen weights than the server does, and those are not "
                "sent. The model must load the same file everywhere, or draw them with torch."
            )
        # In one process, every client of a round is sent the very same record.
        if arrays is not self.loaded:
            self._received = read_weights(arrays)
            set_weights(self.model, self._received)
            self.loaded = arrays
        return self._received

    def can_train_together(self, instructions: Instructions) -> bool:
        own = instructions.method and overrides(self.method, "prepare", "loss", "after_training")
        stackable = can_stack(self.model, Objective(self.regularizer))
        return stackable and not own and self.encoding.shapes is None

    def train_together(self, visits: Sequence["Visit"], jobs: list[TrainingJob]) -> Arrays:
        """The weights that `Visit.train` would reach, stacked by client, and much faster."""
        starts, training = [visit.received for visit in visits], visits[0].training
        objective = Objective(self.regularizer, visits[0].instructions.proximal_mu)
        workers = torch.get_num_threads() // training.threads
        with torch_threads(training.threads):
            return train_stacked(
                self.model, jobs, objective, training, self.device, workers=workers, starts=starts
            )

    def count_together(self, visits: Sequence["Visit"], split: str) -> NDArray[np.int64]:
        """What `Visit.count` would give, as one table of `[group, client, label, prediction]`."""
        parts = [self.session.encoded(visit.client, split, self.encoding) for visit in visits]
        weights, training = [visit.received for visit in visits], self.settings.training
        groups, classes = self.cells
        table = np.zeros((groups, len(visits), classes, classes), dtype=np.int64)
        with torch_threads(training.threads):
            for clients, rows, logits in predict_stacked(self.model, parts, weights, self.device):
                decisions = most_likely(logits, training.threshold)
                np.add.at(table, (rows.groups, clients, rows.labels, decisions), 1)
        return table


@dataclass
class Visit:
    """The worker's model at one client, for one message, which brought the weights `received`."""

    worker: Worker
    client: ClientRows
    instructions: Instructions
    received: Arrays
    unloaded: bool = field(default=False, kw_only=True)

    @property
    def training(self) -> Training:
        settings = self.worker.settings
        return settings.training.in_round(self.instructions.round, settings.rounds)

    def train(self) -> None:
        """Train the model on the client's training rows."""
        own = self.instructions.method and overrides(self.worker.method, "loss")
        mu = self.instructions.proximal_mu
        self._fit(
            self.job(), Objective(self.worker.regularizer, mu, self._own_loss if own else None)
        )

    def size(self) -> int | Paid[int]:
        return len(self.client.train)

    def weights(self) -> Arrays | Paid[Arrays]:
        return get_weights(self.worker.model, self.received)

    def changed_weights(self) -> Arrays:
        """The weights that preparing and fine-tuning have changed, which must explain the model."""
        worker = self.worker
        plain, now = worker.new_model().to(worker.device), get_weights(worker.model)
        before = get_weights(plain) | self.received
        if explained := all(now[name].shape == before.get(name, np.zeros(0)).shape for name in now):
            set_weights(plain, before | now)
            explained = torch.allclose(self._logits("train", plain), self._logits("train"))
        if not explained:
            raise InputError(
                "Its model cannot be saved, since prepare changes more than the values of weights."
            )
        return {name: now[name] for name in now if not np.array_equal(now[name], before[name])}

    def fine_tune(self) -> None:
        """Train the model for this client alone, if the settings ask for that."""
        if self.worker.settings.training.finetune_epochs:
            self._fit(self.job(finetuning=True), Objective(self.worker.regularizer))

    def job(self, *, finetuning: bool = False) -> TrainingJob:
        settings, rows = self.worker.settings, self._rows("train")
        weights = self._cell_weights(finetuning=finetuning)
        purpose = "finetuning" if finetuning else "training"
        return TrainingJob(
            rows=rows,
            row_weights=weights.astype(np.float32)[rows.groups, rows.labels],
            epochs=settings.training.finetune_epochs if finetuning else settings.training.epochs,
            seed=derive_seed(settings.seed, purpose, self.client.name, self.instructions.round),
        )

    def count(
        self, split: str, rule: NDArray[np.float64] | None = None
    ) -> ClientTable | Paid[ClientTable]:
        """The counts of one split, as decided by the model, or by the client's part of a rule."""
        return self._table(split, rule)

    def count_scores(self) -> Cells | Paid[Cells]:
        """By `[group, label, signal]`: the rows that a rule is fitted on, or else the test rows."""
        return Cells(self._score_table())

    def _cell_weights(self, *, finetuning: bool = False) -> NDArray[np.float64]:
        """Each row's factor in the loss, by `[group, label]`."""
        cells, rows = self.worker.cells, self._rows("train")
        weights = np.ones(cells)
        if self.worker.settings.reweighing == "local":
            weights = reweigh(tabulate(rows, np.zeros_like(rows.labels), (*cells, 1))[..., 0])
        if self.instructions.reweighing:
            weights = weights * np.reshape(self.instructions.reweighing, cells)
        if not finetuning and (own := self.hook("row_weights")) is not None:
            weights = weights * self._checked_weights(own)
        return weights

    def _table(self, split: str, rule: NDArray[np.float64] | None = None) -> ClientTable:
        worker, rows = self.worker, self._rows(split)
        if not len(rows):
            decisions = np.zeros(0, dtype=np.int64)
        elif rule is None:
            decisions = most_likely(self._logits(split).numpy(), worker.settings.training.threshold)
        else:
            chances = rule[rows.groups, model_signals(self._logits(split).numpy(), self._edges)]
            decisions = draw(chances, self._decision_seed(split))
        return self._named(tabulate(rows, decisions, (*worker.cells, worker.cells[1])))

    def _named(self, array: NDArray[np.int64], noise: CellNoise | None = None) -> ClientTable:
        encoding = self.worker.encoding
        return ClientTable(
            client=self.client.name,
            groups=encoding.groups,
            classes=encoding.classes,
            pos_label=encoding.pos_label,
            array=array,
            noise=noise,
        )

    def _decision_seed(self, split: str) -> int:
        purpose = "decisions" if split == "test" else f"{split} decisions"
        return derive_seed(self.worker.settings.seed, purpose, self.client.name)

    def _score_table(self) -> NDArray[np.int64]:
        """A table for each of `Settings.fitting_splits`, end to end along the groups."""
        parts, cells = self.worker.settings.fitting_splits, self.worker.cells
        shape = (*cells, signal_count(self._edges, classes=cells[1]))
        tables = np.zeros((len(parts), *shape), dtype=np.int64)
        for table, splits in zip(tables, parts, strict=True):
            for split in splits:
                if len(rows := self._rows(split)):
                    signals = model_signals(self._logits(split).numpy(), self._edges)
                    table += tabulate(rows, signals, shape)
        return np.concatenate(tables)

    def training_loss(self) -> float | None:
        """The model's mean loss on the training rows, if the settings let it leave the client."""
        if not self.worker.settings.training.report_loss:
            return None
        labels = torch.from_numpy(self._rows("train").labels)
        return float(cross_entropy(self._logits("train"), labels).mean())

    def hook(self, name: str) -> Any:
        """What a hook of the method's client half gives, or `None` if it has no such hook."""
        worker = self.worker
        if not (self.instructions.method and overrides(worker.method, name)):
            return None
        if name != "row_weights":  # which the stacked clients call, with one model for all
            worker.loaded = None
        seed = derive_seed(worker.settings.seed, name, self.client.name, self.instructions.round)
        with torch_seed(seed, worker.device), torch_threads(worker.settings.training.threads):
            return call(self._method, name, self._seen)

    def report(self, name: str) -> dict[str, Any]:
        """A reply's `report` from the hook of that name, and its `state` if that has changed."""
        if not self.instructions.method:
            return {}
        owner = type(self.worker.method).__name__
        report = encode(self.hook(name), f"What {owner}.{name} gave")
        state = encode(self._seen.state or None, f"The client.state of {owner}")
        return {"report": report, "state": None if state == self.instructions.state else state}

    @cached_property
    def _method(self) -> Method:
        """A copy, or what one client left in it would reach others in some runtimes only."""
        return deepcopy(self.worker.method)

    @cached_property
    def _seen(self) -> Client:
        rows, encoding = self._rows("train"), self.worker.encoding
        return Client(
            name=self.client.name,
            round=self.instructions.round,
            instruction=decode(self.instructions.instruction),
            state=decode(self.instructions.state) or {},
            group_names=encoding.groups,
            classes=encoding.classes,
            groups=torch.from_numpy(rows.groups.copy()),
            labels=torch.from_numpy(rows.labels.copy()),
            _model=self._model,
            _logits=partial(self._logits, "train"),
            _counts=lambda: self._table("train").array,
        )

    def _model(self) -> torch.nn.Module:
        if self.unloaded:
            set_weights(self.worker.model, self.received)
            self.worker.loaded, self.unloaded = None, False
        return self.worker.model

    @property
    def _edges(self) -> Edges:
        return self.worker.settings.score_edges(self.worker.cells[1])

    def _rows(self, split: str) -> EncodedRows:
        return self.worker.session.encoded(self.client, split, self.worker.encoding)

    def _logits(self, split: str, model: torch.nn.Module | None = None) -> torch.Tensor:
        worker, training = self.worker, self.worker.settings.training
        with torch_threads(training.threads):
            features, model = self._rows(split).features, self._model() if model is None else model
            return predict_logits(model, features, worker.device, training.batch_size)

    def _fit(self, job: TrainingJob, objective: Objective) -> None:
        worker = self.worker
        worker.loaded = None
        with torch_threads(worker.settings.training.threads):
            train(worker.model, job, objective, self.training, worker.device)

    def _own_loss(self, logits: torch.Tensor, batch: Batch) -> torch.Tensor:
        loss = call(self._method, "loss", logits, batch, self._seen)
        if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
            found = list(loss.shape) if isinstance(loss, torch.Tensor) else type(loss).__name__
            problem = f"must give a tensor of one number; got {found}."
        elif not loss.requires_grad:
            problem = "gave a loss that does not depend on the model, so nothing would be learnt."
        elif not loss.isfinite():
            problem = (
                f"gave a loss of {loss.item()}, which is not finite. A mean over a group that the "
                "batch lacks is a common cause."
            )
        else:
            return loss
        raise InputError(f"{type(self._method).__name__}.loss {problem}")

    def _checked_weights(self, given: Any) -> NDArray[np.float64]:
        weights = np.asarray(given.detach().cpu() if hasattr(given, "detach") else given, float)
        if weights.shape != self.worker.cells or not np.isfinite(weights).all():
            raise InputError(
                f"{type(self._method).__name__}.row_weights must give finite numbers by [group, "
                f"label], of the shape {list(self.worker.cells)}; got {list(weights.shape)}."
            )
        return weights
