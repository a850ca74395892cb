"""A client's work with torch: training, evaluating and counting."""

import json
import math
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import replace
from functools import cached_property, lru_cache, partial, reduce
from operator import add
from typing import Any, cast

import numpy as np
import torch
from flwr.app import ArrayRecord
from numpy.typing import NDArray

from fl_fair.analysis.ranking import count_ranks
from fl_fair.core.arrays import Floats
from fl_fair.core.errors import InputError
from fl_fair.core.packing import Arrays
from fl_fair.core.seeds import derive_seed
from fl_fair.counts.cells import Cells
from fl_fair.counts.people import with_people
from fl_fair.counts.scores import model_signals, most_likely, signal_count
from fl_fair.data.encoding import Encoding
from fl_fair.data.inputs import EncodedRows
from fl_fair.data.rows import ClientRows
from fl_fair.federation.array_records import read_weights
from fl_fair.federation.client.node import DATA_PATH, Session
from fl_fair.federation.messages import Reply, Request
from fl_fair.federation.strategy import build_choice
from fl_fair.rules.rule import draw
from fl_fair.settings.run import Training
from fl_fair.training.batches import Batch, TrainingJob, cross_entropy
from fl_fair.training.devices import choose_device, torch_seed, torch_threads
from fl_fair.training.method import Client, Method, ThisRound, call, decode, encode, overrides
from fl_fair.training.models import build_model
from fl_fair.training.prediction import predict_logits, row_factors, tabulate
from fl_fair.training.regularizers import build_regularizer
from fl_fair.training.trainer import Objective, logit_shift, reweigh, train
from fl_fair.training.weights import frozen_digest, frozen_names, get_weights, set_weights

# Of a validation row, in nats. One wild value would otherwise pick the round and end the run.
_MOST_LOSS = 10.0

Predict = Callable[[torch.nn.Module, EncodedRows], torch.Tensor]


class Worker:
    """Holds one model, which serves each client of this process in turn."""

    def __init__(self, session: Session, encoding: Encoding) -> None:
        self.session, self.encoding = session, encoding
        self.settings = settings = session.settings
        groups, classes = self.cells = len(encoding.groups), len(encoding.classes)
        self.edges = settings.score_edges(classes)
        self.device = choose_device(settings.training.device)
        model = self.new_model()
        self._frozen = frozen_digest(model)
        self._sent_names = model.state_dict().keys() - frozen_names(model)
        self.model = model.to(self.device)
        self.regularizer = build_regularizer(
            settings.regularizer, groups=groups, classes=classes, device=self.device
        )
        self.training_for = lru_cache(maxsize=4096)(settings.training_for)
        self.serving: LocalClient | None = None  # whose weights the model holds
        self._shared: tuple[ArrayRecord | None, Arrays] = None, {}
        self._encoded: dict[tuple[int, str], EncodedRows] = {}

    def new_model(self) -> torch.nn.Module:
        settings, inputs = self.settings, self.encoding.model_inputs
        return build_model(settings.model, inputs=inputs, classes=self.cells[1], seed=settings.seed)

    @cached_property
    def method(self) -> Method:
        return cast(Method, build_choice(self.settings))

    def client(
        self, node_config: Mapping[str, Any], request: Request, predict: Predict | None = None
    ) -> "LocalClient":
        """The node's client, for one request. `predict` replaces the way it runs the model."""
        if request.arrays is None:
            raise InputError("The message holds no weights.")
        if request.instructions.frozen and request.instructions.frozen != self._frozen:
            raise InputError(
                "This client builds other frozen weights than the server does, and those are not "
                "sent. The model must load the same file everywhere, or draw them with torch."
            )
        # A frozen weight would stay in the model, which a later sum's signatures would not show.
        if self.settings.secure != "none" and set(request.arrays) != self._sent_names:
            raise InputError("The message does not hold just the weights that the model shares.")
        # In one process, every client of a round is sent the very same record.
        if request.arrays is not self._shared[0]:
            self._shared = request.arrays, read_weights(request.arrays)
        weights = self._shared[1] | (request.own_weights or {})
        return LocalClient(self, node_config, request, weights, predict or self._predict)

    def encoded(self, client: ClientRows, split: str) -> EncodedRows:
        rows = getattr(client, split)
        key = (id(client), "train" if rows is client.train else split)
        if key not in self._encoded:
            self._encoded[key] = self.encoding.apply(rows)
        return self._encoded[key]

    def _predict(self, model: torch.nn.Module, rows: EncodedRows) -> torch.Tensor:
        return predict_logits(model, rows.features, self.device, self.settings.training.batch_size)


