"""What the server does, from enrolment to the last round. It never sees a client's rows."""

import json
import random
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from flwr.app import ArrayRecord
from flwr.app.exception import AppExitException
from flwr.serverapp.strategy import Strategy
from numpy.typing import NDArray

from fl_fair.core.budget import client_limits
from fl_fair.core.errors import InputError, RunError
from fl_fair.core.names import Name, name_order
from fl_fair.core.packing import Arrays, freeze, thaw
from fl_fair.core.seeds import derive_seed, generator
from fl_fair.core.storage import to_json
from fl_fair.counts.table import Counts
from fl_fair.data import questions
from fl_fair.data.clients import data_source
from fl_fair.data.encoding import Encoding
from fl_fair.federation import messages
from fl_fair.federation.array_records import read_weights, weights_record
from fl_fair.federation.link import Link
from fl_fair.federation.messages import Instructions, Reply, Request
from fl_fair.federation.screening import check_aggregate, check_shapes, shapes_of
from fl_fair.federation.server.clients import Clients, as_messages
from fl_fair.federation.server.delivery import Delivery, Evaluation
from fl_fair.federation.server.method_strategy import MethodStrategy, check_hooks
from fl_fair.federation.server.postprocessing import Postprocessor
from fl_fair.federation.server.privacy import PrivateRun
from fl_fair.federation.server.secure import SecureClients, for_sites
from fl_fair.federation.server.strategy_state import capture, restore
from fl_fair.federation.server.summed import SummedClients
from fl_fair.federation.strategy import build_choice, exclude_buffers_from_step
from fl_fair.federation.summable import refuse_unsummable
from fl_fair.runs import layout
from fl_fair.runs.checkpoint import Checkpoint
from fl_fair.runs.directory import RunDirectory
from fl_fair.runs.reading import read_file
from fl_fair.runs.recorder import Recorder, RoundAnalysis
from fl_fair.runs.round import Round
from fl_fair.runs.selection import are_skewed
from fl_fair.runs.summed import SummedAnalysis
from fl_fair.settings.run import Settings
from fl_fair.training.method import CLIENT_HOOKS, Method, overrides
from fl_fair.training.models import build_model
from fl_fair.training.regularizers import build_regularizer
from fl_fair.training.trainer import class_weights, reweigh
from fl_fair.training.weights import frozen_digest, frozen_names, get_weights, untrained_names


