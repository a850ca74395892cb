"""What the server does, from enrolment to the last round. It never sees a client's rows."""

import json
import random
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import numpy as np
from flwr.app import ArrayRecord, Message
from flwr.app.exception import AppExitException
from flwr.serverapp.strategy import Strategy

from fl_fair.core.budget import client_limits
from fl_fair.core.errors import FlFairWarning, InputError, RunError
from fl_fair.core.names import listed, name_order
from fl_fair.core.packing import Arrays, freeze, thaw
from fl_fair.core.seeds import derive_seed, generator
from fl_fair.core.storage import to_json
from fl_fair.counts.table import Counts
from fl_fair.data import questions
from fl_fair.data.clients import data_source
from fl_fair.data.encoding import Encoding
from fl_fair.federation import messages
from fl_fair.federation.link import NODE_LOST, WHY_ABSENT, Link
from fl_fair.federation.messages import Instructions
from fl_fair.federation.method_strategy import MethodStrategy, check_hooks
from fl_fair.federation.runtimes.inprocess import InProcessGrid
from fl_fair.federation.screening import Roster, Screening, gather_counts
from fl_fair.federation.server.cohort import Cohort
from fl_fair.federation.server.delivery import Delivery
from fl_fair.federation.server.enrolment import Enrolment
from fl_fair.federation.server.postprocessing import Postprocessor
from fl_fair.federation.server.spending import Spending, vet_clients
from fl_fair.federation.strategy import (
    build_choice,
    capture,
    is_plain_fedavg,
    restore,
    spare_buffers,
)
from fl_fair.federation.supervisor import Evaluation, Supervisor
from fl_fair.methods._method import Method, overrides
from fl_fair.privacy.coverage import refuse_uncovered
from fl_fair.runs import layout
from fl_fair.runs.checkpoint import Checkpoint
from fl_fair.runs.directory import RunDirectory
from fl_fair.runs.reading import read_file
from fl_fair.runs.recorder import Recorder, RoundAnalysis
from fl_fair.runs.round import Round
from fl_fair.settings.run import Settings
from fl_fair.training.models import build_model
from fl_fair.training.regularizers import build_regularizer
from fl_fair.training.trainer import class_weights, reweigh
from fl_fair.training.weights import frozen_digest, frozen_names, get_weights, untrained_names


