"""Stands between a Flower strategy and the clients of somebody else's app, for the monitor."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fl_fair.core.errors import RunError
from fl_fair.core.names import name_order
from fl_fair.counts.table import Counts
from fl_fair.federation.link import kept_alive
from fl_fair.federation.record import Record, merge_records, take_record
from fl_fair.federation.screening import (
    Roster,
    Screening,
    WeightShapes,
    check_aggregate,
    check_weights,
    shapes_of,
)
from fl_fair.runs.round import Attendance


class Evaluation(NamedTuple):
    """A round's counts, who is missing from them, and the sound replies without those counts."""

    counts: Counts
    scores: Counts | None
    attendance: Attendance
    replies: list[Message]
    records: list[Record]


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
        # Only Flower's own aggregation is known to need replies that are alike.
        alike = _innermost(self.strategy).aggregate_train.__module__.startswith("flwr.")
        self._shapes = _usual_shapes(replies, self._shapes or {}) if alike else None
        screening = Screening(self._asked, replies, self._check_update, self.roster)
        screening.conclude(stage, minimum=min(self._min_clients, len(self._asked)))
        self.untrained = list(screening.problems)
        # Flower's differential privacy must see the errors: its noise is for the whole sample.
        replies = screening.sound_replies() + screening.error_replies()
        arrays, metrics = self.strategy.aggregate_train(server_round, replies)
        check_aggregate(arrays, self._shapes, stage, type(self.strategy).__name__)
        if arrays is None:
            self.untrained = self._asked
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
        claims = {node: record.client for node, record in screening.accepted.items()}
        screening.reject(self.roster.conflicts(claims))
        screening.conclude(stage, minimum=self._min_clients)
        records = sorted(screening.accepted.values(), key=lambda record: name_order(record.client))
        if not any(record.rows for record in records):
            raise RunError(f"{stage}: the clients that answered have no rows to count.")
        for node, record in screening.accepted.items():
            self.roster.enrol(node, record.client, record.rows)
        attendance = self.roster.attendance(
            asked=self._connected, answered=screening.accepted, untrained=self.untrained
        )
        return Evaluation(*merge_records(records), attendance, screening.sound_replies(), records)

    def _note(self, outgoing: Iterable[Message]) -> list[Message]:
        outgoing = kept_alive(outgoing, self.timeout)
        self._asked = [message.metadata.dst_node_id for message in outgoing]
        return outgoing

    def _check_update(self, reply: Message) -> None:
        _check_metrics(reply, _weighting_key(self.strategy))
        records = list(reply.content.array_records.values())
        if self._shapes is not None and len(records) != 1:
            raise ValueError(f"it holds {len(records)} ArrayRecords instead of one")
        for record in records:
            check_weights(record, self._shapes)

    def _read_counts(self, reply: Message) -> Record:
        _check_metrics(reply, _weighting_key(self.strategy))
        return take_record(reply)


def _innermost(strategy: Strategy) -> Strategy:
    inner = getattr(strategy, "strategy", None)
    return _innermost(inner) if isinstance(inner, Strategy) else strategy


def _weighting_key(strategy: Strategy) -> str | None:
    """The metric that clients are weighed by."""
    return getattr(_innermost(strategy), "weighted_by_key", None)


def _usual_shapes(replies: Iterable[Message], sent: WeightShapes) -> WeightShapes:
    """Those that most replies have, since clients may keep some layers. A tie goes to `sent`."""
    votes = Counter(
        frozenset(shapes_of(record).items())
        for reply in replies
        if not reply.has_error()
        for record in reply.content.array_records.values()
    )
    usual = max([frozenset(sent.items()), *votes], key=votes.__getitem__)
    return dict(usual)


def _check_metrics(reply: Message, weighted_by: str | None) -> None:
    """Flower would fail the whole round on a missing weight, and accept a negative one."""
    if weighted_by is None:
        return
    records = list(reply.content.metric_records.values())
    weight = records[0].get(weighted_by) if len(records) == 1 else None
    if not isinstance(weight, int | float) or not 0 <= weight < math.inf:
        raise ValueError(f"it needs one MetricRecord, with a number of rows under {weighted_by!r}")