class LocalClient:
    """One client, for one request, which brought the weights `received`."""

    def __init__(
        self,
        worker: Worker,
        node_config: Mapping[str, Any],
        request: Request,
        received: Arrays,
        predict: Predict,
    ) -> None:
        self.worker, self.request, self.received, self._predict = worker, request, received, predict
        self.settings, self.instructions = worker.settings, request.instructions
        self.data = worker.session.rows(node_config)
        self._is_site = DATA_PATH in node_config
        self._view: Client | None = None
        self.known_logits: dict[str, torch.Tensor] = {}  # by split, if a thread has found them

    def train(self) -> Reply:
        loss = self.training_loss()
        self.hook("before_training")
        own_loss = self._own_loss if self.has_hook("loss") else None
        mu = self.instructions.proximal_mu
        self._fit(self.job(), Objective(self.worker.regularizer, mu, own_loss))
        report = self.hook("after_training")  # first, since it may change the model
        return self.trained(get_weights(self.model, self.received), loss, report)

    def evaluate(self) -> Reply:
        counts = {"train": self.count("train")} if self.instructions.training_counts else {}
        report = self.hook("report") if self.reports else None
        self._fine_tune()
        counts |= {split: self.count(split) for split in self.held_out}
        reply = self.counted(counts)
        if len(rows := self.rows(self.validation_split)) >= self.fewest_for_loss:
            losses = self.weighted_losses(self.logits(self.validation_split), rows)
            reply.validation_loss = float(losses.mean()), len(rows)
        return self._with_method(reply, "report", report)

    def count_training_rows(self) -> Reply:
        return self.counted({"train": self.count("train")})

    def count_scores(self) -> Reply:
        if self._is_site and self.settings.postprocess is None:
            raise InputError("A site counts its rows by score only under postprocess=budget.")
        self._fine_tune()
        return self.counted({"scores": self.score_counts()})

    def rank(self) -> Reply:
        if self._is_site:  # So fine a bin holds one person.
            raise InputError("Only a simulated client tells how the model ranks its rows.")
        self._fine_tune()
        logits, labels = self.logits("test"), self.rows("test").labels
        reply = self.counted({"ranks": Cells(count_ranks(logits.numpy(), labels))})
        reply.test_loss = float(self._losses(logits.double(), labels).sum())
        return reply

    def apply_rule(self) -> Reply:
        self._fine_tune()
        return self.counted({split: self.count(split, self.rule) for split in self.held_out})

    def own_weights(self) -> Reply:
        """The weights that preparing and fine-tuning have changed, which must explain the model."""
        training, worker = self.settings.training, self.worker
        if self._is_site and training.finetune_epochs and not training.send_finetuned:
            raise InputError("A site sends its fine-tuned model only with training.send_finetuned.")
        self._fine_tune()
        plain, now = worker.new_model().to(worker.device), get_weights(self.model)
        before = get_weights(plain) | self.received
        if explained := all(now[name].shape == before.get(name, np.zeros(0)).shape for name in now):
            set_weights(plain, before | now)
            explained = torch.allclose(self.logits("train", plain), self.logits("train"))
        if not explained:
            raise InputError(
                "Its model cannot be saved, since prepare changes more than the values of weights."
            )
        changed = {name: now[name] for name in now if not np.array_equal(now[name], before[name])}
        return Reply(name=self.data.name, weights=changed)

    def trained(self, weights: Arrays, loss: float | None, report: Any = None) -> Reply:
        name, rows = self.data.name, len(self.data.train)
        reply = Reply(name=name, weights=weights, rows=rows, training_loss=loss)
        return self._with_method(reply, "after_training", report)

    def counted(self, counts: dict[str, Cells]) -> Reply:
        encoding = self.worker.encoding
        return Reply(
            name=self.data.name,
            rows=len(self.data.test) if "test" in counts else None,
            counts={part: cells.count for part, cells in counts.items()},
            variances={
                part: np.array([cells.squares, cells.clustered])
                for part, cells in counts.items()
                if cells.clustered is not None
            },
            groups=encoding.groups,
            classes=encoding.classes,
        )

    @property
    def model(self) -> torch.nn.Module:
        """The worker's model, which gets this client's weights when it is first used."""
        if self.worker.serving is not self:
            set_weights(self.worker.model, self.received)
            self.worker.serving = self
        return self.worker.model

    @property
    def training(self) -> Training:
        """The settings of this client's training in this round."""
        return self.worker.training_for(self.instructions.round, len(self.data.train))

    @property
    def steers_training(self) -> bool:
        """Whether the method has a hook that takes part in training the model."""
        return self.has_hook("before_training", "loss", "after_training")

    @property
    def reports(self) -> bool:
        return self.has_hook("report") and not self.instructions.without_report

    @property
    def held_out(self) -> list[str]:
        """The splits whose counts judge the model."""
        return [split for split in self.instructions.counted_splits if split != "train"]

    @property
    def validation_split(self) -> str:
        """Under evaluate_on=validation, the validation rows stand in for the test rows."""
        return "test" if self.settings.evaluate_on == "validation" else "validation"

    @property
    def fewest_for_loss(self) -> int:
        """The loss of a few rows would tell of single people, so a site keeps it."""
        return max(self.settings.data.options.get("min_count", 1), 1) if self._is_site else 1

    @property
    def rule(self) -> Floats:
        return np.array(json.loads(self.instructions.rule), dtype=np.float64)

    def rows(self, split: str) -> EncodedRows:
        return self.worker.encoded(self.data, split)

    def logits(self, split: str, model: torch.nn.Module | None = None) -> torch.Tensor:
        if model is None and split in self.known_logits:
            return self.known_logits[split]
        with torch_threads(self.settings.training.threads):
            return self._predict(self.model if model is None else model, self.rows(split))

    def count(self, split: str, rule: Floats | None = None, seed: int | None = None) -> Cells:
        """A split by `[group, label, decision]`: the model's, or a rule's with lots from `seed`."""
        worker, rows = self.worker, self.rows(split)
        if not len(rows):
            decisions = np.zeros(0, dtype=np.int64)
        elif rule is None:
            decisions = most_likely(self.logits(split).numpy(), self.settings.training.threshold)
        else:
            if seed is None:
                purpose = "decisions" if split == "test" else f"{split} decisions"
                seed = derive_seed(self.settings.seed, purpose, self.data.name)
            signals = model_signals(self.logits(split).numpy(), worker.edges)
            decisions = draw(rule[rows.groups, signals], seed)
        return self._cells(split, decisions, worker.cells[1], "predictions")

    def score_counts(self) -> Cells:
        """`[group, label, signal]` for each of `Settings.fitting_splits`, end to end."""
        edges = self.worker.edges
        size = signal_count(edges, classes=self.worker.cells[1])

        def cells(split: str) -> Cells:
            signals = np.zeros(0, dtype=np.int64)
            if len(self.rows(split)):
                signals = model_signals(self.logits(split).numpy(), edges)
            return self._cells(split, signals, size, "bins")

        parts = self.settings.fitting_splits
        return Cells.concatenate([reduce(add, map(cells, splits)) for splits in parts])

    def _cells(self, split: str, outcomes: NDArray[np.int64], size: int, kind: str) -> Cells:
        """A split by `[group, label, outcome]`. The `kind` is "predictions" or "bins".

        With controls, the test rows have a last axis for their strata.
        """
        rows, encoding = self.rows(split), self.worker.encoding
        shape: tuple[int, ...] = (*self.worker.cells, size)
        places = {kind: outcomes}
        if encoding.strata and split == "test":
            places["controls"] = encoding.strata_of(self.data.test)
            shape = (*shape, len(encoding.strata))
        persons = getattr(self.data, split).persons
        if persons is None or not len(rows):
            return Cells(tabulate(rows, [*places.values()], shape))
        names: dict[str, Any] = {"groups": rows.groups, "labels": rows.labels, **places}
        ones = np.ones_like(outcomes)
        lines = with_people(Cells(ones), persons, clients=np.zeros_like(ones), **names)
        return lines.map(lambda amounts: tabulate(rows, [*places.values()], shape, amounts))

    def training_loss(self) -> float | None:
        """The model's mean loss on the training rows, if the settings let it leave the client."""
        if not self.settings.training.report_loss:
            return None
        return float(self._losses(self.logits("train"), self.rows("train").labels).mean())

    def weighted_losses(self, logits: torch.Tensor, rows: EncodedRows) -> Floats:
        """Each validation row's loss, with the factors that all clients share."""
        losses = self._losses(logits, rows.labels).clip(max=_MOST_LOSS)
        return losses * self._shared_factors()[rows.groups, rows.labels]

    def _losses(self, logits: torch.Tensor, labels: NDArray[np.int64]) -> Floats:
        with torch_threads(self.settings.training.threads):
            return cross_entropy(logits, torch.from_numpy(labels)).numpy()

    def job(self, *, finetuning: bool = False) -> TrainingJob:
        rows, factors = self.rows("train"), self._shared_factors()
        if self.settings.reweighing == "local":
            cells = tabulate(rows, [], self.worker.cells)
            factors = factors * reweigh(cells)
        purpose = "finetuning" if finetuning else "training"
        seed = derive_seed(self.settings.seed, purpose, self.data.name, self.instructions.round)
        trained = rows
        if not finetuning and (given := self.hook("row_weights")) is not None:
            own = self.checked_weights(given, targets=True)
            if own.ndim == 3:
                trained, own = _with_targets(rows, own, seed), own.sum(axis=2)
            factors = factors * own
        shares = () if finetuning else self.instructions.class_shares
        return TrainingJob(
            rows=trained,
            row_weights=row_factors(rows, factors),
            epochs=self.settings.training.finetune_epochs if finetuning else self.training.epochs,
            seed=seed,
            shift=logit_shift(rows.labels, shares) if shares else None,
        )

    def _shared_factors(self) -> Floats:
        """Each row's factor in the loss, by `[group, label]`."""
        if self.instructions.reweighing:
            return np.reshape(self.instructions.reweighing, self.worker.cells)
        return np.ones(self.worker.cells)

    def _fine_tune(self) -> None:
        """Train the model for this client alone, if the settings ask for that."""
        if self.settings.training.finetune_epochs:
            self._fit(self.job(finetuning=True), Objective(self.worker.regularizer))

    def _fit(self, job: TrainingJob, objective: Objective) -> None:
        with torch_threads(self.settings.training.threads):
            train(self.model, job, objective, self.training, self.worker.device)

    def has_hook(self, *names: str) -> bool:
        return self.instructions.method and overrides(self.worker.method, *names)

    def hook(self, name: str, view: object = None) -> Any:
        """What a hook of the method's client half gives, or `None` if it has no such hook.

        It is shown `view`, or else the client with its training rows.
        """
        if not self.has_hook(name):
            return None
        seed = derive_seed(self.settings.seed, name, self.data.name, self.instructions.round)
        with torch_seed(seed, self.worker.device), torch_threads(self.settings.training.threads):
            return call(self._method, name, view or self._client_view())

    def checked_weights(self, given: Any, *, targets: bool = False) -> Floats:
        """What `row_weights` gave. With `targets`, it may have a third axis for them."""
        weights = np.asarray(given.detach().cpu() if hasattr(given, "detach") else given, float)
        cells = self.worker.cells
        by_target = targets and weights.shape == (*cells, cells[1]) and weights.min() >= 0
        if not (weights.shape == cells or by_target) or not np.isfinite(weights).all():
            other = " (or, none negative, by [group, label, target])" if targets else ""
            raise InputError(
                f"{type(self._method).__name__}.row_weights must give finite numbers by [group, "
                f"label]{other}, of the shape {list(cells)}; got {list(weights.shape)}."
            )
        return weights

    def _with_method(self, reply: Reply, hook: str, report: Any) -> Reply:
        """Add what a hook gave, and the client's state if a hook has changed it."""
        if self._view is not None:
            owner = type(self.worker.method).__name__
            reply.report = encode(report, f"What {owner}.{hook} gave")
            state = encode(self._view.state or None, f"The client.state of {owner}")
            reply.state = None if state == self.request.state else state
        return reply

    @cached_property
    def _method(self) -> Method:
        """A copy, or what one client left in it would reach others in some runtimes only."""
        method, instructions = deepcopy(self.worker.method), self.instructions
        method.this_round = ThisRound(
            number=instructions.round, clients=instructions.clients, training=self.training
        )
        return method

    def _client_view(self) -> Client:
        if self._view is None:
            rows, encoding = self.rows("train"), self.worker.encoding
            self._view = Client(
                name=self.data.name,
                round=self.instructions.round,
                instruction=decode(self.request.instruction),
                state=decode(self.request.state) or {},
                group_names=encoding.groups,
                classes=encoding.classes,
                groups=torch.from_numpy(rows.groups.copy()),
                labels=torch.from_numpy(rows.labels.copy()),
                steps=self.training.epochs * math.ceil(len(rows) / self.training.batch_size),
                _model=lambda: self.model,
                _logits=partial(self.logits, "train"),
                _counts=lambda: self.count("train").count,
            )
        return self._view

    def _own_loss(self, logits: torch.Tensor, batch: Batch) -> torch.Tensor:
        loss = call(self._method, "loss", logits, batch, self._client_view())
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


def _with_targets(rows: EncodedRows, targets: Floats, seed: int) -> EncodedRows:
    """The rows with labels drawn by `[group, label, target]`. One without a group keeps its own."""
    targets = np.vstack([targets, np.eye(targets.shape[1])[None]])
    chances = targets[rows.groups, rows.labels]
    return replace(rows, labels=draw(chances, derive_seed(seed, "targets")))
