"""What the server does, from enrolment to the last round. It never sees a client's rows."""

import json
import random
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from flwr.app import ArrayRecord
from flwr.app.exception import AppExitException

from fl_fair.core.budget import client_limits
from fl_fair.core.counts import Counts
from fl_fair.core.errors import FlFairWarning, RunError
from fl_fair.core.names import listed, name_order
from fl_fair.core.seeds import derive_seed, generator
from fl_fair.core.settings import Settings
from fl_fair.core.storage import to_json
from fl_fair.data.encoding import Encoding
from fl_fair.federation import messages
from fl_fair.federation.enrolment import Enrolment
from fl_fair.federation.link import NODE_LOST, WHY_ABSENT, Link
from fl_fair.federation.messages import Instructions
from fl_fair.federation.postprocessing import Postprocessor
from fl_fair.federation.screening import Roster, Screening, gather_counts
from fl_fair.federation.strategy import (
    MethodStrategy,
    build_choice,
    capture,
    restore,
    spare_buffers,
)
from fl_fair.federation.supervisor import Supervisor
from fl_fair.methods._method import Method
from fl_fair.runs import layout
from fl_fair.runs.advice import next_step
from fl_fair.runs.checkpoint import Checkpoint
from fl_fair.runs.directory import RunDirectory
from fl_fair.runs.reading import load_run, read_file
from fl_fair.runs.recorder import Recorder, RoundAnalysis
from fl_fair.runs.round import Attendance, Round
from fl_fair.training.models import build_model
from fl_fair.training.regularizers import build_regularizer
from fl_fair.training.trainer import reweigh
from fl_fair.training.weights import get_weights, untrained_names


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
        self._strategy = (
            MethodStrategy(choice, self._roster) if isinstance(choice, Method) else choice
        )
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
        self._enrolment = Enrolment(link, self._roster, self._instructions)
        if directory.checkpoint is None:
            self._begin(nodes)
        else:
            self._continue(nodes, directory.checkpoint)

    def run(self, on_round: Callable[[Round], None]) -> None:
        recorder = Recorder(self._analysis, self._directory)
        while self._done < self._settings.rounds:
            try:
                counts, attendance = self._play(self._done + 1)
            except AppExitException as refusal:
                raise RunError(f"{self._strategy_name} stopped the run: {refusal}") from refusal
            self._done += 1
            on_round(recorder.record(self._done, counts, attendance, self._checkpoint()))
        counts, settings = load_run(self._directory.path).counts[-1], self._settings
        scores = None if settings.postprocess else self._postprocessor().scores_of(counts)
        delivered = conclusions = self._analysis.conclude(counts, scores)
        if settings.postprocess is not None:
            delivered = conclusions["postprocessed"] = self._postprocess()
        delivered["diagnosis"].append(next_step(delivered, settings))
        self._directory.complete(conclusions | self._encoding.remarks)

    def _begin(self, nodes: int | None) -> None:
        settings = self._settings
        clients = self._enrolment.open(settings.federation, nodes, None)
        client_limits(settings.budget, list(clients))  # refuses the name of an unknown client
        self._adopt(Encoding.agree({name: entry.description for name, entry in clients.items()}))
        groups, classes = len(self._encoding.groups), len(self._encoding.classes)
        build_regularizer(settings.regularizer, groups=groups, classes=classes)  # to check it
        self._arrays, self._done = messages.weights_record(get_weights(self._model)), 0
        if settings.reweighing == "global":
            self._instructions = replace(self._instructions, reweighing=self._pooled_reweighing())
        self._directory.write(layout.ENCODING, to_json(self._encoding.to_dict()))

    def _continue(self, nodes: int | None, checkpoint: Checkpoint) -> None:
        state = checkpoint.state
        restore(self._strategy, state["strategy"], checkpoint.arrays)
        self._enrolment.open(self._settings.federation, nodes, state["clients"])
        self._adopt(
            Encoding.from_dict(read_file(self._directory.path / layout.ENCODING, json.loads))
        )
        self._instructions = replace(self._instructions, reweighing=tuple(state["reweighing"]))
        self._arrays, self._done = messages.weights_record(checkpoint.weights), checkpoint.round

    def _adopt(self, encoding: Encoding) -> None:
        self._encoding = encoding
        self._roster.axes = (encoding.groups, encoding.classes, encoding.pos_label, True)
        self._instructions = replace(self._instructions, encoding=json.dumps(encoding.to_dict()))
        settings, classes = self._settings, len(encoding.classes)
        self._model = build_model(
            settings.model, inputs=encoding.width, classes=classes, seed=settings.seed
        )
        spare_buffers(self._strategy, untrained_names(self._model))

    def _checkpoint(self) -> Checkpoint:
        strategy, arrays = capture(self._strategy)
        state = {
            "strategy": strategy,
            "clients": self._enrolment.state(),
            "reweighing": self._instructions.reweighing,
        }
        weights = messages.read_weights(self._arrays)
        return Checkpoint(round=self._done, weights=weights, state=state, arrays=arrays)

    def _play(self, number: int) -> tuple[Counts, Attendance]:
        """Train and evaluate once, and return the counts with who was missing."""
        supervisor, link = self._supervisor, self._link
        # Flower's strategies sample with the global generator.
        random.seed(derive_seed(self._settings.seed, "strategy", number))
        nodes = self._connected(f"Training in round {number}")
        away = self._roster.away(nodes)
        grid = link.showing(self._sample(nodes, number))
        requests = supervisor.configure_train(
            number, self._arrays, self._instructions.to_record(), grid
        )
        arrays, _ = supervisor.aggregate_train(number, link.exchange(requests))
        if arrays is not None:
            self._arrays = ArrayRecord({name: arrays[name] for name in self._arrays})
        elif number == 1:
            raise RunError(
                f"{self._strategy_name} gave no model in round 1, so there is none to evaluate. "
                "Check that its options fit the number of clients."
            )

        grid = link.showing(self._connected(f"Evaluation in round {number}"))
        requests = supervisor.configure_evaluate(
            number, self._arrays, self._instructions.to_record(), grid
        )
        if (found := supervisor.gather(number, link.exchange(requests))) is None:
            raise RunError("The strategy evaluates on no client, so there is nothing to analyse.")
        self._strategy.aggregate_evaluate(number, found.replies)
        untrained = sorted({*found.attendance.missing_in_training, *away}, key=name_order)
        return found.counts, replace(found.attendance, missing_in_training=tuple(untrained))

    def _postprocessor(self) -> Postprocessor:
        return Postprocessor(
            link=self._link,
            roster=self._roster,
            connected=self._enrolment.connected,
            settings=self._settings,
            encoding=self._encoding,
            # The round seeds the fine-tuning, so each client gets the model that it evaluated.
            instructions=replace(self._instructions, round=self._done),
            arrays=self._arrays,
        )

    def _postprocess(self) -> dict[str, Any]:
        result, summary = self._postprocessor().run(self._analysis.conclude)
        for name, text in result.files().items():
            self._directory.write(name, text)
        return summary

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

    def _pooled_reweighing(self) -> tuple[float, ...]:
        nodes = self._enrolment.connected()
        requests = messages.query(messages.TRAINING_COUNTS, nodes, self._instructions, self._arrays)
        screening = Screening(
            nodes, self._link.exchange(requests), messages.read_training_table, self._roster
        )
        minimum = self._settings.federation.min_clients
        counts = gather_counts(screening, self._roster, "Global reweighing", minimum=minimum)
        return tuple(reweigh(counts.array.sum(axis=(1, 3))).ravel().tolist())