class Server:
    """Runs the rounds itself, since Flower's `Strategy.start` can neither resume nor stop."""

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
        self._link, self._settings, self._directory = link, settings, directory
        self._roster, choice = Roster(), build_choice(settings)
        self._strategy_name = type(choice).__name__
        self._method = MethodStrategy(choice, self._roster) if isinstance(choice, Method) else None
        if isinstance(choice, Method):
            weighted = settings.reweighing != "none" or bool(settings.training.class_weights)
            check_hooks(choice, weighted=weighted)
        self._strategy: Any = self._method or cast(Strategy, choice)
        self._supervisor = Supervisor(
            self._strategy, self._roster, min_clients=settings.federation.min_clients
        )
        self._analysis = RoundAnalysis(
            notion=settings.notion,
            budget=settings.budget,
            family=settings.family,
            seed=settings.seed,
        )
        self._instructions = Instructions(run=token, config=json.dumps(settings.config))
        if settings.privacy:
            refuse_uncovered(settings)
            from fl_fair.federation.client.private_worker import check_method  # It needs the extra.

            check_method(choice)
            spending = Spending(settings.privacy, directory)
            self._instructions, link.on_replies = (
                spending.introduce(self._instructions),
                spending.note,
            )
        self._enrolment = Enrolment(link, self._roster, self._instructions)
        self._cohort = self._find_cohort()
        self._delivery = Delivery(settings, self._analysis, self._method)
        if directory.checkpoint is None:
            self._begin(nodes)
        else:
            self._continue(nodes, directory.checkpoint)

    def run(self, on_round: Callable[[Round], object]) -> None:
        recorder, training = Recorder(self._analysis, self._directory), self._settings.training
        selection, remarks = self._delivery.selection, self._about_data()
        while self._done < self._settings.rounds and not selection.is_exhausted(self._done):
            try:
                found = self._play(self._done + 1)
            except AppExitException as refusal:
                raise RunError(f"{self._strategy_name} stopped the run: {refusal}") from refusal
            self._done += 1
            self._delivery.offer(self._done, found, self._arrays)
            result = recorder.record(
                self._done,
                found.counts,
                found.attendance,
                self._checkpoint(),
                validation=found.validation if training.validates else None,
                remarks=remarks | ({"method": self._method.about()} if self._method else {}),
            )
            on_round(result)
        self._delivery.conclude(
            self._directory,
            self._done,
            self._arrays,
            built=get_weights(self._model),
            postprocessor_for=self._postprocessor,
        )

    def _about_data(self) -> dict[str, Any]:
        """What keeps `compare` from pooling runs on different files of one name."""
        settings = self._settings
        # In a private run, a fingerprint would let its reader test a guess about one row.
        if settings.privacy or not settings.simulated:
            return {}
        try:
            fingerprint = data_source(settings.data).fingerprint()
        except InputError:  # Only the clients' machines need have the files.
            return {}
        return {"data_fingerprint": fingerprint} if fingerprint else {}

    def _begin(self, nodes: int | None) -> None:
        settings = self._settings
        clients = self._enrolment.open(settings.federation, nodes, None)
        client_limits(settings.budget, list(clients))  # refuses the name of an unknown client
        descriptions = {name: entry.description for name, entry in clients.items()}
        questions.check_sites(settings, descriptions)
        encoding = Encoding.agree(descriptions)
        self._adopt(vet_clients(settings, clients, encoding) if settings.privacy else encoding)
        groups, classes = len(self._encoding.groups), len(self._encoding.classes)
        build_regularizer(settings.regularizer, groups=groups, classes=classes)  # to check it
        if classes > 2 and settings.training.threshold != 0.5:
            raise InputError(f"training.threshold needs two classes, and there are {classes}.")
        if settings.privacy:
            from fl_fair.training.dp_sgd import check_model

            check_model(self._model, self._encoding.width)
        frozen = frozen_names(self._model)
        shared = [name for name in self._model.state_dict() if name not in frozen]
        self._start_from(get_weights(self._model, shared), 0, frozen_digest(self._model))
        self._instructions = replace(self._instructions, reweighing=self._reweighing())
        self._directory.write(layout.ENCODING, to_json(self._encoding.to_dict()))

    def _continue(self, nodes: int | None, checkpoint: Checkpoint) -> None:
        state = checkpoint.state
        restore(self._strategy, state["strategy"], checkpoint.arrays)
        self._enrolment.open(self._settings.federation, nodes, state["clients"])
        self._adopt(
            Encoding.from_dict(read_file(self._directory.path / layout.ENCODING, json.loads))
        )
        self._instructions = replace(self._instructions, reweighing=tuple(state["reweighing"]))
        self._start_from(checkpoint.weights, checkpoint.round, state["frozen"])
        self._delivery.restore(thaw(state["delivery"], checkpoint.arrays))
        if self._method:
            self._method.load_clients_state(thaw(state["method_clients"], checkpoint.arrays))

    def _adopt(self, encoding: Encoding) -> None:
        self._encoding = encoding
        self._roster.axes = (encoding.groups, encoding.classes, encoding.pos_label, True)
        self._instructions = replace(self._instructions, encoding=json.dumps(encoding.to_dict()))
        settings, classes = self._settings, len(encoding.classes)
        self._model = build_model(
            settings.model, inputs=encoding.model_inputs, classes=classes, seed=settings.seed
        )

    def _start_from(self, weights: Arrays, done: int, frozen: str) -> None:
        self._arrays, self._done = messages.weights_record(weights), done
        self._instructions = replace(self._instructions, frozen=frozen)
        spare_buffers(self._strategy, untrained_names(self._model) & weights.keys())

    def _checkpoint(self) -> Checkpoint:
        arrays: Arrays = {}
        state = {
            "strategy": capture(self._strategy, arrays),
            "clients": self._enrolment.state(),
            "reweighing": self._instructions.reweighing,
            "frozen": self._instructions.frozen,
            "delivery": freeze(self._delivery.state(), arrays, _whole_counts),
            "method_clients": freeze(
                self._method and self._method.clients_state(), arrays, _whole_counts
            ),
        }
        weights = messages.read_weights(self._arrays)
        return Checkpoint(round=self._done, weights=weights, state=state, arrays=arrays)

    def _play(self, number: int) -> Evaluation:
        """Train and evaluate once, and return the counts with who was missing."""
        # Flower's strategies sample with the global generator.
        random.seed(derive_seed(self._settings.seed, "strategy", number))
        nodes = self._connected(f"Training in round {number}")
        away = self._roster.away(nodes)
        if self._method:
            self._method.begin_round(list(self._arrays))
        failed = self._train(number, self._sample(nodes, number))
        found = self._evaluate(number, self._connected(f"Evaluation in round {number}"))
        untrained = sorted({*map(self._roster.label, failed), *away}, key=name_order)
        attendance = replace(found.attendance, missing_in_training=tuple(untrained))
        validation = (
            found.counts if self._settings.evaluate_on == "validation" else found.validation
        )
        return found._replace(attendance=attendance, validation=validation)

    def _train(self, number: int, nodes: list[int]) -> list[int]:
        """Make the round's model, and return the nodes that were asked and are not in it."""
        supervisor, told = self._supervisor, self._instructions
        cohort, undrawn = self._cohort, random.getstate()
        if cohort and (arrays := cohort.train(nodes, replace(told, round=number), self._arrays)):
            self._arrays = arrays
            return []
        random.setstate(undrawn)  # A cohort that gave up may have drawn.
        grid = self._link.showing(nodes)
        requests = supervisor.configure_train(number, self._arrays, told.to_record(), grid)
        arrays, _ = supervisor.aggregate_train(number, self._link.exchange(requests))
        if arrays is not None:
            self._arrays = ArrayRecord({name: arrays[name] for name in self._arrays})
        elif number == 1:
            raise RunError(
                f"{self._strategy_name} gave no model in round 1, so there is none to evaluate. "
                "Check that its options fit the number of clients."
            )
        return supervisor.untrained

    def _evaluate(self, number: int, nodes: list[int]) -> Evaluation:
        told = self._instructions_for_figures(number, last=number == self._settings.rounds)
        if self._cohort and (found := self._cohort.evaluate(nodes, told, self._arrays)):
            return found
        supervisor, grid = self._supervisor, self._link.showing(nodes)
        requests = supervisor.configure_evaluate(number, self._arrays, told.to_record(), grid)
        if (found := supervisor.gather(number, self._link.exchange(requests))) is None:
            raise RunError("The strategy evaluates on no client, so there is nothing to analyse.")
        self._strategy.aggregate_evaluate(number, found.replies)
        return found

    def _find_cohort(self) -> Cohort | None:
        """The clients of this process, if the strategy is one that needs no real messages."""
        grid = self._link.grid
        nodes = grid.stackable_nodes() if isinstance(grid, InProcessGrid) else {}
        known = self._method is not None or is_plain_fedavg(self._strategy)
        if not nodes or not known or self._settings.privacy:
            return None
        return Cohort(nodes, self._roster, self._method or MethodStrategy(Method(), self._roster))

    def _instructions_for_figures(self, number: int, *, last: bool) -> Instructions:
        """Real sites send counts of their validation rows only if the settings ask for them."""
        settings = self._settings
        # Any round may be the last one that counts, if the method picks among them.
        if self._method and not settings.privacy:
            last |= overrides(self._method.method, "assess_round")
        wanted = settings.training.validates or (last and settings.simulated)
        validation = wanted and settings.evaluate_on == "test"
        return replace(self._instructions, round=number, validation_counts=validation)

    def _postprocessor(self, number: int, arrays: ArrayRecord) -> Postprocessor:
        def exchange(requests: list[Message]) -> list[Message]:
            return self._link.exchange(self._method.address(requests) if self._method else requests)

        return Postprocessor(
            exchange=exchange,
            roster=self._roster,
            connected=self._enrolment.connected,
            settings=self._settings,
            encoding=self._encoding,
            # The round seeds the fine-tuning, so each client gets the model that it evaluated.
            instructions=self._instructions_for_figures(number, last=True),
            arrays=arrays,
        )

    def _connected(self, stage: str) -> list[int]:
        nodes, minimum = self._enrolment.connected(), self._settings.federation.min_clients
        if len(nodes) < minimum:
            raise RunError(
                f"{stage}: {len(nodes)} clients are still connected, "
                f"and federation.min_clients is {minimum}. {WHY_ABSENT}."
            )
        if away := self._roster.away(nodes):
            message = f"{stage} goes on without {listed(away, quoted=False)}: {NODE_LOST}."
            warnings.warn(message, FlFairWarning, stacklevel=2)
        return nodes

    def _sample(self, nodes: list[int], number: int) -> list[int]:
        size = max(1, round(self._settings.federation.fraction * len(nodes)))
        order = generator(self._settings.seed, "sampling", number).permutation(len(nodes))
        return [nodes[position] for position in sorted(order[:size])]

    def _reweighing(self) -> tuple[float, ...]:
        """The factors in the loss that all clients share, by `[group, label]`, if there are any."""
        settings, encoding = self._settings, self._encoding
        by_class, pooled = settings.training.class_weights, settings.reweighing == "global"
        if not pooled and by_class is None:
            return ()
        cells = np.ones((len(encoding.groups), len(encoding.classes)), dtype=np.int64)
        if pooled or by_class == "balanced":
            nodes, action = self._enrolment.connected(), messages.TRAINING_COUNTS
            replies = self._link.exchange(
                messages.query(action, nodes, self._instructions, self._arrays)
            )
            screening = Screening(nodes, replies, messages.read_training_table, self._roster)
            minimum = settings.federation.min_clients
            counts = gather_counts(screening, self._roster, "Global reweighing", minimum=minimum)
            cells = counts.array.sum(axis=(1, 3))
        factors = reweigh(cells) if pooled else np.ones(cells.shape)
        return tuple((factors * class_weights(by_class, cells, encoding)).ravel().tolist())


def _whole_counts(counts: Counts) -> list[Any]:
    """Frozen number by number, a table would take as long to save as it took to count."""
    return ["value", counts.to_dict()]
