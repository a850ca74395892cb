"""The strategy that adds the fairness analysis to any other."""

import inspect
import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.server.strategy import Strategy as LegacyStrategy
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from fl_fair.core.budget import FAMILIES, Budget, Family, Unit, client_limits
from fl_fair.core.checks import check_choice, check_whole
from fl_fair.core.errors import FlFairWarning, InputError, InputTypeError, RunError
from fl_fair.core.notions import DEFAULT_NOTION, NOTIONS, NotionName
from fl_fair.federation import messages
from fl_fair.federation.link import kept_alive
from fl_fair.federation.screening import (
    Roster,
    Screening,
    Shapes,
    check_metrics,
    check_weights,
    gather_counts,
    negative_variances,
    shapes_of,
    usual_shapes,
)
from fl_fair.federation.tables import ClientTable
from fl_fair.runs.directory import RunDirectory
from fl_fair.runs.recorder import Round, RoundAnalysis


class _Variant(TypedDict, total=False):
    family: Family
    global_notion: NotionName
    local_notion: NotionName
    unit: Unit
    worst_client: bool
    group_blind: bool


class FairnessMonitor(Strategy):
    """Wraps a Flower strategy, and analyses the clients' counts after every round.

    Clients put a `counts_record` in their evaluate reply. A client that fails, stays silent or
    sends a malformed reply is left out with a warning, and the round is marked as partial.

    Args:
        strategy: Does the sampling and the aggregation. It never sees the counts of test rows.
        global_budget, local_budget, **variant: As in `fl_fair.bound`. `family` is that of the
            ceiling, and the two notions default to `notion`.
        notion: What is measured and decomposed.
        output_dir: Where `start` writes a run directory, if anywhere.
        min_clients: The run fails when fewer give a usable answer.
        seed: Of the noise floors and p-values.

    Attributes:
        rounds: So far, each round's `counts`, and its figures from `to_dict()`. The figures that
            are numbers are also added to the strategy's evaluation metrics.
    """

    def __init__(
        self,
        strategy: Strategy,
        *,
        global_budget: float | None = 0.001,
        local_budget: float | Mapping[Any, float | None] | None = 0.001,
        notion: NotionName = DEFAULT_NOTION,
        output_dir: str | os.PathLike[str] | None = None,
        min_clients: int = 1,
        seed: int = 0,
        **variant: Unpack[_Variant],
    ) -> None:
        if isinstance(strategy, LegacyStrategy):
            raise InputTypeError(
                f"This {type(strategy).__name__} is a legacy strategy, from flwr.server.strategy. "
                + messages.WAY_OUT
            )
        if not isinstance(strategy, Strategy):
            raise InputTypeError(
                f"strategy must be a flwr.serverapp.strategy.Strategy; got {strategy!r}."
            )
        if unknown := variant.keys() - _Variant.__annotations__.keys():
            raise InputTypeError(f"FairnessMonitor has no option {min(unknown)!r}.")
        options: dict[str, Any] = {"global_notion": notion, "local_notion": notion, **variant}
        family = options.pop("family", "any")
        check_choice("notion", notion, NOTIONS)
        check_choice("family", family, FAMILIES)
        check_whole("min_clients", min_clients, least=1)
        check_whole("seed", seed, least=0)
        budget = Budget(global_budget=global_budget, local_budget=local_budget, **options)
        self.strategy = strategy
        self.rounds: list[Round] = []
        self._analysis = RoundAnalysis(notion=notion, budget=budget, family=family, seed=seed)
        self._roster = Roster()
        self._min_clients = min_clients
        self._output_dir = None if output_dir is None else Path(output_dir)
        self._directory: RunDirectory | None = None
        self._shapes: Shapes | None = None  # what the round's updates must look like
        self._asked: list[int] = []
        self._connected: list[int] = []
        self._untrained: list[int] = []
        self._timeout: float | None = 0  # that of `start`

    if not TYPE_CHECKING:  # or a type checker would accept any attribute

        def __getattr__(self, name: str) -> Any:
            if name == "initialize_parameters":  # the first thing that a legacy server asks for
                raise InputTypeError(
                    f"The monitor was given to a legacy server. {messages.WAY_OUT}"
                )
            return object.__getattribute__(self, name)

    def start(self, *args: Any, **kwargs: Any) -> Result:
        """`Strategy.start`, which also writes the run directory if there is to be one."""
        if self._output_dir is None:
            return self._play(*args, **kwargs)
        analysis = self._analysis
        config = {
            "strategy": {"name": type(self.strategy).__name__},
            "seed": analysis.seed,
            "notion": analysis.notion,
            "bound": asdict(analysis.budget) | {"family": analysis.family},
        }
        with RunDirectory(self._output_dir, config) as self._directory:
            result = self._play(*args, **kwargs)
            self._directory.complete(
                analysis.conclude(self.rounds[-1].counts) if self.rounds else {}
            )
        return result

    def summary(self) -> None:
        self.strategy.summary()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._shapes, self._untrained = shapes_of(arrays), []
        return self._note(self.strategy.configure_train(server_round, arrays, config, grid))

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        if not self._asked:
            return self.strategy.aggregate_train(server_round, replies)
        stage = f"Training in round {server_round}"
        replies = list(replies)
        if self._roster.axes is None:
            # In another app, only Flower's own aggregation is known to need replies that are alike.
            alike = _innermost(self.strategy).aggregate_train.__module__.startswith("flwr.")
            self._shapes = usual_shapes(replies, self._shapes or {}) if alike else None
        screening = Screening(self._asked, replies, self._read_update, self._roster)
        claims = {node: name for node, name in screening.accepted.items() if name is not None}
        screening.reject(self._roster.conflicts(claims))
        screening.conclude(stage, minimum=min(self._min_clients, len(self._asked)))
        self._untrained = list(screening.problems)
        # A private strategy releases nothing after an error: its noise is for the whole sample.
        replies = screening.sound_replies() + screening.error_replies()
        arrays, metrics = self.strategy.aggregate_train(server_round, replies)
        if arrays is None:
            message = f"{stage}: the strategy gave no new model, so the last one is kept."
            warnings.warn(message, FlFairWarning, stacklevel=2)
            self._untrained = self._asked
            return arrays, metrics
        try:
            check_weights(arrays, self._shapes)
        except ValueError as flaw:
            raise RunError(f"{stage}: the aggregated model is unusable: {flaw}.") from None
        if negative := negative_variances(arrays):
            warnings.warn(
                f"{stage}: {type(self.strategy).__name__} made batch norm's variance "
                f"{negative[0]!r} negative, so the model gives NaN and this round's figures mean "
                "nothing. A server optimiser's step or added noise does that to running "
                "statistics. Send the strategy only the trainable parameters, or use GroupNorm or "
                "LayerNorm.",
                FlFairWarning,
                stacklevel=2,
            )
        return arrays, metrics

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        outgoing = self._note(self.strategy.configure_evaluate(server_round, arrays, config, grid))
        # A node that the strategy did not sample is missing from the counts too.
        self._connected = list(grid.get_node_ids())
        return outgoing

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        if not self._asked:
            return self.strategy.aggregate_evaluate(server_round, replies)
        stage = f"Evaluation in round {server_round}"
        screening = Screening(self._asked, replies, self._read_counts, self._roster)
        counts = gather_counts(screening, self._roster, stage, minimum=self._min_clients)
        for node, table in screening.accepted.items():
            self._roster.enrol(node, table.client, table.rows)
        try:
            client_limits(self._analysis.budget, list(self._roster.rows))
        except InputError as unknown:
            warnings.warn(
                f"{stage}: {unknown} That limit is left out.", FlFairWarning, stacklevel=2
            )
        attendance = self._roster.attendance(
            asked=self._connected, answered=screening.accepted, untrained=self._untrained
        )
        figures = self._analysis.figures(counts)
        result = Round(number=server_round, counts=counts, figures=figures, attendance=attendance)
        self.rounds.append(result)
        if self._directory is not None:
            self._directory.add_round(result)
        metrics = self.strategy.aggregate_evaluate(server_round, screening.sound_replies())
        numbers = {key: value for key, value in result.to_dict().items() if type(value) is float}
        return MetricRecord({**numbers, **(metrics or {})})

    def _play(self, *args: Any, **kwargs: Any) -> Result:
        if type(self.strategy).start is not Strategy.start:
            warnings.warn(
                f"{type(self.strategy).__name__}.start is not called, since the monitor runs the "
                "rounds. Move that method to a subclass of FairnessMonitor.",
                FlFairWarning,
                stacklevel=3,
            )
        call = inspect.signature(super().start).bind(*args, **kwargs)
        call.apply_defaults()
        self._timeout = call.arguments["timeout"]
        result = super().start(*args, **kwargs)
        if not self.rounds:
            message = "The strategy evaluated on no client, so there is nothing to analyse."
            warnings.warn(message, FlFairWarning, stacklevel=3)
        return result

    def _note(self, outgoing: Iterable[Message]) -> list[Message]:
        outgoing = kept_alive(outgoing, self._timeout)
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