class Server:
    """Runs the rounds itself, since Flower's `Strategy.start` can neither resume nor stop."""

    _arrays: ArrayRecord  # the shared weights
    _done: int  # the number of rounds that made them

    def __init__(
        self,
        link: Link,
        settings: Settings,
        directory: RunDirectory,
        *,
        nodes: int | None,
        token: str,
    ) -> None:
        """Enrol the clients, and start afresh or from the directory's checkpoint."""
        given = settings
        settings = for_sites(given, _sites_expected(link, directory, nodes))
        self._settings, self._directory = settings, directory
        self._instructions = Instructions(run=token, config=json.dumps(settings.config))
        choice = build_choice(settings)
        refuse_unsummable(settings, choice)
        self._privacy = None
        if settings.privacy:
            self._privacy = PrivateRun(settings, choice, directory)
            self._instructions = self._privacy.with_account(self._instructions)
            link.on_replies = self._privacy.note_spending
        if settings.secure == "none":
            self._clients = Clients(link, settings, self._instructions)
        else:
            kind = SummedClients if settings.secure == "all" else SecureClients
            self._clients = kind(link, settings, self._instructions, directory)
        self._strategy_name, self._method = type(choice).__name__, None
        if isinstance(choice, Method):
            check_hooks(choice)
            self._method = MethodStrategy(choice, self._clients, settings)
            self._strategy: Strategy = self._method
        else:
            self._strategy = choice
        analysis = SummedAnalysis if settings.secure == "all" else RoundAnalysis
        self._analysis = analysis(
            notion=settings.notion,
            budget=settings.budget,
            family=settings.family,
            seed=settings.seed,
        )
        self._delivery = Delivery(settings, self._analysis, self._method)
        if directory.checkpoint is None:
            self._begin(nodes)
        else:
            self._resume(nodes, directory.checkpoint)
        if settings.secure != given.secure and len(self._clients.roster.enrolled()) > 1:
            raise InputError(
                "More than one site has joined. Give their number as federation.nodes."
            )
        hooked = bool(self._method and overrides(self._method.method, *CLIENT_HOOKS))
        clients = len(self._clients.training_rows)
        self._instructions = replace(self._instructions, method=hooked, clients=clients)

    def run(self, on_round: Callable[[Round], object]) -> None:
        settings, delivery, remarks = self._settings, self._delivery, self._about_data()
        recorder = Recorder(self._analysis, self._directory)
        while self._done < settings.rounds and not delivery.selection.is_exhausted(self._done):
            number = self._done + 1
            # Flower's strategies sample with the global generator.
            random.seed(derive_seed(settings.seed, "strategy", number))
            try:
                untrained = self._train(number)
                evaluation = self._evaluate(number, untrained)
            except AppExitException as refusal:
                raise RunError(f"{self._strategy_name} stopped the run: {refusal}") from refusal
            self._done = number
            delivery.offer(number, evaluation, self._arrays)
            if delivery.selection.is_exhausted(number):
                self._adjust_for_skewed_labels()
            result = recorder.record(
                number,
                evaluation.counts,
                evaluation.attendance,
                self._checkpoint(),
                validation=evaluation.validation if settings.training.validates else None,
                validation_loss=evaluation.validation_loss,
                remarks=remarks | (self._method.remarks() if self._method else {}),
            )
            on_round(result)
        delivery.conclude(self._directory, self._done, get_weights(self._model), self._ask_about)

    def _train(self, number: int) -> tuple[Name, ...]:
        """Make the round's model, and return the clients that it should hold and does not."""
        stage, clients = f"Training in round {number}", self._clients
        nodes = clients.connected(stage)
        shapes = {name: tuple(array.shape) for name, array in self._arrays.items()}
        config = replace(self._instructions, round=number).to_record()
        grid = clients.link.showing(self._sample(nodes, number))
        requests = list(self._strategy.configure_train(number, self._arrays, config, grid))

        def check(reply: Reply) -> None:
            if reply.weights is None or reply.rows is None:
                raise ValueError("it lacks its weights or its number of rows")
            check_shapes({name: array.shape for name, array in reply.weights.items()}, shapes)

        minimum = min(self._settings.federation.min_clients, len(requests))
        replies = clients.ask(stage, requests, check, minimum=minimum)
        # Flower's differential privacy must see the errors: its noise is for the whole sample.
        updates = as_messages(replies) + replies.error_replies()
        arrays, _ = self._strategy.aggregate_train(number, updates)

        if arrays is None and number == 1:
            raise RunError(
                f"{self._strategy_name} gave no model in round 1, so there is none to evaluate. "
                "Check that its options fit the number of clients."
            )
        if requests:
            check_aggregate(arrays, shapes_of(self._arrays), stage, self._strategy_name)
        left_out = list(replies.problems)
        if arrays is None:
            left_out += replies.accepted
        else:
            self._arrays = ArrayRecord({name: arrays[name] for name in self._arrays})
        names = {*map(clients.roster.label, left_out), *clients.roster.away(nodes)}
        return tuple(sorted(names, key=name_order))

    def _evaluate(self, number: int, untrained: tuple[Name, ...]) -> Evaluation:
        """Count the round's model at every client."""
        stage, clients = f"Evaluation in round {number}", self._clients
        nodes, observes = clients.connected(stage), bool(self._method and self._method.observes)
        instructions = replace(self._instructions_for(number), training_counts=observes)
        config, grid = instructions.to_record(), clients.link.showing(nodes)
        requests = list(self._strategy.configure_evaluate(number, self._arrays, config, grid))
        if not requests:
            raise RunError("The strategy evaluates on no client, so there is nothing to analyse.")
        splits = instructions.counted_splits
        reporting = clients.with_counts(*splits)
        silent = clients.with_counts(*(split for split in splits if split != "train"))

        def check(reply: Reply) -> None:
            asked = self._method is None or self._method.is_asked_to_report(reply.name)
            (reporting if asked else silent)(reply)

        replies = clients.ask(stage, requests, check)

        # Taken out of the replies first, so that no strategy can steer by test rows.
        by_name = replies.by_name()
        counts, validation = clients.take_held_out(stage, by_name)
        if self._method:
            self._method.validation = validation
        self._strategy.aggregate_evaluate(number, as_messages(replies))

        if self._settings.evaluate_on == "validation":
            validation = counts
        attendance = clients.attendance(nodes, replies)
        attendance = replace(attendance, missing_in_training=untrained)
        return Evaluation(counts, validation, _validation_loss(by_name.values()), attendance)

    def _sample(self, nodes: list[int], number: int) -> list[int]:
        size = max(1, round(self._settings.federation.fraction * len(nodes)))
        order = generator(self._settings.seed, "sampling", number).permutation(len(nodes))
        return [nodes[position] for position in sorted(order[:size])]

    def _instructions_for(self, number: int, *, delivered: bool = False) -> Instructions:
        """Real sites send counts of their validation rows only if the settings ask for them."""
        settings = self._settings
        picks = settings.training.selects or self._delivery.method_picks
        may_deliver = delivered or number == settings.rounds or picks
        steers = self._method is not None and self._method.validates and not delivered
        wanted = settings.training.validates or steers or (may_deliver and settings.simulated)
        validation = wanted and settings.evaluate_on == "test"
        return replace(self._instructions, round=number, validation_counts=validation)

    def _ask_about(self, number: int, weights: Arrays) -> Postprocessor:
        # The round seeds the fine-tuning, so each client gets the model that it evaluated.
        instructions = self._instructions_for(number, delivered=True)
        request = Request(instructions, weights_record(weights))
        return Postprocessor(self._settings, self._clients, self._method, request)

    def _begin(self, nodes: int | None) -> None:
        settings, replies = self._settings, self._clients.enrol(nodes, None)
        client_limits(settings.budget, list(replies))  # refuses the name of an unknown client
        descriptions = self._clients.descriptions(replies)
        questions.check_sites(settings, descriptions)
        encoding = Encoding.agree(descriptions)
        if self._privacy:
            encoding = self._privacy.vet(replies, encoding)
        self._adopt(encoding)
        groups, classes = len(encoding.groups), len(encoding.classes)
        build_regularizer(settings.regularizer, groups=groups, classes=classes)  # to check it
        if classes > 2 and settings.training.threshold != 0.5:
            raise InputError(f"training.threshold needs two classes, and there are {classes}.")
        frozen = frozen_names(self._model)
        shared = [name for name in self._model.state_dict() if name not in frozen]
        self._start_from(get_weights(self._model, shared), 0, frozen_digest(self._model))
        self._instructions = replace(self._instructions, reweighing=self._reweighing())
        self._directory.write(layout.ENCODING, to_json(encoding.to_dict()))

    def _resume(self, nodes: int | None, checkpoint: Checkpoint) -> None:
        state, directory = checkpoint.state, self._directory
        restore(self._strategy, state["strategy"], checkpoint.arrays)
        self._clients.enrol(nodes, state["clients"])
        self._adopt(Encoding.from_dict(read_file(directory.path / layout.ENCODING, json.loads)))
        self._instructions = replace(
            self._instructions,
            reweighing=tuple(state["reweighing"]),
            class_shares=tuple(state["class_shares"]),
        )
        self._start_from(checkpoint.weights, checkpoint.round, state["frozen"])
        self._delivery.restore(thaw(state["delivery"], checkpoint.arrays), checkpoint, directory)
        if self._method and (kept := thaw(state["method_clients"], checkpoint.arrays)):
            self._method.load_clients_state(kept)

    def _adopt(self, encoding: Encoding) -> None:
        self._clients.encoding = encoding
        self._instructions = replace(self._instructions, encoding=json.dumps(encoding.to_dict()))
        settings, classes = self._settings, len(encoding.classes)
        self._model = build_model(
            settings.model, inputs=encoding.model_inputs, classes=classes, seed=settings.seed
        )

    def _start_from(self, weights: Arrays, done: int, frozen: str) -> None:
        self._arrays, self._done = weights_record(weights), done
        self._instructions = replace(self._instructions, frozen=frozen)
        buffers = untrained_names(self._model) & weights.keys()
        if self._method:
            self._method.buffers = buffers
        else:
            exclude_buffers_from_step(self._strategy, buffers)

    def _reweighing(self) -> tuple[float, ...]:
        """The factors in the loss that all clients share, by `[group, label]`, if there are any."""
        settings, encoding = self._settings, self._clients.encoding
        by_class, pooled = settings.training.class_weights, settings.reweighing == "global"
        if not pooled and by_class is None:
            return ()
        cells = np.ones((len(encoding.groups), len(encoding.classes)), dtype=np.int64)
        if pooled or by_class == "balanced":
            cells = self._training_rows("Global reweighing").sum(axis=0)
        factors = reweigh(cells) if pooled else np.ones(cells.shape)
        return tuple((factors * class_weights(by_class, cells, encoding)).ravel().tolist())

    def _adjust_for_skewed_labels(self) -> None:
        """Go on with logit adjustment, if training has stalled and clients differ in their classes.

        It is not used from the start, as it harms a model whose inputs explain that difference.
        Coming last, it changes the delivered model only if it does better.
        """
        training = self._settings.training
        by_loss = training.keep == "best" and training.select_by == "loss"
        if training.label_skew == "ignore" or not by_loss or self._instructions.class_shares:
            return
        labels = self._training_rows("Counting the classes").sum(axis=1)
        if are_skewed(labels):
            shares = tuple((labels.sum(axis=0) / labels.sum()).tolist())
            self._instructions = replace(self._instructions, class_shares=shares)
            self._delivery.selection.wait_again(self._done)

    def _training_rows(self, stage: str) -> NDArray[np.int64]:
        """Ask for their numbers, by `[client, group, label]`."""
        clients, request = self._clients, Request(self._instructions, self._arrays)
        requests = messages.requests_for(
            clients.connected(stage), messages.TRAINING_COUNTS, request
        )
        replies = clients.ask(stage, requests, clients.with_counts("train"))
        return np.array([reply.counts["train"].sum(axis=2) for reply in replies.accepted.values()])

    def _checkpoint(self) -> Checkpoint:
        arrays: Arrays = {}
        state = {
            "strategy": capture(self._strategy, arrays),
            "clients": self._clients.state(),
            "reweighing": self._instructions.reweighing,
            "class_shares": self._instructions.class_shares,
            "frozen": self._instructions.frozen,
            "delivery": freeze(self._delivery.state(), arrays, _whole_counts),
            "method_clients": freeze(self._method and self._method.clients_state(), arrays),
        }
        weights = read_weights(self._arrays)
        return Checkpoint(round=self._done, weights=weights, state=state, arrays=arrays)

    def _about_data(self) -> dict[str, Any]:
        """What keeps `compare` from pooling runs on different files of one name."""
        # In a private run, a fingerprint would let its reader test a guess about one row.
        if self._privacy or not self._settings.simulated:
            return {}
        try:
            fingerprint = data_source(self._settings.data).fingerprint()
        except InputError:  # Only the clients' machines need have the files.
            return {}
        return {"data_fingerprint": fingerprint} if fingerprint else {}


def _sites_expected(link: Link, directory: RunDirectory, nodes: int | None) -> int:
    if directory.checkpoint is not None:
        return len(directory.checkpoint.state["clients"]["rows"])
    return max(nodes or 0, len(list(link.grid.get_node_ids())))


def _validation_loss(replies: Iterable[Reply]) -> float | None:
    """The mean over the rows of the clients that sent theirs."""
    sent = [reply.validation_loss for reply in replies if reply.validation_loss]
    rows = sum(size for _, size in sent)
    return sum(mean * size for mean, size in sent) / rows if rows else None


def _whole_counts(counts: Counts) -> list[Any]:
    """Frozen number by number, a table would take as long to save as it took to count."""
    return ["value", counts.to_dict()]
