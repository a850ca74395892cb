"""A client's work with torch. It is apart from `client` so that introductions need no torch."""

import json
from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np
import torch
from flwr.app import ArrayRecord
from numpy.typing import NDArray

from fl_fair.core.score_counts import Edges, model_edges, model_signals, signal_count
from fl_fair.core.seeds import derive_seed
from fl_fair.data.encoding import Encoding
from fl_fair.data.inputs import EncodedRows
from fl_fair.data.rows import ClientRows
from fl_fair.federation.messages import Instructions, decode, read_weights
from fl_fair.federation.site import Session, open_session
from fl_fair.federation.tables import ClientTable
from fl_fair.methods._method import Client, Method
from fl_fair.rules.rule import draw
from fl_fair.training.batches import TrainingJob
from fl_fair.training.devices import choose_device, torch_threads
from fl_fair.training.models import build_model
from fl_fair.training.prediction import decide, predict_logits, tabulate
from fl_fair.training.regularizers import build_regularizer
from fl_fair.training.stacked import can_stack, train_stacked
from fl_fair.training.trainer import Objective, cross_entropy, reweigh, train
from fl_fair.training.weights import Weights, get_weights, set_weights


class Worker:
    """Holds one model, which serves each client of this process in turn."""

    def __init__(self, session: Session, encoding: Encoding) -> None:
        self.session, self.encoding = session, encoding
        self._settings = settings = session.settings
        groups, classes = self._cells = len(encoding.groups), len(encoding.classes)
        self._device = choose_device(settings.training.device)
        model = build_model(
            settings.model, inputs=encoding.width, classes=classes, seed=settings.seed
        )
        self._model = model.to(self._device)
        self._regularizer = build_regularizer(settings.regularizer, groups=groups, classes=classes)
        self._loaded: ArrayRecord | None = None

    @cached_property
    def _method(self) -> Method:
        return self._settings.strategy.build("fl_fair.methods", notion=self._settings.notion)

    def load(self, arrays: ArrayRecord) -> None:
        # In one process, every client of a round is sent the very same record.
        if arrays is not self._loaded:
            set_weights(self._model, read_weights(arrays))
            self._loaded = arrays

    def train(self, client: ClientRows, instructions: Instructions) -> Weights:
        """Train the loaded model on the client's training rows."""
        self._fit(
            self._job(client, instructions), Objective(self._regularizer, instructions.proximal_mu)
        )
        return get_weights(self._model)

    def train_together(
        self, clients: Sequence[ClientRows], instructions: Instructions
    ) -> list[Weights] | None:
        """What `train` gives for each client, or `None` if this model cannot be stacked."""
        objective = Objective(self._regularizer, instructions.proximal_mu)
        if not can_stack(self._model, objective):
            return None
        jobs = [self._job(client, instructions) for client in clients]
        training = self._settings.training
        workers = torch.get_num_threads() // training.threads
        with torch_threads(training.threads):
            return train_stacked(
                self._model, jobs, objective, training, self._device, workers=workers
            )

    def personalise(self, client: ClientRows, instructions: Instructions) -> None:
        """Fine-tune the loaded model for this client alone, if the settings ask for that."""
        if self._settings.training.finetune_epochs:
            self._fit(
                self._job(client, instructions, finetuning=True), Objective(self._regularizer)
            )

    def count(self, client: ClientRows, split: str) -> ClientTable:
        """The loaded model's counts on one of the client's splits."""
        rows = self.session.encoded(client, split, self.encoding)
        return self.table(client, rows, decide(self.logits(rows)))

    def count_scores(self, client: ClientRows) -> NDArray[np.int64]:
        """By `[group, label, signal]`: the rows that a rule is fitted on, or else the test rows."""
        postprocess, edges = self._settings.postprocess, self._edges()
        splits = ["test"] if postprocess is None else ["validation"]
        # Under evaluate_on=all, both splits are the same rows.
        if postprocess and postprocess.fit_on != "validation":
            splits += ["train"] * (client.validation is not client.train)
        shape = (*self._cells, signal_count(edges, classes=self._cells[1]))
        table = np.zeros(shape, dtype=np.int64)
        for split in splits:
            rows = self.session.encoded(client, split, self.encoding)
            table += tabulate(rows, model_signals(self.logits(rows).numpy(), edges), shape)
        return table

    def count_decisions(self, client: ClientRows, part: NDArray[np.float64]) -> ClientTable:
        """The counts of test rows under the client's part of a rule."""
        edges = self._edges()
        rows = self.session.encoded(client, "test", self.encoding)
        chances = part[rows.groups, model_signals(self.logits(rows).numpy(), edges)]
        seed = derive_seed(self._settings.seed, "decisions", client.name)
        return self.table(client, rows, draw(chances, seed))

    def table(
        self, client: ClientRows, rows: EncodedRows, predictions: NDArray[np.int64]
    ) -> ClientTable:
        return ClientTable(
            client=client.name,
            groups=self.encoding.groups,
            classes=self.encoding.classes,
            pos_label=self.encoding.pos_label,
            array=tabulate(rows, predictions, (*self._cells, self._cells[1])),
        )

    def training_loss(self, client: ClientRows) -> float | None:
        """The loaded model's loss, if the settings let it leave the client."""
        if not self._settings.training.report_loss:
            return None
        rows = self.session.encoded(client, "train", self.encoding)
        return float(cross_entropy(self.logits(rows), torch.from_numpy(rows.labels)).mean())

    def logits(self, rows: EncodedRows) -> torch.Tensor:
        with torch_threads(self._settings.training.threads):
            return predict_logits(self._model, rows.features, self._device)

    def _edges(self) -> Edges:
        return model_edges(bins=self._settings.score_bins, classes=self._cells[1])

    def _fit(self, job: TrainingJob, objective: Objective) -> None:
        self._loaded = None
        with torch_threads(self._settings.training.threads):
            train(self._model, job, objective, self._settings.training, self._device)

    def _job(
        self, client: ClientRows, instructions: Instructions, *, finetuning: bool = False
    ) -> TrainingJob:
        settings = self._settings
        rows = self.session.encoded(client, "train", self.encoding)
        weights = np.ones(self._cells)
        if settings.reweighing == "local":
            weights = reweigh(tabulate(rows, np.zeros_like(rows.labels), (*self._cells, 1))[..., 0])
        own = None
        if instructions.method:
            told = Client(name=client.name, instruction=decode(instructions.method))
            own = self._method.row_weights(told)
        for factors in (instructions.reweighing or None, own):
            if factors is not None:
                weights = weights * np.reshape(factors, self._cells)
        purpose = "finetuning" if finetuning else "training"
        return TrainingJob(
            rows=rows,
            row_weights=weights.astype(np.float32)[rows.groups, rows.labels],
            epochs=settings.training.finetune_epochs if finetuning else settings.training.epochs,
            seed=derive_seed(settings.seed, purpose, client.name, instructions.round),
        )


@lru_cache(maxsize=1)
def open_worker(run: str, config: str, encoding: str) -> Worker:
    return Worker(open_session(run, config), Encoding.from_dict(json.loads(encoding)))
