"""Stands between a Flower strategy and the clients, for fl-fair's server and for the monitor."""

import warnings
from collections.abc import Iterable
from typing import NamedTuple

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fl_fair.core.errors import FlFairWarning, RunError
from fl_fair.counts.table import Counts
from fl_fair.federation import messages
from fl_fair.federation.link import kept_alive
from fl_fair.federation.screening import (
    Roster,
    Screening,
    WeightShapes,
    check_metrics,
    check_weights,
    gather_counts,
    negative_variances,
    shapes_of,
    usual_shapes,
    validation_counts,
)
from fl_fair.federation.tables import ClientTable
from fl_fair.runs.round import Attendance


class Evaluation(NamedTuple):
    """A round's counts, who is missing from them, and the sound replies without those counts."""

    counts: Counts
    attendance: Attendance
    replies: list[Message]
    validation: Counts | None
    tables: list[ClientTable]


class Supervisor:
    """Notes whom the strategy asks, and lets only sound replies reach it.

    `timeout` is how many seconds the server waits for a reply, with `None` for no end.
    """

    def __init__(self, strategy: Strategy, roster: Roster, *, min_clients: int) -> None:
        self.strategy, self.roster, self._min_clients = strategy, roster, min_clients
        self.timeout: float | None = 0
        self._shapes: WeightShapes | None = None  # what the round's updates must look like
        self._asked: list[int] = []
        self._connected: list[int] = []
        self.untrained: list[int] = []  # the nodes that were asked, and are not in the last model

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._shapes, self.untrained = shapes_of(arrays), []
        return self._note(self.strategy.configure_train(server_round, arrays, config, grid))

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        if not self._asked:
            return self.strategy.aggregate_train(server_round, replies)
        stage = f"Training in round {server_round}"
        replies = list(replies)
        if self.roster.axes is None:
            # In another app, only Flower's own aggregation is known to need replies that are alike.
            alike = _innermost(self.strategy).aggregate_train.__module__.startswith("flwr.")
            self._shapes = usual_shapes(replies, self._shapes or {}) if alike else None
        screening = Screening(self._asked, replies, self._read_update, self.roster)
        claims = {node: name for node, name in screening.accepted.items() if name is not None}
        screening.reject(self.roster.conflicts(claims))
        screening.conclude(stage, minimum=min(self._min_clients, len(self._asked)))
        self.untrained = list(screening.problems)
        # Flower's differential privacy must see the errors: its noise is for the whole sample.
        replies = screening.sound_replies() + screening.error_replies()
        arrays, metrics = self.strategy.aggregate_train(server_round, replies)
        if arrays is None:
            message = f"{stage}: the strategy gave no new model, so the last one is kept."
            warnings.warn(message, FlFairWarning, stacklevel=2)
            self.untrained = self._asked
            return arrays, metrics
        try:
            check_weights(arrays, self._shapes)
        except ValueError as flaw:
            raise RunError(f"{stage}: the aggregated model is unusable: {flaw}.") from None
        if negative := negative_variances(arrays):
            raise RunError(
                f"{stage}: {type(self.strategy).__name__} made batch norm's variance "
                f"{negative[0]!r} negative, so the model gives NaN. A server optimiser's step or "
                "added noise does that to running statistics. Send the strategy only the trainable "
                "parameters, or use GroupNorm or LayerNorm."
            )
        return arrays, metrics

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        outgoing = self._note(self.strategy.configure_evaluate(server_round, arrays, config, grid))
        # A node that the strategy did not sample is missing from the counts too.
        self._connected = list(grid.get_node_ids())
        return outgoing

    def gather(self, server_round: int, replies: Iterable[Message]) -> Evaluation | None:
        """Take the counts out of the evaluation's replies. `None` means that nobody was asked."""
        if not self._asked:
            return None
        stage = f"Evaluation in round {server_round}"
        screening = Screening(self._asked, replies, self._read_counts, self.roster)
        counts = gather_counts(screening, self.roster, stage, minimum=self._min_clients)
        for node, table in screening.accepted.items():
            self.roster.enrol(node, table.client, table.rows)
        attendance = self.roster.attendance(
            asked=self._connected, answered=screening.accepted, untrained=self.untrained
        )
        replies = screening.sound_replies()
        tables = list(screening.accepted.values())
        return Evaluation(counts, attendance, replies, validation_counts(replies), tables)

    def _note(self, outgoing: Iterable[Message]) -> list[Message]:
        outgoing = kept_alive(outgoing, self.timeout)
        self._asked = [message.metadata.dst_node_id for message in outgoing]
        return outgoing

    def _read_update(self, reply: Message) -> str | None:
        check_metrics(reply, _weighting_key(self.strategy))
        records = reply.content.array_records.values()
        for record in records if self._shapes is None else [messages.arrays_of(reply)]:
            check_weights(record, self._shapes)
        return messages.read_sender(reply)

    def _read_counts(self, reply: Message) -> ClientTable:
        check_metrics(reply, _weighting_key(self.strategy))
        table = messages.take_test_table(reply)
        if messages.has_training_table(reply):
            training = messages.read_training_table(reply)
            if (training.client, training.axes) != (table.client, table.axes):
                raise ValueError("its two tables of counts differ in their names or shape")
        return table


def _innermost(strategy: Strategy) -> Strategy:
    inner = getattr(strategy, "strategy", None)
    return _innermost(inner) if isinstance(inner, Strategy) else strategy


def _weighting_key(strategy: Strategy) -> str | None:
    """The metric that clients are weighed by."""
    return getattr(_innermost(strategy), "weighted_by_key", None)
